"""Small models that need kernels."""

from pathlib import Path

import numpy as np
import onnx

from opendpu import Config, OperatorKernel
from opendpu.compiler import compile_model
from tb import onnx_models

CLUSTER = Config.preset("m64w4")
LRN = Path(__file__).parents[2] / "examples/lrn.c"
OPERATORS = Path(__file__).with_name("operators.c")
WEIGHTS = np.float32([1, -2, 0.5, 3]).reshape(4, 1, 1)
BLEND_FUNCTION = """<domain: "my", opset_import: ["": 21]>
    Blend <factors, mode, times: int = 2> (a, unused, b, weights) => (y) {
        f = Constant<value_floats: floats = @factors>()  one = Constant<value_int = 1>()  g = Gather(f, one)
        t = Constant<value_int: int = @times>()  u = Cast<to = 1>(t)  h = Mul(g, u)
        p = Mul(a, weights)  q = Mul(b, h)  y = Add(p, q)
    }"""


def blend(a, unused, b, weights, factors, times=1, mode=""):
    assert unused is None
    return a * weights + b * factors[1] * times


BLEND = {"Blend": OperatorKernel(OPERATORS, reference=blend)}


def normalized():
    """Two LRN nodes, and a tensor that passes both."""
    return onnx_models.model(
        "(float[1,3,6,5] x) => (float[1,4,6,5] y)",
        """c = Conv<pads=[1,1,1,1]>(x, w)  r = Relu(c)  n = LRN<size=5, alpha=0.5>(r)  d = Conv(n, v)
        m = LRN<size=3, alpha=2.0, beta=0.5, bias=2.0>(d)  s = Add(m, r)  y = Conv(s, u)""",
        w=(9, 3, 3, 3),
        v=(9, 9, 1, 1),
        u=(4, 9, 1, 1),
    )


def blended(attributes="", function=False):
    source = onnx_models.model(
        "(float[1,4,3,5] x) => (float[1,4,3,5] y)",
        f"""c = Conv(x, w)  [mix] b = my.Blend<factors=[9.0, -0.5]{attributes}>(x, , c, weights)
        y = Conv(b, w)""",
        w=(4, 4, 1, 1),
        weights=WEIGHTS,
    )
    source.opset_import.add(domain="my", version=1)
    if function:
        source.functions.append(onnx.parser.parse_function(BLEND_FUNCTION))
    return source


def compiled(source, kernels, config=CLUSTER):
    inputs = onnx_models.random_inputs(source, 4)
    return compile_model(source, config, calibration=inputs, kernels=kernels), inputs


def first_frame(inputs):
    return {name: x[:1] for name, x in inputs.items()}
