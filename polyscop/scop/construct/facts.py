"""What the code around a SCoP, and `llvm.assume` within it, say about its parameters."""

from __future__ import annotations

from collections.abc import Iterator

import islpy as isl

from polyscop.ir import Branch, Call, Instruction
from polyscop.ir.debuginfo import location
from polyscop.scop.construct.affine import Affine
from polyscop.scop.construct.assumptions import Assumptions
from polyscop.scop.detect.conditions import Condition, negation, polynomials, read_condition
from polyscop.scop.detect.outline import Outline

MAX_DOMINATORS = 24  # How far back to look.


def known_on_entry(affine: Affine) -> isl.Set:
    """The parameter values that the types and the branches before the SCoP allow."""
    context, place = affine.parameters.context, affine.outline.region.entry.terminator
    for condition in _conditions_before(affine.outline):
        if _is_about_parameters(affine, condition):
            holds = affine.condition(condition, place).params()
            narrowed = context.intersect(holds).coalesce()
            if narrowed.n_basic_set() == 1 and not narrowed.is_empty():
                context = narrowed
    return context


def assume_promises(affine: Affine, assumptions: Assumptions) -> None:
    """Add the region's `llvm.assume` calls to `assumptions`.

    They are tested at run time too, since they are only known to hold where the model does.
    """
    for block in affine.outline.live:
        for call in filter(_is_promise, block) if not affine.outline.is_conditional(block) else ():
            condition = read_condition(affine.values, call.operands[1], block)
            if _is_about_parameters(affine, condition):
                domain = assumptions.domains[block]
                broken = domain.subtract(affine.condition(condition, call)).params()
                assumptions.assume(
                    "promise", "the stated assumption holds", location(call), broken, domain.params()
                )


def _is_promise(instruction: Instruction) -> bool:
    return isinstance(instruction, Call) and instruction.intrinsic == "assume"


def _conditions_before(outline: Outline) -> Iterator[Condition]:
    tree, entry = outline.regions.dominators, outline.region.entry
    block = tree.parent[entry]
    for _ in range(MAX_DOMINATORS):
        if block is None:
            return
        for call in filter(_is_promise, block):
            yield read_condition(outline.values, call.operands[1], entry)
        branch = block.terminator
        if isinstance(branch, Branch) and branch.condition is not None:
            for target in branch.targets:
                if tree.edge_dominates(block, target, entry):
                    condition = read_condition(outline.values, branch.condition, entry)
                    yield condition if target is branch.targets[0] else negation(condition)
        block = tree.parent[block]


def _is_about_parameters(affine: Affine, condition: Condition) -> bool:
    """Whether a condition is linear in parameters that the model already has."""
    known = {term for value in affine.parameters.by_value for term in value.terms}
    return all(term in known for side in polynomials(condition) for term in side.terms if term)
