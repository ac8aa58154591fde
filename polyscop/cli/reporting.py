"""`polyscop report`."""

import argparse
from pathlib import Path

from polyscop.cli.inputs import Commands, add_file_command, add_target_options, load_program, target_options
from polyscop.support.diagnostics import PolyscopError
from polyscop.support.output import check_output, write_file


def add_commands(commands: Commands) -> None:
    parser = add_file_command(commands, "report", report)
    parser.add_argument("-o", dest="output", metavar="OUT", required=True, help="an .html file")
    parser.add_argument("--function", metavar="F", help="only this function")
    add_target_options(parser)


def report(options: argparse.Namespace) -> None:
    """write one web page with the source, models, dependences, pictures and schedules"""
    from polyscop.report import render  # It is slow to load, and no other command needs it.

    if Path(options.output).suffix.lower() not in (".html", ".htm"):
        raise PolyscopError(f"cannot write {options.output}: the name must end in .html")
    check_output(options.output, [options.file])
    write_file(options.output, render(load_program(options), options.function, **target_options(options)))
