"""A network with LRN between its convolutions, run whole on the device through the kernel in lrn.c."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from opendpu import Config, Context
from opendpu.compiler import compile_model

NETWORK = """<ir_version: 10, opset_import: ["": 21]>
network (float[1,3,16,16] x) => (float[1,16,6,6] y) {
    c = Conv<pads=[1,1,1,1]>(x, first)
    r = Relu(c)
    n = LRN<size=5, alpha=0.5, beta=0.75>(r)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(n)
    y = Conv(p, second)
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="sim")
    device = parser.parse_args().device

    random, model = np.random.default_rng(0), onnx.parser.parse_model(NETWORK)
    for name, shape in (("first", (32, 3, 3, 3)), ("second", (16, 32, 3, 3))):
        weights = random.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    samples = random.normal(0, 1, (9, 3, 16, 16)).astype(np.float32)
    calibration, x = samples[:-1], samples[-1:]
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})

    lrn = Path(__file__).with_name("lrn.c")
    for title, kernels in (("on the host", {}), ("in lrn.c", {"LRN": lrn})):
        program = compile_model(model, Config.preset("m64w4"), calibration=calibration, kernels=kernels)
        with Context(device) as context, context.load(program) as network:
            y = network.run(x)["y"]
        decibels = 10 * np.log10(np.var(expected) / np.mean(np.square(y - expected)))
        moved = sum(
            binding.tensor.nbytes
            for job in program.executables
            for binding in (job.inputs | job.outputs).values()
        )
        cycles = f"{network.usage.cycles:,} cycles, " if network.usage.cycles else ""
        print(
            f"LRN {title}: starts: {len(program.executables)}, {moved:,} bytes to and from the host, "
            f"{cycles}{decibels:.1f} dB against onnxruntime"
        )
        if decibels < 30:
            raise SystemExit("the results are wrong")


if __name__ == "__main__":
    main()
