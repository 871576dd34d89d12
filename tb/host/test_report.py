"""The pages of `opendpu report` and `opendpu bench --sweep`, in headless Chromium."""

import json
import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from playwright.sync_api import sync_playwright

from opendpu.bench.networks import STAGES
from opendpu.cli import main
from opendpu.memory_timing import MemoryTiming, with_memory
from opendpu.report.chart import Axis
from opendpu.report.nodes import Node
from opendpu.report.rails import rails
from opendpu.schedule import schedule
from opendpu_hdl.config import Config

NAMES = ["</title><script>document.title=1</script>", '"><img src=x> {{ 7*7 }} &amp;', "卷积 " + "long" * 200]
SHAPE = (1, 8, 12, 12)


def save_model(path, nodes, constants=()):
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, SHAPE)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "net", [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def run(*arguments):
    return main([*map(str, arguments)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a program with a residual branch, and a layer for the CPU between two graphs."""
    folder, random = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    weights = [numpy_helper.from_array(random.normal(0, 0.1, (8, 8, 3, 3)).astype("f"), w) for w in "uvw"]
    nodes = [
        helper.make_node("Conv", ["x", "u"], ["a"], NAMES[0], pads=[1] * 4),
        helper.make_node("Conv", ["a", "v"], ["b"], NAMES[1], pads=[1] * 4),
        helper.make_node("Add", ["a", "b"], ["c"], "sum"),
        helper.make_node("LRN", ["c"], ["d"], "<b>norm</b>", size=3),
        helper.make_node("Conv", ["d", "w"], ["y"], NAMES[2]),
    ]
    save_model(folder / "net.onnx", nodes, weights)
    np.save(folder / "x.npy", random.normal(0, 1, (8, *SHAPE[1:])).astype("f"))
    options = ["--calibrate", folder / "x.npy", "--preset", "m32", "-o", folder / "<i>net.dpu"]
    assert run("compile", folder / "net.onnx", *options) == 0
    return folder


@pytest.fixture(scope="module")
def visit():
    """Opens a page, which must ask for nothing else and log no complaint."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_page(path):
            page, events = browser.new_page(viewport={"width": 1280, "height": 600}), []
            page.on("request", lambda request: events.append(request.url))
            page.on("console", lambda message: events.append(message.text))
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= 1280
            assert page.locator("script, img, b, i").count() == 0
            return page

        yield open_page


@pytest.fixture(scope="module")
def page(folder, visit):
    assert run("report", folder / "<i>net.dpu", folder / "x.npy", "--model", folder / "net.onnx") == 0
    return visit(folder / "<i>net.html")


def numbers(locator):
    return [float(text.replace(",", "")) for text in locator.all_text_contents()]


def test_names_stay_text(page):
    assert page.title() == "<i>net.dpu · OpenDPU"
    assert page.locator("tr.device .name").all_text_contents() == [*NAMES[:2], "sum", NAMES[2]]
    assert set(page.locator("#timeline title").all_text_contents()) == {*NAMES, "sum"}


def test_the_graph_is_coloured_by_place_and_its_rows_join(page):
    def colour(row):
        return row.locator("circle").first.evaluate("dot => getComputedStyle(dot).fill")

    norm = page.locator("tr.cpu", has_text="<b>norm</b>")
    assert "LRN" in norm.inner_text() and norm.locator(".note").inner_text()
    assert len({colour(norm), colour(page.locator("tr.device")), colour(page.locator("tr.port"))}) == 3
    boxes = [rail.bounding_box() for rail in page.locator(".rail svg").all()]
    assert [box["y"] + box["height"] for box in boxes[:-1]] == [box["y"] for box in boxes[1:]]


def test_cycles_and_errors_are_those_of_run_and_compare(page, folder, capsys):
    given = [folder / "<i>net.dpu", folder / "x.npy", "--json"]
    assert run("run", *given) == 0
    cycles = json.loads(capsys.readouterr().out)["cycles"]
    assert sum(numbers(page.locator("td.cycles"))) == pytest.approx(cycles, abs=2)
    assert run("compare", folder / "net.onnx", *given, "--device", "model") == 0
    decibels = [round(layer["decibels"], 1) for layer in json.loads(capsys.readouterr().out)["layers"]]
    assert numbers(page.locator("td.error")) == decibels and len(decibels) == 5


def test_the_timeline_shows_the_layers_in_order_and_links_to_them(page):
    shapes = [page.locator("#timeline a", has_text=name).first for name in NAMES]
    first, second, third = (shape.bounding_box()["x"] for shape in shapes)
    assert first < second < page.locator(".handover").bounding_box()["x"] < third
    shapes[2].click()
    assert page.locator("tr:target .name").text_content() == NAMES[2]


def test_no_layer_lies_above_the_roof(page):
    points = page.locator("figure .bound polyline").get_attribute("points").split()
    xs, ys = np.array([point.split(",") for point in points], float).T
    dots = page.locator("figure circle").all()
    assert len(dots) == len(NAMES) + 1
    for dot in dots:
        x, y = (float(dot.get_attribute(name)) for name in ("cx", "cy"))
        assert xs[0] <= x <= xs[-1] and y >= np.interp(x, xs, ys) - 0.2


@pytest.mark.parametrize(
    "node",
    [
        helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2]),
        helper.make_node("Concat", ["x", "x"], ["y"], axis=1),
    ],
    ids=lambda node: node.op_type,
)
def test_a_program_for_timing_with_no_macs(tmp_path, visit, node):
    save_model(tmp_path / "net.onnx", [node])
    options = ["--random-weights", "--preset", "m32", "-o", tmp_path / "net.dpu"]
    assert run("compile", tmp_path / "net.onnx", *options) == 0
    assert run("report", tmp_path / "net.dpu", "-o", tmp_path / "page.html") == 0
    page = visit(tmp_path / "page.html")
    assert "timing only" in page.locator(".warning").inner_text()
    assert min(numbers(page.locator("td.cycles"))) > 0 == page.locator("td.error").count()


def test_a_sweep_plots_the_schedulers_estimates(tmp_path, visit, capsys):
    name = "gemm-100x100x100"
    assert run("bench", "--sweep", name, "--json", "-o", tmp_path / "sweep.html") == 0
    points = json.loads(capsys.readouterr().out)["points"]
    found = {(p["macs"], p["buffer_kib"], p["bytes_per_cycle"]): p["estimated_cycles"] for p in points}
    base = Config.preset("m256")
    kib, bandwidth = base.activation_bytes // 1024, base.beat_bytes
    for key, config in {
        (256, kib, bandwidth): base,
        (64, kib, bandwidth): Config.sized(64, activation_bytes=1024 * kib, axi_data_bits=8 * bandwidth),
        (256, 32, bandwidth): Config.sized(256, activation_bytes=32 * 1024),
        (256, kib, bandwidth / 4): with_memory(base, MemoryTiming(beat_cycles=4)),
        (256, kib, 32): Config.sized(256, axi_data_bits=256),
    }.items():
        assert found[key] == schedule(STAGES[name][0](), config).estimated_cycles
    assert all(point["roofline_cycles"] < point["estimated_cycles"] for point in points)

    page = visit(tmp_path / "sweep.html")
    assert page.locator("figure circle").count() == page.locator("tbody tr").count() == len(points)
    dots = page.locator("figure", has_text="Bandwidth").locator("circle").all()
    slowest, *_, fastest = (dot.bounding_box() for dot in dots)
    assert slowest["x"] < fastest["x"] and slowest["y"] < fastest["y"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "net.onnx"], "not an OpenDPU program"),
        (["report", "<i>net.dpu", "-o", "<i>net.dpu"], "would overwrite"),
        (["report", "<i>net.dpu", "-o", "none/page.html"], "a folder that exists"),
        (["report", "<i>net.dpu", "--model", "net.onnx", "-o", "page.html"], "typical inputs"),
        (["bench", "--sweep"], "takes one model"),
        (["bench", "--sweep", "net.onnx", "-o", "net.onnx"], "would overwrite"),
        (["bench", "kws", "-o", "page.html"], "page of --sweep"),
    ],
)
def test_a_mistake_writes_nothing(folder, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(arguments) == 2 and message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@given(st.lists(st.sets(st.integers(0, 12), max_size=3), max_size=12))
def test_following_the_rails_gives_the_graphs_edges(reads):
    nodes = [Node("cpu", "", "", [*map(str, own)], [str(n)]) for n, own in enumerate(reads)]
    carried = {}
    for n, rail in enumerate(rails(nodes)):
        assert {carried[lane] for lane in rail.sources} == {source for source in reads[n] if source < n}
        assert rail.lane not in rail.passing
        carried = {lane: carried[lane] for lane in rail.passing} | ({rail.lane: n} if rail.is_read else {})
    assert not carried


@given(st.lists(st.floats(1e-4, 1e12), min_size=1, max_size=4))
def test_an_axis_holds_its_values(values):
    axis = Axis.around("", values)
    assert all(0 <= axis.fraction(value) <= 1 for value in values)
