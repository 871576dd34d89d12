"""What the inputs of `opendpu detect` stand for, and the names of their annotated copies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import pictures
from ..errors import InvalidError
from ..naming import unique_name

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
)
JPEG_SUFFIXES = (".jpg", ".jpeg")


@dataclass(frozen=True)
class Source:
    """A picture, a video or a camera's number. `name` is its path below the folder that it was found in."""

    origin: Path | int
    name: str
    is_video: bool = False


def find(arguments: Sequence[str], output: Path | None) -> dict[str, Source]:
    """By the path of each one's annotated copy, below `output`."""
    found: dict[str, Source] = {}
    taken: set[str] = set()
    for source in (source for argument in arguments for source in _sources(argument, output)):
        name = Path(source.name)
        kept = not source.is_video and name.suffix.lower() in JPEG_SUFFIXES
        suffix = name.suffix if kept else ".mp4" if source.is_video else ".png"
        # With its suffix in front, so that only equal names count as taken.
        key = unique_name(f"{suffix}/{name.with_suffix('').as_posix()}", taken)
        taken.add(key)
        found[key.removeprefix(f"{suffix}/") + suffix] = source
    if output is not None:
        files = {source.origin.resolve() for source in found.values() if isinstance(source.origin, Path)}
        if clash := next((output / name for name in found if (output / name).resolve() in files), None):
            raise InvalidError(f"an annotated copy would overwrite {clash}; choose another -o")
    return found


def _sources(argument: str, output: Path | None) -> Iterator[Source]:
    path = Path(argument)
    if (camera := re.fullmatch(r"(?:camera:|/dev/video)([0-9]{1,2})", argument)) and not path.is_file():
        yield Source(int(camera[1]), f"camera{camera[1]}", is_video=True)
    elif path.is_dir():
        # An earlier run's copies are no inputs.
        below = output is not None and path.resolve() in output.resolve().parents
        for file in pictures.in_folder(path):
            if not (below and output and file.resolve().is_relative_to(output.resolve())):
                yield Source(file, file.relative_to(path).as_posix())
    else:
        path.stat()
        yield Source(path, path.name, path.suffix.lower() in VIDEO_SUFFIXES)
