"""The definitions of bursts and beats, which the DMA's blocks pass to each other."""

import cocotb

from opendpu_hdl.rtl.bursts import Client

from .clock import until
from .ports import Record
from .streams import Sink, send


def bursts(address, run_bytes, limit_bytes, *, runs=1, stride_bytes=0, local=0, local_stride=0, target=0):
    """The fewest bursts that cover the runs and cross no multiple of `limit_bytes`."""
    found = []
    for run in range(runs):
        start, done = address + run * stride_bytes, 0
        while done < run_bytes:
            count = min(run_bytes - done, limit_bytes - (start + done) % limit_bytes)
            place = {"address": start + done, "local": local + run * local_stride + done, "target": target}
            done += count
            found.append(Record(place, extra=count - 1, ends_run=done == run_bytes, last=0))
    found[-1]["last"] = 1
    return found


def beats(burst, config, read, client=Client.LOAD):
    """What the read port gives for a burst. `read(address, nbytes)` gives external memory."""
    size, end = config.beat_bytes, burst.address + burst.extra + 1
    for at in range(burst.address // size * size, end, size):
        final = at + size >= end
        yield Record(
            address=(burst.local + at - burst.address) % (2 << config.local_bits),
            data=int.from_bytes(read(at, size), "little"),
            keep=sum(1 << n for n in range(size) if burst.address <= at + n < end),
            final_byte=min(size, end - at) - 1,
            client=client.value,
            target=burst.target,
            failed=0,
            ends_burst=final,
            ends_run=final and burst.ends_run,
            last=final and burst.last,
        )


def beats_of(data, config, local, target):
    """The beats of a LOAD of these bytes, from an aligned address."""
    (burst,) = bursts(0, len(data), len(data), local=local, target=target)
    return [*beats(burst, config, reader(data + bytes(config.beat_bytes)))]


def reader(memory):
    return lambda address, nbytes: memory[address : address + nbytes]


async def feed_weights(block, memory, runs, idle):
    """Plays the DMA to a weight buffer, for runs of (address, bytes)."""
    config, granted = block.config, Sink(block.granted, idle)
    wanted = [burst for run in runs for burst in bursts(*run, config.weight_burst_bytes)]
    cocotb.start_soon(send(block.wanted, wanted))
    for _ in wanted:
        await until(lambda: granted.items)
        await send(block.beats, beats(granted.items.pop(0), config, reader(memory)), idle)


def every_alignment(config):
    """(offset, bytes) of runs from each byte of a beat to each, near a page's end, then some long ones."""
    size = config.beat_bytes
    short = [(first - size, count) for first in range(size) for count in range(1, size + 2)]
    burst = config.burst_bytes
    return [*short, (-burst, 2 * burst), (-burst - 1, 2 * burst + 2), (1 - burst, 3 * burst - 2)]
