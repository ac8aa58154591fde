"""Analyses are plain functions of a Function, computed on first use and discarded by edits.

A pass may hold on to a result while it edits, if it knows that its edits keep the result true.
"""

from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar

from polyscop.ir import Function

Result = TypeVar("Result")
Analysis = Callable[[Function], Result]


def _cached(compute: Analysis[Result], cache_of: Callable[[Function], dict[Any, Any]]) -> Analysis[Result]:
    @wraps(compute)
    def lookup(function: Function) -> Result:
        cache = cache_of(function)
        if compute not in cache:
            cache[compute] = compute(function)
        return cache[compute]

    return lookup


def analysis(compute: Analysis[Result]) -> Analysis[Result]:
    """Cache the result until the function is edited."""
    return _cached(compute, attrgetter("cache"))


def control_flow_analysis(compute: Analysis[Result]) -> Analysis[Result]:
    """Cache the result until a block or an edge changes."""
    return _cached(compute, attrgetter("control_flow_cache"))
