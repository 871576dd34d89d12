"""Users' kernels on the cluster."""

from typing import Any

from opendpu_hdl.config import CLUSTER_PRESET, Config

from ..driver import Driver
from ..errors import NotSupportedError
from ..kernels.build import Defines, Source, elf_of
from ..kernels.image import DEFAULT_PRINTF_BYTES
from ..kernels.program import KernelProgram, Launches
from ..memory import Memory
from .call import Calls


class KernelCalls(Calls):
    """Every call that uses the device first waits for the kernel that was launched before it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._launches = Launches()
        super().__init__(*arguments, **options)

    def create_program(
        self,
        source: Source,
        *,
        defines: Defines | None = None,
        workers: int | None = None,
        timeout_cycles: int | None = None,
        printf_bytes: int = DEFAULT_PRINTF_BYTES,
    ) -> KernelProgram:
        """A kernel from a C file, a string of C, or an ELF file or its bytes. By default all workers run."""
        from ..kernels import elf

        self._config = self._config or Config.preset(CLUSTER_PRESET)
        if not self.config.workers:
            raise NotSupportedError(
                f"the device has no cluster to run a kernel; use a configuration with `workers`, "
                f"as in sim:{CLUSTER_PRESET}"
            )
        built = elf.read(elf_of(source, defines))
        program = KernelProgram(self._driver, self._launches, built, workers, timeout_cycles, printf_bytes)
        with self._opening:
            self._programs.add(program)
        return program

    def synchronize(self) -> None:
        """Wait for the kernel that was launched last, and raise its error if it failed."""
        self._launches.wait()

    def _open(self) -> tuple[Driver, Memory]:
        self._launches.wait()
        return super()._open()
