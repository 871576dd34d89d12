"""cocotbext-axi's models on a block's buses, with random stalls and a check of AXI's rules."""

import copy
import logging
import random

import cocotb
import numpy as np
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from cocotbext import axi

from opendpu_hdl.registers import PAGE_BYTES, REGISTERS
from opendpu_hdl.rtl.top import pins

from . import clock
from .ports import Record
from .simulators import TOP

# The models log every burst.
logging.getLogger(f"cocotb.{TOP}").setLevel(logging.ERROR)


class FlatBus(wiring.Component):
    """A block with the bus `name` on pins like the whole IP's, which is how cocotbext-axi finds them."""

    def __init__(self, block, name, prefix):
        self._block, self._pins = block, [*pins(prefix, getattr(block, name))]
        others = {key: member for key, member in block.signature.members.items() if key != name}
        super().__init__(others | {pin: flow(len(value)) for pin, flow, value in self._pins})
        for key in others:
            setattr(self, key, getattr(block, key))

    def elaborate(self, platform):
        m = Module()
        m.submodules.block = self._block
        for pin, flow, value in self._pins:
            m.d.comb += value.eq(getattr(self, pin)) if flow == In else getattr(self, pin).eq(value)
        return m


class Channels:
    """Stalls each channel in the share `stall` of cycles, and those named in `stuck` always.

    On the channels that the block drives, it checks that VALID and its payload are known and stay until
    READY, and records each transfer in `transfers`.
    """

    def __init__(self, block, prefix, models, driven, stall):
        self.stall, self.stuck = stall, set()
        self.models = {
            name: getattr(model, f"{name}_channel")
            for model in models
            for name in ("aw", "w", "b", "ar", "r")
            if hasattr(model, f"{name}_channel")
        }
        self.transfers = {name: [] for name in driven if name in self.models}
        cocotb.start_soon(self._stall())
        for name, transfers in self.transfers.items():
            start = f"{prefix}_{name}"
            pins = {key.removeprefix(start): pin for key, pin in vars(block).items() if key.startswith(start)}
            cocotb.start_soon(self._watch(name, pins.pop("valid"), pins.pop("ready"), pins, transfers))

    async def _stall(self):
        while True:
            for name, model in self.models.items():
                model.pause = name in self.stuck or random.random() < self.stall
            await clock.tick()

    @staticmethod
    async def _watch(name, valid, ready, payload, transfers):
        stalled = None
        while True:
            await clock.tick()
            offered = Record((key, pin.value) for key, pin in payload.items()) if valid.value else None
            assert stalled in (None, offered), f"{name} changed while it was stalled"
            stalled = None
            if offered is None:
                await valid.handle.value_change
                continue
            assert all(isinstance(value, int) for value in offered.values()), f"{name} carries {offered}"
            if ready.value:
                transfers.append(Record(offered, cycle=clock.now()))
            elif not clock.in_reset():
                stalled = offered


class _Contents:
    def __init__(self, start, size):
        self.start, self.data, self.failing = start, bytearray(random.randbytes(size)), range(0)

    def at(self, address, nbytes):
        assert 0 <= address - self.start <= len(self.data) - nbytes
        return slice(address - self.start, address - self.start + nbytes)

    async def read(self, address, nbytes):
        return self.data[self._answer(address, nbytes)]

    async def write(self, address, data):
        self.data[self._answer(address, len(data))] = data

    def _answer(self, address, nbytes):
        # cocotbext-axi turns an exception into SLVERR.
        if any(byte in self.failing for byte in range(address, address + nbytes)):
            raise OSError
        return self.at(address, nbytes)


class Memory(Channels):
    """Random bytes on the master's channels, of which any that `expect` has not named is a guard byte.

    The DMA may touch `window`: all but the first and the last page. Its middle is the middle of the
    address space, where a carry runs through every address bit.
    """

    def __init__(self, block, stall, pages=16):
        self._config = block.config
        start = (1 << block.config.axi_address_bits - 1) - pages // 2 * PAGE_BYTES
        self.window = range(start + PAGE_BYTES, start + (pages - 1) * PAGE_BYTES)
        self._contents = _Contents(start, pages * PAGE_BYTES)
        self._expected = self._contents.data.copy()
        halves = {"ar": (axi.AxiSlaveRead, axi.AxiReadBus), "aw": (axi.AxiSlaveWrite, axi.AxiWriteBus)}
        models = [
            model(bus.from_prefix(cocotb.top, "m_axi"), target=self._contents, **_timing())
            for name, (model, bus) in halves.items()
            if hasattr(block, f"m_axi_{name}valid")
        ]
        super().__init__(block, "m_axi", models, ("ar", "aw", "w"), stall)
        # The block's own limits on open bursts are then the only ones.
        for model in self.models.values():
            model.queue_occupancy_limit = -1

    @property
    def pages(self):
        """`window` as the read and write ports take it."""
        return {"first": self.window[0] // PAGE_BYTES, "last": self.window[-1] // PAGE_BYTES}

    def fail(self, addresses):
        """From now on, beats that touch this range get an error response."""
        self._contents.failing = addresses

    def read(self, address, nbytes):
        return bytes(self._contents.data[self._contents.at(address, nbytes)])

    def write(self, address, data):
        self._contents.data[self._contents.at(address, len(data))] = data
        self.expect(address, data)

    def expect(self, address, data):
        self._expected[self._contents.at(address, len(data))] = data

    def accept(self, address, nbytes):
        """Whatever these bytes now hold is right."""
        self.expect(address, self.read(address, nbytes))

    def beats(self, channel):
        return sum(burst.len + 1 for burst in self.transfers[channel])

    def check(self):
        """Checks every byte and every burst so far, and that none is still open."""
        np.testing.assert_array_equal(self._contents.data, self._expected)
        size = self._config.port_data_bits // 8
        for burst in self.transfers.get("ar", []) + self.transfers.get("aw", []):
            last = burst.addr + (burst.len + 1) * size - 1
            assert burst.addr in self.window and burst.addr // PAGE_BYTES == last // PAGE_BYTES, burst
            assert burst.len < self._config.port_burst_beats and burst.addr % size == 0, burst
            assert (1 << burst.size, burst.burst, burst.lock) == (size, axi.AxiBurstType.INCR, 0), burst
        assert all(self.models[name].idle() for name in ("r", "b") if name in self.models)
        if "w" in self.transfers:
            assert len(self.transfers["w"]) == self.beats("aw")


class Registers(Channels):
    """The master on the AXI4-Lite slave."""

    core = 0

    def __init__(self, block, stall):
        self.master = axi.AxiLiteMaster(axi.AxiLiteBus.from_prefix(cocotb.top, "s_axil"), **_timing())
        super().__init__(block, "s_axil", [self.master.write_if, self.master.read_if], ("b", "r"), stall)

    def of_core(self, core):
        """The same master, at another core's registers."""
        other = copy.copy(self)
        other.core = core
        return other

    async def read(self, name):
        answer = await self.master.read(REGISTERS[name].offset_in(self.core), 4 * REGISTERS[name].words)
        assert answer.resp == axi.AxiResp.OKAY
        return int.from_bytes(answer.data, "little")

    async def write(self, name, value):
        data = int(value).to_bytes(4 * REGISTERS[name].words, "little")
        assert (await self.master.write(REGISTERS[name].offset_in(self.core), data)).resp == axi.AxiResp.OKAY


def _timing():
    pin, level = clock.reset_pin()
    return {"clock": clock.signal(), "reset": pin, "reset_active_level": level}
