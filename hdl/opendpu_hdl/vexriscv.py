"""The Verilog of the cluster's processor: VexRiscv, as its PyPI package has it, under the IP's prefix."""

import importlib.metadata
import importlib.resources
import re

PACKAGE = "pythondata_cpu_vexriscv"
MODULE = "opendpu_VexRiscv"
# RV32IM in five stages, with a write-through data cache and an instruction cache of 4 KiB each.
_VARIANT = "verilog/VexRiscv.v"
_DEFINE = re.compile(r"^`define (\w+) (.*)\n", re.M)
# Names of states for a waveform viewer, and one assertion. The inner `ifdef` is indented further.
_DEBUGGING = re.compile(r"^( *)`ifndef SYNTHESIS\n.*?^\1`endif\n", re.M | re.S)
# Wires of features that this variant lacks. Nothing drives them, and strict tools refuse that.
_UNDRIVEN = re.compile(
    r"^(  wire .* (?:\w+(?:_fetch_isRemoved|Bus_rsp_bypassTranslation|_fence_\w\w)|dBus_rsp_payload_last));",
    re.M,
)
_UNDRIVEN_OUTPUT = re.compile(r"^(?=  assign io_cpu_writeBack_isWrite )", re.M)


def source() -> str:
    """It defines no macro and no name that could clash with another VexRiscv in the user's design."""
    files = importlib.resources.files(PACKAGE)
    text = _DEBUGGING.sub("", (files / _VARIANT).read_text("utf-8"))
    macros = dict(_DEFINE.findall(text))
    text = re.sub(r"`(\w+)", lambda use: macros[use[1]], _DEFINE.sub("", text))
    text = re.sub(r"^(module |  )(?=(VexRiscv|DataCache|InstructionCache) )", r"\1opendpu_", text, flags=re.M)
    # What the design does not care about becomes 0, so that all simulators and the chip agree.
    text = re.sub(r"(?<='b)x+", "0", text)
    text = _UNDRIVEN_OUTPUT.sub(
        "  assign io_cpu_writeBack_exclusiveOk = 0;\n", _UNDRIVEN.sub(r"\1 = 0;", text)
    )
    licence = (files / "verilog/ext/VexRiscv/LICENSE").read_text("utf-8")
    return f"/* VexRiscv, from {PACKAGE} {importlib.metadata.version(PACKAGE)}\n\n{licence}*/\n{text}"
