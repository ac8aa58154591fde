"""Check that the given domains, accesses and schedule belong together, and make a model of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import islpy as isl

from polyscop.analysis.scev import Polynomial, scalar_evolution
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.writing import relation_text
from polyscop.scop import limits
from polyscop.scop.detect.values import RegionValues
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.scop.model import Array, MemoryAccess, Model, Parameter, Statement
from polyscop.scop.stated.inputs import Maps, Sets, maps_of, sets_of, times_of
from polyscop.scop.stated.loops import stated_loop
from polyscop.scop.stated.order import Band, Timed, Tree, bands, loop_tree, schedule_tree, timed
from polyscop.scop.stated.stand_in import ELEMENT, StandIn
from polyscop.support.diagnostics import InputError, Location, expect

AnyModel = TypeVar("AnyModel", bound=Model)
_IN, _OUT, _SET, _PARAMETER = isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set, isl.dim_type.param
_MAX_TIME_DIMENSIONS = 64
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True, slots=True)
class _Use:
    """An access, before there is IR for it."""

    kind: AccessKind
    relation: isl.Map

    @property
    def array(self) -> str:
        return str(self.relation.get_tuple_name(_OUT))

    @property
    def text(self) -> str:
        """The element, as in `A[i - 1, j]`; or the array alone, if that takes several formulas."""
        elements = set(re.findall(rf"\] -> ({self.array}\[[^\]]*\])", relation_text(self.relation)))
        return elements.pop().removesuffix("[]") if len(elements) == 1 else f"{self.array}[...]"


def stated_model(
    kind: type[AnyModel],
    name: str,
    domain: Sets,
    reads: Maps,
    writes: Maps,
    may_writes: Maps,
    schedule: Maps | isl.Schedule | None,
    context: Sets,
) -> AnyModel:
    """The model, of the class `kind`, that `Scop.from_isl` describes."""
    expect(name, str, "name", "a string")
    with budget(limits.MAX_OPERATIONS, "reading a model"):
        pieces = sets_of(domain, "domain")
        declared = _parameters(pieces)
        accesses = {
            (subject, access): maps_of(given, subject, declared)
            for subject, access, given in (
                ("reads", AccessKind.READ, reads),
                ("writes", AccessKind.MUST_WRITE, writes),
                ("may_writes", AccessKind.MAY_WRITE, may_writes),
            )
        }
        times = [] if schedule is None else times_of(schedule, declared)
        known = sets_of(context, "context", declared)
        names = _parameters(
            [*pieces, *(each for found in accesses.values() for each in found), *times, *known]
        )
        space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=[], params=names).params()
        facts, domains = _context(known, space), _domains(pieces, space)
        tree = loop_tree(_timed(domains, times if schedule is not None else _only_order(domains)))
        return _assembled(kind, name or "model", tree, _uses(domains, accesses), facts)


def _at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"a model can have {limit} {things}, not {count}")


def _parameters(pieces: Sequence[isl.Set | isl.Map]) -> list[str]:
    names = list(dict.fromkeys(name for piece in pieces for name in piece.get_var_names(_PARAMETER)))
    _at_most(len(names), limits.MAX_PARAMETERS, "parameters")
    if not all(_IDENTIFIER.fullmatch(name or "") for name in names):
        raise InputError(
            f"each parameter needs a name of letters, digits and underscores, but they are {names}"
        )
    return names


def _context(pieces: Sequence[isl.Set], space: isl.Space) -> isl.Set:
    if wrong := [piece for piece in pieces if not piece.is_params()]:
        raise InputError(
            f"context must be about parameters alone, like '[n] -> {{ : n > 0 }}', not {wrong[0]}"
        )
    context = reduce(isl.Set.union, pieces or [isl.Set.universe(space)]).align_params(space)
    if context.is_empty():
        raise InputError("context holds for no value of the parameters")
    return context


def _domains(pieces: Sequence[isl.Set], space: isl.Space) -> dict[str, isl.Set]:
    """The instances of each statement, with a name for each dimension."""
    domains: dict[str, isl.Set] = {}
    for piece in (piece.align_params(space) for piece in pieces):
        if (
            piece.is_params()
            or piece.is_wrapping()
            or not _IDENTIFIER.fullmatch(piece.get_tuple_name() or "")
        ):
            raise InputError(f"domain has {piece}, but a statement is a name with indices, as in S[i, j]")
        name = piece.get_tuple_name()
        _at_most(piece.dim(_SET), limits.MAX_DEPTH, "loops around a statement")
        if name in domains and domains[name].dim(_SET) != piece.dim(_SET):
            raise InputError(
                f"domain has {name} with {domains[name].dim(_SET)} and {piece.dim(_SET)} indices"
            )
        if not piece.is_bounded():
            raise InputError(f"domain has {piece}, which is infinite\n  hint: bound each index on both sides")
        domains[name] = domains[name].union(piece) if name in domains else piece
    _at_most(len(domains), limits.MAX_STATEMENTS, "statements")
    if all(domain.is_empty() for domain in domains.values()):
        raise InputError("domain is empty")
    return {name: _with_names(domain) for name, domain in domains.items()}


def _with_names(domain: isl.Set) -> isl.Set:
    for position in range(domain.dim(_SET)):
        if not domain.has_dim_name(_SET, position):
            domain = domain.set_dim_name(_SET, position, f"i{position}")
    return domain


def _of_statement(relation: isl.Map, subject: str, domains: Mapping[str, isl.Set]) -> tuple[str, isl.Map]:
    """The statement that `relation` starts from, and `relation` with that statement's names."""
    name = relation.get_tuple_name(_IN)
    if name not in domains or relation.domain_is_wrapping() or relation.dim(_IN) != domains[name].dim(_SET):
        known = ", ".join(f"{n}[{', '.join(d.get_var_names(_SET))}]" for n, d in domains.items())
        raise InputError(f"{subject} has {relation}, but the statements are {known}")
    for position, index in enumerate(domains[name].get_var_names(_SET)):
        relation = relation.set_dim_name(_IN, position, index)
    return name, relation.align_params(domains[name].get_space())


def _uses(
    domains: Mapping[str, isl.Set], accesses: Mapping[tuple[str, AccessKind], Sequence[isl.Map]]
) -> dict[str, list[_Use]]:
    """The accesses of each statement, its reads first."""
    _at_most(sum(map(len, accesses.values())), limits.MAX_ACCESSES, "accesses")
    uses: dict[str, list[_Use]] = {name: [] for name in domains}
    ranks: dict[str, int] = {}
    for (subject, kind), relations in accesses.items():
        for name, relation in (_of_statement(relation, subject, domains) for relation in relations):
            array, rank = relation.get_tuple_name(_OUT), relation.dim(_OUT)
            if relation.range_is_wrapping() or not _IDENTIFIER.fullmatch(array or ""):
                raise InputError(f"{subject} has {relation}, but an element is written like A[i, j] or s[]")
            if ranks.setdefault(array, rank) != rank:
                raise InputError(
                    f"{subject} has {relation}, but {array} has {ranks[array]} subscripts elsewhere"
                )
            if not relation.intersect_domain(domains[name]).is_empty():
                uses[name].append(_Use(kind, relation))
    return uses


def _only_order(domains: Mapping[str, isl.Set]) -> list[isl.Map]:
    """The lexicographic order of a model's only statement."""
    if len(domains) > 1:
        raise InputError(
            "a model with several statements needs a schedule, such as '{ S[i] -> [i, 0]; T[i] -> [i, 1] }'"
        )
    return [isl.Set.universe(domain.get_space()).identity() for domain in domains.values()]


def _timed(domains: Mapping[str, isl.Set], times: Sequence[isl.Map]) -> list[Timed]:
    """The statements that run, with their times. Shorter vectors are padded with zeros."""
    times = [time.flatten_range().reset_tuple_id(_OUT) for time in times]
    length = max((time.dim(_OUT) for time in times), default=0)
    _at_most(length, _MAX_TIME_DIMENSIONS, "dimensions in its schedule")
    found = {n: isl.Map.empty(d.get_space().from_domain().add_dims(_OUT, length)) for n, d in domains.items()}
    for name, time in (_of_statement(time, "schedule", domains) for time in times):
        for position in range(time.dim(_OUT), length):
            time = time.add_dims(_OUT, 1).fix_val(_OUT, position, 0)
        found[name] = time.union(found[name])
    return [timed(domain, found[name]) for name, domain in domains.items() if not domain.is_empty()]


def _leaves(tree: Tree) -> list[Timed]:
    return [leaf for node in tree for leaf in (_leaves(node.body) if isinstance(node, Band) else [node])]


def _assembled(
    kind: type[AnyModel], name: str, tree: Tree, uses: Mapping[str, Sequence[_Use]], context: isl.Set
) -> AnyModel:
    leaves, paths = _leaves(tree), list(bands(tree))
    ranks = {use.array: use.relation.dim(_OUT) for leaf in leaves for use in uses[leaf.name]}
    code = StandIn(name, tree, context.get_var_names(_PARAMETER), list(ranks))
    arrays = {
        array: Array(array, array, Origin.EXPLICIT, code.arrays[array], ELEMENT, (None,) * rank)
        for array, rank in ranks.items()
    }
    statements = tuple(_statement(leaf, uses[leaf.name], arrays, paths, code) for leaf in leaves)
    unknown = scalar_evolution(code.function).unknown
    return kind(
        function=code.function,
        entry=code.region.entry,
        exit=code.region.exit,
        blocks=tuple(code.region.blocks),
        parameters=tuple(Parameter(n, n, Polynomial.of(unknown(v))) for n, v in code.parameters.items()),
        arrays=tuple(arrays.values()),
        statements=statements,
        schedule=schedule_tree(tree),
        context=context,
        assumptions=(),
        alias_groups=(),
        apart_by_type=(),
        invariant_loads=(),
        location=Location(name),
        loops=tuple(stated_loop(path, code) for path in paths),
        depth=max(map(len, paths), default=0),
        escaping=(),
        values=RegionValues(code.region),
        has_code=False,
    )


def _statement(
    leaf: Timed,
    uses: Sequence[_Use],
    arrays: Mapping[str, Array],
    paths: Sequence[tuple[Band, ...]],
    code: StandIn,
) -> Statement:
    reads, block, place = (
        sum(use.kind is AccessKind.READ for use in uses),
        code.blocks[leaf],
        Location(leaf.name),
    )
    accesses = tuple(
        MemoryAccess(use.kind, Origin.EXPLICIT, arrays[use.array], use.relation, place, value, text=use.text)
        for use, value in zip(uses, code.add_body(leaf, reads, len(uses) - reads), strict=True)
    )
    loops = tuple(code.loop(path[-1]) for path in paths if leaf in path[-1].times)
    return Statement(leaf.name, leaf.domain, loops, (block,), tuple(block.instructions[:-1]), accesses, place)
