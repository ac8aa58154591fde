"""Build the model of one region: domains, layouts, assumptions, and then the frozen objects."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from string import ascii_lowercase
from typing import TypeVar

import islpy as isl

from polyscop.analysis.scev import Atom
from polyscop.diagnostics import Location
from polyscop.ir import Block, Load, Value
from polyscop.ir.debuginfo import block_location, location
from polyscop.scop import limits, rejections
from polyscop.scop.construct import facts, invariants, sets
from polyscop.scop.construct.affine import Affine
from polyscop.scop.construct.aliasing import alias_groups, no_overlap
from polyscop.scop.construct.assumptions import Assumptions, WrapsHappen
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.layouts import Layout, find_layout
from polyscop.scop.construct.order import modelled_loop, schedule_tree
from polyscop.scop.construct.parameters import Parameters
from polyscop.scop.construct.parts import Part, Parts, Transfer
from polyscop.scop.detect.outline import Outline
from polyscop.scop.detect.references import Reference
from polyscop.scop.model import AccessKind, Array, InvariantLoad, MemoryAccess, Origin, Scop, Statement
from polyscop.scop.names import Names
from polyscop.scop.rejections import Rejected
from polyscop.scop.sources import declared_name, value_name
from polyscop.scop.text import block_label

MAX_ATTEMPTS = 4  # Each models further wraps exactly.
IslObject = TypeVar("IslObject", isl.Set, isl.Map, isl.PwAff)


def build_scop(outline: Outline, split: bool) -> Scop:
    """Raises `Rejected`. With `split`, a block has one statement for each independent computation."""
    parts, exact_wraps = Parts(outline, split), set[Atom]()
    for _ in range(MAX_ATTEMPTS):
        try:
            return _Builder(outline, parts, exact_wraps).scop()
        except WrapsHappen as found:
            exact_wraps.update(found.wraps)
    raise Rejected(rejections.impossible_assumption(outline.loops[0].location, "no integer wraps around"))


class _Builder:
    def __init__(self, outline: Outline, parts: Parts, exact_wraps: Collection[Atom]) -> None:
        self.outline, self.function, self.names = outline, outline.function, Names()
        self.parameters = Parameters(outline.values, self.names)
        self.affine = Affine(outline, self.parameters, exact_wraps)
        self.domains = Domains(self.affine)
        self.parts = {block: list(filter(self._matters, found)) for block, found in parts.of_block.items()}
        if sum(map(len, self.parts.values())) > limits.MAX_STATEMENTS:
            raise Rejected(rejections.too_large_at(outline.region.entry, "statements", limits.MAX_STATEMENTS))
        self.hoisted = invariants.hoisted_references(outline)
        self.layouts = self._find_layouts()
        self.assumptions = Assumptions(self.domains, facts.known_on_entry(self.affine))
        self.assumptions.assume_all(self.affine.obligations)
        facts.assume_promises(self.affine, self.assumptions)
        self.when = invariants.hoisting_conditions(self.assumptions, self.hoisted)
        self.arrays: dict[tuple[Value, Origin], Array] = {}
        self.accessed: list[tuple[Array, Reference]] = []

    def _matters(self, part: Part) -> bool:
        """Whether the statement runs and writes, or holds a loop that might not end."""
        has_loop = any(map(self.outline.forest.headed_by, part.blocks[1:]))
        writes = any(access.is_write for access in part.accesses)
        return (writes or has_loop) and not self.domains[part.blocks[0]].is_empty()

    def _find_layouts(self) -> dict[Value, Layout]:
        by_base: dict[Value, list[Reference]] = {}
        accesses = [access for parts in self.parts.values() for part in parts for access in part.accesses]
        for reference in (*accesses, *(reads[0] for reads in self.hoisted.values())):
            if isinstance(reference, Reference):
                by_base.setdefault(reference.base, []).append(reference)
        layouts = {base: find_layout(self.domains, references) for base, references in by_base.items()}
        for layout in layouts.values() if not self.outline.approximate else ():
            if reason := next(filter(None, (found.reason for found in layout.footprints.values())), None):
                raise Rejected(reason)
        for read, *_ in self.hoisted.values():
            footprints = layouts[read.base].footprints
            self.affine.obligations += invariants.never_overwritten(self.domains, read, footprints)
        return layouts

    def scop(self) -> Scop:
        outline, region = self.outline, self.outline.region
        made = self.assumptions.without_redundant()
        used = self._used_parameters(assumption.holds for assumption in made)
        parameters = [parameter for parameter in self.parameters.by_value.values() if parameter.name in used]
        self.space = isl.Space.create_from_names(
            isl.DEFAULT_CONTEXT, set=[], params=[p.name for p in parameters]
        ).params()
        self.unused = [p.name for p in self.parameters.by_value.values() if p.name not in used]
        statements = {block: self._statements(block, parts) for block, parts in self.parts.items()}
        loads = tuple(self._invariant_load(load, reads) for load, reads in self.hoisted.items())
        groups, place = alias_groups(self.function, self.accessed), outline.loops[0].location
        busy = {loop for found in statements.values() for statement in found for loop in statement.loops}
        loops = [
            modelled_loop(self.affine, x, [p.value for p in parameters]) for x in outline.loops if x in busy
        ]
        return Scop(
            function=self.function,
            entry=region.entry,
            exit=region.exit,
            blocks=tuple(outline.blocks),
            parameters=tuple(parameters),
            arrays=tuple(self.arrays.values()),
            statements=tuple(statement for found in statements.values() for statement in found),
            schedule=schedule_tree(outline, statements, self.space),
            context=self._aligned(sets.eliminated(self.assumptions.context, self.unused)),
            assumptions=(
                *(no_overlap(group, place) for group in groups),
                *(replace(assumption, holds=self._aligned(assumption.holds)) for assumption in made),
            ),
            alias_groups=tuple(groups),
            invariant_loads=loads,
            location=place,
            loops=tuple(replace(loop, variable=self._aligned(loop.variable)) for loop in loops),
            escaping=tuple(outline.escaping),
            values=outline.values,
        )

    def _used_parameters(self, assumed: Iterable[isl.Set]) -> set[str]:
        items = [
            *assumed,
            *self.when.values(),
            *(self.domains[b] for b, parts in self.parts.items() if parts),
        ]
        for layout in self.layouts.values():
            items += [*layout.sizes, *(footprint.relation for footprint in layout.footprints.values())]
        return {name for item in items for name in sets.parameters_in(item)}

    def _aligned(self, item: IslObject) -> IslObject:
        """The same, with exactly the SCoP's parameters in their order."""
        item = item.align_params(self.space)
        count = self.space.dim(sets.PARAM)
        extra = item.dim(sets.PARAM) - count
        return (
            item.drop_dims(sets.PARAM, count, extra)
            if isinstance(item, isl.PwAff)
            else item.project_out(sets.PARAM, count, extra)
        )

    def _statements(self, first: Block, parts: list[Part]) -> list[Statement]:
        points = self._aligned(self.assumptions.simplified(self.domains[first])) if parts else None
        if points is None or points.is_empty():
            return []
        found = []
        for position, part in enumerate(parts):
            label = block_label(first) + (f"__TO__{block_label(part.exit)}" if part.exit else "")
            suffix = f"_{ascii_lowercase[position] if position < len(ascii_lowercase) else position}"
            name = self.names.fresh(f"Stmt_{label}{suffix if position else ''}")
            domain, place = points.set_tuple_name(name), _location(part)
            accesses = tuple(
                self._explicit(access, domain)
                if isinstance(access, Reference)
                else self._implicit(access, part, domain)
                for access in part.accesses
            )
            found.append(
                Statement(
                    name, domain, part.loops, part.blocks, part.instructions, accesses, place, part.exit
                )
            )
        return found

    def _array(self, value: Value, origin: Origin) -> Array:
        if (value, origin) not in self.arrays:
            stem = value.name or declared_name(self.function, value).lstrip("*")
            name = f"MemRef_{stem}" if stem else f"MemRef{len(self.arrays)}"
            name = self.names.fresh(f"{name}__phi" if origin is Origin.PHI else name)
            array = Array(name, value_name(self.function, value), origin, value, value.type)
            if origin is Origin.EXPLICIT:
                layout = self.layouts[value]
                array = replace(
                    array, element_type=layout.element_type, shape=(None, *map(self._aligned, layout.sizes))
                )
            self.arrays[value, origin] = array
        return self.arrays[value, origin]

    def _explicit(self, reference: Reference, domain: isl.Set) -> MemoryAccess:
        array = self._array(reference.base, Origin.EXPLICIT)
        self.accessed.append((array, reference))
        footprint = self.layouts[reference.base].footprints[reference]
        relation = self._relation(self._aligned(footprint.relation), domain, array)
        if relation.n_basic_map() > 1:
            relation = relation.gist_domain(domain.intersect_params(self._valid())).coalesce()
        conditional = self.outline.is_conditional(reference.block)
        is_certain = not (conditional or footprint.reason)
        kind = AccessKind.MUST_WRITE if is_certain else AccessKind.MAY_WRITE
        return MemoryAccess(
            kind if reference.is_write else AccessKind.READ,
            Origin.EXPLICIT,
            array,
            relation,
            location(reference.instruction),
            reference.instruction,
            exact=footprint.reason is None,
            conditional=conditional,
            reason=footprint.reason,
        )

    def _valid(self) -> isl.Set:
        return self._aligned(self.assumptions.valid)

    def _implicit(self, transfer: Transfer, part: Part, domain: isl.Set) -> MemoryAccess:
        value, array = transfer.value, self._array(transfer.value, transfer.origin)
        relation = self._relation(isl.Map.from_domain(isl.Set.universe(domain.get_space())), domain, array)
        kind = AccessKind.MUST_WRITE if transfer.is_write else AccessKind.READ
        writes_phi = transfer.is_write and transfer.origin is not Origin.SCALAR
        incoming = tuple(part.incoming[value].items()) if writes_phi else ()
        return MemoryAccess(kind, transfer.origin, array, relation, _location(part), value, incoming)

    def _relation(self, relation: isl.Map, domain: isl.Set, array: Array) -> isl.Map:
        named = relation.set_tuple_name(isl.dim_type.in_, domain.get_tuple_name())
        return named.set_tuple_name(isl.dim_type.out, array.name)

    def _invariant_load(self, load: Value, reads: list[Reference]) -> InvariantLoad:
        when = self._aligned(self.when[load])
        domain = self._aligned(self.domains[reads[0].block]).set_tuple_name("preload")
        access = self._explicit(reads[0], domain)
        cell = self._aligned(self.layouts[reads[0].base].footprints[reads[0]].relation).range()
        relation = isl.Map.from_range(cell.set_tuple_name(access.array.name))
        loads = tuple(read.instruction for read in reads if isinstance(read.instruction, Load))
        access = replace(access, relation=relation, conditional=False)
        return InvariantLoad(loads, access, self.outline.values.addresses[load], when)


def _location(part: Part) -> Location:
    """Where the statement's first store is, else its last computation."""
    stores = (a.instruction for a in part.accesses if isinstance(a, Reference) and a.is_write)
    located = (i for i in (*stores, *reversed(part.members)) if "dbg" in i.metadata)
    found = next(located, None)
    return block_location(part.blocks[0]) if found is None else location(found)
