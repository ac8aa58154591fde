"""`polyscop opt`."""

import argparse
import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from polyscop.cli.inputs import Commands, add_file_command, add_target_options, load_program, target_options
from polyscop.frontend import language_of
from polyscop.pipeline import PASSES
from polyscop.program import Program, output_format
from polyscop.schedule import Schedule
from polyscop.schedule.jscop_reader import parse_jscop, read_schedule_file
from polyscop.schedule.script import Script, read_script
from polyscop.scop import Scop
from polyscop.scop.exchange.jscop import region_name
from polyscop.scop.exchange.openscop_reader import is_openscop, one_model
from polyscop.splicing.files import STAGE
from polyscop.support.diagnostics import InputError, PolyscopError, Remark
from polyscop.support.output import check_output

_SHOWN_MISMATCHES = 10


def add_commands(commands: Commands) -> None:
    parser = add_file_command(commands, "opt", opt)
    parser.add_argument(
        "-o", dest="output", metavar="OUT", required=True, help="a .c, .ll, .bc, .s or .o file"
    )
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--passes", metavar="A,B", help=f"run only these, from: {', '.join(PASSES)}")
    way.add_argument(
        "--schedule", metavar="FILE", action="append", help="apply this script, JSCoP or OpenScop file"
    )
    parser.add_argument("--function", metavar="F", help="the function that --schedule is for")
    parser.add_argument(
        "--print-after", metavar="A,B", default="", help="print the IR after these passes, or all"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="say what each pass did")
    add_target_options(parser)


def opt(options: argparse.Namespace) -> None:
    """optimize a file"""
    is_c = Path(options.output).suffix == ".c"
    is_same_format = not is_c and output_format(options.output, also=[".c"]) == Path(options.file).suffix
    check_output(options.output, [] if is_same_format else [options.file])  # IR may be updated in place.
    if options.function and not options.schedule:
        raise PolyscopError("--function says what --schedule is for; opt always works on the whole file")
    if is_c:
        _write_c(options)
        return
    settings = {**target_options(options), "print_after": _names(options.print_after)}
    if options.passes is None:
        program = load_program(options)
        schedules = [_schedule(program, options.function, path) for path in options.schedule or ()]
        program = program.optimize(*schedules, **settings)
    else:
        program = load_program(options, canonicalize=language_of(options.file) not in ("ll", "bc"))
        program = program.run_passes(*_names(options.passes), **settings)
    program.save(options.output)
    _report(program.remarks if options.verbose else ())


def _write_c(options: argparse.Namespace) -> None:
    """A nest that cannot be written as C is always reported, and with `--schedule`, all that is left out."""
    if options.passes is not None or options.print_after:
        raise PolyscopError("--passes and --print-after work on IR, and cannot be used for C output")
    program = load_program(options)
    schedules = [_schedule(program, options.function, path) for path in options.schedule or ()]
    result = program.to_c(*schedules, **target_options(options))
    result.save(options.output)
    _report(r for r in result.remarks if options.verbose or r.stage == STAGE or (schedules and not r.applied))


def _report(remarks: Iterable[Remark]) -> None:
    for remark in remarks:
        print(f"{remark.location}: {remark.stage}: {remark.message}", file=sys.stderr)


def _names(listed: str) -> list[str]:
    return [name for name in listed.split(",") if name]


def _schedule(program: Program, function: str | None, path: str) -> Schedule:
    """The schedule in a script, JSCoP or OpenScop file, for the one SCoP that it fits, marked or not."""
    try:
        return _schedule_among(program, function, path)
    except InputError:
        if program.marks:
            with suppress(InputError):
                return _schedule_among(program.without_marks(), function, path)
        raise


def _schedule_among(program: Program, function: str | None, path: str) -> Schedule:
    data = read_schedule_file(path)
    text = data.decode(json.detect_encoding(data), errors="replace")
    if is_openscop(text):
        return _from_openscop(program, function, path)
    if text.lstrip().startswith(("{", "[")):
        return _from_jscop(program, function, path, parse_jscop(data, path))
    return _from_script(program, function, path, read_script(text, path))


def _from_script(program: Program, function: str | None, path: str, script: Script) -> Schedule:
    """A script does not say how the SCoP was cut into statements, so both ways are tried."""
    errors: dict[object, PolyscopError] = {}
    for granularity in (None, "bb"):
        fitting = []
        for scop in _subjects(program, function, script, granularity):
            try:
                fitting.append(Schedule.from_script(scop, script))
            except PolyscopError as error:
                errors.setdefault(scop.location, error)
        if fitting and not (granularity is None and any(map(_is_refusal, errors.values()))):
            return _only(fitting, path, 'name one in a line such as scop("f", entry="for.cond")')
        if fitting:
            break
    raise _no_scop(program, path, {place: str(error) for place, error in errors.items()})


def _is_refusal(error: PolyscopError) -> bool:
    """Whether the steps fit the SCoP, so that it may be the one that was meant."""
    return not isinstance(error, InputError)


def _subjects(program: Program, function: str | None, script: Script, granularity: str | None) -> list[Scop]:
    """The SCoPs that agree with the script's `scop` line, if it has one."""
    if script.function is None:
        return program.scops(function, granularity=granularity)
    place = script.place(script.subject_line)
    try:
        scops = program.scops(function or script.function, granularity=granularity)
    except PolyscopError as error:
        raise InputError(f"{place}: {error}") from None
    subjects = [scop for scop in scops if not script.mismatch(scop)]
    if not subjects and granularity is None:
        raise InputError(script.mismatch(scops[0]) if scops else f"{place}: the function has no SCoP")
    return subjects


def _from_jscop(program: Program, function: str | None, path: str, document: Any) -> Schedule:
    mismatches: dict[object, str] = {}
    for granularity in (None, "bb"):
        fitting = []
        for scop in program.scops(function, granularity=granularity):
            try:
                fitting.append(Schedule.from_jscop(scop, document))
            except InputError as error:
                mismatches.setdefault(scop.location, f"{path}: {str(error).removeprefix('JSCoP: ')}")
        if fitting:
            return _only(_closest(fitting, document), path, "choose with --function")
    raise _no_scop(program, path, mismatches)


def _from_openscop(program: Program, function: str | None, path: str) -> Schedule:
    fitting, mismatches = [], dict[object, str]()
    one_model(Path(path), None)  # A malformed file is no mismatch.
    for scop in program.scops(function):
        try:
            fitting.append(Schedule.from_openscop(scop, Path(path)))
        except InputError as error:
            mismatches[scop.location] = str(error)
    if not fitting:
        raise _no_scop(program, path, mismatches)
    return _only(fitting, path, "choose with --function")


def _closest(fitting: list[Schedule], document: Any) -> list[Schedule]:
    """One schedule for each region that has the file's name, or else for each region that it fits."""
    by_region = {(schedule.scop.entry, schedule.scop.exit): schedule for schedule in fitting}.values()
    return [each for each in by_region if region_name(each.scop) == document.get("name")] or list(by_region)


def _only(fitting: list[Schedule], path: str, advice: str) -> Schedule:
    if len(fitting) > 1:
        places = ", ".join(str(schedule.scop.location) for schedule in fitting)
        raise InputError(f"{path} fits the SCoPs at {places}; {advice}")
    return fitting[0]


def _no_scop(program: Program, path: str, reasons: dict[object, str]) -> InputError:
    if len(set(reasons.values())) == 1:
        return InputError(reasons.popitem()[1])
    lines = [f"\n{place}: {reason}" for place, reason in reasons.items()]
    return InputError(f"{program.name} has no SCoP for {path}" + "".join(lines[:_SHOWN_MISMATCHES]))
