"""The exceptions. `diagnostics` has them too; this module spares `polyscop cc` the rest of that one."""

from types import UnionType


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
