"""`polyscop opt`."""

import argparse
import sys
from pathlib import Path

from polyscop.cli.inputs import Commands, add_file_command, add_target_options, load_program, target_options
from polyscop.frontend import language_of
from polyscop.pipeline import PASSES
from polyscop.program import Program, output_format
from polyscop.schedule import Schedule
from polyscop.schedule.jscop_reader import load_jscop
from polyscop.support.diagnostics import InputError, PolyscopError
from polyscop.support.output import check_output

_SHOWN_MISMATCHES = 10


def add_commands(commands: Commands) -> None:
    parser = add_file_command(commands, "opt", opt)
    parser.add_argument("-o", dest="output", metavar="OUT", required=True, help="a .ll, .bc, .s or .o file")
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--passes", metavar="A,B", help=f"run only these, from: {', '.join(PASSES)}")
    way.add_argument("--schedule", metavar="S.jscop", action="append", help="use this schedule for its SCoP")
    parser.add_argument("--function", metavar="F", help="the function that --schedule is for")
    parser.add_argument(
        "--print-after", metavar="A,B", default="", help="print the IR after these passes, or all"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="say what each pass did")
    add_target_options(parser)


def opt(options: argparse.Namespace) -> None:
    """optimize a file"""
    is_same_format = output_format(options.output) == Path(options.file).suffix  # IR may be updated in place.
    check_output(options.output, [] if is_same_format else [options.file])
    if options.function and not options.schedule:
        raise PolyscopError("--function says what --schedule is for; opt always works on the whole file")
    settings = {**target_options(options), "print_after": _names(options.print_after)}
    if options.passes is None:
        program = load_program(options)
        schedules = [_schedule(program, options.function, path) for path in options.schedule or ()]
        program = program.optimize(*schedules, **settings)
    else:
        program = load_program(options, canonicalize=language_of(options.file) in ("c", "c++"))
        program = program.run_passes(*_names(options.passes), **settings)
    program.save(options.output)
    for remark in program.remarks if options.verbose else ():
        print(f"{remark.location}: {remark.stage}: {remark.message}", file=sys.stderr)


def _names(listed: str) -> list[str]:
    return [name for name in listed.split(",") if name]


def _schedule(program: Program, function: str | None, path: str) -> Schedule:
    """The file's schedule, for the one SCoP that it describes at either granularity."""
    document, mismatches = load_jscop(path), dict[object, str]()
    for granularity in (None, "bb"):
        fitting = []
        for scop in program.scops(function, granularity=granularity):
            try:
                fitting.append(Schedule.from_jscop(scop, document))
            except InputError as error:
                mismatches.setdefault(scop.location, str(error).removeprefix("JSCoP: "))
        if len(fitting) > 1:
            places = ", ".join(str(schedule.scop.location) for schedule in fitting)
            raise InputError(f"{path} fits the SCoPs at {places}; choose with --function")
        if fitting:
            return fitting[0]
    if len(set(mismatches.values())) == 1:
        raise InputError(f"{path}: {mismatches.popitem()[1]}")
    reasons = [f"\n{place}: {reason}" for place, reason in mismatches.items()]
    raise InputError(f"{program.name} has no SCoP for {path}" + "".join(reasons[:_SHOWN_MISMATCHES]))
