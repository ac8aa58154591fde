"""Find the sizes in a script, and write the scripts that differ from it in one of them.

    order("S[i, j] -> [floor(j/96), i, j]")             order("S[i, j] -> [floor(j/96), i, j]")
    vectorize("j", lanes=8, vectors=3)          =>      vectorize("j", lanes=8, vectors=4)

Steps that agree in a size keep agreeing, and a tile stays a whole number of the strips within it. Nothing
here says that the result is legal: that is checked when it is compiled.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from math import lcm

from polyscop.schedule.script import VERSION_LINE, Step, read_script

_FLOOR = re.compile(r"floor\(\(?([^()]+)\)?/(\d+)\)")
_CHOICES = {"jam": (1, 2, 3, 4, 6, 8, 12, 16), "vectors": (1, 2, 3, 4, 6, 8), "lanes": (2, 4, 8, 16, 32, 64)}
_LARGEST_TILE = 1 << 16


@dataclass(frozen=True, slots=True)
class Knob:
    """A size that can be changed, in all the places where a script has it."""

    kind: str  # "tile", or one of `_CHOICES`.
    size: int
    coordinate: int = 0  # For a tile, the first coordinate of the time that has it.
    loop: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        return f"{self.kind} {self.loop}"


def sizes_in(script: str) -> dict[str, int]:
    """Such as `{"tile j": 96, "lanes j": 8, "vectors j": 3}`."""
    return {knob.name: knob.size for knob in _knobs(_steps(script))}


def variations(script: str) -> Iterator[tuple[Knob, int, str]]:
    """Each knob with the next larger and smaller size, and the script that has it. Guards are left out."""
    steps = _steps(script)
    knobs = _knobs(steps)
    for knob in knobs:
        for size in _neighbours(knob, steps):
            changed = [_resized(step, {knob: size}) for step in steps]
            tiles = _tiles_for(knobs, _widths(steps), _widths(changed))
            yield knob, size, _with_steps(script, [_resized(step, tiles) for step in changed])


def unguarded(script: str) -> str:
    """The script's last case, for all sizes."""
    return _with_steps(script, _steps(script))


def _with_steps(script: str, steps: list[Step]) -> str:
    subject = next(line for line in script.splitlines() if line.startswith("scop("))
    return "".join(f"{line}\n" for line in (VERSION_LINE, subject, *steps))


def _steps(script: str) -> list[Step]:
    """Those of the script's last case, which is the one for most sizes, without its guard."""
    steps = [step for step in read_script(script).steps.values() if step.name != "guard"]
    return list(takewhile(lambda step: step.name != "otherwise", reversed(steps)))[::-1]


def _knobs(steps: list[Step]) -> list[Knob]:
    """Those of register tiles come first, since they matter most. Lanes come last."""
    found = dict.fromkeys(knob for step in steps for knob in _knobs_of(step))
    return sorted(found, key=lambda knob: (knob.kind == "lanes", knob.kind == "tile"))


def _knobs_of(step: Step) -> list[Knob]:
    match step:
        case Step("unroll_and_jam", (loop, factor)):
            return [Knob("jam", factor, loop=loop)]
        case Step("vectorize", (loop,), named):
            return [Knob(kind, named.get(kind, 1), loop=loop) for kind in ("vectors", "lanes")]
        case Step("order", placements):
            return [knob for placement in placements for knob in _tiles(placement).values()]
    return []


def _tiles(placement: str) -> dict[str, Knob]:
    """The tiles of a placement, by the text of the term that numbers them."""
    tiles: dict[str, Knob] = {}
    for position, time in enumerate(placement.partition("->")[2].partition(":")[0].split(",")):
        for term in _FLOOR.finditer(time):
            tiles.setdefault(term[0], Knob("tile", int(term[2]), position, term[1]))
    return tiles


def _widths(steps: list[Step]) -> list[int]:
    """How many iterations each jammed or vectorized loop runs at once."""
    strips = [_knobs_of(step) for step in steps if step.name != "order"]
    return [own[0].size * (own[1].size if own[1:] else 1) for own in strips if own]


def _neighbours(knob: Knob, steps: list[Step]) -> list[int]:
    if knob.kind in _CHOICES:
        choices = _CHOICES[knob.kind]
        return [size for size in choices if size > knob.size][:1] + [s for s in choices if s < knob.size][-1:]
    unit = lcm(*(width for width in _widths(steps) if knob.size % width == 0))
    sizes = (2 * knob.size, knob.size // 2 // unit * unit)
    return [size for size in sizes if 2 <= size <= _LARGEST_TILE]


def _tiles_for(knobs: list[Knob], before: list[int], after: list[int]) -> dict[Knob, int]:
    """New sizes for the tiles that were a whole number of strips, when the strips' widths change."""
    tiles = {}
    for knob in (knob for knob in knobs if knob.kind == "tile" and before != after):
        unit = lcm(*(new for old, new in zip(before, after, strict=True) if knob.size % old == 0))
        tiles[knob] = max(1, round(knob.size / unit)) * unit
    return tiles


def _resized(step: Step, sizes: Mapping[Knob, int]) -> Step:
    if step.name == "order":
        return replace(step, arguments=tuple(_retiled(placement, sizes) for placement in step.arguments))
    new = {knob.kind: sizes.get(knob, knob.size) for knob in _knobs_of(step)}
    if "jam" in new:
        return replace(step, arguments=(step.arguments[0], new["jam"]))
    if new.get("vectors") == 1:
        del new["vectors"]
    return replace(step, named=dict(sorted(new.items()))) if new else step


def _retiled(placement: str, sizes: Mapping[Knob, int]) -> str:
    """A condition may name the ends of a tile, by its size and by one less."""
    tiles = {term: knob for term, knob in _tiles(placement).items() if knob in sizes}
    terms = {term: f"{term.rpartition('/')[0]}/{sizes[knob]})" for term, knob in tiles.items()}
    ends = {str(knob.size - less): str(sizes[knob] - less) for knob in tiles.values() for less in (0, 1)}
    times, colon, condition = placement.partition(":")
    times = _FLOOR.sub(lambda term: terms.get(term[0], term[0]), times)
    return times + colon + re.sub(r"(?<!\w)\d+", lambda number: ends.get(number[0], number[0]), condition)
