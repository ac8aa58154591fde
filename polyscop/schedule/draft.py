"""What the steps so far have asked for, and the check that turns it into a model and a tree.

Steps only edit a `Draft`. Everything that depends on the final order is a standing request in it, and is
worked out by `check_draft` afresh: how far scalars must be rewritten, how far temporaries can shrink, and
which access each pack means. So no step can undo an earlier one by accident.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.schedule.legality import CHECK_OPERATIONS, check, instances
from polyscop.schedule.localizing import FILL
from polyscop.schedule.marks import Directive, Pack
from polyscop.schedule.nest import For, Nest, from_tree, map_loops, restrict, to_tree
from polyscop.schedule.rings import shrink_temporaries
from polyscop.schedule.script import Step
from polyscop.schedule.variants import Variants
from polyscop.scop import Scop
from polyscop.scop.model import Array, Assumption, MemoryAccess
from polyscop.support.entry import cached_result


@dataclass(frozen=True, eq=False)
class Draft:
    subject: Scop  # The one that the user gave.
    variants: Variants  # Of `subject` after the steps that rewrite it.
    order: isl.Schedule | Nest  # A tree as it was given, until a step transforms its loops.
    steps: tuple[Step, ...] = ()
    reassociate: bool = False
    contracted: frozenset[Array] | None = frozenset()  # The temporaries to shrink; None for all.
    guards: tuple[Assumption, ...] = ()
    packed_reads: Mapping[Directive, MemoryAccess] = field(default_factory=dict)  # For packs of one read.

    @property
    def model(self) -> Scop:
        return self.variants.original

    @property
    def is_source_order(self) -> bool:
        return self.order is self.model.schedule

    @property
    def has_unchecked_marks(self) -> bool:
        """Whether the marks are those of a tree given by hand, which are only requests."""
        return not isinstance(self.order, tuple) and not self.is_source_order

    @cached_result
    def nest(self) -> Nest:
        if isinstance(self.order, tuple):
            return self.order
        with budget(CHECK_OPERATIONS, "reading a schedule"):
            return from_tree(self.model, self.order)

    def rewritten(self, model: Scop) -> Draft:
        """The same order for `model`, which may have lost statements and gained some at its two ends."""
        if model is self.model:
            return self
        if self.is_source_order:
            return replace(self, variants=Variants(model), order=model.schedule)
        known = {statement.name for statement in self.model.statements}

        def added(fills: bool) -> Nest:
            new = (s for s in model.statements if s.name not in known and (FILL in s.name) == fills)
            part = replace(model, statements=tuple(new))
            return from_tree(part, part.schedule)

        with budget(CHECK_OPERATIONS, "transforming loops"):
            nest = added(fills=True) + restrict(self.nest, model) + added(fills=False)
        return replace(self, variants=Variants(model), order=nest)


def check_draft(draft: Draft) -> tuple[Scop, isl.Schedule]:
    """The model and the tree to generate code from. Raises `IllegalSchedule`."""
    scop, tree = (draft.model, draft.model.schedule) if draft.is_source_order else _legal(draft)
    asked = draft.contracted
    # Temporaries that no step asked for always shrink.
    kept = () if asked is None else [array for array in draft.model.arrays if array not in asked]
    scop = shrink_temporaries(scop, tree, kept)
    return replace(scop, assumptions=scop.assumptions + draft.guards) if draft.guards else scop, tree


def _legal(draft: Draft) -> tuple[Scop, isl.Schedule]:
    """The least rewritten model for which the order is legal, and the part of the tree that it needs."""
    with budget(CHECK_OPERATIONS, "transforming loops"):
        tree = to_tree(draft.order) if isinstance(draft.order, tuple) else draft.order
    directives = not draft.has_unchecked_marks
    scop = draft.variants.first_legal(
        lambda scop: check(scop, tree, reassociate=draft.reassociate, directives=directives)
    )
    with budget(CHECK_OPERATIONS, "checking a schedule"):
        if moved := _moved_packs(draft, scop):

            def repacked(loop: For) -> For:
                return replace(loop, directives=tuple(moved.get(mark, mark) for mark in loop.directives))

            tree = to_tree(map_loops(draft.nest, repacked))
        if not tree.get_domain().is_subset(instances(scop)):
            tree = tree.intersect_domain(instances(scop))
    return scop, tree


def _moved_packs(draft: Draft, scop: Scop) -> dict[Directive, Directive]:
    """New directives for the packed reads that a later rewrite has renumbered or redirected."""
    found: dict[Directive, Directive] = {
        pack: Pack(access.array.name, statement.name, index)
        for pack, read in (draft.packed_reads.items() if isinstance(draft.order, tuple) else ())
        for statement in scop.statements
        if isinstance(pack, Pack) and statement.name == pack.statement
        for index, access in enumerate(statement.accesses)
        if access.value is read.value and not access.is_write
    }
    return {old: new for old, new in found.items() if old != new}
