"""`polyscop scops`, `deps` and `explain`."""

import argparse
import sys

from polyscop.cli.inputs import Commands, add_file_command, load_program
from polyscop.scop import Scop


def add_commands(commands: Commands) -> None:
    for name, run in (("scops", scops), ("deps", deps)):
        parser = add_file_command(commands, name, run)
        parser.add_argument("--function", metavar="F", help="only this function")
        parser.add_argument("--granularity", choices=["bb"], help="one statement for each basic block")


def _scops(options: argparse.Namespace) -> list[Scop]:
    found = load_program(options).scops(options.function, granularity=options.granularity)
    if not found:
        print("polyscop: no loop was modelled; `polyscop explain` says why", file=sys.stderr)
    return found


def scops(options: argparse.Namespace) -> None:
    """print the model of each SCoP, with its access relations"""
    for scop in _scops(options):
        print(scop)


def deps(options: argparse.Namespace) -> None:
    """print the dependences of each SCoP"""
    for scop in _scops(options):
        print(scop.dependences())
