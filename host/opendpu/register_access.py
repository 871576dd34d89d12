"""A device's registers, by name."""

from collections.abc import Iterator, Sequence

from opendpu_hdl.registers import ALL_REGISTERS, REGISTERS, Status

from .device import Device, Remote


class Registers:
    """Those of one core."""

    def __init__(self, device: Device, core: int = 0) -> None:
        self._device, self._core = device, core
        self._remote = device if isinstance(device, Remote) else None

    def read(self, name: str) -> int:
        return self.read_all([name])[0]

    def read_all(self, names: Sequence[str]) -> list[int]:
        """Over a link, each run of adjacent words takes one round trip."""
        wanted = [ALL_REGISTERS[name] for name in names]
        offsets = [each.offset_in(self._core) + 4 * n for each in wanted for n in range(each.words)]
        words: Iterator[int]
        if self._remote is None:
            words = map(self._device.read_register, offsets)
        else:
            runs: list[list[int]] = []
            for offset in offsets:
                if not runs or runs[-1][-1] + 4 != offset:
                    runs.append([])
                runs[-1].append(offset)
            words = (word for run in runs for word in self._remote.read_registers(run[0], len(run)))
        return [sum(next(words) << 32 * n for n in range(each.words)) for each in wanted]

    def write(self, name: str, value: int) -> None:
        register = ALL_REGISTERS[name]
        for n in range(register.words):
            self._device.write_register(
                register.offset_in(self._core) + 4 * n, int(value) >> 32 * n & 0xFFFF_FFFF
            )


def joint_status(device: Device, cores: int) -> int:
    """The flags that are set in any core's STATUS."""
    flags = Status(0)
    for core in range(cores):
        flags |= device.read_register(REGISTERS["STATUS"].offset_in(core))
    return flags


def count_cores(device: Device) -> int:
    return device.read_register(REGISTERS["CONFIG_CORES"].offset)
