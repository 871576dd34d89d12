"""A TOML file in place of a command's first argument. Its table for the command has the options as keys."""

import argparse
import difflib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import InvalidError
from .target import is_settings

Handler = Callable[[argparse.Namespace], None]
TABLES = ("compile", "run", "detect")
PATHS = (
    "model",
    "program",
    "inputs",
    "output",
    "weights",
    "calibrate",
    "names",
    "config",
    "kernel",
    "reference",
)
# These are paths only with this suffix.
SOMETIMES_PATHS = {"board": ".py", "anchors": ".npy"}
# An option on the command line also overrides those that exclude it.
RIVALS = ({"preset", "config", "board"}, {"weights", "random_weights"})


def add_flag(parser: argparse._ActionsContainer, option: str, text: str) -> None:
    """With a --no- form, so that the command line can turn off what a file turns on."""
    parser.add_argument(option, action=argparse.BooleanOptionalAction, help=text)


def allow(parser: argparse.ArgumentParser, handler: Handler) -> None:
    """Call it once the parser has its arguments. What it requires may then come from the file."""
    actions = {action.dest: action for action in parser._actions if action.dest != "help"}
    defaults = {key: action.default for key, action in actions.items()}
    first, *required = (action for action in actions.values() if action.required)
    for action in actions.values():
        action.required, action.default = action is first, None

    @functools.wraps(handler)
    def handle(arguments: argparse.Namespace) -> None:
        given = {key: value for key in actions if (value := getattr(arguments, key)) is not None}
        if (path := Path(given[first.dest])).suffix.lower() == ".toml":
            del given[first.dest]
            overridden = {key for rivals in RIVALS if any(map(given.get, rivals)) for key in rivals}
            stored = _read(path, parser.prog.split()[-1], actions)
            given = {key: value for key, value in stored.items() if key not in overridden} | given
            if missing := [each.dest for each in (first, *required) if each.dest not in given]:
                raise InvalidError(f"{path} gives no {missing[0]} for `{parser.prog}`; add it")
        elif missing := [
            "/".join(each.option_strings) or str(each.metavar) for each in required if each.dest not in given
        ]:
            parser.error(f"the following arguments are required: {', '.join(missing)}")
        handler(argparse.Namespace(**defaults | given))

    parser.set_defaults(handler=handle)


def _read(path: Path, command: str, actions: Mapping[str, argparse.Action]) -> dict[str, Any]:
    import tomllib

    try:
        document = tomllib.loads(limits.read_text(path, limits.DESCRIPTION_BYTES))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidError(f"{path} is not TOML in UTF-8: {error}") from error
    for name, table in document.items():
        if name not in TABLES or not isinstance(table, dict):
            raise InvalidError(f"{path} has {name!r}; its keys belong in [{'], ['.join(TABLES)}]")
    table = document.get(command, {})
    if "program" in actions and "output" in document.get("compile", {}):
        table = {"program": document["compile"]["output"]} | table
    values = {}
    for written, value in table.items():
        if (key := written.replace("-", "_")) not in actions:
            near = difflib.get_close_matches(key, actions, 1)
            hint = f"did you mean {near[0]}?" if near else f"its keys are {', '.join(actions)}"
            raise InvalidError(f"{path}: [{command}] has no key {written!r}; {hint}")
        try:
            values[key] = _converted(actions[key], value, path.parent)
        except ValueError as error:
            raise InvalidError(f"{path}: {written} in [{command}] is {value!r}; {error}") from None
    for rivals in RIVALS:
        if len(both := sorted(filter(values.get, rivals))) > 1:
            raise InvalidError(f"{path} has both {both[0]} and {both[1]}; keep one")
    return values


def _converted(action: argparse.Action, value: Any, folder: Path) -> Any:
    """What the parser would have made of the option."""
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise ValueError("it must be true or false")
        return value
    texts = list(_texts(action.dest, value, folder))
    if action.choices and not set(texts) <= set(action.choices):
        raise ValueError(f"it must be one of {', '.join(action.choices)}")
    if texts and (action.nargs == "+" or isinstance(action, argparse._AppendAction)):
        return texts
    if len(texts) != 1:
        raise ValueError("it must be one value")
    return action.type(texts[0]) if callable(action.type) else texts[0]


def _texts(key: str, value: Any, folder: Path) -> Iterator[str]:
    """A table has a value for each input by its name, and an array of numbers is one value."""
    if isinstance(value, dict):
        yield from (f"{name}={text}" for name, each in value.items() for text in _texts(key, each, folder))
    elif isinstance(value, str):
        yield str(folder / Path(value).expanduser()) if _is_path(key, value) else value
    elif isinstance(value, list) and all(isinstance(each, str) for each in value):
        yield from (text for each in value for text in _texts(key, each, folder))
    elif key in PATHS:
        raise ValueError("it must be a path in quotes")
    else:
        yield ",".join(_numbers(value))


def _is_path(key: str, text: str) -> bool:
    if (key == "inputs" and text.startswith("camera:")) or (key == "config" and is_settings(text)):
        return False
    return key in PATHS or text.lower().endswith(SOMETIMES_PATHS.get(key, ()))


def _numbers(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        yield from (text for each in value for text in _numbers(each))
    elif type(value) in (int, float):
        yield str(value)
    else:
        raise ValueError("it must be text, a number or an array of numbers")
