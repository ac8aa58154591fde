"""Sum up the dependences of each private scalar and each reduction in a sentence, so that the rest stand out.

    for (i...) { s = 0; for (k...) s += a[i][k]; b[i] = s; }
    =>  s is private to each i, and S2 sums into it over k.

A scalar is private to the iterations of some loops if each of its values is made and used within one of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from polyscop.analysis.loops import Loop
from polyscop.scop.dependences.edges import Dependence, name_of
from polyscop.scop.kinds import Origin
from polyscop.scop.model import Statement

_VERBS = {"+": "sum into", "*": "multiply into", "min": "keep the minimum in", "max": "keep the maximum in"}


@dataclass(frozen=True, slots=True)
class Summary:
    """A sentence about one scalar or array, with the dependences that it stands for."""

    sentence: str
    dependences: tuple[Dependence, ...]

    def __str__(self) -> str:
        return self.sentence


def summaries(dependences: Sequence[Dependence]) -> list[Summary]:
    """For value-based `dependences`, each of which has one pair of accesses."""
    groups: dict[str, list[Dependence]] = {}
    for dependence in dependences:
        groups.setdefault(name_of(dependence.arrays[0]), []).append(dependence)
    return [found for name, own in groups.items() if (found := _summary(name, own))]


def _summary(name: str, dependences: list[Dependence]) -> Summary | None:
    is_scalar = all(each.arrays[0].origin is not Origin.EXPLICIT for each in dependences)
    scopes = _scopes(dependences) if is_scalar else {}
    reducing = [each for each in dependences if each.reduction]
    clauses = _reductions(reducing, "it" if scopes else "")
    if scopes:
        describe = dependences[0].scop.describe
        tuples = dict.fromkeys(_tuple(describe(loop).name for loop in loops) for loops in scopes.values())
        clauses.insert(0, f"{name} is private to each {' or '.join(tuples)}")

    def is_covered(each: Dependence) -> bool:
        is_private = each.source in scopes or each.sink in scopes
        return bool(each.reduction) or (is_private and (each.kind != "RAW" or each.carrier is None))

    covered = tuple(filter(is_covered, dependences))
    return Summary(", and ".join(clauses) + ".", covered) if covered else None


def _scopes(dependences: Sequence[Dependence]) -> dict[Statement, tuple[Loop, ...]]:
    """For each statement in which the scalar is private, the loops in whose iterations its values stay."""
    flows = [each for each in dependences if each.kind == "RAW"]
    webs = {statement: {statement} for each in dependences for statement in (each.source, each.sink)}
    for flow in flows:
        joined = webs[flow.source] | webs[flow.sink]
        webs |= dict.fromkeys(joined, joined)
    carriers = {(flow.sink, flow.carrier.loop) for flow in flows if flow.carrier}

    def scope(statement: Statement) -> tuple[Loop, ...]:
        def holds_all(loop: Loop) -> bool:
            return all(loop in other.loops and (other, loop) not in carriers for other in webs[statement])

        return tuple(takewhile(holds_all, statement.loops))

    return {statement: loops for statement in webs if (loops := scope(statement))}


def _reductions(dependences: Sequence[Dependence], target: str) -> list[str]:
    """A clause for each operator. Without a `target`, it names the references that are updated."""
    clauses = []
    for operator in dict.fromkeys(each.reduction.operator for each in dependences if each.reduction):
        own = [each for each in dependences if each.reduction and each.reduction.operator == operator]
        ends = (
            end
            for each in own
            for end in zip((each.source, each.sink), each.accesses[0], each.references, strict=True)
        )
        writes = {statement.name: text for statement, access, text in ends if access.is_write}
        verb, _, rest = _VERBS.get(operator, f"apply `{operator}` to").partition(" ")
        verb = verb if len(writes) > 1 else f"{verb[:-1]}ies" if verb.endswith("y") else f"{verb}s"
        carriers = {each.carrier for each in own}
        loops = dict.fromkeys(loop.name for loop in own[0].scop.loops if loop in carriers)
        updated = target or " and ".join(dict.fromkeys(writes.values()))
        clauses.append(
            f"{' and '.join(writes)} {verb} {rest} {updated}" + f" over {_tuple(loops)}" * bool(loops)
        )
    return clauses


def _tuple(names: Iterable[str]) -> str:
    text = ", ".join(names)
    return f"({text})" if ", " in text else text
