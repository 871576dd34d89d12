"""Frames from video files and cameras, and to video files, through OpenCV."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from .. import extras
from ..errors import DeviceError, InvalidError
from ..files import replacing

# A file that cannot be opened gets one message, ours. OpenCV reads these as it loads.
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
with extras.needed("video"):
    import cv2

USUAL_FPS = 25.0
# A container's count of frames may be an estimate from its duration.
COUNT_SLACK = 0.9
log = logging.getLogger(__name__)


class Video:
    """A file, or a camera by its number. `frames` is the count that a file states, or 0."""

    def __init__(self, source: Path | int) -> None:
        self._source = source
        if isinstance(source, Path):
            # An absolute path is never taken for a URL.
            self._capture = cv2.VideoCapture(str(source.absolute()), cv2.CAP_FFMPEG)
            self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            failure = f"{source} cannot be read as a video"
        else:
            self._capture = cv2.VideoCapture(source)
            # Frames would grow old in the driver's queue while the device works.
            self._capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
            failure = f"camera {source} cannot be opened; check that it is connected, and not in use"
        if not self._capture.isOpened():
            raise InvalidError(failure)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = rate if 0 < rate < 1000 else USUAL_FPS
        self.frames = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[Image.Image]:
        count = 0
        while (result := self._capture.read())[0]:
            count += 1
            yield Image.fromarray(cv2.cvtColor(result[1], cv2.COLOR_BGR2RGB))
        if not isinstance(self._source, Path):
            log.warning(f"camera {self._source} stopped after {count} frames")
        elif not count:
            raise InvalidError(f"{self._source} holds no frame that can be decoded")
        elif count < COUNT_SLACK * self.frames:
            log.warning(f"{self._source} states {self.frames} frames, but only {count} can be decoded")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._capture.release()


@contextlib.contextmanager
def recording(path: Path, fps: float, size: tuple[int, int]) -> Iterator[Callable[[Image.Image], None]]:
    """Takes RGB frames for an .mp4 file, which appears once it is whole."""
    with replacing(path) as partial:
        writer = cv2.VideoWriter(str(partial), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), fps, size)
        if not writer.isOpened():
            raise DeviceError(f"{path} cannot be written as a video of {size[0]}x{size[1]}")
        try:
            # OpenCV would drop a frame of another size without a word.
            yield lambda frame: writer.write(cv2.cvtColor(np.asarray(frame.resize(size)), cv2.COLOR_RGB2BGR))
        finally:
            writer.release()
