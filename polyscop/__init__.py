"""Polyhedral modelling, dependence analysis and code generation for LLVM IR, C and Python loops.

The public names are listed in `api`. They are imported when the first of them is used, so that a command
loads only the parts that it needs.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyscop.api import *  # noqa: F403

__version__ = "0.1.1"

# These load sympy, which takes longer than all the rest together.
_ON_FIRST_USE = dict.fromkeys(("Counts", "NotCountable", "count"), "polyscop.scop.counting")
_FUNCTIONS_NAMED_AS_MODULES = ("jit", "survey")


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(import_module(_ON_FIRST_USE[name]), name)
    is_public = name.isidentifier() and not name.startswith("_")
    if is_public and name not in _FUNCTIONS_NAMED_AS_MODULES and find_spec(f"polyscop.{name}"):
        return import_module(f"polyscop.{name}")
    if is_public or name == "__all__":
        public = import_module("polyscop.api")
        globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
    if name not in globals():
        raise AttributeError(f"module 'polyscop' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__getattr__("__all__"), *globals()})


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Python binds each module that it imports here, where it must not hide a function."""
        if not (name in _FUNCTIONS_NAMED_AS_MODULES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
