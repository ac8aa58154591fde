"""Turn stack slots into SSA values, after Cytron et al.

A pass that adds much control flow can keep its variables in slots, and leave the PHIs to this.
"""

from collections.abc import Sequence

from polyscop.analysis.dominators import dominators
from polyscop.ir import Alloca, Block, Builder, Function, Load, Phi, Poison, Store, Value


def promote(function: Function, slots: Sequence[Alloca]) -> None:
    """Remove `slots`, which nothing may use but loads and stores of their whole value."""
    tree = dominators(function)
    phis: dict[Block, dict[Alloca, Phi]] = {}
    for slot in slots:
        writers = [user.block for user in slot.users if isinstance(user, Store) and user.block in tree]
        for block in tree.iterated_frontier(writers):
            phis.setdefault(block, {})[slot] = Builder(block).phi(slot.allocated_type, name=slot.name)
    undefined: dict[Value, Value] = {slot: Poison.get(slot.allocated_type) for slot in slots}
    at_end: dict[Block | None, dict[Value, Value]] = {None: undefined}
    for block in [*tree.pre_order, *(block for block in function.blocks if block not in tree)]:
        at_end[block] = current = dict(at_end[tree.parent.get(block)])
        current.update(phis.get(block, {}).items())
        _rename(block, current)
        for target in block.terminator.targets:
            for slot, phi in phis.get(target, {}).items():
                phi.add_incoming(block, current[slot])
    for slot in slots:
        slot.erase()
    _erase_unused([phi for placed in phis.values() for phi in placed.values()])


def _rename(block: Block, current: dict[Value, Value]) -> None:
    for instruction in block:
        if isinstance(instruction, Load) and instruction.pointer in current:
            instruction.replace_and_erase(current[instruction.pointer])
        elif isinstance(instruction, Store) and instruction.pointer in current:
            current[instruction.pointer] = instruction.value
            instruction.erase()


def _erase_unused(phis: list[Phi]) -> None:
    """Erase the `phis` that no other instruction needs, directly or through more of them."""
    placed = set(phis)
    pending = [phi for phi in phis if not placed.issuperset(phi.uses)]
    unused = placed.difference(pending)
    while pending:
        for operand in pending.pop().operands:
            if isinstance(operand, Phi) and operand in unused:
                unused.remove(operand)
                pending.append(operand)
    for phi in phis:
        if phi in unused:
            phi.erase()
