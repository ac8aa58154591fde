"""An order spelled out with one *placement* for each statement, as the automatic scheduler writes it.

    "S[i, j] -> [floor(j/8), 0, i, j]"                  for j_tile:
    "T[i] -> [0, 1, 0, i] : i < n - 1"          =>          for i, j: S
    "T[i] -> [0, 1, 1] : i >= n - 1"                        if j_tile == 0: for i < n - 1: T; then the last T

A coordinate that is a number in all placements that reach it orders them in a sequence, and any other is a
loop. Together they look like one isl map. But isl would merge the pieces of a map and respell their
formulas, whereas here each coordinate becomes a band exactly as it is written.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyscop.schedule.flat import MAX_TIME_DIMENSIONS, check_names
from polyscop.schedule.isl_text import condition_text, read_over_parameters, variable_names
from polyscop.schedule.legality import instances, refuse_instances
from polyscop.schedule.nest import Leaf, Namer, Nest
from polyscop.scop import Scop
from polyscop.scop.model import Statement
from polyscop.support.diagnostics import InputError


@dataclass(frozen=True, slots=True, eq=False)
class Placement:
    """When the instances of one statement run, or those of them that are in `where`."""

    statement: Statement
    times: tuple[isl.Aff, ...] = ()
    where: isl.Set | None = None

    def time(self, position: int) -> isl.Aff:
        """One coordinate of the time. Those past the end are zero."""
        return self.times[position] if position < len(self.times) else constant_time(self.statement, 0)


def constant_time(statement: Statement, number: int) -> isl.Aff:
    return isl.Aff.val_on_domain(isl.LocalSpace.from_space(statement.domain.get_space()), isl.Val(number))


def placement_text(scop: Scop, placement: Placement) -> str:
    """The text that `from_placements` reads. Counters are named after the source's loop variables."""
    loops = [scop.describe(loop).name for loop in placement.statement.loops]
    names = variable_names(
        scop, loops if scop.has_code else placement.statement.domain.get_var_names(isl.dim_type.set)
    )
    formulas = []
    for time in placement.times:
        for position, name in enumerate(names):
            time = time.set_dim_name(isl.dim_type.in_, position, name)
        formula = str(time).rpartition(" -> [(")[2].removesuffix(")] }")
        formulas.append(re.sub(r"\((\w+)\)/", r"\1/", formula))
    text = f"{placement.statement.name}[{', '.join(names)}] -> [{', '.join(formulas)}]"
    return text if placement.where is None else f"{text} : {condition_text(placement.where, names)}"


def from_placements(scop: Scop, texts: Sequence[str]) -> Nest:
    """The loops that these placements describe. Each instance must be in one of them."""
    placements = [read_placement(scop, text) for text in texts]
    missing = instances(scop)
    for placement in placements:
        whole = isl.Set.universe(placement.statement.domain.get_space())
        missing = missing.subtract(whole if placement.where is None else placement.where)
    refuse_instances(scop, missing, "would never run")
    running = [p for p in placements if not Leaf(p.statement.domain, p.where).instances.is_empty()]
    return _nest(Namer(scop), running, 0, 0)


def read_placement(scop: Scop, text: str) -> Placement:
    mapping, has_condition, condition = text.partition(":")
    wanted = 'a placement such as "S[i, j] -> [j, i]"'
    times = read_over_parameters(scop, mapping, isl.MultiAff, wanted)
    whole = isl.Set.universe(times.get_domain_space())
    if whole.is_params():
        raise InputError(f"{text[:200]!r} is not {wanted}")
    check_names(scop, isl.UnionSet.from_set(whole), times.get_space())
    coordinates = tuple(times.get_at(k) for k in range(times.dim(isl.dim_type.out)))
    if len(coordinates) > MAX_TIME_DIMENSIONS:
        raise InputError(f"a schedule can have at most {MAX_TIME_DIMENSIONS} dimensions")
    if any(time.is_nan() or not time.get_denominator_val().is_one() for time in coordinates):
        raise InputError(f"times must be integers, as floor(i/2) is, but are not in {text[:200]!r}")
    [statement] = scop.select([whole.get_tuple_name()])
    if not has_condition:
        return Placement(statement, coordinates)
    where = read_over_parameters(scop, f"{mapping.partition('->')[0]}:{condition}", isl.Set, "a set")
    return Placement(statement, coordinates, where)


def _nest(namer: Namer, placements: list[Placement], position: int, depth: int) -> Nest:
    if all(position >= len(placement.times) for placement in placements):
        return tuple(Leaf(placement.statement.domain, placement.where) for placement in placements)
    times = [placement.time(position) for placement in placements]
    if not all(time.is_cst() for time in times):
        body = _nest(namer, placements, position + 1, depth + 1)
        return (namer.loop(_band(placements, times), depth, body),)
    groups: dict[int, list[Placement]] = {}
    for time, placement in zip(times, placements, strict=True):
        groups.setdefault(time.get_constant_val().to_python(), []).append(placement)
    return tuple(node for key in sorted(groups) for node in _nest(namer, groups[key], position + 1, depth))


def loop_positions(placement: Placement, among: Sequence[Placement]) -> list[int]:
    """Which coordinates of `placement` become loops in an order that consists of `among`."""
    positions = []
    for position, time in enumerate(placement.times):
        if all(other.time(position).is_cst() for other in among):
            place = time.get_constant_val()
            among = [other for other in among if other.time(position).get_constant_val().eq(place)]
        else:
            positions.append(position)
    return positions


def _band(placements: list[Placement], times: list[isl.Aff]) -> isl.UnionPwAff:
    """One function for all statements, in pieces only where those of one statement differ."""
    pieces: dict[Statement, list[tuple[isl.Set | None, isl.Aff]]] = {}
    for placement, time in zip(placements, times, strict=True):
        pieces.setdefault(placement.statement, []).append((placement.where, time))
    functions = []
    for own in pieces.values():
        first = own[0][1]
        if all(time.plain_is_equal(first) for _, time in own):
            own = [(None, first)]
        functions += [isl.PwAff.from_aff(t) if w is None else isl.PwAff.alloc(w, t) for w, t in own]
    return reduce(isl.UnionPwAff.union_add, map(isl.UnionPwAff.from_pw_aff, functions))
