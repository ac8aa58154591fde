"""Read Numba's names for types, its signatures and its `prange`, without importing Numba.

"f8(f4[:, ::1], i8)"   =>   Declaration((DeclaredArray(float32, 2), int64), float64)
"""

import ast
import sys
from typing import Any, NamedTuple

import numpy as np

from polyscop.support.diagnostics import ArgumentError

_NUMPY_NAMES = {"boolean": "bool", "float_": "float32", "size_t": "uintp", "ssize_t": "intp", "char": "int8"}
_NOT_NUMBERS = ("void", "none", "string", "unicode_type", "pyobject")


class DeclaredArray(NamedTuple):
    dtype: Any
    rank: int


# A dtype for a number, a DeclaredArray, a list of types for a tuple, or None for anything else.
DeclaredType = Any


class Declaration(NamedTuple):
    """One of the signatures that a kernel's decorator was given."""

    parameters: tuple[DeclaredType, ...]
    result: DeclaredType


def _one_thread() -> int:
    return 1


def _first_thread() -> int:
    return 0


# A kernel means what it means on one thread.
_COUNTERPARTS = {
    "prange": range,
    "pndindex": np.ndindex,
    "get_num_threads": _one_thread,
    "get_thread_id": _first_thread,
}


def _is_numbas(item: Any, *classes: str) -> bool:
    types = sys.modules.get("numba.core.types")
    return types is not None and isinstance(item, tuple(getattr(types, name) for name in classes))


def without_numba(item: Any) -> Any:
    """What the interpreter makes of `numba.prange`, `numba.float32` and the like. Other items stay."""
    if _is_numbas(item, "Number", "Boolean"):
        return np.dtype(item.name).type
    numba = vars(sys.modules["numba"]) if "numba" in sys.modules else {}
    return next((plain for name, plain in _COUNTERPARTS.items() if numba.get(name, plain) is item), item)


def is_signature(item: Any) -> bool:
    return isinstance(item, str | tuple | list) or hasattr(item, "return_type")


def read_signatures(given: Any) -> tuple[Declaration, ...]:
    """Read a signature or a list of them. Each is text, one of Numba's objects or a tuple of its types."""
    return tuple(map(_read_signature, given if isinstance(given, list) else [given]))


def _read_signature(signature: Any) -> Declaration:
    if isinstance(signature, tuple):
        return Declaration(tuple(map(_from_object, signature)), None)
    if hasattr(signature, "return_type"):
        return Declaration(tuple(map(_from_object, signature.args)), _from_object(signature.return_type))
    try:
        match ast.parse(signature.strip(), mode="eval").body:
            case ast.Call(result, parameters):
                return Declaration(tuple(map(_from_text, parameters)), _from_text(result))
            case ast.Tuple(parameters):
                return Declaration(tuple(map(_from_text, parameters)), None)
    except (AttributeError, SyntaxError, TypeError, ValueError):
        pass
    raise ArgumentError(f'cannot read the signature {signature!r}\n  hint: write it like "f8(f8[:], int64)"')


def _from_object(kind: Any) -> DeclaredType:
    if _is_numbas(kind, "Number", "Boolean"):
        return np.dtype(kind.name)
    if _is_numbas(kind, "Array"):
        return DeclaredArray(_from_object(kind.dtype), kind.ndim)
    return list(map(_from_object, kind.types)) if _is_numbas(kind, "BaseTuple") else None


def _from_text(node: ast.expr) -> DeclaredType:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            spelling = _NUMPY_NAMES.get(name, name.removesuffix("_"))
            return None if name in _NOT_NUMBERS else np.dtype(spelling)
        case ast.Subscript(element, axes):
            return DeclaredArray(_from_text(element), len(axes.elts) if isinstance(axes, ast.Tuple) else 1)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments):
            return _from_constructor(name, arguments)
    raise ValueError


def _from_constructor(name: str, arguments: list[ast.expr]) -> DeclaredType:
    match name, arguments:
        case "Array", [element, ast.Constant(int(rank)), *_]:
            return DeclaredArray(_from_text(element), rank)
        case "UniTuple", [element, ast.Constant(int(count))]:
            return [_from_text(element)] * count
        case "Tuple", [ast.Tuple(items) | ast.List(items)]:
            return list(map(_from_text, items))
    return None
