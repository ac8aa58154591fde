"""Look at models in the user's terms: arrays by their source names, statements without theirs."""

import re

import islpy as isl
import numpy as np

import polyscop as ps
from polyscop.polyhedra.helpers import function_text
from polyscop.scop import find_scops
from polyscop.scop.kinds import Origin


def program(source, language="c"):
    return (
        ps.parse(source, "ll", canonicalize=False)
        if re.search(r"(?<!#)define ", source)
        else ps.parse(source, language)
    )


def model(source, language="c", granularity=None):
    [scop] = program(source, language).scops(granularity=granularity)
    return scop


def detection(source, **options):
    [function] = program(source).select("f")
    return find_scops(function, **options)


def explicit(scop, array):
    accesses = (access for statement in scop.statements for access in statement.accesses)
    return [a for a in accesses if a.origin is Origin.EXPLICIT and a.array.source_name == array]


def implicit(statement):
    """For instance {("PHI", "write", "s")}."""
    scalars = (access for access in statement.accesses if access.origin is not Origin.EXPLICIT)
    return {(a.origin.name, "write" if a.is_write else "read", a.array.source_name) for a in scalars}


def shape(scop, array):
    return [function_text(size) for size in explicit(scop, array)[0].array.shape[1:]]


def _parameters(scop):
    return f"[{', '.join(parameter.name for parameter in scop.parameters)}] -> "


def touches(scop, access, text):
    """Whether the access is `[i, j] -> [...]` wherever its statement runs and the model holds."""
    [statement] = [statement for statement in scop.statements if access in statement.accesses]
    runs = statement.domain.intersect_params(scop.assumed_context).reset_tuple_id()
    found = access.relation.reset_tuple_id(isl.dim_type.in_).reset_tuple_id(isl.dim_type.out)
    wanted = isl.Map(f"{_parameters(scop)}{{ {text} }}")
    return found.intersect_domain(runs).is_equal(wanted.intersect_domain(runs))


def runs_for(scop, statement, text):
    wanted = isl.Set(f"{_parameters(scop)}{{ {text} }}").intersect_params(scop.assumed_context)
    return statement.domain.reset_tuple_id().intersect_params(scop.assumed_context).is_equal(wanted)


def holds_for(scop, **values):
    point = " and ".join(f"{name} = {value}" for name, value in values.items())
    return not isl.Set(f"{_parameters(scop)}{{ : {point} }}").is_disjoint(scop.assumed_context)


def kinds(scop):
    return {assumption.kind for assumption in scop.assumptions}


def numbers(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)
