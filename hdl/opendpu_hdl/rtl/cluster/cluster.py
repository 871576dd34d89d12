"""All that a kernel's end resets: the processors, their shared cache and their calls."""

import dataclasses
from typing import Any

from amaranth import Cat, Const, Module, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...cluster import LINE_BYTES
from ...config import Config
from ...registers import BASES, COUNTER_BITS, WORKER_BITS
from ..address_channel import window_layout
from ..bursts import beat_layout, burst_layout
from ..plumbing import Wire, copy_fields, delay, join, replica, zero_extend
from .calls import Calls, outward_ports
from .directory import Directory
from .lines import Lines, Word
from .lookups import Lookups
from .processor import Processor


class WordBus(Config):
    """The cluster's master as the bus ports see it: a core's, but of 32 bits and with bursts of a line."""

    activation_row_bytes = 8
    local_bits = 6

    def __post_init__(self) -> None:
        """It is no configuration to build, so the limits on those do not apply."""

    @classmethod
    def of(cls, config: Config) -> WordBus:
        changes: dict[str, Any] = {
            "axi_data_bits": 32,
            "axi_width_factor": config.port_data_bits // 32,
            "max_burst_beats": min(config.burst_bytes, LINE_BYTES) // 4,
        }
        return cls(
            **{field.name: getattr(config, field.name) for field in dataclasses.fields(Config)} | changes
        )


class Cluster(wiring.Component):
    """Runs the kernel at base 0 on the master and the first `workers` workers, from its reset to `ended`.

    Each block is reset a cycle after `stopping`. Its bursts go to ports that outlive its reset.
    """

    def __init__(self, config: Config) -> None:
        self._config, bus = config, WordBus.of(config)
        super().__init__(
            {
                "stopping": In(1),
                "workers": In(WORKER_BITS),
                "cycle_limit": In(COUNTER_BITS),
                "bases": In(config.axi_address_bits).array(BASES),
                "window": In(window_layout(config)),
                **dict.fromkeys(("reads", "writes"), Out(stream.Signature(burst_layout(bus)))),
                "beats": In(stream.Signature(beat_layout(bus))),
                "evicted": Out(stream.Signature(Word)),
                "stored": In(1),
                **outward_ports(config),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config

        def add(name: str, block: Wire) -> Wire:
            m.submodules[name] = ResetInserter(replica(m, self.stopping))(block)
            return block

        calls, lookups = add("calls", Calls(config)), add("lookups", Lookups(config))
        directory, lines = (
            add("directory", Directory(config)),
            add("lines", Lines(config, WordBus.of(config))),
        )
        for source, sink in (
            (lookups.lookups, directory.lookups),
            (directory.judged, lookups.judged),
            (directory.suggests, lookups.suggested),
            (directory.stores, lines.stores),
            (directory.tasks, lines.tasks),
            (lines.arrived, lookups.arrived),
            (lines.reads, self.reads),
            (lines.writes, self.writes),
            (lines.evicted, self.evicted),
            (self.beats, lines.beats),
        ):
            join(m, source, sink)

        active, served = Signal(config.workers + 1), lines.served
        m.d.sync += active.eq(Cat(1, *(self.workers > n for n in range(config.workers))))
        for n, (call, request) in enumerate(zip(calls.calls, lookups.requests, strict=True)):
            m.submodules[f"processor{n}"] = processor = Processor()
            head = processor.requests
            m.d.comb += [
                processor.halted.eq(delay(m, self.stopping | (calls.halted | ~active[n]))),
                processor.identity.eq(Cat(Const(n, 8), zero_extend(self.workers, 8))),
                processor.words.valid.eq(served.valid & (served.p.processor == n)),
                processor.words.p.eq(served.p.data),
                call.valid.eq(head.valid & head.p.call),
                request.valid.eq(head.valid & ~head.p.call),
                *(port.p.eq(head.p) for port in (call, request)),
                head.ready.eq(call.ready | request.ready),
            ]

        m.d.comb += [
            *(
                port.eq(base)
                for block in (calls, directory)
                for port, base in zip(block.bases, self.bases, strict=True)
            ),
            *(port.eq(base) for port, base in zip(self.array_bases, calls.array_bases, strict=True)),
            *copy_fields(self, calls, "array_program_bytes", "array_start", "halted", "ended", "ending"),
            *copy_fields(calls, self, "cycle_limit", "array_status"),
            calls.active.eq(active),
            calls.flushed.eq(lookups.flushed),
            lookups.settled.eq(delay(m, directory.idle & lines.idle)),
            calls.forbidden.valid.eq(directory.verdict.forbidden),
            calls.forbidden.p.processor.eq(directory.judged.p.processor),
            calls.forbidden.p.address.eq(directory.judged.p.request.word << 2),
            directory.window.eq(self.window),
            lookups.flush.eq(calls.flush),
            lookups.verdict.eq(directory.verdict),
            lines.stored.eq(self.stored),
        ]
        return m
