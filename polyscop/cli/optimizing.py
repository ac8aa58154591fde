"""`polyscop opt`."""

import argparse
import sys

from polyscop.cli.inputs import Commands, add_file_command, add_target_options, load_program, target_options
from polyscop.frontend import language_of
from polyscop.pipeline import PASSES
from polyscop.program import output_format


def add_commands(commands: Commands) -> None:
    parser = add_file_command(commands, "opt", opt)
    parser.add_argument("-o", dest="output", metavar="OUT", required=True, help="a .ll, .bc, .s or .o file")
    parser.add_argument("--passes", metavar="A,B", help=f"run only these, from: {', '.join(PASSES)}")
    parser.add_argument("-v", "--verbose", action="store_true", help="say what each pass did")
    add_target_options(parser)


def opt(options: argparse.Namespace) -> None:
    """optimize a file"""
    output_format(options.output)
    if options.passes is None:
        program = load_program(options).optimize(**target_options(options))
    else:
        program = load_program(options, canonicalize=language_of(options.file) in ("c", "c++"))
        program = program.run_passes(*filter(None, options.passes.split(",")), **target_options(options))
    program.save(options.output, cpu=options.cpu)
    for remark in program.remarks if options.verbose else ():
        print(f"{remark.location}: {remark.stage}: {remark.message}", file=sys.stderr)
