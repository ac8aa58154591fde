"""The `polyscop` command."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

from polyscop import __version__, driver
from polyscop.support.effort import budget_factor, work_budget
from polyscop.support.entry import seldom_collecting
from polyscop.support.errors import PolyscopError

_COMPILERS = {"cc": driver.cc, "c++": driver.cxx}


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else list(arguments)
    if words and words[0] in _COMPILERS:  # Their words are clang's to parse, and they have to start quickly.
        return _COMPILERS[words[0]](words[1:])
    atexit.register(gc.freeze)  # Or Python would take all IR apart as it exits.
    return _run_command(words)


@seldom_collecting()
def _run_command(arguments: Sequence[str]) -> int:
    from polyscop.cli import analysing, inputs, optimizing, reporting, surveying
    from polyscop.containment import in_this_process

    parser = argparse.ArgumentParser(
        prog="polyscop", description="Model the loops of C, C++, Fortran or LLVM IR, and make them faster."
    )
    parser.add_argument("--version", action="version", version=f"polyscop {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=inputs.CommandParser)
    for group in (analysing, optimizing, reporting, surveying):
        group.add_commands(commands)
    for name in _COMPILERS:
        commands.add_parser(name, help=f"stand in for {name} in a build, with clang's options")
    options = parser.parse_args(arguments)
    if sys.stdout is None:
        parser.error("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        factor = getattr(options, "budget", None)
        with (
            in_this_process(),
            work_budget(budget_factor() if factor is None else factor),
            warnings.catch_warnings(),
        ):
            warnings.showwarning = _show_warning
            options.run(options)
        sys.stdout.flush()
    except PolyscopError as error:
        print(f"polyscop: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        with suppress(OSError):  # Or Python would try to write the rest as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has seen enough.
            return 141
        print(f"polyscop: {error}", file=sys.stderr)
        return 1
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"polyscop: warning: {message}", file=sys.stderr)
