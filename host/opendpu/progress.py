"""Progress on standard error, for work that turns out to be long."""

from collections.abc import Iterable, Sequence
from typing import Any

QUIET_SECONDS = 2


def show[T](items: Sequence[T], activity: str, unit: str = "frame") -> Iterable[T]:
    return counter(activity, iterable=items, unit=unit)


def counter(activity: str, shown: bool = True, unit: str = "frame", **options: Any) -> Any:
    """A tqdm, whose `update` counts work of unknown length."""
    from tqdm import tqdm

    return tqdm(
        desc=activity,
        disable=not shown,
        unit=unit,
        delay=QUIET_SECONDS,
        mininterval=1,
        leave=False,
        **options,
    )
