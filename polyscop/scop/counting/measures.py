"""How much work a SCoP does and how much memory it touches."""

from collections.abc import Callable, Sequence

import islpy as isl
import sympy

from polyscop.analysis.dominators import post_dominators
from polyscop.analysis.loops import loop_forest
from polyscop.ir import Binary, Call, Instruction, MemoryInstruction
from polyscop.ir.debuginfo import location
from polyscop.ir.effects import is_speculatable
from polyscop.scop.counting.points import weighted_count
from polyscop.scop.counting.summation import NotCountable
from polyscop.scop.facade import Scop, source_view
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement
from polyscop.support.diagnostics import PolyscopError
from polyscop.support.entry import cached_result


class Counts:
    """Counts for a SCoP, or for some of its statements. They hold under the SCoP's assumptions.

    Each is a sympy expression in `symbols`, or raises `NotCountable`.
    """

    def __init__(self, scop: Scop, *statements: Statement | str) -> None:
        if not isinstance(scop, Scop):
            raise PolyscopError(f"Counts takes one Scop, not a {type(scop).__name__}")
        self.scop, self.statements = scop, scop.select(statements) if statements else scop.statements
        names = {parameter.name: parameter.source_name for parameter in scop.parameters}
        self._names = names if len(set(names.values())) == len(names) else {name: name for name in names}

    @property
    def symbols(self) -> dict[str, sympy.Symbol]:
        return {name: sympy.Symbol(name) for name in self._names.values()}

    @cached_result
    def instances(self) -> sympy.Expr:
        return self._total([(parts[-1].domain, 1) for parts in self._parts])

    @cached_result
    def operations(self) -> sympy.Expr:
        """The number of arithmetic operations on data.

        A multiply-add counts as two, a math function as one, and a negation as none.
        """
        if not self.scop.has_code:
            raise NotCountable(f"{self.scop.location} is only a model, and does not say what it computes")
        return self._total(
            [(s.domain, _per_instance(s, _operations)) for parts in self._parts for s in parts]
        )

    @cached_result
    def loads(self) -> sympy.Expr:
        """The number of array elements read, counting repeats.

        Loads that are hoisted out of the SCoP are left out.
        """
        return self._transfers(is_write=False)

    @cached_result
    def stores(self) -> sympy.Expr:
        return self._transfers(is_write=True)

    def footprint(self, array: Array | str) -> sympy.Expr:
        """The number of different elements that are touched in an array, given itself or its name."""
        found = [a for a in self._arrays if array in (a, a.source_name, a.name)]
        if not found:
            known = ", ".join(a.source_name for a in self._arrays)
            raise PolyscopError(f"there is no array {array!r} here; the arrays are {known}")
        return self._total([(self._elements(each), 1) for each in found])

    @cached_result
    def footprint_bytes(self) -> sympy.Expr:
        """The size of all touched elements together: the least traffic that a cold cache needs."""
        size = self.scop.function.module.layout.size
        return self._total([(self._elements(array), size(array.element_type)) for array in self._arrays])

    @cached_result
    def intensity(self) -> sympy.Expr:
        """Operations for each byte of the footprint; undefined (nan) where nothing is touched."""
        return sympy.piecewise_fold(self.operations / self.footprint_bytes)

    @cached_result
    def _parts(self) -> list[list[Statement]]:
        """For each statement, those that run its instructions, itself last. Their loops count from 0."""
        if self.scop.executable is None:
            return [[statement] for statement in self.statements]
        return [source_view(self.scop.executable).parts[statement.name] for statement in self.statements]

    @cached_result
    def _accesses(self) -> list[tuple[Statement, MemoryAccess]]:
        return [(s, a) for s in self.statements for a in s.accesses if a.origin is Origin.EXPLICIT]

    @property
    def _arrays(self) -> list[Array]:
        return list(dict.fromkeys(access.array for _, access in self._accesses))

    def _total(self, sets: Sequence[tuple[isl.Set, int]]) -> sympy.Expr:
        return weighted_count([each for each in sets if each[1]], self._names, self.scop.context)

    def _transfers(self, is_write: bool) -> sympy.Expr:
        opcode = "store" if is_write else "load"
        running = (part for parts in self._parts for part in parts)
        sets = [(s.domain, _per_instance(s, lambda i: int(i.opcode == opcode))) for s in running]
        for statement, access in self._accesses:
            if access.is_write == is_write and not isinstance(access.value, MemoryInstruction):
                if not access.exact or access.conditional:
                    raise _depends_on_data(access, "how much this call moves")
                sets.append((access.relation.intersect_domain(statement.domain).wrap(), 1))
        return self._total(sets)

    def _elements(self, array: Array) -> isl.Set:
        """The elements of `array` that are surely touched. All that may be touched must lie among them."""
        touched = {a: s.domain.apply(a.relation) for s, a in self._accesses if a.array is array}
        surely = isl.Set.empty(next(iter(touched.values())).get_space())
        for access, elements in touched.items():
            surely = surely | elements if access.exact and not access.conditional else surely
        for access, elements in touched.items():
            if not elements.intersect_params(self.scop.assumed_context).is_subset(surely):
                raise _depends_on_data(access, f"which elements of {array.source_name} are touched")
        return surely


def _depends_on_data(access: MemoryAccess, what: str) -> NotCountable:
    return NotCountable(f"{access.location}: {what} depends on the data")


def _operations(instruction: Instruction) -> int:
    if isinstance(instruction, Call):
        if instruction.intrinsic in ("fma", "fmuladd"):
            return 2
        if instruction.intrinsic:
            return int(is_speculatable(instruction))
        if not (instruction.callee.is_declaration or instruction.callee_name.startswith("polyscop.")):
            raise NotCountable(f"{location(instruction)}: the model does not see into this call")
        return 1
    return int(isinstance(instruction, Binary))


def _per_instance(statement: Statement, weight: Callable[[Instruction], int]) -> int:
    """The total weight of a statement's instructions, each of which must run exactly once."""
    entry = statement.blocks[0]
    after, loops = post_dominators(entry.function), loop_forest(entry.function)
    counted = [instruction for instruction in statement.instructions if weight(instruction)]
    for instruction in counted if statement.exit else ():
        block = instruction.block
        if not after.dominates(block, entry) or loops.innermost(block) is not loops.innermost(entry):
            raise NotCountable(f"{location(instruction)}: how often this runs depends on the data")
    return sum(map(weight, counted))
