"""Each run of the loop IR on its own: it does its statement's work, on its statement's elements."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from operator import itemgetter

import islpy as isl

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.ir import Instruction, Load, MemoryInstruction, Phi, Store, Value
from polyscop.ir.effects import may_read
from polyscop.loops.ir import Element, Home, Reference, Run
from polyscop.loops.routine import Routine
from polyscop.scop.model import MemoryAccess, Origin, Statement
from polyscop.verify.checker.claims import Claims, Unproven, over, require
from polyscop.verify.checker.values import has_effect, is_one_element, moment

_Timed = tuple[int, Reference, bool]  # When in the run; and whether it is an access of the model.


class RunChecker:
    """Checks the runs of one routine against the statements of its model."""

    def __init__(self, routine: Routine, claims: Claims) -> None:
        self.routine, self.claims = routine, claims
        self.arrays = {storage: array for array, storage in routine.storages.items()}
        self.is_one_element = cache(lambda statement, access: is_one_element(routine.scop, statement, access))
        self.astray = cache(self._astray)

    def check(self, run: Run, around: list[isl.Set]) -> list[tuple[Reference, bool]]:
        """The references in the order in which they happen, each with whether it is an access of the model.

        `around` are the conditions under which the run runs. They end with its points' ranges and its mask.
        """
        self._check_lanes(run, around)
        for reference in run.references:
            is_buffer, element = reference.storage not in self.arrays, reference.element
            is_copy = element.storage in self.arrays and element.subscripts is not None
            require(is_copy if is_buffer else not reference.copy_of, "a buffer holds no copy of an element")
            if reference.storage.home is not Home.PROGRAM:
                self._check_within(reference, around)
        timed = self._instance(run, around) if run.is_instance else self._copy(run)
        return [(reference, is_original) for _, reference, is_original in sorted(timed, key=itemgetter(0))]

    def _check_lanes(self, run: Run, around: list[isl.Set]) -> None:
        """What all lanes share is loaded without a mask, so that needs one of them to be on."""
        require(all(point.lanes == 1 for point in run.points[:-1]), "a vector's lanes are not innermost")
        require(all(point.count % point.lanes == 0 for point in run.points), "a vector is cut short")
        if not run.mask:
            return
        require(run.lanes > 1, "a scalar has a mask")
        lane, reads = run.points[-1].variable, (r for r in run.references if not r.writes)
        if not all(lane in _leaves(read) for read in reads):
            active = over(around[-1].intersect(around[-2]).from_params(), [lane]).range().params()
            self.claims.never(active.complement(), "a vector may have no active lane", around[:-2])

    def _check_within(self, reference: Reference, around: list[isl.Set]) -> None:
        fault = f"{reference.storage.name} is too small"
        require(reference.subscripts is not None, fault)
        for subscript, size in zip(reference.subscripts or (), reference.storage.shape, strict=True):
            self.claims.never(
                self.claims.holds(-subscript - 1).union(self.claims.holds(subscript - size)), fault, around
            )

    def _copy(self, run: Run) -> Iterator[_Timed]:
        *sources, target = run.references
        require(
            target.writes
            and len(sources) < 2
            and not any(s.writes or s.storage is target.storage for s in sources),
            "a copy is malformed",
        )
        for source in sources:
            held = source.element
            if run.recipe is not None:
                assert source.access is not None and target.access is not None
                steps = self._steps(target.access.value)
                require(
                    steps == run.recipe.instructions
                    and source.access.value is steps[0]
                    and not held.computed,
                    "a buffer is filled by other instructions than the source's",
                )
                held = replace(held, computed=steps[-1])
            require(held == target.element, f"{target.storage.name} gets the wrong element")
            yield 0, source, False
        yield 1, target, False

    def _steps(self, value: Value) -> tuple[Instruction, ...]:
        """The one load that a value depends on, and the instructions that lead from there."""
        if isinstance(value, Load):
            return (value,)
        fault = "a buffer holds a value that depends on more than one element"
        if (
            not isinstance(value, Instruction)
            or isinstance(value, Phi)
            or has_effect(value)
            or may_read(value)
        ):
            raise Unproven(fault)
        varying = {operand for operand in value.operands if not self.routine.givens.is_given(operand)}
        require(len(varying) == 1, fault)
        return (*self._steps(*varying), value)

    def _instance(self, run: Run, around: list[isl.Set]) -> Iterator[_Timed]:
        assert run.recipe is not None
        statement, instructions = run.recipe.statement, run.recipe.instructions
        require(statement in self.routine.scop.statements, f"{statement.name} is not in the model")
        self._check_recipe(run, statement)
        done: dict[MemoryAccess, Reference] = {}
        saves = []
        for reference in run.references:
            access = reference.access
            require(
                access is not None and access.is_write == reference.writes,
                f"{statement.name} has a stray reference",
            )
            assert access is not None
            if access not in statement.accesses and reference.writes:
                saves.append(reference)
            elif access.origin is not Origin.EXPLICIT or access.value in instructions:
                original = self._original(statement, reference, access)
                require(
                    done.setdefault(original, reference) is reference, f"{statement.name} repeats an access"
                )
                self._check_element(run, statement, original, reference.element, around)
                yield 2 * moment(statement, original), reference, True
        for access in statement.accesses:
            is_needed = access.is_write or (access.origin is Origin.EXPLICIT and access.value in instructions)
            require(access in done or not is_needed, f"{statement.name} lacks an access")
        certain = {
            reference.element
            for reference in run.references
            if reference.access and not reference.access.conditional
        }
        for access, reference in done.items():
            is_safe = not access.conditional or (not reference.writes and reference.element in certain)
            require(
                is_safe or not reference.is_certain,
                f"{statement.name} makes a conditional access in any case",
            )
        for save in saves:  # A register also gets a value that one of the accesses moves.
            twins = [
                access
                for access, reference in done.items()
                if reference.element == save.element and _moved(reference) == _moved(save)
            ]
            is_alone = sum(reference.storage is save.storage for reference in run.references) == 1
            require(
                twins and is_alone and save.copy_of and statement.exit is None,
                f"{save.storage.name} gets another value than it is meant to hold",
            )
            yield 2 * moment(statement, twins[-1]) + 1, save, False

    def _original(self, statement: Statement, reference: Reference, access: MemoryAccess) -> MemoryAccess:
        """The model's access. A read of a computed value stands for the load that it starts from."""
        computed = reference.element.computed
        fault = f"{statement.name} reads another value from {reference.storage.name} than it holds"
        if computed is None:
            require(access in statement.accesses, fault)
            return access
        load = self._steps(computed)[0]
        loads = [a for a in statement.accesses if a.value is load and a.origin is Origin.EXPLICIT]
        require(loads and access.value is computed and computed in statement.instructions, fault)
        return loads[0]

    def _check_recipe(self, run: Run, statement: Statement) -> None:
        assert run.recipe is not None
        instructions, fault = (
            run.recipe.instructions,
            f"{statement.name} runs other instructions than in the model",
        )
        own = set(instructions)
        listed = [instruction for instruction in statement.instructions if instruction in own]
        require(len(listed) == len(instructions) and (statement.exit or listed == list(instructions)), fault)
        require(all(i in own for i in statement.instructions if has_effect(i)), fault)
        accesses = [(reference, reference.access) for reference in run.references if reference.access]
        addressed = {a.value for r, a in accesses if a.origin is Origin.EXPLICIT and r.subscripts is not None}
        implicit = [access for _, access in accesses if access.origin is not Origin.EXPLICIT]
        needed = [value for access in implicit if access.is_write for value in access.stored_values]
        for instruction in (i for i in instructions if not isinstance(i, Phi)):
            is_addressed = isinstance(instruction, MemoryInstruction) and instruction in addressed
            needed += instruction.operands[:-1] if is_addressed else instruction.operands
        known = {*own, *run.recipe.recomputed, *(access.value for access in implicit if not access.is_write)}
        require(all(value in known or self.routine.givens.is_given(value) for value in needed), fault)

    def _check_element(
        self, run: Run, statement: Statement, access: MemoryAccess, element: Element, around: list[isl.Set]
    ) -> None:
        fault = f"{statement.name} touches another element of {access.array.source_name} than in the model"
        require(self.arrays.get(element.storage) is access.array, fault)
        if element.subscripts is None:  # The source's own address computation runs.
            require(access.origin is Origin.EXPLICIT and access.array.value is not None, fault)
        else:
            require(self.is_one_element(statement, access), fault)
            self.claims.never(
                self.astray(statement, access, run.iteration, element.subscripts), fault, around
            )

    def _astray(
        self,
        statement: Statement,
        access: MemoryAccess,
        iteration: tuple[Polynomial, ...],
        subscripts: tuple[Polynomial, ...],
    ) -> isl.Set:
        """The model's element, wherever it is not the one with these subscripts."""
        wanted = self.claims.point(statement.name, iteration).apply(access.places)
        return wanted.subtract(self.claims.point(access.array.name, subscripts))


def _leaves(reference: Reference) -> list[Atom]:
    return [leaf for subscript in reference.subscripts or () for leaf in subscript.leaves]


def _moved(reference: Reference) -> object:
    """What identifies the value that a statement's reference reads or writes."""
    assert reference.access is not None
    value = reference.access.value
    return (value.value if isinstance(value, Store) else value), reference.access.incoming
