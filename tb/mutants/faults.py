"""The faults that a netlist can have, and the draw among them.

A fault is named after the signals round its cell, and drawn by a hash of that name. So an edit of the RTL
changes only the mutants of the logic that it touches.
"""

import collections
import hashlib
import random
import re
from dataclasses import dataclass

# Clocks, a RAM's unused resets, and a register's output, from which Yosys would strip the initial value.
SPARED_PORTS = ("CLK", "ARST", "SRST", "Q")
EFFECTS = {"inv": "inverted", "const0": "stuck at 0", "const1": "stuck at 1"}


@dataclass(frozen=True)
class Fault:
    """The other fields are as Yosys's `mutate` takes them."""

    name: str
    cell: str
    port: str
    portbit: int
    mode: str


def draw(netlists, count, seed):
    """The faults for each of several flat netlists, which are modules of Yosys's JSON.

    Each cell is as likely as any other. Its copies in other lanes, cores and later netlists count as it.
    """
    kinds = {}
    for design, netlist in netlists.items():
        for name, cells in _kinds(netlist).items():
            kinds.setdefault(name, (design, cells))
    drawn = {design: [] for design in netlists}
    ranked = sorted(kinds, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    for name in sorted(ranked[:count]):
        design, cells = kinds[name]
        rng = random.Random(f"{seed} {name}")
        cell = cells[int(rng.random() * len(cells))]
        ports = netlists[design]["cells"][cell]["connections"]
        port = rng.choice(sorted(port for port, bits in ports.items() if bits and port not in SPARED_PORTS))
        bit = int(rng.random() * len(ports[port]))
        mode = rng.choice(list(EFFECTS)) if isinstance(ports[port][bit], int) else "inv"
        drawn[design].append(Fault(f"{name}: {port}[{bit}] {EFFECTS[mode]}", cell, port, bit, mode))
    return drawn


def _kinds(netlist):
    """The cells by their names, such as `core.fetcher: ended from and(_, empty) #1`. `_` has no name."""
    signals, readers = _signals(netlist), collections.defaultdict(list)
    cells = dict(sorted(netlist["cells"].items(), key=lambda item: _numbers(item[0])))
    for cell in cells.values():
        for bit in dict.fromkeys(bit for bits in _ports(cell, "input") for bit in bits):
            readers[bit].append(cell)

    def named(instance, bits):
        found = next((signals[instance, bit] for bit in bits if (instance, bit) in signals), None)
        return found or ("_" if any(isinstance(bit, int) for bit in bits) else "const")

    def fed(instance, cell):
        """The first signal with a name that the cell leads to."""
        queue, met = [cell], set()
        for each in queue:
            bits = [bit for bits in _ports(each, "output") for bit in bits]
            if "MEMID" in each["parameters"]:
                return each["parameters"]["MEMID"].rpartition(".")[2]
            if (name := named(instance, bits)) != "_":
                return name
            queue += {
                id(reader): reader for bit in bits if bit not in met for reader in readers[bit]
            }.values()
            met.update(bits)
        return "_"

    kinds, seen = collections.defaultdict(list), collections.Counter()
    for key, cell in cells.items():
        instance = _instance(key)
        operands = ", ".join(named(instance, bits) for bits in _ports(cell, "input"))
        what = _unnumbered(f"{fed(instance, cell)} from {cell['type'][1:].removesuffix('_v2')}({operands})")
        seen[instance, what] += 1
        # A lone core's blocks lie directly under the top.
        place = _unnumbered(re.sub(r"^shell\d+\.?", "", instance)) or "top"
        kinds[f"{place}: {what} #{seen[instance, what]}"].append(key)
    return kinds


def _signals(netlist):
    """For each instance and each bit in it, the name of the narrowest signal that has the bit."""
    wires = [(name, wire["bits"]) for name, wire in netlist["netnames"].items() if not wire["hide_name"]]
    signals = {}
    for name, bits in sorted(wires, key=lambda wire: (len(wire[1]), len(_plain(wire[0])), _plain(wire[0]))):
        *path, own = map(_plain, netlist["netnames"][name]["attributes"].get("hdlname", name).split())
        if own != "port":
            for bit in bits:
                if isinstance(bit, int):
                    signals.setdefault((".".join(path), bit), own)
    return signals


def _instance(cell):
    return ".".join(map(_plain, re.findall(r"\\([^\\]+?)\.(?=[\\$])", cell)))


def _ports(cell, direction):
    ports = sorted(cell["connections"].keys() - SPARED_PORTS[:3])
    return [cell["connections"][port] for port in ports if cell["port_directions"][port] == direction]


def _plain(name):
    """Without the numbers that Amaranth adds to make names differ."""
    return re.sub(r"\$\d+", "", name)


def _unnumbered(text):
    return re.sub(r"_*\d+\b", "", text)


def _numbers(name):
    return [int(number) for number in re.findall(r"\d+", name)]
