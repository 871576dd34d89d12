"""The golden model, the `model` device and the RTL give the same bytes."""

import dataclasses
from collections import Counter, deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opendpu
from opendpu import arrange
from opendpu import graph as g
from opendpu.devices.model import ModelDevice
from opendpu.schedule import schedule
from opendpu_hdl import isa
from opendpu_hdl.config import Config
from tb.configs import CONFIGS
from tb.graphs import Builder, same


def reckless_order(preference):
    """Runs the queues in a fixed order of preference, held back by nothing but the program's waits."""

    def order(_, program):
        queues = {queue: deque(step for step in program if step.body.opcode == queue) for queue in preference}
        done, result = Counter(), []
        while len(result) < len(program):
            queue = next(
                queue
                for queue, steps in queues.items()
                if steps
                and all(done[other] >= count for other, count in zip(isa.WAITED, steps[0].waits, strict=True))
            )
            result.append(queues[queue].popleft())
            done[queue] += 1
        return result

    return order


def run_and_compare(context, executable, builder):
    job = context.prepare(executable)
    try:
        outputs = job.run(builder.inputs)
    finally:
        job.close()
    for name in executable.outputs:
        np.testing.assert_array_equal(outputs[name], builder.values[name], err_msg=name, strict=True)


def check_on_model(builder, executable):
    for preference in (isa.WAITED, isa.WAITED[::-1], isa.WAITED[2:] + isa.WAITED[:2]):
        with pytest.MonkeyPatch.context() as patch, opendpu.Context("model", executable.config) as context:
            patch.setattr(ModelDevice, "order", reckless_order(preference))
            run_and_compare(context, executable, builder)


@pytest.fixture(
    scope="module", params=[("tiny", 0.0), ("tiny", 0.3), ("blocks", 0.1), ("m256", 0.1)], ids=str
)
def check(request):
    name, stalls = request.param
    with opendpu.Context("sim", CONFIGS[name], stalls=stalls, seed=1) as context:

        def check(builder, *outputs):
            executable = schedule(builder.graph(*outputs), CONFIGS[name])
            check_on_model(builder, executable)
            run_and_compare(context, executable, builder)

        yield check


@st.composite
def windows(draw, shape, largest, *, padded_within=False):
    """A window that fits an input of this shape."""
    axes = []
    for size in shape[:2]:
        kernel = draw(st.sampled_from([1, 2, 3, 3]) | st.integers(1, largest))
        dilation = 1 if padded_within else draw(st.sampled_from([1, 1, 1, 2, 3]))
        extent = (kernel - 1) * dilation + 1
        before, after = (draw(st.integers(0, extent - 1 if padded_within else extent + 1)) for _ in range(2))
        missing = max(0, extent - size - before - after)
        before += (grown := min(missing, max(0, extent - 1 - before)))
        axes.append(
            (
                kernel,
                draw(st.sampled_from([1, 1, 2]) | st.integers(1, 8)),
                dilation,
                before,
                after + missing - grown,
            )
        )
    kernel, stride, dilation, before, after = zip(*axes, strict=True)
    return g.Window(kernel, stride, dilation, before + after)


CHANNELS = st.sampled_from([1, 3, 8, 16, 32]) | st.integers(1, 70)
SHAPES = st.tuples(st.integers(1, 14), st.integers(1, 14), CHANNELS)
BINARY = ["sum", "multiply", "maximum", "minimum"]
KINDS = ["conv", "grouped", "arrange", "depthwise", "max_pool", "average_pool", "sum_pool", "lookup", *BINARY]


def draw_arrangement(draw, builder, x):
    shape, small = builder.shape(x), st.integers(1, 3)
    block = (draw(small), draw(small))
    match draw(st.sampled_from(["concat", "crop", "pad", "upsample", "to_depth", "to_space"])):
        case "concat":
            axis = draw(st.sampled_from([2, 2, 1, 0]))
            other = builder.input(
                tuple(draw(st.integers(1, 9)) if n == axis else size for n, size in enumerate(shape))
            )
            names = draw(st.permutations([x, other, x][: draw(st.integers(2, 3))]))
            return builder.arrange(arrange.concat([builder.shape(name) for name in names], axis), *names)
        case "crop":
            start = tuple(draw(st.integers(0, size - 1)) for size in shape)
            most = [
                len(range(at, size, step)) for at, size, step in zip(start, shape, (*block, 1), strict=True)
            ]
            return builder.arrange(
                arrange.crop(start, tuple(draw(st.integers(1, n)) for n in most), block), x
            )
        case "upsample":
            return builder.arrange(arrange.upsample(shape, block), x)
        case "to_depth" if shape[0] % block[0] == shape[1] % block[1] == 0:
            return builder.arrange(arrange.space_to_depth(shape, block), x)
        case "to_space" if shape[2] % (block[0] * block[1]) == 0:
            return builder.arrange(arrange.depth_to_space(shape, block), x)
    before, after = (draw(st.tuples(*[st.integers(0, 3)] * 3)) for _ in range(2))
    return builder.arrange(arrange.pad(shape, before, after, builder.byte()), x)


def draw_layer(draw, builder, x, kind, *, largest, final):
    shape = builder.shape(x)
    if kind in ("conv", "depthwise"):
        options = {name: draw(st.booleans()) for name in ("slopes", "offset_weights")}
        options["raw"] = final and draw(st.booleans())
        window = draw(windows(shape, largest))
        if kind == "depthwise":
            return builder.depthwise(x, window, **options)
        return builder.conv(x, draw(CHANNELS), window, runtime=draw(st.integers(0, 3)) == 3, **options)
    if kind == "grouped":
        groups = draw(st.sampled_from([n for n in range(shape[2], 0, -1) if shape[2] % n == 0]))
        channels = groups * draw(st.integers(1, max(2, 60 // groups)))
        return builder.conv(
            x, channels, draw(windows(shape, 3)), groups=groups, offset_weights=draw(st.booleans())
        )
    if kind == "arrange":
        return draw_arrangement(draw, builder, x)
    if kind == "lookup":
        return builder.lookup(x)
    if kind in BINARY:
        shapes = (shape, (1, 1, shape[2]))
        known = [
            name for name, value in builder.values.items() if value.shape in shapes and value.dtype == np.int8
        ]
        other = draw(st.sampled_from([None, *known, *known]))
        other = other or builder.input(draw(st.sampled_from(shapes)), constant=draw(st.booleans()))
        return getattr(builder, kind)(x, other)
    return getattr(builder, kind)(
        x, draw(windows(shape, min(largest, 8), padded_within=kind == "average_pool"))
    )


@st.composite
def layers(draw, kind):
    builder = Builder(draw(st.integers(0, 2**16)))
    draw_layer(draw, builder, builder.input(draw(SHAPES)), kind, largest=16, final=True)
    return builder


@st.composite
def networks(draw):
    builder = Builder(draw(st.integers(0, 2**16)))
    names = [builder.input(draw(SHAPES))]
    for _ in range(draw(st.integers(2, 8))):
        x = draw(st.sampled_from([names[-1], *names]))
        names.append(draw_layer(draw, builder, x, draw(st.sampled_from(KINDS)), largest=3, final=False))
    return builder, draw(st.lists(st.sampled_from(names[1:]), max_size=2))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(data=st.data())
def test_layer(check, kind, data):
    check(data.draw(layers(kind)))


@settings(max_examples=25)
@given(networks())
def test_network(check, network):
    builder, outputs = network
    check(builder, *outputs)


@st.composite
def configs(draw):
    macs = 2 ** draw(st.integers(5, 11))
    blocks = min(macs // 16, 2 ** draw(st.integers(0, 3)))
    config = Config.sized(macs, axi_data_bits=2 ** draw(st.integers(5, 9)), array_blocks=blocks)
    return dataclasses.replace(
        config,
        activation_bytes=config.activation_row_bytes * draw(st.sampled_from([256, 1024])),
        accumulator_depth=draw(st.sampled_from([16, 64])),
        constant_rows=draw(st.sampled_from([544, 1024])),
    )


@settings(max_examples=60)
@given(networks(), configs())
def test_network_on_any_configuration(network, config):
    builder, outputs = network
    check_on_model(builder, schedule(builder.graph(*outputs), config))


def test_residual_blocks_in_stripes(check):
    builder = Builder()
    x = builder.max_pool(builder.conv(builder.input((70, 26, 3)), 8, same(7, 2)), same(3))
    for _ in range(2):
        wide = builder.depthwise(builder.conv(x, 20), same(3))
        x = builder.sum(x, builder.conv(wide, 8))
    gate = builder.lookup(builder.conv(builder.average_pool(x, g.Window(builder.shape(x)[:2])), 8))
    builder.multiply(x, gate)
    check(builder, x)


@pytest.mark.parametrize("kind", ["average_pool", "sum_pool", "max_pool"])
def test_global_pool_larger_than_the_chip(check, kind):
    builder = Builder()
    getattr(builder, kind)(builder.input((300, 181, 5)), g.Window((300, 181)))
    check(builder)


@pytest.mark.parametrize("runtime", [False, True])
def test_the_longest_sum_of_extremes(check, runtime):
    depth = 2**17 - 1
    builder = Builder()
    weights = np.tile(np.int8([-128, 127]), (1, 1, depth, 1))
    inputs = [
        builder.input((2, 1, depth), -128),
        *([builder.input((1, depth, 2), weights[0])] if runtime else []),
    ]
    y = builder.add(
        g.Conv, *inputs, weights=None if runtime else weights, bias=np.zeros(2, np.int32), requant=None
    )
    assert builder.values[y][0, 0].tolist() == [2**31 - 2**14, -128 * 127 * depth]
    check(builder)


def test_windows_far_larger_than_their_input(check):
    builder = Builder()
    x = builder.input((3, 4, 9))
    builder.conv(x, 5, g.Window((3, 3), (1, 1), (900, 700), (900, 700, 900, 700)))
    builder.depthwise(x, g.Window((25, 25), padding=(12, 12, 12, 12)))
    builder.max_pool(x, g.Window((2, 2), (500, 800), padding=(1000, 800, 600, 1700)))
    check(builder)
