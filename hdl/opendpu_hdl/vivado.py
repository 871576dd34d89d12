"""The port attributes from which Vivado's IP Integrator learns the interfaces (AMD's UG994)."""

import re

from . import registers
from .config import Config, VerilogOptions
from .rtl import read_port, write_port

# A port's declaration, as Yosys writes it.
PORT = re.compile(r"^  (?P<direction>in|out)put (?:\[(?P<top_bit>\d+):0\] )?(?P<name>\w+);", re.M)
_SIGNALS = {"aclk": ("clock", "CLK"), "aresetn": ("reset", "RST"), "irq": ("interrupt", "INTERRUPT")}


def annotate(verilog: str, config: Config, options: VerilogOptions) -> str:
    """Marks every port of the first module, since Vivado adds none to an interface that is declared.

    This works on the text, as Amaranth would copy a port's attributes to each alias of its net.
    """
    parameters = _parameters(config, options)

    def attributes(declaration: re.Match[str]) -> str:
        port = declaration["name"]
        lines = f'  (* X_INTERFACE_INFO = "{_info(port)}" *)\n'
        if port in parameters:
            pairs = ", ".join(f"{name} {value}" for name, value in parameters[port].items())
            lines += f'  (* X_INTERFACE_PARAMETER = "{pairs}" *)\n'
        return lines + declaration[0]

    top, end, rest = verilog.partition("endmodule")
    return PORT.sub(attributes, top) + end + rest


def _info(port: str) -> str:
    if port in _SIGNALS:
        kind, logical_name = _SIGNALS[port]
        return f"xilinx.com:signal:{kind}:1.0 {port} {logical_name}"
    bus, _, signal = port.rpartition("_")
    return f"xilinx.com:interface:aximm:1.0 {bus} {signal.upper()}"


def _parameters(config: Config, options: VerilogOptions) -> dict[str, dict[str, int | str]]:
    """Any one port of an interface may carry them. FREQ_HZ is left to whatever drives the clock."""
    return {
        "aclk": {"ASSOCIATED_BUSIF": "s_axil:m_axi", "ASSOCIATED_RESET": "aresetn"},
        "aresetn": {"POLARITY": "ACTIVE_LOW"},
        "irq": {"SENSITIVITY": "LEVEL_HIGH"},
        "s_axil_awaddr": {"PROTOCOL": "AXI4LITE", "DATA_WIDTH": 32, "ADDR_WIDTH": registers.ADDRESS_BITS},
        "m_axi_awaddr": {
            "PROTOCOL": f"AXI{options.axi_version}",
            "DATA_WIDTH": config.port_data_bits,
            "ADDR_WIDTH": config.axi_address_bits,
            "ID_WIDTH": config.axi_id_bits,
            "MAX_BURST_LENGTH": config.port_burst_beats,
            "SUPPORTS_NARROW_BURST": 0,
            "NUM_READ_OUTSTANDING": read_port.OPEN_BURSTS * config.masters,
            "NUM_WRITE_OUTSTANDING": write_port.OPEN_BURSTS * config.masters,
        },
    }
