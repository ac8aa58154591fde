"""Where the new code finds, once it has run, the values that are used after a SCoP."""

from collections.abc import Sequence

from polyscop.analysis.scev import Address, Atom, Iteration, Polynomial, Unknown
from polyscop.ir import Instruction, Phi, Value
from polyscop.loops.ir import Storage
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Routine
from polyscop.scop.model import Origin
from polyscop.scop.source_names import value_name

# A cell, an evolution, a value from before the SCoP, or None for a value that is never computed.
Source = Storage | Polynomial | Value | None


def source_of(routine: Routine, value: Value) -> Source:
    if routine.givens.is_given(value):
        return value
    cell = _cell(routine, value, Origin.SCALAR) if value in routine.scop.escaping else None
    evolution = None if cell else routine.givens.evolution(value, routine.scop.exit)
    if evolution and not all(map(routine.givens.is_given_leaf, evolution.leaves)):
        raise CannotGenerate(f"the last value of {value_name(routine.scop.function, value)} is unknown")
    return cell or evolution


def exit_source(routine: Routine, phi: Phi) -> Source:
    """The source of what the SCoP brings for a PHI of its exit."""
    brought = dict.fromkeys(value for block, value in phi.incoming if block in routine.givens.blocks)
    cell = _cell(routine, phi, Origin.EXIT_PHI)
    return cell or (source_of(routine, *brought) if len(brought) == 1 else None)


def _cell(routine: Routine, value: Value, origin: Origin) -> Storage | None:
    cells = (
        storage
        for array, storage in routine.storages.items()
        if array.value is value and array.origin is origin
    )
    return next(cells, None)


def all_leaves(routine: Routine) -> list[Atom]:
    """What the new code takes from the program around it."""
    sources = [source_of(routine, value) for value in routine.scop.escaping]
    sources += [exit_source(routine, phi) for phi in routine.scop.exit.phis]
    leaves = [*routine.leaves, *(leaf for s in sources if isinstance(s, Polynomial) for leaf in s.leaves)]
    return [leaf for leaf in dict.fromkeys(leaves) if routine.givens.is_given_leaf(leaf)]


def lent_values(routine: Routine, borrower: Routine) -> Sequence[Instruction]:
    """The values of one SCoP that the new code of another needs, though its original code may not."""
    leaves = all_leaves(borrower)
    if any(isinstance(leaf, Iteration) and not routine.givens.is_given_leaf(leaf) for leaf in leaves):
        raise CannotGenerate("it depends on how often a loop of another SCoP ran")
    values = [leaf.value for leaf in leaves if isinstance(leaf, Unknown | Address)]
    values += [storage.base for storage in borrower.storages.values() if storage.base]
    lent = [
        value for value in values if isinstance(value, Instruction) and value.block in routine.givens.blocks
    ]
    for value in lent:
        source = source_of(routine, value)
        if source is None or (
            isinstance(source, Polynomial) and not set(source.leaves) <= set(all_leaves(routine))
        ):
            name = value_name(routine.scop.function, value)
            raise CannotGenerate(f"it depends on {name}, which another SCoP does not hand on")
    return lent
