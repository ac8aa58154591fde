"""The bytes that a call is certain to access, so that an array that is too small can be refused first."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import islpy as isl

from polyscop.analysis.dominators import post_dominators
from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Atom, Polynomial, scalar_evolution
from polyscop.ir import Argument, Block, Branch, Compare, Function, Instruction, IntType, Value
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import bounds, integer
from polyscop.scop.facade import Scop
from polyscop.scop.model import MemoryAccess, Origin, Statement
from polyscop.support.diagnostics import BudgetExceeded
from polyscop.support.entry import entry_point

OPERATIONS = 1_000_000
_SIGNS = {"eq": (0,), "ne": (-1, 1), "lt": (-1,), "le": (-1, 0), "gt": (1,), "ge": (0, 1)}


@entry_point
def certain_extents(
    function: Function, scops: Sequence[Scop], integers: Mapping[int, int]
) -> dict[int, tuple[int, int]]:
    """For each pointer argument, the first byte and the one after the last, given the integer arguments.

    Arguments go by their positions.
    """
    call = _CallWalker(
        function, {function.arguments[position]: value for position, value in integers.items()}
    )
    by_entry = {scop.entry: scop for scop in scops}
    extents: dict[Argument, tuple[int, int]] = {}
    for block in call.certain_blocks():
        if block in by_entry:
            with suppress(BudgetExceeded), budget(OPERATIONS, "checking array sizes"):
                for pointer, start, end in list(_scop_extents(by_entry[block], call)):
                    known = extents.get(pointer, (start, end))
                    extents[pointer] = min(start, known[0]), max(end, known[1])
    return {function.arguments.index(pointer): span for pointer, span in extents.items()}


class _CallWalker:
    """Walks a function as far as its integer arguments tell where control goes."""

    def __init__(self, function: Function, integers: Mapping[Argument, int]) -> None:
        self.function, self.evolution = function, scalar_evolution(function)
        self.arguments: dict[Atom, Polynomial] = {
            self.evolution.unknown(argument): Polynomial.of(value) for argument, value in integers.items()
        }
        self.starting: list[Loop] = []  # The loops that are in their first iteration.

    def number(self, polynomial: Polynomial) -> int | None:
        iterations = {self.evolution.iteration(loop): Polynomial() for loop in self.starting}
        return polynomial.substitute(self.arguments | iterations).constant

    def certain_blocks(self) -> Iterator[Block]:
        """Follow the branches that the arguments decide, and jump to where the others meet again."""
        meeting, tree = post_dominators(self.function).parent, self.evolution.dominators
        reached: set[Block] = set()
        block: Block | None = self.function.entry
        while block is not None:
            branch, taken = block.terminator, None
            if block not in reached:
                reached.add(block)
                self.starting += filter(None, [self.evolution.loops.headed_by(block)])
                yield block
                if isinstance(branch, Branch):
                    taken = True if branch.condition is None else self._truth(branch.condition)
            block = meeting.get(block) if taken is None else branch.targets[not taken]
            self.starting = [
                loop
                for loop in self.starting
                if block is not None
                and block in loop
                and block not in reached
                and (taken is not None or all(tree.dominates(block, latch) for latch in loop.latches))
            ]

    def _truth(self, condition: Value) -> bool | None:
        if not isinstance(condition, Compare):
            value = self.number(self.evolution.signed(condition))
            return None if value is None else value != 0
        if not isinstance(condition.left.type, IntType):
            return None
        read = self.evolution.unsigned if condition.predicate[0] == "u" else self.evolution.signed
        gap = self.number(read(condition.left) - read(condition.right))
        return None if gap is None else (gap > 0) - (gap < 0) in _SIGNS[condition.predicate[-2:]]


def _scop_extents(scop: Scop, call: _CallWalker) -> Iterator[tuple[Argument, int, int]]:
    values = {parameter.name: call.number(parameter.value) for parameter in scop.parameters}
    # A subscript that leaves its row still names the right address, so the shapes need not hold.
    needed = [a.holds for a in scop.assumptions if a.holds is not None and a.kind != "shape"]
    if any((fixed := _at(holds, values)) is not None and fixed.is_empty() for holds in needed):
        return
    for statement in scop.statements:
        for access in statement.accesses:
            pointer = access.array.value
            if isinstance(pointer, Argument) and not access.array.starts and _is_certain(statement, access):
                elements = access.relation.intersect_domain(statement.domain).range()
                if span := _span(elements, access.array.shape, values):
                    size = scop.function.module.layout.size(access.array.element_type)
                    yield pointer, span[0] * size, (span[1] + 1) * size


def _is_certain(statement: Statement, access: MemoryAccess) -> bool:
    instruction = access.value
    if access.origin is not Origin.EXPLICIT or not access.exact or not isinstance(instruction, Instruction):
        return False
    entry = statement.blocks[0]
    return post_dominators(entry.function).dominates(instruction.block, entry)


def _at(points: isl.Set, values: Mapping[str, int | None]) -> isl.Set | None:
    """The set at these parameter values; None if it depends on one that is unknown."""
    for position, name in reversed(list(enumerate(points.get_var_names(isl.dim_type.param)))):
        if (value := values[name]) is not None:
            points = points.fix_val(isl.dim_type.param, position, integer(value))
        elif points.involves_dims(isl.dim_type.param, position, 1):
            return None
        points = points.project_out(isl.dim_type.param, position, 1)
    return points


def _span(
    elements: isl.Set, shape: Sequence[isl.PwAff | None], values: Mapping[str, int | None]
) -> tuple[int, int] | None:
    """The first and the last of `elements` in the flat array."""
    fixed = _at(elements, values)
    if fixed is None or fixed.is_empty():
        return None
    offset = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(fixed.get_space()))
    for position, size in enumerate(shape):
        if position:
            length = _at(isl.Set.from_pw_aff(size), values)
            if length is None or length.is_empty():
                return None
            offset = offset.scale_val(bounds(length)[1])
        offset = offset.set_coefficient_val(isl.dim_type.in_, position, 1)
    low, high = bounds(fixed.apply(isl.Map.from_aff(offset)))
    return (low.to_python(), high.to_python()) if low.is_int() and high.is_int() else None
