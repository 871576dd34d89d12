"""A context's access to registers."""

import dataclasses

import pytest

from opendpu import Config, Context, InvalidError
from opendpu_hdl.registers import INTERFACE_VERSION, REGISTERS


@pytest.mark.parametrize("device", ["model:tiny", "sim:tiny"])
def test_names_and_offsets_reach_the_same_registers(device):
    with Context(device) as ctx:
        assert ctx.read_register(0).to_bytes(4, "big") == b"ODPU"
        assert (ctx.read_register("version"), ctx.read_register("CONFIG_MACS")) == (INTERFACE_VERSION, 32)
        ctx.write_register("BASE3", 0x1234_5678)
        assert ctx.read_register(REGISTERS["BASE3"].offset) == 0x1234_5678
        ctx.write_register(REGISTERS["TIMEOUT"].offset, 99_999)
        assert ctx.read_register("TIMEOUT") == 99_999


def test_each_core_has_its_own():
    with Context("model", dataclasses.replace(Config.preset("tiny"), cores=2, axi_address_bits=40)) as ctx:
        for core in (0, 1):
            ctx.write_register("BASE1", core + 5 << 32, core=core)
        assert [ctx.read_register("BASE1", core=core) >> 32 for core in (0, 1)] == [5, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.read_register("SPEED"), "one of 'IDENTITY'"),
        (lambda ctx: ctx.read_register(2), "multiple of 4"),
        (lambda ctx: ctx.read_register(4096), "below 0x1000"),
        (lambda ctx: ctx.read_register("CONTROL"), "cannot be read"),
        (lambda ctx: ctx.read_register("STATUS", core=1), "core is 1"),
        (lambda ctx: ctx.read_register(4, core=1), "only with a name"),
        (lambda ctx: ctx.write_register("STATUS", 0), "cannot be written"),
        (lambda ctx: ctx.write_register("TIMEOUT", 1 << 32), "value is 4294967296"),
        (lambda ctx: ctx.write_register(0x18, -1), "value is -1"),
    ],
)
def test_misuse_is_refused(call, message):
    with Context("model:tiny") as ctx, pytest.raises(InvalidError, match=message):
        call(ctx)
