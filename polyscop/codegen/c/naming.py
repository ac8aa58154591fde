"""Name the counters of new loops after the source's loop variables that they stand for.

i          runs over the source's i, perhaps shifted or skewed
i_tile     over its tiles or strips
di         within one strip
"""

from collections.abc import Iterator

from polyscop.analysis.scev import Polynomial
from polyscop.loops.affine import Variable, mentions, slope
from polyscop.loops.ir import ForLoop, Nodes, Run, Storage, counters, descendants, runs
from polyscop.loops.routine import Routine


class CounterNames:
    """Finds the stems of names. A copy's loops are named as the subscripts of its array are in statements."""

    def __init__(self, routine: Routine) -> None:
        self._scop = routine.scop
        self._subscripts: dict[tuple[Storage, int], str] = {}
        for run in (run for run, _ in runs(routine.nodes) if run.is_instance):
            for name, value in self._positions(run):
                for place, subscript in _subscripts(run):
                    if value.constant is None and (subscript - value).constant is not None:
                        self._subscripts.setdefault(place, name)

    def stem(self, variable: Variable, body: Nodes) -> str:
        """For the counter of a loop around `body`, or for a point of the one run that `body` is."""
        found, inner = list(descendants(body)), [other for other in counters(body) if other != variable]
        ranked = [
            (not run.is_instance, mentions([value], inner) and abs(step) == 1, _stem(name, value, step))
            for run in found
            if isinstance(run, Run)
            for name, value in self._positions(run)
            if (step := slope(value, variable))
        ]
        if ranked:
            return min(ranked, key=lambda each: each[:2])[2]
        for loop in reversed(found):
            if isinstance(loop, ForLoop) and mentions([loop.lower], [variable]):
                name = self.stem(loop.variable, loop.body)
                return name.removesuffix("_tile") + ("_block" if name.endswith("_tile") else "_tile")
        return "c"

    def _positions(self, run: Run) -> Iterator[tuple[str, Polynomial]]:
        """Names of the source's loop variables, each with how far it has come in `run`."""
        if run.recipe and run.is_instance:
            names = (self._scop.describe(loop).name for loop in run.recipe.statement.loops)
            return zip(names, run.iteration, strict=True)
        return ((self._subscripts[place], s) for place, s in _subscripts(run) if place in self._subscripts)


def _subscripts(run: Run) -> Iterator[tuple[tuple[Storage, int], Polynomial]]:
    for element in (reference.element for reference in run.references):
        yield from (((element.storage, k), subscript) for k, subscript in enumerate(element.subscripts or ()))


def _stem(name: str, value: Polynomial, step: int) -> str:
    strides = [abs(factor) for monomial, factor in value.terms.items() if monomial]
    if abs(step) < max(strides):
        return f"d{name}" if abs(step) == 1 else f"{name}_vector"
    return name if abs(step) == 1 else f"{name.removesuffix('_tile')}_tile"
