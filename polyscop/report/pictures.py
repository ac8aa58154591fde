"""A report's pictures, as images within the page. Importing this module loads matplotlib."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyscop import plot
from polyscop.display.markup import note
from polyscop.ir import Function
from polyscop.plot.iterations import in_nest
from polyscop.program import Program
from polyscop.scop import Scop
from polyscop.support.diagnostics import PolyscopError

_MOST_NESTS = 4  # Of one SCoP.


def of(program: Program, subject: Scop | Function) -> list[Markup]:
    return (
        _of_scop(subject) if isinstance(subject, Scop) else [_image(partial(plot.cfg, program, subject.name))]
    )


def _of_scop(scop: Scop) -> list[Markup]:
    """The first iterations of each nest, and the graph of all statements."""
    pictures = []
    outermost = list(dict.fromkeys(statement.loops[0] for statement in scop.statements if statement.loops))
    for loop in outermost[:_MOST_NESTS]:
        statements = in_nest(scop, [s for s in scop.statements if s.loops[:1] == (loop,)])
        is_flat = all(len(statement.loops) < 3 for statement in statements)
        first, kinds = (7, ("RAW", "WAR", "WAW")) if is_flat else (3, ("RAW",))
        pictures.append(_image(partial(plot.domain, scop, statements=statements, first=first, kinds=kinds)))
        if not is_flat:
            pictures[-1] = Markup("<div>{}{}</div>").format(pictures[-1], note("Only RAW is drawn in 3-D."))
    if len(outermost) > _MOST_NESTS:
        pictures.append(note(f"Only the first {_MOST_NESTS} nests are drawn."))
    return [*pictures, _image(partial(plot.dependence_graph, scop))]


def _image(draw: Callable[..., Axes]) -> Markup:
    figure, svg = Figure(), io.BytesIO()
    try:
        ax = draw(ax=figure)
    except PolyscopError as error:
        return note(f"A picture is left out: {str(error).splitlines()[0]}.")
    with rc_context({"svg.hashsalt": "polyscop"}), warnings.catch_warnings():  # The same bytes each time.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(ax.get_title(), data)
