"""Edits of control flow and dead code that keep a function valid."""

from collections.abc import Iterable, Sequence

from polyscop.ir.effects import has_side_effects
from polyscop.ir.function import Argument, Block, Function
from polyscop.ir.instructions import Branch, Instruction, Phi
from polyscop.ir.values import Poison, Value


def split_predecessors(block: Block, predecessors: Sequence[Block], name: str = "") -> Block:
    """Lead the edges from `predecessors` to `block` through one new block, with PHIs where needed.

    None of the edges may come from an `indirectbr` or lead to an exception pad.
    """
    middle = block.function.add_block(name)
    for phi in block.phis:
        incoming = [(source, value) for source, value in phi.incoming if source in predecessors]
        merged = incoming[0][1]
        if any(value is not merged for _, value in incoming):
            merged = middle.insert(Phi(phi.type, incoming))
            merged.name = phi.name
        for source, _ in incoming:
            phi.remove_incoming(source)
        phi.add_incoming(middle, merged)
    for predecessor in predecessors:
        predecessor.terminator.replace_operand(block, middle)
    middle.insert(Branch(block))
    return middle


def clone_blocks(blocks: Iterable[Block], suffix: str) -> dict[Value, Value]:
    """Copy blocks within their function, and return the copy of each block and instruction.

    The PHIs of blocks outside get no entries for the new edges.
    """
    copies: dict[Value, Value] = {}
    clones = []
    for block in blocks:
        copies[block] = copy = block.function.add_block(block.name and block.name + suffix)
        for instruction in block:
            clones.append(copy.insert(instruction.clone()))
            copies[instruction] = clones[-1]
    for clone in clones:
        clone.map_operands(lambda value: copies.get(value, value))
    return copies


def remove_unreachable_blocks(function: Function) -> int:
    """Delete the blocks that no path from the entry reaches, and return how many there were."""
    reached, pending = {function.entry}, [function.entry]
    while pending:
        for successor in pending.pop().successors:
            if successor not in reached:
                reached.add(successor)
                pending.append(successor)
    dead = [block for block in function.blocks if block not in reached]
    for block in dead:
        for target in block.terminator.targets:
            for phi in target.phis if target in reached else ():
                phi.remove_incoming(block)
        for instruction in reversed(block.instructions):
            instruction.replace_and_erase(Poison.get(instruction.type))
    if dead:
        function.blocks = [block for block in function.blocks if block in reached]
    return len(dead)


def merge_blocks(function: Function, among: Iterable[Block] | None = None) -> None:
    """Join each block that only jumps on to its successor, if nothing else leads there.

    By default that is any block but the entry, which no SCoP can hold.
    """
    merged = set()
    for block in function.blocks[1:] if among is None else among:
        while block not in merged and block.terminator.opcode == "br" and len(block.terminator.operands) == 1:
            [following] = block.successors
            if following is block or following.predecessors != [block]:
                break
            trailing = block.terminator.debug_records
            block.terminator.erase()
            for phi in following.phis:
                phi.replace_and_erase(phi.operands[0])
            following.first_non_phi.debug_records = trailing + following.first_non_phi.debug_records
            for phi in (phi for successor in following.successors for phi in successor.phis):
                phi.replace_block(following, block)
            records = {instruction: instruction.debug_records for instruction in following}
            for instruction in records:
                block.insert(instruction)
            for instruction, own in records.items():
                instruction.debug_records = own
            merged.add(following)
    if merged:
        function.blocks = [block for block in function.blocks if block not in merged]


def erase_if_dead(values: Iterable[Value]) -> int:
    """Delete those of `values` that nothing needs, then their operands likewise; return the count."""
    pending, count = list(values), 0
    while pending:
        value = pending.pop()
        if isinstance(value, Instruction) and value.parent and not value.uses and not has_side_effects(value):
            pending += value.operands
            value.erase()
            count += 1
    return count


def uses_of(value: Value) -> list[tuple[Instruction, int, Instruction]]:
    """Each user with the operand's index, and where the value must be ready: for a PHI, on the edge."""
    return [
        (user, index, user.blocks[index].terminator if isinstance(user, Phi) else user)
        for user in value.users
        for index, operand in enumerate(user.operands)
        if operand is value
    ]


def values_from_outside(blocks: Sequence[Block]) -> list[Value]:
    """The arguments, and the instructions of other blocks, that these blocks use."""
    inside = set(blocks)
    operands = dict.fromkeys(operand for block in blocks for user in block for operand in user.operands)
    return [
        value
        for value in operands
        if isinstance(value, Argument) or (isinstance(value, Instruction) and value.block not in inside)
    ]
