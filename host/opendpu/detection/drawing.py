"""Draws boxes and their names on a picture."""

import functools
from collections.abc import Sequence

from PIL import Image, ImageColor, ImageDraw, ImageFont

from .detector import Detection

# Degrees of hue from one class to the next, so that no two neighbours look alike.
GOLDEN_ANGLE = 137.508
_font = functools.cache(ImageFont.load_default)


def annotated(picture: Image.Image, objects: Sequence[Detection]) -> Image.Image:
    """An RGB copy, with the best boxes on top."""
    result = picture.convert("RGB")
    result.info = {}  # a colour profile may be for another mode
    line = max(1, round(sum(result.size) / 500))
    draw, font = ImageDraw.Draw(result), _font(max(11, 6 * line))
    for each in reversed(objects):
        colour = ImageColor.getrgb(f"hsv({each.label * GOLDEN_ANGLE % 360:.0f},65%,100%)")
        left, top, right, bottom = map(round, each.box)
        draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=colour, width=line)
        text = f"{each.name} {each.score:.2f}"
        _, _, width, height = (round(edge) + 2 * line for edge in font.getbbox(text))
        left, top = max(0, min(left, result.width - width)), max(0, top - height)
        draw.rectangle((left, top, left + width, top + height), fill=colour)
        draw.text((left + line, top), text, "black", font)
    return result
