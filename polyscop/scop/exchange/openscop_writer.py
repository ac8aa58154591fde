"""Write a model in OpenScop, the text format of Clan, Candl, Pluto and CLooG.

    READ
    2 6 2 1 0 1                     rows, columns; outputs, inputs, local dimensions, parameters
    0 -1  0  0  0  3                the array's number is 3
    0  0 -1  1  0 -1                its subscript is i - 1

Some of those tools expect what Clan writes, beyond the specification. So an equality has -1 for the output
that it defines, equalities come in the order of their outputs, and times alternate between places and loops.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import islpy as isl

from polyscop.polyhedra.helpers import by_statement, loosened, maps_in, of_one_length, union
from polyscop.scop.kinds import AccessKind
from polyscop.scop.model import Array, MemoryAccess, Model, Parameter, Statement
from polyscop.support.entry import entry_point

KINDS = {AccessKind.READ: "READ", AccessKind.MUST_WRITE: "WRITE", AccessKind.MAY_WRITE: "MAY_WRITE"}
NAME_COMMENT = (
    "polyscop statement"  # OpenScop has no names for statements, so a comment extension holds ours.
)
_TYPE = isl.dim_type
COLUMNS = (_TYPE.out, _TYPE.in_, _TYPE.div, _TYPE.param, _TYPE.cst)


@dataclass(frozen=True, slots=True)
class Body:
    """A statement as C, with the names that it has for the statement's dimensions."""

    iterators: tuple[str, ...]
    text: str


@entry_point
def to_openscop(scop: Model, tree: isl.Schedule, bodies: Mapping[str, Body]) -> str:
    """`scop` under the schedule `tree`, without the statements that `tree` lacks.

    `bodies` has the text of the statements that have none of their own, but were read with one.
    """
    times = _alternating(tree)
    statements = [statement for statement in scop.statements if statement.name in times]
    accesses = [access for statement in statements for access in statement.accesses]
    numbers = {array: number for number, array in enumerate(dict.fromkeys(a.array for a in accesses), 1)}
    relations = [_relations(statement, times[statement.name], numbers) for statement in statements]
    used = {name for own in relations for _, relation in own for name in _parameters_in(relation)}
    parameters = [parameter for parameter in scop.parameters if parameter.name in used]
    names = [parameter.name for parameter in parameters]
    lines = ["<OpenScop>", "", "# Language", "C" if scop.language == "c" else scop.language.capitalize(), ""]
    lines += _relation("CONTEXT", _context(scop, names), names)
    lines += [
        "# Parameters",
        *(["1", *_generic("strings", " ".join(_spellings(parameters)))] if names else ["0"]),
    ]
    lines += ["", "# Statements", str(len(statements))]
    for number, (statement, own) in enumerate(zip(statements, relations, strict=True), 1):
        lines += ["", f"# ===== Statement {number}", "# Relations", str(len(own)), ""]
        lines += [line for kind, relation in own for line in _relation(kind, relation, names)]
        lines += _extensions(statement, number, bodies.get(statement.name) or _body(scop, statement))
    listed = (f"{number} {array.name}" for array, number in numbers.items())
    lines += ["", "# ===== Extensions", *(_generic("arrays", str(len(numbers)), *listed) if numbers else ())]
    return "\n".join([*lines, "", "</OpenScop>", ""])


def _alternating(tree: isl.Schedule) -> dict[str, isl.Map]:
    """The times of each statement as [place, loop, place, ..., place]."""
    pieces: dict[str, list[isl.Map]] = {}
    for times in _times(tree.get_root(), isl.UnionMap.from_domain(tree.get_domain().universe()), count()):
        pieces.setdefault(times.get_tuple_name(_TYPE.in_), []).append(times)
    return {name: by_statement(of_one_length(union(own)))[name] for name, own in pieces.items()}


def _times(node: isl.ScheduleNode, outer: isl.UnionMap, places: Iterator[int]) -> Iterator[isl.Map]:
    """`outer` has the times so far of what is below `node`. `places` numbers the parts of its loop."""
    kind = node.get_type()
    if kind == isl.schedule_node_type.filter:
        outer = outer.intersect_domain(node.filter_get_filter())
    elif kind == isl.schedule_node_type.band:
        band = node.band_get_partial_schedule()
        for member in range(node.band_n_member()):
            loop = isl.UnionMap.from_union_pw_aff(band.get_at(member))
            outer, places = _placed(outer, next(places)).flat_range_product(loop), count()
    elif kind == isl.schedule_node_type.leaf:
        for times in sorted(maps_in(outer.intersect_domain(node.get_domain().universe())), key=str):
            yield from maps_in(_placed(union([times]), next(places)))
    for child in range(node.n_children()):
        yield from _times(node.get_child(child), outer, places)


def _placed(times: isl.UnionMap, place: int) -> isl.UnionMap:
    longer = (each.add_dims(_TYPE.out, 1) for each in maps_in(times))
    return union(each.fix_val(_TYPE.out, each.dim(_TYPE.out) - 1, place) for each in longer)


def _relations(
    statement: Statement, times: isl.Map, numbers: Mapping[Array, int]
) -> list[tuple[str, isl.Map]]:
    def numbered(access: MemoryAccess) -> isl.Map:
        relation = _plain(access.relation, statement.domain).insert_dims(_TYPE.out, 0, 1)
        return relation.fix_val(_TYPE.out, 0, numbers[access.array])

    return [
        ("DOMAIN", isl.Map.from_range(statement.domain)),
        ("SCATTERING", _plain(times, statement.domain)),
        *((KINDS[access.kind], numbered(access)) for access in statement.accesses),
    ]


def _plain(relation: isl.Map, domain: isl.Set) -> isl.Map:
    """`relation` without the constraints of `domain`. A plain formula stays, as a gist might respell it."""
    is_formula = relation.n_basic_map() == 1 and relation.domain().plain_is_universe()
    return relation if is_formula else relation.gist_domain(domain).coalesce()


def _context(scop: Model, names: Sequence[str]) -> isl.Map:
    """One convex piece, and none of the bounds of types, which would overflow in other tools."""
    context = loosened(scop.assumed_context)
    for position, name in reversed(list(enumerate(context.get_var_names(_TYPE.param)))):
        context = context if name in names else context.project_out(_TYPE.param, position, 1)
    return isl.Map.from_range(isl.Set.from_basic_set(context.remove_divs().simple_hull()).from_params())


def _parameters_in(relation: isl.Map) -> list[str]:
    return list(relation.drop_unused_params().get_var_names(_TYPE.param))


def _relation(kind: str, relation: isl.Map, parameters: Sequence[str]) -> list[str]:
    space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=[], params=list(parameters)).params()
    relation = relation.drop_unused_params().align_params(space)
    pieces = relation.get_basic_maps() or [isl.BasicMap.empty(relation.get_space())]
    lines = [kind, *([f"{len(pieces)}  # Pieces"] if len(pieces) > 1 else ())]
    for piece in pieces:
        sizes, rows = [piece.dim(each) for each in COLUMNS[:-1]], _rows(piece)
        width = max((len(str(number)) for row in rows for number in row), default=0) + 1
        lines.append(" ".join(map(str, (len(rows), sum(sizes) + 2, *sizes))))
        lines += ["".join(f"{number:{max(width, 4)}}" for number in row) for row in rows]
    return [*lines, ""]


def _rows(piece: isl.BasicMap) -> list[list[int]]:
    """The constraints, each after a 0 for an equality or a 1 for an inequality."""
    equalities = []
    for row in _numbers(piece.equalities_matrix(*COLUMNS)):
        defined = max((k for k in range(piece.dim(_TYPE.out)) if row[k]), default=len(row) - 1)
        equalities.append((defined, [-number for number in row] if row[defined] > 0 else row))
    inequalities = _numbers(piece.inequalities_matrix(*COLUMNS))
    return [[0, *row] for _, row in sorted(equalities)] + [[1, *row] for row in inequalities]


def _numbers(matrix: isl.Mat) -> list[list[int]]:
    return [
        [int(str(matrix.get_element_val(r, c))) for c in range(matrix.cols())] for r in range(matrix.rows())
    ]


def _body(scop: Model, statement: Statement) -> Body:
    """A statement with no text in its dimensions is written as a call, which nobody takes for its code."""
    names = [loop.name * (not loop.is_counted) for loop in map(scop.describe, statement.loops)]
    if not (statement.text and len(set(names)) == len(names) and all(map(str.isidentifier, names))):
        names = [name or f"i{k}" for k, name in enumerate(statement.domain.get_var_names(_TYPE.set))]
        return Body(tuple(names), f"{statement.name}({', '.join(names)});")
    return Body(tuple(names), f"{statement.text};")


def _spellings(parameters: Sequence[Parameter]) -> list[str]:
    """The source's names, which the bodies use, unless they are expressions or ambiguous."""
    names = [each.source_name if each.source_name.isidentifier() else each.name for each in parameters]
    return names if len(set(names)) == len(names) else [each.name for each in parameters]


def _extensions(statement: Statement, number: int, code: Body) -> list[str]:
    iterators = [" ".join(code.iterators)] if code.iterators else []
    body = _generic("body", str(len(code.iterators)), *iterators, code.text)
    if statement.name == f"S{number}":
        return ["# Extensions", "1", *body]
    return ["# Extensions", "2", *body, *_generic("comment", f"{NAME_COMMENT} {statement.name}")]


def _generic(tag: str, *lines: str) -> list[str]:
    return [f"<{tag}>", *lines, f"</{tag}>"]
