"""The dependences between statements, and a function's control flow with its SCoPs."""

from collections.abc import Sequence
from textwrap import wrap

from matplotlib.axes import Axes

from polyscop.analysis.dominators import dominators
from polyscop.ir import Block, Branch, Function
from polyscop.ir.debuginfo import block_location, source_name
from polyscop.plot.iterations import scop_of
from polyscop.plot.ladder import MOST_LETTERS, Edge, Ladder
from polyscop.plot.style import BLUE, KINDS, ORANGE, Canvas, Style
from polyscop.program import Program
from polyscop.schedule import Schedule
from polyscop.scop import Scop
from polyscop.scop.dependences.edges import Dependence
from polyscop.scop.model import Statement
from polyscop.scop.printing.statement_text import statement_lines
from polyscop.support.diagnostics import PolyscopError

_MOST_SINGLE_EDGES = 60
_BRANCH: Style = {"color": "0.15", "linewidth": 1}
_BACK_EDGE: Style = {**_BRANCH, "linestyle": (0, (4, 2))}


def dependence_graph(scop: Scop | Schedule, *, all: bool = False, ax: Canvas = None) -> Axes:
    """The statements in program order, with an edge for each dependence; `?` marks an inexact one.

    Private scalars and reductions get a line below the graph, and edges only with `all`.
    """
    scop = scop_of(scop)
    if not scop.statements:
        raise PolyscopError("there is nothing to draw: the SCoP has no statement")
    found = scop.dependences()
    nodes = [_statement_node(scop, statement) for statement in scop.statements]
    edges = _edges(scop, found.per_access if all else found.essential)
    ladder = Ladder(ax, nodes, edges, [summary.sentence for summary in found.summaries])
    return ladder.finish(f"{source_name(scop.function)}: dependences between statements")


def _edges(scop: Scop, dependences: Sequence[Dependence]) -> list[Edge]:
    """If there are many, those of one kind and pair of statements share an edge."""
    is_crowded = len(dependences) > _MOST_SINGLE_EDGES
    groups: dict[object, list[Dependence]] = {}
    for each in dependences:
        groups.setdefault((each.source, each.sink, each.kind) if is_crowded else each, []).append(each)
    return [
        Edge(
            scop.statements.index(first.source),
            scop.statements.index(first.sink),
            first.kind,
            KINDS[first.kind],
            _edge_label([first, *rest]) if rest else _own_label(first),
        )
        for first, *rest in groups.values()
    ]


def _own_label(dependence: Dependence) -> str:
    """`A[i][j] → A[i-1][j] by i (1,0)`"""
    first, second, vector = (
        t.replace(" ", "") for t in (*dependence.references, dependence.course.partition(" ")[2])
    )
    carrier = f"by {dependence.carrier.name}" if dependence.carrier else ""
    ends = " → ".join(dict.fromkeys((first, second))) + "?" * (not dependence.exact)
    return " ".join(filter(None, (ends, carrier, vector)))


def _statement_node(scop: Scop, statement: Statement) -> list[str]:
    """Its name and its code, or at the IR level the last assignment of that."""
    if statement.text:
        return [statement.name, *wrap(statement.text, MOST_LETTERS, max_lines=3, placeholder=" …")]
    code = [line.strip() for line in statement_lines(scop, statement) if line.endswith(";")]
    return [statement.name, *("… " * (len(code) > 1) + line for line in code[-1:])]


def _edge_label(dependences: Sequence[Dependence]) -> str:
    vectors: dict[str, dict[str, None]] = {}
    for each in dependences:
        name = each.arrays[0].source_name + "?" * (not each.exact)
        vectors.setdefault(name, {})[each.vector.replace(" ", "")] = None
    return "; ".join(" ".join([name, *own]).strip() for name, own in vectors.items())


def cfg(subject: Program | Scop, function: str | None = None, *, ax: Canvas = None) -> Axes:
    """A function's blocks, with its SCoPs and their subregions shaded; or those of one SCoP's function."""
    if isinstance(subject, Program):
        chosen = subject.select(function)
        if len(chosen) != 1:
            raise PolyscopError(f"name one function to draw, of: {', '.join(f.name for f in chosen[:20])}")
        return _control_flow(chosen[0], subject.scops(chosen[0].name), ax)
    scop = scop_of(subject)
    scop.require_code("draw")
    return _control_flow(scop.function, [scop], ax)


def _control_flow(function: Function, scops: Sequence[Scop], canvas: Canvas) -> Axes:
    rows = {block: row for row, block in enumerate(function.blocks)}
    edges = [_branch(rows, block, target) for block in rows for target in block.successors]
    ladder = Ladder(canvas, [[_block_node(block)] for block in rows], edges)
    for scop in scops:
        ladder.shade(
            [rows[block] for block in scop.blocks], "SCoP", 0.55, facecolor="#D6EAF8", edgecolor=BLUE
        )
        for statement in (statement for statement in scop.statements if statement.exit):
            blocks = [rows[block] for block in statement.blocks]
            ladder.shade(blocks, "subregion", 0.3, facecolor="#FBE3D0", edgecolor=ORANGE, hatch="////")
    return ladder.finish(f"{source_name(function)}: control flow")


def _block_node(block: Block) -> str:
    line = block_location(block).line
    return f"%{block.label}" + f" (line {line})" * bool(line)


def _branch(rows: dict[Block, int], block: Block, target: Block) -> Edge:
    is_back = dominators(block.function).dominates(target, block)
    is_test = isinstance(block.terminator, Branch) and len(block.successors) == 2
    label = ("true", "false")[block.successors.index(target)] if is_test else ""
    kind, style = ("back edge", _BACK_EDGE) if is_back else ("branch", _BRANCH)
    return Edge(rows[block], rows[target], kind, style, label, rows[target] == rows[block] + 1)
