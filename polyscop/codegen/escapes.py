"""Where the new code finds, once it has run, the values that are used after a SCoP."""

from collections.abc import Sequence

from polyscop.analysis.scev import Address, Atom, Iteration, Polynomial, Unknown
from polyscop.codegen.plan import Plan
from polyscop.codegen.recipes import CannotGenerate
from polyscop.codegen.tree import Storage
from polyscop.ir import Instruction, Phi, Value
from polyscop.scop.model import Origin

# A cell, an evolution, a value from before the SCoP, or None for a value that is never computed.
Source = Storage | Polynomial | Value | None


def source_of(plan: Plan, value: Value) -> Source:
    if plan.scope.is_given(value):
        return value
    cell = _cell(plan, value, Origin.SCALAR) if value in plan.scop.escaping else None
    evolution = None if cell else plan.scope.evolution(value, plan.scop.exit)
    if evolution and not all(map(plan.scope.is_given_leaf, evolution.leaves)):
        raise CannotGenerate(f"the last value of %{value.name} is unknown")
    return cell or evolution


def exit_source(plan: Plan, phi: Phi) -> Source:
    """The source of what the SCoP brings for a PHI of its exit."""
    brought = dict.fromkeys(value for block, value in phi.incoming if block in plan.scope.blocks)
    cell = _cell(plan, phi, Origin.EXIT_PHI)
    return cell or (source_of(plan, *brought) if len(brought) == 1 else None)


def _cell(plan: Plan, value: Value, origin: Origin) -> Storage | None:
    cells = (
        storage for array, storage in plan.storages.items() if array.value is value and array.origin is origin
    )
    return next(cells, None)


def all_leaves(plan: Plan) -> list[Atom]:
    """What the new code takes from the program around it."""
    sources = [source_of(plan, value) for value in plan.scop.escaping]
    sources += [exit_source(plan, phi) for phi in plan.scop.exit.phis]
    leaves = [*plan.leaves, *(leaf for s in sources if isinstance(s, Polynomial) for leaf in s.leaves)]
    return [leaf for leaf in dict.fromkeys(leaves) if plan.scope.is_given_leaf(leaf)]


def lent_values(plan: Plan, borrower: Plan) -> Sequence[Instruction]:
    """The values of one SCoP that the new code of another needs, though its original code may not."""
    leaves = all_leaves(borrower)
    if any(isinstance(leaf, Iteration) and not plan.scope.is_given_leaf(leaf) for leaf in leaves):
        raise CannotGenerate("it depends on how often a loop of another SCoP ran")
    values = [leaf.value for leaf in leaves if isinstance(leaf, Unknown | Address)]
    values += [storage.base for storage in borrower.storages.values() if storage.base]
    lent = [value for value in values if isinstance(value, Instruction) and value.block in plan.scope.blocks]
    for value in lent:
        source = source_of(plan, value)
        if source is None or (
            isinstance(source, Polynomial) and not set(source.leaves) <= set(all_leaves(plan))
        ):
            raise CannotGenerate(f"it depends on %{value.name}, which another SCoP does not hand on")
    return lent
