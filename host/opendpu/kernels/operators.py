"""The kernels that a user registers for a network's operators, built into one piece of code."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from opendpu_hdl.config import Config

from ..arguments import whole
from ..errors import InvalidError
from ..graph import KernelCode, KernelOp
from ..verify import MAX_KERNEL_CYCLES
from . import build
from .image import DEFAULT_PRINTF_BYTES, MOST_PRINTF_BYTES
from .network_image import check_cluster

RUNTIME = build.RUNTIME / "operators"
Reference = Callable[..., np.ndarray]


@dataclass(frozen=True)
class OperatorKernel:
    """`source` is a C file, or a string of C.

    `reference(*inputs, **attributes)` computes in NumPy an operator that neither ONNX nor the model defines.
    `timeout_cycles` is what one node may take on one worker.
    """

    source: str | Path
    reference: Reference | None = None
    timeout_cycles: int | None = None
    printf_bytes: int = DEFAULT_PRINTF_BYTES

    def __post_init__(self) -> None:
        if not isinstance(self.source, str | Path):
            raise InvalidError(f"the source is a {type(self.source).__name__}; it must be C or a path")
        if not (self.reference is None or callable(self.reference)):
            raise InvalidError(f"the reference is a {type(self.reference).__name__}; it must be a function")
        if self.timeout_cycles is not None:
            whole("timeout_cycles", self.timeout_cycles, 1, MAX_KERNEL_CYCLES)
        whole("printf_bytes", self.printf_bytes, 0, MOST_PRINTF_BYTES)


Registrations = Mapping[str, OperatorKernel | str | Path]


@dataclass(frozen=True, eq=False)
class Kernels:
    """Of one compilation. `prepared` spares a node that is lowered again from being prepared again."""

    by_operator: dict[str, OperatorKernel] = field(default_factory=dict)
    workers: int = 0
    code: KernelCode = field(default_factory=lambda: KernelCode(b"", (), {}))
    prepared: dict[Hashable, KernelOp] = field(default_factory=dict)

    def __contains__(self, operator: str) -> bool:
        return operator in self.by_operator

    @classmethod
    def of(cls, given: Registrations | None, config: Config) -> Kernels:
        """Not yet built."""
        if not given:
            return cls()
        if not isinstance(given, Mapping) or not all(isinstance(operator, str) for operator in given):
            raise InvalidError('kernels go by their operators, as in kernels={"LRN": "lrn.c"}')
        check_cluster(config)
        kernels = {op: k if isinstance(k, OperatorKernel) else OperatorKernel(k) for op, k in given.items()}
        return cls(kernels, config.workers)

    def built(self) -> Kernels:
        if not self.by_operator:
            return self
        from . import elf

        names = list(map(c_name, self.by_operator))
        if len(set(names)) < len(names):
            raise InvalidError(f"two of {', '.join(self.by_operator)} have one name in C")
        lists = {
            f"OPENDPU_{verb.upper()}S": ",".join(f"{verb}_{name}" for name in names)
            for verb in ("run", "prepare")
        }
        sources = dict.fromkeys(build.c_file(each.source) for each in self.by_operator.values())
        try:
            linked = elf.Elf(build.compiled([RUNTIME / "network.c", *sources], lists, [RUNTIME, Path.cwd()]))
        except InvalidError as error:
            if missing := re.search(r"undefined symbol: (run_\w+)", str(error)):
                raise InvalidError(f"no kernel defines `void {missing[1]}(const op_node *node)`") from None
            raise
        lines = defaultdict(list)
        for file, *row in linked.lines():
            lines[file].append(row)
        image = linked.image.with_printf(max(each.printf_bytes for each in self.by_operator.values()))
        tables = {file: np.array(rows, np.int32) for file, rows in sorted(lines.items())}
        return dataclasses.replace(self, code=KernelCode(image.code, tuple(self.by_operator), tables))


def c_name(operator: str) -> str:
    return re.sub(r"\W", "_", operator, flags=re.ASCII)
