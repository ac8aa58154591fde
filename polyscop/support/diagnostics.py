"""Places in the user's code, reasons for leaving code alone, and errors."""

from dataclasses import dataclass
from types import UnionType


@dataclass(frozen=True, slots=True, order=True)
class Location:
    """A source position given debug info, otherwise a function and block of the IR."""

    file: str = ""
    line: int = 0
    column: int = 0
    function: str = ""
    block: str = ""

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")
        parts = (self.file, self.function and f"@{self.function}", self.block and f"%{self.block}")
        return ":".join(part for part in parts if part) or "<unknown>"


@dataclass(frozen=True, slots=True)
class Rejection:
    """Why some code was left as it is. This is an ordinary result, not an error."""

    code: str  # Stable, so that tests and documentation can refer to it.
    location: Location
    message: str
    hint: str = ""

    def __str__(self) -> str:
        text = f"{self.location}: {self.message} [{self.code}]"
        return f"{text}\n  hint: {self.hint}" if self.hint else text


@dataclass(frozen=True, slots=True)
class Remark:
    """What a pass did to some code, or why it did nothing."""

    stage: str  # The name of the pass, without `early-` or `late-`.
    location: Location  # For a remark about a loop, that loop's location.
    message: str
    applied: bool = True


class PolyscopError(Exception):
    """A problem that the user can act on; the command line prints it without a traceback."""


class InputError(PolyscopError):
    """Input that cannot be read: a missing file, a syntax error, invalid IR."""


class CompileError(PolyscopError):
    """Valid input that cannot be turned into native code here."""


class BudgetExceeded(PolyscopError):
    """An analysis ran out of its work budget, so its answer is unknown."""


class ArgumentError(PolyscopError, TypeError, ValueError):
    """A call was refused before anything ran."""


def expect(value: object, kind: type | UnionType, name: str, wanted: str) -> None:
    """Refuse an argument of the wrong type. `wanted` completes "`name` must be ..."."""
    if not isinstance(value, kind):
        raise ArgumentError(f"{name} must be {wanted}, not {type(value).__name__}")
