"""What a survey finds, as JSON Lines, CSV and a summary."""

import csv
import io
import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path

from polyscop.frontend import language_of
from polyscop.support.diagnostics import PolyscopError, expect
from polyscop.support.output import write_file

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True, slots=True)
class Record:
    """One loop, or with `error` set, one file that could not be analysed."""

    file: str
    line: int = 0
    column: int = 0
    function: str = ""
    loop: str = ""
    depth: int = 0
    modelled: bool = False
    parallel: bool | None = None  # None if that is not known.
    reason: str = ""  # The code of the rejection.
    message: str = ""  # Why it is not modelled, or else what its dependences allow.
    error: str = ""


@dataclass(frozen=True, slots=True)
class Survey:
    """A sequence of records; `str` gives the summary."""

    records: tuple[Record, ...]
    files: int

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Record:
        return self.records[index]

    @property
    def reasons(self) -> list[tuple[str, int]]:
        """How many loops each reason leaves out, the commonest first."""
        return Counter(record.reason for record in self.records if record.reason).most_common()

    def __str__(self) -> str:
        failed = [record for record in self.records if record.error]
        modelled = [record for record in self.records if record.modelled]
        lines = [
            f"{self.files} files, {len(self.records) - len(failed)} loops: {len(modelled)} modelled, "
            f"{sum(record.parallel is True for record in modelled)} of them parallel"
        ]
        lines += ["Not modelled:"] * bool(self.reasons) + [f"{n:8}  {reason}" for reason, n in self.reasons]
        if failed:
            lines.append(f"{len(failed)} of the files could not be analysed; the first:\n{failed[0].error}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)

    def to_json_lines(self) -> str:
        return "".join(json.dumps(asdict(record)) + "\n" for record in self.records)

    def to_csv(self) -> str:
        """Text that a spreadsheet would run as a formula gets a `'` in front."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(field.name for field in fields(Record))
        for row in map(astuple, self.records):
            writer.writerow(
                f"'{x}" if isinstance(x, str) and x.startswith(_FORMULA_STARTS) else x for x in row
            )
        return text.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write CSV if the name ends in .csv, else JSON Lines."""
        check_records_file(path)
        write_file(path, self.to_csv() if Path(path).suffix.lower() == ".csv" else self.to_json_lines())


def check_records_file(path: str | os.PathLike[str]) -> None:
    """A slip such as `-o src/*.c` must not cost the user a source file."""
    expect(path, str | os.PathLike, "the output", "a path")
    if language_of(path):
        raise PolyscopError(f"cannot write {path}: that is the name of a program; use .csv or .jsonl")
