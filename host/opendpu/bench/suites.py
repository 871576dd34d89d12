"""What a name on the command line stands for: a suite, a built-in network or a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opendpu_hdl.config import DEFAULT_PRESET, PRESETS, Config

from ..compiler import compile_model
from ..errors import InvalidError, NotSupportedError
from ..importers.tflite_file import is_tflite
from ..input_shapes import InputShapes
from ..pipeline import DeviceStage, Pipeline
from ..program import Program, is_program
from .networks import STAGES
from .peers import PEERS, Peer, run_vela
from .roofline import useful_macs

WIDE = ["googlenet", "mobilenet-ssd", "mobilefacenet", "segnet", "yolo-fastest", "rfb-320", "fastestdet"]
# Each suite's preset and networks.
SUITES = {
    "ethos-u": ("m256", list(PEERS["m256"])),
    "dpu": ("m2048", list(PEERS["m2048"])),
    "wide": ("m256", WIDE),
    "gemm": ("m256", [name for name in STAGES if name.startswith("gemm-")]),
}


@dataclass(frozen=True)
class Case:
    """A built-in network, or else a file. Without `config`: a program's own, or the default preset."""

    name: str
    config: Config | None
    input_shapes: InputShapes | None = None

    def program(self) -> Program:
        if self.name in STAGES:
            graphs = [build() for build in STAGES[self.name]]
            macs = sum(useful_macs(graph, op) for graph in graphs for op in graph.ops)
            pipeline = Pipeline((), (), tuple(map(DeviceStage, graphs)), timing_only=True, model_macs=macs)
            program = Program.scheduled(pipeline, self.config or PRESETS[DEFAULT_PRESET])
        elif is_program(self.name):
            program = Program.load(self.name)
            program = program if self.config is None else Program.scheduled(program.pipeline, self.config)
        else:
            program = compile_model(
                self.name, self.config, random_weights=True, input_shapes=self.input_shapes
            )
        return timeable(program, self.name)

    def peer(self, config: Config) -> Peer | None:
        if self.name in STAGES:
            return PEERS.get(config_name(config), {}).get(self.name)
        return run_vela(Path(self.name), config.macs) if is_tflite(Path(self.name)) else None


def select(
    names: Sequence[str], config: Config | None, input_shapes: InputShapes | None = None
) -> list[Case]:
    """Without names: the suites that have a peer, or the one of them that suits `config`."""
    if not names:
        names = ["ethos-u", "dpu"] if config is None else ["dpu" if config.macs == 2048 else "ethos-u"]
    cases = []
    for name in names:
        if name.lower() in SUITES:
            preset, networks = SUITES[name.lower()]
            cases += [Case(network, config or PRESETS[preset]) for network in networks]
        elif name.lower() in STAGES:
            cases.append(Case(name.lower(), config))
        elif Path(name).exists():
            cases.append(Case(name, config, input_shapes))
        else:
            raise InvalidError(
                f"{name} is no file, suite or network; the suites are {', '.join(SUITES)}, "
                f"and the networks {', '.join(STAGES)}"
            )
    for case in cases:
        if input_shapes is not None and (case.name in STAGES or is_program(case.name)):
            raise InvalidError(f"--input-shape applies to model files, and {case.name} is not one")
    return cases


def timeable(program: Program, name: str) -> Program:
    if not program.executables:
        raise InvalidError(f"no layer of {name} runs on the device; `opendpu compile` says why")
    if program.pipeline.kernel_ops:
        raise NotSupportedError(
            f"{name} has C kernels, so its cycles cannot be split by layer; `opendpu run` counts them"
        )
    return program


def config_name(config: Config) -> str:
    return next((name for name, preset in PRESETS.items() if preset == config), f"{config.macs} MACs")
