"""The steps that give scalars and scratch arrays more storage, by the names that the user knows them by."""

from collections.abc import Sequence

from polyscop.schedule.localizing import dying_arrays, localize
from polyscop.schedule.scalars import privatize_scalars, privatize_work_arrays, remove_scalar_dependences
from polyscop.schedule.scalars.cells import uses_of, written_cells
from polyscop.scop import Scop
from polyscop.scop.model import Array, Origin
from polyscop.support.diagnostics import PolyscopError


def label_of(array: Array, among: Sequence[Array]) -> str:
    """The array's name in the source, or its name in the model if another has the same."""
    is_unique = sum(array.source_name in (other.source_name, other.name) for other in among) == 1
    return array.source_name if is_unique else array.name


def named(name: object, among: Sequence[Array], kind: str) -> list[Array]:
    """Those with that name in the source or in the model. `kind` says what they are, for the error."""
    if found := [array for array in among if name in (array.source_name, array.name)]:
        return found
    known = ", ".join(dict.fromkeys(array.source_name for array in among))
    raise PolyscopError(f"{name!r} is not {kind}; " + (f"those are {known}" if known else "there is none"))


def expanded(scop: Scop, names: Sequence[str], onto_arrays: bool) -> Scop:
    """`scop` with a copy of each named variable for each iteration; without names, of every scalar.

    With `onto_arrays`, a scalar moves into the array element that it ends up in if it can.
    """
    if not names:
        return remove_scalar_dependences(scop) if onto_arrays else privatize_scalars(scop)
    for name in dict.fromkeys(names):
        cells = written_cells(scop)
        arrays = [a for a in scop.arrays if a.origin is Origin.EXPLICIT and a.value is not None]
        written = [a for a in arrays if any(access.is_write for _, access in uses_of(scop, a))]
        found = named(name, cells + written, "a scalar or an array that the loops write")
        if own := [cell for cell in found if cell in cells]:
            scop = _expanded_scalar(scop, name, own, onto_arrays)
        elif (private := privatize_work_arrays(scop, found)) is not scop:
            scop = private
        else:
            raise PolyscopError(
                f"{name} is not scratch space: that takes a loop whose iterations are independent, "
                "reuse the same elements, and write each of them before they read it"
            )
    return scop


def _expanded_scalar(scop: Scop, name: str, cells: list[Array], onto_arrays: bool) -> Scop:
    fixed = [cell for cell in written_cells(scop) if cell not in cells]
    result = (remove_scalar_dependences if onto_arrays else privatize_scalars)(scop, fixed=fixed)
    values = {access.value for _, access in uses_of(scop, *cells)}
    implicit = (a for s in result.statements for a in s.accesses if a.origin is not Origin.EXPLICIT)
    has_moved = any(access.value in values and access.array.origin is Origin.EXPLICIT for access in implicit)
    if uses_of(result, *cells) and not has_moved:
        raise PolyscopError(
            f"{name} carries a value through the outermost loop around it, so it needs one cell"
        )
    return result


def localized(scop: Scop, names: Sequence[str]) -> Scop:
    """`scop` with temporaries for the named arrays; without names, for all that die with it."""
    dying = dying_arrays(scop)
    kind = "an array that dies with the loops, which write and read it one element at a time"
    if not (names or dying):
        raise PolyscopError("no array dies with the loops: that takes one which the function has made itself")
    chosen = [array for name in names for array in named(name, dying, kind)]
    return localize(scop, list(dict.fromkeys(chosen or dying)))


def localized_if_dying(scop: Scop, name: object) -> Scop:
    """`scop` with temporaries for the array of that name, if it dies with the SCoP."""
    dying = [array for array in dying_arrays(scop) if name in (array.source_name, array.name)]
    return localize(scop, [array for array in dying if array.value is not None])


def scratch_labels(scop: Scop) -> list[str]:
    """The names by which `expanded` takes the arrays of `scop` that are scratch space."""
    kept = {access for s in privatize_work_arrays(scop).statements for access in s.accesses}
    moved = {access.array for s in scop.statements for access in s.accesses if access not in kept}
    return [label_of(array, scop.arrays) for array in scop.arrays if array in moved]
