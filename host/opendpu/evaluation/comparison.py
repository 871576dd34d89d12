"""Compares a program with the model that it was compiled from."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import pictures
from ..context import Context
from ..frontend import heads
from ..frontend.floats import FloatModel, within_ranges
from ..frontend.network import Network
from ..frontend.references import References
from ..pipeline import Tensors
from ..program import Program
from ..quantize.calibration import Progress
from ..quantize.statistics import spread
from ..runtime import LoadedProgram
from ..samples import Samples
from . import layers, scores
from .divergence import Divergence, first_divergence

Paths = Sequence[str] | Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Comparison:
    """`layers` and `divergence` are from `traced_frames`; `scores`, of "float" and "device", from all."""

    frames: int
    traced_frames: int
    layers: list[layers.Likeness]
    divergence: Divergence | None
    scores: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)


def compare(
    model: str | Path,
    program: Program,
    inputs: Paths,
    context: Context,
    *,
    weights: str | Path | None = None,
    labels: str | Path | None = None,
    references: References | None = None,
    traced_frames: int = 4,
    progress: Progress = lambda frames, activity: frames,
) -> Comparison:
    pipeline = program.pipeline
    network = layers.source_of(pipeline, model, weights, references)
    samples = Samples(pipeline.inputs, inputs)
    task = None
    if labels is not None:
        found, files = pipeline.heads or heads.stated(network), _picture_files(inputs, len(samples))
        task = scores.task(pipeline, found, Path(labels), files, len(samples))
    traced = spread(samples, traced_frames)
    likenesses = layers.likenesses(network, pipeline, progress(traced, "comparing layers"))
    with context.load(program) as loaded:
        checks = (
            first_divergence(context, pipeline.graphs, loaded.trace(frame))
            for frame in progress(traced, "checking the device")
        )
        divergence = next(filter(None, checks), None)
        scored = {} if task is None else _scored(task, network, loaded, progress(samples, "scoring"))
    return Comparison(len(samples), len(traced), likenesses, divergence, scored)


def _scored(
    task: scores.Task, network: Network, loaded: LoadedProgram, frames: Iterable[Tensors]
) -> dict[str, dict[str, Any]]:
    runners: dict[str, Callable[[Tensors], Tensors]] = {
        "float": FloatModel(within_ranges(network), []),
        "device": loaded.trace,
    }
    answers: dict[str, list[Any]] = {name: [] for name in runners}
    for index, frame in enumerate(frames):
        for name, run in runners.items():
            answers[name].append(task.answer(index, run(frame)))
    scored = {name: task.score(each) for name, each in answers.items()}
    if isinstance(task, scores.Classifying):
        scored["device"]["agreement"] = float(np.mean(np.equal(answers["float"], answers["device"])))
    return scored


def _picture_files(inputs: Paths, frames: int) -> list[Path]:
    """One for each frame, or none if some frames are tensors."""
    for paths in inputs.values() if isinstance(inputs, Mapping) else [inputs]:
        files = [
            file
            for path in map(Path, paths)
            if path.suffix.lower() != ".npy"
            for file in (pictures.in_folder(path) if path.is_dir() else [path])
        ]
        if len(files) == frames:
            return files
    return []
