"""A program: a pipeline and its schedule for one configuration. docs/program-format.md has the file."""

import dataclasses
import hashlib
import json
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opendpu_hdl.config import Config
from opendpu_hdl.registers import INTERFACE_VERSION

from . import limits
from .errors import InvalidError, NotSupportedError
from .executable import Executable
from .files import write_atomically
from .input_shapes import InputShapes
from .memory_timing import without_memory
from .pipeline import Pipeline
from .program_check import check_executable, check_pipeline
from .program_codec import ALIGNMENT_BYTES, Decoder, MalformedError, UnknownError, encode
from .resize import resized
from .workspaces import memory_needed

# As in PNG's signature, the high bit and the line ends show up a transfer in text mode.
MAGIC = b"\x89DPU\r\n\x1a\n"
FORMAT_VERSION = 1
# Magic, format version, bytes of JSON, bytes of array data.
HEADER = struct.Struct("<8sIIQ")
DIGEST_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True, eq=False)
class Program:
    """`executables[n]` is `pipeline.graphs[n]` scheduled for `config`. `path` is its file, if it has one."""

    pipeline: Pipeline
    config: Config
    executables: tuple[Executable, ...]
    path: Path | None = None

    @classmethod
    def scheduled(cls, pipeline: Pipeline, config: Config) -> Program:
        from .schedule import schedule  # running a stored program does without the scheduler

        return cls(
            pipeline, without_memory(config), tuple(schedule(graph, config) for graph in pipeline.graphs)
        )

    def resized(self, input_shapes: InputShapes) -> Program:
        """Scheduled for inputs of other rows and columns, with the same weights and scales."""
        pipeline = resized(self.pipeline, input_shapes)
        return self if pipeline is self.pipeline else Program.scheduled(pipeline, self.config)

    @property
    def estimated_cycles(self) -> int:
        return sum(executable.estimated_cycles for executable in self.executables)

    @property
    def memory_bytes(self) -> int:
        """The device memory that it holds while it is loaded on one core: its images, and one workspace."""
        return memory_needed(self.executables)

    def to_bytes(self) -> bytes:
        data = bytearray()
        document = {
            "pipeline": encode(self.pipeline, data),
            "config": _settings(self.config),
            "interface_version": INTERFACE_VERSION,
            "executables": encode(self.executables, data),
        }
        text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
        text += b" " * (-len(text) % ALIGNMENT_BYTES)
        _check_size("the program", len(text), HEADER.size + len(text) + len(data) + DIGEST_BYTES)
        body = HEADER.pack(MAGIC, FORMAT_VERSION, len(text), len(data)) + text + data
        return body + hashlib.sha256(body).digest()

    def save(self, path: str | Path) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: str | Path, input_shapes: InputShapes | None = None) -> Program:
        """Read a `.dpu` file. For other `input_shapes` or another interface version, schedule it again."""
        text, data = _read_sections(Path(path))
        try:
            document = json.loads(text)
            if not isinstance(document, dict) or not isinstance(document.get("config"), dict):
                raise MalformedError("it names no configuration")
            decoder = Decoder(data)
            pipeline = decoder.decode(Pipeline, document.get("pipeline"))
            check_pipeline(pipeline)
            config = Config.from_settings(document["config"])
            executables = _usable_executables(document, decoder, pipeline, config)
        except UnknownError as error:
            raise NotSupportedError(f"{path} uses {error}, from a later release; upgrade opendpu") from error
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"{path} is not a valid program: {error}") from error
        wanted = resized(pipeline, {} if input_shapes is None else input_shapes)
        if executables is None or wanted is not pipeline:
            executables = cls.scheduled(wanted, config).executables
        return cls(wanted, config, executables, Path(path) if wanted is pipeline else None)


def is_program(path: str | Path) -> bool:
    """Whether a file is a program by its content, or claims to be one by its name."""
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC or Path(path).suffix.lower() == ".dpu"


def _check_size(origin: object, text_bytes: int, nbytes: int) -> None:
    limits.check_bytes(origin, nbytes, limits.PROGRAM_BYTES)
    limits.check_bytes(f"the document in {origin}", text_bytes, limits.DOCUMENT_BYTES)


def _read_sections(path: Path) -> tuple[bytes, memoryview]:
    remedy = "copy or compile it again"
    with path.open("rb") as file:
        header = file.read(HEADER.size)
        if not header.startswith(MAGIC):
            raise InvalidError(f"{path} is not an OpenDPU program; `opendpu compile` makes one from a model")
        if len(header) < HEADER.size:
            raise InvalidError(f"{path} is cut short, at {len(header)} bytes; {remedy}")
        _, version, text_bytes, data_bytes = HEADER.unpack(header)
        if version > FORMAT_VERSION:
            raise NotSupportedError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade opendpu"
            )
        expected = HEADER.size + text_bytes + data_bytes + DIGEST_BYTES
        size = os.fstat(file.fileno()).st_size or expected  # a pipe has none
        if size == expected:
            _check_size(path, text_bytes, size)
            rest = memoryview(file.read(size - HEADER.size))
            size = HEADER.size + len(rest)
    if size != expected:
        raise InvalidError(f"{path} has {size} bytes where its header says {expected}; {remedy}")
    digest = hashlib.sha256(header)
    digest.update(rest[:-DIGEST_BYTES])
    if digest.digest() != rest[-DIGEST_BYTES:]:
        raise InvalidError(f"{path} is damaged: its checksum does not match; {remedy}")
    return bytes(rest[:text_bytes]), rest[text_bytes:-DIGEST_BYTES]


def _settings(config: Config) -> dict[str, Any]:
    """Without a cluster, `workers` is left out."""
    return {name: value for name, value in dataclasses.asdict(config).items() if value or name != "workers"}


def _usable_executables(
    document: dict[str, Any], decoder: Decoder, pipeline: Pipeline, config: Config
) -> tuple[Executable, ...] | None:
    # Another version's executables are not even decoded: their fields may differ too.
    stored_for = (document.get("interface_version"), document["config"])
    if stored_for != (INTERFACE_VERSION, _settings(config)):
        return None
    executables = decoder.decode(tuple[Executable, ...], document.get("executables"))
    if len(executables) != len(pipeline.graphs):
        raise MalformedError("its instructions do not belong to its graphs")
    for executable, graph in zip(executables, pipeline.graphs, strict=True):
        check_executable(executable, graph, config)
    return executables
