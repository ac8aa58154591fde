"""Find the innermost loops that read what they have just stored, as tables and Gauss-Seidel sweeps do."""

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import Polynomial, Unknown, scalar_evolution
from polyscop.ir import Load, MemoryInstruction, Store


def is_sweep(loop: Loop) -> bool:
    """Whether a load of `loop` lies a constant number of bytes, not 0, from one of its stores."""
    evolution = scalar_evolution(loop.header.function)
    names: dict[
        Polynomial, Polynomial
    ] = {}  # Loads of one address, such as a struct's field, count as equal.

    def address(access: MemoryInstruction) -> Polynomial:
        found = evolution.modular(access.pointer)
        loaded = {
            leaf: leaf.value for leaf in found.leaves if isinstance(leaf, Unknown) and leaf.value in loop
        }
        return found.substitute(
            {
                leaf: names.setdefault(address(v), Polynomial.of(leaf))
                for leaf, v in loaded.items()
                if isinstance(v, Load)
            }
        )

    instructions = [instruction for block in loop.blocks for instruction in block]
    stores = {address(i) for i in instructions if isinstance(i, Store)}
    loads = {address(i) for i in instructions if isinstance(i, Load)}
    return any((load - store).constant for load in loads for store in stores)


def sweeps_in(nest: Loop) -> list[Loop]:
    loops = loop_forest(nest.header.function).loops
    return [loop for loop in loops if loop.parent in nest and not loop.children and is_sweep(loop)]
