"""Analyse one file. A survey calls this in a process of its own."""

import os
import re
from dataclasses import replace

from polyscop import native
from polyscop.containment import in_this_process
from polyscop.explain import LoopReport, explain_loops
from polyscop.frontend.loading import ir_of, open_file
from polyscop.frontend.preparing import Preparation, read_source
from polyscop.frontend.source_text import SourceText
from polyscop.ir import read_module
from polyscop.ir.debuginfo import compilation_folder
from polyscop.scop import find_scops
from polyscop.support.diagnostics import InputError, PolyscopError
from polyscop.survey.records import Record
from polyscop.survey.units import Unit

_REFUSED_FLAG = re.compile(
    r"error: (?:unknown argument:?|unsupported option|the clang compiler does not support) '(.+?)'"
)
_REFUSED_VALUE = re.compile(r"error: unsupported argument '(.+?)' to option '(.+?)'")


@in_this_process()
def analyse(unit: Unit) -> list[Record]:
    try:
        module = read_module(native.canonicalize(_ir(unit)), unit.path)
    except PolyscopError as error:
        return [Record(unit.path, error=str(error))]
    return [
        _record(loop, compilation_folder(function))
        for function in module.functions
        for loop in explain_loops(function, find_scops(function))
    ]


def _ir(unit: Unit) -> str:
    """An entry of a compilation database is read as it is built, less the flags that clang lacks."""
    opened = open_file(unit.path, unit.flags)
    if isinstance(opened, str):
        return opened
    opened = replace(opened, folder=unit.folder)
    if not unit.compiler:
        source, target = SourceText.of_file(unit.path), native.Target.named(opened.cpu or "native")
        _, ir, found = read_source(opened, source.text if source else "", target, Preparation(False), False)
        return found.applied_to(ir, unit.path)  # It may be a fragment.
    if opened.language == "c" and "++" in os.path.basename(unit.compiler):
        opened = replace(opened, language="c++")
    while True:
        try:
            return ir_of(opened, None)
        except InputError as error:
            refused = {*_REFUSED_FLAG.findall(str(error))}
            refused |= {option + value for value, option in _REFUSED_VALUE.findall(str(error))}
            if refused.isdisjoint(opened.options):
                raise
            opened = replace(opened, options=tuple(flag for flag in opened.options if flag not in refused))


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
