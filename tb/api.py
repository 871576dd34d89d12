"""What the tests of the Python API share."""

import numpy as np

from opendpu import Context
from opendpu.devices import open_device


class Linked:
    """Any device as if it were at the end of a slow link. `moved` counts the bytes of memory that cross."""

    def __init__(self, name):
        self._device, self.moved = open_device(name), 0

    def __getattr__(self, name):
        return getattr(self._device, name)

    def read_registers(self, offset, count):
        return [self._device.read_register(offset + 4 * n) for n in range(count)]

    def read_memory(self, address, nbytes):
        self.moved += nbytes
        return self._device.read_memory(address, nbytes)

    def write_memory(self, address, data):
        self.moved += len(data)
        self._device.write_memory(address, data)

    def differing(self, address, data):
        held = self._device.read_memory(address, len(data))
        parts = (slice(start, start + 1024) for start in range(0, len(data), 1024))
        return [part for part in parts if held[part] != data[part]]


def open_context(name):
    """A name such as "linked model:tiny" puts that device behind `Linked`."""
    return Context(Linked(name.removeprefix("linked ")) if name.startswith("linked ") else name)


def upload(ctx, array):
    ctx.memcpy(buffer := ctx.malloc(array.nbytes), array)
    return buffer


def download(ctx, buffer, dtype, shape=-1):
    ctx.memcpy(data := np.empty(buffer.nbytes, np.uint8), buffer)
    return data.view(dtype).reshape(shape)


def sample(dtype, *shape, seed=0):
    """Integers over the type's whole range, or normally distributed floats."""
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def nearest(real, dtype):
    """Rounded with ties away from zero, and saturated."""
    limits = np.iinfo(dtype)
    return (np.sign(real) * np.floor(np.abs(real) + 0.5)).clip(limits.min, limits.max).astype(dtype)
