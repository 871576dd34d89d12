"""Pictures on their way into a model."""

import numpy as np
import pytest
from PIL import Image

from opendpu import InvalidError, class_names, pictures
from opendpu.compiler import compile_model
from opendpu.pipeline import PictureInput, Port, Preprocessing
from opendpu.samples import Samples
from tb.onnx_models import classifier, model, random_inputs

PIXELS = np.random.RandomState(0).randint(0, 256, (8, 8, 3)).astype(np.uint8)


def prepared(pixels, shape, **settings):
    picture = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    return pictures.to_tensor(picture, PictureInput(shape, Preprocessing((0,), (1,), **settings), ()))


def test_mean_and_std_are_in_the_models_channel_order():
    settings = Preprocessing((10, 20, 30), (1, 2, 4), bgr=True)
    program = compile_model(classifier(), calibration=random_inputs(classifier()), preprocessing=settings)
    (frame,) = Samples(program.pipeline.inputs, Image.fromarray(PIXELS))
    red, green, blue = PIXELS.astype(np.float32).transpose(2, 0, 1)
    assert np.array_equal(frame["x"], [[blue - 10, (green - 20) / 2, (red - 30) / 4]])


@pytest.mark.parametrize(("kind", "zero_point"), [("int8", -128), ("uint8", 0)])
def test_a_quantized_channels_last_input(kind, zero_point):
    source = model(
        f"({kind}[1,8,8,3] x) => (float[?,?,?,?] y)",
        "d = DequantizeLinear(x, s, z)  t = Transpose<perm=[0,3,1,2]>(d)  y = GlobalMaxPool(t)",
        s=1 / 255,
        z=np.array(zero_point, kind),
    )
    program = compile_model(source, preprocessing=Preprocessing((0,), (255,)))
    (frame,) = Samples(program.pipeline.inputs, Image.fromarray(PIXELS))
    assert frame["x"].dtype == kind and np.array_equal(frame["x"], [PIXELS.astype(int) + zero_point])


def test_resizing():
    wide = PIXELS[:4]
    assert np.array_equal(prepared(wide, (4, 4, 3), resize="crop"), wide[:, 2:6])
    assert np.array_equal(prepared(wide, (2, 2, 3), resize="crop", crop_fraction=0.5), wide[1:3, 3:5])
    boxed = np.pad(wide, ((2, 2), (0, 0), (0, 0)), constant_values=128)
    assert np.array_equal(prepared(wide, (8, 8, 3), resize="letterbox"), boxed)
    assert np.array_equal(prepared(wide[:1], (5, 8, 3)), wide[:1].repeat(5, 0))


def test_kinds_of_picture(tmp_path):
    def through_file(picture, **options):
        picture.save(tmp_path / "p.png", **options)
        return prepared(pictures.read(tmp_path / "p.png"), (8, 8, 3))

    grey = PIXELS[..., :1].repeat(3, 2)
    assert np.array_equal(through_file(Image.fromarray(PIXELS[..., 0])), grey)
    assert np.array_equal(through_file(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)), grey)
    assert np.array_equal(through_file(Image.fromarray(PIXELS).convert("RGBA")), PIXELS)
    turned = Image.Exif()
    turned[0x0112] = 6
    assert np.array_equal(through_file(Image.fromarray(PIXELS), exif=turned), np.rot90(PIXELS, -1))
    assert np.array_equal(prepared(grey, (8, 8, 1)), grey[..., :1])


@pytest.mark.parametrize("suffix", ["PNG", "Tiff", "pgm"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, suffix):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / f"p.{suffix}")
    (path,) = pictures.in_folder(tmp_path)
    assert np.array_equal(prepared(pictures.read(path), (8, 8, 1)), PIXELS[..., :1])


@pytest.mark.parametrize("suffix", ["JPG", "png", "tif", "webp"])
@pytest.mark.parametrize(("tag", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_a_picture_is_turned_once(tmp_path, suffix, tag, turns):
    picture, exif = Image.fromarray(PIXELS[:4]), Image.Exif()
    picture.save(tmp_path / f"plain.{suffix}")
    exif[0x0112] = tag
    picture.save(tmp_path / f"turned.{suffix}", exif=exif)
    expected = np.rot90(np.asarray(pictures.read(tmp_path / f"plain.{suffix}")), turns)
    assert np.array_equal(prepared(pictures.read(tmp_path / f"turned.{suffix}"), expected.shape), expected)


@pytest.mark.parametrize(("mode", "suffix"), [("P", "gif"), ("LA", "png"), ("CMYK", "tif"), ("1", "bmp")])
def test_other_colour_modes(tmp_path, mode, suffix):
    board = (np.indices((8, 8, 3))[:2].sum(0) % 2 * 255).astype(np.uint8)
    Image.fromarray(board).convert(mode).save(tmp_path / f"p.{suffix}")
    assert np.array_equal(prepared(pictures.read(tmp_path / f"p.{suffix}"), (8, 8, 3)), board)


@pytest.mark.parametrize(("mean", "std", "warns"), [(0, 255, False), (0, 1, True), (128, 128, True)])
def test_a_mean_and_std_that_miss_a_quantized_inputs_range(mean, std, warns, caplog):
    body = "d = DequantizeLinear(x, s)  y = GlobalMaxPool(d)"
    source = model("(uint8[1,3,8,8] x) => (float[?,?,?,?] y)", body, s=1 / 255)
    compile_model(source, preprocessing=Preprocessing((mean,), (std,)))
    assert ("check --mean and --std" in caplog.text) == warns


def test_one_tensor_serves_every_picture():
    target = PictureInput((8, 8, 3), Preprocessing((0,), (1,)), ())
    ports = [Port("x", (8, 8, 3), "float16", target), Port("size", (1, 2), "float32")]
    frames = Samples(ports, {"x": [Image.fromarray(PIXELS)] * 3, "size": np.float32([[8, 8]])})
    assert [frame["size"].tolist() for frame in frames] == [[[8, 8]]] * 3
    assert frames[0]["x"].dtype == np.float16


def test_a_folder_as_users_have_it(tmp_path):
    for name in ("b.JPG", "a b.png", "cats/c.jpeg", "._b.JPG", ".cache/d.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in pictures.in_folder(tmp_path)] == ["a b.png", "b.JPG", "c.jpeg"]


def test_a_broken_picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "p.png")
    (tmp_path / "p.png").write_bytes((tmp_path / "p.png").read_bytes()[:100])
    with pytest.raises(InvalidError, match=r"p\.png cannot be read"):
        pictures.read(tmp_path / "p.png")


@pytest.mark.parametrize("kind", ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"])
def test_each_decoders_failure_is_explained(kind, tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "p", kind)
    content, refused = path.read_bytes(), 0
    for at in range(0, min(len(content), 400), 7):
        path.write_bytes(content[:at] + bytes(2) + content[at + 2 :])
        try:
            pictures.read(path)
        except InvalidError:
            refused += 1
    assert refused


def test_postscript_is_not_run(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "p.png", "EPS")
    with pytest.raises(InvalidError, match="PostScript is a program"):
        pictures.read(tmp_path / "p.png")


def test_blank_pictures_do_not_calibrate():
    with pytest.raises(InvalidError, match="is constant"):
        compile_model(
            classifier(), calibration=Image.new("RGB", (9, 9)), preprocessing=Preprocessing((1, 2, 3), (1,))
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_names_as_editors_save_them(tmp_path, encoding, newline):
    (tmp_path / "names").write_text("tabby\xa0cat \ncafé\n\n", encoding, newline=newline)
    assert class_names.read(tmp_path / "names") == ("tabby cat", "café")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat\ndog".encode("utf-16"), "save it as UTF-8"),
        ("cat\ndog".encode("utf-16-le"), "line 1 has a control character"),
        ("café".encode("latin-1"), "save it as UTF-8"),
        (b"cat\n \ndog", "line 2 is empty"),
        (b"\n\n", "holds no names"),
    ],
)
def test_names_that_could_be_misread_are_refused(tmp_path, content, message):
    (tmp_path / "names").write_bytes(content)
    with pytest.raises(InvalidError, match=message):
        class_names.read(tmp_path / "names")
