"""Turns what users pass (arrays, .npy files, pictures, folders) into frames of a model's own tensors."""

import bisect
import itertools
import os
import tokenize
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .errors import InvalidError
from .pipeline import Port, Tensors
from .steps import FLOATS

if TYPE_CHECKING:
    from PIL.Image import Image

type Source = np.ndarray | Image | str | os.PathLike[str] | Sequence[Source]
type Sources = Source | Mapping[str, Source]
# A count of samples, and what reads one of them.
Run = tuple[int, Callable[[int], np.ndarray]]


class Samples(Sequence[Tensors]):
    """The frames in `sources`, each read when it is asked for.

    An array or an .npy file is the model's own tensor, with samples along its first axis. A model
    with several inputs takes a mapping from their names. Beside pictures, one sample of a tensor serves
    every frame, as an R-CNN's picture size does.
    """

    def __init__(self, ports: Sequence[Port], sources: Sources) -> None:
        names = [port.name for port in ports]
        if not isinstance(sources, Mapping):
            if len(ports) > 1:
                raise InvalidError(f"the model has the inputs {', '.join(names)}; give each by its name")
            sources = {names[0]: sources}
        if sources.keys() != set(names):
            raise InvalidError(f"the model's inputs are {', '.join(names)}, not {', '.join(sources)}")
        self._inputs = {port.name: _Chain(_runs(port, sources[port.name])) for port in ports}
        counts = {name: chain.count for name, chain in self._inputs.items()}
        pictures = max((counts[port.name] for port in ports if port.picture), default=1)
        counts |= {port.name: pictures for port in ports if not port.picture and counts[port.name] == 1}
        if len(set(counts.values())) > 1:
            raise InvalidError(f"each input needs the same number of samples, but they have {counts}")
        self._count = counts[names[0]]
        if not self._count:
            raise InvalidError(f"there are no samples for {names[0]}")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Tensors]:
        """A sequence's own would take a reader's IndexError for its end, and drop the other frames."""
        return (self[index] for index in range(self._count))

    def __getitem__(self, index: int) -> Tensors:  # type: ignore[override]
        index = range(self._count)[index]
        return {name: chain.read(index % chain.count) for name, chain in self._inputs.items()}


class _Chain:
    """One input's samples. It keeps nothing for each, since a mapped file may hold billions."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = list(runs)
        self._starts = list(itertools.accumulate((count for count, _ in self._runs), initial=0))
        self.count = self._starts[-1]

    def read(self, index: int) -> np.ndarray:
        number = bisect.bisect(self._starts, index) - 1
        return self._runs[number][1](index - self._starts[number])


def _runs(port: Port, source: Source) -> Iterator[Run]:
    if isinstance(source, np.ndarray):
        yield _array_run(port, source, "the array")
    elif isinstance(source, list | tuple):
        for item in source:
            yield from _runs(port, item)
    elif isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy":
        yield _array_run(port, map_npy(Path(source)), str(source))
    else:
        yield _picture_run(port, source)


def map_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error  # mmap's name no file
    # The header is a Python literal, and any size in it goes to mmap as it is.
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError, RecursionError) as error:
        raise InvalidError(f"{path} is not a whole .npy file of numbers: {error}") from error


def _array_run(port: Port, array: np.ndarray, origin: str) -> Run:
    sample_shape = port.shape[1:] if port.batched else port.shape
    if array.shape == sample_shape:
        array = array[np.newaxis]
    both_float = array.dtype.kind == "f" and port.dtype in FLOATS
    typed = both_float or (array.dtype.name == port.dtype and not array.dtype.hasobject)
    if array.shape[1:] != sample_shape or not array.ndim or not typed:
        wanted = ", ".join(map(str, ("N", *sample_shape)))
        raise InvalidError(
            f"{origin} is {array.dtype} of shape {array.shape}, but {port.name} takes {port.dtype} of shape "
            f"({wanted}); an array is the model's own tensor, and gets no preprocessing"
        )

    def read(index: int) -> np.ndarray:
        sample = np.array(array[index], port.dtype).reshape(port.shape)
        if not np.isfinite(sample).all():
            raise InvalidError(f"sample {index} of {origin} holds NaN or infinity")
        return sample

    return len(array), read


def _picture_run(port: Port, source: object) -> Run:
    from . import pictures  # tensors need only NumPy

    found: Sequence[Path | Image]
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        path.stat()  # a wrong path is reported as that, whatever the model takes
        found = pictures.in_folder(path) if path.is_dir() else [path]
    elif isinstance(source, pictures.Image.Image):
        found = [source]
    else:
        raise InvalidError(f"an input is a NumPy array, a PIL image or a path, not {type(source).__name__}")
    if (target := port.picture) is None:
        raise InvalidError(
            f"{port.name} takes pictures only if the model is compiled with --mean and --std, which have no "
            "default; compile with both, or pass the model's own tensor as an .npy file"
        )

    def read(index: int) -> np.ndarray:
        picture = found[index]
        loaded = pictures.read(picture) if isinstance(picture, Path) else picture
        return pictures.to_tensor(loaded, target).astype(port.dtype, copy=False)

    return len(found), read
