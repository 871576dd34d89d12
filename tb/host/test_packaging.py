"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest

from tb.onnx_models import model, random_inputs, reference

ROOT = Path(__file__).parents[2]
PACKAGES = {"opendpu": "host", "opendpu_boards": "boards", "opendpu_hdl": "hdl"}
NETWORK = model("(float[1,3,8,8] x) => (float[1,4,6,6] y)", "c = Conv(x, w)  y = Relu(c)", w=(4, 3, 3, 3))


def run(*command, folder, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files as they are now, committed or not, and with no links: Git on Windows makes none."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            assert not (ROOT / name).is_symlink()
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    settings = ("user.name=test", "user.email=test@example.com", "commit.gpgsign=false")
    run("git", "init", folder=folder)
    run("git", "add", ".", folder=folder)
    run("git", *(word for each in settings for word in ("-c", each)), "commit", "-m", "All", folder=folder)
    return folder


def assert_it_works(folder, repository):
    """Returns what runs the installed command."""

    def opendpu(line, status=0):
        return run(folder / "env/bin/opendpu", *line.split(), folder=folder, status=status)

    places = run(
        *(folder / "env/bin/python", "-c", f"for name in {[*PACKAGES]}: print(__import__(name).__path__[0])"),
        folder=folder,
    )
    for place in map(Path, places.splitlines()):
        source = repository / PACKAGES[place.name] / place.name
        files = [path.relative_to(source) for path in source.rglob("*")]
        assert place.is_relative_to(folder) and [name for name in files if not (place / name).exists()] == []
    assert f"## {opendpu('--version').split()[1]}\n" in (ROOT / "CHANGELOG.md").read_text()

    onnx.save(NETWORK, folder / "net.onnx")
    np.save(folder / "x.npy", (inputs := random_inputs(NETWORK))["x"])
    opendpu("generate --preset tiny -o ip")
    opendpu("compile net.onnx --preset tiny --calibrate x.npy -o net.dpu")
    assert "cycles" in opendpu("run net.dpu x.npy --device sim -o y.npz")
    opendpu("export net.dpu -o c")
    assert "module opendpu(" in (folder / "ip/opendpu.v").read_text()
    assert np.abs(np.load(folder / "y.npz")["y"] - reference(NETWORK, inputs)["y"]).max() < 0.05
    for path in (ROOT / "firmware/runtime").iterdir():
        assert (folder / "c" / path.name).read_bytes() == path.read_bytes()
    return opendpu


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_installs_beside_the_dependencies_that_are_here(origin, repository, tmp_path):
    venv.create(tmp_path / "env")
    # A folder that a .pth file adds has its own .pth files ignored, and so the checkout stays out of sight.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    requirement = f"git+{repository.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, folder=repository)
        (requirement,) = tmp_path.glob("*.whl")
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile")
    run(tmp_path / "env/bin/python", "-m", "pip", "install", *options, requirement, folder=tmp_path)
    assert_it_works(tmp_path, repository)


@pytest.mark.slow
def test_its_own_dependencies_are_enough_and_the_rest_are_named(repository, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    requirement = ("-c", ROOT / "constraints.txt", "--no-compile", f"git+{repository.as_uri()}")
    run(tmp_path / "env/bin/pip", "install", *requirement, folder=tmp_path)
    opendpu = assert_it_works(tmp_path, repository)
    (tmp_path / "net.cfg").write_text(
        "[net]\nwidth=8\nheight=8\nchannels=3\n[convolutional]\nfilters=6\nsize=1\n[yolo]\nanchors=1,1\nclasses=1"
    )
    opendpu("compile net.cfg --random-weights -o yolo.dpu")
    for line, extra in {
        "detect yolo.dpu camera:0 --device model": "video",
        "build --board ulx3s-85f -o board": "boards",
        "emulate --board ulx3s-85f": "boards",
    }.items():
        assert f"pip install '.[{extra}]'" in opendpu(line, status=2)
