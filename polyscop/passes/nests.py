"""What passes that run before the polyhedral model must know, so as to leave it the nests it wants.

The model turns a value that flows from one statement to another into a scalar dependence, unless it can
compute the value again from counters and parameters. One such dependence can forbid every interchange,
so removing a redundant load from a nest costs far more than it saves; the passes that run after code
generation remove it instead.
"""

from collections.abc import Iterable
from functools import cache

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import Address, Unknown, scalar_evolution
from polyscop.ir import Block, Function, Instruction, IntType, Load, Phi, PointerType, Value


class Nests:
    def __init__(self, function: Function) -> None:
        self._loops = loop_forest(function)
        self._evolution = scalar_evolution(function)
        self._is_search = cache(_is_search)

    def may_be_modelled(self, block: Block) -> bool:
        """Whether `block` is in a loop, other than one that runs until it finds something in memory."""
        loop = self._loops.innermost(block)
        return loop is not None and not self._is_search(loop)

    def may_reuse(self, value: Instruction, user: Instruction) -> bool:
        """Whether `value` can take the place of `user` without adding a dependence to a nest."""
        loop = self._loops.innermost(value.block)
        return loop is None or value in user.operands or (user in loop and self._is_recomputable(value))

    def _is_recomputable(self, value: Instruction) -> bool:
        if not isinstance(value.type, IntType | PointerType):
            return False
        leaves = self._evolution.signed(value).leaves
        inputs = [leaf.value for leaf in leaves if isinstance(leaf, Unknown | Address)]
        return not any(isinstance(v, Instruction) and self._loops.innermost(v.block) for v in inputs)


def _is_search(loop: Loop) -> bool:
    """Whether an exit depends on a load whose address changes from one iteration to the next."""
    tested = _slice((block.terminator for block, _ in loop.exit_edges), loop)
    addresses = _slice((load.pointer for load in tested if isinstance(load, Load)), loop)
    return any(isinstance(value, Phi) for value in addresses)


def _slice(roots: Iterable[Value], loop: Loop) -> set[Instruction]:
    """The instructions of `loop` that the roots are computed from."""
    found: set[Instruction] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if isinstance(value, Instruction) and value in loop and value not in found:
            found.add(value)
            pending += value.operands
    return found
