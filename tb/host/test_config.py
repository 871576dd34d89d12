"""Configurations are whole and valid, or refused by the setting's name."""

import dataclasses

import pytest

from opendpu_hdl.config import PRESETS, Config, ConfigError, VerilogOptions, load_file


@pytest.mark.parametrize("macs", [2**n for n in range(5, 12)])
def test_every_size_has_defaults(macs):
    config = Config.sized(macs)
    assert config.rows * config.columns == macs
    assert Config.from_settings(dataclasses.asdict(config)) == config


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "ip.toml"
    path.write_bytes(b"\xef\xbb\xbfmacs = 256\r\naxi_data_bits = 128 \r\n")
    assert Config.load(path) == dataclasses.replace(PRESETS["m256"], axi_data_bits=128)


def test_programs_do_not_see_the_cores():
    several = Config.sized(256, cores=3, axi_width_factor=4)
    assert several.program_settings == PRESETS["m256"].program_settings
    assert (several.port_data_bits, several.port_burst_beats) == (256, 32)


def test_verilog_options_are_no_part_of_the_configuration(tmp_path):
    path = tmp_path / "ip.toml"
    path.write_text("macs = 32\nmax_burst_beats = 16\naxi_version = 3\nram_style = 'ultra'\n")
    assert load_file(path) == (Config.sized(32, max_burst_beats=16), VerilogOptions(3, "ultra"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "macs is missing"),
        ("macs = 48", "macs is 48; it must be a power of two from 32 to 2048"),
        ("macs = 4096", "from 32 to 2048"),
        ('macs = "64"', "without quotes"),
        ("macs = 64\nlanes = 4", "unknown setting 'lanes'"),
        ("macs = 64\noutput_lanes = 16", "output_lanes is 16; .* from 1 to 8"),
        ("macs = 64\nweight_bytes = true", "weight_bytes is True"),
        ("macs = 64\nsoft_multipliers = 1", "true or false"),
        ("macs = 64\nram = 'ultra'", "unknown setting 'ram'.* ram_style"),
        ("macs = 64\nram_style = 'uram'", "ram_style is 'uram'; it must be one of auto, block"),
        ("macs = 64\naxi_version = 5", "axi_version is 5; .* from 3 to 4"),
        ("macs = 64\naxi_version = 3", "max_burst_beats is 128, and AXI3 allows 16"),
        ("macs = 64\ncores = 5", "cores is 5; it must be a whole number from 1 to 4"),
        ("macs = 64\ncores = 3\naxi_width_factor = 3", "axi_width_factor is 3; it must be a power of two"),
        ("macs = 64\naxi_width_factor = 2", "axi_width_factor is 2 and cores is 1"),
        ("macs = 2048\ncores = 4\naxi_width_factor = 4", "axi_width_factor is 1024; it must be 512 at most"),
        ("macs =", "line 1|end of document"),
        pytest.param("macs = 64\n" + "#" * 2**20, "more than 1,048,576 characters", id="long"),
        pytest.param("macs = " + "[" * 5000, "recursion|nest", id="deep"),
    ],
)
def test_bad_files(tmp_path, text, message):
    path = tmp_path / "ip.toml"
    path.write_text(text)
    with pytest.raises(ConfigError, match=message):
        Config.load(path)
