"""One Verilog text with all of a design's faults in it, of which a variable of the environment picks one."""

import hashlib
import json
import shutil

from opendpu import cache
from opendpu.devices import sim_build
from opendpu_boards.ecp5 import run_tool
from opendpu_boards.guard import workshop
from opendpu_hdl import verilator, verilog
from opendpu_hdl.enables import with_enables
from opendpu_hdl.netlist import to_rtlil
from tb.hdl.simulators import TOP, Builds

# It holds the number of the fault, from 1 on, or 0 for none.
SELECTOR = "OPENDPU_MUTANT"


def flatten(block):
    """A folder with the block's flat netlist. Logic that is constant or reaches no port is gone from it."""
    passes = (
        "hierarchy -auto-top",
        "proc -norom -noopt",
        "flatten -noscopeinfo",
        "opt_expr -keepdc",
        "opt_clean",
    )
    ending = ("wreduce -keepdc", "opt_clean", "write_rtlil flat.il", "write_json flat.json")
    return _yosys(to_rtlil(block, TOP), *passes, *ending)


def netlist(folder):
    return json.loads((folder / "flat.json").read_text())["modules"][TOP]


def mutated(folder, faults):
    mutations = (
        f"mutate -ctrl mutant 16 {number} -mode {each.mode} -module {TOP} "
        f"-cell {each.cell} -port {each.port} -portbit {each.portbit}"
        for number, each in enumerate(faults, 1)
    )
    ending = (f"delete -port {TOP}/mutant", "memory_collect", "write_verilog -noattr mutated.v")
    text = (_yosys((folder / "flat.il").read_text(), *mutations, *ending) / "mutated.v").read_text()
    choice = f'  reg [15:0] mutant;\n  initial mutant = $c("atoi(getenv(\\"{SELECTOR}\\"))");\n'
    waivers = "".join(f"/* verilator lint_off {warning} */\n" for warning in verilog._WAIVED)
    return waivers + with_enables(text).replace("  wire [15:0] mutant;\n", choice)


def library(text):
    """In place of the `sim` device's own."""

    def fill(entry):
        with workshop() as work:
            shutil.copytree(sim_build.HARNESS, work.folder, dirs_exist_ok=True)
            (work.folder / "opendpu.v").write_text(text)
            (work.folder / "counters.vlt").write_text(verilator.readable_counters())
            shutil.copy(
                sim_build.verilate(work, ["--top-module", TOP, "counters.vlt", "-MAKEFLAGS", "OPT_FAST=-O1"]),
                entry,
            )

    harness = "".join(path.read_text() for path in (*sorted(sim_build.HARNESS.iterdir()), sim_build.TUNING))
    return cache.ensure_entry(_entry(text + harness), fill) / sim_build.LIBRARY


def bench(text):
    """In place of the whole IP's build for cocotb."""
    return Builds(cache.entry_path(_entry(text))).of_verilog("verilator", "ip", lambda: text)


def _entry(text):
    return f"mutants/{hashlib.sha256(text.encode()).hexdigest()[:20]}"


def _yosys(rtlil, *commands):
    """The folder that these commands have run in."""
    script = "\n".join(["read_rtlil source.il", *commands])

    def fill(folder):
        (folder / "source.il").write_text(rtlil)
        (folder / "script.ys").write_text(script)
        run_tool(folder, "yosys", "script.ys")

    return cache.ensure_entry(_entry(script + rtlil), fill)
