"""Writes output files whole or not at all. A failure or a kill leaves only what was there."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from opendpu_boards.guard import staged


def write_atomically(path: str | Path, content: bytes | str) -> None:
    """Replace `path` by `content`, text as UTF-8."""
    write_together({Path(path): content})


def write_together(contents: Mapping[Path, bytes | str]) -> None:
    """Replace all of these files or none."""
    with _replacing(*contents) as partials:
        for partial, content in zip(partials, contents.values(), strict=True):
            _write(partial, content)


def write_folder(folder: Path, contents: Mapping[str, bytes | str]) -> None:
    """Puts all of these files into the folder or none. A new folder appears with them."""
    if folder.exists():
        folder.mkdir(exist_ok=True)  # which refuses a file
        write_together({folder / name: content for name, content in contents.items()})
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with replacing(folder) as partial:
        partial.mkdir()
        for name, content in contents.items():
            _write(partial / name, content)


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Gives a hidden file to write, which takes the place of `path` if the block ends well."""
    with _replacing(Path(path)) as (partial,):
        yield partial


@contextlib.contextmanager
def _replacing(*paths: Path) -> Iterator[list[Path]]:
    partials = [_partial(path) for path in paths]
    given = dict(zip(partials, paths, strict=True))
    try:
        with staged({partial: path.resolve() for partial, path in given.items() if partial != path}):
            yield partials
    except OSError as error:
        # A failed write names no file.
        path = given.get(Path(error.filename)) if error.filename else paths[0]
        if error.errno is None or path is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def _write(path: Path, content: bytes | str) -> None:
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _partial(path: Path) -> Path:
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if path.is_char_device() or path.is_fifo():
        return path  # renaming over /dev/null would replace it
    # Writers of pictures and videos choose the format by the suffix.
    return path.resolve().parent / f".{uuid.uuid4().hex}.partial{path.suffix[:8]}"
