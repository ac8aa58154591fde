"""N-ary reassociation: regroup an operation so that it reuses a value that is computed already.

    %ac = add %a, %c                     %ac = add %a, %c
    %ab = add %a, %b            =>       %r  = add %ac, %b
    %r  = add %ab, %c

The same goes for products, minima and maxima, and `&p[a + b]` becomes `&(&p[a])[b]`. Instructions are
visited in dominator pre-order and filed under their scalar evolution, so the reused value may be spelled
in any way. `splits` lists the ways to regroup, and `poison` decides whether a value is safe to reuse.

Each rewrite deletes an instruction or takes a term out of an index, so the fixed point is reached.
"""

from collections import defaultdict
from functools import cache

from polyscop.analysis.dominators import dominators
from polyscop.analysis.scev import Polynomial, ScalarEvolution
from polyscop.ir import Function, GetElementPtr, Instruction, Type
from polyscop.ir.edit import erase_if_dead
from polyscop.passes.reassociation.poison import Staleness, flags_to_drop
from polyscop.passes.reassociation.splits import OperandSplit, is_reusable, may_split, splits
from polyscop.passes.tally import Tally
from polyscop.support.diagnostics import Remark

_MAX_CANDIDATES = 4
_COUNTED_ON = frozenset({"nsw", "inbounds"})  # What LLVM needs to widen counters and to vectorize.


def nary_reassociate(function: Function, *, keep_flags: bool = False) -> list[Remark]:
    """Regroup sums, products, extrema and addresses.

    `keep_flags` leaves out the rewrites that would cost an `nsw` or an `inbounds`.
    """
    tally = Tally("nary-reassociate")
    rewriter = _Rewriter(function, keep_flags, tally)
    rewriter.sweep(GetElementPtr)  # First, while their indices still have `nsw`.
    while rewriter.sweep(Instruction):
        pass
    return tally.remarks()


class _Rewriter:
    def __init__(self, function: Function, keep_flags: bool, tally: Tally) -> None:
        self._function, self._keep_flags, self._tally = function, keep_flags, tally
        self._tree = dominators(function)
        self._analyse()
        self._seen: dict[tuple[Type, Polynomial], list[Instruction]] = defaultdict(list)

    def _analyse(self) -> None:
        self._evolution = ScalarEvolution(self._function)
        self._staleness = Staleness(self._function.module.layout)
        self._modular = cache(self._evolution.modular)

    def sweep(self, kind: type[Instruction]) -> bool:
        """Regroup the instructions of one kind, and return whether there were any."""
        if self._staleness.blurred:
            self._analyse()
        self._seen.clear()
        instructions = [
            i for block in self._tree.pre_order for i in block if isinstance(i, kind) and is_reusable(i)
        ]
        types = {instruction.type for instruction in instructions if may_split(instruction)}
        changed = False
        for instruction in instructions:
            if instruction.parent is None or instruction.type not in types:
                continue
            while instruction not in self._staleness.wrong and (regrouped := self._regroup(instruction)):
                instruction, changed = regrouped, True
            if instruction not in self._staleness.wrong:
                self._available(instruction, self._modular(instruction)).append(instruction)
        return changed

    def _available(self, at: Instruction, value: Polynomial) -> list[Instruction]:
        """The earlier instructions with the evolution `value`, as a stack whose top dominates `at`.

        An entry that does not dominate `at` will dominate nothing later, and is dropped.
        """
        stack = self._seen[at.type, value]
        while stack and not (stack[-1].parent and self._tree.dominates(stack[-1].block, at.block)):
            stack.pop()
        return stack

    def _regroup(self, instruction: Instruction) -> Instruction | None:
        for split in splits(instruction, self._evolution):
            for candidate in reversed(self._available(instruction, split.wanted)[-_MAX_CANDIDATES:]):
                if candidate.parent is None or candidate is split.inner or candidate in self._staleness.wrong:
                    continue
                dropped = flags_to_drop(candidate, instruction, self._tree)
                if dropped is None:
                    continue
                is_trusted = not dropped and self._staleness.blurred.isdisjoint((candidate, instruction))
                flags = split.flags_with(candidate) if is_trusted else frozenset()
                if not self._keep_flags or not (dropped or instruction.flags & _COUNTED_ON - flags):
                    return self._rewrite(instruction, split, candidate, flags, dropped)
        return None

    def _rewrite(
        self,
        instruction: Instruction,
        split: OperandSplit,
        candidate: Instruction,
        flags: frozenset[str],
        dropped: list[Instruction],
    ) -> Instruction:
        self._tally.note(f"{split.kind} regrouped", instruction)
        regrouped = split.build(candidate, flags)
        regrouped.name = instruction.name
        instruction.replace_all_uses_with(regrouped)
        for weakened in dropped:
            weakened.flags = frozenset()
        if dropped or flags != instruction.flags or instruction in self._staleness.blurred:
            self._staleness.spread([regrouped, *dropped])
        erase_if_dead([instruction])
        return regrouped
