"""Random windows and outputs, and the taps that the instruction set defines for them."""

import dataclasses
import itertools
import random

from opendpu_hdl import isa

from . import draw
from .ports import Record


def random_window(config, run_bytes):
    """One that reads the lower half of activation memory, from a ring or not, often past its edges."""
    rows, row_bytes = random.randint(2, 5), run_bytes + random.randint(1, 24)
    pitch, top = row_bytes + random.randint(0, 3), random.randint(-1, 1)
    y_step, y_tap = random.randint(1, 2), random.randint(1, 2)
    # Half of the windows lie across the boundary of two banks.
    ring_start = config.activation_bytes // 4 - random.choice([500, pitch]) + random.randrange(8)
    ring_bytes = rows * pitch * draw.flag()
    return isa.Window(
        address=ring_start + (top + random.randrange(rows) * bool(ring_bytes)) * pitch,
        row_step=y_step * pitch,
        row_tap=y_tap * pitch,
        ring_end=ring_start + ring_bytes,
        ring_bytes=ring_bytes,
        top=top,
        y_step=y_step,
        y_tap=y_tap,
        rows=rows,
        left=random.randint(-9, 3),
        x_step=random.randint(1, 9),
        x_tap=random.randint(1, 9),
        row_bytes=row_bytes,
        kernel_rows=random.randint(1, 3),
        kernel_columns=random.randint(1, 3),
        pad=draw.number(8),
    )


def random_output(config, rows, columns, channels, raw):
    """One that writes the upper half of activation memory, with gaps between its pixels."""
    pixel_step = channels * (4 if raw else 1) + random.randint(0, 3)
    row_step = columns * pixel_step + random.randint(0, 3)
    ring_start = config.activation_bytes // 2 + random.randrange(64)
    ring_bytes = rows * row_step * draw.flag()
    return isa.Output(
        address=ring_start + random.randrange(rows) * row_step * bool(ring_bytes),
        row_step=row_step,
        pixel_step=pixel_step,
        ring_end=ring_start + ring_bytes,
        ring_bytes=ring_bytes,
        rows=rows,
        columns=columns,
        channels=channels,
        raw=raw,
        two_slopes=draw.flag(),
        zero_point=random.randint(-30, 30),
        minimum=random.choice([-128, -70]),
        maximum=random.choice([127, 60]),
    )


def with_output(body, **fields):
    return dataclasses.replace(body, output=dataclasses.replace(body.output, **fields))


def in_ring(row, ring):
    return row - ring.ring_bytes * (row >= ring.ring_end)


def taps(body, config):
    """What the walker gives for an ARRAY or VECTOR instruction. A prelude has only its `step.prelude`."""
    window, output = body.window, body.output
    pixels = [*itertools.product(range(output.rows), range(output.columns))]
    kernel = [*itertools.product(range(window.kernel_rows), range(window.kernel_columns))]
    prelude = Record(keep=0, step=Record(prelude=1, emit=0, last=0))

    def tap(pixel, cells, cell, inner, width):
        (r, c), (i, j, *_) = pixel, cell
        y = window.top + r * window.y_step + i * window.y_tap
        if i and getattr(body, "broadcast", 0):
            r = c = 0
        x = window.left + c * window.x_step + j * window.x_tap + inner
        row = in_ring(window.address + r * window.row_step + i * window.row_tap, window)
        inside = [0 <= y < window.rows and 0 <= x + n < window.row_bytes for n in range(width)]
        step = Record(prelude=0, first_tap=cell == cells[0], last_tap=cell == cells[-1], last=0)
        step |= {"first_pixel": pixel == pixels[0], "last_pixel": pixel == pixels[-1]}
        step |= {"restart": step.first_tap and not output.resume, "emit": step.last_tap and not output.hold}
        keep = sum(bit << n for n, bit in enumerate(inside))
        return Record(address=(row + x) % config.activation_bytes, keep=keep, step=step)

    found = []
    if isinstance(body, isa.Array):
        depth, columns = isa.pass_shape(config, body.split)
        passes = [(*cell, at) for cell in kernel for at in range(0, body.run_bytes, depth)]
        for _, cell in itertools.product(range(0, output.channels, columns), passes):
            short = cell[2] + depth >= body.run_bytes and not body.whole_tiles
            width = body.run_bytes - cell[2] if short else config.reach_bytes
            found += [prelude] * body.measure + [tap(each, passes, cell, cell[2], width) for each in pixels]
    else:
        for channel in range(0, output.channels, body.lanes):
            found += [prelude] * output.planes
            for pixel, cell in itertools.product(pixels, kernel):
                found.append(tap(pixel, kernel, cell, channel, config.vector_lanes))
    found[-1].step.update(last=1, emit=1)
    return found
