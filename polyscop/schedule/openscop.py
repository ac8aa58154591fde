"""Take the scattering of an OpenScop file as an order for one of our SCoPs, if the file is about that.

Statements are matched by name, or else by position. The other tool may know other parameters: where we
have `n` or a macro's value, Clan has `_PB_N`. They get whatever values make all domains equal. Pluto puts the
numbers of its tiles in front of a statement's own dimensions, and those are projected out.
"""

from functools import reduce

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import union
from polyscop.scop import Scop
from polyscop.scop.exchange.openscop_reader import OpenModel, OpenStatement
from polyscop.scop.model import Statement
from polyscop.support.diagnostics import InputError

READ_OPERATIONS = 5_000_000
_IN, _SET, _PARAMETER = isl.dim_type.in_, isl.dim_type.set, isl.dim_type.param


def at_level_of(scop: Scop, model: OpenModel) -> Scop:
    """Other tools work on the source. Only a file that we wrote of the IR level has that level's names.

    The domains cannot tell: a loop from n - 1 down to 0 has the same at both levels, in opposite orders.
    """
    is_ir = all(statement.name.startswith("Stmt_") for statement in model.statements)
    return scop.at_level("ir" if is_ir else "source") if scop.has_code else scop


def scattering(scop: Scop, model: OpenModel) -> isl.UnionMap:
    """The map from the instances of `scop` to their times in `model`."""
    pairs, times = _matched(scop, model), model.times
    with budget(READ_OPERATIONS, f"reading {model.place}"):
        agreeing = scop.assumed_context
        needed = _only_ours(model.context.intersect(agreeing), scop)
        for ours, theirs in pairs:
            domain = _adopted(isl.Map.from_domain(theirs.domain), ours, theirs).domain()
            differing = domain.subtract(ours.domain).union(ours.domain.subtract(domain))
            agreeing = agreeing.subtract(differing.params()).coalesce()
            if not needed.is_subset(_only_ours(agreeing, scop)):
                raise InputError(f"{theirs.place}: this domain is not that of {ours.name}, {ours.domain}")
        return union(
            _simplified(scop, ours, _adopted(times[theirs.name], ours, theirs), agreeing)
            for ours, theirs in pairs
            if theirs.name in times
        )


def _matched(scop: Scop, model: OpenModel) -> list[tuple[Statement, OpenStatement]]:
    ours, names = {each.name: each for each in scop.statements}, [each.name for each in model.statements]
    is_numbered = names == [f"S{k}" for k in range(1, len(names) + 1)]
    if names and not is_numbered and all(name in ours for name in names):
        return [(ours[each.name], each) for each in model.statements]
    if len(names) != len(ours):
        raise InputError(
            f"{model.place}: this has {len(names)} statements, but the SCoP has {', '.join(ours)}"
        )
    return list(zip(scop.statements, model.statements, strict=True))


def _adopted(relation: isl.Map, ours: Statement, theirs: OpenStatement) -> isl.Map:
    """A relation from their statement's instances as one from ours."""
    extra = theirs.domain.dim(_SET) - ours.domain.dim(_SET)
    if extra < 0:
        raise InputError(
            f"{theirs.place}: this statement has fewer dimensions than {ours.name}, {ours.domain}"
        )
    if extra:
        relation = relation.intersect_domain(theirs.domain).project_out(_IN, 0, extra)
    return relation.set_tuple_id(_IN, ours.domain.get_tuple_id())


def _simplified(scop: Scop, statement: Statement, times: isl.Map, agreeing: isl.Set) -> isl.Map:
    """`times` in our parameters, and without the constraints that the statement's domain has anyway."""
    if _has_theirs(times, scop):
        times = times.intersect_params(agreeing).intersect_domain(statement.domain)
    return _only_ours(times, scop).gist_domain(statement.domain.intersect_params(scop.assumed_context))


def _has_theirs(times: isl.Map, scop: Scop) -> bool:
    return not {*times.drop_unused_params().get_var_names(_PARAMETER)} <= {
        each.name for each in scop.parameters
    }


def _only_ours(item: isl.Set | isl.Map, scop: Scop) -> isl.Set | isl.Map:
    """`item` with the parameters that only the file has projected out."""
    known = {parameter.name for parameter in scop.parameters}
    positions = [k for k, name in enumerate(item.get_var_names(_PARAMETER)) if name not in known]
    return reduce(lambda rest, position: rest.project_out(_PARAMETER, position, 1), reversed(positions), item)
