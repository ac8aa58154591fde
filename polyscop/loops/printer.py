"""The loop IR as text, for people to read.

    for c.0 in 0 .. floordiv(n - 1, 4):  # strips
        MemRef_c.held[point.0] <- MemRef_c[4*c.0 + point.0]  for point.0 < 4
        for c.1 in 0 .. m - 1:
            Stmt_body(4*c.0 + point.0, c.1): MemRef_c.held[point.0] <- ...  for point.0 < 4

Bounds are inclusive. A run lists what it writes, then what it reads. `?` marks a write that may not happen,
and `[*]` an element that the model does not know, whose address is computed as in the source.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields

from polyscop.analysis.scev import Polynomial
from polyscop.loops.ir import ForLoop, Hints, Home, If, Node, Nodes, Point, Reference, Run, Tile
from polyscop.loops.routine import Routine
from polyscop.schedule.marks import mark_name


def routine_text(routine: Routine) -> str:
    """The run-time tests, the storage that the new code adds, and the loops."""
    lines = [f"require {_tests([test])}" for test in routine.assumptions if test.interval[0] < 0]
    scans = (scan for extent in routine.extents if extent.measurement for scan in extent.measurement.scans)
    lines += [f"find the least and greatest index in {scan.table.storage.name}" for scan in scans]
    lines += [
        f"require {one.storage.name} apart from {other.storage.name}" for one, other in routine.disjoint
    ]
    if routine.rows:
        lines.append(f"require rows apart in {', '.join(e.storage.name for e, _ in routine.rows.extents)}")
    for storage in routine.all_storages:
        if storage.home is not Home.PROGRAM:
            sizes = f"[{_listed(storage.shape)}]" if storage.shape else ""
            lines.append(f"{storage.home.name.lower()} {storage.element_type} {storage.name}{sizes}")
    return "\n".join([*dict.fromkeys(lines), nodes_text(routine.nodes)])


def nodes_text(nodes: Nodes) -> str:
    return "\n".join(_lines(nodes, ""))


def _lines(nodes: Nodes, indent: str) -> Iterator[str]:
    for node in nodes:
        yield indent + _header(node)
        if not isinstance(node, Run):
            yield from _lines(node.body, indent + "    ") if node.body else [indent + "    pass"]
        if isinstance(node, If) and node.otherwise:
            yield indent + "else:"
            yield from _lines(node.otherwise, indent + "    ")


def _header(node: Node) -> str:
    if isinstance(node, Run):
        return _run(node)
    if isinstance(node, If):
        return f"if {_tests(node.tests)}:"
    if isinstance(node, ForLoop):
        step = f" by {node.stride or node.step}" if node.stride or node.step != 1 else ""
        step += f" on {node.team.workers} threads in {node.team.chunks} chunks" if node.team else ""
        return f"for {node.variable} in {node.lower} .. {node.upper}{step}:{_hints(node.hints)}"
    if isinstance(node, Tile):
        return f"tile {', '.join(map(_point, node.points))}:"
    return f"{mark_name(node.directive)}:"


def _run(run: Run) -> str:
    writes = ", ".join(_reference(reference) for reference in run.references if reference.writes)
    reads = ", ".join(_reference(reference) for reference in run.references if not reference.writes)
    text = f"{writes} <- {reads or ('()' if run.recipe else '0')}"
    if run.recipe:
        text = f"{run.recipe.statement.name}({_listed(run.iteration)}): {text}"
    text += f"  for {', '.join(map(_point, run.points))}" if run.points else ""
    text += f"  where {_tests(run.mask)}" if run.mask else ""
    return text + ("  if changed" if run.only_changes else "")


def _reference(reference: Reference) -> str:
    subscripts = "*" if reference.subscripts is None else _listed(reference.subscripts)
    doubt = "?" if reference.writes and not reference.is_certain else ""
    return reference.storage.name + (f"[{subscripts}]" if subscripts else "") + doubt


def _point(point: Point) -> str:
    return f"{point.variable} < {point.count}" + (f" in vectors of {point.lanes}" if point.lanes > 1 else "")


def _tests(tests: Iterable[Polynomial]) -> str:
    """`a - b >= 0` is printed as `b <= a`."""
    positive = [(test, Polynomial(term for term in test.terms.items() if term[1] > 0)) for test in tests]
    return " and ".join(f"{greater - test} <= {greater}" for test, greater in positive)


def _hints(hints: Hints) -> str:
    values = ((field.name, getattr(hints, field.name), field.default) for field in fields(hints))
    words = [
        name if value is True else f"{name}={value}"
        for name, value, default in values
        if value != default and name != "tiles"
    ]
    return "  # " + ", ".join(words) if words else ""


def _listed(polynomials: Iterable[Polynomial]) -> str:
    return ", ".join(map(str, polynomials))
