"""What tuning has found."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from polyscop.pipeline import Options
from polyscop.program import Program
from polyscop.schedule import Schedule
from polyscop.schedule.script import read_script
from polyscop.support.diagnostics import PolyscopError, expect
from polyscop.support.output import write_file
from polyscop.tuning.compiling import scops_of
from polyscop.tuning.sizes import sizes_in

ORIGINAL, AUTOMATIC = "original", "automatic"


@dataclass(frozen=True, slots=True)
class Trial:
    """One candidate, and how it did."""

    name: str
    scripts: tuple[str, ...] = field(repr=False)  # One for each SCoP that it changes.
    seconds: float | None  # For one call. None if it failed.
    error: str = ""  # Why it failed.
    rounds: int = 0  # How often it was timed again in the final, in turns with the other finalists.

    @property
    def sizes(self) -> dict[str, int]:
        """Those of its tiles, jammed loops and vectors."""
        return {name: size for script in self.scripts for name, size in sizes_in(script).items()}


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """Every trial, in the order in which they ran, and the winner among them."""

    program: Program
    trials: tuple[Trial, ...]
    best: Trial
    options: Options

    @property
    def original(self) -> Trial:
        """The code as LLVM alone compiles it."""
        return self.trials[0]

    @property
    def automatic(self) -> Trial:
        """The code from the whole automatic pipeline."""
        return self.trials[1]

    @property
    def speedup(self) -> float:
        """How many times as fast as the original the winner is."""
        return self._times_as_fast(self.original)

    @property
    def gain(self) -> float:
        """How many times as fast as the automatic choice the winner is. NaN if that failed."""
        return self._times_as_fast(self.automatic)

    @cached_property
    def schedules(self) -> tuple[Schedule, ...]:
        """The winner's, for `program.compile`. None are needed for what only the automatic pipeline does."""
        scripts = [read_script(text) for text in self.best.scripts]
        return tuple(
            Schedule.from_script(scop, script)
            for script in scripts
            for scop in scops_of(self.program, (script.function or "",))
            if not script.mismatch(scop)
        )

    def compile(self) -> Any:
        """The winner as native code, like the result of `program.compile`."""
        is_original, options = self.best.name == ORIGINAL, self.options
        return self.program.compile(
            *(() if self.best.name in (ORIGINAL, AUTOMATIC) else self.schedules),
            optimize=not is_original,
            threads=options.threads,
            reassociate=options.reassociate,
        )

    def to_script(self) -> str:
        """The winner's script, if it changes one SCoP."""
        if len(scripts := self._scripts()) > 1:
            raise PolyscopError(f"there are {len(scripts)} scripts, one for each SCoP; see `best.scripts`")
        return scripts[0]

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the winner's script, and return the path. Several go to `name-1.txt`, `name-2.txt`..."""
        expect(path, str | os.PathLike, "the output", "a path")
        scripts, path = self._scripts(), Path(path)
        numbered = [path.parent / f"{path.stem}-{k}{path.suffix}" for k in range(1, len(scripts) + 1)]
        paths = numbered if len(scripts) > 1 else [path]
        for each, script in zip(paths, scripts, strict=True):
            write_file(each, script)
        return paths

    def __repr__(self) -> str:
        ordered = sorted(
            self.trials, key=lambda trial: (trial is not self.best, trial.seconds or float("inf"))
        )
        head = (
            f"best of {len(self.trials)} trials: {self.best.name}; {self.speedup:.2f}x the original, "
            f"{self.gain:.2f}x the automatic choice"
        )
        return "\n".join([head, *map(_row, ordered)])

    def _times_as_fast(self, other: Trial) -> float:
        return other.seconds / self.best.seconds if other.seconds and self.best.seconds else float("nan")

    def _scripts(self) -> tuple[str, ...]:
        if not self.best.scripts:
            raise PolyscopError(f"there is no script: no schedule is as fast as the {self.best.name} code")
        return self.best.scripts


def _row(trial: Trial) -> str:
    if trial.seconds is None:
        return f"{'failed':>13}  {trial.name}: {trial.error}"
    return f"{1000 * trial.seconds:10.4g} ms  {trial.name}" + " (finalist)" * bool(trial.rounds)
