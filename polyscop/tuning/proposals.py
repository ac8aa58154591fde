"""Which candidates to try next: the search's other plans, in turns with new sizes for the fastest so far."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, starmap

from polyscop.tuning.sizes import sizes_in, unguarded, variations

Scripts = tuple[str, ...]  # One for each SCoP. An empty one leaves its loops as they are.


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    scripts: Scripts
    ranks: tuple[int, ...] = ()  # For each SCoP, the plan that its script comes from.
    move: tuple[int, str, bool] | None = None  # The SCoP and the size that was changed, and whether it grew.


class Proposals:
    def __init__(self, plans: Sequence[Sequence[str]]) -> None:
        """`plans` has the scripts of each SCoP. The first is the automatic choice, which may be empty."""
        self._plans = plans
        self.first = Candidate(
            "; ".join(["plan 1"] * len(plans)), tuple(own[0] for own in plans), (0,) * len(plans)
        )
        ranks = range(1, max(map(len, plans), default=0))
        self._rivals = [(k, rank, own[rank]) for rank in ranks for k, own in enumerate(plans) if own[rank:]]
        self._rivals += [(k, 0, unguarded(own[0])) for k, own in enumerate(plans) if "guard(" in own[0]]
        self._proposed: set[Scripts] = {("",) * len(plans)}
        self._seconds: dict[Candidate, float] = {}
        self._losses: Counter[object] = Counter()  # How often each move has not helped.

    def take(self, count: int) -> list[Candidate]:
        """Up to `count` that were not proposed before."""
        plans, sizes = self._other_plans(), self._other_sizes()
        taken: list[Candidate] = []
        while len(taken) < count:
            offers = chain(
                [self.first], *((plans, sizes) if len(self._proposed) % 2 == 0 else (sizes, plans))
            )
            if not (new := next((each for each in offers if each.scripts not in self._proposed), None)):
                break
            self._proposed.add(new.scripts)
            taken.append(new)
        return taken

    def record(self, candidate: Candidate, seconds: float | None) -> None:
        """`seconds` is None for a candidate that failed."""
        if seconds is None or any(seconds >= other for other in self._seconds.values()):
            self._losses[candidate.move] += 1
        if seconds is not None:
            self._seconds[candidate] = seconds

    def _fastest_first(self) -> list[Candidate]:
        return sorted(self._seconds, key=self._seconds.__getitem__) or [self.first]

    def _other_plans(self) -> Iterator[Candidate]:
        base = self._fastest_first()[0]
        while self._rivals:
            index, rank, script = self._rivals.pop(0)
            ranks = (*base.ranks[:index], rank, *base.ranks[index + 1 :])
            yield self._changed(replace(base, ranks=ranks, move=None), index, script)

    def _other_sizes(self) -> Iterator[Candidate]:
        for base in self._fastest_first():
            found = [
                (replace(base, move=(index, knob.name, size > knob.size)), index, varied)
                for index, script in enumerate(base.scripts)
                for knob, size, varied in (variations(script) if script else ())
            ]
            yield from starmap(self._changed, sorted(found, key=lambda each: self._losses[each[0].move]))

    def _changed(self, base: Candidate, index: int, script: str) -> Candidate:
        scripts = (*base.scripts[:index], script, *base.scripts[index + 1 :])
        return replace(base, name="; ".join(map(_name, self._plans, base.ranks, scripts)), scripts=scripts)


def _name(plans: Sequence[str], rank: int, script: str) -> str:
    """Such as "plan 2, jam i = 6": one of a SCoP's plans, and the sizes in which `script` differs from it."""
    before, after = (sizes_in(text) if text else {} for text in (plans[rank], script))
    changes = [f"{name} = {size}" for name, size in after.items() if before.get(name) != size]
    return ", ".join([f"plan {rank + 1}", *(changes or ["no guard"] * (script != plans[rank]))])
