"""When each access happens in the original order, down to its place within the statement."""

from collections.abc import Sequence

import islpy as isl

from polyscop.polyhedra.helpers import by_statement
from polyscop.schedule.scalars.cells import Use
from polyscop.scop import Scop
from polyscop.scop.model import MemoryAccess, Origin, Statement


def position(statement: Statement, access: MemoryAccess) -> int:
    """Implicit reads come first, then the body, then implicit writes."""
    if access.origin is not Origin.EXPLICIT:
        return len(statement.instructions) if access.is_write else -1
    return next(n for n, instruction in enumerate(statement.instructions) if instruction is access.value)


def instances_of_use(numbered: isl.UnionSet, number: int, statement: Statement) -> isl.Set:
    """Those of one use, from a set that names them as `Timeline.flow` does."""
    space = statement.domain.get_space().set_tuple_name(isl.dim_type.set, f"use{number}")
    return numbered.extract_set(space).set_tuple_name(statement.name)


class Timeline:
    def __init__(self, scop: Scop) -> None:
        self._context = scop.assumed_context
        self._times = by_statement(scop.schedule.get_map())

    def at(self, statement: Statement, position: int) -> isl.Map:
        """From each instance to the time at which it reaches `position`."""
        time = self._times[statement.name].intersect_domain(statement.domain)
        last = time.dim(isl.dim_type.out)
        return time.add_dims(isl.dim_type.out, 1).fix_val(isl.dim_type.out, last, isl.Val(position))

    def of(self, statement: Statement, access: MemoryAccess) -> isl.Map:
        return self.at(statement, position(statement, access))

    def is_touched_between(
        self, elements: isl.Map, start: isl.Map, end: isl.Map, uses: Sequence[Use]
    ) -> bool:
        """Whether one of `uses` touches an element strictly between two times. The maps share a domain."""
        space = start.get_space().range()
        window = start.apply_range(isl.Map.lex_lt(space)), end.apply_range(isl.Map.lex_gt(space))
        for statement, access in uses:
            times = elements.apply_range(access.relation.reverse()).apply_range(self.of(statement, access))
            if not times.intersect(window[0]).intersect(window[1]).intersect_params(self._context).is_empty():
                return True
        return False

    def flow(self, uses: Sequence[Use], final_read: isl.Set | None = None) -> isl.UnionMap:
        """From each write to the reads that get its value. The instances of `uses[n]` are called `use<n>`.

        The writes must be must-writes. `final_read` names elements that are read after all else.
        """
        reads = writes = times = isl.UnionMap("{ }")
        for number, (statement, access) in enumerate(uses):
            relation, time = (
                m.intersect_domain(statement.domain).set_tuple_name(isl.dim_type.in_, f"use{number}")
                for m in (access.relation, self.of(statement, access))
            )
            times = times.union(time.insert_dims(isl.dim_type.out, 0, 1).fix_val(isl.dim_type.out, 0, 0))
            writes, reads = (
                (writes.union(relation), reads) if access.is_write else (writes, reads.union(relation))
            )
        if final_read is not None:
            reads = reads.union(isl.Map.from_range(final_read).set_tuple_name(isl.dim_type.in_, "after"))
            times = times.union(isl.Map(f"{{ after[] -> [1{', 0' * time.dim(isl.dim_type.out)}] }}"))
        problem = isl.UnionAccessInfo.from_sink(reads).set_must_source(writes).set_schedule_map(times)
        return problem.compute_flow().get_may_dependence().intersect_params(self._context)
