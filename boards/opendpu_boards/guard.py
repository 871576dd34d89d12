"""Clears up after this process however it ends, by SIGKILL too.

A shell in a process group of its own waits on a pipe from this process, which the kernel closes at its death.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Its arguments are pairs of a path and where that belongs. A dying tool may still add a file to a folder.
_SCRIPT = """
trap '' HUP INT TERM
read -r verdict
[ "$verdict" = whole ] && read -r end
kill -TERM 0
while [ $# -gt 0 ]; do
    [ "$verdict" = whole ] && [ -e "$1" ] && mv -f -- "$1" "$2"
    [ -e "$1" ] && { rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }; }
    shift 2
done
"""


@contextlib.contextmanager
def staged(places: Mapping[Path, Path]) -> Iterator[None]:
    """The block makes each key, a file or a folder. If it ends well all take their places, or else none."""
    with _guard(places) as shell:
        yield
        if len(places) > 1:
            _tell(shell, b"whole\n")
        for partial, place in places.items():
            partial.replace(place)


@dataclass(frozen=True)
class Workshop:
    """`folder` is temporary."""

    folder: Path
    group: int | None

    def run(
        self, command: Sequence[str | Path], env: Mapping[str, str] = os.environ, **options: Any
    ) -> subprocess.CompletedProcess:
        """`subprocess.run`, by default in `folder`, which also takes the tool's own temporary files."""
        options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, **options}
        return subprocess.run(
            command, env={**env, "TMPDIR": str(self.folder)}, process_group=self.group, **options
        )


@contextlib.contextmanager
def workshop() -> Iterator[Workshop]:
    """Neither its folder, nor the tools that it runs, nor their children outlast the block."""
    folder = Path(tempfile.gettempdir(), f"opendpu-{uuid.uuid4().hex}")
    with _guard({folder: folder}) as shell:
        folder.mkdir(0o700)
        yield Workshop(folder, shell and shell.pid)


@contextlib.contextmanager
def _guard(places: Mapping[Path, Path]) -> Iterator[Any]:
    shell = None
    try:
        # Where there is no shell, only a kill leaves something behind.
        with contextlib.suppress(OSError):
            shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "opendpu-guard"]
                + [path.absolute() for pair in places.items() for path in pair],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                process_group=0,
            )
        yield shell
    finally:
        if shell:
            shell.communicate(b"\n")  # a forked child may hold the pipe open
        for path in filter(os.path.exists, places):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


def _tell(shell: Any, line: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        if shell:
            shell.stdin.write(line)
