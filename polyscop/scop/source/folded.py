"""Find the two sides of an affine `if` that LLVM has folded into selects.

    %sum = fadd %s, %x                      if (k > 0) s += x;        with %sum, where k > 0
    %new = select %later, %sum, 0.0    =>   else s = 0;               with nothing, elsewhere

The selects and the test then belong to no statement. Like PHIs, they only say what a variable holds.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from polyscop.ir import Instruction, MemoryInstruction, Select, Value
from polyscop.ir.effects import has_side_effects
from polyscop.scop.source.spots import Spot, without_blocks
from polyscop.scop.source.syntax import Form

_NEGATION = re.compile(r"!(?!=)|\bnot\b", re.I)  # The compiler swaps the sides instead.


@dataclass(frozen=True, slots=True)
class Side:
    spots: list[Spot]
    instructions: list[Instruction]


@dataclass(frozen=True, slots=True)
class FoldedIf:
    test: Value
    selects: list[Select]
    sides: dict[bool, Side]  # By the test's outcome.


def folded_if(spot: Spot, instructions: list[Instruction]) -> FoldedIf | None:
    """Take apart the `instructions` of a compound statement, if they are those of such an `if`."""
    header = Spot(spot.frame, spot.construct, is_header=True).text
    arms = [[Spot(spot.frame, each) for each in without_blocks(arm)] for arm in spot.construct.arms]
    results = [i for i in instructions if not i.uses or any(user not in instructions for user in i.uses)]
    selects = [result for result in results if isinstance(result, Select)]
    if not re.match(r"(el(se)? ?)?if\b", header, re.I) or _NEGATION.search(header) or selects != results:
        return None
    if len({select.condition for select in selects}) != 1 or any(map(_has_effect, instructions)):
        return None
    if any(each.construct.form is not Form.SIMPLE or each.construct.jumps for arm in arms for each in arm):
        return None
    then = Side(arms[0], _needed_for((select.if_true for select in selects), instructions))
    otherwise = Side(arms[1] if arms[1:] else [], _needed_for((s.if_false for s in selects), instructions))
    is_clear = all(len(side.spots) == 1 or not side.instructions for side in (then, otherwise))
    is_apart = set(then.instructions).isdisjoint([*otherwise.instructions, *selects])
    is_apart &= set(otherwise.instructions).isdisjoint(selects)
    return (
        FoldedIf(selects[0].condition, selects, {True: then, False: otherwise})
        if is_clear and is_apart
        else None
    )


def _has_effect(instruction: Instruction) -> bool:
    return isinstance(instruction, MemoryInstruction) or has_side_effects(instruction)


def _needed_for(values: Iterable[Value], instructions: list[Instruction]) -> list[Instruction]:
    needed = set(values)
    for instruction in reversed(instructions):
        needed.update(instruction.operands if instruction in needed else ())
    return [instruction for instruction in instructions if instruction in needed]
