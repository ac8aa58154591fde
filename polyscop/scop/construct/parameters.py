"""The parameters of a model: each fixed value that a bound, condition or subscript needs."""

from __future__ import annotations

import islpy as isl

from polyscop.analysis.scev import Address, Iteration, Polynomial, Unknown, Wrap
from polyscop.ir import Value
from polyscop.polyhedra.names import IslNames
from polyscop.scop import limits
from polyscop.scop.construct.sets import between, universe
from polyscop.scop.detect import rejections
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.detect.values import RegionValues
from polyscop.scop.model import Parameter
from polyscop.scop.source_names import container_of, declared_name, expression, loop_variable


class Parameters:
    def __init__(self, values: RegionValues) -> None:
        self.values, self.names = values, IslNames()
        self.function = values.region.entry.function
        self.by_value: dict[Polynomial, Parameter] = {}
        self.context = universe(0).params()  # What their types say.

    def variable(self, value: Polynomial, depth: int) -> isl.PwAff:
        """The parameter for `value`, as a function of `depth` counters."""
        if value not in self.by_value:
            self._add(value)
        return _variable(self.by_value[value].name, depth)

    def _add(self, value: Polynomial) -> None:
        if len(self.by_value) == limits.MAX_PARAMETERS:
            entry = self.values.region.entry
            raise Rejected(rejections.too_large_at(entry, "parameters", limits.MAX_PARAMETERS))
        named = self._ir_value(value)
        is_counter = isinstance(value.atom, Iteration)
        wanted = named and (declared_name(self.function, named) or ("" if is_counter else named.name))
        if owner := container_of(self.function, value):
            wanted = f"{owner}_size"
        name = self.names.fresh((wanted or f"p_{len(self.by_value)}").lstrip("*"))
        self.by_value[value] = Parameter(name, expression(self.function, value), value)
        self.context = self.context.intersect(between(_variable(name, 0), *value.interval).params())

    def _ir_value(self, value: Polynomial) -> Value | None:
        """The one value that a parameter stands for."""
        atom = value.atom
        if isinstance(atom, Wrap):
            atom = atom.operand.atom
        if isinstance(atom, Iteration):
            phi = loop_variable(atom.loop)
            return phi if phi and self.values.evolution.modular(phi).atom == atom else None
        return atom.value if isinstance(atom, Unknown | Address) else None


def _variable(name: str, depth: int) -> isl.PwAff:
    space = isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 1, depth).set_dim_name(isl.dim_type.param, 0, name)
    return isl.PwAff.var_on_domain(isl.LocalSpace.from_space(space), isl.dim_type.param, 0)
