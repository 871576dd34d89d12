"""What a run of frames has cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from .driver import Outcome
from .waiting import Lock


@dataclass(frozen=True)
class Usage:
    """Totals over the frames of a run. `cycles` is None on a device that does not count them.

    Frames on several cores overlap, so that `elapsed_cycles` pass from the first job's set-up to the last
    one's end, on the device that takes longest. Only `sim` has a clock to tell that by; elsewhere it is None.
    """

    frames: int = 0
    cycles: int | None = 0
    dram_bytes: int = 0
    elapsed_cycles: int | None = 0


class Tally:
    """Adds up `usage`, from any number of threads."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._lock = Lock()
        self._spans: dict[int, tuple[int, int]] = {}

    def add_frame(self, device: int, outcomes: Sequence[Outcome]) -> None:
        with self._lock:
            cycles, dram_bytes, elapsed = self.usage.cycles, self.usage.dram_bytes, self.usage.elapsed_cycles
            for outcome in outcomes:
                counters, (start, end) = outcome.counters, outcome.span
                cycles = None if cycles is None or counters["cycles"] is None else cycles + counters["cycles"]
                dram_bytes += (counters["read_bytes"] or 0) + (counters["write_bytes"] or 0)
                if elapsed is None or start is None or end is None:
                    elapsed = None
                    continue
                first, last = self._spans.get(device, (start, end))
                self._spans[device] = first, last = min(first, start), max(last, end)
                elapsed = max(elapsed, last - first)
            self.usage = Usage(self.usage.frames + 1, cycles, dram_bytes, elapsed)
