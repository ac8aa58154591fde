"""Everything about a region that isl has to work out, before any of it has a name."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from polyscop.analysis.scev import Wrap
from polyscop.ir import Block, Value
from polyscop.ir.debuginfo import location
from polyscop.ir.effects import may_write
from polyscop.scop import limits
from polyscop.scop.construct import facts, invariants, sets
from polyscop.scop.construct.affine import Affine, Guess
from polyscop.scop.construct.assumptions import Assumptions, Refuted
from polyscop.scop.construct.checks import assume_no_errors, assume_premises
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.layouts import ArrayLayout, find_layout
from polyscop.scop.construct.parameters import Parameters
from polyscop.scop.construct.parts import Part, Parts
from polyscop.scop.detect import rejections
from polyscop.scop.detect.outline import Outline
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.rejections import Rejected

MAX_ATTEMPTS = 5  # Each gives up further guesses.


def find_relations(outline: Outline, parts: Parts) -> Relations:
    """Work out the domains, layouts and assumptions of a region, or raise `Rejected`."""
    relations = _with_tenable_guesses(outline, parts, set())
    if wraps := relations.guesses_that_idle_a_loop():
        with suppress(Rejected):
            return _with_tenable_guesses(outline, parts, {*relations.affine.refuted, *wraps})
    return relations


def _with_tenable_guesses(outline: Outline, parts: Parts, refuted: set[Guess]) -> Relations:
    for _ in range(MAX_ATTEMPTS):
        try:
            return Relations(outline, parts, refuted)
        except Refuted as found:
            refuted.update(obligation.guess for obligation in found.obligations if obligation.guess)
            last = found.obligations[0]
    raise Rejected(rejections.impossible_assumption(location(last.place), last.description))


class Relations:
    def __init__(self, outline: Outline, parts: Parts, refuted: Collection[Guess]) -> None:
        self.outline, self.parameters = outline, Parameters(outline.values)
        self.affine = Affine(outline, self.parameters, refuted)
        self.domains = Domains(self.affine)
        assume_no_errors(self.domains)
        assume_premises(self.domains)
        self.parts = {block: list(filter(self._matters, found)) for block, found in parts.of_block.items()}
        if sum(map(len, self.parts.values())) > limits.MAX_STATEMENTS:
            raise Rejected(rejections.too_large_at(outline.region.entry, "statements", limits.MAX_STATEMENTS))
        self.hoisted = invariants.hoisted_references(outline)
        self.layouts = {base: self._layout(references) for base, references in self._by_base().items()}
        for read in self._hoisted_reads():
            invariants.assume_unchanged(self.domains, read, self.layouts[read.base].footprints)
        self.assumptions = Assumptions(self.domains, facts.known_on_entry(self.affine))
        self.assumptions.assume_all(self.affine.obligations)
        facts.assume_promises(self.affine, self.assumptions)
        self.hoisted_when = invariants.hoisting_conditions(self.assumptions, self.hoisted)
        self.assumptions.drop_redundant()

    def guesses_that_idle_a_loop(self) -> list[Guess]:
        """The wraps that, when assumed away, decide a branch and so leave some loop without a statement.

        With `key` taken to be below 2^31, nothing under `if (key > 0x80000000u)` would ever run.
        """
        valid = self.assumptions.valid

        def runs(block: Block) -> bool:
            return (
                block not in self.outline.live or not self.domains[block].intersect_params(valid).is_empty()
            )

        wraps = [made for made in self.affine.obligations if isinstance(made.guess, Wrap)]
        tests = [made for made in wraps if made.place.is_terminator and runs(made.place.block)]
        deciding = [made.guess for made in tests if not all(map(runs, made.place.block.successors))]
        if not deciding:
            return []
        busy = {loop for block, parts in self.parts.items() if runs(block) for p in parts for loop in p.loops}
        return [] if busy.issuperset(self.outline.loops) else list(filter(None, deciding))

    def _matters(self, part: Part) -> bool:
        """Whether the statement runs and writes, if only to `errno`, or holds a loop that might not end."""
        has_loop = any(map(self.outline.forest.headed_by, part.blocks[1:]))
        writes = any(access.is_write for access in part.accesses) or any(map(may_write, part.members))
        return (writes or has_loop) and not self.domains[part.blocks[0]].is_empty()

    def _hoisted_reads(self) -> list[MemoryReference]:
        """One reference for each hoisted load and block that reads it.

        What a subscript assumes is only assumed where it runs.
        """
        found: dict[tuple[Value, Block], MemoryReference] = {}
        for load, reads in self.hoisted.items():
            for read in reads:
                found.setdefault((load, read.block), read)
        return list(found.values())

    def _by_base(self) -> dict[Value, list[MemoryReference]]:
        found: dict[Value, list[MemoryReference]] = {}
        accesses = [access for parts in self.parts.values() for part in parts for access in part.accesses]
        for reference in (*accesses, *self._hoisted_reads()):
            if isinstance(reference, MemoryReference):
                found.setdefault(reference.base, []).append(reference)
        return found

    def _layout(self, references: list[MemoryReference]) -> ArrayLayout:
        layout = find_layout(self.domains, references)
        for footprint in layout.footprints.values():
            if footprint.reason and not self.outline.approximate:
                raise Rejected(footprint.reason)
        return layout

    def used_parameters(self) -> set[str]:
        """The names of the parameters that the model needs. Others served guesses that were given up."""
        items = [*(assumption.holds for assumption in self.assumptions.made), *self.hoisted_when.values()]
        items += [self.domains[block] for block, parts in self.parts.items() if parts]
        for layout in self.layouts.values():
            items += [*layout.sizes, *(footprint.relation for footprint in layout.footprints.values())]
        return {name for item in items for name in sets.parameters_in(item)}
