"""From a schedule to the loop IR. All of isl's work happens here, before any LLVM IR is edited."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import islpy as isl

from polyscop.analysis.scev import Polynomial, divide
from polyscop.analysis.scev.atoms import as_integer
from polyscop.ir import PTR, DataLayout, MemoryInstruction
from polyscop.loops.affine import ZERO, ParameterVariable, Variable, magnitude, where
from polyscop.loops.checks import assumption_tests, disjoint_pairs, row_check
from polyscop.loops.conversion import Names, from_function, from_set
from polyscop.loops.heap import plan_heap
from polyscop.loops.ir import Home, Nodes, Reference, Run, Storage, descendants
from polyscop.loops.lowering import lower
from polyscop.loops.recipes import CannotGenerate, Givens, make_recipe
from polyscop.loops.routine import Routine, with_used
from polyscop.loops.scanning import Scanner
from polyscop.loops.strips import StripMiner
from polyscop.loops.thread_locals import names_thread_local
from polyscop.loops.tile_sizes import size_parameter
from polyscop.native import Target
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import context_for
from polyscop.schedule import Schedule
from polyscop.schedule.borders import BORDER
from polyscop.schedule.rings import turns
from polyscop.schedule.tile_origins import positive_sizes, with_tile_origins
from polyscop.scop import Scop
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement
from polyscop.support.diagnostics import BudgetExceeded

OPERATIONS = 20_000_000
MOST_INSTRUCTIONS = 50_000
LARGEST_PARAMETER = 1 << 48  # Beyond it the original runs, so that loops can count in 64 bits.


def build_routine(schedule: Schedule, target: Target, threads: int) -> Routine:
    """The loop IR for `schedule`, with all rewrites done. Raises `BudgetExceeded` or `CannotGenerate`."""
    scop, layout = schedule.scop, schedule.scop.function.module.layout
    if layout.bits(PTR) != 64 or not layout.has_plain_stack:
        raise CannotGenerate("new code is for CPUs with 64-bit addresses")
    givens, dependences = Givens(scop), _dependences(schedule)
    values = {parameter.name: as_integer(parameter.value) for parameter in scop.parameters}
    variables: dict[str, Variable] = {
        name: ParameterVariable(name, min(magnitude(v), LARGEST_PARAMETER)) for name, v in values.items()
    }
    names = {name: Polynomial.of(variable) for name, variable in variables.items()}
    with budget(OPERATIONS, "generating code"):
        context = scop.assumed_context
        if context.is_empty():
            raise CannotGenerate("its assumptions never hold")
        storages = {array: _storage(array, names) for array in _arrays(scop)}
        templates = {s.name: _template(givens, s, storages, names, context) for s in scop.statements}

        def instance(name: str, iteration: Sequence[Polynomial]) -> Run:
            iteration = iteration[: len(templates[name].iteration)]  # The origins of tiles may follow.
            return templates[name].substitute(dict(zip(_dimensions(len(iteration)), iteration, strict=True)))

        tree, refusals = schedule.granted()
        miner = StripMiner(threads, is_tied=threads > 1 and names_thread_local(scop), refusals=refusals)
        tree = with_tile_origins(miner.rewrite(tree, dependences), miner.tiles_at)
        for variable, value in (size_parameter(tiles, scop.function) for tiles in miner.tiles):
            if variable.name in (parameter.name for parameter in scop.parameters):
                raise CannotGenerate(f"a tile size and a variable are both called {variable.name}")
            variables[variable.name], values[variable.name] = variable, value
            names[variable.name] = Polynomial.of(variable)
        context = context.intersect(positive_sizes(miner.tiles))
        nodes = _within_limits(Scanner(miner.notes, instance).scan(tree, context, names))
        nodes = _within_limits(lower(nodes, list(variables.values()), target, threads, miner.refusals))
        rows = row_check(scop, storages, names)
        return Routine(
            givens,
            {variables[name]: value for name, value in values.items()},
            tuple((load, from_set(load.when, names)) for load in scop.invariant_loads),
            assumption_tests(scop, names),
            disjoint_pairs(scop, storages, names),
            rows,
            storages,
            nodes,
            plan_heap(
                scop, with_used([*storages.values(), *([rows.buffer] if rows else [])], nodes), threads
            ),
            schedule.reassociate,
            miner.refusals,
        )


def _within_limits(nodes: Nodes) -> Nodes:
    found = (node for node in descendants(nodes) if isinstance(node, Run))
    sizes = ((run.copies, len(run.recipe.instructions) if run.recipe else 0) for run in found)
    if sum(copies * (1 + size) for copies, size in sizes) > MOST_INSTRUCTIONS:
        raise CannotGenerate(f"the new code would have more than {MOST_INSTRUCTIONS} instructions")
    return nodes


def _dependences(schedule: Schedule) -> isl.UnionMap:
    """Where they cannot be computed, every instance depends on every other."""
    try:
        found = schedule.scop.dependences()
        dependences = (
            found.without_reductions.union(found.reassociated[1]) if schedule.reassociate else found.all
        )
    except BudgetExceeded:
        return isl.UnionMap.from_domain_and_range(schedule.tree.get_domain(), schedule.tree.get_domain())
    with budget(OPERATIONS, "generating code"):
        dependences = dependences.union(turns(schedule.scop))
        context = context_for(dependences, schedule.scop.assumed_context)
        return dependences.intersect_params(isl.Set.from_basic_set(context.simple_hull()))


def _arrays(scop: Scop) -> list[Array]:
    accessed = (access.array for statement in scop.statements for access in statement.accesses)
    grouped = (array for group in scop.alias_groups for array in group.written + group.read_only)
    in_source = (array for array in scop.source.arrays if array.origin is Origin.EXPLICIT)
    swept = in_source if any(array.starts for array in scop.source.arrays) else ()
    return list(dict.fromkeys([*accessed, *grouped, *chain(*scop.apart_by_type), *swept]))


def _storage(array: Array, names: Names) -> Storage:
    shape = tuple(ZERO if size is None else from_function(size, names) for size in array.shape)
    if array.origin is Origin.EXPLICIT and array.value is not None:
        base = array.starts.origin if array.starts else array.value
        return Storage(
            array.name, Home.PROGRAM, array.element_type, shape, base, array.alignment, array.starts
        )
    return Storage(array.name, Home.SHARED, array.element_type, shape)


def _dimensions(count: int) -> list[Variable]:
    return [Variable(f"dimension.{k}", 1 << 64) for k in range(count)]


def _template(
    givens: Givens, statement: Statement, storages: dict[Array, Storage], names: Names, context: isl.Set
) -> Run:
    """An instance of the statement, in terms of `_dimensions`."""
    iteration = tuple(map(Polynomial.of, _dimensions(len(statement.loops))))
    domain, layout = statement.domain.intersect_params(context), givens.scop.function.module.layout
    references, addressed = [], []
    for access in statement.accesses:
        if access.origin is not Origin.EXPLICIT and not access.is_write and givens.is_given(access.value):
            continue
        element = None if _has_many_cases(statement, access) else _element(access, domain, layout)
        subscripts = None if element is None else tuple(from_function(f, names, iteration) for f in element)
        subscripts = subscripts and _in_ring(subscripts, access.array, names)
        references.append(
            Reference(storages[access.array], subscripts, access.is_write, access, not access.conditional)
        )
        if element is not None and access.origin is Origin.EXPLICIT:
            addressed.append(access.value)
    touched = {(r.storage, r.subscripts) for r in references if r.is_certain and r.subscripts is not None}
    references = [
        replace(r, is_certain=True) if not r.writes and (r.storage, r.subscripts) in touched else r
        for r in references
    ]
    return Run(make_recipe(givens, statement, addressed), iteration, tuple(references))


def _has_many_cases(statement: Statement, access: MemoryAccess) -> bool:
    """Whether this is a piecewise access on a border, which then keeps the source's address arithmetic.

    Subscripts that choose among its pieces would take long to simplify, and no fewer instructions.
    """
    is_own = access.origin is Origin.EXPLICIT and access.array.value is not None and not access.array.starts
    return is_own and BORDER in statement.name and access.relation.n_basic_map() > 1


def _element(access: MemoryAccess, domain: isl.Set, layout: DataLayout) -> list[isl.PwAff] | None:
    """The subscripts of an access that touches exactly one element."""
    if access.origin is Origin.EXPLICIT:
        if not access.exact or not isinstance(access.value, MemoryInstruction):
            return None
        if layout.size(access.value.accessed_type) != layout.size(access.array.element_type):
            return None
    if not access.array.shape:
        return []
    relation = access.relation
    if not relation.plain_is_single_valued():
        relation = relation.intersect_domain(domain)
        if not relation.is_single_valued():
            return None
    element = isl.PwMultiAff.from_map(relation)
    if element.n_piece() > 1:
        element = element.intersect_domain(domain).coalesce()
    return [element.get_pw_aff(k) for k in range(len(access.array.shape))]


def _in_ring(subscripts: tuple[Polynomial, ...], array: Array, names: Names) -> tuple[Polynomial, ...]:
    applies = ZERO if array.ring_when is None else from_set(array.ring_when, names)
    places = list(subscripts)
    for position, period in enumerate(array.periods):
        if period:
            own, place = subscripts[position], divide("mod", subscripts[position], period)
            if position == array.refills and array.pinned_rows:
                place = where(own - array.pinned_rows, place + array.pinned_rows, own)
            places[position] = where(applies, place, own)
    return tuple(places)
