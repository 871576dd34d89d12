"""`opendpu detect` and `Detector`, with a network that finds red squares and blue ones."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from opendpu import Context, Detector, InvalidError
from opendpu.compiler import compile_model

CFG = """[net]\nwidth=32\nheight=32\nchannels=3
[convolutional]\nfilters=7\nsize=8\nstride=8\nactivation=linear
[yolo]\nanchors=8,8\nclasses=2\nnum=1\n"""
COMPILE = "compile net.cfg --weights net.weights --calibrate pictures --names names.txt --preset tiny"
DETECT = "detect net.dpu --device model"
RED, BLUE = (255, 0, 0), (0, 0, 255)


def picture(size, box, colour):
    result = Image.new("RGB", size, (0, 128, 0))
    result.paste(colour, box)
    return result


@pytest.fixture
def opendpu(command):
    weights = np.zeros((7, 3, 8, 8))
    weights[4:] = np.array([[12, -12, 12], [12, 0, -12], [-12, 0, 12]]).reshape(3, 3, 1, 1) / 64
    values = np.float32([0, 0, 0, 0, -7, 0, 0, *weights.ravel()])
    Path("net.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + values.tobytes())
    Path("net.cfg").write_text(CFG)
    Path("names.txt").write_text("red\nblue\n")
    Path("pictures/more").mkdir(parents=True)
    picture((128, 64), (32, 32, 64, 48), RED).save("pictures/7.JPG")
    picture((64, 64), (48, 0, 64, 16), BLUE).save("pictures/more/12.bmp")
    command(f"{COMPILE} -o net.dpu")
    return command


def boxes(document):
    return [(each["image_id"], each["category_id"], each["bbox"]) for each in document["annotations"]]


def near(*box):
    return pytest.approx(box, abs=0.5)


def test_a_folder_on_the_rtl(opendpu):
    for _ in range(2):  # the second time, the copies lie in the input folder
        text = opendpu("detect net.dpu pictures -o pictures/out")
    assert text.splitlines()[::2] == ["7.JPG:", "more/12.bmp:"] and "from (48, 0) to (64, 16)" in text
    coco = COCO("pictures/out/detections.json")
    assert boxes(coco.dataset) == [(7, 1, near(32, 32, 32, 16)), (12, 2, near(48, 0, 16, 16))]
    assert coco.imgs[7] == {"id": 7, "file_name": "7.JPG", "width": 128, "height": 64}
    assert coco.cats[2]["name"] == "blue" and len(coco.loadRes(coco.dataset["annotations"]).anns) == 2
    drawn, plain = (np.asarray(Image.open(f"pictures/{name}")) for name in ("out/more/12.png", "more/12.bmp"))
    assert np.any(drawn[15, 48:] != plain[15, 48:], 1).all() and np.array_equal(drawn[20:], plain[20:])
    assert Image.open("pictures/out/7.JPG").format == "JPEG"


@pytest.mark.parametrize(
    ("resize", "box"),
    [("letterbox", (32, 0, 64, 32)), ("crop", (48, 16, 64, 32)), ("crop:0.5", (56, 24, 64, 32))],
)
def test_boxes_are_in_the_upright_pictures_pixels(opendpu, resize, box):
    opendpu(f"{COMPILE} --resize {resize} -o net.dpu")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture((128, 64), box, RED).transpose(Image.Transpose.ROTATE_90).save(
        "turned.jpg", exif=exif, quality=99
    )
    (found,) = json.loads(opendpu(f"{DETECT} turned.jpg -o out --json"))["annotations"]
    assert found["bbox"] == near(*box[:2], box[2] - box[0], box[3] - box[1])
    with Image.open("out/turned.jpg") as drawn:
        assert drawn.size == (128, 64) and not drawn.getexif()
    with Context("model") as context, Image.open("turned.jpg") as turned:
        (found,) = Detector(context.load("net.dpu")).detect(turned)
    assert (found.name, found.label, found.box) == ("red", 0, near(*box))


def test_a_resized_program_and_a_settings_file(opendpu):
    opendpu("compile net.dpu --input-shape 1,3,32,64 -o net.dpu")
    Path("net.toml").write_text("[compile]\noutput = 'net.dpu'\n[detect]\ndevice = 'model'\nmax_boxes = 1")
    assert opendpu("detect net.toml pictures/7.JPG").count("red") == 1
    found = boxes(json.loads(opendpu("detect net.toml pictures/7.JPG --max-boxes 9 --json")))
    assert sorted(box for *_, box in found) == [near(32, 32, 16, 16), near(48, 32, 16, 16)]
    assert opendpu("detect net.toml pictures/7.JPG --threshold 1") == "7.JPG: nothing\n"


def test_pictures_of_one_name_all_get_a_copy(opendpu):
    shutil.copy("pictures/more/12.bmp", "12.png")
    document = json.loads(opendpu(f"{DETECT} pictures/more 12.png -o out --json"))
    assert [image["id"] for image in document["images"]] == [1, 2]
    assert sorted(os.listdir("out")) == ["12#2.png", "12.png", "detections.json"]


def moving(index):
    return picture((128, 64), (32 * index, 16, 32 * index + 32, 32), BLUE)


def video_frames(path):
    capture = cv2.VideoCapture(path)
    return [capture.read()[1] for _ in range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))], capture.get(
        cv2.CAP_PROP_FPS
    )


def test_a_video(opendpu):
    writer = cv2.VideoWriter("my clip.AVI", cv2.VideoWriter.fourcc(*"MJPG"), 12, (128, 64))
    for index in range(4):
        writer.write(np.asarray(moving(index))[..., ::-1].copy())
    writer.release()
    document = json.loads(opendpu(f"{DETECT} 'my clip.AVI' --device model -o out --json"))
    assert boxes(document) == [(n + 1, 2, near(32 * n, 16, 32, 16)) for n in range(4)]
    assert [image["frame"] for image in document["images"]] == [0, 1, 2, 3]
    frames, fps = video_frames("out/my clip.mp4")
    assert (len(frames), fps) == (4, 12) and frames[3][24, 112].tolist() == pytest.approx(BLUE[::-1], abs=40)
    assert opendpu(f"{DETECT} 'my clip.AVI' --frames 2").count("frame") == 2


class Camera:
    """Stands in for OpenCV's. The user sends `ending` during its third frame."""

    ending = signal.SIGINT

    def __init__(self, number):
        self.number, self.count = number, 0

    def read(self):
        self.count += 1
        if self.count == 3:
            signal.raise_signal(self.ending)
        return True, np.asarray(moving(self.count % 4))[..., ::-1].copy()

    def isOpened(self):
        return self.number == 1

    def get(self, setting):
        return -1

    def set(self, *setting):
        pass

    release = set


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_ends_a_camera_and_keeps_its_results(ending, opendpu, monkeypatch, interruptible):
    with monkeypatch.context() as patch:
        patch.setattr(Camera, "ending", ending)
        patch.setattr(cv2, "VideoCapture", Camera)
        assert "camera1, frame 1:\n  blue" in opendpu(f"{DETECT} camera:1 -o out")
        assert "camera 0 cannot be opened" in opendpu(f"{DETECT} camera:0", 2)
    assert len(video_frames("out/camera1.mp4")[0]) == len(COCO("out/detections.json").anns) == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="xvfb-run, for a screen, is not installed")
def test_frames_are_shown_until_q_is_pressed(opendpu):
    script = """import sys
from PIL import ImageGrab
from opendpu.cli import main
from opendpu.detection.window import Window
def wait(self, wait=Window.wait):
    self._root.update()
    ImageGrab.grab().save("screen.png")
    self._root.focus_force()
    self._root.after(100, lambda: self._root.event_generate("q"))
    wait(self)
Window.wait = wait
sys.exit(main(sys.argv[1:]))"""
    line = ["xvfb-run", "-a", sys.executable, "-c", script, *f"{DETECT} pictures --show -o out".split()]
    subprocess.run(line, check=True, timeout=120)
    assert np.array_equal(Image.open("screen.png").crop((0, 0, 64, 64)), Image.open("out/more/12.png"))


def test_mistakes(opendpu, monkeypatch):
    Path("cut.mp4").write_bytes(bytes(100))
    Path("plain.cfg").write_text(CFG.partition("[yolo]")[0])
    opendpu("compile plain.cfg --random-weights -o plain.dpu")
    monkeypatch.delenv("DISPLAY", raising=False)
    before = Path("pictures/7.JPG").read_bytes()
    for line, message in {
        "detect plain.dpu pictures -o out": "no detection head, and none is ever guessed",
        f"{DETECT} pictures absent.jpg -o out": "absent.jpg: No such file",
        f"{DETECT} cut.mp4 -o out": "cut.mp4 cannot be read as a video",
        f"{DETECT} names.txt -o out": "names.txt is",
        f"{DETECT} pictures -o pictures": "would overwrite pictures/7.JPG",
        f"{DETECT} pictures --threshold 25 -o out": "from 0 to 1",
        f"{DETECT} pictures --frames 0 -o out": "at least 1",
        f"{DETECT} pictures --show -o out": "--show needs",
        f"{COMPILE} --head yolov5 -o out": "states its own darknet head",
        "compile net.dpu --head yolov5 -o out": "--head cannot change a program",
    }.items():
        assert message in opendpu(line, 2)
    assert not Path("out").exists() and Path("pictures/7.JPG").read_bytes() == before
    with Context("model") as context, pytest.raises(InvalidError, match="not ndarray"):
        Detector(context.load("net.dpu")).detect(np.zeros((32, 32, 3)))


def test_video_names_its_extra(opendpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.delitem(sys.modules, "opendpu.detection.video", raising=False)
    assert "pip install '.[video]'" in opendpu(f"{DETECT} camera:0", 2)
    assert "red" in opendpu(f"{DETECT} pictures -o out")


def test_a_real_ssd_finds_the_astronauts_face(data):
    program = compile_model(
        data / "onnx/version-RFB-320.onnx",
        calibration=data / "images/free",
        preprocessing={"mean": [127], "std": [128]},
        head="ssd",
    )
    with Context("model") as context:
        (face,) = Detector(context.load(program), 0.7).detect(data / "images/free/astronaut.png")
    assert face.score > 0.95 and face.box == pytest.approx((180, 62, 270, 175), abs=12)


@pytest.mark.slow
def test_yolo_fastest_finds_the_dog_the_bicycle_and_the_car_on_the_rtl(data):
    stem = data / "darknet/yolo-fastest-1.1-xl"
    program = compile_model(
        f"{stem}.cfg",
        weights=f"{stem}.weights",
        calibration=sorted((data / "images/coco/images").iterdir())[:12],
        names=(data / "darknet/coco.names").read_text().splitlines(),
    )
    with Context("sim") as context:
        found = Detector(context.load(program), 0.7).detect(data / "darknet/dog.jpg")
    # Where the float model has them.
    assert {each.name: each.box for each in found} == {
        "dog": pytest.approx((116, 188, 384, 536), abs=10),
        "bicycle": pytest.approx((115, 125, 569, 494), abs=10),
        "car": pytest.approx((445, 80, 687, 161), abs=10),
    }
