"""Dependences one by one: split by pair of accesses and by the loop that carries them.

    for (i...) for (j...) A[i][j] = A[i - 1][j + 1];      RAW on A, carried by i, distance (1, -1)

Distances are differences of the source's loop variables, in steps and in the direction that each loop runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.ir import Instruction
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import bounds, integer, maps_in, tidy_map
from polyscop.polyhedra.writing import named, relation_text, wrapped
from polyscop.scop.dependences.flow import QUERY_OPERATIONS
from polyscop.scop.dependences.nearest import constants, may_agree
from polyscop.scop.dependences.reductions import Reduction
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.scop.model import Array, MemoryAccess, Model, ModelledLoop, Statement
from polyscop.scop.printing.blackboard import verb
from polyscop.scop.printing.statement_text import as_written
from polyscop.scop.source_names import own_name, scalar_name, value_name
from polyscop.support.entry import cached_result, entry_point

_DIRECTIONS = {(-1, -1): ">", (-1, 0): ">=", (-1, 1): "*", (0, 0): "=", (0, 1): "<=", (1, 1): "<"}


@dataclass(frozen=True, eq=False)
class Dependence:
    """A dependence between two statements: instances of `sink` that must run after instances of `source`."""

    kind: str  # "RAW", "WAR" or "WAW".
    source: Statement
    sink: Statement
    accesses: tuple[tuple[MemoryAccess, MemoryAccess], ...]  # Pairs of the source's and the sink's.
    relation: isl.Map
    context: isl.Set  # The parameter values for which the model holds.
    loops: tuple[ModelledLoop, ...]  # Those around both statements.
    carrier: ModelledLoop | None  # The outermost loop in which the two instances differ.
    exact: bool  # False if some of the pairs may never happen.
    reduction: Reduction | None  # The reduction that this is all about, if any.
    scop: Model = field(repr=False)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(dict.fromkeys(access.array for access, _ in self.accesses))

    @property
    @entry_point
    def distance(self) -> tuple[int | None, ...]:
        """For each of `loops`, how many steps later the sink runs; None where that varies."""
        return tuple(low.to_python() if low.eq(high) else None for low, high in self._ranges)

    @property
    @entry_point
    def direction(self) -> tuple[str, ...]:
        """For each of `loops`, how the source's iteration compares with the sink's; "*" for either way."""
        return tuple(_DIRECTIONS[low.sgn(), high.sgn()] for low, high in self._ranges)

    @property
    def vector(self) -> str:
        """The distance as text, with the direction where it varies: `(1, <)`. Empty without `loops`."""
        steps = (way if gap is None else gap for gap, way in zip(self.distance, self.direction, strict=True))
        return f"({', '.join(map(str, steps))})" if self.loops else ""

    @cached_result
    def _ranges(self) -> list[tuple[isl.Val, isl.Val]]:
        ranges = []
        with budget(QUERY_OPERATIONS, "measuring the distance of a dependence"):
            pairs = self.relation.intersect_params(self.context)
            for counter in self.loops:
                first, second = (_position(counter, s) for s in (self.source, self.sink))
                gaps = pairs.apply_domain(first).apply_range(second).deltas()
                ranges.append(bounds(gaps))
        return ranges

    @cached_result
    def references(self) -> tuple[str, str]:
        """The source's and the sink's accesses as they are written: `("A[i][j]", "A[i - 1][j]")`."""
        with budget(QUERY_OPERATIONS, "printing a dependence"):
            first, second = (
                " and ".join(_reference(self.scop, statement, access) for access in dict.fromkeys(accesses))
                for statement, accesses in zip(
                    (self.source, self.sink), zip(*self.accesses, strict=True), strict=True
                )
            )
        return first, second

    @property
    def ends(self) -> tuple[str, str]:
        """What the source and the sink do: `("S1 writes A[i][j]", "S1 reads A[i - 1][j]")`."""
        (first, second), texts = self.accesses[0], self.references
        return f"{self.source.name} {verb(first)} {texts[0]}", f"{self.sink.name} {verb(second)} {texts[1]}"

    @property
    def course(self) -> str:
        """The vector after the word for it: `distance (1, -1)`, `distance (1, *)` or `direction (=, <)`."""
        if None in self.distance and not any(self.distance):
            return f"direction ({', '.join(self.direction)})"
        return f"distance {self.vector}" if self.loops else ""

    @cached_result
    def relation_text(self) -> str:
        """`relation` in a tidy form, which isl reads."""
        return relation_text(named(self.relation, self.source.domain, self.sink.domain))

    @property
    def headline(self) -> str:
        """All but the relation, on one line."""
        facts = [f"carried by {self.carrier.name if self.carrier else 'no loop'}", self.course]
        facts += [f"reduction {self.reduction}"] * bool(self.reduction) + ["approximate"] * (not self.exact)
        return f"{self.kind}  {', '.join(self.ends)}; {', '.join(filter(None, facts))}"

    def __str__(self) -> str:
        return "\n".join([self.headline, *wrapped(" " * len(f"{self.kind}  "), self.relation_text)])


def _reference(scop: Model, statement: Statement, access: MemoryAccess) -> str:
    """The access as written, with its number among those of its statement that read the same."""
    if (key := (_reference, statement, access.array)) not in scop.cache:
        own = [each for each in statement.accesses if each.array is access.array]
        is_cell = scop.level == "ir" and access.array.origin is not Origin.EXPLICIT
        texts = {a: a.text or (a.array.name if is_cell else as_written(scop, statement, a)) for a in own}
        twins = {a: [b for b in own if (texts[b], b.is_write) == (texts[a], a.is_write)] for a in own}
        scop.cache[key] = {a: texts[a] + f" (#{twins[a].index(a) + 1})" * (len(twins[a]) > 1) for a in own}
    return str(scop.cache[key][access])


def is_nameless(array: Array) -> bool:
    """Whether `array` is the cell of a value that the compiler has made, and that is no variable."""
    value = array.value
    if array.origin is Origin.EXPLICIT or not isinstance(value, Instruction):
        return False
    return array.source_name == scalar_name(value.function, value) and not own_name(value.function, value)


def name_of(array: Array) -> str:
    """What messages call an array or a scalar."""
    value = array.value
    return (
        value_name(value.function, value)
        if isinstance(value, Instruction) and is_nameless(array)
        else array.source_name
    )


def _position(counter: ModelledLoop, statement: Statement) -> isl.Map:
    """The loop's variable, scaled to grow by one in each iteration."""
    return isl.Map.from_pw_aff(counter.time(statement).scale_down_val(integer(abs(counter.step))).floor())


def through(flow: isl.Map, first: MemoryAccess, second: MemoryAccess) -> isl.Map:
    """The part of `{ source -> [sink -> element] }` in which these two accesses touch the element."""
    any_sink = isl.Map.from_domain_and_range(first.relation.domain(), second.relation.domain())
    return flow.intersect(any_sink.range_product(first.relation)).intersect_range(second.relation.wrap())


def access_pairs(
    scop: Model, flows: dict[str, isl.UnionMap]
) -> Iterator[tuple[str, Statement, MemoryAccess, Statement, MemoryAccess, isl.Map]]:
    """Each kind and pair of accesses with its part of `flows`, which may be empty, in program order."""
    subscripts = cache(lambda access: constants(access.relation))
    order = {statement.name: index for index, statement in enumerate(scop.statements)}
    for kind, relation in flows.items():
        keyed = {}
        for flow in maps_in(relation):
            target = flow.get_space().range().unwrap()
            earlier, later = (order[space.get_tuple_name(isl.dim_type.in_)] for space in (flow, target))
            keyed[earlier, later, target.get_tuple_name(isl.dim_type.out)] = flow
        for source_index, sink_index, array in sorted(keyed):
            source, sink = scop.statements[source_index], scop.statements[sink_index]
            flow = keyed[source_index, sink_index, array]
            pairs = list(
                product(_accesses(source, array, kind != "WAR"), _accesses(sink, array, kind != "RAW"))
            )
            for first, second in pairs:
                if may_agree(subscripts(first), subscripts(second)):
                    yield (
                        kind,
                        source,
                        first,
                        sink,
                        second,
                        through(flow, first, second) if pairs[1:] else flow,
                    )


def _accesses(statement: Statement, array: str, writes: bool) -> list[MemoryAccess]:
    return [a for a in statement.accesses if a.array.name == array and a.is_write == writes]


def is_certain(access: MemoryAccess) -> bool:
    """Whether every instance touches exactly what the access's relation says."""
    if access.is_write:
        return access.kind is AccessKind.MUST_WRITE
    return access.exact and not access.conditional


def per_access(scop: Model, flows: dict[str, isl.UnionMap], reductions: list[Reduction]) -> list[Dependence]:
    context, found = scop.assumed_context, []
    unsure = {a.array for s in scop.statements for a in s.accesses if a.kind is AccessKind.MAY_WRITE}
    for kind, source, first, sink, second, flow in access_pairs(scop, flows):
        loops = tuple(scop.describe(loop) for loop in source.loops if loop in sink.loops)
        exact = is_certain(first) and is_certain(second) and first.array not in unsure
        for carrier, part in _by_carrier(scop, tidy_map(flow.range_factor_domain()), source, sink):
            if not part.intersect_params(context).is_empty():
                reduction = _reduction(reductions, first, second, carrier.loop if carrier else None)
                pair = ((first, second),)
                found.append(
                    Dependence(
                        kind, source, sink, pair, part, context, loops, carrier, exact, reduction, scop
                    )
                )
    return found


def _by_carrier(
    scop: Model, relation: isl.Map, source: Statement, sink: Statement
) -> Iterator[tuple[ModelledLoop | None, isl.Map]]:
    for loop in (scop.describe(loop) for loop in source.loops if loop in sink.loops):
        if relation.is_empty():
            return
        earlier, later = loop.progress(source), loop.progress(sink)
        yield loop, tidy_map(relation.intersect(earlier.lt_map(later)))
        relation = relation.intersect(earlier.eq_map(later))
    yield None, tidy_map(relation)


def _reduction(
    reductions: list[Reduction], first: MemoryAccess, second: MemoryAccess, carrier: Loop | None
) -> Reduction | None:
    """The reduction that holds both accesses; updates of one array by one operator count as one."""
    for reduction in reductions:
        if first not in reduction.accesses:
            continue
        if reduction.loop is not None:
            if second in reduction.accesses and carrier in (None, reduction.loop):
                return reduction
        elif any(
            other.loop is None and other.operation == reduction.operation and second in other.accesses
            for other in reductions
        ):
            return reduction
    return None


def per_statement(dependences: list[Dependence]) -> list[Dependence]:
    """Merge the `dependences` of one kind, pair of statements and carrier.

    Those of a reduction stay apart from the rest.
    """
    merged: dict[tuple[object, ...], Dependence] = {}
    for new in dependences:
        key = (new.kind, new.source, new.sink, new.carrier, new.reduction)
        if old := merged.get(key):
            relation, accesses = tidy_map(old.relation.union(new.relation)), old.accesses + new.accesses
            new = replace(old, relation=relation, accesses=accesses, exact=old.exact and new.exact)
        merged[key] = new
    return list(merged.values())
