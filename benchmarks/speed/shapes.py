"""The sizes at which a kernel is timed: square, thin in each direction, tiny, and powers of two."""

from collections.abc import Iterator
from random import Random

from benchmarks.speed.kernels import Nest

Sizes = dict[str, int]

MOST_ELEMENTS = 1 << 22  # In one array.
_THIN = (1, 2, 3, 4, 5, 8, 12, 20)
_WORK = (16, 23)  # The range of the iterations that a shape aims at, as powers of two.


def shapes_for(nest: Nest, rng: Random) -> Iterator[tuple[str, Sizes]]:
    """Each with its kind."""
    used = [name for name in "nmp" if name in nest.work]
    yield "square", _grown(nest, {}, 2 ** _WORK[1])
    yield "square", _grown(nest, {}, 2 ** rng.uniform(*_WORK))
    grown = _grown(nest, {}, 2 ** rng.uniform(*_WORK))
    yield "power of two", {name: 1 << size.bit_length() - 1 for name, size in grown.items()}
    yield "tiny", {name: rng.randint(4, 40) if name in used else 1 for name in "nmp"}
    single = [[name] for name in used]
    for names in [*single, rng.sample(used, 2)] if len(used) == 3 else single * 2 * (len(used) - 1):
        yield "thin", _grown(nest, {name: rng.choice(_THIN) for name in names}, 2 ** rng.uniform(*_WORK))


def elements(nest: Nest, sizes: Sizes) -> int:
    """A length that is enough for each array."""
    return eval(nest.elements or nest.work, dict(sizes))


def _grown(nest: Nest, fixed: Sizes, work: float) -> Sizes:
    """The other sizes are equal, and about as large as `work` and memory allow."""

    def at(size: int) -> Sizes:
        return {name: fixed.get(name, size) if name in nest.work else 1 for name in "nmp"}

    size = 1
    while eval(nest.work, at(size)) < work and elements(nest, at(size + 1 + size // 8)) <= MOST_ELEMENTS:
        size += 1 + size // 8
    return at(size)
