"""Places in the user's code, reasons for leaving code alone, and errors."""

from dataclasses import dataclass

from polyscop.support.errors import (
    ArgumentError,
    BudgetExceeded,
    CompileError,
    InputError,
    PolyscopError,
    expect,
)

__all__ = [
    "ArgumentError",
    "BudgetExceeded",
    "CompileError",
    "InputError",
    "Location",
    "PolyscopError",
    "Rejection",
    "Remark",
    "expect",
]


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
