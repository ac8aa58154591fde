"""A SCoP that names a thread-local variable is not shared among threads, since each would see its own."""

from polyscop.analysis.scev import Address, Unknown
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import PTR, ConstantExpr, GlobalVariable
from polyscop.scop import Scop


def names_thread_local(scop: Scop) -> bool:
    """Addresses that were computed before the SCoP count too, since new code may compute them again."""
    pending = [operand for block in scop.blocks for instruction in block for operand in instruction.operands]
    pointers = (value for value in dict.fromkeys(pending) if value.type == PTR and has_evolution(value))
    evolutions = [scop.values.at(pointer, scop.entry) for pointer in pointers]
    leaves = (leaf for evolution in evolutions for leaf in evolution.leaves)
    pending += [leaf.value for leaf in leaves if isinstance(leaf, Unknown | Address)]
    pending += [array.value for array in scop.arrays if array.value is not None]
    while pending:
        value = pending.pop()
        if isinstance(value, GlobalVariable) and any(k.startswith("thread_local") for k in value.keywords):
            return True
        pending += value.operands if isinstance(value, ConstantExpr) else ()
    return False
