"""`polyscop scops`, `deps` and `explain`."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from polyscop.cli.inputs import Commands, add_file_command, add_target_options, load_program, target_options
from polyscop.scop import Scop
from polyscop.scop.dependences.queries import Dependences
from polyscop.scop.exchange.openscop_reader import read_openscop
from polyscop.scop.facade import scop_of
from polyscop.scop.printing.blackboard import heading, is_as_written
from polyscop.support.diagnostics import PolyscopError

_OPENSCOP = (".scop", ".openscop")
_NO_LOOP = "no loop was modelled; `polyscop explain` says why"
_NO_REGION = "no marked region was modelled; --ignore-marks looks for SCoPs everywhere"
_LEVEL_HELP = "the source's terms or the IR's (default: source for text or OpenScop from source, else ir)"


def add_commands(commands: Commands) -> None:
    for run, formats in ((scops, ["jscop", "openscop"]), (deps, []), (explain, [])):
        parser = add_file_command(commands, run.__name__, run)
        parser.add_argument("--function", metavar="F", help="only this function")
        parser.add_argument("--format", choices=["text", "json", *formats], default="text")
        if run is explain:
            add_target_options(parser)
        else:
            parser.add_argument("--level", choices=["source", "ir"], help=_LEVEL_HELP)
            parser.add_argument("--granularity", choices=["bb"], help="one statement for each basic block")
            parser.add_argument("--index", metavar="N", type=int, help="only the Nth SCoP, counting from 0")
        if run is deps:
            parser.add_argument("--memory-based", action="store_true", help="keep pairs with a write between")
            parser.add_argument("--all", action="store_true", help="list those of scalars and reductions too")


def _chosen_scops(options: argparse.Namespace) -> list[Scop]:
    if options.file.endswith(_OPENSCOP):
        found = list(map(scop_of, read_openscop(Path(options.file))))
    else:
        program = load_program(options)
        is_as_source = options.format in ("text", "openscop") and program.source and not options.granularity
        level = options.level or ("source" if is_as_source else "ir")
        found = program.scops(options.function, granularity=options.granularity, level=level)
        if not found:
            is_marked = any(not mark.is_implicit for mark in program.marks)
            print(f"polyscop: {_NO_REGION if is_marked else _NO_LOOP}", file=sys.stderr)
    if options.index is None:
        return found
    if options.index not in range(len(found)):
        raise PolyscopError(f"there is no SCoP {options.index}: {options.file} has {len(found)}")
    return [found[options.index]]


def _print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def scops(options: argparse.Namespace) -> None:
    """print the model of each SCoP, with its access relations"""
    found = _chosen_scops(options)
    if options.format == "json":
        _print_json([scop.to_json() for scop in found])
    elif options.format == "jscop":
        if len(found) != 1:
            raise PolyscopError(
                f"a JSCoP file holds one SCoP, not {len(found)}; choose with --function or --index"
            )
        _print_json(found[0].to_jscop())
    elif options.format == "openscop":
        print(*(scop.to_openscop() for scop in found), sep="\n", end="")
    else:
        for scop in found:
            print(scop)


def deps(options: argparse.Namespace) -> None:
    """print the dependences of each SCoP"""
    found = [scop.dependences(memory_based=options.memory_based) for scop in _chosen_scops(options)]
    if options.format == "json":
        _print_json([dependences.to_json() for dependences in found])
        return
    for dependences in found:
        is_listed = options.all or is_as_written(dependences.scop)
        print(*(_one_by_one(dependences, options.all) if is_listed else _as_polly(dependences)), sep="\n")


def _one_by_one(dependences: Dependences, is_complete: bool) -> Iterator[str]:
    scop = dependences.scop
    yield f"Dependences in {heading(scop)}\n\n{dependences.to_text(all=is_complete)}"
    if not is_complete and (hidden := len(dependences.per_access) - len(dependences.essential)):
        yield f"(--all lists the {hidden} dependences of private scalars and reductions.)"
    yield ""
    yield from map(str, dependences.loops)
    yield from dict.fromkeys(f"assuming that {assumption.description}" for assumption in scop.assumptions)
    yield ""


def _as_polly(dependences: Dependences) -> Iterator[str]:
    scop = dependences.scop
    yield from (f"Function: {scop.function.name}, SCoP at {scop.location}", str(dependences), "\tLoops:")
    yield from (f"\t\t{loop}" for loop in dependences.loops)
    yield from ["\tAssuming:"] * bool(scop.assumptions) + [f"\t\t{a.description}" for a in scop.assumptions]


def explain(options: argparse.Namespace) -> None:
    """say of every loop whether it is modelled, parallel and optimized, or why not"""
    explanation = load_program(options).explain(options.function, **target_options(options))
    if options.format == "json":
        _print_json(explanation.to_json())
    else:
        print(explanation)
