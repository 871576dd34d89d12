"""The AXI4 and AXI4-Lite channels, from the master's side."""

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..registers import ADDRESS_BITS

INCREMENTING = 0b01
# Normal memory, bufferable, not cacheable.
CACHE = 0b0011
# Data, non-secure, unprivileged.
PROTECTION = 0b010


def _channel(**fields: int) -> stream.Signature:
    return stream.Signature(data.StructLayout(fields))


def _address(config: Config) -> stream.Signature:
    return _channel(
        id=config.axi_id_bits, addr=config.axi_address_bits, len=8, size=3, burst=2, lock=1, cache=4, prot=3
    )


def read_channels(config: Config, width_factor: int = 1) -> wiring.Signature:
    r = _channel(id=config.axi_id_bits, data=config.axi_data_bits * width_factor, resp=2, last=1)
    return wiring.Signature({"ar": Out(_address(config)), "r": In(r)})


def write_channels(config: Config, width_factor: int = 1) -> wiring.Signature:
    w = _channel(data=config.axi_data_bits * width_factor, strb=config.beat_bytes * width_factor, last=1)
    return wiring.Signature(
        {"aw": Out(_address(config)), "w": Out(w), "b": In(_channel(id=config.axi_id_bits, resp=2))}
    )


LITE = wiring.Signature(
    {
        "aw": Out(_channel(addr=ADDRESS_BITS, prot=3)),
        "w": Out(_channel(data=32, strb=4)),
        "b": In(_channel(resp=2)),
        "ar": Out(_channel(addr=ADDRESS_BITS, prot=3)),
        "r": In(_channel(data=32, resp=2)),
    }
)
