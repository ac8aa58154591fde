"""A model in the terms of its source, as on a blackboard; and single statements and accesses of any level.

S2, line 5:  rest -= u[i][k] * x[k][c]
  domain  [n, m] -> { S2[c, i, k] : 0 <= c < m and 0 <= i < k < n }
  order   [c, -i, 1, k]
  reads   { S2[c, i, k] -> rest[] }   { S2[c, i, k] -> u[i, k] }   { S2[c, i, k] -> x[k, c] }
  writes  { S2[c, i, k] -> rest[] }
"""

import re
from collections.abc import Iterator

import islpy as isl

from polyscop.ir.debuginfo import source_name
from polyscop.polyhedra.helpers import by_statement, function_text, sets_in
from polyscop.polyhedra.writing import WIDTH, filled, named, relation_text, wrapped
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.scop.model import Array, MemoryAccess, Model, Statement
from polyscop.support.diagnostics import Location
from polyscop.support.entry import entry_point


def is_as_written(scop: Model) -> bool:
    """Whether the model's statements, dimensions and arrays have the user's names."""
    return scop.level == "source" or not scop.has_code


def verb(access: MemoryAccess) -> str:
    """What a statement does by this access: "reads", "writes", "may read" or "may write"."""
    if access.is_write:
        return "writes" if access.kind is AccessKind.MUST_WRITE else "may write"
    return "reads" if access.exact and not access.conditional else "may read"


def declaration(array: Array) -> str:
    """The array's name with its sizes, of which the unknown ones are `*`."""
    return array.name + "".join(f"[{'*' if size is None else function_text(size)}]" for size in array.shape)


@entry_point
def model_text(scop: Model) -> str:
    times, lengths = by_statement(scop.schedule.get_map()), _lengths_of_times(scop.schedule)
    blocks = [_facts(scop)]
    for statement in scop.statements:
        blocks.append(
            _statement(statement, _order(statement, times[statement.name], lengths[statement.name]))
        )
    return "\n\n".join("\n".join(lines) for lines in blocks)


@entry_point
def statement_text(statement: Statement) -> str:
    return "\n".join(_statement(statement, ""))


@entry_point
def access_text(access: MemoryAccess) -> str:
    origin = f" ({access.origin.name})" * (not access.text and access.origin is not Origin.EXPLICIT)
    head = _placed(f"{verb(access)} {access.text or access.array.source_name}{origin}", access.location)
    lines = wrapped(f"{head}:  ", relation_text(access.relation))
    return "\n".join(lines + [f"  approximate: {reason.message}" for reason in [access.reason] if reason])


def heading(scop: Model) -> str:
    return f"{source_name(scop.function)}, at {scop.location}" if scop.has_code else scop.function.name


def _placed(name: str, location: Location) -> str:
    return f"{name}, line {location.line}" if location.line else name


def _facts(scop: Model) -> Iterator[str]:
    yield f"SCoP in {heading(scop)}"
    parameters = [
        p.name + f" = {p.source_name}" * (p.source_name not in ("", p.name)) for p in scop.parameters
    ]
    for label, names in (
        ("parameters", parameters),
        ("arrays", [declaration(array) for array in scop.arrays if array.shape]),
        ("scalars", [array.name for array in scop.arrays if not array.shape]),
        ("fixed", list(dict.fromkeys(load.access.text for load in scop.invariant_loads if load.access.text))),
    ):
        yield from filled(f"  {label:12}", [f"{name}," for name in names[:-1]] + names[-1:])
    if not scop.has_code and not scop.context.plain_is_universe():
        yield from wrapped(f"  {'context':12}", relation_text(scop.context))
    for label, sentences in (
        ("assumes", [each.description for each in scop.assumptions]),
        ("note", scop.notes),
    ):
        for number, sentence in enumerate(dict.fromkeys(sentences)):
            yield from filled(f"  {'' if number else label:12}", sentence.split())


def _statement(statement: Statement, order: str) -> Iterator[str]:
    yield _placed(statement.name, statement.location) + (f":  {statement.text}" if statement.text else "")
    groups: dict[str, list[str]] = {"reads": [], "may read": [], "writes": [], "may write": []}
    for access in statement.accesses:
        groups[verb(access)].append(relation_text(named(access.relation, statement.domain)))
    width = max(len(label) for label in ("domain", *(label for label in groups if groups[label]))) + 2
    yield from wrapped(f"  {'domain':{width}}", relation_text(statement.domain))
    yield from wrapped(f"  {'order':{width}}", order) if order else ()
    for label, texts in groups.items():
        if any(len(text) + width + 2 > WIDTH for text in texts):
            yield from (
                line
                for k, text in enumerate(texts)
                for line in wrapped(f"  {'' if k else label:{width}}", text)
            )
        else:
            yield from filled(f"  {label:{width}}", texts, "   ")
    for message in dict.fromkeys(access.reason.message for access in statement.accesses if access.reason):
        yield from filled(f"  {'note':{width}}", message.split())


def _order(statement: Statement, times: isl.Map, length: int) -> str:
    """The statement's time as a vector, or as a relation if it has no single formula."""
    times = named(
        times.project_out(isl.dim_type.out, length, times.dim(isl.dim_type.out) - length), statement.domain
    )
    text = relation_text(times)
    vector = re.fullmatch(r"[^{]*\{ \w+\[[\w', ]*\] -> (\[[^\]]*\]) \}", text)
    return vector[1] if vector else text


def _lengths_of_times(tree: isl.Schedule) -> dict[str, int]:
    """How many coordinates of each statement's time are more than padding."""
    lengths: dict[str, int] = {}
    pending = [(tree.get_root(), 0)]
    for node, length in pending:
        if node.get_type() == isl.schedule_node_type.leaf:
            lengths |= {each.get_tuple_name(): length for each in sets_in(node.get_universe_domain())}
        length += (
            node.band_n_member() if node.get_type() == isl.schedule_node_type.band else node.n_children() > 1
        )
        pending += [(node.child(position), length) for position in range(node.n_children())]
    return lengths
