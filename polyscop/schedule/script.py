"""The text form of a schedule: a version line, and then one step a line.

    polyscop schedule 1
    scop("gemm", entry="for.cond")      # Optional: which SCoP the steps are for.
    interchange("j", "k")
    tile({"i": 32, "k": 32})

A step looks like the call of the `Schedule` method that takes it. Python's parser reads the line, but
nothing is evaluated: arguments must be plain literals. Users store scripts, so a change to what a step
means needs a new version number.
"""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from polyscop.ir import FunctionPrinter
from polyscop.ir.debuginfo import source_name
from polyscop.scop import Scop
from polyscop.support.diagnostics import InputError

VERSION_LINE = "polyscop schedule 1"
MAX_CHARACTERS = 1 << 20
MAX_STEPS = 1000
STEP_NAMES = (
    *("order", "interchange", "tile", "strip_mine", "skew", "shift", "reverse", "fuse", "distribute"),
    *("split", "unroll", "unroll_and_jam", "vectorize", "parallelize", "pack"),
    *(
        "expand",
        "privatize",
        "localize",
        "contract",
        "split_borders",
        "guard",
        "allow_reassociation",
        "recompute",
        "layout",
    ),
    "otherwise",
)


@dataclass(frozen=True, slots=True)
class Step:
    """One call of a `Schedule` method. `str` gives its line in a script."""

    name: str
    arguments: tuple[Any, ...] = ()
    named: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        named = (f"{key}={_literal(value)}" for key, value in self.named.items())
        return f"{self.name}({', '.join([*map(_literal, self.arguments), *named])})"


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | dict) else repr(value)


def write_script(scop: Scop, steps: Iterable[Step]) -> str:
    level = {"level": "source"} if scop.level == "source" else {}
    subject = Step("scop", (scop.function.name,), {"entry": _entry_name(scop)} | level)
    return "".join(f"{line}\n" for line in (VERSION_LINE, subject, *steps))


def _entry_name(scop: Scop) -> str:
    return FunctionPrinter(scop.function).spellings[scop.entry].removeprefix("%")


@dataclass(frozen=True, slots=True)
class Script:
    """A script that has been parsed. Whether its steps make sense only shows when they are taken."""

    file: str | None  # For messages.
    steps: dict[int, Step]  # By line number.
    subject_line: int = 0  # That of `scop(...)`, which gives the next three.
    function: str | None = None
    entry: str | None = None
    level: str | None = None

    def place(self, line: int) -> str:
        return f"{self.file}:{line}" if self.file else f"line {line}"

    def mismatch(self, scop: Scop) -> str:
        """The error message if the script says that it is for another SCoP, and otherwise nothing."""
        name, start = scop.function.name, f"{self.place(self.subject_line)}: the script is for the"
        if self.function not in (None, name, source_name(scop.function)):
            return f"{start} function {self.function!r}, not {name!r}"
        if self.entry is not None and self.entry != (entry := _entry_name(scop)):
            return f"{start} SCoP at the block {self.entry!r}, but this one starts at {entry!r}"
        return ""


def read_script(text: str, file: str | None = None) -> Script:
    """Parse `text`, or raise an `InputError` that names the line at fault."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{file or 'the script'} is longer than {MAX_CHARACTERS} characters")
    numbered = enumerate(map(str.strip, re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))), 1)
    lines = [(number, line) for number, line in numbered if line and not line.startswith("#")]
    script = Script(file, {})
    number, first = lines[0] if lines else (1, "")
    try:
        _check_version(first)
        for position, (number, line) in enumerate(lines[1:]):
            step = _step(line)
            if step.name == "scop" and position == 0:
                script = Script(file, {}, number, *_subject(step))
            elif step.name == "scop":
                raise InputError("scop(...) must come straight after the version line")
            elif len(script.steps) == MAX_STEPS:
                raise InputError(f"a script can have at most {MAX_STEPS} steps")
            else:
                script.steps[number] = step
    except InputError as error:
        raise InputError(f"{script.place(number)}: {error}") from None
    return script


def _check_version(line: str) -> None:
    words = line.partition("#")[0].split()
    if len(words) != 3 or words[:2] != VERSION_LINE.split()[:2]:
        raise InputError(f'a script must start with the line "{VERSION_LINE}"')
    if words != VERSION_LINE.split():
        raise InputError(f'this polyscop reads "{VERSION_LINE}", not version {words[2][:20]!r}')


def _subject(step: Step) -> tuple[str, str | None, str | None]:
    values = [*step.arguments, *step.named.values()]
    if step.named.get("level", "ir") not in ("ir", "source"):
        raise InputError('the level must be "ir" or "source"')
    is_known = set(step.named) <= {"entry", "level"}
    if len(step.arguments) != 1 or not is_known or not all(isinstance(v, str) for v in values):
        raise InputError('write scop("FUNCTION") or scop("FUNCTION", entry="BLOCK")')
    return step.arguments[0], step.named.get("entry"), step.named.get("level")


def _step(line: str) -> Step:
    try:
        with warnings.catch_warnings(action="ignore"):
            call = ast.parse(line, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise InputError(f'expected one step, such as reverse("i"), not {line[:80]!r}')
    if (name := call.func.id) not in ("scop", *STEP_NAMES):
        raise InputError(f"there is no step {name[:80]!r}; the steps are {', '.join(sorted(STEP_NAMES))}")
    named = {keyword.arg: _value(keyword.value) for keyword in call.keywords if keyword.arg}
    if len(named) < len(call.keywords):
        raise InputError("each named argument must be given once, as name=value")
    return Step(name, tuple(map(_value, call.args)), named)


def _value(node: ast.expr) -> object:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError, OverflowError, RecursionError):
        value = ...
    for part in [*value, *value.values()] if isinstance(value, dict) else [value]:
        if not (isinstance(part, str | None) or (isinstance(part, int) and part.bit_length() < 64)):
            raise InputError(
                "an argument must be a string, a 64-bit integer, True, False, None or a dict of those"
            )
    return value
