"""The directives with which Verilator builds the simulator from the IP's Verilog."""

import collections
import re

from .registers import COUNTERS

# The fewest instances for which a module's code is shared.
MANY = 8
# Verilator makes a copy of the code for each set of outside signals that it reads. Up to this many copies
# cost less than passing the signals in.
COPIES = 4

_INSTANCE = re.compile(r"^  (\w+) \S+ +\(\n(.*?)^  \);", re.M | re.S)
_CONNECTION = re.compile(r"^    \.\\?(\S+?) ?\((.*)\),?$", re.M)
_MODULE = re.compile(r"^module (\w+)\((.*?)^endmodule", re.M | re.S)
_INPUT = re.compile(r"^  input .*?([\w$]+) ?;", re.M)


def readable_counters() -> str:
    return _file([f'public_flat_rd -module "*" -var "{name.lower()}"' for name in COUNTERS])


def shared_code(verilog: str) -> str:
    """Makes all instances of a block or a lane run the same machine code, which then fits the caches.

    Their inputs must stay variables of their own, so it works only with `-fno-dfg`.
    """
    instances = collections.defaultdict(list)
    for module, connections in _INSTANCE.findall(verilog):
        instances[module].append(dict(_CONNECTION.findall(connections)))
    modules = {module: body for module, body in _MODULE.findall(verilog) if len(instances[module]) >= MANY}
    inner = {module for body in modules.values() for module, _ in _INSTANCE.findall(body)}
    lines = []
    for module, body in modules.items():
        if module not in inner:
            lines.append(f'no_inline -module "{module}"')
            lines += (
                f'public_flat_rd -module "{module}" -var "{port}"'
                for port in _INPUT.findall(body)
                if len({instance[port] for instance in instances[module]}) > COPIES
            )
    return _file(lines)


def _file(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in ("`verilator_config", *lines))
