"""Turn congruence classes into edits: replace each member by one that dominates it, and drop dead code.

The survivor may promise more than the member that it replaces. If both are the same operation on the same
operands, it keeps the flags and metadata that they share. Otherwise the two are equal by way of other
classes, as `phi(a + b, a + b)` and a later `a + b` are, and all members of those are weakened alike.
"""

from collections import defaultdict
from collections.abc import Callable

from polyscop.analysis.dominators import DominatorTree
from polyscop.ir import TRUE, Block, Branch, Call, Constant, Function, Instruction, Phi, Store, Undef, Value
from polyscop.ir.edit import remove_unreachable_blocks
from polyscop.ir.effects import has_side_effects
from polyscop.ir.types import LABEL
from polyscop.passes.merging import merge_into, weaken
from polyscop.passes.nests import Nests
from polyscop.passes.tally import Tally
from polyscop.passes.value_numbering.numbering import Numbering

Reuse = Callable[[Instruction, Instruction], bool]


def eliminate(numbering: Numbering, tally: Tally) -> None:
    """Apply `numbering` to its function. All edits are decided first, while the analyses still hold."""
    function = numbering.function
    tree, replacements = _settle(numbering)
    kept = [i for block in tree.pre_order for i in block if i not in replacements]
    known_operands = [edit for i in kept for edit in _known_operands(numbering, tree, i, replacements)]
    stores = [i for i in kept if isinstance(i, Store) and numbering.is_redundant(i)]
    jumps = {i: target for i in kept if (target := numbering.only_target(i))}

    for instruction, replacement in replacements.items():
        tally.note(_kind(instruction, replacement), instruction)
        instruction.replacement = replacement
    for user in dict.fromkeys(user for instruction in replacements for user in instruction.uses):
        for index, operand in enumerate(user.operands):  # Once for each user, as a PHI may be long.
            if isinstance(operand, Instruction) and operand in replacements:
                user.set_operand(index, replacements[operand])
    indirect = _merge_twins(numbering, replacements)
    _weaken_classes(numbering, indirect + [numbering.leader(store.value) for store in stores])
    for user, index, value in known_operands:
        tally.note("uses replaced by what a condition makes them equal to", user)
        user.set_operand(index, value)
    for store in stores:
        tally.note("redundant stores removed", store)
    for instruction in (*replacements, *stores):
        instruction.erase()
    for terminator, target in jumps.items():
        tally.note("branches decided", terminator)
        _jump_straight_to(target, terminator)
    for block in function.blocks:
        if block not in tree:
            tally.note("unreachable blocks removed", block.terminator)
    remove_unreachable_blocks(function)


def _kind(instruction: Instruction, replacement: Value) -> str:
    if isinstance(replacement, Constant):
        return "instructions folded to constants"
    return "redundant loads removed" if instruction.opcode == "load" else "redundant instructions removed"


def _settle(numbering: Numbering) -> tuple[DominatorTree, dict[Instruction, Value]]:
    """The replacements, once every instruction that was simplified has one.

    `(x + y) - y` is poison if `y` is. It may give way to `x`, but if it stays it must not pass for `x`.
    """
    may_reuse: Reuse = Nests(numbering.function).may_reuse if numbering.before_model else lambda *_: True
    while True:
        tree = numbering.reachable_tree()
        replacements, stranded = _plan(numbering, tree, may_reuse)
        if not stranded:
            return tree, replacements
        numbering.stop_simplifying(stranded)


def _plan(
    numbering: Numbering, tree: DominatorTree, may_reuse: Reuse
) -> tuple[dict[Instruction, Value], list[Instruction]]:
    """Walk the dominator tree with a stack for each class, whose top is the nearest member that stays."""
    replacements: dict[Instruction, Value] = {}
    stranded = []
    stacks: dict[Value, list[Instruction]] = defaultdict(list)
    for instruction in (instruction for block in tree.pre_order for instruction in block):
        leader = numbering.leader(instruction)
        if not isinstance(leader, Instruction):
            replacements[instruction] = leader
            continue
        stack = stacks[leader]
        while stack and not tree.dominates(stack[-1].block, instruction.block):
            stack.pop()
        if stack and _is_usable(stack[-1], instruction, tree) and may_reuse(stack[-1], instruction):
            replacements[instruction] = stack[-1]
        elif _is_exact(numbering, instruction):
            stack.append(instruction)
        else:
            stranded.append(instruction)
    return replacements, stranded


def _is_usable(member: Instruction, instruction: Instruction, tree: DominatorTree) -> bool:
    return not member.is_terminator or tree.is_available(member, instruction)


def _is_exact(numbering: Numbering, instruction: Instruction) -> bool:
    """Whether an instruction is just what its class stands for, rather than something that refines to it."""
    if numbering.leader(instruction) is instruction or numbering.partition.expressions[instruction]:
        return True
    if not isinstance(instruction, Phi) or instruction.flags:
        return False
    return not any(isinstance(numbering.leader(value), Undef) for value in instruction.operands)


def _known_operands(
    numbering: Numbering, tree: DominatorTree, user: Instruction, replacements: dict[Instruction, Value]
) -> list[tuple[Instruction, int, Value]]:
    """The operands that a dominating condition makes equal to something simpler, with that value."""
    found = []
    for index, operand in enumerate(user.operands):
        if operand.type is LABEL or isinstance(operand, Constant):
            continue
        place = user.blocks[index].terminator if isinstance(user, Phi) else user
        if place.block not in tree:
            continue
        known = numbering.number_at(operand, place)
        if known is not numbering.leader(operand) and (
            not isinstance(known, Instruction) or _is_tested_twin(known, place, tree, replacements)
        ):
            found.append((user, index, known))
    return found


def _is_tested_twin(
    value: Instruction, place: Instruction, tree: DominatorTree, replacements: dict[Instruction, Value]
) -> bool:
    """Whether `value` stays in the function and dominates `place`.

    It then replaces the value that a branch tested, so it is not poison there.
    """
    return value not in replacements and tree.is_available(value, place)


def _merge_twins(numbering: Numbering, replacements: dict[Instruction, Value]) -> list[Value]:
    """Give each surviving instruction only the flags of those that it replaces.

    Return the leaders of the classes whose members have different operands, for which that is not enough.
    """
    indirect = []
    for instruction, survivor in replacements.items():
        if not isinstance(survivor, Instruction):
            continue
        is_twin = survivor.opcode == instruction.opcode and numbering.partition.expressions[instruction]
        if is_twin:
            merge_into(survivor, instruction)
        is_direct = _inputs(survivor) == _inputs(instruction) if is_twin else survivor in instruction.operands
        if not is_direct:
            indirect.append(numbering.leader(instruction))
    return indirect


def _inputs(instruction: Instruction) -> set[object]:
    return set(instruction.incoming if isinstance(instruction, Phi) else instruction.operands)


def _weaken_classes(numbering: Numbering, roots: list[Value]) -> None:
    """Give all members the same flags, in the classes of `roots` and in those that they are computed from."""
    expressions = numbering.partition.expressions
    members = defaultdict(list)
    for value, expression in expressions.items():
        if expression is not None and isinstance(value, Instruction):
            members[numbering.leader(value)].append(value)
    seen, pending = set(roots), list(dict.fromkeys(roots))
    while pending:
        leader = pending.pop()
        group = members.get(leader, [])
        for member in group[1:]:
            weaken(group[0], member)
        for member in group[1:]:
            weaken(member, group[0])
        # A class of one has no second way to be computed, so nothing behind it was taken for another.
        expression = expressions.get(leader) if len(group) != 1 else None
        for operand in expression.operands if expression else ():
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)


def _jump_straight_to(target: Block, terminator: Instruction) -> None:
    block, dropped = terminator.block, terminator.targets
    dropped.remove(target)
    for successor in dropped:
        for phi in successor.phis:
            phi.remove_incoming(block)
    jump = block.insert(Branch(target))
    jump.metadata = {kind: node for kind, node in terminator.metadata.items() if kind in ("dbg", "llvm.loop")}
    terminator.erase()


def remove_dead_code(function: Function, tally: Tally) -> None:
    """Delete all that no instruction with an effect needs, including cycles of unused PHIs."""
    instructions = function.instructions()
    pending = [i for i in instructions if has_side_effects(i) and not _assumes_nothing(i)]
    live = set(pending)
    while pending:
        for operand in pending.pop().operands:
            if isinstance(operand, Instruction) and operand not in live:
                live.add(operand)
                pending.append(operand)
    for instruction in instructions:
        if instruction not in live:
            tally.note("unused instructions removed", instruction)
            instruction.erase()


def _assumes_nothing(instruction: Instruction) -> bool:
    return (
        isinstance(instruction, Call)
        and instruction.intrinsic == "assume"
        and instruction.operands[1:] == [TRUE]
    )
