"""What all pictures share. Whatever differs in colour differs in shape or dashes too."""

import textwrap
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from polyscop.support.diagnostics import PolyscopError

Canvas: TypeAlias = Axes | Figure | None  # A Figure is given Axes, and the size that the picture needs.
Style: TypeAlias = dict[str, Any]

BLUE, ORANGE, GREEN, YELLOW, SKY = "#0072B2", "#D55E00", "#009E73", "#F0E442", "#56B4E9"  # Okabe and Ito's.
KINDS: dict[str, Style] = {
    "RAW": {"color": BLUE, "linestyle": "solid", "linewidth": 1.1},
    "WAR": {"color": ORANGE, "linestyle": (0, (4, 2)), "linewidth": 1.1},
    "WAW": {"color": GREEN, "linestyle": (0, (1, 1.5)), "linewidth": 1.4},
}
FONT_SIZE = 9
POINTS_PER_INCH = 72


class TooLargeToDraw(PolyscopError):
    """A picture would have more in it than anyone could read."""


def axes_on(canvas: Canvas, inches: tuple[float, float], solid: bool = False) -> Any:
    """The given Axes, or new ones in a figure of this size. `solid` asks for three dimensions."""
    if isinstance(canvas, Axes):
        if (canvas.name == "3d") != solid:
            kind = 'Axes with projection="3d"' if solid else "2-D Axes"
            raise PolyscopError(f"this picture needs {kind}; or pass a Figure, or nothing")
        return canvas
    if not isinstance(canvas, Figure | None):
        raise PolyscopError(f"ax must be matplotlib Axes or a Figure, not a {type(canvas).__name__}")
    figure = canvas or pyplot.figure()
    figure.set_size_inches(inches)
    figure.set_layout_engine("constrained")
    return figure.add_subplot(projection="3d" if solid else None)


def size_in_points(ax: Axes) -> tuple[float, float]:
    box, scale = ax.get_window_extent(), POINTS_PER_INCH / ax.figure.dpi
    return box.width * scale, box.height * scale


def printable(text: str) -> str:
    """A name in IR need not be UTF-8, but matplotlib's text must."""
    return text.encode(errors="replace").decode()


def line_key(label: str, style: Style) -> Line2D:
    """A line for the legend."""
    return Line2D([], [], label=label, **style)


def finish(ax: Axes, title: str, keys: Sequence[Artist], gap: float) -> Axes:
    """Add the title, and the legend `gap` lines below the Axes. A `$` in either stays a `$`."""
    letters = max(40, int(size_in_points(ax)[0] / (0.5 * FONT_SIZE)))
    lines = [line for paragraph in printable(title).split("\n") for line in textwrap.wrap(paragraph, letters)]
    ax.set_title("\n".join(lines), fontsize=FONT_SIZE + 1, parse_math=False)
    if keys:
        legend = ax.legend(
            handles=keys,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=gap,
            ncols=_columns([len(str(key.get_label())) + 7 for key in keys], letters),
            columnspacing=1.2,
            fontsize=FONT_SIZE,
            frameon=False,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def _columns(widths: list[int], room: int) -> int:
    """The most columns that fit, when they are filled one after the other."""
    counts = range(len(widths), 1, -1)
    return next((n for n in counts if sum(map(max, np.array_split(widths, n))) <= room), 1)
