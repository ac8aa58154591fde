"""Name a region's statements and arrays, and put its frozen model together."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from string import ascii_lowercase
from typing import TypeVar

import islpy as isl

from polyscop.ir import Block, Call, Load, Value
from polyscop.ir.debuginfo import block_location, location
from polyscop.ir.effects import STATED_PURE, call_attributes
from polyscop.ir.wording import callee_name
from polyscop.polyhedra.names import IslNames
from polyscop.scop.construct import sets
from polyscop.scop.construct.aliasing import alias_groups, apart_by_type, no_overlap, rows_apart
from polyscop.scop.construct.order import modelled_loop, schedule_tree
from polyscop.scop.construct.parts import ImplicitAccess, Part, Parts
from polyscop.scop.construct.relations import Relations, find_relations
from polyscop.scop.detect.conditions import negation, polynomials, read_condition
from polyscop.scop.detect.outline import Outline
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.facade import Scop
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.scop.model import Array, Assumption, InvariantLoad, MemoryAccess, ModelledLoop, Statement, Way
from polyscop.scop.source_names import declared_name, scalar_name, value_name
from polyscop.support.diagnostics import Location

IslObject = TypeVar("IslObject", isl.Set, isl.Map, isl.PwAff)


def build_scop(outline: Outline, split: bool) -> Scop:
    """Build the model of an outlined region, or raise `Rejected`.

    With `split`, a block has one statement for each independent computation.
    """
    return _ScopBuilder(find_relations(outline, Parts(outline, split))).scop()


class _ScopBuilder:
    def __init__(self, relations: Relations) -> None:
        self.relations, self.outline, self.assumptions = relations, relations.outline, relations.assumptions
        self.function, self.names = self.outline.function, IslNames()
        used = relations.used_parameters()
        self.parameters = tuple(p for p in relations.parameters.by_value.values() if p.name in used)
        names = [parameter.name for parameter in self.parameters]
        self.space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=[], params=names).params()
        self.arrays: dict[tuple[Value, Origin], Array] = {}
        self.accessed: list[tuple[Array, MemoryReference]] = []

    def scop(self) -> Scop:
        outline, place = self.outline, self.outline.loops[0].location
        by_block = {block: self._statements(block, parts) for block, parts in self.relations.parts.items()}
        statements = tuple(statement for found in by_block.values() for statement in found)
        loads = tuple(self._invariant_load(load, reads) for load, reads in self.relations.hoisted.items())
        groups = alias_groups(self.function, self.accessed)
        assumed = (replace(made, holds=self._aligned(made.holds)) for made in self.assumptions.made)
        source = Scop(
            function=self.function,
            entry=outline.region.entry,
            exit=outline.region.exit,
            blocks=tuple(outline.blocks),
            parameters=self.parameters,
            arrays=tuple(self.arrays.values()),
            statements=statements,
            schedule=schedule_tree(outline, by_block, self.space),
            context=self._aligned(self.assumptions.context),
            assumptions=(
                *(no_overlap(group, place) for group in groups),
                *rows_apart(self.function, self.accessed, place),
                *assumed,
                *_stated_pure(statements),
            ),
            alias_groups=tuple(groups),
            apart_by_type=tuple(apart_by_type(self.function, self.accessed, groups)),
            invariant_loads=loads,
            location=place,
            loops=self._loops(statements),
            depth=max(len(outline.loops_around(loop.header)) for loop in outline.loops),
            escaping=tuple(outline.escaping),
            values=outline.values,
            outline=outline,
            domain_of=self._domain_of,
        )
        return replace(source, _source=source)

    def _where(self, block: Block, way: Block | tuple[Value, bool]) -> isl.Set | None:
        """The points at which `block` goes that way; None if that is not affine under what is assumed."""
        affine, values = self.relations.affine, self.outline.values
        if isinstance(way, Block):
            return affine.condition(self.outline.conditions[block][way], block.terminator)
        condition, loops = read_condition(values, way[0], block), self.outline.loops_around(block)
        if not all(
            values.is_affine(side, loops) and values.is_hoisted(side) for side in polynomials(condition)
        ):
            return None
        obligations = len(affine.obligations)
        with suppress(Rejected):
            points = affine.condition(condition if way[1] else negation(condition), block.terminator)
            return points if len(affine.obligations) == obligations else None
        return None

    def _domain_of(self, block: Block | None, way: Way) -> isl.Set | None:
        """When `block` runs and goes that way; None if the SCoP's parameters cannot tell."""
        points = self.relations.domains[block] if block else sets.universe(0)
        if block and way:
            if (taken := self._where(block, way)) is None:
                return None
            points = points.intersect(taken).coalesce()
        points = self.assumptions.simplified(points)
        is_known = set(sets.parameters_in(points)) <= {parameter.name for parameter in self.parameters}
        return self._aligned(points) if is_known or points.is_empty() else None

    def _aligned(self, item: IslObject) -> IslObject:
        """`item` with exactly the SCoP's parameters, in their order."""
        item, kept = item.align_params(self.space), len(self.parameters)
        remove = item.drop_dims if isinstance(item, isl.PwAff) else item.project_out
        return remove(sets.PARAM, kept, item.dim(sets.PARAM) - kept)

    def _loops(self, statements: tuple[Statement, ...]) -> tuple[ModelledLoop, ...]:
        used = {loop for statement in statements for loop in statement.loops}
        values = [parameter.value for parameter in self.parameters]
        found = (modelled_loop(self.relations.affine, x, values) for x in self.outline.loops if x in used)
        return tuple(replace(loop, variable=self._aligned(loop.variable)) for loop in found)

    def _statements(self, first: Block, parts: list[Part]) -> list[Statement]:
        points = self.assumptions.simplified(self.relations.domains[first]) if parts else None
        if points is None or points.is_empty():
            return []
        return [self._statement(part, position, self._aligned(points)) for position, part in enumerate(parts)]

    def _statement(self, part: Part, position: int, points: isl.Set) -> Statement:
        label = part.blocks[0].label + (f"__TO__{part.exit.label}" if part.exit else "")
        suffix = f"_{ascii_lowercase[position : position + 1] or position}" if position else ""
        name = self.names.fresh(f"Stmt_{label}{suffix}")
        accesses = tuple(
            self._explicit(access, name)
            if isinstance(access, MemoryReference)
            else self._implicit(access, part, name)
            for access in part.accesses
        )
        domain, place = points.set_tuple_name(name), _location(part)
        return Statement(name, domain, part.loops, part.blocks, part.instructions, accesses, place, part.exit)

    def _array(self, value: Value, origin: Origin) -> Array:
        if (value, origin) not in self.arrays:
            layout = self.relations.layouts[value] if origin is Origin.EXPLICIT else None
            starts = next(iter(layout.footprints)).starts if layout else None
            named = starts.origin if starts else value
            stem = named.name or declared_name(self.function, named).lstrip("*")
            name = f"MemRef_{stem}" if stem else f"MemRef{len(self.arrays)}"
            name = self.names.fresh(f"{name}__phi" if origin is Origin.PHI else name)
            source_name = (value_name if origin is Origin.EXPLICIT else scalar_name)(self.function, named)
            array = Array(name, source_name, origin, value, value.type)
            if layout:
                shape = (
                    *[None] * (1 + len(starts.steps if starts else ())),
                    *map(self._aligned, layout.sizes),
                )
                promised = (getattr(reference.instruction, "align", None) for reference in layout.footprints)
                alignment = min(filter(None, promised), default=1)
                array = replace(
                    array, element_type=layout.element_type, shape=shape, alignment=alignment, starts=starts
                )
            self.arrays[value, origin] = array
        return self.arrays[value, origin]

    def _explicit(self, reference: MemoryReference, statement: str) -> MemoryAccess:
        array = self._array(reference.base, Origin.EXPLICIT)
        self.accessed.append((array, reference))
        footprint = self.relations.layouts[reference.base].footprints[reference]
        relation = footprint.relation
        pieces = relation.get_basic_maps()
        if len(pieces) > 1 or any(piece.dim(isl.dim_type.div) for piece in pieces):
            runs = self.relations.domains[reference.block].intersect_params(self.assumptions.valid)
            relation = relation.intersect_domain(runs).coalesce().gist_domain(runs).coalesce()
        conditional = self.outline.is_conditional(reference.block)
        write = AccessKind.MAY_WRITE if conditional or footprint.reason else AccessKind.MUST_WRITE
        return MemoryAccess(
            write if reference.is_write else AccessKind.READ,
            Origin.EXPLICIT,
            array,
            self._named(relation, statement, array),
            location(reference.instruction),
            reference.instruction,
            exact=footprint.reason is None,
            conditional=conditional,
            reason=footprint.reason,
        )

    def _implicit(self, transfer: ImplicitAccess, part: Part, statement: str) -> MemoryAccess:
        value, array = transfer.value, self._array(transfer.value, transfer.origin)
        relation = self._named(isl.Map.from_domain(sets.universe(len(part.loops))), statement, array)
        kind = AccessKind.MUST_WRITE if transfer.is_write else AccessKind.READ
        writes_phi = transfer.is_write and transfer.origin is not Origin.SCALAR
        incoming = tuple(part.incoming[value].items()) if writes_phi else ()
        return MemoryAccess(kind, transfer.origin, array, relation, _location(part), value, incoming)

    def _named(self, relation: isl.Map, statement: str, array: Array) -> isl.Map:
        named = self._aligned(relation).set_tuple_name(isl.dim_type.in_, statement)
        return named.set_tuple_name(isl.dim_type.out, array.name)

    def _invariant_load(self, load: Value, reads: list[MemoryReference]) -> InvariantLoad:
        access = self._explicit(reads[0], "before")
        cell, footprints = access.relation.range(), self.relations.layouts[reads[0].base].footprints
        # A subscript is only right where its block runs, and the load serves all blocks.
        parts = (
            footprints[r].relation.intersect_domain(self.relations.domains[r.block])
            for r in reads
            if r in footprints
        )
        cells = reduce(isl.Set.union, (self._named(part, "before", access.array).range() for part in parts))
        if not cells.intersect_params(self._aligned(self.assumptions.valid)).is_subset(cell):
            cell = cells.coalesce()
        access = replace(access, relation=isl.Map.from_range(cell), conditional=False)
        self.accessed += [(access.array, read) for read in reads[1:]]
        loads = tuple(read.instruction for read in reads if isinstance(read.instruction, Load))
        when = self._aligned(self.relations.hoisted_when[load])
        return InvariantLoad(loads, access, self.outline.values.addresses[load], when)


def _stated_pure(statements: tuple[Statement, ...]) -> list[Assumption]:
    """One assumption for each function that is called on the user's word."""
    calls = [i for statement in statements for i in statement.instructions if isinstance(i, Call)]
    first = {call.callee: call for call in reversed(calls) if STATED_PURE in call_attributes(call)}
    return [
        Assumption("pure", f"{callee_name(call)} touches no memory, as stated", location(call), None)
        for call in reversed(first.values())
    ]


def _location(part: Part) -> Location:
    """Where the statement's first store is, else its last computation."""
    stores = (a.instruction for a in part.accesses if isinstance(a, MemoryReference) and a.is_write)
    found = next((i for i in (*stores, *reversed(part.members)) if "dbg" in i.metadata), None)
    return block_location(part.blocks[0]) if found is None else location(found)
