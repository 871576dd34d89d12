"""The user's cache of tools and simulators, safe against other processes and against kills."""

import contextlib
import shutil
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from opendpu_boards.guard import staged

PARTIAL = ".partial"


def entry_path(name: str) -> Path:
    """Where the entry `name` lies once it is complete. It exists only then."""
    return platformdirs.user_cache_path("opendpu") / name


def ensure_entry(name: str, fill: Callable[[Path], None]) -> Path:
    """The entry `name`. If it is missing, `fill` is given an empty folder, which then becomes it."""
    entry = entry_path(name)
    if entry.is_dir():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    _sweep(entry.parent)
    if any(entry.parent.glob(f"{entry.name}{PARTIAL}*")):
        print(f"Waiting for another process to make {entry}", file=sys.stderr)
    with filelock.FileLock(f"{entry}.lock"):
        if not entry.is_dir():
            # A name of its own, since a killed process's folder may be in the middle of its removal.
            partial = Path(f"{entry}{PARTIAL}-{uuid.uuid4().hex[:8]}")
            with staged({partial: entry}):
                partial.mkdir()
                fill(partial)
    return entry


def _sweep(folder: Path) -> None:
    """Removes the unfinished entries that nobody works on, as after a power cut."""
    for partial in folder.glob(f"*{PARTIAL}*"):
        lock = filelock.FileLock(f"{str(partial).rpartition(PARTIAL)[0]}.lock", timeout=0)
        with contextlib.suppress(filelock.Timeout), lock:
            shutil.rmtree(partial, ignore_errors=True)
