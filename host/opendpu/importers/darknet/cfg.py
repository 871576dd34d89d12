"""Reads a cfg file. It is not INI: sections repeat, and their order is the network."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from ... import limits
from ...errors import InvalidError, NotSupportedError
from ..description import read_description

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
}
_COMMENT = re.compile(r"#|(?:^|\s);")
_INTEGER = re.compile(r"[-+]?[0-9]{1,9}")
_REAL = re.compile(r"[-+]?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]{1,2})?")


class Section:
    """Notes which options are read, so that `check_rest` can refuse any that would go unheeded."""

    def __init__(self, kind: str, line: int) -> None:
        self.kind, self.line = _ALIASES.get(kind, kind), line
        self.options: dict[str, list[str]] = {}
        self._read: set[str] = set()

    def text(self, key: str, default: str | None = None) -> str:
        self._read.add(key)
        values = self.options.get(key, [] if default is None else [default])
        if not values:
            raise InvalidError(f"it lacks {key}=")
        if others := [value for value in values if value != values[0]]:
            raise InvalidError(f"it has both {key}={values[0]} and {key}={others[0]}; remove one")
        return values[0]

    def integer(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        text = self.text(key, None if default is None else str(default))
        if not _INTEGER.fullmatch(text) or int(text) < least:
            raise InvalidError(
                f"{key} is {text!r}; it must be a whole number from {least}, of up to 9 digits"
            )
        return int(text)

    def flag(self, key: str) -> bool:
        return self.integer(key, 0, least=0) != 0

    def real(self, key: str, default: float) -> float:
        if not _REAL.fullmatch(text := self.text(key, str(default))):
            raise InvalidError(f"{key} is {text!r}; it must be a number")
        return float(text)

    def integers(self, key: str) -> list[int]:
        return self._list(key, _INTEGER, int, "whole numbers")

    def reals(self, key: str) -> list[float]:
        return self._list(key, _REAL, float, "numbers")

    def only(self, **supported: str) -> None:
        """Accept these options only with the values that leave the layer as it is without them."""
        for key, value in supported.items():
            if self.text(key, value) != value:
                raise NotSupportedError(f"{key}={self.text(key)} is not supported")

    def check_rest(self, harmless: Collection[str]) -> None:
        for key, values in self.options.items():
            if key not in self._read and key not in harmless:
                raise NotSupportedError(f"the option {key}={values[0]} is not supported")

    def _list[T](self, key: str, form: re.Pattern[str], parse: Callable[[str], T], what: str) -> list[T]:
        items = [item.strip() for item in self.text(key).removesuffix(",").split(",")]
        if not all(map(form.fullmatch, items)):
            raise InvalidError(f"{key} is {self.text(key)!r}; it must be {what} with commas between them")
        return list(map(parse, items))


def read(path: Path) -> list[Section]:
    """The sections, of which the first is [net] and at least one follows."""
    sections: list[Section] = []
    for number, raw in enumerate(read_description(path).split("\n"), 1):
        line = _COMMENT.split(raw, maxsplit=1)[0].strip().lower()
        key, equals, value = (part.strip() for part in line.partition("="))
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(line[1:-1].strip(), number))
        elif sections and key and equals:
            sections[-1].options.setdefault(key, []).append(value)
        elif line:
            raise InvalidError(
                f"{path}, line {number}: {line[:60]!r} is no [section], nor a key=value in one"
            )
    if len(sections) < 2 or sections[0].kind != "net":
        raise InvalidError(f"{path} is not a Darknet network: it must have a [net] section, then layers")
    limits.check_operators(len(sections) - 1, limits.OPERATORS)
    return sections
