"""`Context` runs against the IP inside a user's top level, through the public adapter."""

import dataclasses
import logging
import warnings

import cocotb
import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiRam

from opendpu import Config, DeviceError, InvalidError
from opendpu.compiler import compile_model
from opendpu.cosim import CocotbDevice, master_bus
from opendpu.program import Program
from opendpu.runtime import run_golden
from opendpu_hdl.rtl.top import OpenDpu
from tb import onnx_models
from tb.kernels.sources import example

from . import clock, simulators

TINY = Config.preset("tiny")
REGISTER_START = 0xA000_0000
ONES = np.ones((2, 3), np.int8)


class Soc(wiring.Component):
    """The IP under other names, behind a decoder that answers no other address, and an interrupt mask."""

    def __init__(self, config=TINY):
        self._ip = OpenDpu(config)
        pins = self._ip.signature.members
        self._outer = {p: p.replace("s_axil", "cpu").replace("m_axi", "ddr") for p in pins if "axi" in p}
        ports = {outer: pins[pin] for pin, outer in self._outer.items()}
        ports |= {"cpu_awaddr": In(32), "cpu_araddr": In(32), "masked": In(1), "ip_irq": Out(1)}
        super().__init__(ports | {"aclk": In(1), "aresetn": In(1)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.ip = ip = self._ip
        for pin, outer in self._outer.items():
            inside, outside = getattr(ip, pin), getattr(self, outer)
            m.d.comb += inside.eq(outside) if ip.signature.members[pin].flow == In else outside.eq(inside)
        for channel in ("aw", "ar"):
            with m.If(getattr(self, f"cpu_{channel}addr")[12:] != REGISTER_START >> 12):
                m.d.comb += getattr(ip, f"s_axil_{channel}valid").eq(0)
        m.d.comb += [ip.aclk.eq(self.aclk), ip.aresetn.eq(self.aresetn)]
        m.d.comb += self.ip_irq.eq(ip.irq & ~self.masked)
        return m


async def connect(dut):
    """Gives a maker of devices, which takes changes to their arguments."""
    logging.getLogger(f"cocotb.{simulators.TOP}").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"cocotbext\.axi")
    dut.masked.value = 0
    await clock.start()
    arguments = {
        "clock": dut.aclk,
        "irq": dut.ip_irq,
        "registers": AxiLiteMaster(AxiLiteBus.from_prefix(dut, "cpu"), dut.aclk),
        "register_start": REGISTER_START,
        "memory": AxiRam(master_bus(dut, "ddr"), dut.aclk, size=1 << 32),
        "memory_start": 0x2000_0000,
        "memory_bytes": 1 << 20,
    }
    return lambda **changes: CocotbDevice(**arguments | changes)


@cocotb.test
async def a_compiled_network(dut):
    program, x = Program.load("net.dpu"), np.load("x.npy")
    device = (await connect(dut))()
    outputs, cycles = await device.run(lambda ctx: (ctx.load(program).run(x), ctx.counters["cycles"]))
    np.testing.assert_array_equal(outputs["y"], run_golden(program.pipeline, x)["y"])
    assert program.pipeline.macs / TINY.macs < cycles < clock.now()


@cocotb.test
async def a_batch_on_two_cores(dut):
    program, x = Program.load("net.dpu"), np.load("x.npy")
    device = (await connect(dut))()
    outputs, usage = await device.run(lambda ctx: ((network := ctx.load(program)).run(x), network.usage))
    np.testing.assert_array_equal(outputs["y"], run_golden(program.pipeline, x)["y"])
    assert clock.now() < usage.cycles


@cocotb.test
async def mistakes_get_a_message_and_the_bench_goes_on(dut):
    device = await connect(dut)

    def product(ctx):
        return ctx.matmul(ONES, ONES.T)

    with pytest.raises(InvalidError, match="beyond the IP's 32 address bits"):
        await device(memory_start=1 << 32).run(product)
    with pytest.raises(InvalidError, match="whole pages"):
        await device(memory_start=0x2000_0040).run(product)
    with pytest.raises(DeviceError, match="raise timeout_cycles"):
        await device(timeout_cycles=20).run(product)
    dut.masked.value = 1
    with pytest.raises(DeviceError, match="wiring of irq"):
        await device(timeout_cycles=400).run(product)
    dut.masked.value = 0
    np.testing.assert_array_equal(await device().run(product), np.full((2, 2), 3))
    with pytest.raises(DeviceError, match="0x0 got no answer in 50 cycles"):
        await device(register_start=0, timeout_cycles=50).run(product)


@cocotb.test
async def a_kernel(dut):
    device = (await connect(dut))()
    state, weights = np.random.default_rng(0).integers(-128, 128, (2, 3, 3), np.int8)
    module = example("kernel_gemm")
    result = await device.run(lambda ctx: module["on_device"](ctx, state, weights, 1))
    np.testing.assert_array_equal(result, module["in_numpy"](state, weights, 1))


def save_network(folder, frames):
    source = onnx_models.classifier()
    inputs = onnx_models.random_inputs(source)
    compile_model(source, TINY, calibration=inputs).save(folder / "net.dpu")
    np.save(folder / "x.npy", inputs["x"][:frames])


@pytest.mark.parametrize("simulator", ["icarus", pytest.param("verilator", marks=pytest.mark.slow)])
def test_cosim(builds, tmp_path, simulator):
    save_network(tmp_path, 1)
    tests = ["a_compiled_network", "mistakes_get_a_message_and_the_bench_goes_on"]
    simulators.run(simulator, builds.get(simulator, "cosim", Soc), tmp_path, __name__, tests, {})


@pytest.mark.slow
def test_cosim_with_two_cores(builds, tmp_path):
    save_network(tmp_path, 2)
    build = builds.get("icarus", "cosim-cores", lambda: Soc(dataclasses.replace(TINY, cores=2)))
    simulators.run("icarus", build, tmp_path, __name__, ["a_batch_on_two_cores"], {})


@pytest.mark.slow
def test_cosim_with_a_cluster_whose_rams_start_unknown(builds, tmp_path):
    build = builds.get("icarus", "cosim-cluster", lambda: Soc(dataclasses.replace(TINY, workers=1)))
    simulators.run("icarus", build, tmp_path, __name__, ["a_kernel"], {})
