"""The instruction set. The hardware's decoders and the compiler's encoder both derive from these classes.

A program is a list of instructions, each of 32-bit little-endian words: a header of four, then the
fields in the order declared, from bit 0 up. Header word n holds, in its low 24 bits, how many
instructions of queue `WAITED[n]` must have finished before this one starts. The top byte of word 0
is the opcode; the other top bytes are zero. Field widths follow the configuration, and `rules` says
which of their values are legal.
"""

import enum
import functools
import operator
import typing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from .config import Config
from .registers import BASES

WORD_BYTES = 4
COUNT_BITS = 24

# Each channel's requantization is one byte in each of these planes: bias, then multiplier and
# shift, then the multiplier and shift for negative sums. Numbers are little-endian.
BIAS_PLANES = 4
SCALE_PLANES = 5
# The shift plane holds MAX_LEFT_SHIFT less the shift.
MAX_LEFT_SHIFT = 9
MAX_PLANES = BIAS_PLANES + 2 * SCALE_PLANES


class Opcode(enum.IntEnum):
    """Also names the queue that runs the instruction. Queues run at once, each in order."""

    LOAD = 1
    WEIGHTS = 2
    ARRAY = 3
    VECTOR = 4
    STORE = 5


WAITED = (Opcode.LOAD, Opcode.ARRAY, Opcode.VECTOR, Opcode.STORE)
# The most groups whose weights can be interleaved.
MAX_INTERLEAVE = 8


class Target(enum.IntEnum):
    ACTIVATIONS = 0
    CONSTANTS = 1
    # Each beat fills one whole constant row; `local` is the row times the beat's size.
    TABLE = 2


class Mode(enum.IntEnum):
    """What a vector lane makes of its taps. With x = byte - pad, and w = weight - weight_zero_point:"""

    DEPTHWISE = 0  # sum of x * w, one constant row of weights for each tap
    SUM = 1  # sum of x * w, the weight being 0
    MAXIMUM = 2  # largest x * w, the weight being 0 and w being 1
    MINIMUM = 3  # smallest, likewise
    PRODUCT = 4  # x * w of the last tap, the weight being the first tap's byte
    LOOKUP = 5  # sum of table[unsigned byte]; taps after the first use the next table


@dataclass(frozen=True)
class Bits:
    width: Callable[[Config], int]
    signed: bool = False


Flag = Annotated[int, Bits(lambda c: 1)]
Byte = Annotated[int, Bits(lambda c: 8, signed=True)]
Word = Annotated[int, Bits(lambda c: 32)]
Local = Annotated[int, Bits(lambda c: c.local_bits)]
# A count or an activation address. Sums of addresses wrap at this width, so a step may go backward.
Size = Annotated[int, Bits(lambda c: c.address_bits + 1)]
Position = Annotated[int, Bits(lambda c: c.address_bits + 2, signed=True)]
ConstantRow = Annotated[int, Bits(lambda c: (c.constant_rows - 1).bit_length())]


@dataclass(frozen=True, kw_only=True)
class Span:
    """`runs` runs of `run_bytes` in external memory, `stride_bytes` apart, from base + offset."""

    base: Annotated[int, Bits(lambda c: (BASES - 1).bit_length())]
    offset: Word
    run_bytes: Word
    runs: Annotated[int, Bits(lambda c: COUNT_BITS)] = 1
    stride_bytes: Word = 0


@dataclass(frozen=True, kw_only=True)
class Window:
    """The taps (i, j) of the output pixels (r, c), in activation memory.

    A tap lies in row y = top + r * y_step + i * y_tap, from byte x = left + c * x_step + j * x_tap.
    That row starts at address + r * row_step + i * row_tap, less `ring_bytes` if this reaches
    `ring_end`. Bytes outside 0 <= y < rows and 0 <= x < row_bytes read as `pad`.
    """

    address: Size
    row_step: Size = 0
    row_tap: Size = 0
    ring_end: Size = 0
    ring_bytes: Size = 0
    top: Position = 0
    y_step: Size = 0
    y_tap: Size = 0
    rows: Size = 1
    left: Position = 0
    x_step: Size = 0
    x_tap: Size = 0
    row_bytes: Size
    kernel_rows: Size = 1
    kernel_columns: Size = 1
    pad: Byte = 0


@dataclass(frozen=True, kw_only=True)
class Output:
    """What becomes of the sums: `rows` by `columns` pixels of `channels`, one group of lanes at a time.

    Each group first loads `planes` planes, and keeps what was loaded before for the rest. Pixel (r, c)
    goes to address + r * row_step, wrapped as in `Window`, + c * pixel_step. With `raw` it is
    sum + bias as int32. With `hold` nothing is written, and the next instruction of the queue goes on
    summing if it has `resume`; the vector engine holds only one pixel of one group.
    """

    address: Size
    row_step: Size = 0
    pixel_step: Size = 0
    ring_end: Size = 0
    ring_bytes: Size = 0
    rows: Size = 1
    columns: Size = 1
    channels: Size
    planes: Annotated[int, Bits(lambda c: 4)] = 0
    zero_point: Byte = 0
    minimum: Byte = -128
    maximum: Byte = 127
    two_slopes: Flag = 0
    raw: Flag = 0
    hold: Flag = 0
    resume: Flag = 0


@dataclass(frozen=True, kw_only=True)
class Load:
    """Copies a span on chip, its runs `local_stride` apart."""

    opcode: ClassVar = Opcode.LOAD
    span: Span
    local: Local
    local_stride: Local = 0
    target: Annotated[int, Bits(lambda c: 2)] = Target.ACTIVATIONS


@dataclass(frozen=True, kw_only=True)
class Store:
    """Copies runs of activation memory, `local_stride` apart, to a span."""

    opcode: ClassVar = Opcode.STORE
    span: Span
    local: Local
    local_stride: Local = 0


@dataclass(frozen=True, kw_only=True)
class Weights:
    """Appends a span to the array's weight stream, whose words have a byte for each column.

    Each run starts a new word. It follows the ARRAY instruction that consumes it.
    """

    opcode: ClassVar = Opcode.WEIGHTS
    span: Span


@dataclass(frozen=True, kw_only=True)
class Array:
    """A convolution on the array. Each tap is a run of `run_bytes`, taken `rows` bytes to a pass.

    For each group of columns the weight stream gives the planes, then one word for each byte of each
    tap. Every pass adds w0 * w1 for each pair of rows to its sums, which the bias must take out. With
    `measure`, a pixel of padding opens each pass and is subtracted from the others, which takes out
    that term and `pad` too. The pixels must fit the accumulators; with `hold`, those of all groups.

    With `interleave`, the count of groups, the stream has the first word of each group, then the second
    of each, and so on, as a row-major matrix does. Its `stream_words` must fit a third of the weight ring.

    An array of several blocks adds `2**split` of them together, so its passes are `pass_shape`. Block b
    takes its rows from `offsets[b]` bytes into the tap, and serves the columns of place b modulo their
    number. Unless the pass is rows by columns, with each block at the offset of its tier, the stream
    must have `whole_tiles`: for each pass `rows` words, one for each row of each tier. A plane is then
    as many words as its columns need, and the accumulators hold half the pixels if that is two.
    """

    opcode: ClassVar = Opcode.ARRAY
    window: Window
    output: Output
    run_bytes: Size
    weight_zero_point: Byte = 0
    measure: Flag = 0
    interleave: Annotated[int, Bits(lambda c: MAX_INTERLEAVE.bit_length())] = 0
    stream_words: Annotated[int, Bits(lambda c: (c.weight_bytes // c.columns - 1).bit_length())] = 0
    split: Annotated[int, Bits(lambda c: (c.array_blocks.bit_length() - 1).bit_length())] = 0
    offsets: Annotated[int, Bits(lambda c: c.array_blocks * offset_bits(c))] = 0
    whole_tiles: Annotated[int, Bits(lambda c: int(c.array_blocks > 1))] = 0


@dataclass(frozen=True, kw_only=True)
class Vector:
    """Lane-wise work on groups of `lanes` channels; group n reads `n * lanes` bytes further on.

    From `constant_row` on, each group has its planes, then in DEPTHWISE mode its weights. With
    `broadcast`, taps after the first stay at pixel (0, 0). A tap's `lanes` bytes must lie within one
    bank's width of the 4-byte boundary below them.

    Where the array has several blocks, `skip` makes the lanes take `2**(skip + 1)` bytes, pass over as
    many, and so on: every other pixel. There is then one group, and what it spans must lie as above.
    """

    opcode: ClassVar = Opcode.VECTOR
    window: Window
    output: Output
    mode: Annotated[int, Bits(lambda c: 3)]
    lanes: Annotated[int, Bits(lambda c: c.vector_lanes.bit_length())]
    constant_row: ConstantRow = 0
    table_row: ConstantRow = 0
    weight_zero_point: Byte = 0
    broadcast: Flag = 0
    skip: Annotated[int, Bits(lambda c: 3 * (c.array_blocks > 1))] = 0


Body = Load | Weights | Array | Vector | Store
BODIES: dict[Opcode, type[Body]] = {body.opcode: body for body in typing.get_args(Body)}


class Instruction(NamedTuple):
    body: Body
    waits: tuple[int, ...] = (0,) * len(WAITED)


class Field(NamedTuple):
    name: str
    width: int
    signed: bool
    group: type | None  # the class of a nested group of fields


class Rule(NamedTuple):
    """`holds` takes the values of `fields`, as numbers or as signals, and tells whether they are legal."""

    fields: tuple[str, ...]
    holds: Callable[..., Any]
    demand: str


class DecodeError(ValueError):
    """Bytes that are no instruction."""


def offset_bits(config: Config) -> int:
    """Width of each block's part of `Array.offsets`; block 0 has the lowest."""
    return (config.reach_bytes - 1).bit_length() * (config.array_blocks > 1)


def pack_offsets(config: Config, offsets: Iterable[int]) -> int:
    return sum(offset << block * offset_bits(config) for block, offset in enumerate(offsets))


def unpack_offsets(config: Config, packed: int) -> list[int]:
    bits = offset_bits(config)
    return [packed >> block * bits & (1 << bits) - 1 for block in range(config.array_blocks)]


def plain_offsets(config: Config, split: int) -> int:
    """Those with which all blocks work on one pixel."""
    places = config.array_blocks >> split
    return pack_offsets(config, (block // places * config.block_rows for block in range(config.array_blocks)))


def pass_shape(config: Config, split: int) -> tuple[int, int]:
    """The bytes of a run that the array takes in a pass, and the channels of a group."""
    return config.block_rows << split, config.sum_columns >> split


def skips(config: Config) -> range:
    """The values of `Vector.skip` besides 0."""
    return range(1, config.vector_lanes.bit_length() - 3 if config.array_blocks > 1 else 0)


@functools.cache
def rules(kind: type, config: Config) -> tuple[Rule, ...]:
    """What the encoder, the decoder and the IP all demand of an instruction. With these, every loop ends.

    The IP checks each in one cycle, and keeps the words from its first field to its last. So limits on
    products of fields are not among them.
    """
    found = []

    def rule(names: str, holds: Callable[..., Any], demand: str) -> None:
        found.append(Rule(tuple(names.split()), holds, demand))

    def counts(names: str) -> None:
        for name in names.split():
            rule(name, lambda count: count != 0, "it must be 1 or more")

    def at_most(name: str, most: int) -> None:
        rule(name, lambda value: value <= most, f"it must be {most} at most")

    if kind in (Array, Vector):
        counts("window.kernel_rows window.kernel_columns output.rows output.columns output.channels")
        at_most("output.planes", MAX_PLANES)
        rule("output.minimum output.maximum", operator.le, "the minimum must not be the larger")
    else:
        counts("span.run_bytes span.runs")
    if kind is Load:
        at_most("target", int(max(Target)))
    if kind is Array:
        counts("run_bytes")
        at_most("interleave", MAX_INTERLEAVE)
        third = config.weight_bytes // config.columns // 3
        rule(
            "interleave stream_words",
            lambda groups, words: (groups == 0) | ((words != 0) & (words <= third)),
            f"an interleaved stream must have 1 to {third} words",
        )
    if kind is Array and config.array_blocks > 1:
        at_most("split", config.array_blocks.bit_length() - 1)
        plain, bits = config.tiers - 1, offset_bits(config)
        tiered, furthest = plain_offsets(config, plain), config.reach_bytes - config.block_rows
        rule(
            "split offsets whole_tiles",
            lambda split, offsets, whole: (whole != 0) | ((split == plain) & (offsets == tiered)),
            "this shape of the array needs whole tiles",
        )
        for block in range(config.array_blocks):
            rule(
                "offsets",
                lambda offsets, at=block * bits: (offsets >> at & (1 << bits) - 1) <= furthest,
                f"block {block} must start at byte {furthest} at most",
            )
    if kind is Vector:
        counts("lanes")
        at_most("lanes", config.vector_lanes)
        at_most("mode", int(max(Mode)))
        rule(
            "mode lanes",
            lambda mode, lanes: (mode != Mode.LOOKUP) | (lanes <= config.table_lanes),
            f"LOOKUP has {config.table_lanes} lanes at most",
        )
        rule(
            "mode weight_zero_point",
            lambda mode, zero: ((mode != Mode.MAXIMUM) & (mode != Mode.MINIMUM)) | (zero == -1),
            "MAXIMUM and MINIMUM need a zero point of -1",
        )
        rule(
            "output.planes output.resume",
            lambda planes, resume: (planes == 0) | (resume == 0),
            "planes pass through the lanes, and would replace the held sum",
        )
    if kind is Vector and config.array_blocks > 1:
        at_most("skip", max(skips(config), default=0))
    return tuple(found)


def broken_rule(body: Any, config: Config) -> str | None:
    """What is illegal about an instruction, if anything."""
    for names, holds, demand in rules(body.__class__, config):
        values = [operator.attrgetter(name)(body) for name in names]
        if not holds(*values):
            given = " and ".join(f"{name} is {value:d}" for name, value in zip(names, values, strict=True))
            return f"{body.opcode.name}'s {given}; {demand}"
    return None


@functools.cache
def fields(kind: type, config: Config) -> tuple[Field, ...]:
    found = []
    for name, hint in typing.get_type_hints(kind, include_extras=True).items():
        if typing.get_origin(hint) is Annotated:
            bits = hint.__metadata__[0]
            found.append(Field(name, bits.width(config), bits.signed, None))
        elif name != "opcode":
            found.append(Field(name, sum(field.width for field in fields(hint, config)), False, hint))
    return tuple(found)


def words(kind: type, config: Config) -> int:
    """Length of an instruction, header included."""
    return len(WAITED) + -(-sum(field.width for field in fields(kind, config)) // 32)


def encode(instruction: Instruction, config: Config) -> bytes:
    body, waits = instruction
    if not all(0 <= count < 1 << COUNT_BITS for count in waits):
        raise ValueError(f"waits {waits} do not fit {COUNT_BITS} bits")
    if problem := broken_rule(body, config):
        raise ValueError(problem)
    header = sum(count << 32 * n for n, count in enumerate(waits)) | body.opcode << COUNT_BITS
    value = header | pack(body, config) << 32 * len(WAITED)
    return value.to_bytes(WORD_BYTES * words(type(body), config), "little")


def decode(program: bytes, config: Config) -> Iterator[Instruction]:
    at = 0
    while at < len(program):
        header = program[at : at + WORD_BYTES * len(WAITED)]
        opcode, *reserved = header[3::4] or b"\0"
        if opcode not in BODIES or any(reserved):
            raise DecodeError(f"illegal header {header.hex()} at byte {at}")
        kind = BODIES[Opcode(opcode)]
        end = at + WORD_BYTES * words(kind, config)
        if end > len(program):
            raise DecodeError(f"the instruction at byte {at} is cut short")
        waits = tuple(int.from_bytes(header[n : n + 3], "little") for n in range(0, len(header), 4))
        body = _unpack(kind, int.from_bytes(program[at + len(header) : end], "little"), config)
        if problem := broken_rule(body, config):
            raise DecodeError(f"at byte {at}, {problem}")
        yield Instruction(body, waits)
        at = end


def pack(group: Any, config: Config) -> int:
    """The bits of an instruction's body, or of a group of its fields."""
    packed = 0
    for name, width, signed, nested in reversed(fields(group.__class__, config)):
        value = pack(getattr(group, name), config) if nested else int(getattr(group, name))
        if (value + (signed << width >> 1)) >> width:
            raise ValueError(f"{type(group).__name__}.{name} is {value}, which does not fit {width} bits")
        packed = packed << width | value & (1 << width) - 1
    return packed


def _unpack(kind: type, packed: int, config: Config) -> Any:
    values = {}
    for name, width, signed, nested in fields(kind, config):
        value, packed = packed & (1 << width) - 1, packed >> width
        if signed and value >> width - 1:
            value -= 1 << width
        values[name] = _unpack(nested, value, config) if nested else value
    return kind(**values)
