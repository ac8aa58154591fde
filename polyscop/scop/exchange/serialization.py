"""A SCoP and its dependences as plain data for JSON, with isl objects as text that islpy reads back."""

from __future__ import annotations

import copyreg
from typing import TYPE_CHECKING, Any

import islpy as isl

from polyscop.scop.dependences.reductions import Reduction
from polyscop.support.diagnostics import Location
from polyscop.support.entry import entry_point

if TYPE_CHECKING:
    from polyscop.scop.dependences.edges import Dependence
    from polyscop.scop.dependences.queries import Dependences, LoopDependences
    from polyscop.scop.model import Array, MemoryAccess, ModelledLoop, Scop, Statement

Json = dict[str, Any]

copyreg.pickle(isl.Schedule, lambda tree: (isl.Schedule, (str(tree),)))  # islpy's other types pickle already.


@entry_point
def scop_to_json(scop: Scop) -> Json:
    return {
        "function": scop.function.name,
        "location": _location(scop.location),
        "entry": scop.entry.name,
        "exit": scop.exit.name,
        "parameters": [{"name": p.name, "source_name": p.source_name} for p in scop.parameters],
        "context": str(scop.context),
        "assumed_context": str(scop.assumed_context),
        "assumptions": _assumptions(scop),
        "arrays": [_array(array) for array in scop.arrays],
        "alias_groups": [
            {"written": [a.name for a in group.written], "read_only": [a.name for a in group.read_only]}
            for group in scop.alias_groups
        ],
        "invariant_loads": [
            {**_access(load.access), "when": str(load.when)} for load in scop.invariant_loads
        ],
        "statements": [_statement(s, [scop.describe(loop) for loop in s.loops]) for s in scop.statements],
        "schedule": str(scop.schedule.get_map()),
        "schedule_tree": str(scop.schedule),
    }


@entry_point
def dependences_to_json(dependences: Dependences) -> Json:
    scop = dependences.scop
    numbers = {dependence: number for number, dependence in enumerate(dependences.per_access)}
    value_based = {} if dependences.memory_based else numbers
    return {
        "function": scop.function.name,
        "location": _location(scop.location),
        "assumptions": _assumptions(scop),
        "memory_based": dependences.memory_based,
        "exact": dependences.exact,
        **{kind: str(getattr(dependences, kind)) for kind in ("raw", "war", "waw", "reduction")},
        "reductions": [_reduction(reduction) for reduction in dependences.reductions],
        "loops": [_loop(loop, value_based) for loop in dependences.loops],
        "dependences": [_dependence(dependence) for dependence in numbers],
    }


def _location(location: Location) -> Json:
    if location.line:
        return {"file": location.file, "line": location.line, "column": location.column}
    return {"file": location.file, "block": location.block}


def _assumptions(scop: Scop) -> list[Json]:
    return [
        {
            "kind": assumption.kind,
            "description": assumption.description,
            "location": _location(assumption.location),
            "holds": None if assumption.holds is None else str(assumption.holds),
        }
        for assumption in scop.assumptions
    ]


def _array(array: Array) -> Json:
    return {
        "name": array.name,
        "source_name": array.source_name,
        "origin": array.origin.name.lower(),
        "element_type": str(array.element_type),
        "shape": [None if size is None else str(size) for size in array.shape],
    }


def _access(access: MemoryAccess) -> Json:
    return {
        "kind": access.kind.name.lower(),
        "origin": access.origin.name.lower(),
        "array": access.array.name,
        "relation": str(access.relation),
        "exact": access.exact,
        "location": _location(access.location),
    }


def _counter(counter: ModelledLoop) -> Json:
    return {"name": counter.name, "location": _location(counter.location)}


def _statement(statement: Statement, loops: list[ModelledLoop]) -> Json:
    return {
        "name": statement.name,
        "location": _location(statement.location),
        "loops": [{**_counter(counter), "value": str(counter.value(statement))} for counter in loops],
        "domain": str(statement.domain),
        "accesses": [_access(access) for access in statement.accesses],
    }


def _reduction(reduction: Reduction) -> Json:
    return {"operator": reduction.operator, "name": reduction.name, "location": _location(reduction.location)}


def _loop(loop: LoopDependences, numbers: dict[Dependence, int]) -> Json:
    return {
        **_counter(loop.counter),
        "parallel": loop.is_parallel,
        "parallel_but_for_reductions": loop.is_parallel_but_for_reductions,
        "exact": loop.exact,
        "private": list(loop.private),
        "reductions": [_reduction(reduction) for reduction in loop.reductions],
        "carries": [numbers[dependence] for dependence in loop.carried if dependence in numbers],
    }


def _dependence(dependence: Dependence) -> Json:
    [(first, second)] = dependence.accesses
    return {
        "kind": dependence.kind,
        "array": first.array.name,
        "source": {"statement": dependence.source.name, "access": dependence.source.accesses.index(first)},
        "sink": {"statement": dependence.sink.name, "access": dependence.sink.accesses.index(second)},
        "relation": str(dependence.relation),
        "loops": [counter.name for counter in dependence.loops],
        "carrier": dependence.carrier and _counter(dependence.carrier),
        "distance": list(dependence.distance),
        "direction": list(dependence.direction),
        "exact": dependence.exact,
        "reduction": dependence.reduction and _reduction(dependence.reduction),
    }
