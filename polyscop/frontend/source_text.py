"""The text that a program was read from, kept to be shown beside what was found in it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from polyscop.frontend.loading import SOURCE_LANGUAGES, language_named, language_of
from polyscop.support.diagnostics import Location


@dataclass(frozen=True, slots=True)
class SourceText:
    file: str
    language: str  # "c", "c++", "fortran" or "python".
    text: str = field(repr=False)
    first_line: int = 1  # Of `text` in the file.

    @staticmethod
    def of_file(path: str | os.PathLike[str]) -> SourceText | None:
        """None for IR, which shows itself."""
        name, language = os.fspath(path), language_of(path)
        if language is None or language not in SOURCE_LANGUAGES:
            return None
        return SourceText(name, language, Path(name).read_text("utf-8-sig", errors="replace"))

    @staticmethod
    def of_string(text: str, language: str) -> SourceText | None:
        language = language_named(language)
        return SourceText("<source>", language, text) if language in SOURCE_LANGUAGES else None

    def holds(self, location: Location) -> bool:
        """Whether a location is in this text. Compilers drop leading folders from a file's name."""
        own, other = (PurePath(os.path.normpath(name)).parts for name in (self.file, location.file))
        lines = range(self.first_line, self.first_line + self.text.count("\n") + 1)
        return location.line in lines and own[-len(other) :] == other
