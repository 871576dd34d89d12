"""A cluster's AXI master, with its job control and the part of the shared cache that makes its bursts.

The processors and the cache's directory are cut away, so any line may be read or evicted in any cycle.
So is the shared port, whose proof assumes what this one shows.
"""

from opendpu_hdl.rtl.cluster.cluster import WordBus
from opendpu_hdl.rtl.plumbing import log2

from .axi_rules import Bus
from .bench import implies
from .ports import Reader, Writer

CUT = (
    "registers",
    "core",
    "read_port",
    "write_port",
    "shared_port",
    "processor*",
    "calls",
    "lookups",
    "directory",
)
CUT += ("misses", "arriving", "task", "evicted")
UNREAD = ("*_lines",)


def reads(bench, config):
    _lines(Reader(*_master(bench, config, "cluster_read_port"), ("load",)), "reads")
    kernel_busy, array_busy = (bench[f"{name}.status"][0] for name in ("kernel_control", "control"))
    [register] = (each for each in bench.namesakes("status") if len(each) == 32)
    kernel_reports = bench.selector("fault_index")
    bench.control(
        "the host sees busy while the kernel or the array is",
        register[0] == kernel_busy | array_busy,
        implies(kernel_busy, kernel_reports),
        implies(kernel_reports & array_busy, kernel_busy),
    )


def writes(bench, config):
    port = Writer(*_master(bench, config, "cluster_write_port"))
    _lines(port, "writes")
    # The shared port offers no address before it has all the data, so the pins never wait for the cache.
    bench.ends_within(3, "w does not wait", port.owes_data & (port.stop | port["chunks__valid"]))


def _master(bench, config, path):
    return Bus(bench, "cluster", f"{path}.axi__", ip_is="master"), WordBus.of(config), path, "kernel_control"


def _lines(port, stream):
    address = port.bench[f"cluster.lines.{stream}__payload"]
    port.bench.control("lines go in whole bursts", address[: log2(port.config.burst_bytes)] == 0)
