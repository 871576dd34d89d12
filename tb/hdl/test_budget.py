"""The presets keep to the on-chip memory of the accelerators that they are compared with."""

import pytest
from amaranth.hdl import Fragment, MemoryInstance, Shape

from opendpu_hdl.config import KIB, PRESETS
from opendpu_hdl.rtl.core import Core


def ram_bits(fragment):
    if isinstance(fragment, MemoryInstance):
        return Shape.cast(fragment._data.shape).width * fragment._data.depth
    return sum(ram_bits(child) for child, *_ in fragment.subfragments)


@pytest.mark.parametrize(
    ("preset", "most_kib"), [("m256", 400), pytest.param("m2048", 1024, marks=pytest.mark.slow)]
)
def test_all_rams_together(preset, most_kib):
    config = PRESETS[preset]
    nbytes = ram_bits(Fragment.get(Core(config), None)) / 8
    assert config.activation_bytes + config.weight_bytes < nbytes <= most_kib * KIB
