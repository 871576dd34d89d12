"""What each instruction does to the on-chip memories, in NumPy."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opendpu_hdl import isa
from opendpu_hdl.config import LANE_BYTES, TABLE_ROWS, Config
from opendpu_hdl.isa import BIAS_PLANES, MAX_LEFT_SHIFT, Mode, Target

from ..fixedpoint import requantize
from ..graph import Requant, Scale

# float32 sums this many products of two differences of bytes exactly.
EXACT_TERMS = 256


class Bus(Protocol):
    def runs(self, span: isa.Span) -> np.ndarray:
        """A writable int8 view (runs, run_bytes) of external memory."""


class Machine:
    """Runs one instruction at a time. Raises ValueError for one that keeps `isa.rules`, and that the
    hardware would still get wrong."""

    def __init__(self, config: Config) -> None:
        self._config = config
        # Reads wrap round the end of memory, so its first bytes are copied there as needed.
        self._unwrapped = np.zeros(2 * config.activation_bytes, np.int8)
        self._activations = self._unwrapped[: config.activation_bytes]
        self._constants = np.zeros((config.constant_rows, config.constant_row_bytes), np.int8)
        lanes = {isa.Array: config.sum_columns, isa.Vector: config.vector_lanes}
        self._planes = {kind: np.zeros((isa.MAX_PLANES, count), np.int8) for kind, count in lanes.items()}
        self._held: dict[type, np.ndarray] = {}

    def execute(self, body: isa.Body, bus: Bus, stream: Sequence[isa.Span] = ()) -> None:
        """`stream` has the spans of the WEIGHTS instructions that follow an ARRAY instruction."""
        match body:
            case isa.Load(target=Target.TABLE):
                beats = bus.runs(body.span).reshape(-1, self._config.beat_bytes)
                first = body.local // self._config.beat_bytes
                self._constants[first : first + len(beats)] = np.tile(
                    beats, self._constants.shape[1] // beats.shape[1]
                )
            case isa.Load():
                memory = (
                    self._activations if body.target == Target.ACTIVATIONS else self._constants.reshape(-1)
                )
                _local_runs(memory, body)[:] = bus.runs(body.span)
            case isa.Store():
                bus.runs(body.span)[:] = _local_runs(self._activations, body)
            case isa.Array():
                self._array(body, np.concatenate([self._words(bus.runs(span)) for span in stream]))
            case isa.Vector():
                self._vector(body)

    def _words(self, runs: np.ndarray) -> np.ndarray:
        spare = -runs.shape[1] % self._config.columns
        return (np.pad(runs, ((0, 0), (0, spare))) if spare else runs).reshape(-1, self._config.columns)

    def _array(self, body: isa.Array, words: np.ndarray) -> None:
        config, output = self._config, body.output
        _, lanes = isa.pass_shape(config, body.split)
        count, pixels = -(-output.channels // lanes), output.rows * output.columns
        plane_words = -(-lanes // config.columns)
        if pixels * plane_words * (count if output.hold or output.resume else 1) > config.accumulator_depth:
            raise ValueError("the pixels do not fit the accumulators")
        if body.interleave:
            if (body.interleave, body.stream_words) != (count, len(words)):
                raise ValueError("interleave and stream_words do not describe the stream")
            words = words.reshape(-1, count, config.columns).swapaxes(0, 1)
        planes, weights = np.split(words.reshape(count, -1, config.columns), [output.planes * plane_words], 1)
        planes = planes.reshape(count, output.planes, plane_words * config.columns)[..., :lanes]

        if body.whole_tiles:
            sums = self._block_sums(body, weights)
        else:
            x = self._taps(body.window, output, body.run_bytes)
            sums = _products(body, x, weights.swapaxes(0, 1))
        planes = planes.swapaxes(0, 1).reshape(output.planes, count * lanes)
        self._finish(body, sums.reshape(pixels, -1)[:, : output.channels], planes, lanes)

    def _block_sums(self, body: isa.Array, words: np.ndarray) -> np.ndarray:
        """int32 (pixels, groups, places, a block's columns)."""
        config, (depth, lanes) = self._config, isa.pass_shape(self._config, body.split)
        starts, places = np.arange(0, body.run_bytes, depth), lanes // config.block_columns
        x = self._taps(body.window, body.output, int(starts[-1]) + config.reach_bytes)
        across = config.array_blocks // config.tiers
        tiles = words.reshape(len(words), -1, config.tiers, config.block_rows, across, config.block_columns)
        sums = np.zeros((len(x), len(words), places, config.block_columns), np.int32)
        for block, offset in enumerate(isa.unpack_offsets(config, body.offsets)):
            own = x.take((offset + starts[:, None] + np.arange(config.block_rows)).ravel(), 2)
            weights = tiles[:, :, block // across, :, block % across].transpose(1, 2, 0, 3)
            sums[:, :, block % places] += _products(body, own, weights.reshape(-1, *weights.shape[2:]))
        return sums

    def _vector(self, body: isa.Vector) -> None:
        config, window, output, lanes = self._config, body.window, body.output, body.lanes
        misaligned = any(at % LANE_BYTES for at in self._addresses(body))
        most = config.table_lanes if body.mode == Mode.LOOKUP else config.vector_lanes
        if lanes > config.activation_row_bytes - LANE_BYTES * misaligned:
            raise ValueError(f"{lanes} lanes are too many for this alignment")
        if output.resume and (output.rows * output.columns > 1 or output.channels > lanes):
            raise ValueError("the lanes hold only one pixel of one group")

        picked = np.arange(output.channels)
        if body.skip:
            picked += picked >> body.skip + 1 << body.skip + 1
            if picked[-1] >= most or output.channels > lanes:
                raise ValueError("the pixels to skip among are too wide")
        x = self._taps(window, output, int(picked[-1]) + 1, broadcast=bool(body.broadcast))
        x = x.take(picked, 2) if body.skip else x
        count = output.planes + x.shape[1] * (body.mode == Mode.DEPTHWISE)
        groups = -(-output.channels // lanes)
        rows = self._constants[body.constant_row : body.constant_row + groups * count, :lanes]
        rows = rows.reshape(groups, count, lanes).swapaxes(0, 1).reshape(count, groups * lanes)
        planes, weights = rows[: output.planes], rows[output.planes :, : output.channels].astype(np.int32)

        zero, held = body.weight_zero_point, self._held.get(isa.Vector) if output.resume else None
        match body.mode:
            case Mode.DEPTHWISE:
                sums = np.einsum("ptc,tc->pc", x.astype(np.int32) - window.pad, weights - zero)
            case Mode.SUM:
                sums = (x.sum(1, np.int32) - window.pad * x.shape[1]) * -zero
            case Mode.PRODUCT:
                sums = (x[:, -1].astype(np.int32) - window.pad) * (x[:, 0].astype(np.int32) - zero)
            case Mode.LOOKUP:
                later = np.minimum(np.arange(x.shape[1]), 1)[:, None] * TABLE_ROWS
                entries = self._constants.view("<i4")
                sums = entries[body.table_row + later + x.view(np.uint8), np.arange(x.shape[2]) % lanes].sum(
                    1, np.int32
                )
            case _:
                extreme = np.maximum if body.mode == Mode.MAXIMUM else np.minimum
                sums = extreme.reduce(x, 1).astype(np.int32) - window.pad
                if held is not None:
                    sums = extreme(sums, held) - held
        self._finish(body, sums, planes, lanes)

    @staticmethod
    def _addresses(body: isa.Vector) -> Iterator[int]:
        """The numbers whose multiples make up the addresses of an instruction's reads."""
        window, output = body.window, body.output
        yield from (
            window.address + window.left,
            window.ring_bytes,
            body.lanes * (output.channels > body.lanes),
        )
        steps = (window.row_step, window.x_step, window.row_tap, window.x_tap)
        counts = (output.rows, output.columns, window.kernel_rows, window.kernel_columns)
        yield from (step for step, count in zip(steps, counts, strict=True) if count > 1 and window.rows)

    def _taps(
        self, window: isa.Window, output: isa.Output, run_bytes: int, *, broadcast: bool = False
    ) -> np.ndarray:
        """int8 (pixels, taps, run_bytes)."""
        size = len(self._activations)
        r, c, i, j = np.ogrid[: output.rows, : output.columns, : window.kernel_rows, : window.kernel_columns]
        y = window.top + r * window.y_step + i * window.y_tap
        if broadcast:
            r, c = r * (i == 0), c * (i == 0)
        x = window.left + c * window.x_step + j * window.x_tap
        row = (window.address + r * window.row_step + i * window.row_tap) % (2 * size)
        row = row - window.ring_bytes * (row >= window.ring_end)
        starts, x, inside = np.broadcast_arrays((row + x) % size, x, (y >= 0) & (y < window.rows))

        self._unwrapped[size : size + run_bytes] = self._activations[:run_bytes]
        taps = sliding_window_view(self._unwrapped, run_bytes)[starts]
        cut = (x < 0) | (x + run_bytes > window.row_bytes)
        positions = x[cut][:, None] + np.arange(run_bytes)
        taps[cut] = np.where((positions >= 0) & (positions < window.row_bytes), taps[cut], window.pad)
        taps[~inside] = window.pad
        return taps.reshape(output.rows * output.columns, -1, run_bytes)

    def _finish(self, body: isa.Array | isa.Vector, sums: np.ndarray, loaded: np.ndarray, lanes: int) -> None:
        """`sums` is int32 (pixels, channels), and `loaded` the planes of all groups side by side."""
        kind, output = type(body), body.output
        kept = self._planes[kind]
        planes = np.tile(kept[:, :lanes], loaded.shape[1] // lanes)
        planes[: output.planes] = loaded
        kept[:, :lanes] = planes[:, -lanes:]
        if output.resume:
            sums = sums + self._held[kind]
        if output.hold:
            self._held[kind] = sums
            return

        planes = planes[:, : output.channels]
        results = sums + _numbers(planes[:BIAS_PLANES])
        if not output.raw:
            scale, negative = (
                Scale(_numbers(part[:-1]), MAX_LEFT_SHIFT - part[-1])
                for part in np.split(planes[BIAS_PLANES:], 2)
            )
            limits = (output.zero_point, output.minimum, output.maximum)
            results = requantize(results, Requant(scale, *limits, negative if output.two_slopes else None))
        pixels = np.ascontiguousarray(results).view(np.int8)

        r, c = np.ogrid[: output.rows, : output.columns]
        row = output.address + r * output.row_step
        starts = row - output.ring_bytes * (row >= output.ring_end) + c * output.pixel_step
        sliding_window_view(self._activations, pixels.shape[1], writeable=True)[starts.ravel()] = pixels


def _products(body: isa.Array, x: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The cells' sums for `x` (pixels, taps, run) and `words` (taps * run, groups, columns)."""
    run_bytes, x = x.shape[2], x.reshape(len(x), -1)
    weights = np.ascontiguousarray(words).reshape(x.shape[1], -1).astype(np.float32)
    if body.weight_zero_point:
        weights -= body.weight_zero_point
    inputs, sums = x.astype(np.float32), np.zeros((len(x), weights.shape[1]), np.int32)
    if body.measure:
        inputs -= body.window.pad
    else:
        runs = weights.reshape(-1, run_bytes, weights.shape[1])
        pairs = (runs[:, : run_bytes - 1 : 2] * runs[:, 1::2]).astype(np.int32)
        sums += pairs.sum((0, 1), np.int32)
    for at in range(0, len(weights), EXACT_TERMS):
        sums += (inputs[:, at : at + EXACT_TERMS] @ weights[at : at + EXACT_TERMS]).astype(np.int32)
    return sums.reshape(len(x), *words.shape[1:])


def _numbers(planes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(planes.T).view("<i4")[:, 0]


def _local_runs(memory: np.ndarray, body: isa.Load | isa.Store) -> np.ndarray:
    return np.ndarray(
        (body.span.runs, body.span.run_bytes), np.int8, memory, body.local, (body.local_stride, 1)
    )
