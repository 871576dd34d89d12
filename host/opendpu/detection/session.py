"""Takes sources through a detector, to the screen, a folder or both."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from ..files import replacing
from .detector import Detection, Detector
from .drawing import annotated
from .sources import Source

if TYPE_CHECKING:
    from .window import Window

JPEG_QUALITY = 90
# Takes a source, the frame's place if that is a video, the picture's size and its objects.
Report = Callable[[Source, int | None, tuple[int, int], list[Detection]], None]


class Session:
    """`frames` limits those of each video."""

    def __init__(
        self,
        detector: Detector,
        report: Report,
        folder: Path | None,
        window: Window | None,
        frames: int | None,
    ) -> None:
        self._detector, self._report, self._folder = detector, report, folder
        self._window, self._frames = window, frames

    def run(self, sources: Mapping[str, Source]) -> None:
        """`sources` are by the names of their annotated copies."""
        for is_video, group in itertools.groupby(sources.items(), lambda item: item[1].is_video):
            if is_video:
                for name, source in group:
                    self._video(name, source)
            else:
                self._pictures(dict(group))

    def _pictures(self, sources: Mapping[str, Source]) -> None:
        results = self._detector.stream(
            self._until_closed(Path(str(each.origin)) for each in sources.values())
        )
        for (picture, objects), (name, source) in zip(results, sources.items(), strict=False):
            self._report(source, None, picture.size, objects)
            if (drawn := self._drawn(picture, objects)) and self._folder:
                with replacing(self._path(name)) as partial:
                    drawn.save(partial, quality=JPEG_QUALITY, compress_level=1)

    def _video(self, name: str, source: Source) -> None:
        from .video import Video, recording

        with contextlib.ExitStack() as stack:
            video, record = stack.enter_context(Video(source.origin)), None
            frames: Iterable[Image.Image] = itertools.islice(video, self._frames)
            if isinstance(source.origin, int):
                interrupted = stack.enter_context(_interruption())
                frames = itertools.takewhile(lambda _: not interrupted.is_set(), frames)
            for index, (picture, objects) in enumerate(self._detector.stream(self._until_closed(frames))):
                self._report(source, index, picture.size, objects)
                if (drawn := self._drawn(picture, objects)) and self._folder:
                    record = record or stack.enter_context(recording(self._path(name), video.fps, drawn.size))
                    record(drawn)

    def _until_closed(self, frames: Iterable[Image.Image | Path]) -> Iterator[Image.Image | Path]:
        return itertools.takewhile(lambda _: not (self._window and self._window.closed), frames)

    def _drawn(self, picture: Image.Image, objects: list[Detection]) -> Image.Image | None:
        if not (self._folder or self._window):
            return None
        drawn = annotated(picture, objects)
        if self._window:
            self._window.show(drawn)
        return drawn

    def _path(self, name: str) -> Path:
        assert self._folder
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


@contextlib.contextmanager
def _interruption() -> Iterator[threading.Event]:
    """Ctrl-C or `kill` is how a camera ends, so the first one lets its results be written."""
    event = threading.Event()
    with contextlib.ExitStack() as handlers:

        def note(*details: object) -> None:
            event.set()
            handlers.close()

        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.callback(signal.signal, number, signal.signal(number, note))
        yield event
