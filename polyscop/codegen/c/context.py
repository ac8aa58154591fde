"""What all the writers of one piece of C share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from polyscop.analysis.scev import Atom
from polyscop.codegen.c.prelude import SHORT_NAMES, Prelude
from polyscop.codegen.c.syntax import Expr, Identifiers, call
from polyscop.codegen.c.typing import c_type, declared_type, holds
from polyscop.ir import I64, Function, IntType, PointerType, Type, Value
from polyscop.ir.debug_types import dimensions
from polyscop.scop.source_names import pointee_type


@dataclass(frozen=True, slots=True)
class DeclaredMatrix:
    """A variable of the source that takes several subscripts."""

    element: str
    row_sizes: tuple[int, ...]  # Of all dimensions but the first; 0 where one is not constant.
    is_const: bool


@dataclass
class CContext:
    """The surroundings of the code that is being written."""

    function: Function
    prelude: Prelude
    names: Identifiers
    given: Callable[[Value], Expr]  # For a value from before the code. Numbers are not asked for.
    is_standalone: bool  # Whether it is in a file of its own, rather than among the user's code.
    arrays: Mapping[Value, DeclaredMatrix] = field(default_factory=dict)
    variables: dict[Atom, Expr] = field(default_factory=dict)  # Counters and parameters.

    def helper(self, name: str, *arguments: object, type: str) -> Expr:
        return call(self.prelude.prefix + name, arguments, type)

    def size(self, type: Type) -> int:
        return self.function.module.layout.size(type)

    def new_variable(self, stem: str, type: str) -> Expr:
        return Expr(self.names.fresh(stem), type)

    def pointee(self, pointer: Value) -> str | None:
        """The type of the numbers or pointers at `pointer`, where the source tells."""
        module = self.function.module
        return declared_type(module, dimensions(module, pointee_type(self.function, pointer))[1])

    def access_type(self, type: Type, declared: str | None, alignment: int | None = None) -> str:
        """The C type through which to read or write a `type` in memory that holds `declared` objects.

        C lets a compiler assume that objects of different types lie apart, even `long` and `long long`. So
        where the object's type is in doubt, or it is not aligned, this is a type that may alias any other.
        """
        plain = "void *" if isinstance(type, PointerType) else c_type(type)
        is_aligned = alignment is None or alignment >= self.function.module.layout.alignment(type)
        if declared and holds(declared, type) and is_aligned:
            return plain if declared.endswith("*") else declared
        is_sure = declared is None and (self.is_standalone or type != I64)
        if type == IntType(8) or (is_sure and is_aligned):
            return plain
        return f"{self.prelude.prefix}any_{SHORT_NAMES.get(plain, plain)}"

    def as_value(self, place: Expr, type: Type) -> Expr:
        """`place`, which has an `access_type`, with the plain type of what it holds."""
        if not place.type.startswith(self.prelude.prefix):
            return place
        return replace(place, type="void *" if isinstance(type, PointerType) else c_type(type))
