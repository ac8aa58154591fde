"""The frozen polyhedral model of one SCoP. A transformation makes a new one with `dataclasses.replace`.

A model holds all that code generation needs. The IR that it refers to is never edited.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.analysis.marked import Mark
from polyscop.analysis.scev import Polynomial
from polyscop.ir import Block, Function, Instruction, Load, Type, Value
from polyscop.polyhedra.helpers import function_text
from polyscop.scop.detect.outline import Outline
from polyscop.scop.detect.row_starts import RowStarts
from polyscop.scop.detect.values import RegionValues
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.support.diagnostics import Location, PolyscopError, Rejection
from polyscop.support.entry import entry_point

Way = Block | tuple[Value, bool] | None  # A successor, the outcome of a test, or any.


@dataclass(frozen=True, slots=True, eq=False)
class Parameter:
    """An integer that does not change while the SCoP runs."""

    name: str  # In isl objects.
    source_name: str  # The user's variable, or an expression in the user's variables.
    value: Polynomial  # In values from before the SCoP, invariant loads and counters of loops outside it.


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    """Memory behind one base pointer, the cell of one scalar, or a temporary that a rewrite made."""

    name: str  # In isl objects: `MemRef_A`.
    source_name: str
    origin: Origin
    value: Value | None  # The base pointer, the scalar or the PHI. None for a temporary.
    element_type: Type
    shape: tuple[isl.PwAff | None, ...] = ()  # Row-major. Only a temporary's outermost size is known.
    alignment: int | None = None  # The least that its loads and stores promise; None for the type's own.
    starts: RowStarts | None = None  # For a table of rows or a triangle. The rows' own size is not known.
    copy_dimensions: int = 0  # How many outer ones a rewrite added, to give each iteration its own copy.
    replaces: Array | None = None  # For a temporary in the place of an array that dies with the SCoP.
    refills: int = 0  # How many outer dimensions such a temporary has for the loops that write it anew.
    periods: tuple[int | None, ...] = ()  # For a ring: the code takes each subscript modulo its period.
    pinned_rows: int = (
        0  # So many, in the dimension after `refills`, have places of their own before the ring.
    )
    ring_when: isl.Set | None = None  # The parameter values for which the periods apply; None for all.
    variable: Hashable = None  # In an executable model, the same for all cells of one source variable.


@dataclass(frozen=True, slots=True, eq=False)  # Two loads of A[i] are two accesses.
class MemoryAccess:
    """The array elements that one read or write touches in each iteration.

    A rewrite may redirect an access of any origin to any array; `origin` still says when it happens
    (implicit reads before the statement's body, implicit writes after it) and `value` what it moves.
    """

    kind: AccessKind
    origin: Origin
    array: Array
    relation: isl.Map  # Iteration to element: { Stmt_body[i0, i1] -> MemRef_A[i0, i1 + 1] }
    location: Location
    value: Value  # The instruction of an explicit access; else the scalar or the PHI.
    incoming: tuple[tuple[Block, Value], ...] = ()  # What a PHI write stores, by the edge that is taken.
    exact: bool = True  # False if the relation only covers what is touched, as for an indirect subscript.
    conditional: bool = False  # Whether a subregion may skip it.
    reason: Rejection | None = None  # Why it is not exact.
    text: str = ""  # At the source level, the reference as written: `u[i][k]`, `u(i, k)`, `rest`.
    counterparts: tuple[MemoryAccess, ...] = field(default=(), repr=False)  # There, those of the IR level.
    stands_for: tuple[MemoryAccess, ...] = field(default=(), repr=False)  # And of the executable model.
    writes_back: bool = False  # Whether this write to a variable may only store the value that it had.

    @property
    def is_write(self) -> bool:
        return self.kind is not AccessKind.READ

    @property
    def places(self) -> isl.Map:
        """`relation` with the subscripts that the code uses, which differ in a ring."""
        if not self.array.periods:
            return self.relation
        name, periods = self.array.name, self.array.periods
        elements = ", ".join(f"e{k}" for k in range(len(periods)))
        places = [f"e{k} mod {period}" if period else f"e{k}" for k, period in enumerate(periods)]
        if pinned := self.array.pinned_rows:
            row = self.array.refills
            places[row] = f"(e{row} < {pinned} ? e{row} : {pinned} + ({places[row]}))"
        folded = self.relation.apply_range(
            isl.Map(f"{{ {name}[{elements}] -> {name}[{', '.join(places)}] }}")
        )
        if (when := self.array.ring_when) is None:
            return folded
        return folded.intersect_params(when).union(self.relation.intersect_params(when.complement()))

    @property
    def stored_values(self) -> list[Value]:
        """What an implicit write may store."""
        return [value for _, value in self.incoming] or [self.value]


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """A block, part of one, or a subregion whose control flow is not affine; or a statement of the source.

    An operand of its instructions is a constant, one of those instructions, the value of an implicit
    read, or else has a polynomial from `Scop.recomputed`. In a subregion, a branch to a block that is
    neither its own nor its exit is an error edge, which is assumed not to be taken.
    """

    name: str  # In isl objects: `Stmt_body`.
    domain: (
        isl.Set
    )  # Dimension k counts the iterations of `loops[k]`; at the source level it is its variable.
    loops: tuple[Loop, ...]
    blocks: tuple[Block, ...]  # One, or a subregion's with its entry first.
    instructions: tuple[Instruction, ...]  # What it runs, in order; a subregion's include its branches.
    accesses: tuple[MemoryAccess, ...]
    location: Location
    exit: Block | None = None  # The block after a subregion; None for any other statement.
    text: str = ""  # At the source level, the statement as written, on one line and without a semicolon.
    counterparts: tuple[Statement, ...] = field(default=(), repr=False)  # There, those of the IR level.
    # In an executable model, a helper has the name of the source's statement that it does a part of. That
    # is empty for one that hands values into or out of the SCoP.
    part_of: str | None = None
    edge: Block | None = None  # If it runs only when control goes from its block to this one.
    when: tuple[Value, bool] | None = (
        None  # If it runs only when the condition of some selects has this value.
    )


@dataclass(frozen=True, slots=True, eq=False)
class InvariantLoad:
    """Loads of one address that nothing in the SCoP writes, done once before it."""

    loads: tuple[Load, ...]
    access: MemoryAccess
    address: Polynomial  # Its leaves exist before the SCoP or are earlier invariant loads.
    when: isl.Set  # The parameter values for which the original code runs one of them.


@dataclass(frozen=True, slots=True, eq=False)
class Assumption:
    """A condition under which the model holds. Generated code tests it and else runs the original."""

    kind: str  # "no-overlap", "shape", "no-wrap", "no-error", "bounded"...
    description: str  # In the user's terms.
    location: Location
    holds: isl.Set | None  # Parameter values; None for "no-overlap", which an AliasGroup spells out.


@dataclass(frozen=True, slots=True, eq=False)
class AliasGroup:
    """Arrays that might overlap. The model holds if none that is written overlaps another."""

    written: tuple[Array, ...]
    read_only: tuple[Array, ...]


@dataclass(frozen=True, slots=True, eq=False)
class ModelledLoop:
    """A loop as the user wrote it. The IR level counts its iterations from 0 instead."""

    loop: Loop
    name: str  # Of its variable. Two loops may have the same.
    location: Location
    variable: isl.PwAff  # From the counters of its nest: a start plus a constant step times its own.
    _: KW_ONLY
    is_counted: bool = False  # Whether the count stands in for a variable that has no such form.
    lead: int = 0  # By how much `variable` is ahead of its PHI, if it takes its step before the statements.
    # At the source level, where `variable` is simply the last dimension:
    own_step: int | None = None
    count: isl.PwAff | None = None  # How many iterations came before.

    @property
    def formula(self) -> str:
        """The loop's variable as text in the counters, such as `1 + 2 * i0`."""
        return function_text(self.variable)

    @property
    def step(self) -> int:
        """By how much the variable changes in each iteration."""
        if self.own_step is not None:
            return self.own_step
        own = self.variable.dim(isl.dim_type.in_) - 1
        pieces = (piece.get_coefficient_val(isl.dim_type.in_, own) for _, piece in self.variable.get_pieces())
        return next((int(str(step)) for step in pieces if not step.is_zero()), 1)

    def value(self, statement: Statement) -> isl.PwAff:
        """What the variable holds in each instance of a statement in the loop."""
        return _on(statement, self.variable)

    def iterations(self, statement: Statement) -> isl.PwAff:
        """How many iterations came before that of each instance, in its run of the loop."""
        if self.count is not None:
            return _on(statement, self.count)
        depth = statement.loops.index(self.loop)
        return isl.PwAff.var_on_domain(statement.domain.get_space(), isl.dim_type.set, depth)

    def time(self, statement: Statement) -> isl.PwAff:
        """The variable, negated if the loop counts down, so that it grows."""
        return self.value(statement) if self.step > 0 else self.value(statement).neg()

    def progress(self, statement: Statement) -> isl.PwAff:
        """The simplest function that grows within each run of the loop."""
        return self.iterations(statement) if self.count is None else self.time(statement)


def _on(statement: Statement, function: isl.PwAff) -> isl.PwAff:
    """A function of a statement's outer dimensions as one of its instances."""
    function = function.add_dims(isl.dim_type.in_, len(statement.loops) - function.dim(isl.dim_type.in_))
    return function.set_tuple_id(isl.dim_type.in_, statement.domain.get_tuple_id())


@dataclass(frozen=True, eq=False)
class Model:
    """The data of a `Scop`. Domains and relations are right for the parameter values in `assumed_context`."""

    function: Function
    entry: Block  # All edges from outside the SCoP lead here.
    exit: Block  # The first block after it.
    blocks: tuple[Block, ...]
    parameters: tuple[Parameter, ...]
    arrays: tuple[Array, ...]
    statements: tuple[Statement, ...]
    schedule: isl.Schedule  # The original order, with one band for each loop.
    context: isl.Set  # What is known of the parameters without any test.
    assumptions: tuple[Assumption, ...]
    alias_groups: tuple[AliasGroup, ...]
    apart_by_type: tuple[tuple[Array, Array], ...]  # Pairs that only their types keep out of one group.
    invariant_loads: tuple[InvariantLoad, ...]
    location: Location
    loops: tuple[ModelledLoop, ...]  # Those around some statement, outer before inner.
    depth: int  # Of its deepest loop, which may have no statement.
    escaping: tuple[Instruction, ...]  # Used after the SCoP. One that never runs has no write.
    values: RegionValues = field(repr=False)
    mark: Mark | None = None  # The region of the source that it is, if that was marked.
    has_code: bool = True  # False for a model from `Scop.from_isl`, whose IR only stands in for code.
    # "ir" or "source"; or "executable" for the form of the source level that code is generated from.
    level: str = "ir"
    language: str = "c"  # At the source level, that of the texts: "c", "python" or "fortran".
    notes: tuple[str, ...] = ()  # There, a sentence for each point in which it is not the source's view.
    ir: Self | None = field(default=None, repr=False)  # The IR level, for a model that is derived from it.
    executable: Self | None = field(default=None, repr=False)  # For the source level.
    outline: Outline | None = field(default=None, repr=False)
    # The domain of a block, or of one `Way` on from it, if the parameters suffice for it.
    domain_of: Callable[[Block | None, Way], isl.Set | None] | None = field(default=None, repr=False)
    cache: dict[object, Any] = field(default_factory=dict, init=False, repr=False)  # For analyses of it.

    @property
    @entry_point
    def assumed_context(self) -> isl.Set:
        """The parameter values for which the model holds."""
        valid = self.context
        for assumption in self.assumptions:
            if assumption.holds is not None:
                valid = valid.intersect(assumption.holds)
        return valid.coalesce()

    def require_code(self, task: str) -> None:
        """Refuse `task`, which completes "there is no code to ...", if this is only a model."""
        if not self.has_code:
            raise PolyscopError(
                f"there is no code to {task}: {self.function.name} is only a model\n"
                "  hint: write its loops in C or Python, and take the SCoP from `scops()`"
            )

    def select(self, wanted: Iterable[Statement | str]) -> list[Statement]:
        """The statements with these names, or with those of these statements, in program order."""
        names = [each.name if isinstance(each, Statement) else each for each in wanted]
        known = [statement.name for statement in self.statements]
        if unknown := [name for name in names if name not in known]:
            raise PolyscopError(
                f"there is no statement {unknown[0]!r}; the statements are {', '.join(known)}"
            )
        return [statement for statement in self.statements if statement.name in names]

    def describe(self, loop: Loop) -> ModelledLoop:
        return next(described for described in self.loops if described.loop is loop)

    def recomputed(self, value: Value, statement: Statement) -> Polynomial | None:
        """The polynomial from which `statement` can compute `value` by itself; None if there is none.

        It takes only counters and what exists before the SCoP.
        """
        return self.values.recomputed(value, statement.blocks, statement.loops)

    def __deepcopy__(self, _: object) -> Self:
        return self
