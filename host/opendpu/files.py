"""Writes output files whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


def write_atomically(path: str | Path, content: bytes | str) -> None:
    """Replace `path` by `content`, text as UTF-8. A failure or a kill leaves the old file as it was."""
    data = content.encode() if isinstance(content, str) else content
    if Path(path).is_char_device() or Path(path).is_fifo():
        Path(path).write_bytes(data)  # renaming over /dev/null would replace it
        return
    with replacing(path) as partial:
        partial.write_bytes(data)


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Gives a hidden file to write, which takes the place of `path` if the block ends well."""
    target = Path(path).resolve()
    # Writers of pictures and videos choose the format by the suffix.
    partial = target.parent / f".{uuid.uuid4().hex}.partial{Path(path).suffix[:8]}"
    try:
        yield partial
        partial.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, os.fspath(partial)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if partial.exists():
            partial.unlink()
