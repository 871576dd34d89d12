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
# From the start command to the first instruction, and from the last to the interrupt.
LAUNCH_CYCLES = 130
LANDING_CYCLES = 0
# Of a busy bus. More writes than reads can be addressed ahead, and the memory serves the oldest.
STORE_SHARE = 0.7
# Of the output stage's cycles, those that write and so hold up a load. The rest are planes and gaps.
WRITING_SHARE = 0.9
DRAIN_JOBS = 5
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
        # The running ARRAY instruction's phases, the last first: cycles, and output cycles for each.
        self._phases: list[tuple[float, float]] = []
        # In cycles of the output stage: what the drain holds, may hold, and will when instructions end.
        self._backlog, self._backlog_room, self._marks = 0.0, 0.0, list[float]()
        self._drained_banks: tuple[float, ...] = ()
        # In bytes: what the weight ring holds, and what a cycle of the bus brings.
        self._weights, self._weight_rate = 0.0, config.beat_bytes / memory_of(config).beat_cycles
        self._ring_bytes = config.weight_bytes - min(config.burst_bytes, config.weight_bytes // 4)
        self._store_duty = 2 * self._weight_rate / config.activation_row_bytes

    def fork(self) -> "Timeline":
        other = copy.copy(self)
        for name in ("given", "finished", "_running", "_left", "_finishing", "_phases", "_marks"):
            setattr(other, name, getattr(self, name).copy())
        other._pending = [queue.copy() for queue in self._pending]
        return other

    def add(self, step: Step) -> None:
        self._pending[step.queue].append(step)
        self.given[step.queue] += 1

    def idle(self, queue: int) -> bool:
        return self._running[queue] is None and not self._pending[queue]

    def met(self, waits: tuple[int, ...]) -> bool:
        return all(map(operator.ge, self.finished, waits))

    def catch_up(self, queue: int) -> None:
        """Run until the queue has started all that it was given."""
        while self._pending[queue]:
            self.advance()

    def finish(self) -> tuple[float, float]:
        """Run to the end. Gives when the array was done, and when all was."""
        while not self.idle(ARRAY):
            self.advance()
        array_done = self.now
        while self.finished != self.given:
            self.advance()
        return array_done, self.now + LANDING_CYCLES

    def advance(self) -> None:
        """Go on to the next event."""
        running, left = self._running, self._left
        for queue, pending in enumerate(self._pending):
            if pending and running[queue] is None and self.met(pending[0].waits):
                self._start(pending.popleft())
        rates, filling, draining, supply = self._rates()

        time = self._finishing[0][0] - self.now if self._finishing else math.inf
        for queue, rate in enumerate(rates):
            if rate > TINY:
                time = min(time, left[queue] / rate)
        if self._marks and draining > TINY:
            time = min(time, self._marks[0] / draining)
        time = min(time, _until(self._backlog, filling - draining, 0, self._backlog_room))
        time = min(time, _until(self._weights, supply, 0, self._ring_bytes / 16, self._ring_bytes))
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
            del self._marks[0]
            self._count(ARRAY, COMPUTE_LATENCY)
        while self._finishing and self._finishing[0][0] < self.now + TINY:
            self.finished[self._finishing.pop(0)[1]] += 1

    def _start(self, step: Step) -> None:
        queue, cost = step.queue, step.cost
        self._running[queue], self._left[queue] = step, cost.engine or cost.bus
        if queue == ARRAY:
            # Only a group's last pass gives results.
            output, quiet = cost.output / cost.groups, cost.engine / cost.groups - cost.pixels
            self._phases = [(cost.pixels, output / cost.pixels)]
            if cost.groups > 1:
                self._phases.append((cost.engine - quiet - cost.pixels, cost.output / cost.engine))
            self._phases.append((quiet, 0))
            self._left[queue], self._weight_rate = quiet, cost.weight_bytes / cost.bus
            # A group starts once its planes have room, and the drain has taken its instruction.
            config, planes = self._config, max(cost.planes, 1)
            groups = min(config.plane_depth // planes, DRAIN_JOBS * cost.groups)
            self._backlog_room = output * min(config.accumulator_depth / config.tiers / cost.pixels, groups)
            self._drained_banks = step.writes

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
        full, low = self._weights > self._ring_bytes - TINY, self._weights - self._ring_bytes / 16

        storing = port = vectoring = vector_output = vector_port = 0.0
        if store:
            storing = max(STORE_SHARE, 1 - hunger / self._weight_rate if full and not load else 0)
            port = storing * self._store_duty
        if vector:
            vectoring = min(1, (1 - port) * vector.cost.engine / vector.cost.taps)
            vector_output = vectoring * vector.cost.output / vector.cost.engine
            vector_port = vectoring * vector.cost.taps / vector.cost.engine
        supply, room = (1 - storing) * self._weight_rate, 1 - vector_output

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
                speed = min(speed, supply / hunger)
            filling, hunger = speed * results, speed * hunger
        draining = room if self._backlog > TINY else min(room, filling)

        # Weights go before loads only while the ring is nearly empty.
        taken = supply
        if load and low > -TINY:
            taken = min(supply, hunger) if low < TINY else 0
        elif full:
            taken = min(supply, hunger)
        loading = 0.0
        if load:
            busy = draining * _meeting(load.writes, self._drained_banks)
            busy += vector_output * _meeting(load.writes, vector.writes) if vector else 0
            loading = (supply - taken) / self._weight_rate * (1 - WRITING_SHARE * busy)
        return (loading, speed, vectoring, storing), filling, draining, taken - hunger


def _meeting(banks: tuple[float, ...], others: tuple[float, ...]) -> float:
    return sum(map(operator.mul, banks, others))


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
