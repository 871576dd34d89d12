"""Reading and writing the IP's registers."""

from opendpu_hdl.registers import Register, present

from ..arguments import choice, whole
from ..device import check_register
from ..errors import InvalidError
from .call import Calls


class RegisterCalls(Calls):
    """A name stands for the whole of one `core`'s register, and a byte offset for one 32-bit word."""

    def read_register(self, register: str | int, *, core: int = 0) -> int:
        if isinstance(register, str):
            return self._driver.registers[self._core(core)].read(self._named(register, "r").name)
        return self._driver.shared.read_register(_offset(register, core))

    def write_register(self, register: str | int, value: int, *, core: int = 0) -> None:
        """The driver relies on the window and the interrupt as it set them."""
        if isinstance(register, str):
            found = self._named(register, "w")
            value = whole("value", value, 0, (1 << 32 * found.words) - 1)
            self._driver.registers[self._core(core)].write(found.name, value)
        else:
            self._driver.shared.write_register(_offset(register, core), whole("value", value, 0, 0xFFFF_FFFF))

    def _core(self, core: int) -> int:
        return whole("core", core, 0, self._driver.config.cores - 1)

    def _named(self, name: str, access: str) -> Register:
        registers = present(self._driver.config)
        register = registers[choice("register", name.upper(), tuple(registers))]
        if access not in register.access:
            raise InvalidError(f"{register.name} cannot be {'read' if access == 'r' else 'written'}")
        return register


def _offset(offset: int, core: int) -> int:
    if core:
        raise InvalidError(
            "an offset counts from the start of all cores' registers; give core only with a name"
        )
    check_register(offset := whole("the register's offset", offset, 0))
    return offset
