"""The compiler's driver: from a model to a program."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import onnx
from numpy.typing import ArrayLike

from opendpu_hdl.config import DEFAULT_PRESET, Config

from . import class_names
from .errors import InvalidError
from .frontend import channels_first, heads, layers, picture_inputs, qdq, rewrites, transposed, untrained
from .frontend.ingest import ingest
from .frontend.network import Network
from .frontend.references import References
from .importers import import_model, onnx_file
from .input_shapes import InputShapes
from .kernels.operators import Kernels, Registrations
from .lowering import kernels as lowering_kernels
from .lowering import operators
from .lowering.lower import lower
from .pipeline import Pipeline
from .program import Program
from .program_check import check_pipeline
from .quantize import calibration as calibrating
from .quantize import noise, precision
from .quantize.calibration import Progress
from .samples import Samples, Sources

log = logging.getLogger(__name__)


def compile_model(
    model: str | Path | onnx.ModelProto,
    config: Config | None = None,
    *,
    calibration: Sources | None = None,
    weights: str | Path | None = None,
    random_weights: bool = False,
    input_shapes: InputShapes | None = None,
    preprocessing: picture_inputs.Settings | None = None,
    names: Sequence[str] = (),
    head: str | None = None,
    anchors: ArrayLike | None = None,
    kernels: Registrations | None = None,
    progress: Progress = lambda frames, activity: frames,
) -> Program:
    """Compile a model file, or an ONNX model in memory, for `config` or the default preset.

    A Caffe prototxt or a Darknet cfg needs its `weights` file, or `random_weights`.
    A float model needs `calibration`: typical inputs, in any form that a loaded program's `run` takes.
    Without `preprocessing` only tensors are accepted, both here and when the program runs.
    A detector needs the kind of its `head` unless its file states that, and raw outputs their `anchors`.
    With `random_weights` the program is for timing only: it is calibrated on noise, and not checked.
    `kernels` has a C file, a string of C or an `OperatorKernel` for each operator that the cluster is to run.
    """
    config = config or Config.preset(DEFAULT_PRESET)
    registered = Kernels.of(kernels, config)
    references = {operator: each.reference for operator, each in registered.by_operator.items()}
    network = load_network(model, input_shapes, weights, random_weights, references)
    lowering_kernels.check_registered(network, registered)
    network.kernels = registered.built()
    picture_inputs.attach(network, preprocessing)
    found = heads.find(network, head, anchors, len(names))
    if names and found:  # before the long work
        class_names.for_heads(names, found)
    pipeline = (
        _for_timing(network, calibration) if random_weights else quantize(network, calibration, progress)
    )
    lowering_kernels.check_used(network, pipeline)
    pipeline = dataclasses.replace(pipeline, heads=found)
    if names:
        pipeline = class_names.attach(pipeline, names)
    check_pipeline(pipeline)
    return Program.scheduled(pipeline, config)


def load_network(
    model: str | Path | onnx.ModelProto,
    input_shapes: InputShapes | None = None,
    weights: str | Path | None = None,
    random_weights: bool = False,
    references: References | None = None,
) -> Network:
    """The model as a float network in standard form, with any scales that it came with."""
    if not isinstance(model, onnx.ModelProto):
        network = ingest(import_model(model, weights, random_weights, input_shapes), input_shapes, references)
    elif weights is None:
        network = ingest(onnx_file.checked(model, "the model"), input_shapes, references)
    else:
        raise InvalidError("an ONNX model holds its own weights")
    qdq.absorb(network)
    if random_weights:
        untrained.randomize(network)
    channels_first.sink_transposes(network)
    rewrites.standardize(network)
    rewrites.fold_channel_scales(network)
    transposed.expand(network)
    return network


def _for_timing(network: Network, calibration: Sources | None) -> Pipeline:
    grouped = layers.group(network)
    operators.check(network, grouped)
    frames = [noise.frame(network)] if calibration is None else Samples(network.inputs, calibration)
    calibrating.span(network, grouped, frames)
    return dataclasses.replace(lower(network, grouped).pipeline, timing_only=True)


def quantize(network: Network, calibration: Sources | None, progress: Progress) -> Pipeline:
    grouped = layers.group(network)
    operators.check(network, grouped)
    unscaled = calibrating.unscaled(network, grouped)
    if unscaled and calibration is not None:
        samples = Samples(network.inputs, calibration)
        calibrating.check_varied([port for port in network.inputs if port.name in unscaled], samples)
        return precision.faithful_pipeline(network, samples, progress)
    if unscaled and not network.quantization:
        raise InvalidError(
            f"{unscaled[0]} is float, so the model needs calibration; "
            "pass typical inputs with --calibrate, as a folder of pictures or an .npy file"
        )
    if calibration is not None and network.quantization:
        log.warning("the model is already quantized and keeps its scales; the calibration data is not used")
    return precision.with_probes(lower(network, grouped), gains={})
