"""Scalar evolution: integer and pointer values as polynomials over unbounded integers.

    for (int i = 1; i < n; i++)          i        ->  1 + #i
        for (int j = 0; j < m; j += 2)   j        ->  2*#j
            A[i*m + j] = 0;              &A[...]  ->  A + 8*m + 8*m*#i + 16*#j

`#i` counts the iterations of a loop from 0. An operation that cannot overflow without giving poison
(nsw, nuw, inbounds) is plain arithmetic; any other is wrapped in an explicit `Wrap`. So a polynomial
equals its value wherever that value is not poison, and no flag has to be carried along with it.
"""

from polyscop.analysis.scev.atoms import (
    Address,
    Division,
    Extremum,
    Iteration,
    Unknown,
    Wrap,
    divide,
    extremum,
    modular,
    pointer_base,
    wrap,
)
from polyscop.analysis.scev.evolution import ScalarEvolution, scalar_evolution
from polyscop.analysis.scev.exits import ExitCount
from polyscop.analysis.scev.expander import Expander
from polyscop.analysis.scev.polynomial import Atom, Monomial, Polynomial

__all__ = [
    "Address",
    "Atom",
    "Division",
    "ExitCount",
    "Expander",
    "Extremum",
    "Iteration",
    "Monomial",
    "Polynomial",
    "ScalarEvolution",
    "Unknown",
    "Wrap",
    "divide",
    "extremum",
    "modular",
    "pointer_base",
    "scalar_evolution",
    "wrap",
]
