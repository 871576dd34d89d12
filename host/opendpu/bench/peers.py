"""What other accelerators of the same size take. docs/performance.md has the sources."""

import importlib.util
import logging
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from opendpu_boards.guard import workshop

log = logging.getLogger(__name__)

CLOCK_NOTE = "Ratios compare cycles, not time: the peers clock far higher than an ECP5."
ORIGINS = {
    "run": "the lowest NPU cycles that Arm's Vela estimated in this run",
    "recorded": (
        "the lowest NPU cycles that Arm's Vela 5.3.0 (for ResNet-50, 5.2.0) estimates for the real model; "
        "not run now"
    ),
    "published": "from frame rates published for AMD's own variant of the network, so efficiency is compared",
}
# For each Ethos-U: its sizes in MACs, and the system and memory mode of Arm's own vela.ini.
ETHOS_U = {
    "u55": ((32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Sram_Only"),
    "u65": ((256, 512), "Ethos_U65_High_End", "Dedicated_Sram"),
    "u85": ((128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Low", "Dedicated_Sram"),
}


@dataclass(frozen=True)
class Peer:
    """Has either `cycles` or `efficiency`. `origin` is a key of `ORIGINS`."""

    name: str
    origin: str
    cycles: int | None = None
    efficiency: float | None = None

    def ratio(self, cycles: int, efficiency: float) -> float:
        """How many times ours the peer's cycles are."""
        return efficiency / self.efficiency if self.efficiency else (self.cycles or 0) / cycles


# By preset, then network.
PEERS = {
    "m256": {
        "kws": Peer("Ethos-U85", "recorded", 41_003),
        "vww": Peer("Ethos-U85", "recorded", 125_337),
        "resnet8": Peer("Ethos-U85", "recorded", 87_255),
        "autoencoder": Peer("Ethos-U85", "recorded", 30_538),
        "mobilenet-v1": Peer("Ethos-U55", "recorded", 3_382_360),
        "mobilenet-v2": Peer("Ethos-U55", "recorded", 3_097_256),
        "resnet50": Peer("Ethos-U85", "recorded", 20_110_691),
    },
    "m2048": {
        name: Peer("DPU B4096", "published", efficiency=efficiency)
        for name, efficiency in {
            "resnet18": 0.71,
            "resnet50": 0.59,
            "vgg16": 0.55,
            "squeezenet": 0.44,
            "mobilenet-v1": 0.39,
            "mobilenet-v2": 0.17,
            "yolov3-tiny": 0.74,
            "yolov3": 0.79,
            "yolov3-spp": 0.71,
        }.items()
    },
}


def run_vela(model: Path, macs: int) -> Peer | None:
    """The fastest Ethos-U of `macs` on a TFLite file, if Vela is installed and one can run all of it."""
    if importlib.util.find_spec("ethosu") is None:
        log.warning("for a peer's figure, install Arm's compiler: pip install ethos-u-vela")
        return None
    estimates = {kind: _estimate(model, kind, macs) for kind, (sizes, *_) in ETHOS_U.items() if macs in sizes}
    peers = [Peer(f"Ethos-{kind.upper()}", "run", cycles) for kind, cycles in estimates.items() if cycles]
    if not peers:
        log.warning("%s has no peer's figure: Vela cannot put all of it on an Ethos-U", model)
    return min(peers, key=lambda peer: peer.cycles or 0, default=None)


def _estimate(model: Path, kind: str, macs: int) -> int | None:
    _, system, memory = ETHOS_U[kind]
    command = [sys.executable, "-m", "ethosu.vela", str(model.resolve()), "--verbose-cycle-estimate"]
    command += ["--accelerator-config", f"ethos-{kind}-{macs}", "--config", "Arm/vela.ini"]
    command += ["--system-config", system, "--memory-mode", memory]
    with workshop() as work:  # it writes its results where it runs
        text = work.run(command, capture_output=True, errors="replace").stdout
    # What it leaves to the CPU is not in its NPU cycles.
    found = re.search(r"^CPU operators = 0 .*^NPU cycles +(\d+)", text, re.MULTILINE | re.DOTALL)
    return int(found[1]) if found else None
