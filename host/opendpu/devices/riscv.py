"""RV32IM for the `model` device. Each run of instructions up to a jump becomes a Python function."""

import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

PAGE_BITS = 16
MASK = 0xFFFF_FFFF
BLOCK_BYTES = 256
# The names of the mappings from a page's number to a memoryview of it, for each width of access.
VIEWS = {"b": "int8", "B": "uint8", "h": "int16", "H": "uint16", "I": "uint32"}
_LOADS = {0: "b", 1: "h", 2: "I", 4: "B", 5: "H"}
_STORES = {0: "B", 1: "H", 2: "I"}
_TRAP_REGISTERS = {0x305: 32, 0x341: 33, 0x342: 34, 0x343: 35}
# These follow x0 to x31. What an instruction writes to x0 goes to the last.
MTVEC, MEPC, MCAUSE, MTVAL, _NOWHERE = range(32, 37)
REGISTERS = _NOWHERE + 1

_SIGNED = {"sa": "(({a} ^ 0x80000000) - 0x80000000)", "sb": "(({b} ^ 0x80000000) - 0x80000000)"}
_BRANCHES = {
    0: "{a} == {b}",
    1: "{a} != {b}",
    4: "{sa} < {sb}",
    5: "{sa} >= {sb}",
    6: "{a} < {b}",
    7: "{a} >= {b}",
}
# By funct7 and funct3.
_OPERATIONS = {
    (0, 0): "{a} + {b}",
    (32, 0): "{a} - {b}",
    (0, 1): "{a} << ({b} & 31)",
    (0, 2): "{sa} < {sb}",
    (0, 3): "{a} < {b}",
    (0, 4): "{a} ^ {b}",
    (0, 5): "{a} >> ({b} & 31)",
    (32, 5): "{sa} >> ({b} & 31)",
    (0, 6): "{a} | {b}",
    (0, 7): "{a} & {b}",
    (1, 0): "{a} * {b}",
    (1, 1): "{sa} * {sb} >> 32",
    (1, 2): "{sa} * {b} >> 32",
    (1, 3): "{a} * {b} >> 32",
    # A double's quotient of 32-bit numbers never rounds up to a whole number.
    (1, 4): "int({sa} / {sb}) if {b} else -1",
    (1, 5): "{a} // {b} if {b} else -1",
    (1, 6): "{sa} - {sb} * int({sa} / {sb}) if {b} else {a}",
    (1, 7): "{a} % {b} if {b} else {a}",
}


class Trap(Exception):
    """Its arguments are mcause and mtval."""


class Block(NamedTuple):
    """`run` takes the registers and gives the next pc. Instruction n is its line n + 2."""

    run: Callable[[list[int]], int]
    length: int


def translate(pc: int, code: bytes, memory: Mapping[str, Any]) -> Block:
    """`memory` has the `VIEWS`, and for stores each again after `writable_`.

    When an access raises, the function's variable `at` has its address.
    """
    compiled, length = _compiled(pc, code)
    scope = {"Trap": Trap, "trap": _trap, **memory}
    exec(compiled, scope)
    return Block(scope["run"], length)


@functools.lru_cache(4096)
def _compiled(pc: int, code: bytes) -> tuple[Any, int]:
    lines: list[str] = []
    for (word,) in struct.iter_unpack("<I", code):
        lines.append(_statement(pc + 4 * len(lines), word))
        if lines[-1].startswith(("return", "raise", "to =")):
            break
    body = "".join(f" {line}\n" for line in (*lines, f"return {pc + 4 * len(lines)}"))
    return compile(f"def run(x):\n{body}", "<kernel>", "exec"), len(lines)


def _statement(pc: int, word: int) -> str:
    """One line of Python, made of numbers from the instruction and nothing else of it."""

    def bits(top: int, bottom: int) -> int:
        return word >> bottom & (2 << top - bottom) - 1

    sign, opcode, funct3, funct7 = -(word >> 31), bits(6, 0), bits(14, 12), bits(31, 25)
    immediate, result = sign << 12 | bits(31, 20), f"x[{bits(11, 7) or _NOWHERE}]"
    operands = {"a": f"x[{bits(19, 15)}]", "b": f"x[{bits(24, 20)}]"}
    if opcode == 0x13:
        operands["b"], funct7 = str(immediate & MASK), funct7 if funct3 in (1, 5) else 0
    operands |= {name: form.format(**operands) for name, form in _SIGNED.items()}

    if opcode in (0x13, 0x33) and (funct7, funct3) in _OPERATIONS and (opcode, funct7) != (0x13, 1):
        return f"{result} = ({_OPERATIONS[funct7, funct3].format(**operands)}) & {MASK}"
    if opcode in (0x37, 0x17):
        return f"{result} = {(word & ~0xFFF) + (pc if opcode == 0x17 else 0) & MASK}"
    if opcode == 0x03 and funct3 in _LOADS:
        prelude, element = _access(operands["a"], immediate, _LOADS[funct3], cause=4)
        return f"{prelude}{result} = {element}{f' & {MASK}' * (funct3 < 2)}"
    if opcode == 0x23 and funct3 in _STORES:
        prelude, element = _access(operands["a"], immediate & ~31 | bits(11, 7), _STORES[funct3], cause=6)
        return f"{prelude}writable_{element} = {operands['b']} & {(256 << (8 << funct3) - 8) - 1}"
    if opcode == 0x63 and funct3 in _BRANCHES:
        offset = sign << 12 | bits(7, 7) << 11 | bits(30, 25) << 5 | bits(11, 8) << 1
        return f"return {_jump(pc + offset)} if {_BRANCHES[funct3].format(**operands)} else {pc + 4}"
    if opcode == 0x6F:
        offset = sign << 20 | bits(19, 12) << 12 | bits(20, 20) << 11 | bits(30, 21) << 1
        return f"to = {_jump(pc + offset)}; {result} = {pc + 4}; return to"
    if opcode == 0x67 and funct3 == 0:
        target = f"{operands['a']} + {immediate} & {MASK - 1}"
        return f"to = {target}; to & 2 and trap(0, to); {result} = {pc + 4}; return to"
    if opcode == 0x0F:
        return "pass"  # fences, and the emptying of a cache
    if opcode == 0x73 and funct3 in (1, 2) and (index := _TRAP_REGISTERS.get(bits(31, 20))):
        return f"{result}, x[{index}] = x[{index}], {operands['a']}{f' | x[{index}]' * (funct3 == 2)}"
    return "raise Trap(11, 0)" if word == 0x73 else f"raise Trap(2, {word})"


def _access(base: str, offset: int, kind: str, cause: int) -> tuple[str, str]:
    size = struct.calcsize(kind)
    aligned = f"at & {size - 1} and trap({cause}, at); " * (size > 1)
    index = f"(at & {(1 << PAGE_BITS) - 1}) >> {size // 2}"
    return f"at = {base} + {offset} & {MASK}; {aligned}", f"{VIEWS[kind]}[at >> {PAGE_BITS}][{index}]"


def _jump(target: int) -> str:
    return f"trap(0, {target & MASK})" if target & 2 else str(target & MASK)


def _trap(cause: int, value: int) -> None:
    raise Trap(cause, value)
