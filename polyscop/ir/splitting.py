"""Cut a block in two."""

from polyscop.ir.function import Block
from polyscop.ir.instructions import Branch, Instruction


def split_before(first: Instruction, name: str = "") -> Block:
    """Move `first`, which is no PHI, and all that follows it to a new block, to which the old one jumps."""
    block, rest = first.block, first.function.add_block(name)
    for phi in (phi for successor in block.successors for phi in successor.phis):
        phi.replace_block(block, rest)
    records = {i: i.debug_records for i in block.instructions[block.instructions.index(first) :]}
    for instruction in records:
        rest.insert(instruction)
    for instruction, own in records.items():
        instruction.debug_records = own
    block.insert(Branch(rest))
    return rest
