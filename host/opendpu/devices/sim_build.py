"""Builds the simulator of a configuration or of a board as a shared library, once."""

import ctypes
import dataclasses
import hashlib
import importlib.metadata
import os
import pickle
import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import opendpu_boards
import opendpu_hdl
from opendpu_boards.board import Board
from opendpu_boards.guard import Workshop, workshop
from opendpu_hdl import verilator
from opendpu_hdl.config import Config

from .. import cache, tools
from ..errors import DeviceError

HARNESS = Path(__file__).parent / "harness"
BOARD_HARNESS = Path(__file__).parent / "board_harness"
TUNING = Path(__file__).parent / "model_tuning.h"
LIBRARY = "simulator.so"
# From this size on, the code of a cycle outgrows the processor's caches unless the lanes share theirs.
SHARED_CODE_MACS = 1024
LINK_OPTIONS = ["-shared"]
if sys.platform == "linux":
    # The process may have loaded an older C++ library than the compiler's.
    LINK_OPTIONS += ["-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs,ALL"]

_GENERATE = """
import pathlib, pickle, pkgutil, sys
for name, text in pkgutil.resolve_name(sys.argv[1])(pickle.loads(bytes.fromhex(sys.argv[2]))).items():
    pathlib.Path(name).write_text(text, "utf-8")
"""
_VERILATOR_OPTIONS = [
    *("--cc", "--exe", "--build", "-o", LIBRARY),
    *("-O3", "--x-initial", "unique", "--x-assign", "fast", "--no-timing", "-Wno-fatal"),
    # The fastest length found. Shorter functions share more through memory, and longer ones spill.
    *("--output-split-cfuncs", "5000", "-MAKEFLAGS", "OPT_FAST=-O2 OPT_GLOBAL=-O2"),
    *("--compiler-include", TUNING.name),
    *("-CFLAGS", "-fPIC -fvisibility=hidden", "-LDFLAGS", " ".join(LINK_OPTIONS)),
]


@dataclasses.dataclass(frozen=True)
class _Design:
    """The function `generator` makes Verilog files from `subject`, with `packages` and `libraries`."""

    name: str
    generator: str
    subject: object
    packages: tuple[ModuleType, ...]
    libraries: tuple[str, ...]
    harness: Path
    options: tuple[str, ...]


def simulator_library(config: Config, *, waveforms: bool) -> Path:
    options = ("--top-module", "opendpu", "counters.vlt", *(["--trace"] if waveforms else []))
    if config.macs >= SHARED_CODE_MACS:
        options += ("shared_code.vlt", "-fno-dfg")
    generator = f"{__name__}:_simulated_sources"
    return _library(_Design(f"m{config.macs}", generator, config, (opendpu_hdl,), (), HARNESS, options))


def board_library(board: Board) -> Path:
    return _library(
        _Design(
            board.name,
            "opendpu_boards.testbed:sources",
            dataclasses.replace(board, seed=1),
            (opendpu_hdl, opendpu_boards),
            ("litedram", "litex", "migen"),
            BOARD_HARNESS,
            ("--top-module", "testbed", "board.vlt"),
        )
    )


def ip_sources(config: Config) -> dict[str, str]:
    from opendpu_hdl import verilog

    return {"opendpu.v": verilog.generate(config)}


def _simulated_sources(config: Config) -> dict[str, str]:
    sources = ip_sources(config)
    shared_code = verilator.shared_code(sources["opendpu.v"])
    return {**sources, "counters.vlt": verilator.readable_counters(), "shared_code.vlt": shared_code}


def load_library(path: Path, **functions: tuple[Any, ...]) -> ctypes.CDLL:
    """Each function is given as the type of its result, then those of its parameters."""
    library = ctypes.CDLL(str(path))
    for name, (result, *parameters) in functions.items():
        getattr(library, name).restype, getattr(library, name).argtypes = result, parameters
    return library


def _library(design: _Design) -> Path:
    name = f"simulators/{design.name}-{_fingerprint(design)}"
    return cache.ensure_entry(name, lambda folder: _build(design, folder)) / LIBRARY


def _fingerprint(design: _Design) -> str:
    """Covers all that the library is made from, without importing Amaranth or running a tool."""
    versions = [importlib.metadata.version(name) for name in ("amaranth", *design.libraries)]
    recipe = (design.subject, _VERILATOR_OPTIONS, design.options, platform.machine(), versions)
    digest = hashlib.sha256(repr(recipe).encode())
    # Each folder is sorted by itself, so that it does not matter where they are installed.
    folders = [
        *(Path(package.__path__[0]).rglob("*.py") for package in design.packages),
        design.harness.iterdir(),
    ]
    for path in [*(path for folder in folders for path in sorted(folder)), TUNING]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


def _build(design: _Design, folder: Path) -> None:
    tools.require(tools.VERILATOR)
    print(f"Building the simulator for {design.name}; later runs reuse it", file=sys.stderr)
    # Verilator's makefiles fail on paths with spaces, which a home folder may have.
    with workshop() as work:
        shutil.copytree(design.harness, work.folder, dirs_exist_ok=True)
        # A new process reads the sources that were fingerprinted; this one may hold older modules.
        _run([sys.executable, "-c", _GENERATE, design.generator, pickle.dumps(design.subject).hex()], work)
        shutil.copy(verilate(work, design.options), folder)


def verilate(work: Workshop, options: Sequence[str]) -> Path:
    """The library made of the workshop's Verilog files and its `harness.cpp`."""
    folder = work.folder
    shutil.copy(TUNING, folder)
    sources = sorted(path.name for path in folder.glob("*.v"))
    where = ["-j", str(os.cpu_count() or 1), "--Mdir", "."]

    # Verilator's own library takes as long to compile as a small design, and is the same for all.
    recipe = (
        _run([tools.VERILATOR.name, "--version"], work),
        _VERILATOR_OPTIONS,
        "--trace" in options,
        platform.machine(),
    )
    runtime = f"simulators/runtime-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]}"
    for built in cache.entry_path(runtime).glob("*.o"):
        shutil.copy(built, folder)
        where += ["-MAKEFLAGS", f"--old-file={built.name}"]

    def keep_runtime(entry: Path) -> None:
        for built in folder.glob("verilated*.o"):
            shutil.copy(built, entry)

    _run([tools.VERILATOR.name, *_VERILATOR_OPTIONS, *options, *where, *sources, "harness.cpp"], work)
    cache.ensure_entry(runtime, keep_runtime)
    return folder / LIBRARY


def _run(command: list[str], work: Workshop) -> str:
    result = work.run(command, tools.environment(), capture_output=True, text=True)
    if result.returncode:
        raise DeviceError(f"building the simulator failed in {command[0]}:\n{result.stderr[-4000:]}")
    return result.stdout
