"""Follow an accumulator's value through the IR, to tell whether one associative operator is all it meets.

    %s    = phi [0.0, %before], [%next, %body]         start: %s
    %sum  = fadd %s, %x                                 "+"
    %next = select %wanted, %sum, %s                    both sides are the accumulator

Each use must combine the accumulator with a value that does not come from it, choose between two
of its versions, or compare it in order to keep the smaller or larger. Any other use would see a partial
result, which changes with the order of the iterations.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from polyscop.ir import (
    Binary,
    Block,
    Branch,
    Call,
    Cast,
    Compare,
    GetElementPtr,
    Instruction,
    Load,
    Phi,
    Select,
    Store,
    Value,
    swapped_predicate,
)
from polyscop.ir.effects import may_write

_OPCODES = {"add": "+", "fadd": "+", "mul": "*", "fmul": "*", "and": "and", "or": "or", "xor": "xor"}
_CALLS = {
    **dict.fromkeys("smin minnum minimum minimumnum fmin fminf".split(), "min"),
    **dict.fromkeys("smax maxnum maximum maximumnum fmax fmaxf".split(), "max"),
    "umin": "unsigned min",
    "umax": "unsigned max",
}
_RESIZES = frozenset("sext zext trunc fpext fptrunc".split())
_PASSES_ON = ""  # In place of an operator, for an instruction that leaves the value as it is.
_MATCH_DEPTH = 8


@dataclass(frozen=True, slots=True)
class Accumulation:
    operator: str  # "+", "*", "min", "max", "and", "or" or "xor".
    is_unsigned: bool  # For "min" and "max".
    instructions: tuple[Instruction, ...]  # The starts and all that is computed from them.


def accumulation(
    starts: Sequence[Instruction], is_inside: Callable[[Instruction], bool], stores: Sequence[Store] = ()
) -> Accumulation | None:
    """Find the one operator by which an accumulator is updated; None if it is no reduction.

    `starts` read the accumulator, `stores` write it back, and `is_inside` picks the instructions to follow.
    """
    chain = dict.fromkeys(starts)
    pending = list(starts)
    while pending:
        link = pending.pop()
        affected = _decided_by(link) if isinstance(link, Branch) else link.users
        users = [user for user in affected if is_inside(user) and user not in chain]
        chain |= dict.fromkeys(users)
        pending += users
    chain |= dict.fromkeys(stores)
    decided = {each for link in chain if isinstance(link, Branch) for each in _decided_by(link)}
    links = _Links(chain, starts, stores, decided)
    operators = {links.operator(instruction) for instruction in chain if instruction not in starts}
    operators.discard(_PASSES_ON)
    if len(operators) != 1 or (operator := operators.pop()) is None:
        return None
    if operator.endswith(("min", "max")) and any(link.opcode == "trunc" for link in chain):
        return None
    return Accumulation(operator.removeprefix("unsigned "), operator.startswith("unsigned "), tuple(chain))


def _arm(branch: Branch, target: Block) -> tuple[Block | None, Block]:
    """The block that runs only if `branch` goes to `target`, if there is one, and the block after it."""
    if target.predecessors == [branch.block] and len(target.successors) == 1:
        return target, target.successors[0]
    return None, target


def _decided_by(branch: Branch) -> list[Instruction]:
    """The writes and the PHIs that depend on which way `branch` goes."""
    arms = [_arm(branch, target) for target in branch.targets]
    effects = [instruction for block, _ in arms if block for instruction in block if may_write(instruction)]
    return [*effects, *arms[0][1].phis]


def _same(first: Value, second: Value, depth: int = _MATCH_DEPTH) -> bool:
    """Whether two values are one expression over memory that has not changed."""
    if first is second:
        return True
    if not depth or not isinstance(first, Load | GetElementPtr | Cast | Binary):
        return False
    return (
        isinstance(second, type(first))
        and _signature(first) == _signature(second)
        and (
            not isinstance(first, Load)
            or _no_write_between(first, second)
            or _no_write_between(second, first)
        )
        and all(_same(a, b, depth - 1) for a, b in zip(first.operands, second.operands, strict=True))
    )


def _no_write_between(first: Instruction, last: Instruction) -> bool:
    """Whether the only way to `last` comes from `first`, and passes nothing that writes."""
    current, blocks = last, 0
    while blocks < _MATCH_DEPTH:
        if current.previous is not None:
            current = current.previous
        elif len(current.block.predecessors) == 1:
            current, blocks = current.block.predecessors[0].terminator, blocks + 1
        else:
            break
        if current is first or may_write(current):
            return current is first
    return False


def _signature(instruction: Instruction) -> tuple[object, ...]:
    indexed = instruction.source_type if isinstance(instruction, GetElementPtr) else None
    return instruction.opcode, instruction.type, indexed, len(instruction.operands)


@dataclass(frozen=True, slots=True)
class _Links:
    chain: Collection[Value]
    starts: Sequence[Instruction]
    stores: Sequence[Store]
    decided: Collection[Instruction]  # By the branches in the chain.

    def operator(self, link: Instruction) -> str | None:
        """What `link` does to the accumulator; None if that has no place in a reduction."""
        own = [operand in self.chain for operand in link.operands]
        if isinstance(link, Compare):
            return self._extremum(link) if own.count(True) == 1 else None
        if isinstance(link, Binary):
            if link.opcode in ("sub", "fsub"):
                return "+" if own == [True, False] else None
            return _OPCODES.get(link.opcode) if own.count(True) == 1 else None
        if isinstance(link, Call):
            if link.intrinsic in ("fmuladd", "fma"):
                return "+" if own == [False, False, False, True] else None
            return _CALLS.get(link.intrinsic or link.callee_name) if own.count(True) == 1 else None
        return _PASSES_ON if self._passes_on(link, own) else None

    def _passes_on(self, link: Instruction, own: list[bool]) -> bool:
        if isinstance(link, Cast):
            bits = link.function.module.layout.bits
            return link.opcode in _RESIZES and bits(link.type) >= bits(self.starts[0].type)
        if isinstance(link, Store) and (link not in self.stores or own[1]):
            return False
        if isinstance(link, Branch | Select) and own[0]:
            return isinstance(link.operands[0], Compare)  # `_extremum` vouches for what that decides.
        if link in self.decided:
            return True
        if isinstance(link, Select):
            return own[1] and own[2]
        return own[0] if isinstance(link, Store) else isinstance(link, Phi) and all(own)

    def _extremum(self, test: Compare) -> str | None:
        """The operator, if all that `test` decides is whether the other operand replaces the accumulator."""
        own, other, predicate = test.left, test.right, test.predicate
        if own not in self.chain:
            own, other, predicate = other, own, swapped_predicate(predicate)
        choices = self._choices(test.users[0], own) if len(test.users) == 1 else None
        if choices is None or predicate[-2:] not in ("lt", "le", "gt", "ge"):
            return None
        keeps_larger = predicate[-2] == "g"
        if _same(choices[1], own) and _same(choices[0], other):
            keeps_larger = not keeps_larger
        elif not (_same(choices[0], own) and _same(choices[1], other)):
            return None
        sign = "unsigned " if test.opcode == "icmp" and predicate[0] == "u" else ""
        return sign + ("max" if keeps_larger else "min")

    def _choices(self, user: Instruction, own: Value) -> list[Value] | None:
        """The accumulator's two next values at the select or branch `user`: if the test holds, and if not."""
        if isinstance(user, Select):
            return user.operands[1:]
        if not isinstance(user, Branch) or len(decided := _decided_by(user)) != 1:
            return None
        [result], arms = decided, [_arm(user, target) for target in user.targets]
        if arms[0][1] is not arms[1][1]:
            return None
        if isinstance(result, Phi):
            values = [result.value_from(block or user.block) for block, _ in arms]
            return values if len(result.operands) == 2 else None
        if not isinstance(own, Load) or not _no_write_between(own, result):
            return None  # Skipping the store would not leave the value that was compared.
        return [result.operands[0] if block is result.block else own for block, _ in arms]
