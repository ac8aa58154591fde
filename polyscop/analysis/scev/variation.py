"""The loops along which a value changes, where its polynomial names data."""

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev.atoms import Iteration
from polyscop.analysis.scev.evolution import ScalarEvolution, has_evolution
from polyscop.ir import Instruction, Phi, Value


def data_loops(evolution: ScalarEvolution, value: Value) -> set[Loop]:
    """The loops in which the unknowns of `value` change: `i` for `a[index[i] + j]`.

    This is for estimates only, since it takes loads from one address to give one value.
    """
    found: set[Loop] = set()
    values = [value]
    for each in values:
        leaves = evolution.signed(each).leaves if has_evolution(each) else {}
        found.update(leaf.loop for leaf in leaves if isinstance(leaf, Iteration) and each is not value)
        for source in [getattr(leaf, "value", None) for leaf in leaves] or [each]:
            if isinstance(source, Phi):
                found.update(loop for loop in evolution.loops.loops if source in loop)
            elif isinstance(source, Instruction):
                values += [operand for operand in source.operands if operand not in values]
    return found
