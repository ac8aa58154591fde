"""Pictures of SCoPs. Each function draws on the Axes it is given, or on new ones, and returns them."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        "pictures need matplotlib\n  hint: install polyscop with its extra `plot`", name="matplotlib"
    )

from polyscop.plot.elements import footprint
from polyscop.plot.graphs import cfg, dependence_graph
from polyscop.plot.iterations import domain, refusal, schedule
from polyscop.plot.style import TooLargeToDraw
from polyscop.plot.timings import trials

__all__ = [
    "TooLargeToDraw",
    "cfg",
    "dependence_graph",
    "domain",
    "footprint",
    "refusal",
    "schedule",
    "trials",
]
