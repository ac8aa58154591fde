"""Find `#pragma scop` and `#pragma endscop`. The preprocessor says which of them count, and on what lines."""

import codecs
import re
from collections.abc import Iterator

from polyscop.analysis.marked import Mark
from polyscop.support.diagnostics import InputError

PRAGMA = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+(scop|endscop)\b.*", re.M)
_LINE_MARKER = re.compile(r'# (\d+) "(.*)"((?: \d)*)')


def may_have_marks(text: str) -> bool:
    """A quick test, which spares most files a run of the preprocessor."""
    return bool(re.search(r"(?i:pragma)\W+(?:end)?scop\b", text))


def marks_in(preprocessed: str) -> tuple[Mark, ...]:
    """The regions in a file itself, not in its headers. Raises `InputError` for a lone pragma."""
    marks, opening = [], None
    for word, file, line in _pragmas(preprocessed):
        if word == "scop" and opening:
            raise _lone(file, line, f"#pragma scop within the region that starts on line {opening[1]}")
        if word == "scop":
            opening = file, line
        elif opening and opening[0] == file:
            marks.append(Mark(file, opening[1], line))
            opening = None
        else:
            raise _lone(file, line, "#pragma endscop has no #pragma scop before it")
    if opening:
        raise _lone(*opening, "#pragma scop has no #pragma endscop after it")
    return tuple(marks)


def _pragmas(preprocessed: str) -> Iterator[tuple[str, str, int]]:
    file, line, depth = "", 0, 0
    for text in preprocessed.split("\n"):
        if marker := _LINE_MARKER.fullmatch(text):
            file = codecs.escape_decode(marker[2].encode())[0].decode(errors="replace")  # type: ignore[attr-defined]
            line, depth = int(marker[1]), depth + ("1" in marker[3]) - ("2" in marker[3])
            continue
        if depth == 0 and (pragma := PRAGMA.match(text)):
            yield pragma[1], file, line
        line += 1


def _lone(file: str, line: int, problem: str) -> InputError:
    return InputError(
        f"{file}:{line}: {problem}\n  hint: --ignore-marks, or marks=False, reads the file without them"
    )
