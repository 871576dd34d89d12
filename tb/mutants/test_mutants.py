"""The draw and the count. `make mutants` is the run itself."""

from amaranth import Module
from amaranth.lib import stream, wiring

from opendpu_hdl.rtl.buffers import Fifo, Skid
from opendpu_hdl.rtl.plumbing import join

from . import builds, faults
from .__main__ import verdict


class Chain(wiring.Component):
    def __init__(self, **blocks):
        self._blocks = blocks
        super().__init__({"i": wiring.In(stream.Signature(8)), "o": wiring.Out(stream.Signature(8))})

    def elaborate(self, platform):
        m, source = Module(), self.i
        for name, block in self._blocks.items():
            m.submodules[name] = block
            join(m, source, block.i)
            source = block.o
        join(m, source, self.o)
        return m


def test_an_edit_leaves_the_faults_of_other_blocks_as_they_were():
    chains = Chain(queue=Fifo(8, 4)), Chain(added=Skid(8), queue=Fifo(8, 4))
    netlists = [builds.netlist(builds.flatten(chain)) for chain in chains]

    def names(netlist, count, seed=0):
        return {fault.name for fault in faults.draw({"": netlist}, count, seed)[""]}

    before, after = (names(netlist, 1000) for netlist in netlists)
    assert len(before) == len(netlists[0]["cells"]) and before < after
    assert names(netlists[0], 10) < before and names(netlists[0], 10) != names(netlists[0], 10, seed=1)


def test_a_fault_counts_unless_it_is_rightly_listed_as_harmless():
    caught = dict.fromkeys(map(str, range(19)), "a test")
    assert verdict(caught | {"a": None, "b": None}, {"b"}) == (
        "Of 21 faults 20 change behaviour. Tests catch 19 of those, or 95.0%",
        [],
    )
    for harmless, problem in [
        (set(), "must catch 95%"),
        ({"a", "b", "0"}, "catches: 0"),
        ({"a", "c"}, "drawn: c"),
    ]:
        (found,) = verdict(caught | {"a": None, "b": None}, harmless)[1]
        assert found.endswith(problem)
