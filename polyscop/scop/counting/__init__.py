"""Exact counts as sympy expressions in the parameters. Importing this package loads sympy."""

from polyscop.scop.counting.measures import Counts
from polyscop.scop.counting.points import count
from polyscop.scop.counting.summation import NotCountable

__all__ = ["Counts", "NotCountable", "count"]
