"""Rewrites Yosys's Verilog so that a register holds its value by an `if`, and not through a multiplexer.

The logic is the same. A simulator then skips the register, where it would copy it onto itself.
"""

import collections
import functools
import re

_NAME = r"(?:\w+|\\\S+ )"
_REGISTER = re.compile(rf"^(  always @\(posedge {_NAME}\)\n)    ({_NAME}) <= (_\d+_);$", re.M)
_ALIAS = re.compile(r"^  assign (_\d+_) = (_\d+_);$", re.M)
_MULTIPLEXER = re.compile(r"^  assign (_\d+_) = (.+) \? (.+) : (.+);$", re.M)
_TEMPORARY = re.compile(r"\b_\d+_\b")
_DEFINITION = re.compile(r"^  (?:assign|wire(?: \[\d+:0\])?) (_\d+_)\b.*\n", re.M)


def with_enables(verilog: str) -> str:
    return re.sub(r"^module .*?^endmodule", lambda module: _rewrite(module[0]), verilog, flags=re.M | re.S)


def _rewrite(module: str) -> str:
    aliases = dict(_ALIAS.findall(module))
    multiplexers = {output: inputs for output, *inputs in _MULTIPLEXER.findall(module)}
    replaced: set[str] = set()

    @functools.cache
    def conditional(register: str, value: str) -> str | None:
        """The statement that gives `register` this value, or None if it never is the register's own."""
        if value == register:
            return ""
        statement = None
        if value in aliases:
            statement = conditional(register, aliases[value])
        elif value in multiplexers:
            condition, *choices = multiplexers[value]
            if any(conditional(register, choice) is not None for choice in choices):
                then, otherwise = (assignment(register, choice) for choice in choices)
                if not then:
                    condition, then, otherwise = f"!{condition}", otherwise, then
                statement = f"if ({condition}) begin {then} end{otherwise and ' else '}{otherwise}"
        if statement is not None:
            replaced.add(value)
        return statement

    def assignment(register: str, value: str) -> str:
        statement = conditional(register, value)
        return f"{register} <= {value};" if statement is None else statement

    module = _REGISTER.sub(lambda block: f"{block[1]}    {assignment(block[2], block[3]) or ';'}", module)
    # A wire that is named only where it is declared and where it is driven has no reader left.
    while dead := replaced & {
        name for name, count in collections.Counter(_TEMPORARY.findall(module)).items() if count == 2
    }:
        module = _DEFINITION.sub(lambda line: "" if line[1] in dead else line[0], module)
        replaced -= dead
    return module
