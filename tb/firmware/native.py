"""Builds exported C for this machine, and runs it against a device behind a cache that is not coherent."""

import ctypes
import subprocess
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from opendpu import tools
from opendpu.cli import main
from tb.noncoherent import Cache

EXAMPLES = Path(__file__).parents[2] / "firmware/examples"
WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]

_CacheHook, _WaitHook = CFUNCTYPE(None, c_void_p, c_void_p, c_size_t), CFUNCTYPE(None, c_void_p)


class _Device(ctypes.Structure):
    _fields_ = (
        ("registers", c_void_p),
        ("clean", _CacheHook),
        ("invalidate", _CacheHook),
        ("wait", _WaitHook),
        ("context", c_void_p),
    )


class _Memory(ctypes.Structure):
    _fields_ = (("start", c_void_p), ("bus_address", c_uint64), ("bytes", c_size_t))


class _Job(ctypes.Structure):
    _fields_ = (
        ("device", c_void_p),
        ("program", c_void_p),
        ("memory", _Memory),
        ("started", c_int),
        ("mismatch", POINTER(c_char_p)),
        ("fault", c_uint32),
        ("cycles", c_uint64),
    )


def export(program, folder, *options):
    """Gives the C sources."""
    program.save(folder / "net.dpu")
    assert main(["export", str(folder / "net.dpu"), "-o", str(folder), *options]) == 0
    return sorted(folder.glob("*.c"))


def build(sources, *options):
    folder = sources[0].parent
    flags = ["-std=c99", "-O1", "-shared", "-fPIC", "-include", Path(__file__).with_name("bus.h")]
    as_c = [word for source in sources for word in ("-x", "c", source)]
    command = [tools.cxx_compiler(), *flags, *WARNINGS, "-I", folder, *options, *as_c]
    subprocess.run([*command, "-o", folder / "native.so"], check=True)
    library = ctypes.CDLL(folder / "native.so")
    library.opendpu_describe.restype = c_char_p
    return library


def hook(library, name, function, result, *parameters):
    """Points the library's variable `name` at a Python function."""
    callback = CFUNCTYPE(result, *parameters)(function)
    setattr(library, f"_keep_{name}", callback)
    c_void_p.in_dll(library, name).value = ctypes.cast(callback, c_void_p).value


def connect(library, read_register, write_register):
    hook(library, "bus_read", read_register, c_uint32, c_uint32)
    hook(library, "bus_write", write_register, None, c_uint32, c_uint32)


class Application:
    """Calls the runtime as a C program would. Each call gives the runtime's description of its result."""

    def __init__(self, library, device, nbytes=1 << 18, address=None, without=None, registers=None):
        self._library, self.job = library, _Job()
        view, address = np.zeros(nbytes, np.uint8), address or device.memory_start
        self.cache, self.memory = Cache(device, address, view), _Memory(view.ctypes.data, address, nbytes)
        hooks = {
            "clean": _CacheHook(lambda _, start, size: self.cache.clean(start - view.ctypes.data, size)),
            "invalidate": _CacheHook(
                lambda _, start, size: self.cache.invalidate(start - view.ctypes.data, size)
            ),
            "wait": _WaitHook(lambda _: device.wait_for_interrupt()),
        }
        self._device = _Device(registers, **{name: each for name, each in hooks.items() if name != without})
        connect(library, device.read_register, self.cache.write_register)

    def load(self, name="network"):
        program = ctypes.byref(c_int.in_dll(self._library, f"{name}_program"))
        return self._call("load", ctypes.byref(self._device), program, self.memory)

    def start(self, inputs):
        return self._call("start", _pointers(inputs))

    def finish(self, outputs):
        return self._call("finish", _pointers(outputs))

    def run(self, inputs, ports):
        """One frame, which must succeed."""
        outputs = [np.full(port.shape, 77, port.dtype) for port in ports]
        inputs = [np.ascontiguousarray(each) for each in inputs]
        assert self._call("run", _pointers(inputs), _pointers(outputs)) == "no error"
        return outputs

    def _call(self, name, *arguments):
        result = getattr(self._library, f"opendpu_{name}")(ctypes.byref(self.job), *arguments)
        return self._library.opendpu_describe(result).decode()


def _pointers(arrays):
    return (c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
