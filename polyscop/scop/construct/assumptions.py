"""Turn obligations into a few simple conditions on the parameters.

    a[i][j] with j < n, in rows of m        violated if rows > 0 and n > m, so assume n <= m

The exact condition would also allow `rows <= 0`. A stronger one is as safe, since the original code
runs when it fails, so the simpler form is taken wherever it leaves every loop its real work.
"""

from __future__ import annotations

import islpy as isl

from polyscop.analysis.scev import Wrap
from polyscop.ir.debuginfo import location
from polyscop.scop import limits
from polyscop.scop.construct.affine import Obligation
from polyscop.scop.construct.domains import Domains
from polyscop.scop.detect import rejections
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.model import Assumption
from polyscop.scop.source_names import the_loop
from polyscop.support.diagnostics import Location

MAX_EXACT_PIECES = 8  # Beyond that, keeping track of what exactly is violated costs more than all the rest.


class Refuted(Exception):
    """The model must be built again, without the guesses that led to these obligations."""

    def __init__(self, obligations: list[Obligation]) -> None:
        self.obligations = obligations


class Assumptions:
    def __init__(self, domains: Domains, context: isl.Set) -> None:
        self.domains, self.context = domains, context
        self.valid = context  # Where all that were made so far hold.
        self._unviolated = context  # Where they would, had none been made stronger.
        self.made: list[Assumption] = []
        self._work: list[isl.Set] = []  # For each loop, the parameter values that keep it busy.
        for loop in domains.outline.loops:
            busy = domains.busy(loop.header).intersect(context)
            if not busy.is_empty() and not any(busy.plain_is_equal(other) for other in self._work):
                self._work.append(busy)

    def assume_all(self, obligations: list[Obligation]) -> None:
        """Turn `obligations` into assumptions. Raises `Refuted` or `Rejected` if some cannot be assumed."""
        self._assume_that_loops_end(obligations)
        failed = [obligation for obligation in obligations if not self._assume_obligation(obligation)]
        wraps = [obligation for obligation in failed if isinstance(obligation.guess, Wrap)]
        if guessed := wraps or [obligation for obligation in failed if obligation.guess]:
            raise Refuted(guessed)
        if failed:
            raise Rejected(rejections.impossible_assumption(location(failed[0].place), failed[0].description))

    def _assume_that_loops_end(self, obligations: list[Obligation]) -> None:
        for loop, endless in self.domains.endless.items():
            runs = self.domains[loop.header].params()
            never_ends = runs.is_empty() and not endless.intersect(self.context).is_empty()
            text = f"{the_loop(loop)} ends"
            if never_ends or not self.assume("bounded", text, loop.location, endless, runs.union(endless)):
                if wraps := [o for o in obligations if isinstance(o.guess, Wrap) and o.place in loop]:
                    raise Refuted(wraps)
                raise Rejected(rejections.endless(loop))

    def _assume_obligation(self, obligation: Obligation) -> bool:
        domain = self.domains[obligation.place.block]
        if domain.intersect(obligation.violated).intersect_params(self.valid).is_empty():
            return True
        if isinstance(obligation.guess, Wrap) and not self.domains.can_assume(obligation):
            return False
        violations, place = self.domains.violations(obligation), location(obligation.place)
        return self.assume(obligation.kind, obligation.description, place, violations, domain.params())

    def assume(self, kind: str, text: str, place: Location, violations: isl.Set, matters: isl.Set) -> bool:
        """Assume that the parameters are not in `violations`, which lie within `matters`.

        Return False, and assume nothing, if some loop could then never do real work.
        """
        if violations.intersect(self.valid).is_empty():
            return True
        for relevant in (self.valid.intersect(matters).coalesce(), self.valid):
            holds = relevant.subtract(violations).coalesce().gist(relevant).coalesce()
            if holds.n_basic_set() > 1:  # A gist may keep the cases of `relevant`, such as `flag != 0`.
                hull = isl.Set.from_basic_set(holds.simple_hull())
                holds = hull if hull.intersect(self.valid).is_disjoint(violations) else holds
            valid = self.valid.intersect(holds).coalesce()
            is_small = valid.n_basic_set() <= limits.MAX_DISJUNCTS
            if is_small and not valid.is_empty() and not any(valid.is_disjoint(work) for work in self._work):
                self.valid = valid
                self._rule_out(violations)
                self.made.append(Assumption(kind, text, place, holds))
                return True
        return False

    def _rule_out(self, violations: isl.Set) -> None:
        remaining = self._unviolated.subtract(violations)
        self._unviolated = remaining.coalesce() if remaining.n_basic_set() <= MAX_EXACT_PIECES else self.valid

    def drop_redundant(self) -> None:
        """Drop each assumption that the others imply."""
        for assumption in list(self.made):
            others = self.context
            for other in self.made:
                others = others if other is assumption else others.intersect(other.holds).coalesce()
            if others.is_subset(assumption.holds):
                self.made.remove(assumption)

    def simplified(self, domain: isl.Set) -> isl.Set:
        """`domain` without the pieces in which the original code goes wrong."""
        if domain.intersect_params(self.valid).is_empty():
            return isl.Set.empty(domain.get_space())
        if domain.n_basic_set() > 1:
            simpler = domain.intersect_params(self._unviolated).coalesce()
            simpler = simpler.gist_params(self._unviolated).coalesce()
            if simpler.n_basic_set() < domain.n_basic_set():
                return simpler
        return domain
