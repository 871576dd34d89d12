"""The Verilog of the cluster's processor: VexRiscv, from its PyPI package, under the IP's prefix."""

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
_EDITS = {
    "  assign io_cpu_writeBack_isWrite ": "  assign io_cpu_writeBack_exclusiveOk = 0;\n{}",
    # It has no CSR from 0x800 up that a kernel needs, and would pass over them in silence. But `unimp`, with
    # which a compiler stops a program, is a write to one. So these are illegal instructions.
    "CsrPlugin_selfException_valid = 1'b0": (
        "{} || (execute_arbitration_isValid && execute_IS_CSR && execute_INSTRUCTION[31])"
    ),
    "CsrPlugin_selfException_payload_code = 4'b0;": "{} CsrPlugin_selfException_payload_code[1] = 1'b1;",
}


def source() -> str:
    """It defines no macro and no name that could clash with another VexRiscv in the user's design."""
    files = importlib.resources.files(PACKAGE)
    text = _DEBUGGING.sub("", (files / _VARIANT).read_text("utf-8"))
    macros = dict(_DEFINE.findall(text))
    text = re.sub(r"`(\w+)", lambda use: macros[use[1]], _DEFINE.sub("", text))
    text = re.sub(r"^(module |  )(?=(VexRiscv|DataCache|InstructionCache) )", r"\1opendpu_", text, flags=re.M)
    # What the design does not care about becomes 0, so that all simulators and the chip agree.
    text = re.sub(r"(?<='b)x+", "0", text)
    text = _UNDRIVEN.sub(r"\1 = 0;", text)
    for old, new in _EDITS.items():
        before, after = text.split(old)
        text = before + new.format(old) + after
    licence = (files / "verilog/ext/VexRiscv/LICENSE").read_text("utf-8")
    version = importlib.metadata.version(PACKAGE)
    return f"/* VexRiscv, from {PACKAGE} {version}, with small changes\n\n{licence}*/\n{text}"
