"""The `polyscop` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from polyscop.cli import analysing, optimizing, reporting, surveying
from polyscop.diagnostics import PolyscopError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="polyscop", description="Model the loops of C, C++ or LLVM IR, and make them faster."
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for group in (analysing, optimizing, reporting, surveying):
        group.add_commands(commands)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
        sys.stdout.flush()
    except PolyscopError as error:
        print(f"polyscop: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
