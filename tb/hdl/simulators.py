"""Builds a block for Verilator or Icarus, once in a pytest run, and runs cocotb tests on it."""

import subprocess

from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from opendpu import cache, tools
from opendpu.integration import bench_build
from opendpu.integration.bench_build import SIMULATORS
from opendpu_hdl import verilog

TOP = "opendpu"
# The compiler takes `HEADERS.gch` in place of this file, if it was made with the same flags.
HEADERS = "headers.h.fast"


class Builds:
    """A folder of builds, which pytest's workers share."""

    def __init__(self, folder):
        self._folder = folder

    def get(self, simulator, name, make_block):
        return self.of_verilog(simulator, name, lambda: verilog.convert(make_block(), TOP))

    def of_verilog(self, simulator, name, make_text):
        tools.require(SIMULATORS[simulator])
        source = self._source(name, make_text)
        if simulator == "icarus":
            return self._once(
                f"{name}-icarus", lambda folder: bench_build.build("icarus", source, TOP, folder)
            )
        # Verilator's own library takes longer to compile than most blocks do, and so do its headers.
        runtime = self._runtime()
        options = [*map(str, runtime.glob("verilated*.o")), "-CFLAGS", f"-include {runtime / HEADERS}"]
        return self._once(
            f"{name}-verilator", lambda folder: _verilate(source, folder, options, "VK_GLOBAL_OBJS=")
        )

    def _runtime(self):
        source = self._source("empty", lambda: f"module {TOP}(input clk); endmodule\n")

        def fill(folder):
            _verilate(source, folder, [], "OPT_GLOBAL=-O0")
            for name in ("headers.h", HEADERS):
                (folder / name).write_text('#include "verilated_dpi.h"\n#include "verilated_vpi.h"\n')
            subprocess.run(
                ["make", "-f", "Vtop.mk", "OPT_FAST=-O0", f"{HEADERS}.gch"], cwd=folder, check=True
            )

        return self._once("runtime", fill)

    def _source(self, name, text):
        return self._once(name, lambda folder: (folder / "top.v").write_text(text())) / "top.v"

    def _once(self, name, fill):
        return cache.ensure_entry(str(self._folder / name), fill)


def _verilate(source, folder, options, make_flags):
    bench_build.build("verilator", source, TOP, folder, options, make_flags)


def run(simulator, build, folder, module, tests, environment):
    """Fails unless each of `tests` ran and passed."""
    results = get_runner(simulator).test(
        test_module=module,
        test_filter=rf"\.({'|'.join(tests)})$",
        hdl_toplevel=TOP,
        hdl_toplevel_lang="verilog",
        build_dir=build,
        test_dir=folder,
        seed=1,
        # RAMs power up random in Verilator, and unknown in Icarus.
        plusargs=["+verilator+rand+reset+2", "+verilator+seed+1"],
        extra_env={"COCOTB_REWRITE_ASSERTION_FILES": "*/tb/hdl/*.py", **environment},
    )
    assert get_results(results) == (len(tests), 0)
