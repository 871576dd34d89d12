"""Judges a compiled network by onnxruntime, one node at a time.

Each node is given the compiled network's own values of its inputs. So errors do not add up along the way,
and the tolerance is that of one layer's rounding, however deep the network is.
"""

import numpy as np

from opendpu.compiler import load_network
from opendpu.frontend.floats import FloatModel
from opendpu.steps import apply
from opendpu.tracing import Tracer

from .draft import Grid

# Half a step for rounding, a quarter for the rounding before it in TFLite's recipe, and float32's own error.
STEPS = 0.5 + 0.25 + 0.01
# The quantizer rounds a float model's weights too, and moves them and the biases to make up for it. That has
# no bound for each value, so the error's RMS is held to this part of the range. Noise would be at a quarter.
FLOAT_SHARE = 0.02


def check_import(draft, model, outputs):
    """A float model, as the front end has rewritten it, computes what its source does."""
    results = FloatModel(load_network(model), outputs)(draft.frame)
    size = max(np.abs(value).max() for value in draft.values.values())
    for name in outputs:
        np.testing.assert_allclose(
            results[name], draft.values[name], 0, 1e-4 * size, err_msg=name, strict=True
        )


def check_layers(draft, pipeline, results):
    """`results` are the pipeline's outputs. Gives the largest error, as a part of its tolerance."""
    probed = Tracer(pipeline, pipeline.probes)(draft.frame)
    if draft.quantized:
        # The compiler may round the result of a DequantizeLinear again at once, for the node that reads it.
        probed = {name: probed[f"{name}_levels"] for name in draft.grids if f"{name}_levels" in probed}
    ours = probed | results
    known, slack, worst = ours | draft.frame, {}, 0.0
    for step in draft.steps:
        for name, expected in step(known).items():
            # A layer with no tensor of its own in the pipeline is judged with the one that it is part of.
            slack[name] = _slack(draft, step, known, pipeline) + sum(
                slack.get(each, 0) for each in step.inputs
            )
            if name not in ours:
                known[name] = expected
                continue
            assert ours[name].shape == expected.shape, f"{name} is {ours[name].shape}, not {expected.shape}"
            if draft.quantized:
                grid = draft.grids[name]
                error = np.abs(ours[name] - np.clip(expected, grid.low, grid.high)).max()
                tolerance = STEPS * grid.step + slack.pop(name)
            else:
                grid = _grid(pipeline, name)
                error = np.sqrt(np.square(ours[name] - np.clip(expected, grid.low, grid.high)).mean())
                tolerance = FLOAT_SHARE * max(slack.pop(name), _span(expected))
            assert error <= tolerance, f"{name} is {error:.4g} from onnxruntime's, and may be {tolerance:.4g}"
            worst = max(worst, error / tolerance)
    return worst


def _slack(draft, step, known, pipeline):
    if not draft.quantized:
        # An input may be all zero in this frame, and the bias makes up for errors over its whole range.
        return max(_span(known[name]) if known[name].any() else _step(pipeline, name) for name in step.inputs)
    # These round an average, or the bounds of a clamp, at their input's scale before they rescale it.
    return draft.grids[step.inputs[0]].step / 2 if step.operator in ("AveragePool", "MaxPool") else 0


def _span(value):
    return max(value.max(), 0) - min(value.min(), 0) + 1e-6


def _step(pipeline, name):
    """The span that allows an error of one of the tensor's levels, if it has levels."""
    probed = any(each.output == name for each in pipeline.probes)
    step = np.max(_grid(pipeline, name).step) if probed else np.inf
    return step / FLOAT_SHARE if np.isfinite(step) else _span(np.zeros(1))


def _grid(pipeline, name):
    """The values that the quantizer lets a tensor have, or any if it left it in float or int32."""
    (probe,) = (each for each in pipeline.probes if each.output == name)
    for graph in pipeline.graphs:
        if (tensor := graph.tensors.get(probe.input)) and tensor.dtype == "int8":
            return Grid(*(apply(probe.steps, np.full(tensor.shape, end, np.int8)) for end in (-128, 127)))
    return Grid(-np.inf, np.inf)
