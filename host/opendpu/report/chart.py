"""Charts with two logarithmic axes. templates/chart.html draws them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

MOST_TICKS = 9


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[float]

    @classmethod
    def around(cls, label: str, values: Iterable[float]) -> Self:
        """With round ticks, from below the least value to above the greatest."""
        low, *_, high = sorted([*values] * 2)
        decades = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
        for steps in (1, 2, 5), (1, 3), (1,):
            ticks = [step * 10.0**decade for decade in decades for step in steps]
            ticks = ticks[sum(tick < low for tick in ticks) - 1 : sum(tick <= high for tick in ticks) + 1]
            if len(ticks) <= MOST_TICKS:
                break
        return cls(label, ticks)

    def fraction(self, value: float) -> float:
        """How far along the axis a value lies."""
        span = math.log(self.ticks[-1] / self.ticks[0])
        return math.log(value / self.ticks[0]) / span if span else 0.5


@dataclass(frozen=True)
class Mark:
    """A point of a series. One with a `title` gets a dot, which may link to the element `target`."""

    x: float
    y: float
    title: str = ""
    target: str = ""
    radius: float = 3.5


@dataclass(frozen=True)
class Series:
    """`style` is a class of the style sheet. Without `joined`, only the dots are drawn."""

    label: str
    style: str
    marks: Sequence[Mark]
    joined: bool = True


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
