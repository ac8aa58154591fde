"""A graph whose nodes have a natural order, as a column of boxes with the edges running beside it.

           +--------+
    .----> | header | --.       Edges that lead down are on the right, the others on the left.
    |      +--------+   |       Each end of an edge has a line of its own at its box, and each edge a
    '----- |  body  |   |       lane that is free along its length, so that nothing can overlap.
           +--------+   |
           |  exit  | <-'

Distances are in lines of text, downwards.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from textwrap import wrap

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Patch, Rectangle

from polyscop.plot.style import (
    FONT_SIZE,
    POINTS_PER_INCH,
    Canvas,
    Style,
    TooLargeToDraw,
    axes_on,
    finish,
    line_key,
    printable,
    size_in_points,
)

MAX_NODES, MAX_EDGES = 100, 250

_LINE = 1.35  # The height of a line of text, in font sizes.
_LETTER = 0.63 / _LINE  # The width of a letter, in lines.
_GAP = 1.3  # Between boxes.
_LANE = 0.7
MOST_LETTERS, _MOST_IN_LABEL = 48, 72
_LEFT, _RIGHT = -1, 1


@dataclass(frozen=True, slots=True, eq=False)
class Edge:
    source: int
    target: int
    kind: str  # Its entry in the legend.
    style: Style
    label: str = ""
    is_direct: bool = False  # Whether to go straight down, to the next box.

    @property
    def side(self) -> int:
        return _RIGHT if self.target > self.source else _LEFT


class Ladder:
    def __init__(
        self, canvas: Canvas, nodes: Sequence[Sequence[str]], edges: Sequence[Edge], notes: Sequence[str] = ()
    ) -> None:
        """Each node is some lines of text. The `notes` go below the graph."""
        if len(nodes) > MAX_NODES or len(edges) > MAX_EDGES:
            raise TooLargeToDraw(
                f"a graph of {len(nodes)} nodes and {len(edges)} edges is too large to draw; "
                f"the limits are {MAX_NODES} and {MAX_EDGES}"
            )
        self.nodes = [[_shortened(line) for line in node] for node in nodes]
        self.half = max(len(line) for node in self.nodes for line in node) * _LETTER / 2 + 0.8
        beside = [edge for edge in edges if not edge.is_direct]
        self.tops, self.bottoms, self.ends = self._stack(beside)
        self.lanes = self._lanes(beside)
        left, right = (f([*self.lanes.values(), s * (self.half + 1)]) + s for f, s in ((min, -1), (max, 1)))
        below = [line for note in notes for line in wrap(printable(note), 2 * MOST_LETTERS)]
        spare = max(0, max(map(len, below), default=0) * _LETTER - (right - left)) / 2
        left, right = left - spare, right + spare
        size = (right - left, self.bottoms[-1] + 2 + len(below) + bool(below) / 2)
        width, height = (lines * _LINE * FONT_SIZE / POINTS_PER_INCH for lines in size)
        self.ax = axes_on(canvas, (max(width, 4) + 0.1, height + 0.9))
        self.ax.set(xlim=(left, right), ylim=(size[1] - 1, -1))
        self.ax.set_axis_off()
        self.font: Style = {"family": "monospace", "size": FONT_SIZE, "parse_math": False, "zorder": 4}
        if isinstance(canvas, Axes):
            room = zip(size_in_points(self.ax), size, strict=True)
            self.font["size"] = min(FONT_SIZE, *(points / lines / _LINE for points, lines in room))
        self.keys: dict[str, Artist] = {}
        for index in range(len(nodes)):
            self._draw_node(index)
        for edge in edges:
            self._draw_edge(edge)
        for number, line in enumerate(below):
            self.ax.text(
                (left + right) / 2,
                self.bottoms[-1] + 1.5 + number,
                line,
                ha="center",
                va="center",
                **self.font,
            )

    def _stack(self, edges: Sequence[Edge]) -> tuple[list[float], list[float], dict[Edge, list[float]]]:
        """The top and bottom of each box, and the heights at which each edge leaves and arrives."""
        tops, bottoms, ends = [], [-_GAP], {edge: [0.0, 0.0] for edge in edges}
        for index, node in enumerate(self.nodes):
            ports: dict[int, list[tuple[bool, int, int, int]]] = {_LEFT: [], _RIGHT: []}
            for number, edge in enumerate(edges):  # Sorted so that edges nest rather than cross.
                for end, (own, other) in enumerate([(edge.source, edge.target), (edge.target, edge.source)]):
                    if own == index:
                        ports[edge.side].append((other > index, -other, number, 1 - end))
            tops.append(bottoms[-1] + _GAP)
            height = max(len(node), *map(len, ports.values())) + 0.6
            bottoms.append(tops[-1] + height)
            for side in ports.values():
                for line, (*_, number, is_source) in enumerate(sorted(side)):
                    ends[edges[number]][1 - is_source] = tops[-1] + (height - len(side) + 1) / 2 + line
        return tops, bottoms[1:], ends

    def _lanes(self, edges: Sequence[Edge]) -> dict[Edge, float]:
        """Short edges run nearest to the boxes, but beyond all labels."""
        lanes = {}
        for side in (_LEFT, _RIGHT):
            own = [edge for edge in edges if edge.side == side]
            start = (
                self.half
                + 2.1
                + max((len(_shortened(e.label, _MOST_IN_LABEL)) for e in own), default=0) * _LETTER
            )
            taken: list[tuple[float, float, int]] = []
            for edge in sorted(own, key=lambda edge: abs(self.ends[edge][0] - self.ends[edge][1])):
                top, bottom = sorted(self.ends[edge])
                lane = 1 + max((lane for a, b, lane in taken if a <= bottom and top <= b), default=-1)
                taken.append((top, bottom, lane))
                lanes[edge] = side * (start + lane * _LANE)
        return lanes

    def _box(self, first: int, last: int, margin: float, **style: object) -> None:
        corner = (-self.half - 2 * margin, self.tops[first] - margin)
        height = self.bottoms[last] - self.tops[first] + 2 * margin
        self.ax.add_patch(Rectangle(corner, -2 * corner[0], height, **style))  # type: ignore[arg-type]

    def _draw_node(self, index: int) -> None:
        self._box(index, index, 0, facecolor="white", edgecolor="0.15", linewidth=0.8, zorder=2)
        middle, text = (self.tops[index] + self.bottoms[index]) / 2, "\n".join(self.nodes[index])
        self.ax.text(0, middle, text, ha="center", va="center", **self.font)

    def _draw_edge(self, edge: Edge) -> None:
        if edge.is_direct:
            corners = [(0.0, self.bottoms[edge.source]), (0.0, self.tops[edge.target])]
        else:
            (leaves, arrives), wall, lane = self.ends[edge], edge.side * self.half, self.lanes[edge]
            corners = [(wall, leaves), (lane, leaves), (lane, arrives), (wall, arrives)]
            if edge.label:
                place = (wall + edge.side * 1.4, leaves, _shortened(edge.label, _MOST_IN_LABEL))
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
                align = "left" if edge.side == _RIGHT else "right"
                self.ax.text(*place, ha=align, va="center", bbox=backing, **self.font)
        self.ax.plot(*zip(*corners, strict=True), label=edge.kind, zorder=3, **edge.style)
        head: Style = {"arrowstyle": "-|>", "mutation_scale": 12, "shrinkB": 0, "linewidth": 0, "zorder": 3}
        self.ax.add_artist(FancyArrowPatch(*corners[-2:], color=edge.style["color"], **head))
        self.keys.setdefault(edge.kind, line_key(edge.kind, edge.style))

    def shade(self, nodes: Collection[int], label: str, margin: float, **style: object) -> None:
        """Draw a backdrop behind each run of consecutive nodes."""
        for _, pairs in groupby(enumerate(sorted(nodes)), lambda pair: pair[1] - pair[0]):
            run = [node for _, node in pairs]
            self._box(run[0], run[-1], margin, label=label, zorder=1 - margin, **style)
        self.keys.setdefault(label, Patch(label=label, **style))  # type: ignore[arg-type]

    def finish(self, title: str) -> Axes:
        return finish(self.ax, title, list(self.keys.values()), gap=0.2)


def _shortened(text: str, most: int = MOST_LETTERS) -> str:
    return printable(text if len(text) <= most else text[: most - 1] + "…")
