"""Instructions survive encoding, and nothing is cut off silently."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opendpu_hdl import isa
from opendpu_hdl.config import PRESETS

CONFIG = PRESETS["m256"]
STORE = isa.Store(span=isa.Span(base=2, offset=0, run_bytes=1), local=0)


def groups(kind, config):
    def values(field):
        least = -(field.signed << field.width >> 1)
        return groups(field.group, config) if field.group else st.integers(least, least + 2**field.width - 1)

    return st.builds(kind, **{field.name: values(field) for field in isa.fields(kind, config)})


@pytest.mark.parametrize("config", PRESETS.values(), ids=PRESETS)
@settings(max_examples=12)
@given(data=st.data())
def test_round_trip(config, data):
    bodies = st.one_of(groups(kind, config) for kind in isa.BODIES.values())
    waits = st.tuples(*[st.integers(0, 2**isa.COUNT_BITS - 1)] * len(isa.WAITED))
    program = data.draw(st.lists(st.builds(isa.Instruction, bodies, waits), max_size=2))
    assert list(isa.decode(b"".join(isa.encode(each, config) for each in program), config)) == program


@pytest.mark.parametrize("fields", [{"pad": 128}, {"pad": -129}, {"rows": -1}, {"rows": 2**19}])
def test_a_value_too_large_for_its_field(fields):
    with pytest.raises(ValueError, match=f"Window.{next(iter(fields))} is .* does not fit"):
        isa.pack(isa.Window(address=0, row_bytes=0, **fields), CONFIG)


def test_a_wait_too_large():
    with pytest.raises(ValueError, match="do not fit 24 bits"):
        isa.encode(isa.Instruction(STORE, (2**24, 0, 0, 0)), CONFIG)


def test_bytes_that_are_no_instruction():
    good = isa.encode(isa.Instruction(STORE), CONFIG)
    with pytest.raises(isa.DecodeError, match=f"illegal header .* at byte {len(good)}"):
        list(isa.decode(good + bytes(len(good)), CONFIG))
    with pytest.raises(isa.DecodeError, match="cut short"):
        list(isa.decode(good[:-4], CONFIG))
