"""Measures the table of docs/quantization.md: int8 against float, beside ONNX Runtime's static quantizer.

No picture that calibrates a network is among those that it is scored on.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
import resnet18
import resnet18_onnx
from onnxruntime import quantization as ort
from safetensors.numpy import load_file

from opendpu import onnx_runner, pictures, progress
from opendpu.compiler import compile_model, load_network
from opendpu.evaluation import scores
from opendpu.frontend.floats import FloatModel
from opendpu.pipeline import Pipeline, Tensors
from opendpu.runtime import trace_golden
from opendpu.samples import Samples

CLASSIFIERS = {
    "resnet18": lambda data: resnet18_onnx.build(load_file(resnet18.fetch(*resnet18.WEIGHTS))),
    "mobilenetv2": lambda data: onnx.load(data / "onnx" / "mobilenetv2_100.onnx"),
    "mobilenetv3-small": lambda data: onnx.load(data / "onnx" / "mobilenetv3_small_100.onnx"),
}
DETECTORS = {"yolo-fastest-xl": "yolo-fastest-1.1-xl"}
CALIBRATION_STEP = 10
Runner = Callable[[Tensors], Tensors]


class Feed(ort.CalibrationDataReader):
    def __init__(self, frames: Iterable[Tensors]) -> None:
        self._frames = iter(frames)

    def get_next(self) -> Tensors | None:
        return next(self._frames, None)


def on_onnxruntime(path: Path) -> Runner:
    """Without its fused int8 kernels, which saturate on processors that lack VNNI and would score lower."""
    model = onnx.load(path)
    run, names = onnx_runner.on_onnxruntime(model.SerializeToString()), [y.name for y in model.graph.output]
    return lambda frame: dict(zip(names, run(names, frame), strict=True))


def peers(model: onnx.ModelProto, calibration: Sequence[Tensors], folder: Path) -> dict[str, Runner]:
    """The float model, and ONNX Runtime's int8 forms of it: QDQ, with a scale for each output channel."""
    if model.graph.node[-1].op_type == "Softmax":  # in int8 it would only add ties
        model.graph.output[0].name = model.graph.node.pop().input[0]
    source, prepared = folder / "float.onnx", folder / "prepared.onnx"
    onnx.save(model, source)
    ort.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    runners = {"float": on_onnxruntime(source)}
    for method in (ort.CalibrationMethod.MinMax, ort.CalibrationMethod.Percentile):
        path = folder / f"{method.name}.onnx"
        ort.quantize_static(prepared, path, Feed(calibration), per_channel=True, calibrate_method=method)
        runners[f"ONNX Runtime, {method.name}"] = on_onnxruntime(path)
    return runners


def on_golden(pipeline: Pipeline) -> Runner:
    for note in pipeline.precision_notes:
        print(f"  {note}")
    print(f"  {pipeline.device_macs / pipeline.macs:.1%} of the MACs are on the device")

    def run(frame: Tensors) -> Tensors:
        values = trace_golden(pipeline, frame)
        return {port.name: values[port.name] for port in pipeline.outputs}

    return run


def classify(model: onnx.ModelProto, calibration: list[Path], scored: list[Path]) -> None:
    program = compile_model(
        model, calibration=calibration, preprocessing=resnet18.PREPROCESSING, progress=progress.show
    )
    print(f"  about {program.estimated_cycles:,} cycles on {resnet18.PRESET}")
    ports = program.pipeline.inputs
    with tempfile.TemporaryDirectory() as folder:
        runners = peers(model, list(Samples(ports, calibration)), Path(folder))
    runners["OpenDPU"] = on_golden(program.pipeline)
    answers = np.array(
        [
            [next(iter(run(frame).values())).argmax() for run in runners.values()]
            for frame in progress.show(Samples(ports, scored), "scoring")
        ]
    ).T
    truths = [int(path.name.partition("_")[0]) for path in scored]
    for name, found in zip(runners, answers, strict=True):
        differing = np.count_nonzero(found != answers[0])
        print(
            f"  {name:26} top-1 {np.mean(found == truths):6.1%}, unlike float on {differing} of {len(scored)}"
        )


def detect(stem: Path, calibration: list[Path], coco: Path) -> None:
    cfg, weights = (stem.with_name(stem.name + suffix) for suffix in (".cfg", ".weights"))
    pipeline = compile_model(cfg, weights=weights, calibration=calibration, progress=progress.show).pipeline
    network, files = load_network(cfg, weights=weights), pictures.in_folder(coco / "images")
    task = scores.task(pipeline, pipeline.heads, coco / "labels", files, len(files))
    for name, run in (("float", FloatModel(network, [])), ("OpenDPU", on_golden(pipeline))):
        frames = progress.show(Samples(pipeline.inputs, files), "scoring")
        score = task.score([task.answer(index, run(frame)) for index, frame in enumerate(frames)])
        print(f"  {name:26} mAP@0.5 {score['map50']:6.2%} on {len(files)} pictures")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of models and pictures; see docs/quantization.md")
    parser.add_argument("--only", choices=[*CLASSIFIERS, *DETECTORS], action="append", help="one network")
    arguments = parser.parse_args()
    logging.getLogger().setLevel(logging.ERROR)  # ONNX Runtime's quantizer remarks on many tensors
    photographs = pictures.in_folder(arguments.data / "images" / "imagenet")
    calibration = photographs[::CALIBRATION_STEP]
    scored = [path for path in photographs if path not in calibration]
    for name in arguments.only or [*CLASSIFIERS, *DETECTORS]:
        print(f"{name}, calibrated on {len(calibration)} pictures", flush=True)
        if name in CLASSIFIERS:
            classify(CLASSIFIERS[name](arguments.data), calibration, scored)
        else:
            detect(
                arguments.data / "darknet" / DETECTORS[name], calibration, arguments.data / "images" / "coco"
            )


if __name__ == "__main__":
    main()
