"""A SCoP as plain data for JSON, with isl objects as text that islpy reads back."""

from __future__ import annotations

import copyreg
from typing import Any

import islpy as isl

from polyscop.scop.model import Array, MemoryAccess, Model, ModelledLoop, Statement
from polyscop.support.diagnostics import Location
from polyscop.support.entry import entry_point

Json = dict[str, Any]

copyreg.pickle(isl.Schedule, lambda tree: (isl.Schedule, (str(tree),)))  # islpy's other types pickle already.


@entry_point
def scop_to_json(scop: Model) -> Json:
    return {
        "function": scop.function.name,
        "location": location_to_json(scop.location),
        "level": scop.level,
        "notes": list(scop.notes),
        "entry": scop.entry.name,
        "exit": scop.exit.name,
        "parameters": [{"name": p.name, "source_name": p.source_name} for p in scop.parameters],
        "context": str(scop.context),
        "assumed_context": str(scop.assumed_context),
        "assumptions": assumptions_to_json(scop),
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


def location_to_json(location: Location) -> Json:
    if location.line:
        return {"file": location.file, "line": location.line, "column": location.column}
    return {"file": location.file, "block": location.block}


def assumptions_to_json(scop: Model) -> list[Json]:
    return [
        {
            "kind": assumption.kind,
            "description": assumption.description,
            "location": location_to_json(assumption.location),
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
        "location": location_to_json(access.location),
        **({"text": access.text} if access.text else {}),
    }


def _counterparts(access: MemoryAccess, statement: Statement) -> Json:
    """At the source level, each of the IR level's accesses by its statement and its position there."""
    places = (
        {"statement": theirs.name, "access": number}
        for theirs in statement.counterparts
        for number, other in enumerate(theirs.accesses)
        if other in access.counterparts
    )
    return {"counterparts": list(places)} if statement.text else {}


def counter_to_json(counter: ModelledLoop) -> Json:
    return {"name": counter.name, "location": location_to_json(counter.location)}


def _statement(statement: Statement, loops: list[ModelledLoop]) -> Json:
    written = {"text": statement.text, "counterparts": [theirs.name for theirs in statement.counterparts]}
    return {
        "name": statement.name,
        "location": location_to_json(statement.location),
        "loops": [{**counter_to_json(counter), "value": str(counter.value(statement))} for counter in loops],
        "domain": str(statement.domain),
        "accesses": [_access(access) | _counterparts(access, statement) for access in statement.accesses],
        **(written if statement.text else {}),
    }
