"""`opendpu generate`."""

import argparse

from opendpu_hdl.config import DEFAULT_OPTIONS

from .folder import add_folder_option, write_folder
from .target import add_target_options, read_config, target_config


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    summary = "write the Verilog, its C header, a FuseSoC core and pages on registers and integration"
    parser = subparsers.add_parser("generate", help=summary, description=summary)
    add_target_options(parser)
    parser.add_argument("--testbench", action="store_true", help="also write a self-checking cocotb bench")
    add_folder_option(parser)
    parser.set_defaults(handler=_generate)


def _generate(arguments: argparse.Namespace) -> None:
    from ..integration import ip_files

    options = DEFAULT_OPTIONS if arguments.config is None else read_config(arguments.config)[1]
    write_folder(arguments.output, ip_files(target_config(arguments), options, testbench=arguments.testbench))
