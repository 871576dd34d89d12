"""The ways to lay a convolution on the array, and what each costs.

Where channels are too few to fill the array, `fold` neighbouring pixels are computed as one: a wider
kernel with `fold` times the outputs, each with the filter at its own offset. An array of several blocks
gives each block its own stretch of that kernel, which leaves out most of the zeros.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.config import Config

from . import packing
from .costs import GROUP_GAP, INSTRUCTION_GAP, Cost, beats, bus_cycles
from .geometry import ceil_div

FOLDS = (2, 3, 4, 5, 6, 7, 8, 16)


class Filter(NamedTuple):
    """A filter of `runs` runs of `run_bytes` for each of `channels`. The next pixel's is `step_bytes` on."""

    runs: int
    run_bytes: int
    channels: int
    step_bytes: int


class Cut(NamedTuple):
    """One instruction's `channels` of a folded pixel. It reads `run_bytes` from byte `left` of each run.

    `leads` says how much further on each block of columns reads. Without them the array is one block.
    """

    channels: range
    split: int
    left: int
    run_bytes: int
    leads: tuple[int, ...] = ()


class Arrangement(NamedTuple):
    fold: int
    cuts: tuple[Cut, ...]


def plain(config: Config, shape: Filter, fold: int = 1) -> Arrangement:
    run_bytes = shape.run_bytes + (fold - 1) * shape.step_bytes
    return Arrangement(fold, (Cut(range(fold * shape.channels), config.tiers - 1, 0, run_bytes),))


def unfolded(config: Config, shape: Filter) -> Iterator[Arrangement]:
    """Those of one pixel at a time. Channels that would not fill a last group may get a narrower shape."""
    channels, splits = range(shape.channels), range(config.array_blocks.bit_length())
    for split in splits:
        yield Arrangement(1, (_cut(config, shape, channels, split),))
        whole = shape.channels - shape.channels % isa.pass_shape(config, split)[1]
        if 0 < whole < shape.channels:
            first = _cut(config, shape, channels[:whole], split)
            for narrower in splits[split + 1 :]:
                yield Arrangement(1, (first, _cut(config, shape, channels[whole:], narrower)))


def folded(config: Config, shape: Filter) -> Iterator[Arrangement]:
    if shape.channels >= 4 * config.sum_columns:
        return
    for fold in FOLDS:
        yield plain(config, shape, fold)
        for split in range(config.array_blocks.bit_length() - 1):
            depth, lanes = isa.pass_shape(config, split)
            channels = range(fold * shape.channels)
            cuts = [_spread(config, shape, channels[at : at + lanes], split) for at in channels[::lanes]]
            if all(max(cut.leads) + depth <= config.reach_bytes for cut in cuts):
                yield Arrangement(fold, tuple(cuts))


def _cut(config: Config, shape: Filter, channels: range, split: int) -> Cut:
    leads = () if split == config.tiers - 1 else (0,) * (config.array_blocks >> split)
    return Cut(channels, split, 0, shape.run_bytes, leads)


def _spread(config: Config, shape: Filter, channels: range, split: int) -> Cut:
    """One group of a folded pixel, whose blocks each read from the first pixel that they serve."""
    width = config.block_columns
    pixels = [
        (at // shape.channels, min(at + width - 1, channels[-1]) // shape.channels)
        for at in channels[::width]
    ]
    leads = [(first - pixels[0][0]) * shape.step_bytes for first, _ in pixels]
    leads += [0] * ((config.array_blocks >> split) - len(leads))
    run_bytes = shape.run_bytes + max(last - first for first, last in pixels) * shape.step_bytes
    return Cut(channels, split, pixels[0][0] * shape.step_bytes, run_bytes, tuple(leads))


def most_pixels(config: Config, cut: Cut) -> int:
    """What the accumulators hold of one group."""
    return config.accumulator_depth // ceil_div(isa.pass_shape(config, cut.split)[1], config.columns)


def fields(config: Config, cut: Cut) -> dict[str, int]:
    """Those of the `isa.Array` that give the array its shape."""
    leads = isa.pack_offsets(config, cut.leads * (1 << cut.split))
    offsets = isa.plain_offsets(config, cut.split) + leads
    return {
        "run_bytes": cut.run_bytes,
        "split": cut.split,
        "offsets": offsets,
        "whole_tiles": bool(cut.leads),
    }


def cost(
    config: Config, cut: Cut, *, runs: int, pixels: int, planes: int, item_bytes: int, measure: bool
) -> Cost:
    """Of one instruction whose weights come in one run. With no `item_bytes` it holds its sums."""
    (depth, lanes), channels = isa.pass_shape(config, cut.split), len(cut.channels)
    groups, passes = ceil_div(channels, lanes), runs * ceil_div(cut.run_bytes, depth)
    plane_words, slots, loading = planes * ceil_div(lanes, config.columns), pixels + measure, config.rows + 1
    engine = (
        groups * ((passes - 1) * max(slots, loading) + max(slots, loading + plane_words)) + INSTRUCTION_GAP
    )
    draining = pixels * beats(channels, lanes, item_bytes, config)
    output = draining + planes * beats(channels, lanes, 1, config) + groups * GROUP_GAP
    words = plane_words + (passes * config.rows if cut.leads else runs * cut.run_bytes)
    nbytes, tail = groups * words * config.columns, max(draining // groups - pixels, 0)
    # The instructions themselves come over the bus too.
    fetched = isa.WORD_BYTES * (isa.words(isa.Array, config) + isa.words(isa.Weights, config))
    bus = bus_cycles(config, nbytes + fetched)
    return Cost(engine, output, bus, groups * passes * slots, tail, groups, pixels, planes, nbytes)


def spread_weights(filters: np.ndarray, cut: Cut, shape: Filter, config: Config, zero: int) -> np.ndarray:
    """From filters (runs, run_bytes, channels), what each of the cut's channels meets in each pass."""
    if not cut.leads and cut.run_bytes == shape.run_bytes:
        return filters[..., cut.channels.start : cut.channels.stop]
    depth = isa.pass_shape(config, cut.split)[0] if cut.leads else 1
    wide = np.full((shape.runs, ceil_div(cut.run_bytes, depth) * depth, len(cut.channels)), zero, np.int8)
    pixel, channel = np.divmod(np.array(cut.channels), shape.channels)
    leads = np.resize(np.repeat(cut.leads or 0, config.block_columns), len(channel))
    starts = pixel * shape.step_bytes - cut.left - leads
    for start in np.unique(starts):
        wide[:, start : start + shape.run_bytes, starts == start] = filters[..., channel[starts == start]]
    return wide


def stream(planes: np.ndarray, weights: np.ndarray, cut: Cut, config: Config) -> bytes:
    """The weight stream for `planes` and `spread_weights`."""
    lanes = isa.pass_shape(config, cut.split)[1]
    words = packing.grouped(weights.reshape(-1, len(cut.channels)), lanes, lanes)
    if cut.leads:
        block = (config.block_rows, config.block_columns)
        # From (passes, summed blocks, rows, places, columns) to a word for each row of each tier.
        blocks = words.reshape(-1, 1 << cut.split, block[0], len(cut.leads), block[1]).swapaxes(2, 3)
        tiers = blocks.reshape(-1, config.array_blocks // config.tiers, *block).swapaxes(1, 2)
        words = tiers.reshape(len(words), -1, config.columns)
    first = packing.grouped(planes, lanes, max(lanes, config.columns)) if len(planes) else words[:, :0]
    return np.concatenate([first.reshape(len(words), -1), words.reshape(len(words), -1)], 1).tobytes()
