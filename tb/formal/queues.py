"""What a checker remembers of past bursts, and lemmas that the IP's queues hold the same."""

import copy
import itertools

from amaranth import Cat, Const, Mux, Signal, Value

from .bench import every, implies


class History:
    """The last `size` values that came with `push`, by age. The newest has age 0."""

    def __init__(self, bench, size, push, value):
        self.bench, self.push, self.incoming = bench, push, value
        self.items = [Signal(Value.cast(value).shape()) for _ in range(size)]
        with bench.m.If(push):
            bench.m.d.sync += [
                old.eq(new) for old, new in zip(self.items, [value, *self.items], strict=False)
            ]

    def __getitem__(self, age):
        return self.items[age] if isinstance(age, int) else _pick(self.bench, self.items, age)

    def older(self, age, by):
        """As `[age + by]` for a fixed `age`, with less logic."""
        by = Value.cast(by)
        return _pick(self.bench, self.items[min(age, len(self.items) - 1) :][: 1 << len(by)], by)

    def field(self, bits):
        """The history of a slice of each value."""
        part = copy.copy(self)
        part.items, part.incoming = [item[bits] for item in self.items], self.incoming[bits]
        return part

    def oldest_of(self, count):
        return _pick(self.bench, [self.items[0], *self.items], count)


class Tally:
    """Sums of `weight`, which is `most` at most, over the newest items of a history.

    Each sum has a register, so that no lemma has to add up a whole queue.
    """

    def __init__(self, name, history, weight, most):
        self._bench = bench = history.bench
        sizes = range(1, len(history.items) + 1)
        self._sums = [Const(0), *(Signal(range(size * most + 1), reset_less=True) for size in sizes)]
        blank = Const(0, len(history[0]))
        added, steps = bench.wire(weight(history.incoming)), []
        for size, item, (fewer, more) in zip(
            sizes, history.items, itertools.pairwise(self._sums), strict=True
        ):
            bench.m.d.sync += more.eq(
                Mux(bench.running, Mux(history.push, fewer + added, more), size * weight(blank))
            )
            steps += [more == fewer + weight(item), more <= size * most]
        bench.contents(f"{name} add up", *steps)

    def of_newest(self, count):
        return _pick(self._bench, self._sums, count)


def _pick(bench, options, index):
    """Any index past the end gives the last."""
    index, picked = bench.wire(index), options[-1]
    for n, option in enumerate(options[:-1]):
        picked = Mux(index == n, option, picked)
    return bench.wire(picked)


class Buffer:
    """One of the IP's queues: `waiting` payloads, and then the `front` one in its output register."""

    def __init__(self, bench, path, layout, waiting):
        self.bench, self.path, self._layout, self.waiting = bench, path, layout, waiting
        self.valid, self.ready = bench[f"{path}.o__valid"], bench[f"{path}.o__ready"]
        self.offered, self.has_room = bench[f"{path}.i__valid"], bench[f"{path}.i__ready"]
        self.incoming, self.front = self._payload("i__payload"), self._payload("o__payload")
        self.push, self.level = bench.wire(self.offered & self.has_room), bench.wire(waiting + self.valid)

    def _payload(self, name):
        word = self.bench[f"{self.path}.{name}"]
        return self._layout(word) if self._layout else word

    def slots(self, field, most=None):
        """(is in use, age, `field` of its payload), the newest first."""
        return [*self._behind(field, most), (self.valid, self.waiting, field(self.front))]

    def holds(self, field, history, newer=0):
        """Its payloads are the items of `history`, as far as that goes, after so many `newer` ones."""
        *behind, (valid, age, front) = self.slots(field, len(history.items))
        same = [implies(used, value == history.older(age, newer)) for used, age, value in behind]
        is_recorded = valid & (age + newer < len(history.items))
        return every([*same, implies(is_recorded, front == history[age + newer])])


class Skid(Buffer):
    def __init__(self, bench, path, layout=None):
        super().__init__(bench, path, layout, ~bench[f"{path}.i__ready"])
        bench.control(f"{path} fills from the front", implies(self.waiting, self.valid))

    def _behind(self, field, most):
        return [(self.waiting, 0, field(self._payload("spare")))]

    def all_are(self, predicate):
        return every(implies(used, good) for used, _, good in self.slots(predicate))


class Fifo(Buffer):
    def __init__(self, bench, path, layout=None):
        stored, free = (each.as_signed() + 1 for each in bench.namesakes(f"{path}.credits"))
        head, self._tail = bench[f"{path}.head"], bench[f"{path}.tail"]
        super().__init__(bench, path, layout, bench.wire(stored[: len(head) + 1]))
        self.depth = 1 << len(head)
        bench.control(
            f"{path} counts",
            stored >= 0,
            free >= 0,
            stored + free == self.depth,
            self._tail == (head + stored)[: len(head)],
            implies(stored > 1, self.valid),
            # Its RAM is built without a bypass.
            implies(bench[f"{path}.reading"] & self.push, head != self._tail),
        )

    def all_are(self, predicate):
        ages = ((self._tail - 1 - n)[: len(self._tail)] for n in range(self.depth))
        words = (
            implies(age < self.waiting, predicate(self._payload(f"ram[{n}]"))) for n, age in enumerate(ages)
        )
        return every([*words, implies(self.valid, predicate(self.front))])

    def _behind(self, field, most):
        """The selectors are one-hot, which a solver finds easier than a tree."""
        wire, places = self.bench.wire, range(self.depth)
        words = [wire(field(self._payload(f"ram[{n}]"))) for n in places]
        planes = [wire(Cat(bits)) for bits in zip(*words, strict=True)]
        newest = wire(Cat(self._tail == (n + 1) % self.depth for n in places))
        for age in places[:most]:
            yield (
                age < self.waiting,
                age,
                wire(Cat((plane & newest.rotate_right(age)).any() for plane in planes)),
            )


def payload_of(channels, name):
    return channels.members[name].signature.members["payload"].shape


def step_through(bench, lengths, start, buffer, field=None):
    """Follows the beats in `buffer`, from the oldest on, through the bursts of the history `lengths`.

    A place is (bursts not yet ended, beats of the oldest). Gives the place after them, and that they all
    belong to a burst, and that `field` marks those that end one.
    """
    (bursts, beat), sound = start, []
    for used, _, marked in reversed(buffer.slots(field or (lambda payload: None))):
        last = bench.wire(beat == lengths.oldest_of(bursts))
        sound.append(implies(used, bursts > 0, *([marked == last] if field else [])))
        bursts, beat = bench.wire(bursts - (used & last)), bench.wire(Mux(used & last, 0, beat + used))
    return (bursts, beat), every(sound)
