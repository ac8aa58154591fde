"""Markers, arrows and shaded groups on a grid of one to three dimensions.

A place lists its coordinates outermost first; the last one runs from left to right.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, Polygon
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d import art3d, proj3d

from polyscop.plot.style import (
    FONT_SIZE,
    POINTS_PER_INCH,
    Canvas,
    Style,
    axes_on,
    finish,
    line_key,
    printable,
    size_in_points,
)

Place = tuple[float, ...]

_MOST_INCHES = 8.0
_MOST_TICKS = 16
_SOLID_INCHES = (5.4, 6.8)
_MARGIN = 0.3  # Around a shaded group, in steps of the grid.


class Lattice:
    """`places` are all that will be drawn, `ticks` the values on each axis, `pitch` the inches of a step."""

    def __init__(
        self,
        canvas: Canvas,
        labels: Sequence[str],
        places: Collection[Place],
        ticks: Sequence[Collection[int]],
        pitch: float = 0.55,
    ) -> None:
        self.rank, self.keys = len(labels), list[Artist]()
        columns = [sorted(set(column)) for column in zip(*map(self._xyz, places), strict=True)]
        self.steps = [min((b - a for a, b in pairwise(column)), default=1) for column in columns]
        cells = [(c[-1] - c[0]) / step + 1.4 for c, step in zip(columns, self.steps, strict=True)]
        width, height = (min(_MOST_INCHES, pitch * count) for count in cells[:2])
        inches = _SOLID_INCHES if self.rank == 3 else (max(width, 4) + 0.7, max(height, 1.2) + 1.7)
        self.ax = axes_on(canvas, inches, solid=self.rank == 3)
        if self.rank == 3:
            self.spacing = min(size_in_points(self.ax)) / (cells[2] * math.sqrt(cells[0] * cells[1]))
            self.ax.view_init(elev=12, azim=-68)
            self.ax.set_box_aspect((1, 1, 1.15), zoom=0.92)
            self.ax.computed_zorder = False
        else:
            room = (
                size_in_points(self.ax)
                if isinstance(canvas, Axes)
                else np.array([width, height]) * POINTS_PER_INCH
            )
            self.spacing = min(np.divide(room, cells)[: self.rank])  # Between neighbours, in points.
            self.ax.spines[["top", "right", *["left"] * (self.rank == 1)]].set_visible(False)
            self.ax.set(yticks=[], ylim=(-1, 1))
        for name, label, values, column, step in zip("xyz", labels[::-1], ticks[::-1], columns, self.steps):  # noqa: B905
            self._label(getattr(self.ax, f"{name}axis"), label, values)
            margin = step * (0.2 if self.rank == 3 else 0.7)
            self.ax.set(**{f"{name}lim": (column[0] - margin, column[-1] + margin)})

    def _xyz(self, place: Place) -> Place:
        return (place[0], 0) if self.rank == 1 else place[::-1]

    def _label(self, axis: Any, label: str, values: Collection[int]) -> None:
        axis.set_label_text(printable(label), parse_math=False)
        if self.rank == 2 and axis is self.ax.yaxis and len(label) <= 3:
            axis.label.set(rotation=0, horizontalalignment="right", verticalalignment="center")
        if len(values) <= _MOST_TICKS and max(len(str(value)) for value in values) <= 3:
            axis.set_ticks(sorted(values))
        else:
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        if self.rank == 3:
            axis.set_pane_color("none")
            axis.gridlines.set_alpha(0.3)

    def markers(self, places: Iterable[Place], label: str, size: float, **style: Any) -> None:
        if coordinates := list(zip(*map(self._xyz, places), strict=True)):
            style = {"linestyle": "none", "zorder": 4, **style}
            self.ax.plot(*coordinates, markersize=size, label=label, **style)
            self.keys.append(Line2D([], [], markersize=min(max(size, 5), 9), label=label, **style))

    def text(self, place: Place, text: str, **style: Any) -> None:
        style = {"ha": "center", "va": "center_baseline", "size": FONT_SIZE - 2, "zorder": 5, **style}
        self.ax.text(*self._xyz(place), text, **style)

    def paths(self, paths: Iterable[Sequence[Place]], label: str) -> None:
        style: Style = {"color": "0.45", "linewidth": 0.7}
        for places in paths:
            self.ax.plot(*zip(*map(self._xyz, places), strict=True), zorder=2, label=label, **style)
        self.keys.append(line_key(label, style))

    def arrows(
        self, pairs: Collection[tuple[Place, Place]], label: str, style: Style, bend: float, gap: float
    ) -> None:
        """`gap` is the size of the markers. A straight arrow bends after all if it would cross one."""
        kind: Any = _SolidArrow if self.rank == 3 else FancyArrowPatch
        for ends in pairs:
            start, end = map(self._xyz, ends)
            steps = [round((b - a) / step) for a, b, step in zip(start, end, self.steps, strict=True)]
            length = max(1, math.hypot(*steps))
            curve = bend or 0.16 * (math.gcd(*steps) > 1)
            options = {
                "arrowstyle": "-|>",
                "mutation_scale": min(9, self.spacing / 3 + 3),
                "shrinkA": gap / 2 + 1,
                "shrinkB": gap / 2 + 1,
                "connectionstyle": f"arc3,rad={curve / math.sqrt(length)}",
                "zorder": 3,
                "label": label,
                **style,
            }
            arrow = kind(start, end, **options)
            arrow.set_in_layout(False)
            self.ax.add_artist(arrow)
        self.keys += [line_key(label, style)] if pairs else []

    def shade(self, groups: Collection[Collection[Place]], label: str) -> None:
        """Enclose each group; in three dimensions, each of its layers."""
        style: Style = {"facecolor": "#0000000F", "edgecolor": "0.45", "linewidth": 0.8, "label": label}
        angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)]) * self.steps[:2] * _MARGIN
        for group in groups:
            for layer, places in groupby(sorted(group), lambda place: place[:-2]):
                corners = np.array(_hull([self._xyz(place)[:2] for place in places]))
                outline = _hull([tuple(point) for point in (corners[:, None] + circle).reshape(-1, 2)])
                patch = self.ax.add_patch(Polygon(outline, zorder=1, **style))
                if layer:
                    art3d.pathpatch_2d_to_3d(patch, z=layer[0])
        self.keys += [Patch(**style)] if groups else []

    def finish(self, title: str) -> Axes:
        return finish(self.ax, title, self.keys, gap=1.5 if self.rank == 3 else 4.2)


class _SolidArrow(FancyArrowPatch):
    """An arrow between places in space, whose head always faces the viewer."""

    def __init__(self, start: Place, end: Place, **options: Any) -> None:
        super().__init__((0, 0), (0, 0), **options)
        self.ends = np.transpose([start, end])

    def do_3d_projection(self) -> float:
        x, y, depth = proj3d.proj_transform(*self.ends, self.axes.M)  # type: ignore[union-attr]
        self.set_positions((x[0], y[0]), (x[1], y[1]))
        return min(depth)


def _hull(points: list[Place]) -> list[Place]:
    """The corners of the convex hull in the plane, by Andrew's monotone chain."""

    def half(ordered: list[Place]) -> list[Place]:
        chain: list[Place] = []
        for x, y in ordered:
            while len(chain) > 1:
                (ax, ay), (bx, by) = chain[-2:]
                if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                    break
                chain.pop()
            chain.append((x, y))
        return chain[:-1]

    ordered = sorted(set(points))
    return half(ordered) + half(ordered[::-1]) or ordered
