"""The rewritten model, run in its own order, gives every read the value that it gets in the source.

Rewrites move scalars into arrays, repeat cheap instructions and drop copies, so places and statements differ
between the two models. Values do not: an SSA value and the counters of the loops around it name one. Flow
analysis on the source gives equations between such names, as in "this load gives what that addition made".
Each read of the rewritten model must be given a value that those equations show to be the one it stands for.
The same holds for what is left in memory at the end, except in an array that dies with the SCoP and that the
rewritten model leaves alone. If such an array starts as zeros, that is one more equation.

An access that the model only covers cannot be followed like this. It is taken to read all elements that it
may touch, and, if it writes, to give each a value of a new name. So it has to keep its array and its order.
A store that may be skipped is treated alike, but it can move to another array if its element is known.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import islpy as isl

from polyscop.ir import Instruction, Load, MemoryInstruction, Store, Value, zero
from polyscop.ir.effects import has_side_effects, is_marker
from polyscop.polyhedra.helpers import by_statement, union
from polyscop.scop import Scop
from polyscop.scop.dying import death_of
from polyscop.scop.model import AccessKind, Array, MemoryAccess, Origin, Statement
from polyscop.verify.checker.claims import IN, OUT, Claims, require

_SHORT_CHAIN = 6  # Copies in a row. Longer chains run through a loop, and need induction.


def check_values(scop: Scop, claims: Claims) -> None:
    source = scop.source
    if scop.statements is source.statements and scop.schedule is source.schedule:
        return
    _check_instructions(source, scop, claims)
    touched = {access.array for statement in scop.statements for access in statement.accesses}
    deaths = {array: death_of(source, array) for array in source.arrays if array not in touched}
    names = _Names(source, {array for array, death in deaths.items() if death})
    before, after = (_Dataflow(model, names) for model in (source, scop))
    present = {instruction for statement in scop.statements for instruction in statement.instructions}
    for key in dict.fromkeys([*before.covered, *after.covered]):
        old, new = (flow.covered.get(key, isl.UnionSet("{ }")) for flow in (before, after))
        if key[0] in present or not isinstance(key[0], Load):
            claims.never(old.subtract(new).union(new.subtract(old)), "an inexact access was changed")
    for array in after.written:
        if array.origin is Origin.EXPLICIT and array.value is not None:
            extra = after.written[array].subtract(before.written.get(array, isl.UnionSet("{ }")))
            claims.never(extra, f"an element of {array.source_name} is written that the source leaves alone")
    given = before.equations
    for array in (array for array, death in deaths.items() if death and death.starts_as_zeros):
        given = given.union(names.zeros_in(array))
    if merged := _without_dropped_copies(source, scop):
        given = _with_shortcuts(given, _Dataflow(merged, names).equations, claims)
    fault = "after the rewrite of scalars, a read would get another value than in the source"
    require(_follows(after.equations, given, claims), fault)


def is_one_element(scop: Scop, statement: Statement, access: MemoryAccess) -> bool:
    """Whether the model knows the one whole element that an access moves, each time that it runs."""
    if access.origin is not Origin.EXPLICIT:
        return True
    layout, relation = scop.function.module.layout, access.relation
    return (
        access.exact
        and isinstance(access.value, MemoryInstruction)
        and layout.size(access.value.accessed_type) == layout.size(access.array.element_type)
        and (
            relation.plain_is_single_valued()
            or relation.intersect_domain(statement.domain)
            .intersect_params(scop.assumed_context)
            .is_single_valued()
        )
    )


def moment(statement: Statement, access: MemoryAccess) -> int:
    """Orders the accesses within one instance. Where branches go back, all reads come before all writes."""
    last = len(statement.instructions)
    if access.origin is not Origin.EXPLICIT:
        return last + 1 + statement.accesses.index(access) if access.is_write else -1
    position = statement.instructions.index(access.value)
    return position if access.is_write or _runs_forwards(statement) else -1


def has_effect(instruction: Instruction) -> bool:
    """Whether it has to run even if nothing uses its value."""
    return has_side_effects(instruction) and not instruction.is_terminator and not is_marker(instruction)


def _runs_forwards(statement: Statement) -> bool:
    """Whether the instructions run at most once each, and in the order in which they are listed."""
    if statement.exit is None:
        return True
    rank = {instruction.block: position for position, instruction in enumerate(statement.instructions)}
    return all(rank[after] > rank[block] for block in rank for after in block.successors if after in rank)


def _check_instructions(source: Scop, scop: Scop, claims: Claims) -> None:
    """An instruction runs only where the source runs it; one with an effect, also wherever it does."""
    homes = {
        instruction: statement for statement in source.statements for instruction in statement.instructions
    }
    counts = Counter(a.value for s in source.statements for a in s.accesses if a.origin is Origin.EXPLICIT)
    ran: dict[Instruction, list[isl.Set]] = {}
    for statement in scop.statements:
        own = Counter(access.value for access in statement.accesses if access.origin is Origin.EXPLICIT)
        require(
            all(i in homes and own[i] == counts[i] for i in statement.instructions),
            f"{statement.name} has an instruction without its accesses",
        )
        for home in dict.fromkeys(homes[instruction] for instruction in statement.instructions):
            fault = f"{statement.name} runs instructions of {home.name} where the source does not"
            require(statement.loops[: len(home.loops)] == home.loops, fault)
            require(
                (home.exit, statement.exit) == (None, None) or home.instructions == statement.instructions,
                fault,
            )
            instances = statement.domain.apply(_counters(statement, len(home.loops), home.name))
            claims.never(instances.subtract(home.domain), fault)
            for instruction in filter(
                has_effect, set(statement.instructions).intersection(home.instructions)
            ):
                ran.setdefault(instruction, []).append(instances)
    for instruction, home in homes.items():
        if has_effect(instruction) and not isinstance(instruction, Store):
            missed = reduce(isl.Set.subtract, ran.get(instruction, ()), home.domain)
            claims.never(missed, f"a call at {home.location} would not be made")


def _counters(statement: Statement, depth: int, name: str) -> isl.Map:
    """From each instance to `name`, indexed by its outermost `depth` counters."""
    identity = isl.Set.universe(statement.domain.get_space()).identity()
    return identity.project_out(OUT, depth, len(statement.loops) - depth).set_tuple_name(OUT, name)


class _Names:
    """The names of values, which both models share."""

    def __init__(self, source: Scop, dead: set[Array]) -> None:
        self._numbers: dict[Hashable, int] = {}
        self.escaping, self.dead = set(source.escaping), dead

    def of(self, key: Hashable) -> str:
        return f"value{self._numbers.setdefault(key, len(self._numbers))}"

    def seen(self, value: Value, statement: Statement) -> isl.Map:
        """From each instance to the value that it sees: that of its iteration of the loops around both."""
        depth = sum(value in loop for loop in statement.loops) if isinstance(value, Instruction) else 0
        return _counters(statement, depth, self.of((value, depth)))

    def zeros_in(self, array: Array) -> isl.Map:
        """From the first contents of each element of `array` to the value zero."""
        value = isl.Set("{ [] }").set_tuple_name(self.of((zero(array.element_type), 0)))
        return isl.Map.from_domain_and_range(_elements(array), value)

    def outlives(self, array: Array) -> bool:
        if array.origin is Origin.SCALAR:
            return array.value in self.escaping
        return array.origin is not Origin.PHI and array.value is not None and array not in self.dead


def _elements(array: Array) -> isl.Set:
    subscripts = ", ".join(f"e{k}" for k in range(len(array.shape)))
    return isl.Set(f"{{ [{subscripts}] }}").set_tuple_name(array.name)


@dataclass(frozen=True, slots=True)
class _Transfer:
    """Reads or writes of one element each. All three maps start from the same instances."""

    is_write: bool
    element: isl.Map
    time: isl.Map
    value: isl.Map


class _Dataflow:
    """`equations` maps the value that each read of a model stands for to the value that it finds."""

    def __init__(self, scop: Scop, names: _Names) -> None:
        self.scop, self.names, self._times = scop, names, by_statement(scop.schedule.get_map())
        self.covered: dict[tuple[Hashable, ...], isl.UnionSet] = {}  # What each inexact access may touch.
        self.written: dict[Array, isl.UnionSet] = {}
        transfers: dict[Array, list[_Transfer]] = {array: [] for array in scop.source.arrays}
        for statement in scop.statements:
            for access in statement.accesses:
                transfers.setdefault(access.array, []).extend(self._transfers(statement, access))
        self.equations = union(self._flow(array, own) for array, own in transfers.items())

    def _transfers(self, statement: Statement, access: MemoryAccess) -> Iterator[_Transfer]:
        element, when = access.relation.intersect_domain(statement.domain), 2 * moment(statement, access)

        def at(position: int) -> isl.Map:
            time = self._times[statement.name]
            return time.add_dims(OUT, 1).fix_val(OUT, time.dim(OUT), position)

        is_followed = access.origin is not Origin.EXPLICIT or _runs_forwards(statement)
        is_known = is_followed and is_one_element(self.scop, statement, access)
        if is_known and access.kind is not AccessKind.MAY_WRITE:
            yield _Transfer(
                access.is_write, element, at(when + access.is_write), self._moved(statement, access)
            )
            return
        instance, place = element.domain_map().flatten_domain(), element.range_map().flatten_domain()
        is_movable = is_known and access.origin is Origin.EXPLICIT
        if is_movable:
            instance, place = element.domain().identity(), element
        for is_write in {AccessKind.READ: [False], AccessKind.MUST_WRITE: [True]}.get(
            access.kind, [False, True]
        ):
            key = access.value, None if is_movable else access.array, access.kind, is_write
            value = instance.domain().identity().set_tuple_name(OUT, self.names.of(key))
            self.covered[key] = self.covered.get(key, isl.UnionSet("{ }")).union(value.range())
            time = instance.apply_range(at(when + is_write))
            yield _Transfer(is_write, place, time, value)

    def _moved(self, statement: Statement, access: MemoryAccess) -> isl.Map:
        if isinstance(access.value, Store):
            return self.names.seen(access.value.value, statement)
        if len(set(access.stored_values)) > 1:  # The branches of a subregion pick one.
            return _counters(statement, len(statement.loops), self.names.of(access.incoming))
        return self.names.seen(access.stored_values[0], statement)

    def _flow(self, array: Array, transfers: list[_Transfer]) -> isl.UnionMap:
        """An element's name stands for its first contents, and with `final_` before it for its last."""

        def gathered(field: str, *kinds: bool) -> isl.UnionMap:
            return union(
                getattr(t, field).set_tuple_name(IN, f"t{n}")
                for n, t in enumerate(transfers)
                if t.is_write in kinds
            )

        reads, writes, values = (
            gathered("element", False),
            gathered("element", True),
            gathered("value", False, True),
        )
        final = _elements(array).identity().set_tuple_name(IN, f"final_{array.name}")
        if self.names.outlives(array):
            reads, values = reads.union(final), values.union(final.domain().identity())
        if writes.is_empty():
            return reads.apply_domain(values)
        self.written[array] = writes.range()
        width = next(iter(self._times.values())).dim(OUT)
        times = gathered("time", False, True).apply_range(_after_zero(width + 1))
        times = times.union(
            isl.Map.from_domain_and_range(final.domain(), isl.Set(f"{{ [1{', 0' * (width + 1)}] }}"))
        )
        flow = (
            isl.UnionAccessInfo.from_sink(reads)
            .set_must_source(writes)
            .set_schedule_map(times)
            .compute_flow()
        )
        found = flow.get_may_dependence().reverse().apply_range(values).union(flow.get_may_no_source())
        return found.apply_domain(values)


def _after_zero(width: int) -> isl.Map:
    coordinates = ", ".join(f"t{k}" for k in range(width))
    return isl.Map(f"{{ [{coordinates}] -> [0, {coordinates}] }}")


def _follows(wanted: isl.UnionMap, given: isl.UnionMap, claims: Claims) -> bool:
    """Whether each pair of `wanted` is joined by a short chain of pairs of `given`, which may have none."""
    wanted = wanted.subtract(given)
    chains = wanted.domain().identity()
    for _ in range(_SHORT_CHAIN):
        wanted = wanted.subtract(chains).coalesce()
        if claims.is_empty(wanted):
            return True
        chains = chains.intersect_domain(wanted.domain()).apply_range(given).coalesce()
    return False


def _with_shortcuts(given: isl.UnionMap, guessed: isl.UnionMap, claims: Claims) -> isl.UnionMap:
    """`given`, and those `guessed` equations that follow from it by induction.

    A guess holds if one step of `given` leads to its right side, or to a value of which the same is guessed.
    Each step goes back in time, so that cannot go on for ever.
    """
    steps = given.subtract(given.domain().universe().identity())
    guessed = guessed.subtract(guessed.domain().universe().identity())
    for _ in range(_SHORT_CHAIN):
        unfounded = guessed.subtract(steps).subtract(steps.apply_range(guessed))
        if claims.is_empty(unfounded):
            return given.union(guessed)
        guessed = guessed.subtract(unfounded).coalesce()
    return given


def _without_dropped_copies(source: Scop, scop: Scop) -> Scop | None:
    """The source's scalars, with one cell for two that `scop` no longer copies between; None if it does all.

    A value can pass through such copies for any number of iterations. This model's flow guesses its origin.
    """
    kept = {(a.value, a.incoming) for s in scop.statements for a in s.accesses if a.is_write}
    cells = {array: array for array in source.arrays}
    dropped = set()
    for statement in source.statements:
        implicit = [access for access in statement.accesses if access.origin is not Origin.EXPLICIT]
        for write, read in product(implicit, repeat=2):
            is_copy = write.is_write and not read.is_write and set(write.stored_values) == {read.value}
            if is_copy and (write.value, write.incoming) not in kept:
                dropped.add(write)
                one, other = sorted((cells[write.array], cells[read.array]), key=scop.arrays.__contains__)
                cells = {array: other if cell is one else cell for array, cell in cells.items()}

    def merged(statement: Statement) -> Statement:
        own = (a for a in statement.accesses if a.origin is not Origin.EXPLICIT and a not in dropped)
        moved = (
            replace(a, array=cells[a.array], relation=a.relation.set_tuple_name(OUT, cells[a.array].name))
            for a in own
        )
        return replace(statement, accesses=tuple(moved))

    return replace(source, statements=tuple(map(merged, source.statements))) if dropped else None
