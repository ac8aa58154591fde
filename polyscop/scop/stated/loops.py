"""The loops of a stated model: what each is called, which way it runs and what its variable holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyscop.ir import Block
from polyscop.scop.model import ModelledLoop, Statement
from polyscop.scop.stated.order import Band, dimension, vector
from polyscop.scop.stated.stand_in import StandIn
from polyscop.support.diagnostics import Location

_SET = isl.dim_type.set


@dataclass(frozen=True, slots=True, eq=False)
class StatedLoop(ModelledLoop):
    """A loop of a schedule that was given. Each statement in it may have its own formula for the variable."""

    formulas: Mapping[Block, isl.Aff] | None = None  # By the statement's block, which its parts share.
    stride: int = 1
    outer: Mapping[Block, isl.Map] | None = (
        None  # From each statement's instances to the times of the loops around.
    )

    @property
    def step(self) -> int:
        return self.stride

    def value(self, statement: Statement) -> isl.PwAff:
        assert self.formulas is not None
        formula = isl.PwAff.from_aff(self.formulas[statement.blocks[0]])
        return formula.set_tuple_id(isl.dim_type.in_, statement.domain.get_tuple_id())

    def progress(self, statement: Statement) -> isl.PwAff:
        return self.time(statement)

    def iterations(self, statement: Statement) -> isl.PwAff:
        """How many iterations have run `statement` before that of each instance, in its run of the loop."""
        assert self.outer is not None
        time = self.time(statement)
        run = self.outer[statement.blocks[0]].set_tuple_name(isl.dim_type.in_, statement.name)
        times = run.intersect_domain(statement.domain).reverse().apply_range(isl.Map.from_pw_aff(time))
        first = run.apply_range(times.lexmin()).as_pw_multi_aff().get_pw_aff(0)
        return time.sub(first).scale_down_val(abs(self.step)).floor()


def stated_loop(path: tuple[Band, ...], code: StandIn) -> StatedLoop:
    """Describe the last loop of `path`. It is named after a dimension that it runs through, if any."""
    band = path[-1]
    name, sign, offset = next(
        (found for statement, time in band.times.items() if (found := _dimension_in(statement.domain, time))),
        (f"c{len(path) - 1}", 1, None),
    )
    formulas = {}
    for statement, time in band.times.items():
        if offset is not None:
            time = time.sub(offset.unbind_params_insert_domain(_names(statement.domain)))
        formulas[code.blocks[statement]] = time if sign > 0 else time.neg()
    variable, place = isl.PwAff.from_aff(next(iter(formulas.values()))), Location(next(iter(band.times)).name)
    outer = {
        code.blocks[each]: vector(each.domain, [b.times[each] for b in path[:-1]]) for each in band.times
    }
    return StatedLoop(code.loop(band), name, place, variable, formulas, sign * _stride(path), outer)


def _names(domain: isl.Set) -> isl.MultiId:
    """Identifiers for the dimensions of `domain` that no parameter has."""
    count = domain.dim(_SET)
    return isl.MultiId(f"{{ {domain.get_tuple_name()}[{', '.join(f'__{k}' for k in range(count))}] }}")


def _dimension_in(domain: isl.Set, time: isl.Aff) -> tuple[str, int, isl.Aff] | None:
    """The name, sign and offset for which `time` is `sign * name + offset`, if the offset is fixed."""
    count = domain.dim(_SET)
    for position in range(count):
        for sign in (1, -1):
            rest = time.sub(dimension(domain, position).scale_val(sign))
            if not rest.involves_dims(isl.dim_type.in_, 0, count):
                return domain.get_dim_name(_SET, position), sign, rest.project_domain_on_params()
    return None


def _stride(path: tuple[Band, ...]) -> int:
    """How far apart the times of the last loop of `path` lie."""
    points = (vector(each.domain, [band.times[each] for band in path]).range() for each in path[-1].times)
    return max(1, reduce(isl.Set.union, points).get_stride(len(path) - 1).to_python())
