"""What a compiled function accepts from Python.

Debug info gives names, element types, signedness and `const`. Bare IR has none of these, so there an
array's element type is the one type that the function accesses it with, and an integer may have either sign.
"""

import re
from dataclasses import dataclass

import numpy as np

from polyscop.ir import VOID, Argument, Function, IntType, PointerType, Type
from polyscop.runtime.pointer_uses import PointerUses, pointer_uses
from polyscop.runtime.source_types import BYTE_DTYPES, SourceType, source_names, source_types
from polyscop.support.diagnostics import CompileError
from polyscop.support.entry import entry_point

_CONVENTION = re.compile(r"\b(?:\w+cc|cc ?\d+|\w+_kernel)\b")
_C_CONVENTIONS = {"fastcc", "x86_64_sysvcc"}
_DTYPES = {
    name: tuple(map(np.dtype, codes))
    for name, codes in {
        "i1": "?",
        "i8": "bB",
        "i16": "hH",
        "i32": "iI",
        "i64": "qQ",
        "float": "f",
        "double": "d",
        "x86_fp80": "g",
    }.items()
}


@dataclass(frozen=True, slots=True)
class Scalar:
    name: str
    dtypes: tuple[np.dtype, ...]  # The signed and the unsigned type, if the IR does not tell which.

    def __str__(self) -> str:
        return f"{self.name}: {self.dtypes[0]}"


@dataclass(frozen=True, slots=True)
class Pointer:
    name: str
    dtypes: tuple[np.dtype, ...] = ()  # Empty if any will do.
    inner_shape: tuple[int | None, ...] = ()
    may_be_written: bool = True
    may_be_null: bool = False
    fortran_rank: int | None = None  # 0 for a number that Fortran takes by its address.
    has_descriptor: bool = False

    def __str__(self) -> str:
        shape = ", ".join([":", *(":" if size is None else str(size) for size in self.inner_shape)])
        shape = shape if self.fortran_rank is None else ", ".join(":" * self.fortran_rank)
        element = self.dtypes[0] if self.dtypes else "any"
        return f"{self.name}: {'' if self.may_be_written else 'const '}{element}[{shape}]"


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    parameters: tuple[Scalar | Pointer, ...]
    result: Scalar | Pointer | None

    def __str__(self) -> str:
        result = self.result.dtypes[0] if isinstance(self.result, Scalar) else self.result and "address"
        return f"{self.name}({', '.join(map(str, self.parameters))}) -> {result}"


@entry_point
def signature_of(function: Function) -> Signature:
    result_type, *declared = source_types(function) or [SourceType()]
    _check_callable(function, [result_type, *declared])
    names = source_names(function)
    if len(declared) != len(function.arguments):  # No debug info, or the ABI has added parameters.
        declared, names = [SourceType()] * len(function.arguments), {}
    _ = function.blocks  # Parsing the body gives the arguments their users.
    parameters = tuple(
        _parameter(function, names.get(position) or argument.name or f"arg{position}", argument, source)
        for position, (argument, source) in enumerate(zip(function.arguments, declared, strict=True))
    )
    return Signature(function.name, parameters, _result(function, result_type))


def _check_callable(function: Function, declared: list[SourceType]) -> None:
    attributes = [attribute for argument in function.arguments for attribute in argument.attributes]
    if conventions := set(_CONVENTION.findall(function.prefix)) - _C_CONVENTIONS:
        raise _not_callable(function, f"its calling convention is {conventions.pop()}")
    if function.signature.variadic:
        raise _not_callable(function, "it takes a variable number of arguments")
    if any(source.is_fortran and source.is_record for source in declared):
        raise _not_callable(function, "it takes a string, a derived type, an allocatable or a pointer")
    if any(attribute.startswith(("byval", "sret")) for attribute in attributes) or any(
        source.is_record and not source.is_pointer for source in declared
    ):
        raise _not_callable(function, "it takes or returns a struct by value")


def _not_callable(function: Function, reason: str) -> CompileError:
    return CompileError(
        f"{function.name} cannot be called from Python: {reason}\n"
        "  hint: call it from a function that takes only numbers and pointers"
    )


def _result(function: Function, source: SourceType) -> Scalar | Pointer | None:
    type = function.signature.result
    if type == VOID:
        return None
    if isinstance(type, PointerType):
        return Pointer("result")
    return _scalar(function, "result", type, source, function.prefix.split())


def _parameter(function: Function, name: str, argument: Argument, source: SourceType) -> Scalar | Pointer:
    if not isinstance(argument.type, PointerType):
        return _scalar(function, name, argument.type, source, argument.attributes)
    uses = pointer_uses(argument)
    is_read_only = source.is_const or "readonly" in argument.attributes
    if source.is_fortran:  # What becomes of the address in a descriptor is not followed.
        may_be_written = uses.is_written or uses.escapes or source.has_descriptor
        return Pointer(
            name,
            source.dtypes,
            (),
            may_be_written,
            uses.is_tested_for_null,
            source.rank,
            source.has_descriptor,
        )
    return Pointer(
        name,
        source.dtypes if source.is_pointer else _accessed_dtypes(uses),
        source.inner_shape,
        may_be_written=uses.is_written or (uses.escapes and not is_read_only),
        may_be_null=uses.is_tested_for_null or not argument.users,
    )


def _scalar(function: Function, name: str, type: Type, source: SourceType, attributes: list[str]) -> Scalar:
    dtypes = _DTYPES.get(str(type))
    if dtypes is None:
        raise _not_callable(function, f"Python has no way to pass {name}, of type {type}")
    if source.dtypes and source.dtypes[0] in dtypes:
        return Scalar(name, source.dtypes[:1])
    if "zeroext" in attributes or "signext" in attributes:
        return Scalar(name, dtypes[-1:] if "zeroext" in attributes else dtypes[:1])
    return Scalar(name, dtypes)


def _accessed_dtypes(uses: PointerUses) -> tuple[np.dtype, ...]:
    if len(uses.accessed_types) != 1:
        return ()
    [type] = uses.accessed_types
    return (*BYTE_DTYPES, np.dtype(bool)) if type == IntType(8) else _DTYPES.get(str(type), ())
