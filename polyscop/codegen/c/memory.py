"""How new code names each storage and its elements.

an array of the source      A[i][j], if it is declared with the model's shape; else A[i * n + j]
a buffer                    double B_packed[10][256][24], or a pointer to such rows on the heap
registers                   ps_double8 C_held[8][3]
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from polyscop.analysis.scev import Polynomial, divide, extremum
from polyscop.codegen.c.arithmetic import CArithmetic
from polyscop.codegen.c.context import CContext
from polyscop.codegen.c.prelude import SHORT_NAMES
from polyscop.codegen.c.statements import outside_value
from polyscop.codegen.c.syntax import (
    SUM,
    UNARY,
    Expr,
    binary,
    cast,
    declaration,
    declarator,
    literal,
    pointed_at,
    pointer_to,
    subscripted,
    variable_line,
)
from polyscop.codegen.c.typing import c_type, converted, holds
from polyscop.ir import DOUBLE, FLOAT, I8, I16, I32, I64, PTR, Type
from polyscop.loops.affine import ZERO, magnitude, slope
from polyscop.loops.heap import BUFFER_ALIGNMENT, LARGEST_ALLOCATION
from polyscop.loops.ir import ForLoop, Home, Storage, descendants, linear_index, runs
from polyscop.loops.routine import Routine

LANE_TYPES = (FLOAT, DOUBLE, I8, I16, I32, I64)
_ONE = Polynomial.of(1)


def vector_type(context: CContext, type: Type, lanes: int, unsigned: bool = False) -> str:
    element = c_type(type, unsigned)
    return f"{context.prelude.prefix}{SHORT_NAMES.get(element, element)}{lanes}"


def split_by_lanes(subscript: Polynomial, lanes: int) -> tuple[Polynomial, Polynomial]:
    """The number of a vector, and that of the lane within it."""
    whole = Polynomial(term for term in subscript.terms.items() if term[1] % lanes == 0)
    rest = subscript - whole
    if rest.interval[0] >= 0 and rest.interval[1] < lanes:
        return whole // lanes, rest
    return divide("floordiv", subscript, lanes), divide("mod", subscript, lanes)


class CMemory:
    """Declares the storages of one routine, and writes their elements."""

    def __init__(self, context: CContext, routine: Routine) -> None:
        self.context, self.arithmetic = context, CArithmetic(context)
        self.bases: dict[Storage, Expr] = {}
        self.types: dict[Storage, str] = {}  # Of their elements.
        self.lanes = _register_lanes(routine)
        self._as_declared: set[Storage] = set()
        self._stems = {storage: array.source_name for array, storage in routine.storages.items()}
        self._stems_by_name = {storage.name: stem for storage, stem in self._stems.items()}
        self._written = {r.storage for run, _ in runs(routine.nodes) for r in run.references if r.writes}
        teams = (node.team for node in descendants(routine.nodes) if isinstance(node, ForLoop))
        self._threads = max((team.workers for team in teams if team), default=1)

    def stem(self, storage: Storage) -> str:
        """`B_packed` for `MemRef_B.packed`."""
        array, dot, purpose = storage.name.partition(".")
        return (self._stems_by_name.get(array) or array.removeprefix("MemRef_")) + dot + purpose

    def adopt(self, storage: Storage) -> tuple[list[str], list[Expr]]:
        """Take up memory of the program. Returns the lines for that, and tests of the declared row sizes."""
        assert storage.base is not None
        context, base = self.context, outside_value(self.context, storage.base)
        declared = context.pointee(storage.base)
        if storage.starts and declared:
            declared = declared.rstrip(" *").removeprefix("const ")
        type = self.types[storage] = context.access_type(storage.element_type, declared, storage.alignment)
        self.bases[storage] = base
        if (tests := self._row_tests(storage)) is not None:
            self._as_declared.add(storage)
            return [], tests
        fitting = [pointer_to(type), *[f"const {pointer_to(type)}"] * (storage not in self._written)]
        if storage.starts or (base.type in fitting and base.code.lstrip("&").isidentifier()):
            return [], []
        self.bases[storage] = context.new_variable(f"{self.stem(storage)}_elements", pointer_to(type))
        return [variable_line(self.bases[storage], f"({pointer_to(type)}){base.within(UNARY)}")], []

    def _row_tests(self, storage: Storage) -> list[Expr] | None:
        """None unless the storage is declared with as many subscripts as the model gives it."""
        declared = self.context.arrays.get(storage.base) if storage.base and not storage.starts else None
        if not declared or len(declared.row_sizes) != len(storage.shape) - 1:
            return None
        pairs = list(zip(declared.row_sizes, storage.shape[1:], strict=True))
        if declared.element != self.types[storage] or not holds(declared.element, storage.element_type):
            return None
        if declared.is_const and storage in self._written:
            return None
        if any(size.constant != (known or None) for known, size in pairs):
            return None
        sizes = [
            Expr(f"sizeof {self.bases[storage]}{'[0]' * depth}", "unsigned long")
            for depth in range(1, len(pairs) + 2)
        ]
        return [
            binary(sizes[k], "==", binary(sizes[k + 1], "*", self.arithmetic.offset(size)))
            for k, (known, size) in enumerate(pairs)
            if not known
        ]

    def declare(self, storage: Storage) -> str:
        """The line that declares a cell, registers, or a buffer on the stack."""
        type, sizes = c_type(storage.element_type), [max(1, size.constant or 0) for size in storage.shape]
        self.types[storage] = type
        if lanes := self.lanes.get(storage):
            type, sizes[-1] = vector_type(self.context, storage.element_type, lanes), sizes[-1] // lanes
        variable = self.bases[storage] = self.context.new_variable(self.stem(storage), type)
        if not sizes:
            return variable_line(variable, 0)
        end = " = {0}" if storage.home is Home.REGISTERS else f" __attribute__((aligned({BUFFER_ALIGNMENT})))"
        return declaration(
            f"{declarator(type, variable.code)}{''.join(f'[{n}]' for n in sizes)}{end};", variable.code
        )

    def allocate(self, storage: Storage) -> str:
        """The line that takes a buffer from the heap, with one part for each thread if it is private."""
        self.types[storage] = c_type(storage.element_type)
        sizes = [extremum("max", [size, _ONE]) for size in storage.shape]
        copies = Polynomial.of(self._threads if storage.home is Home.PRIVATE else 1)
        buffer = self.allocation([copies, *sizes], f"sizeof({self.types[storage]})")
        return f"{self._rows(storage, self.stem(storage))} = {buffer};"

    def allocation(self, sizes: Sequence[Polynomial], each: object) -> Expr:
        """As many objects of `each` bytes as the product of `sizes`, which are not negative."""
        count = self.index(sizes, [sizes[0], *[ZERO] * (len(sizes) - 1)])
        limit = f"1L << {LARGEST_ALLOCATION.bit_length() - 1}"
        return self.context.helper("allocate", count, each, limit, type="void *")

    def _rows(self, storage: Storage, stem: str) -> str:
        """Name a new pointer to the rows of `storage`, and return its declarator."""
        name = self.bases[storage] = self.context.new_variable(stem, "")
        sizes = "".join(f"[{self.arithmetic.offset(extremum('max', [s, _ONE]))}]" for s in storage.shape[1:])
        return declarator(self.types[storage], f"(*{name}){sizes}" if sizes else f"*{name}")

    def take_part(self, storage: Storage, worker: Expr) -> str:
        """The line by which a thread picks its own part of a private buffer on the heap."""
        whole, rows = self.bases[storage], self.arithmetic.offset(extremum("max", [storage.shape[0], _ONE]))
        return f"{self._rows(storage, f'own_{whole}')} = {whole} + {binary(worker, '*', rows)};"

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is declared meanwhile ends with the braces around it."""
        bases, variables = dict(self.bases), dict(self.context.variables)
        try:
            with self.context.names.scope():
                yield
        finally:
            self.bases, self.context.variables = bases, variables

    def index(self, shape: Sequence[Polynomial], subscripts: Sequence[Polynomial]) -> Expr:
        """How many elements come before one that may lie anywhere. Beyond all memory it is not exact."""
        exact = linear_index(Storage("", Home.SHARED, I8, tuple(shape)), subscripts)
        if magnitude(exact) < 1 << 96:
            return self.arithmetic.integer(exact)
        first, *rest = map(self.arithmetic.integer, subscripts)
        for size, subscript in zip(shape[1:], rest, strict=True):
            first = self.context.helper(
                "index", first, self.arithmetic.offset(size), subscript, type="__int128"
            )
        return first

    def element(self, storage: Storage, subscripts: Sequence[Polynomial]) -> Expr:
        """An element that exists, with the type through which it is accessed."""
        base, type = self.bases[storage], self.types[storage]
        if lanes := self.lanes.get(storage):
            subscripts = [*subscripts[:-1], *split_by_lanes(subscripts[-1], lanes)]
        if storage.home is not Home.PROGRAM or storage in self._as_declared:
            return subscripted(base, map(self.arithmetic.offset, subscripts), type)
        row, count = self.row(storage, subscripts)[0], storage.row_subscripts
        index = self._flat_index(storage.shape[count:], subscripts[count:])
        return pointed_at(row if index.number == 0 else binary(row, "+", index))

    def row(self, storage: Storage, subscripts: Sequence[Polynomial]) -> tuple[Expr, list[Expr]]:
        """A pointer to the start of a row, and the address of each pointer that is loaded on the way."""
        pointer, entries, type = self.bases[storage], list[Expr](), self.types[storage]
        if storage.starts is None:
            return pointer, entries
        for step, offset in zip(storage.starts.steps, storage.starts.offsets(subscripts), strict=True):
            if step.is_loaded:
                own = pointer.type[:-1] if pointer.type.endswith("**") else "void *"
                entries.append(self.arithmetic.advanced(pointer, offset, own, self.context.size(PTR)))
                pointer = pointed_at(entries[-1])
            else:
                pointer = self.arithmetic.advanced(
                    pointer, offset, type, self.context.size(storage.element_type)
                )
        is_fitting = pointer.type == f"const {pointer_to(type)}" and storage not in self._written
        return pointer if is_fitting else cast(pointer, pointer_to(type)), entries

    def _flat_index(self, shape: Sequence[Polynomial], subscripts: Sequence[Polynomial]) -> Expr:
        def step(index: Expr, pair: tuple[Polynomial, Polynomial]) -> Expr:
            size, subscript = pair
            if index.number == 0:
                return self.arithmetic.offset(subscript)
            rows = binary(converted(index, "long"), "*", self.arithmetic.offset(size))
            column = self.arithmetic.offset(subscript)
            if column.level == SUM:  # Its terms are added one by one.
                return Expr(f"{rows} + {column}".replace("+ -", "- "), "long", SUM)
            return binary(rows, "+", column) if subscript.terms else rows

        return reduce(step, zip(shape, subscripts, strict=True), literal(0))


def _register_lanes(routine: Routine) -> dict[Storage, int]:
    """The registers that are declared as vectors, with the length of those."""
    found = {}
    for run, _ in runs(routine.nodes):
        for reference in run.references if run.lanes > 1 else ():
            storage = reference.storage
            if storage.home is Home.REGISTERS and reference.subscripts and storage.element_type in LANE_TYPES:
                is_along = slope(reference.subscripts[-1], run.points[-1].variable) == 1
                if is_along and (storage.shape[-1].constant or 1) % run.lanes == 0:
                    found[storage] = run.lanes
    return found
