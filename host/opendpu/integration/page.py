"""The Markdown integration page of one build of the IP."""

from opendpu_hdl import registers
from opendpu_hdl.config import Config, VerilogOptions
from opendpu_hdl.rtl import axi
from opendpu_hdl.vivado import PORT

_CLUSTER = """
Each core has a cluster of RISC-V processors for C kernels: a master, and `workers = {workers}`. They use the
same ports and address window as the array. They are VexRiscv, whose MIT licence is in `opendpu.v`.
"""


def generate(config: Config, options: VerilogOptions, verilog: str) -> str:
    declarations = PORT.finditer(verilog.partition("endmodule")[0])
    ports = "\n".join(
        sorted(f"| `{p['name']}` | {p['direction']} | {int(p['top_bit'] or 0) + 1} |" for p in declarations)
    )
    cores = f"{config.cores} cores of " if config.cores > 1 else ""
    cluster = _CLUSTER.format(workers=config.workers) if config.workers else ""
    return f"""\
# Integrating OpenDPU

`opendpu.v` has the module `opendpu`, with {cores}{config.macs} MACs. `opendpu.core` describes it to
FuseSoC, and the attributes on its ports describe it to Vivado's IP Integrator.
{cluster}
## Clock, reset and interrupt

Both buses and all logic run on the rising edge of `aclk`. `aresetn` is synchronous and active low; hold
it for 16 cycles. `irq` is a level, active high, from the end of a job until it is acknowledged.

## Registers

`s_axil` is an AXI4-Lite slave, 32 bits wide, with {1 << registers.ADDRESS_BITS:,} bytes of addresses.
[registers.md](registers.md) has the map, and `opendpu.h` has it for C.

## Memory

`m_axi` is an AXI{options.axi_version} master with {config.port_data_bits} data bits and \
{config.axi_address_bits} address bits, and uses only ID 0. Its bursts
are incrementing, of full width and at most {config.port_burst_beats} beats long, and none \
crosses 4 KiB. AxPROT is `0b{axi.PROTECTION:03b}`
(non-secure). AxCACHE is `0b{axi.CACHE:04b}` (not cacheable), so software must maintain the CPU's caches.

## Device tree

For `--device linux:/dev/uioN`, add these two nodes. Take the address and the interrupt from your
design: those here are the first of the FPGA's on a Zynq UltraScale+. A Zynq-7000 has one cell each for
address and size, as in `reg = <0x40000000 0x1000>`, its controller is `&intc`, and its first
interrupt is 29.

```dts
opendpu@a0000000 {{
    compatible = "generic-uio";
    reg = <0x0 0xa0000000 0x0 {1 << registers.ADDRESS_BITS:#x}>;
    interrupt-parent = <&gic>;
    interrupts = <0 89 4>; /* shared, number 89, level high */
}};

opendpu-buffer {{
    compatible = "ikwzm,u-dma-buf";
    device-name = "opendpu-buffer"; /* the name of the node above, then "-buffer" */
    size = <0x4000000>;
    dma-mask = <{config.axi_address_bits}>;
}};
```

Load `u-dma-buf`, and `uio_pdrv_genirq` with `of_id=generic-uio`. Do not add `dma-coherent`: it turns the
cache maintenance off.

## Ports

| Name | Direction | Bits |
| --- | --- | --- |
{ports}
"""
