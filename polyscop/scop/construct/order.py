"""The original order of the statements as a schedule tree, and the loops in the user's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Polynomial, Wrap
from polyscop.ir import Block, IntType
from polyscop.scop.construct import sets
from polyscop.scop.construct.affine import Affine
from polyscop.scop.detect.outline import Outline
from polyscop.scop.model import ModelledLoop, Statement
from polyscop.scop.source_names import loop_name, loop_variable


def schedule_tree(
    outline: Outline, statements: Mapping[Block, Sequence[Statement]], space: isl.Space
) -> isl.Schedule:
    """The original order as a tree, with a band for each loop and a sequence for a body of several parts."""

    def subtree(loop: Loop | None) -> isl.Schedule | None:
        trees: list[isl.Schedule | None] = []
        for node in outline.children(loop):
            if isinstance(node, Loop):
                trees.append(subtree(node))
            else:
                trees += [isl.Schedule.from_domain(isl.UnionSet.from_set(s.domain)) for s in statements[node]]
        found = [tree for tree in trees if tree is not None]
        if not found:
            return None
        body = reduce(isl.Schedule.sequence, found)
        return body if loop is None else body.insert_partial_schedule(band(loop))

    def band(loop: Loop) -> isl.MultiUnionPwAff:
        inside = (statement for block in loop.blocks for statement in statements.get(block, ()))
        spaces = ((isl.LocalSpace.from_space(s.domain.get_space()), s.loops.index(loop)) for s in inside)
        counters = (isl.UnionPwAff.from_pw_aff(isl.PwAff.var_on_domain(s, sets.SET, k)) for s, k in spaces)
        return isl.MultiUnionPwAff.from_union_pw_aff(reduce(isl.UnionPwAff.union_add, counters))

    tree = subtree(None)
    return isl.Schedule.empty(space) if tree is None else tree


def modelled_loop(affine: Affine, loop: Loop, parameters: Sequence[Polynomial]) -> ModelledLoop:
    """Describe `loop` by its source variable.

    If that is no linear function of the counters and `parameters`, the loop's counter stands in for it.
    """
    place, phi = loop.header.terminator, loop_variable(loop)
    value = count = Polynomial.of(affine.values.evolution.iteration(loop))
    if phi is not None and isinstance(phi.type, IntType):
        found = affine.values.at(phi, loop.header)
        while any(map(affine.is_assumed_away, found.atoms)):
            found = found.map_atoms(
                lambda a: a.operand if isinstance(a, Wrap) and affine.is_assumed_away(a) else a
            )
        leaves = (atom for atom in found.walk() if not atom.operands or isinstance(atom, Wrap))
        is_known = all(affine.values.is_counter(leaf) or Polynomial.of(leaf) in parameters for leaf in leaves)
        is_linear = all(len(term) <= 1 for term in found.terms) and affine.is_affine(found, place)
        parts = found.split(affine.values.evolution.iteration(loop))
        value = found if is_known and is_linear and parts and parts[1].constant else value
    variable = affine.function(value, place)
    return ModelledLoop(loop, loop_name(loop), loop.location, variable, is_counted=value is count)
