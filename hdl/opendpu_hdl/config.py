"""The one configuration that hardware, compiler and driver are derived from."""

import dataclasses
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KIB = 1024
ACTIVATION_BANKS = 4
# Activation RAMs are this many bytes wide; each has its own address.
LANE_BYTES = 4
TABLE_ROWS = 256
AXI3_BURST_BEATS = 16
MOST_CORES = 4
MOST_BLOCKS = 8
MOST_WORKERS = 32
MOST_AXI_DATA_BITS = 512
FILE_CHARACTERS = 1 << 20
RAM_STYLES = ("auto", "block", "distributed", "ultra")
# These change how the IP reaches memory or is built, and neither its instructions nor its results.
_UNSEEN_BY_PROGRAMS = (
    "axi_address_bits",
    "axi_id_bits",
    "max_burst_beats",
    "soft_multipliers",
    "cores",
    "axi_width_factor",
    "workers",
)


class ConfigError(ValueError):
    """A configuration that cannot be built."""


@dataclass(frozen=True)
class VerilogOptions:
    """Settings that only the Verilog shows. No register and no program records them."""

    axi_version: int = 4
    ram_style: str = "auto"

    def __post_init__(self) -> None:
        _check("axi_version", self.axi_version, 3, 4, power_of_two=False)
        if self.ram_style not in RAM_STYLES:
            raise ConfigError(f"ram_style is {self.ram_style!r}; it must be one of {', '.join(RAM_STYLES)}")

    def check(self, config: Config) -> None:
        if self.axi_version == 3 and config.max_burst_beats > AXI3_BURST_BEATS:
            raise ConfigError(
                f"max_burst_beats is {config.max_burst_beats}, and AXI3 allows {AXI3_BURST_BEATS}; "
                f"add the line `max_burst_beats = {AXI3_BURST_BEATS}`"
            )


_OPTION_NAMES = tuple(field.name for field in dataclasses.fields(VerilogOptions))


@dataclass(frozen=True)
class Config:
    """One build of the IP. `Config.sized` fills in defaults that suit an array size.

    Sizes are those of each core. The AXI master that the cores share is `axi_width_factor` times as
    wide as a core's `axi_data_bits`. A core with `workers` has a cluster of that many RISC-V processors
    and a master.
    """

    macs: int
    vector_lanes: int
    output_lanes: int
    activation_bytes: int
    weight_bytes: int
    constant_rows: int
    accumulator_depth: int
    axi_data_bits: int
    axi_address_bits: int
    axi_id_bits: int
    max_burst_beats: int
    soft_multipliers: bool
    array_blocks: int = dataclasses.field(default=1, kw_only=True)
    cores: int = dataclasses.field(default=1, kw_only=True)
    axi_width_factor: int = dataclasses.field(default=1, kw_only=True)
    workers: int = dataclasses.field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if type(value) is not field.type:
                kind = "true or false" if field.type is bool else "a whole number"
                raise ConfigError(f"{field.name} is {value!r}; it must be {kind}")
        _check("macs", self.macs, 32, 2048)
        _check("axi_data_bits", self.axi_data_bits, 32, MOST_AXI_DATA_BITS)
        _check("cores", self.cores, 1, MOST_CORES, power_of_two=False)
        _check("workers", self.workers, 0, MOST_WORKERS, power_of_two=False)
        _check("axi_width_factor", self.axi_width_factor, 1, MOST_CORES)
        if self.axi_width_factor >= 2 * self.cores:
            raise ConfigError(
                f"axi_width_factor is {self.axi_width_factor} and cores is {self.cores}, which would leave "
                "half of the port idle; lower the factor, or raise axi_data_bits in its place"
            )
        if self.port_data_bits > MOST_AXI_DATA_BITS:
            raise ConfigError(
                f"axi_data_bits times axi_width_factor is {self.port_data_bits}; "
                f"it must be {MOST_AXI_DATA_BITS} at most"
            )
        _check("axi_address_bits", self.axi_address_bits, 32, 64, power_of_two=False)
        _check("axi_id_bits", self.axi_id_bits, 1, 16, power_of_two=False)
        _check("max_burst_beats", self.max_burst_beats, 2, 256)
        _check("array_blocks", self.array_blocks, 1, min(MOST_BLOCKS, self.macs // 16))
        _check("vector_lanes", self.vector_lanes, 4, 256)
        _check("output_lanes", self.output_lanes, 1, min(self.columns, self.vector_lanes))
        _check("activation_bytes", self.activation_bytes, 256 * self.activation_row_bytes, 8192 * KIB)
        _check("weight_bytes", self.weight_bytes, 16 * self.weight_row_bytes, 8192 * KIB)
        _check("constant_rows", self.constant_rows, 2 * TABLE_ROWS + 32, 4096, power_of_two=False)
        _check("accumulator_depth", self.accumulator_depth, 16, 4096)

    @classmethod
    def sized(cls, macs: int, **overrides: Any) -> Config:
        _check("macs", macs, 32, 2048)
        wide = range(macs // 8, 257)
        defaults: dict[str, Any] = {
            "vector_lanes": macs // 8,
            "output_lanes": macs // 32,
            "activation_bytes": (32 if macs < 64 else 64 if macs < 128 else 256 if macs < 1024 else 512)
            * KIB,
            "weight_bytes": (16 if macs < 128 else 32 if macs < 1024 else 128) * KIB,
            "constant_rows": 1024 if macs < 2048 else 768,
            "accumulator_depth": 512 if macs < 2048 else 256,
            "axi_data_bits": 32 if macs < 128 else 64 if macs < 512 else 128 if macs < 2048 else 256,
            "axi_address_bits": 32,
            "axi_id_bits": 1,
            "max_burst_beats": 128,
            # The ECP5-25F has multipliers to spare for the smallest size, and no LUTs.
            "soft_multipliers": 32 < macs <= 256,
            # Blocks need wide banks, which fewer vector lanes would not bring.
            "array_blocks": max(1, macs // 256) if overrides.get("vector_lanes") in (None, *wide) else 1,
            "cores": 1,
            "axi_width_factor": 1,
            "workers": 0,
        }
        if unknown := sorted(overrides.keys() - defaults.keys()):
            raise ConfigError(
                f"unknown setting {unknown[0]!r}; the settings are macs, {', '.join(defaults)}, "
                f"and in a file also {', '.join(_OPTION_NAMES)}"
            )
        return cls(macs=macs, **(defaults | overrides))

    @classmethod
    def preset(cls, name: str) -> Config:
        if name not in PRESETS:
            raise ConfigError(f"unknown preset {name!r}; the presets are {', '.join(PRESETS)}")
        return PRESETS[name]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Config:
        """Build from `macs` and any other fields, as a TOML file or `dataclasses.asdict` gives them."""
        if "macs" not in settings:
            raise ConfigError("the setting macs is missing; add a line such as `macs = 256`")
        return cls.sized(**settings)

    @classmethod
    def load(cls, path: str | Path) -> Config:
        return load_file(path)[0]

    @property
    def program_settings(self) -> dict[str, int]:
        """The settings that a device must share with a program to run it."""
        settings = dataclasses.asdict(self)
        return {name: value for name, value in settings.items() if name not in _UNSEEN_BY_PROGRAMS}

    @property
    def rows(self) -> int:
        """Input bytes that the array takes in a cycle."""
        return 1 << (self.macs.bit_length() - 1) // 2

    @property
    def columns(self) -> int:
        """Output channels that the array sums at once."""
        return self.macs // self.rows

    @property
    def tiers(self) -> int:
        """Blocks that lie one above the other in the array."""
        return 2 if self.array_blocks >= 4 else 1

    @property
    def block_rows(self) -> int:
        return self.rows // self.tiers

    @property
    def block_columns(self) -> int:
        return self.sum_columns // self.array_blocks

    @property
    def sum_columns(self) -> int:
        """Sums that the array gives in a cycle if no blocks are added together."""
        return self.columns * self.tiers

    @property
    def reach_bytes(self) -> int:
        """What the array reads in a cycle. Each block takes its rows from somewhere in that."""
        return self.block_rows * self.array_blocks

    @property
    def plane_depth(self) -> int:
        """Planes that may wait in the array's drain. They limit its lead to so many groups' worth."""
        return 64 if self.sum_columns >= 16 else 16

    @property
    def table_lanes(self) -> int:
        """Vector lanes that can look up a 32-bit table."""
        return self.vector_lanes // LANE_BYTES

    @property
    def beat_bytes(self) -> int:
        return self.axi_data_bits // 8

    @property
    def masters(self) -> int:
        """Those that share the AXI master at the IP's pins: each core, and its cluster."""
        return self.cores * (2 if self.workers else 1)

    @property
    def port_data_bits(self) -> int:
        """Width of the AXI master at the IP's pins."""
        return self.axi_data_bits * self.axi_width_factor

    @property
    def port_burst_beats(self) -> int:
        """The longest burst at the IP's pins."""
        return max(1, 8 * self.burst_bytes // self.port_data_bits)

    @property
    def burst_bytes(self) -> int:
        """The longest burst. Bursts never cross a multiple of it, so never one of 4 KiB."""
        return min(self.max_burst_beats * self.beat_bytes, 4 * KIB)

    @property
    def weight_burst_bytes(self) -> int:
        """The longest burst of weights. The ring keeps room for one."""
        return min(self.burst_bytes, self.weight_bytes // 4)

    @property
    def activation_row_bytes(self) -> int:
        """Width of an activation bank. An access at any byte offset may span half of it."""
        return max(self.vector_lanes, 2 * self.reach_bytes, 2 * self.output_lanes, 2 * self.beat_bytes)

    @property
    def weight_row_bytes(self) -> int:
        return max(self.columns, 2 * self.beat_bytes)

    @property
    def constant_row_bytes(self) -> int:
        return max(self.vector_lanes, 2 * self.beat_bytes)

    @property
    def address_bits(self) -> int:
        """Width of a byte address in activation memory."""
        return self.activation_bytes.bit_length() - 1

    @property
    def local_bits(self) -> int:
        """Width of a byte address in whichever on-chip memory is the largest."""
        largest = max(self.activation_bytes, self.weight_bytes, self.constant_rows * self.constant_row_bytes)
        return (largest - 1).bit_length()


def load_file(path: str | Path) -> tuple[Config, VerilogOptions]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(FILE_CHARACTERS + 1)
        if len(text) > FILE_CHARACTERS:
            raise ConfigError(f"it has more than {FILE_CHARACTERS:,} characters, which is the limit")
        settings = tomllib.loads(text)
        options = VerilogOptions(**{name: settings.pop(name) for name in _OPTION_NAMES if name in settings})
        config = Config.from_settings(settings)
        options.check(config)
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from error
    return config, options


def _check(name: str, value: int, least: int, most: int, *, power_of_two: bool = True) -> None:
    if type(value) is not int:
        raise ConfigError(f"{name} is {value!r}; it must be a whole number, without quotes")
    if not least <= value <= most or (power_of_two and value & (value - 1)):
        kind = "a power of two" if power_of_two else "a whole number"
        raise ConfigError(f"{name} is {value!r}; it must be {kind} from {least} to {most}")


PRESETS = {
    "tiny": Config.sized(
        32,
        output_lanes=2,
        activation_bytes=4 * KIB,
        weight_bytes=512,
        accumulator_depth=32,
        max_burst_beats=16,
        soft_multipliers=True,
    ),
    "m32": Config.sized(32),
    "m64w4": Config.sized(64, workers=4),
    "m256": Config.sized(256),
    "m2048": Config.sized(2048),
}
DEFAULT_PRESET = "m256"
CLUSTER_PRESET = "m64w4"
DEFAULT_OPTIONS = VerilogOptions()
