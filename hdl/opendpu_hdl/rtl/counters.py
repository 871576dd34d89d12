"""The performance counters of one core."""

from typing import NamedTuple

from amaranth import Module

from ..config import Config
from .plumbing import Wire, delay, log2


class Events(NamedTuple):
    """What each counter gains in a cycle, by its name: those of bytes gain beats. `starting` clears all."""

    gains: dict[str, Wire]
    starting: Wire


def count(m: Module, config: Config, registers: Wire, events: Events) -> None:
    clear = delay(m, events.starting, name="clear")
    for name, event in events.gains.items():
        unit_bits = log2(config.beat_bytes) if name.endswith("bytes") else 0
        total, gain = getattr(registers, name)[unit_bits:], delay(m, event, 2, reset=True)
        with m.If(clear):
            m.d.sync += total.eq(0)
        with m.Elif(gain):
            m.d.sync += total.eq(total + (gain if len(gain) > 1 else 1))
