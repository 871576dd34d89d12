"""The proofs, and the configurations that they are on."""

import dataclasses
import types
from collections.abc import Callable

from opendpu_hdl.config import PRESETS, Config

from . import cluster_master, core_master, lite_slave, shared_master
from .bench import Bench
from .netlist import Netlist
from .solve import STAGES

# Short bursts keep the sums small. The ports' queues are as deep as in any configuration.
SMALL = dataclasses.replace(PRESETS["tiny"], max_burst_beats=4)
TWO_CORES = dataclasses.replace(SMALL, cores=2, axi_width_factor=2)
CLUSTER = dataclasses.replace(SMALL, workers=1)
# Its bursts are the longest that AXI allows: 256 beats, and 4 KiB.
LONG_BURSTS = Config.sized(32, axi_data_bits=128, axi_address_bits=40, max_burst_beats=256)


@dataclasses.dataclass(frozen=True)
class Proof:
    """`part` is a module with the blocks to `CUT` and the RAMs that are `UNREAD`. `claim` fills a bench."""

    config: Config
    part: types.ModuleType
    claim: Callable[[Bench, Config], None]
    stages: tuple[str, ...] = tuple(STAGES)

    def netlist(self, folder, verilog):
        return Netlist(folder, verilog, self.part.CUT, self.part.UNREAD)

    def bench(self, netlist):
        bench = Bench(netlist)
        self.claim(bench, self.config)
        return bench


PROOFS = {
    "registers": Proof(SMALL, lite_slave, lite_slave.registers, ("control", "progress")),
    "reads": Proof(SMALL, core_master, core_master.reads),
    "writes": Proof(SMALL, core_master, core_master.writes),
    "long_reads": Proof(LONG_BURSTS, core_master, core_master.reads, ("control",)),
    "long_writes": Proof(LONG_BURSTS, core_master, core_master.writes, ("control",)),
    "shared_reads": Proof(TWO_CORES, shared_master, shared_master.reads),
    "shared_writes": Proof(TWO_CORES, shared_master, shared_master.writes),
    "cluster_reads": Proof(CLUSTER, cluster_master, cluster_master.reads),
    "cluster_writes": Proof(CLUSTER, cluster_master, cluster_master.writes),
}
