"""Why a schedule is refused: one concrete pair of instances, with small values, in the user's terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import islpy as isl

from polyscop.polyhedra.helpers import bounds, integer
from polyscop.scop import Scop
from polyscop.scop.dependences.edges import access_pairs, is_certain
from polyscop.scop.kinds import Origin
from polyscop.scop.model import MemoryAccess, Statement
from polyscop.scop.printing.statement_text import as_written
from polyscop.support.diagnostics import Location, PolyscopError

_BOXES = ((0, 4), (0, 16), (-16, 16), (0, 1024), (-1024, 1024))  # Where to look for values, in turn.
_VERBS = {"RAW": ("reads", "writes"), "WAR": ("overwrites", "reads"), "WAW": ("overwrites", "writes")}


@dataclass(frozen=True, slots=True, eq=False)
class Instance:
    """One run of a statement."""

    statement: Statement
    iteration: tuple[int, ...]  # The point in the statement's domain.
    variables: tuple[tuple[str, int], ...]  # The source's loop variables, outermost first.

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.variables)
        return f"({values})" if values else "the code outside the loops"


@dataclass(frozen=True, slots=True, eq=False)
class Witness:
    """`source` runs before `sink` in the original, and both touch `element` of the same array."""

    kind: str  # "RAW", "WAR" or "WAW".
    source: Instance
    sink: Instance
    source_access: MemoryAccess
    sink_access: MemoryAccess
    element: tuple[int, ...]
    parameters: Mapping[str, int]  # By their names in isl objects.
    exact: bool  # False if whether it happens depends on the data.
    description: str

    def __str__(self) -> str:
        return self.description


class IllegalSchedule(PolyscopError):
    """A schedule that might change what the code computes.

    `witness` is a dependence that the refused `tree` breaks. Both are None if the fault is rather that
    instances are dropped, repeated or merged.
    """

    def __init__(
        self, message: str, witness: Witness | None = None, tree: isl.Schedule | None = None
    ) -> None:
        super().__init__(message)
        self.witness, self.tree = witness, tree

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Only the message can go to another process, as from a pool's worker."""
        return type(self), self.args


def small_point(points: isl.Set) -> tuple[dict[str, int], list[int]]:
    """The parameters and coordinates of a point near the origin. The set must not be empty."""
    names = points.get_var_names(isl.dim_type.param)
    flat = points.flatten().move_dims(isl.dim_type.set, 0, isl.dim_type.param, 0, len(names))
    dimensions = range(flat.dim(isl.dim_type.set))
    for low, high in _BOXES:
        near = flat
        for k in dimensions:
            near = near.lower_bound_val(isl.dim_type.set, k, low).upper_bound_val(isl.dim_type.set, k, high)
        if not near.is_empty():
            for k in dimensions:
                near = near.fix_val(isl.dim_type.set, k, bounds(near, k)[0])
            flat = near
            break
    point = flat.sample_point()
    values = [point.get_coordinate_val(isl.dim_type.set, k).to_python() for k in dimensions]
    return dict(zip(names, values, strict=False)), values[len(names) :]


def instance(scop: Scop, statement: Statement, iteration: list[int], parameters: dict[str, int]) -> Instance:
    point = statement.domain
    for depth, count in enumerate(iteration):
        point = point.fix_val(isl.dim_type.set, depth, integer(count))
    variables = []
    for counter in (scop.describe(loop) for loop in statement.loops):
        values = isl.Map.from_pw_aff(counter.value(statement)).intersect_domain(point).range()
        for position, name in enumerate(values.get_var_names(isl.dim_type.param)):
            values = values.fix_val(isl.dim_type.param, position, integer(parameters.get(name, 0)))
        variables.append((counter.name, small_point(values)[1][0]))
    return Instance(statement, tuple(iteration), tuple(variables))


def where(location: Location) -> str:
    return f"on line {location.line}" if location.line else f"at {location}"


def given(scop: Scop, parameters: Mapping[str, int]) -> str:
    values = [
        f"{p.source_name or p.name}={parameters[p.name]}" for p in scop.parameters if p.name in parameters
    ]
    return f" (with {', '.join(values)})" if values else ""


def find_witness(scop: Scop, flows: dict[str, isl.UnionMap], broken: isl.UnionMap) -> Witness:
    """One of the `broken` pairs: if possible, one that surely happens, on an array of the user's."""
    candidates = []
    for kind, source, first, sink, second, flow in access_pairs(scop, flows):
        pairs = broken.extract_map(flow.range_factor_domain().get_space())
        if not pairs.is_empty() and not (part := flow.uncurry().intersect_domain(pairs.wrap())).is_empty():
            exact = is_certain(first) and is_certain(second)
            implicit = [access.origin is not Origin.EXPLICIT for access in (first, second)]
            candidates.append(((sum(implicit), not exact), kind, source, first, sink, second, part))
    (_, inexact), kind, source, first, sink, second, part = min(candidates, key=lambda found: found[0])
    parameters, values = small_point(part.wrap())
    middle, end = len(source.loops), len(source.loops) + len(sink.loops)
    earlier = instance(scop, source, values[:middle], parameters)
    later = instance(scop, sink, values[middle:end], parameters)
    element = tuple(values[end:])
    is_scalar = first.array.value is None and first.origin is not Origin.EXPLICIT
    cell = first.array.source_name + ("" if is_scalar else "".join(f"[{index}]" for index in element))
    sink_verb, source_verb = _VERBS[kind]
    text = _action(scop, later, second, sink_verb, f" {cell}")
    text += f", which {_action(scop, earlier, first, source_verb)}"
    return Witness(kind, earlier, later, first, second, element, parameters, not inexact, text)


def _action(scop: Scop, actor: Instance, access: MemoryAccess, verb: str, target: str = "") -> str:
    if not is_certain(access):
        verb = f"may {verb.removesuffix('s')}"
    route = "" if access.exact else f" through {as_written(scop, actor.statement, access)}"
    return f"{actor} {verb}{target}{route} {where(access.location)}"
