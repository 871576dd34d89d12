"""Reads pictures and turns them into a model's input."""

import struct
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from . import limits
from .errors import InvalidError
from .pipeline import PictureInput, Preprocessing
from .steps import apply
from .waiting import Lock

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
LETTERBOX_GREY = 128
# All threads share the warnings' filters.
_OPENING = Lock()


def in_folder(folder: Path) -> list[Path]:
    """The pictures in a folder and those below it, sorted. Hidden files and folders are left out."""
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not found:
        raise InvalidError(f"{folder} holds no pictures ({', '.join(SUFFIXES)})")
    return found


def read(path: Path) -> Image.Image:
    with path.open("rb") as file:
        try:
            picture = _open(file)
            limits.check_picture(path, *picture.size)
            ImageOps.exif_transpose(picture, in_place=True)
            return picture
        except InvalidError:
            raise
        except Image.DecompressionBombError as error:
            raise InvalidError(
                f"{path} is past the limit of {limits.PICTURE_PIXELS:,} pixels, so scale it down"
            ) from error
        except Image.UnidentifiedImageError as error:
            raise InvalidError(f"{path} is neither a picture nor an .npy file") from error
        # Each of Pillow's decoders has its own way to say that a file is damaged.
        except (
            OSError,
            ValueError,
            SyntaxError,
            RuntimeError,
            TypeError,
            LookupError,
            EOFError,
            struct.error,
        ) as error:
            raise InvalidError(f"{path} cannot be read as a picture: {error}") from error


def _open(file: BinaryIO) -> Image.Image:
    """Reads only the header. Pillow would warn of sizes that are within the limit."""
    with _OPENING, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        picture = Image.open(file)
    if picture.format == "EPS":
        raise ValueError("PostScript is a program, which Pillow would have Ghostscript run")
    return picture


def to_tensor(picture: Image.Image, target: PictureInput) -> np.ndarray:
    """The source model's own tensor for a picture."""
    height, width, channels = target.shape
    settings = target.preprocessing
    picture, mode = upright(picture), "RGB" if channels == 3 else "L"
    converted = picture if picture.mode == mode else picture.convert(mode)
    pixels = np.asarray(_resize(converted, width, height, settings), np.float32).reshape(target.shape)
    if settings.bgr:
        pixels = pixels[..., ::-1]
    normalized = (pixels - np.array(settings.mean, np.float32)) / np.array(settings.std, np.float32)
    return apply(target.steps, normalized)


def upright(picture: Image.Image) -> Image.Image:
    """Turned as its EXIF tag says, and with 8 bits a channel."""
    if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    return _eight_bit(picture)


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit grey at 255."""
    if picture.mode == "F":
        raise InvalidError("a picture of floating-point pixels has no fixed range; pass it as a tensor")
    if not picture.mode.startswith("I"):
        return picture
    levels = np.rint(np.arange(1 << 16) / 257).astype(np.uint8)
    return Image.fromarray(levels[np.asarray(picture).clip(0, 65535)])


def shown_box(size: tuple[int, int], target: PictureInput) -> tuple[float, ...]:
    """The input's left, top, right and bottom edges, as fractions of a picture of this (width, height)."""
    (height, width, _), settings = target.shape, target.preprocessing
    if settings.resize == "letterbox":
        (across, down), (left, top) = _letterbox(size, width, height)
        return -left / across, -top / down, (width - left) / across, (height - top) / down
    if settings.resize == "crop":
        box = _crop(size, width, height, settings.crop_fraction)
        return tuple(edge / whole for edge, whole in zip(box, size * 2, strict=True))
    return 0, 0, 1, 1


def _letterbox(size: tuple[int, int], width: int, height: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The picture's size on the canvas, and its top left corner."""
    zoom = min(width / size[0], height / size[1])
    across, down = (max(1, round(side * zoom)) for side in size)
    return (across, down), ((width - across) // 2, (height - down) // 2)


def _crop(size: tuple[int, int], width: int, height: int, part: float) -> tuple[float, float, float, float]:
    zoom = min(size[0] / width, size[1] / height) * part
    left, top = max(0, (size[0] - width * zoom) / 2), max(0, (size[1] - height * zoom) / 2)
    return left, top, size[0] - left, size[1] - top


def _resize(picture: Image.Image, width: int, height: int, settings: Preprocessing) -> Image.Image:
    method = Image.Resampling.BILINEAR
    if settings.resize == "letterbox":
        size, corner = _letterbox(picture.size, width, height)
        canvas = Image.new("L", (width, height), LETTERBOX_GREY).convert(picture.mode)
        canvas.paste(picture.resize(size, method), corner)
        return canvas
    if settings.resize == "crop":
        box = _crop(picture.size, width, height, settings.crop_fraction)
        return picture.resize((width, height), method, box)
    return picture.resize((width, height), method)
