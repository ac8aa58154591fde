"""Tile sizes that new code reads when it runs: from an argument of the function, or else from a variable."""

from polyscop.analysis.scev import Atom, Polynomial, scalar_evolution
from polyscop.ir import Function, IntType
from polyscop.ir.debuginfo import source_variable
from polyscop.loops.affine import ParameterVariable, Variable
from polyscop.native.tile_sizes import LARGEST_TILE_SIZE, TILE_SIZE_PREFIX
from polyscop.schedule.marks import Tiles


class TileSize(Atom):
    """The value of the global variable `symbol`, which new code defines and the user may set."""

    interval = -(1 << 63), (1 << 63) - 1

    def __init__(self, name: str) -> None:
        self.symbol = self.key = TILE_SIZE_PREFIX + name


def size_parameter(tiles: Tiles, function: Function) -> tuple[Variable, Polynomial]:
    """The variable for the size, and its value. Outside the variable's range, the original loops run."""
    variable = ParameterVariable(tiles.parameter, LARGEST_TILE_SIZE)
    variable.interval = 1, LARGEST_TILE_SIZE
    for argument in function.arguments:
        if isinstance(argument.type, IntType) and source_variable(function, argument) == tiles.size:
            return variable, scalar_evolution(function).signed(argument)
    return variable, Polynomial.of(TileSize(tiles.size))
