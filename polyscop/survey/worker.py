"""Analyse one file. A survey calls this in a process of its own."""

import os

from polyscop.containment import in_this_process
from polyscop.explain import LoopReport, explain_loops
from polyscop.ir.debuginfo import compilation_folder
from polyscop.program import load
from polyscop.scop import find_scops
from polyscop.support.diagnostics import PolyscopError
from polyscop.survey.records import Record
from polyscop.survey.units import Unit


@in_this_process()
def analyse(unit: Unit) -> list[Record]:
    try:
        program = load(unit.path, includes=unit.includes, defines=unit.defines)
    except PolyscopError as error:
        return [Record(unit.path, error=str(error))]
    return [
        _record(loop, compilation_folder(function))
        for function in program.module.functions
        for loop in explain_loops(function, find_scops(function))
    ]


def _record(report: LoopReport, folder: str) -> Record:
    place, rejection = report.location, report.rejection
    return Record(
        place.file if place.file.startswith("<") else os.path.abspath(os.path.join(folder, place.file)),
        place.line,
        place.column,
        report.function,
        report.name,
        report.depth,
        report.modelled,
        report.parallel,
        rejection.code if rejection else "",
        rejection.message if rejection else report.dependences,
    )
