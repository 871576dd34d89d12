"""Each of the scheduler's savings is made where it should be, and changes no byte."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opendpu
from opendpu import arrange, golden
from opendpu import graph as g
from opendpu.schedule import schedule, search
from opendpu.schedule.channels import simplified
from opendpu.schedule.costs import Cost
from opendpu.schedule.timeline import LOAD, Step, Timeline
from opendpu.verify import verify
from opendpu_hdl import isa
from opendpu_hdl.config import PRESETS
from tb.configs import BLOCKS
from tb.graphs import Builder, same
from tb.host.test_equivalence import check_on_model, run_and_compare


def checked(builder, kind, config=PRESETS["m256"]):
    """Runs the graph on `model` and `sim`, and gives its instructions of one kind."""
    executable = schedule(builder.graph(), config)
    check_on_model(builder, executable)
    with opendpu.Context("sim", config, stalls=0.1, seed=1) as context:
        run_and_compare(context, executable, builder)
    program = isa.decode(executable.image[: executable.instruction_bytes], config)
    return [body for body, _ in program if isinstance(body, kind)]


def scattered(builder, sizes, run, shape):
    """Each pixel of the result is runs of channels from anywhere in the inputs."""
    inputs, rng = [builder.input(size) for size in sizes], builder.rng
    pieces = []
    for n, (row, column, at) in enumerate(np.ndindex(*shape[:2], shape[2] // run)):
        index = n % len(sizes)
        source = tuple(rng.integers(np.subtract(sizes[index], (0, 0, run - 1))).tolist())
        pieces.append(g.Piece(shape=(1, 1, run), input=index, source=source, target=(row, column, at * run)))
    builder.add(g.Arrange, *inputs, pieces=tuple(pieces))


@pytest.mark.parametrize(
    ("sizes", "run", "shape"),
    [
        ([(17, 2, 87)], 80, (1, 2, 960)),
        ([(5, 3, 90), (4, 4, 100)], 75, (1, 2, 900)),
        ([(2, 2, 300), (9, 1, 200)], 150, (1, 4, 900)),
        ([(40, 30, 120)], 10, (1, 2, 30)),
        ([(1, 1, 9000), (70, 1, 100)], 9, (1, 1, 54)),
    ],
)
def test_copies_from_all_over_inputs_that_crowd_the_chip(sizes, run, shape):
    """One slot must serve boxes that differ, or only the pieces that meet in a pixel fit."""
    builder = Builder()
    scattered(builder, sizes, run, shape)
    check_on_model(builder, schedule(builder.graph(), PRESETS["tiny"]))


def test_a_pixel_shuffle_of_pixels_as_large_as_the_chip():
    builder = Builder()
    builder.arrange(arrange.depth_to_space((1, 2, 3072), (2, 2)), builder.input((1, 2, 3072)))
    assert len(checked(builder, isa.Load, PRESETS["tiny"])) < 50


def pick(builder, x, channels):
    return builder.add(g.Conv, x, **arrange.picking(builder.shape(x)[2], channels))


def join(builder, *names):
    return builder.arrange(arrange.concat([builder.shape(name) for name in names], 2), *names)


@st.composite
def shuffles(draw):
    builder = Builder(draw(st.integers(0, 2**16)))
    names = [builder.input((3, 4, draw(st.integers(1, 40))))]
    for _ in range(draw(st.integers(3, 12))):
        x, other = (draw(st.sampled_from([names[-1], *names])) for _ in range(2))
        depth = builder.shape(x)[2]
        match draw(st.sampled_from(["pick", "pick", "join", "conv", "conv", "depthwise", "pool", "sum"])):
            case "pick":
                channels = draw(st.lists(st.integers(0, depth - 1), min_size=1, max_size=30))
                names.append(pick(builder, x, draw(st.sampled_from([channels, range(0, depth, 2)]))))
            case "join":
                names.append(join(builder, x, other))
            case "conv":
                names.append(builder.conv(x, draw(st.integers(1, 40)), same(draw(st.sampled_from([1, 3])))))
            case "depthwise":
                names.append(builder.depthwise(x, same(3), slopes=True))
            case "pool":
                padded = builder.arrange(arrange.pad(builder.shape(x), (1, 0, 0), (0, 1, 0), 7), x)
                names.append(builder.lookup(builder.sum_pool(padded, g.Window((2, 2)))))
            case "sum":
                names.append(builder.sum(x, x))
    # What the last layers leave is read by convolutions, which take any order.
    for name in builder.graph().outputs:
        if draw(st.integers(0, 3)):
            builder.conv(name, 5)
    return builder, draw(st.lists(st.sampled_from(names[1:]), max_size=1))


@settings(max_examples=100)
@given(shuffles())
def test_shuffled_channels(network):
    builder, outputs = network
    graph = builder.graph(*outputs)
    simple, _ = simplified(graph)
    verify(simple)
    results = golden.run(simple, builder.inputs)
    for name in graph.outputs:
        np.testing.assert_array_equal(results[name], builder.values[name], strict=True)


def test_a_shuffle_takes_no_work_of_the_array():
    builder = Builder()
    x = join(builder, *(builder.conv(builder.input((9, 7, 5)), 24) for _ in range(2)))
    for _ in range(3):
        even, odd = (pick(builder, x, range(first, 48, 2)) for first in (0, 1))
        x = join(builder, even, builder.conv(builder.depthwise(builder.conv(odd, 24), same(3)), 24))
    builder.conv(builder.depthwise(x, same(3, 2)), 10)
    assert sum(isinstance(op, g.Conv) for op in simplified(builder.graph())[0].ops) == 2 + 3 * 2 + 1
    checked(builder, isa.Array)


def test_an_addition_follows_each_tile_of_its_convolution():
    builder = Builder()
    x = builder.input((8, 8, 3000))
    builder.lookup(builder.sum(builder.conv(builder.input((8, 8, 256)), 3000), x))
    assert sum(body.span.runs * body.span.run_bytes for body in checked(builder, isa.Store)) == 8 * 8 * 3000


@pytest.mark.parametrize(
    ("config", "rows", "depth", "channels", "raw"),
    [
        (PRESETS["m256"], 1, 200, 150, False),
        (PRESETS["m256"], 3, 77, 259, True),
        (PRESETS["m256"], 2, 3000, 64, True),
        (BLOCKS, 2, 99, 70, True),
    ],
)
def test_a_thin_product_takes_its_weights_interleaved(config, rows, depth, channels, raw):
    builder = Builder()
    builder.conv(builder.input((rows, 1, depth)), channels, runtime=True, raw=raw)
    assert any(body.interleave > 1 for body in checked(builder, isa.Array, config))


def test_narrow_layers_use_every_shape_of_the_blocks():
    builder = Builder()
    x = builder.max_pool(builder.conv(builder.input((12, 67, 1)), 4, same(3)), same(3, 2))
    for channels in (8, 32, 4, 36, 7):
        x = builder.conv(x, channels, slopes=channels == 32, offset_weights=channels == 4)
    found = checked(builder, isa.Array | isa.Vector, BLOCKS)
    assert {body.split for body in found if isinstance(body, isa.Array) and body.whole_tiles} >= {0, 2, 3}
    assert any(isinstance(body, isa.Vector) and body.skip for body in found)


def test_the_array_takes_depthwise_layers_while_it_would_idle():
    builder = Builder()
    x = builder.input((24, 24, 32))
    for _ in range(3):
        x = builder.depthwise(x, same(5), offset_weights=True)
    assert {type(body) for body in checked(builder, isa.Array | isa.Vector)} == {isa.Array, isa.Vector}


def test_small_maps_overlap_the_engines_by_channels():
    builder = Builder()
    x = builder.conv(builder.input((7, 7, 64)), 256)
    for _ in range(2):
        x = builder.conv(builder.depthwise(x, same(3)), 256)
    assert any(body.output.hold for body in checked(builder, isa.Array))


def test_the_search_grows_with_the_depth_and_no_faster(monkeypatch):
    tried, place = [], search.Placer
    monkeypatch.setattr(
        search, "Placer", lambda graph, plan, *rest: tried.append(plan) or place(graph, plan, *rest)
    )

    def layers_tried(blocks):
        builder = Builder()
        x = builder.input((6, 6, 8))
        for _ in range(blocks):
            x = builder.sum(x, builder.conv(x, 8))
        tried.clear()
        schedule(builder.graph(), PRESETS["m256"])
        return sum(len(plan.layers) for plan in tried)

    assert layers_tried(60) < 2.5 * layers_tried(30)


def test_the_timeline_goes_on_where_floats_are_coarse():
    timeline = Timeline(PRESETS["m32"])
    timeline.add(Step(LOAD, (0, 0, 0, 0), Cost(bus=2**36)))
    for _ in range(10):
        if not timeline.met((1, 0, 0, 0)):
            timeline.advance()
    assert timeline.finished[LOAD] == 1
