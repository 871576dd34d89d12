"""The IP's top level."""

from collections.abc import Iterable, Iterator

from amaranth import Cat, ClockDomain, Const, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..config import AXI3_BURST_BEATS, DEFAULT_OPTIONS, Config, VerilogOptions
from ..registers import Status
from .cluster.shell import ClusterShell
from .counters import count
from .plumbing import Wire, log2, zero_extend
from .register_file import RegisterFile
from .shared_port import SharedPort
from .shell import Shell

Pin = tuple[str, wiring.Flow, Wire]


class OpenDpu(wiring.Component):
    """One clock, a synchronous reset, an AXI4-Lite slave, an AXI4 or AXI3 master and a level interrupt.

    Its ports are flat, under AXI's usual names: `s_axil_awaddr`, `m_axi_rvalid` and so on. They are the
    same for any number of cores.
    """

    def __init__(self, config: Config, options: VerilogOptions = DEFAULT_OPTIONS) -> None:
        options.check(config)
        self._config, self._registers = config, RegisterFile(config)
        self._shells = [Shell(config) for _ in range(config.cores)]
        self._clusters = [ClusterShell(config, shell) for shell in self._shells if config.workers]
        self._shared = (
            SharedPort(config, [each.bus for each in self._clusters]) if config.masters > 1 else None
        )
        if self._shared is None:
            halves = self._shells[0].writer.axi, self._shells[0].reader.axi
        else:
            halves = self._shared.write, self._shared.read
        master = [pin for half in halves for pin in pins("m_axi", half)]
        self._pins = [
            *pins("s_axil", self._registers.bus),
            *(_as_axi3(master, config) if options.axi_version == 3 else master),
        ]
        ports = {name: direction(len(signal)) for name, direction, signal in self._pins}
        super().__init__({"aclk": In(1), "aresetn": In(1), "irq": Out(1), **ports})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = domain = ClockDomain()
        m.d.comb += [domain.clk.eq(self.aclk), domain.rst.eq(~self.aresetn)]
        for name, direction, signal in self._pins:
            m.d.comb += signal.eq(getattr(self, name)) if direction == In else getattr(self, name).eq(signal)

        m.submodules.registers = self._registers
        masters: list[Shell | ClusterShell] = [*self._shells, *self._clusters]
        requests, shared = [], self._shared
        for n, shell in enumerate(masters[-self._config.cores :]):
            home, registers = m, self._registers.of_core(n)
            if self._config.cores > 1:
                m.submodules[f"shell{n}"] = home = Module()
            count(home, self._config, registers, shell.build(home, registers, self.aclk))
            requests.append(registers.irq_enable & (registers.status & Status.DONE.value).any())
        if shared is not None:
            m.submodules.shared_port = shared
            readers, writers = (
                [*shared.readers, *shared.cluster_readers],
                [*shared.writers, *shared.cluster_writers],
            )
            for master, reader, writer in zip(masters, readers, writers, strict=True):
                wiring.connect(m, master.reader.axi, reader)
                wiring.connect(m, master.writer.axi, writer)
        m.d.sync += self.irq.eq(Cat(requests).any())
        return m


def pins(prefix: str, bus: Wire) -> Iterator[Pin]:
    """The flat ports of an AXI interface."""
    for (channel, part), member, value in bus.signature.flatten(bus):
        fields = {name: value[name] for name, _ in value.shape()} if part == "payload" else {part: value}
        for name, signal in fields.items():
            yield f"{prefix}_{channel}{name}", member.flow, signal


def _as_axi3(master: Iterable[Pin], config: Config) -> Iterator[Pin]:
    """AXI3 has a shorter AxLEN, a longer AxLOCK, and the burst's ID on write data too."""
    for name, direction, signal in master:
        if name.endswith("len"):
            signal = signal[: log2(AXI3_BURST_BEATS)]
        elif name.endswith("lock"):
            signal = zero_extend(signal, 2)
        elif name.endswith("wdata"):
            yield "m_axi_wid", Out, Const(0, config.axi_id_bits)
        yield name, direction, signal
