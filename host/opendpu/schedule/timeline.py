"""The cycle model: how the queues' instructions share the bus, the banks and the output stage.

Work is a fluid. Between two events every queue runs at a steady rate, which follows from the
hardware's priorities, and the weight ring and the array's drain fill or empty at one too.
"""

import collections
import copy
import math
import operator
from typing import NamedTuple

from opendpu_hdl.config import Config
from opendpu_hdl.isa import WAITED

from ..memory_timing import memory_of
from .costs import COMPUTE_LATENCY, TRANSFER_LATENCY, Cost

# The queues, by their place in an instruction's waits.
LOAD, ARRAY, VECTOR, STORE = QUEUES = range(len(WAITED))
# From the start command to the first instruction, with the way from the last to the interrupt.
LAUNCH_CYCLES = 130
# Of a busy bus. More writes than reads can be addressed ahead, and the memory serves the oldest.
STORE_SHARE = 0.7
# Of the output stage's cycles, those that write and so hold up a load. The rest are planes and gaps.
WRITING_SHARE = 0.9
DRAIN_JOBS = 5
# Pixels that have their room in the drain, but are still in the array.
IN_FLIGHT = 32
TINY = 1e-6


class Step(NamedTuple):
    """An instruction. `reads` and `writes` have the share of each bank of activation memory."""

    queue: int
    waits: tuple[int, ...]
    cost: Cost
    reads: tuple[float, ...] = ()
    writes: tuple[float, ...] = ()


class Timeline:
    """Runs steps from `now` on. Each queue takes its own in the order that they are added."""

    def __init__(self, config: Config) -> None:
        self.now = float(LAUNCH_CYCLES)
        self.given, self.finished = [0] * len(QUEUES), [0] * len(QUEUES)
        self._config = config
        self._pending: list[collections.deque[Step]] = [collections.deque() for _ in QUEUES]
        self._running: list[Step | None] = [None] * len(QUEUES)
        self._left = [0.0] * len(QUEUES)  # cycles, of the running step or of its phase
        self._finishing: list[tuple[float, int]] = []
        # The running ARRAY instruction's phases, the last first: cycles, and pixels to the drain in each.
        self._phases: list[tuple[float, float]] = []
        # In pixels: what the drain holds, what it may hold, and what it holds up to each instruction's end.
        self._backlog, self._backlog_room, self._marks = 0.0, 0.0, list[float]()
        # For each instruction in the drain, the output stage's cycles for a pixel, and the banks it writes.
        self._draining: list[tuple[float, tuple[float, ...]]] = []
        # The bytes of weights that a cycle of the bus brings.
        self._weight_rate, self._bus_share = config.beat_bytes / memory_of(config).beat_cycles, 1.0
        self._ring_bytes = config.weight_bytes - config.weight_burst_bytes
        # Weights are urgent below a level, but the job's first load is under way before they are asked for.
        self._weights = self._urgent_bytes = 0.0
        self._store_duty = 2 * self._weight_rate / config.activation_row_bytes

    def fork(self) -> Timeline:
        other = copy.copy(self)
        for name in (
            "given",
            "finished",
            "_running",
            "_left",
            "_finishing",
            "_phases",
            "_marks",
            "_draining",
        ):
            setattr(other, name, getattr(self, name).copy())
        other._pending = [queue.copy() for queue in self._pending]
        return other

    def add(self, step: Step) -> None:
        if step.queue == ARRAY and self.idle(ARRAY):
            self._expect(step.cost)
        self._pending[step.queue].append(step)
        self.given[step.queue] += 1

    def idle(self, queue: int) -> bool:
        return self._running[queue] is None and not self._pending[queue]

    def met(self, waits: tuple[int, ...]) -> bool:
        return all(map(operator.ge, self.finished, waits, strict=True))

    def catch_up(self, queue: int) -> None:
        """Run until the queue has started all that it was given."""
        while self._pending[queue]:
            self.advance()

    def finish(self) -> tuple[float, float]:
        """Run to the end. Gives when the array was done, and when all was."""
        while not self.idle(ARRAY):
            self.advance()
        # No more weights are asked for.
        array_done, self._weights = self.now, self._ring_bytes
        while self.finished != self.given:
            self.advance()
        return array_done, self.now

    def advance(self) -> None:
        """Go on to the next event."""
        running, left = self._running, self._left
        missing = 0.0  # bytes of weights that the array's next instruction is waiting for
        for queue, pending in enumerate(self._pending):
            if pending and running[queue] is None and self.met(pending[0].waits):
                cost = pending[0].cost
                if cost.gathers and cost.weight_bytes > self._weights + TINY:
                    missing = cost.weight_bytes - self._weights
                else:
                    self._start(pending.popleft())
        rates, filling, draining, supply = self._rates()

        time = self._finishing[0][0] - self.now if self._finishing else math.inf
        for queue, rate in enumerate(rates):
            if rate > TINY:
                time = min(time, left[queue] / rate)
        if self._marks and draining > TINY:
            time = min(time, self._marks[0] / draining)
        time = min(time, _until(self._backlog, filling - draining, 0, self._backlog_room))
        time = min(time, _until(self._weights, supply, 0, self._urgent_bytes, self._ring_bytes))
        time = min(time, _until(0, supply, missing))
        assert time < math.inf, "nothing can run"

        self.now += time
        self._backlog += time * (filling - draining)
        self._weights += time * supply
        if self._marks:
            self._marks = [mark - time * draining for mark in self._marks]
        for queue, rate in enumerate(rates):
            if running[queue] is not None:
                left[queue] -= time * rate
                if left[queue] < TINY:
                    self._end(queue)
        while self._marks and self._marks[0] < 2 * TINY:
            del self._marks[0], self._draining[0]
            self._count(ARRAY, COMPUTE_LATENCY)
        # From 2**34 cycles on, adding TINY changes nothing.
        while self._finishing and self._finishing[0][0] <= self.now + TINY:
            self.finished[self._finishing.pop(0)[1]] += 1

    def _start(self, step: Step) -> None:
        queue, cost = step.queue, step.cost
        self._running[queue], self._left[queue] = step, cost.engine or cost.bus
        if queue == ARRAY:
            # Only a group's last pass gives results, and held sums give next to none.
            output, quiet = cost.output / cost.groups, cost.engine / cost.groups - cost.pixels
            results = min(cost.pixels, output)
            self._phases = [(cost.pixels, results / cost.pixels)]
            if cost.groups > 1:
                self._phases.append((cost.engine - quiet - cost.pixels, results * cost.groups / cost.engine))
            self._phases.append((quiet, 0))
            self._left[queue], self._urgent_bytes = quiet, self._ring_bytes / 16
            self._expect(cost)
            self._draining.append((output / results, step.writes))
            # A group starts once its planes have room, and the drain has taken its instruction.
            config = self._config
            depth = config.accumulator_depth / config.tiers
            groups = min(config.plane_depth // max(cost.planes, 1), DRAIN_JOBS * cost.groups)
            self._backlog_room = min(max(depth - IN_FLIGHT, depth / 4), groups * cost.pixels)

    def _expect(self, cost: Cost) -> None:
        """Take the weights that are on their way to be like this instruction's."""
        self._weight_rate, self._bus_share = cost.weight_bytes / cost.bus, cost.bus_share

    def _end(self, queue: int) -> None:
        if queue == ARRAY:
            self._phases.pop()
            if self._phases:
                self._left[queue] = self._phases[-1][0]
                return
            self._marks.append(self._backlog)
        else:
            self._count(queue, COMPUTE_LATENCY if queue == VECTOR else TRANSFER_LATENCY)
        self._running[queue] = None

    def _count(self, queue: int, latency: int) -> None:
        self._finishing.append((self.now + latency, queue))
        self._finishing.sort()

    def _rates(self) -> tuple[tuple[float, ...], float, float, float]:
        """Each queue's speed, the flows into and out of the drain, and the weight ring's gain."""
        load, array, vector, store = self._running
        hunger = array.cost.weight_bytes / array.cost.engine if array else 0.0
        full, low = self._weights > self._ring_bytes - TINY, self._weights - self._urgent_bytes

        storing = port = vectoring = vector_output = vector_port = 0.0
        if store:
            storing = max(STORE_SHARE, 1 - hunger / self._weight_rate if full and not load else 0)
            port = storing * self._store_duty
        if vector:
            vectoring = min(1, (1 - port) * vector.cost.engine / vector.cost.taps)
            vector_output = vectoring * vector.cost.output / vector.cost.engine
            vector_port = vectoring * vector.cost.taps / vector.cost.engine
        pixel_cycles, drained_banks = self._draining[0] if self._draining else (1, ())
        supply, room = (1 - storing) * self._weight_rate, (1 - vector_output) / pixel_cycles

        urgent = supply * self._bus_share if load else supply

        speed = filling = 0.0
        if array:
            free = 1.0
            for other, duty in ((store, port), (vector, vector_port)):
                if other:
                    free -= duty * _meeting(array.reads, other.reads)
            speed, results = min(1, free * array.cost.engine / array.cost.taps), self._phases[-1][1]
            if results and self._backlog > self._backlog_room - TINY:
                speed = min(speed, room / results)
            if self._weights < TINY:
                speed = min(speed, urgent / hunger)
            filling, hunger = speed * results, speed * hunger
        draining = room if self._backlog > TINY else min(room, filling)

        # Weights go before a load only while the ring is nearly empty.
        taken = supply
        if load:
            taken = 0 if low > TINY else min(urgent, hunger) if low > -TINY else urgent
        elif full:
            taken = min(supply, hunger)
        loading = 0.0
        if load:
            busy = draining * pixel_cycles * _meeting(load.writes, drained_banks)
            busy += vector_output * _meeting(load.writes, vector.writes) if vector else 0
            loading = (supply - taken) / self._weight_rate * (1 - WRITING_SHARE * busy)
        return (loading, speed, vectoring, storing), filling, draining, taken - hunger


def _meeting(banks: tuple[float, ...], others: tuple[float, ...]) -> float:
    return sum(map(operator.mul, banks, others, strict=False))


def _until(level: float, rate: float, *limits: float) -> float:
    """The time until a level that changes at this rate meets the next of these rising limits."""
    if rate > TINY:
        for limit in limits:
            if limit > level + TINY:
                return (limit - level) / rate
    elif rate < -TINY:
        for limit in reversed(limits):
            if limit < level - TINY:
                return (limit - level) / rate
    return math.inf
