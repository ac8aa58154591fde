"""Turn a plan into an isl schedule tree with directives for the code generator."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from polyscop.autoschedule.group import Row
from polyscop.autoschedule.plan import (
    Leaf,
    Loop,
    Packed,
    Plan,
    Sequence,
    Shared,
    Split,
    StripLoop,
    Tiles,
    Wavefront,
    works_in,
)
from polyscop.autoschedule.work import Work
from polyscop.schedule.marks import Directive, Pack, Parallel, insert_mark


def schedule_tree(plan: Plan) -> isl.Schedule:
    return _Grower(spell_out=False).tree(plan)


def interleaved_tree(plan: Plan) -> isl.Schedule:
    """The order once the directives are carried out, with threads advancing in step, as a tree without marks.

    A temporary may only lose the dimensions that this order does not need either.
    """
    return _Grower(spell_out=True).tree(plan)


@dataclass(frozen=True, slots=True)
class _Grower:
    spell_out: bool
    sunk: tuple[tuple[Row, int], ...] = ()  # Loops, with their steps, that still have to run at each leaf.

    def tree(self, plan: Plan) -> isl.Schedule:
        domain = reduce(isl.UnionSet.union, (isl.UnionSet.from_set(work.domain) for work in works_in(plan)))
        return self._grow(isl.Schedule.from_domain(domain).get_root().child(0), plan).get_schedule()

    def _grow(self, node: isl.ScheduleNode, plan: Plan) -> isl.ScheduleNode:
        """Replace the leaf `node` by the plan's subtree, and return the root of that."""
        works = works_in(plan)
        match plan:
            case Leaf():
                return _band(node, _members(self.sunk, works))
            case Sequence(parts):
                return self._sequence(node, [(_statements(works_in(part)), part) for part in parts])
            case Split(pieces):
                domain = node.get_domain()
                return self._sequence(node, [p for p in pieces if not p[0].intersect(domain).is_empty()])
            case Loop(row, body):
                return _band(self._grow(node, body), _members([(row, 1)], works))
            case Tiles(sizes, body):
                return _band(self._grow(node, body), _members(sizes, works))
            case StripLoop(strip, body) if self.spell_out:
                inner = self._sinking(strip.row, 1)._grow(node, body)
                return _band(inner, _members([(strip.row, strip.width)], works))
            case StripLoop(strip, body):
                return self._marked(self._grow(node, Loop(strip.row, body, False)), strip.directive)
            case Shared(body) if self.spell_out:
                return self._in_step(node, body)
            case Shared(body):
                return self._marked(self._grow(node, body), Parallel())
            case Wavefront(tiles):
                diagonal = reduce(isl.UnionPwAff.add, _members(tiles.sizes[:2], works))
                return _band(self._grow(node, Shared(tiles)), [diagonal])
        assert isinstance(plan, Packed)
        node = self._grow(node, plan.body)
        for work, reference in plan.references:
            statement, access = work.statement, reference.access
            node = self._marked(
                node, Pack(access.array.name, statement.name, statement.accesses.index(access))
            )
        return node

    def _in_step(self, node: isl.ScheduleNode, loop: Plan) -> isl.ScheduleNode:
        """The threads' iterations side by side: the shared loop runs last of all."""
        assert isinstance(loop, Loop | StripLoop | Tiles)
        if isinstance(loop, Tiles):
            return self._sinking(*loop.sizes[0])._grow(node, Tiles(loop.sizes[1:], loop.body))
        return self._sinking(loop.row if isinstance(loop, Loop) else loop.strip.row, 1)._grow(node, loop.body)

    def _sinking(self, row: Row, step: int) -> "_Grower":
        return replace(self, sunk=(*self.sunk, (row, step)))

    def _marked(self, node: isl.ScheduleNode, directive: Directive) -> isl.ScheduleNode:
        return node if self.spell_out else insert_mark(node, directive).parent()

    def _sequence(self, node: isl.ScheduleNode, parts: list[tuple[isl.UnionSet, Plan]]) -> isl.ScheduleNode:
        if len(parts) == 1:
            return self._grow(node, parts[0][1])
        filters = isl.UnionSetList.alloc(node.get_ctx(), len(parts))
        for instances, _ in parts:
            filters = filters.add(instances)
        node = node.insert_sequence(filters)
        for index, (_, plan) in enumerate(parts):
            node = self._grow(node.child(index).child(0), plan).parent().parent()
        return node


def _statements(works: list[Work]) -> isl.UnionSet:
    spaces = (work.domain.get_space() for work in works)
    return reduce(isl.UnionSet.union, map(isl.UnionSet.from_set, map(isl.Set.universe, spaces)))


def _members(loops: Iterable[tuple[Row, int]], works: list[Work]) -> list[isl.UnionPwAff]:
    return [
        reduce(
            isl.UnionPwAff.union_add,
            (isl.UnionPwAff.from_aff(w.to_aff(row.values[w]).scale_down_val(step).floor()) for w in works),
        )
        for row, step in loops
    ]


def _band(node: isl.ScheduleNode, members: list[isl.UnionPwAff]) -> isl.ScheduleNode:
    if not members:
        return node
    functions = map(isl.MultiUnionPwAff.from_union_pw_aff, members)
    return node.insert_partial_schedule(reduce(isl.MultiUnionPwAff.flat_range_product, functions))
