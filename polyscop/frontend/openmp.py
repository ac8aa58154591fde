"""Remember where a source has OpenMP directives that were ignored, for lack of `-fopenmp`.

The compiler leaves no trace of them, so the first one is noted in the IR, which carries it to the reports:

    !polyscop.ignored.openmp = !{!9}
    !9 = !{!"k.c", i32 6, i32 9}
"""

import re

from polyscop.ir.names import quote, unquote
from polyscop.support.diagnostics import Location, Remark

IGNORED = "this OpenMP directive and any others are ignored; pass -fopenmp to keep their threads"

_NOTE = "!polyscop.ignored.openmp"
_CLANGS_WARNING = re.compile(r"^(.+):(\d+):(\d+): \w+: .*-Wsource-uses-openmp\]$", re.M)
_FORTRAN_DIRECTIVE = re.compile(r"^(?:[c*]|[ \t]*!)\$omp\b", re.M | re.I)


def ignored_by_clang(messages: str) -> Location | None:
    """The place of the first directive, from the warning that `-Wsource-uses-openmp` gives."""
    found = _CLANGS_WARNING.search(messages)
    return Location(found[1], int(found[2]), int(found[3])) if found else None


def first_in_fortran(text: str, file: str) -> Location | None:
    found = _FORTRAN_DIRECTIVE.search(text)
    return Location(file, text.count("\n", 0, found.start()) + 1) if found else None


def with_notes(ir: str, place: Location | None) -> str:
    if place is None:
        return ir
    number = max(map(int, re.findall(r"^!(\d+) = ", ir, re.M)), default=0) + 1
    file = quote(place.file).strip('"')
    return (
        f'{ir}\n{_NOTE} = !{{!{number}}}\n!{number} = !{{!"{file}", i32 {place.line}, i32 {place.column}}}\n'
    )


def ignored_directives(ir: str) -> list[Remark]:
    """The remark for a module that has such a note."""
    noted = re.search(rf"\n{_NOTE} = !\{{(!\d+)\}}", ir)
    found = noted and re.search(rf'\n{noted[1]} = !\{{!("[^"]*"), i32 (\d+), i32 (\d+)\}}', ir)
    if not found:
        return []
    return [
        Remark("openmp", Location(unquote(found[1]), int(found[2]), int(found[3])), IGNORED, applied=False)
    ]
