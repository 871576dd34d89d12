"""One case: a network, a configuration and a bus, all from one seed."""

import functools
import random
import traceback

import numpy as np

from opendpu import Context
from opendpu.compiler import compile_model
from opendpu.runtime import trace_golden
from tb.configs import CONFIGS

from . import networks, reference

# `m256` is the slowest to simulate.
SHARES = {"tiny": 4, "m32": 2, "blocks": 3, "m256": 1}
CALIBRATION_FRAMES = 4


class Case:
    def __init__(self, seed, config_name=None):
        self.seed, draw = seed, random.Random(seed)
        (drawn,) = draw.choices(list(SHARES), SHARES.values())
        self.config_name = config_name or drawn
        self.stalls = draw.choice([0, 0.05, 0.3, draw.uniform(0, 0.8)])
        self.draft, self.outputs = networks.network(seed)
        self.model = self.draft.model(self.outputs)

    @functools.cached_property
    def program(self):
        draft, calibration = self.draft, None
        if not draft.quantized:
            calibration = {
                name: [x, *(x + draft.noise(*x.shape) / 2 for _ in range(CALIBRATION_FRAMES - 1))]
                for name, x in draft.frame.items()
            }
        return compile_model(self.model, CONFIGS[self.config_name], calibration=calibration)

    @functools.cached_property
    def golden(self):
        return trace_golden(self.program.pipeline, self.draft.frame)

    @property
    def on_device(self):
        """The operator of each node that the device computes, or that is a view of what it computes."""
        pipeline, steps = self.program.pipeline, self.draft.steps
        results = {op.output for graph in pipeline.graphs for op in graph.ops}
        held = {probe.output: probe.input in results for probe in pipeline.probes}
        for step in reversed(steps):
            for name in step.inputs:  # one with no tensor of its own is part of its reader
                held.setdefault(name, held[step.outputs[0]])
        on_cpu = {layer.name for layer in pipeline.cpu_layers}
        return [step.operator for step in steps if held[step.outputs[0]] and step.outputs[0] not in on_cpu]

    def check_with_onnxruntime(self):
        """Gives the largest error, as a part of its tolerance."""
        if not self.draft.quantized:
            reference.check_import(self.draft, self.model, self.outputs)
        results = {name: self.golden[name] for name in self.outputs}
        return reference.check_layers(self.draft, self.program.pipeline, results)

    def check_on(self, device):
        """Every tensor that the device hands back. It is opened anew, so no other case leaves a trace."""
        options = {"stalls": self.stalls, "seed": self.seed} if device == "sim" else {}
        with Context(device, self.program.config, **options) as context, context.load(self.program) as loaded:
            values = loaded.trace(self.draft.frame)
        for name, expected in self.golden.items():
            np.testing.assert_array_equal(values[name], expected, f"{name} on {device}", strict=True)

    def check(self):
        self.check_on("model")
        self.check_on("sim")
        return self.check_with_onnxruntime()


def run(seed):
    """What a case covered, its operators on the device, and its error from onnxruntime; or None."""
    try:
        case = Case(seed)
        error = case.check()
    except Exception:
        print(f"Seed {seed} fails:\n{traceback.format_exc()}", flush=True)
        return None
    covered = {
        f"on {case.config_name}": 1,
        "with stalls": int(case.stalls > 0),
        "in float": int(not case.draft.quantized),
        "nodes": len(case.draft.steps),
        "nodes on the device": len(case.on_device),
    }
    return covered, case.on_device, error
