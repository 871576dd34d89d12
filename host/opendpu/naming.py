"""Names for the tensors that the compiler adds."""

import bisect
from collections.abc import Container


def unique_name(stem: str, taken: Container[str]) -> str:
    """`stem`, or `stem#2` and so on. Thousands may share a stem, so their end is found by bisection."""

    def is_free(count: int) -> bool:
        return f"{stem}#{count}" not in taken

    if stem not in taken:
        return stem
    free = 2
    while not is_free(free):
        free *= 2
    return f"{stem}#{bisect.bisect(range(free), False, free // 2 + 1, key=is_free)}"
