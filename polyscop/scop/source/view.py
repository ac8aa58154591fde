"""The source level itself: an executable model, or a rewrite of one, in the source's coordinates.

    S2[i0, i1, i2] -> MemRef_u[-1 + n - i1, n - i1 + i2]        =>      S2[c, i, k] -> u[i, k]

Helpers are merged into their statements, cells into their variables, and equal references into one access.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce
from typing import Generic, TypeVar

import islpy as isl

from polyscop.polyhedra.helpers import function_text, integer
from polyscop.polyhedra.names import IslNames
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.scop.model import AliasGroup, Array, InvariantLoad, MemoryAccess, Model, ModelledLoop, Statement
from polyscop.scop.source.arrays import SourceArrays
from polyscop.scop.source.order import tree_of

AnyModel = TypeVar("AnyModel", bound=Model)
IN, OUT, SET = isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set


class View(Generic[AnyModel]):
    """`scop` is the source level of `model`. The other attributes lead from the one to the other.

    The helpers that are named in `apart` stay statements of their own.
    """

    def __init__(self, model: AnyModel, arrays: SourceArrays, apart: Collection[str] = ()) -> None:
        self.model, self.arrays = model, arrays
        self.loops = {loop.loop: _over_variables(model, loop) for loop in model.loops}
        self.parts: dict[str, list[Statement]] = {}  # Those of `model` for each of `scop`, its helpers first.
        named = {statement.name: statement for statement in model.statements}
        for statement in model.statements:
            main = named.get(statement.part_of or "") if statement.name not in apart else None
            if main and statement.domain.set_tuple_name(main.name).is_subset(main.domain):
                self.parts.setdefault(main.name, []).append(statement)
            elif statement.part_of != "" or statement.name in apart:
                self.parts.setdefault(statement.name, []).append(statement)
        statements = [self._statement(named[name], parts) for name, parts in self.parts.items()]
        used = dict.fromkeys(access.array for statement in statements for access in statement.accesses)
        self.scop = replace(
            model,
            statements=tuple(statements),
            arrays=tuple(used),
            schedule=tree_of(statements, lambda loop, statement: self.loops[loop].time(statement)),
            alias_groups=tuple(
                AliasGroup(self._all(g.written), self._all(g.read_only)) for g in model.alias_groups
            ),
            apart_by_type=tuple(
                (a, b)
                for one, other in model.apart_by_type
                for a in self._all([one])
                for b in self._all([other])
            ),
            invariant_loads=tuple(map(self._invariant_load, model.invariant_loads)),
            loops=tuple(self.loops.values()),
            level="source",
            notes=(*model.notes, *arrays.notes),
            executable=model,
        )

    def variables(self, statement: Statement, name: str) -> isl.PwMultiAff:
        """From the instances of one of the model's statements to those of the statement `name`."""
        values = [self.model.describe(loop).value(statement) for loop in statement.loops]
        return _vector(statement.domain.get_space(), values).set_tuple_id(OUT, _identifier(name))

    def counters(self, statement: Statement, name: str) -> isl.PwMultiAff:
        """From the instances of one of the source level's statements to those of the model's `name`."""
        counts = [self.loops[loop].iterations(statement) for loop in statement.loops]
        return _vector(statement.domain.get_space(), counts).set_tuple_id(OUT, _identifier(name))

    def _all(self, arrays: Collection[Array]) -> tuple[Array, ...]:
        return tuple(dict.fromkeys(own for array in arrays for own, _ in self.arrays.views(array)))

    def _invariant_load(self, load: InvariantLoad) -> InvariantLoad:
        array, relation = self.arrays.converted(load.access)
        access = replace(load.access, array=array, relation=relation, counterparts=(load.access,))
        return replace(load, access=replace(access, text=array.source_name))

    def _statement(self, main: Statement, parts: list[Statement]) -> Statement:
        names = dimension_names(self.model, main)
        domain = _named(self._instances(main, main), SET, names)
        merged: list[MemoryAccess] = []
        for part in parts:
            for access in (
                access for access in part.accesses if access.text or access.origin is Origin.EXPLICIT
            ):
                new = self._access(part, access, main, domain)
                if old := next((old for old in merged if _is_same(old, new, domain)), None):
                    merged[merged.index(old)] = _joined(old, new, domain)
                else:
                    merged.append(new)
        merged.sort(key=lambda access: (access.is_write, main.text.find(access.text)))
        return replace(
            main,
            domain=domain,
            blocks=tuple(dict.fromkeys(block for part in parts for block in part.blocks)),
            instructions=tuple(instruction for part in parts for instruction in part.instructions),
            accesses=tuple(merged),
            text=main.text or main.name,
            counterparts=tuple(dict.fromkeys(theirs for part in parts for theirs in part.counterparts)),
        )

    def _instances(self, part: Statement, main: Statement) -> isl.Set:
        return _tidy(part.domain.apply(isl.Map.from_pw_multi_aff(self.variables(part, main.name))))

    def _access(
        self, part: Statement, access: MemoryAccess, main: Statement, domain: isl.Set
    ) -> MemoryAccess:
        array, relation = self.arrays.converted(access, part.domain)
        relation = relation.apply_domain(isl.Map.from_pw_multi_aff(self.variables(part, main.name)))
        if part is not main and not domain.is_subset(own := self._instances(part, main)):
            relation = relation.intersect_domain(own)
        relation = _named(_simplest(relation, domain), IN, domain.get_var_names(SET))
        is_rewritten = access.origin is not Origin.EXPLICIT and array.shape
        is_told = access.text and not is_rewritten
        text = access.text if is_told else self._text(array, relation, domain, access.exact)
        kind = AccessKind.MAY_WRITE if access.writes_back else access.kind
        conditional = access.conditional or access.writes_back
        return replace(
            access,
            kind=kind,
            array=array,
            relation=relation,
            text=text,
            conditional=conditional,
            stands_for=(access,),
        )

    def _text(self, array: Array, relation: isl.Map, domain: isl.Set, is_exact: bool) -> str:
        """A reference that the source might have had."""
        subscripts = _subscripts(relation, domain) if is_exact and relation.is_single_valued() else ["..."]
        name = array.name if " " in array.source_name else array.source_name.lstrip("*")
        if not array.shape:
            return name
        opening, between, closing = {"c": ("[", "][", "]"), "python": ("[", ", ", "]")}.get(
            self.model.language, ("(", ", ", ")")
        )
        return f"{name}{opening}{between.join(subscripts)}{closing}"


def dimension_names(model: Model, statement: Statement) -> list[str]:
    """The names of a statement's loop variables, as isl can read them and tell them from parameters."""
    names = IslNames(are_tuples=True)
    for parameter in model.parameters:
        names.fresh(parameter.name)
    return [names.fresh(model.describe(loop).name) for loop in statement.loops]


def _over_variables(model: Model, loop: ModelledLoop) -> ModelledLoop:
    """The loop for statements whose dimensions are the loops' variables."""
    nest = [outer for outer in model.loops if loop.loop in outer.loop]
    space, counts = loop.variable.get_domain_space(), list[isl.PwAff]()
    for depth, outer in enumerate(nest):
        own, zero = isl.PwAff.var_on_domain(space, SET, depth), isl.PwAff.zero_on_domain(space)
        start = outer.variable.pullback_pw_multi_aff(_vector(space, [*counts, zero]))
        counts.append(own.sub(start).mul(zero.add_constant_val(1 if outer.step > 0 else -1)))
        counts[-1] = counts[-1].scale_down_val(integer(abs(outer.step))).floor()
    return replace(loop, variable=own, own_step=loop.step, count=counts[-1])


def _vector(space: isl.Space, functions: list[isl.PwAff]) -> isl.PwMultiAff:
    nothing = isl.PwMultiAff.from_domain(isl.Set.universe(space))
    return reduce(isl.PwMultiAff.flat_range_product, map(isl.PwMultiAff.from_pw_aff, functions), nothing)


def _identifier(name: str) -> isl.Id:
    return isl.Id.read_from_str(isl.DEFAULT_CONTEXT, name)


def _named(item: isl.Set | isl.Map, kind: isl.dim_type, names: list[str]) -> isl.Set | isl.Map:
    for position, name in enumerate(names):
        item = item.set_dim_name(kind, position, name)
    return item


def _tidy(points: isl.Set) -> isl.Set:
    return points.detect_equalities().coalesce().remove_redundancies()


def _simplest(relation: isl.Map, domain: isl.Set) -> isl.Map:
    """Without the conditions that strides and pieces have brought in, where the domain implies them."""
    pieces = relation.get_basic_maps()
    if len(pieces) == 1 and relation.domain().plain_is_universe():
        return relation
    return relation.intersect_domain(domain).coalesce().gist_domain(domain).coalesce()


def _is_same(first: MemoryAccess, second: MemoryAccess, domain: isl.Set) -> bool:
    """Whether two accesses are one reference, which a macro or a `?:` has repeated."""
    if (first.array, first.is_write, first.exact) != (second.array, second.is_write, second.exact):
        return False
    return first.text == second.text or (
        first.exact
        and first.relation.intersect_domain(domain).is_equal(second.relation.intersect_domain(domain))
    )


def _joined(first: MemoryAccess, second: MemoryAccess, domain: isl.Set) -> MemoryAccess:
    """One access for both. It is certain if each element is certain in one of them."""
    sure, other = sorted((first, second), key=lambda access: access.conditional)
    is_covered = other.relation.intersect_domain(domain).is_subset(sure.relation)
    relation = sure.relation if is_covered else _simplest(first.relation.union(second.relation), domain)
    model = sure if is_covered else other
    counterparts = tuple(dict.fromkeys((*first.counterparts, *second.counterparts)))
    return replace(
        first,
        relation=relation,
        kind=model.kind,
        conditional=model.conditional,
        counterparts=counterparts,
        stands_for=first.stands_for + second.stands_for,
    )


def _subscripts(relation: isl.Map, domain: isl.Set) -> Iterator[str]:
    element, names = isl.PwMultiAff.from_map(relation), relation.get_var_names(IN)
    for function in map(element.get_pw_aff, range(relation.dim(OUT))):
        text = function_text(function, names)  # isl only writes `%` and `/` if it knows the signs.
        yield function_text(function.intersect_domain(domain), names) if "floord" in text else text
