"""Instructions survive encoding, and nothing is cut off silently."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opendpu_hdl import isa
from opendpu_hdl.config import PRESETS, Config

from .. import instructions

CONFIG = PRESETS["m256"]
STORE = isa.Store(span=isa.Span(base=2, offset=0, run_bytes=1), local=0)


@pytest.mark.parametrize("config", PRESETS.values(), ids=PRESETS)
@settings(max_examples=12)
@given(data=st.data())
def test_round_trip(config, data):
    kinds = st.sampled_from(list(isa.BODIES.values()))
    bodies = st.builds(instructions.legal, st.randoms(use_true_random=True), kinds, st.just(config))
    waits = st.tuples(*[st.integers(0, 2**isa.COUNT_BITS - 1)] * len(isa.WAITED))
    program = data.draw(st.lists(st.builds(isa.Instruction, bodies, waits), max_size=2))
    assert list(isa.decode(b"".join(isa.encode(each, config) for each in program), config)) == program


@pytest.mark.parametrize("fields", [{"pad": 128}, {"pad": -129}, {"rows": -1}, {"rows": 2**19}])
def test_a_value_too_large_for_its_field(fields):
    with pytest.raises(ValueError, match=f"Window.{next(iter(fields))} is .* does not fit"):
        isa.pack(isa.Window(address=0, row_bytes=0, **fields), CONFIG)


BLOCKS = Config.sized(1024)
WINDOW, OUTPUT = isa.Window(address=0, row_bytes=0), isa.Output(address=0, channels=1)
LOAD = isa.Load(span=STORE.span, local=0)
ARRAY = isa.Array(window=WINDOW, output=OUTPUT, run_bytes=1, stream_words=1, whole_tiles=1)
PLAIN = isa.Array(window=WINDOW, output=OUTPUT, run_bytes=1, split=1, offsets=isa.plain_offsets(BLOCKS, 1))
VECTOR = isa.Vector(window=WINDOW, output=OUTPUT, mode=isa.Mode.SUM, lanes=1, weight_zero_point=-1)
COUNTS = ("window.kernel_rows", "window.kernel_columns", "output.rows", "output.columns", "output.channels")


@pytest.mark.parametrize(
    ("body", "name", "last_legal", "illegal"),
    [
        *(
            (body, name, 1, 0)
            for body in (LOAD, STORE, isa.Weights(span=STORE.span))
            for name in ("span.runs", "span.run_bytes")
        ),
        *((body, name, 1, 0) for body in (ARRAY, VECTOR) for name in COUNTS),
        *((body, "output.planes", 14, 15) for body in (ARRAY, VECTOR)),
        (instructions.changed(ARRAY, "output.maximum", -1), "output.minimum", -1, 0),
        (LOAD, "target", 2, 3),
        (ARRAY, "run_bytes", 1, 0),
        (ARRAY, "interleave", 8, 9),
        (instructions.changed(ARRAY, "interleave", 2), "stream_words", 1, 0),
        (instructions.changed(ARRAY, "interleave", 2), "stream_words", 1365, 1366),
        (ARRAY, "split", 2, 3),
        (ARRAY, "offsets", 48, 49),
        (ARRAY, "offsets", 48 << 18, 49 << 18),
        (PLAIN, "split", 1, 2),
        (PLAIN, "offsets", PLAIN.offsets, PLAIN.offsets + 1),
        (VECTOR, "mode", 5, 6),
        (VECTOR, "lanes", 1, 0),
        (VECTOR, "lanes", 128, 129),
        (instructions.changed(VECTOR, "mode", isa.Mode.LOOKUP), "lanes", 32, 33),
        (instructions.changed(VECTOR, "mode", isa.Mode.MAXIMUM), "weight_zero_point", -1, 0),
        (instructions.changed(VECTOR, "mode", isa.Mode.MINIMUM), "weight_zero_point", -1, -2),
        (instructions.changed(VECTOR, "output.resume", 1), "output.planes", 0, 1),
        (VECTOR, "skip", 4, 5),
    ],
)
def test_where_legal_values_end(body, name, last_legal, illegal):
    good, bad = (isa.Instruction(instructions.changed(body, name, each)) for each in (last_legal, illegal))
    assert list(isa.decode(isa.encode(good, BLOCKS), BLOCKS)) == [good]
    with pytest.raises(ValueError, match=f"{body.opcode.name}'s .*{name} is {illegal}"):
        isa.encode(bad, BLOCKS)
    with pytest.raises(isa.DecodeError, match=f"at byte 0, .*{name} is {illegal}"):
        list(isa.decode(instructions.unchecked(bad, BLOCKS), BLOCKS))


def test_a_wait_too_large():
    with pytest.raises(ValueError, match="do not fit 24 bits"):
        isa.encode(isa.Instruction(STORE, (2**24, 0, 0, 0)), CONFIG)


def test_bytes_that_are_no_instruction():
    good = isa.encode(isa.Instruction(STORE), CONFIG)
    with pytest.raises(isa.DecodeError, match=f"illegal header .* at byte {len(good)}"):
        list(isa.decode(good + bytes(len(good)), CONFIG))
    with pytest.raises(isa.DecodeError, match="cut short"):
        list(isa.decode(good[:-4], CONFIG))
