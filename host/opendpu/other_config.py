"""Refuses what was scheduled for another configuration than the device's, and says how to mend that."""

import contextlib
import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from opendpu_hdl.config import PRESETS, Config, ConfigError

from .driver import Driver
from .errors import InvalidError, NotSupportedError
from .executable import Executable, KernelExecutable

if TYPE_CHECKING:
    from .program import Program


def check_executable(executable: Executable, driver: Driver) -> None:
    _check_cluster(executable, driver)
    if problem := _problem(executable.config, driver.config):
        raise InvalidError(f"{problem}. Schedule its graph again, for the context's `config`")


def check_program(program: Program, driver: Driver) -> None:
    for executable in program.executables:
        _check_cluster(executable, driver)
    if not (problem := _problem(program.config, driver.config)):
        return
    source, (option, value) = program.path or Path("NET.dpu"), _target(driver)
    result = source.with_name(f"{source.stem}-{'custom' if option == '--config' else value}.dpu")
    command = shlex.join(["opendpu", "compile", _argument(source), option, value, "-o", _argument(result)])
    verb = "Schedule it" if program.path else "Save it as NET.dpu, and schedule it"
    raise InvalidError(f"{problem}. {verb} again with\n  {command}")


def _check_cluster(executable: Executable, driver: Driver) -> None:
    if isinstance(executable, KernelExecutable) and not driver.config.workers:
        raise NotSupportedError(
            "the program has C kernels, and the device has no cluster to run them; "
            "use a device with `workers`, or compile the model without kernels"
        )


def _problem(wanted: Config, actual: Config) -> str:
    own = actual.program_settings
    differences = [f"{k} is {v}, not {own[k]}" for k, v in wanted.program_settings.items() if v != own[k]]
    if not differences:
        return ""
    return f"the program is for another configuration than the device's: its {'; '.join(differences)}"


def _target(driver: Driver) -> tuple[str, str]:
    """A board's own name is best, since the schedule then allows for its SDRAM."""
    from opendpu_boards import board

    config, name = driver.config, getattr(getattr(driver.device, "identity", None), "name", None)
    known = [("--board", name, board.find(name).config)] if name in board.NAMES else []
    for option, value, other in (*known, *(("--preset", *preset) for preset in PRESETS.items())):
        if (other.program_settings, other.workers) == (config.program_settings, config.workers):
            return option, value
    return "--config", ",".join(f"{key}={str(value).lower()}" for key, value in _departures(config).items())


def _departures(config: Config) -> dict[str, object]:
    """As few settings as make it. Some defaults follow other settings, so each is left out on trial."""
    settings = dataclasses.asdict(config)
    for name, default in dataclasses.asdict(Config.sized(config.macs)).items():
        if name != "macs" and settings[name] == default:
            fewer = {key: value for key, value in settings.items() if key != name}
            with contextlib.suppress(ConfigError):
                settings = fewer if Config.from_settings(fewer) == config else settings
    return settings


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
