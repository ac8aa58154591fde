"""Let the IR say what the user has stated: that some functions touch no memory, and always return."""

import re
import warnings
from collections.abc import Iterable, Sequence

from polyscop.ir import Function, Module
from polyscop.ir.debuginfo import source_name
from polyscop.ir.effects import STATED_PURE
from polyscop.support.diagnostics import expect

Names = str | Iterable[str]
_PROMISES = ("memory(none)", "nounwind", "willreturn", STATED_PURE)


def function_names(pure: Names) -> tuple[str, ...]:
    """Check the argument `pure`. One name needs no list around it."""
    expect(pure, Iterable, "pure", "a list of the names of functions")
    names = (pure,) if isinstance(pure, str) else tuple(pure)
    for name in names:
        expect(name, str, "each of pure", "the name of a function")
    return names


def state_pure(module: Module, names: Sequence[str]) -> None:
    """Mark the functions with these names, with all their overloads. Warns of a name that none has."""
    functions = [each for each in module.globals.values() if isinstance(each, Function)]
    for name in names:
        named = [function for function in functions if _is_called(function, name)]
        if not named:
            warnings.warn(
                f"{name} is stated to be pure, but {module.name} uses no such function", stacklevel=2
            )
        for function in named:
            kept = (a for a in function.attributes if a not in _PROMISES and not a.startswith("memory("))
            module.set_attributes(function, [*kept, *_PROMISES])


def _is_called(function: Function, name: str) -> bool:
    """A declaration may have only its symbol: mangled for C++, or with an underscore for Fortran."""
    parts = "".join(f"{len(part)}{re.escape(part)}" for part in name.split("::"))
    is_mangled = re.match(rf"_ZL?{parts}|_ZN(?:\w*\D)?{parts}[EI]", function.name)
    return bool(is_mangled) or name in (function.name, source_name(function), function.name.removesuffix("_"))
