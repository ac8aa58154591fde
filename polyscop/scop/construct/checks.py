"""Bounds checks and other error edges, as the obligation that none is taken; likewise for premises."""

from __future__ import annotations

from functools import reduce

import islpy as isl

from polyscop.ir import Instruction
from polyscop.scop.construct import sets
from polyscop.scop.construct.affine import Obligation
from polyscop.scop.construct.bounds import may_be_negative
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.unwrapping import unwrapped
from polyscop.scop.detect import rejections
from polyscop.scop.detect.conditions import Condition, IntegerComparison, polynomials


def assume_no_errors(domains: Domains) -> None:
    for edge in domains.outline.error_edges:
        place = edge.source.terminator
        taken = _may_be(domains, edge.condition, True, place)
        text = f"{rejections.action(edge.cause)} is not reached"
        domains.affine.obligations.append(Obligation("no-error", text, place, taken))


def assume_premises(domains: Domains) -> None:
    for premise in domains.outline.premises:
        place = premise.block.terminator
        broken = _may_be(domains, premise.condition, False, place)
        domains.affine.obligations.append(Obligation(premise.kind, premise.description, place, broken))


def _may_be(domains: Domains, condition: Condition, outcome: bool, place: Instruction) -> isl.Set:
    """A superset of the points at which `condition` has this `outcome`; the exact set if it is affine."""
    affine, depth = domains.affine, domains.affine.depth(place)
    if all(affine.is_affine(side, place) for side in polynomials(condition)):
        holds = affine.condition(condition, place)
        return holds if outcome else holds.complement()
    if isinstance(condition, IntegerComparison):
        return _comparison_may_be(domains, condition, outcome, place)
    if condition.connective == "not":
        return _may_be(domains, condition.parts[0], not outcome, place)
    parts = [_may_be(domains, part, outcome, place) for part in condition.parts]
    needs_all = (condition.connective == "and") == outcome
    return reduce(isl.Set.intersect, parts) if needs_all else sets.union(parts, depth)


def _comparison_may_be(
    domains: Domains, comparison: IntegerComparison, outcome: bool, place: Instruction
) -> isl.Set:
    gap = unwrapped(domains, comparison.left - comparison.right, place)
    if comparison.relation == "eq":
        margins = [gap - 1, -gap - 1] if outcome else [gap, -gap]
    else:
        gap -= int(comparison.relation == "le")
        margins = [gap if outcome else -gap - 1]
    ways = (may_be_negative(domains.affine, margin, domains[place.block], place) for margin in margins)
    return reduce(isl.Set.intersect if outcome else isl.Set.union, ways)
