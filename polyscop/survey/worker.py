"""Analyse one file: a Unit as JSON on standard input, its records as JSON on standard output."""

import json
import os
import sys
from dataclasses import asdict

from polyscop.diagnostics import PolyscopError
from polyscop.explain import LoopReport, explain_loops
from polyscop.program import load
from polyscop.scop import find_scops
from polyscop.survey.records import Record
from polyscop.survey.units import Unit


def analyse(unit: Unit) -> list[Record]:
    try:
        program = load(unit.path, includes=unit.includes, defines=unit.defines)
    except PolyscopError as error:
        return [Record(unit.path, error=str(error))]
    reports = (loop for f in program.module.functions for loop in explain_loops(f, find_scops(f)))
    return list(map(_record, reports))


def _record(report: LoopReport) -> Record:
    place, rejection = report.location, report.rejection
    return Record(
        os.path.abspath(place.file) if os.path.exists(place.file) else place.file,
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


if __name__ == "__main__":
    json.dump([asdict(record) for record in analyse(Unit(**json.load(sys.stdin)))], sys.stdout)
