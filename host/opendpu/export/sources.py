"""Writes a program's C: the constant data that opendpu_program.h declares."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from opendpu_hdl.registers import COUNTER_BITS, DEFAULT_KERNEL_CYCLES, INTERFACE_VERSION, PAGE_BYTES

from ..allocator import Allocator
from ..executable import Binding, Executable, KernelExecutable
from ..pipeline import Port
from ..program import Program
from ..steps import Dequantize, Quantize
from .transfers import Transfer, Transfers, Walk

BANNER = "/* Written by `opendpu export`; do not edit. */"
TIMING_ONLY = "/* For timing only: the weights are random, so the results mean nothing. */"


def program_header(program: Program, name: str) -> str:
    pipeline, prefix = program.pipeline, name.upper()
    sizes = {"MEMORY_BYTES": _layout(program.executables[0])[1]}
    for side, ports in (("INPUT", pipeline.inputs), ("OUTPUT", pipeline.outputs)):
        sizes[f"{side}S"] = len(ports)
        sizes |= {f"{side}{n}_ELEMENTS": math.prod(port.shape) for n, port in enumerate(ports)}
    declarations = [f"extern const opendpu_program {name}_program;"]
    if pipeline.class_names:
        sizes["CLASSES"] = len(pipeline.class_names)
        declarations.append(f"extern const char *const {name}_class_names[{prefix}_CLASSES];")
    return _file(
        BANNER + (f"\n{TIMING_ONLY}" if pipeline.timing_only else ""),
        f"#ifndef {prefix}_PROGRAM_H\n#define {prefix}_PROGRAM_H",
        '#include "opendpu_runtime.h"',
        "\n".join(f"#define {prefix}_{key} {value}u" for key, value in sizes.items()),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        "\n".join(declarations),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif",
    )


def program_source(program: Program, name: str, transfers: Transfers) -> str:
    pipeline, (executable,) = program.pipeline, program.executables
    offsets, memory_bytes = _layout(executable)
    words = np.frombuffer(executable.image + bytes(-len(executable.image) % 4), "<u4").tolist()
    launch = {}
    if isinstance(executable, KernelExecutable):
        cycles = min(DEFAULT_KERNEL_CYCLES + executable.timeout_cycles, (1 << COUNTER_BITS) - 1)
        launch = {"workers": program.config.workers, "kernel_cycles": cycles}
    settings = [
        f"{{{_string(key)}, OPENDPU_REG_CONFIG_{key.upper()}, {value}}}"
        for key, value in program.config.program_settings.items()
    ]
    if launch:
        settings.append(f'{{"workers", OPENDPU_REG_CONFIG_WORKERS, {program.config.workers}}}')
    lists = {
        "input": ("tensor", [_tensor(port) for port in pipeline.inputs]),
        "output": ("tensor", [_tensor(port) for port in pipeline.outputs]),
        "setting": ("setting", settings),
        "upload": ("transfer", [_transfer(t, executable.inputs, offsets) for t in transfers.uploads]),
        "download": ("transfer", [_transfer(t, executable.outputs, offsets) for t in transfers.downloads]),
    }
    fields: dict[str, object] = {
        "memory_bytes": memory_bytes,
        "version": INTERFACE_VERSION,
        "image": "image",
        "image_words": len(words),
        "instruction_bytes": executable.instruction_bytes,
        "region_count": len(offsets),
        "region_offsets": _literal("size_t", offsets),
        **launch,
    }
    sections = [BANNER, f'#include "{name}_program.h"']
    if launch:
        # Each export into a folder writes that header anew.
        sections.append('#ifndef OPENDPU_REG_LAUNCH\n#error "opendpu.h is of an IP with no workers"\n#endif')
    for key, (kind, items) in lists.items():
        fields |= {f"{key}_count": len(items), f"{key}s": f"{key}s" if items else "NULL"}
        sections += [f"static const opendpu_{kind} {key}s[] = {_block(items)};"] if items else []
    if pipeline.class_names:
        sections.append(
            f"const char *const {name}_class_names[] = {_block(map(_string, pipeline.class_names))};"
        )
    return _file(
        *sections,
        f"static const uint32_t image[] = {_block(_lines([f'{word:#x}' for word in words], 10))};",
        f"const opendpu_program {name}_program = {_struct(fields)};",
    )


def _layout(executable: Executable) -> tuple[list[int], int]:
    """The regions' offsets, aligned as the driver aligns them, and the whole pages that they take."""
    allocator = Allocator(0, 1 << 64)
    offsets = [allocator.allocate(nbytes) for nbytes in executable.region_bytes]
    end = max(offset + nbytes for offset, nbytes in zip(offsets, executable.region_bytes, strict=True))
    return offsets, -(-end // PAGE_BYTES) * PAGE_BYTES


def _tensor(port: Port) -> str:
    shape = _literal("uint32_t", port.shape) if port.shape else "NULL"
    nbytes = math.prod(port.shape) * np.dtype(port.dtype).itemsize
    return f"{{{_string(port.name)}, {_type(port.dtype)}, {len(port.shape)}, {shape}, {nbytes}}}"


def _transfer(transfer: Transfer, bindings: dict[str, Binding], offsets: list[int]) -> str:
    binding = bindings[transfer.binding]
    fields = {
        "tensor": transfer.port,
        "offset": offsets[binding.region] + binding.offset,
        "elements": transfer.elements,
        "from_type": _type(transfer.dtypes[0]),
        "to_type": _type(transfer.dtypes[1]),
        "from": _walk(transfer.source),
        "to": _walk(transfer.target),
        "channel": _walk(transfer.channel),
        "step_count": len(transfer.steps),
        "steps": f"(const opendpu_step[]){_block(map(_step, transfer.steps))}" if transfer.steps else "NULL",
        "softmax_after": transfer.softmax_after,
        "softmax_elements": transfer.softmax_elements,
    }
    return _struct(fields)


def _step(step: Dequantize | Quantize) -> str:
    kind = "DEQUANTIZE"
    if isinstance(step, Quantize):
        kind = "QUANTIZE_AWAY" if step.ties_away else "QUANTIZE_TO_EVEN"
    scales = [_float(scale) for scale in np.ravel(step.scale)]
    listed = f"(const float[]){_block(_lines(scales, 5))}"
    return f"{{OPENDPU_{kind}, {step.zero_point}, {int(len(scales) > 1)}, {listed}}}"


def _walk(walk: Walk) -> str:
    loops = ", ".join(f"{{{count}, {stride}}}" for count, stride in walk or [(1, 0)])
    return f"{{{len(walk)}, {{{loops}}}}}"


def _type(dtype: str) -> str:
    return f"OPENDPU_{dtype.upper()}"


def _float(value: float) -> str:
    """Nine digits tell any two floats apart."""
    return f"{float(np.float32(value)):.8e}f"


def _string(text: str) -> str:
    """Octal escapes end after three digits, unlike hexadecimal ones. A question mark may start a trigraph."""
    encoded = text.encode(errors="backslashreplace")
    plain = set(range(0x20, 0x7F)) - set(b'"\\?')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in encoded) + '"'


def _literal(kind: str, values: Iterable[int]) -> str:
    return f"(const {kind}[]){{{', '.join(map(str, values))}}}"


def _lines(values: Sequence[object], per_line: int) -> Iterable[str]:
    return (",".join(map(str, values[at : at + per_line])) for at in range(0, len(values), per_line))


def _struct(fields: dict[str, object]) -> str:
    return _block(f".{key} = {value}" for key, value in fields.items())


def _block(items: Iterable[str]) -> str:
    return "{\n" + "".join("    " + item.replace("\n", "\n    ") + ",\n" for item in items) + "}"


def _file(*sections: str) -> str:
    return "\n\n".join(sections) + "\n"
