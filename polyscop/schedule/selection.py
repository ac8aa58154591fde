"""Which loops a step means.

`j` is any loop of that name, `j#2` the second in the text, and `j@7` the one from source line 7. A step
takes those that fit it: of two loops called `j`, `interchange("j", "k")` means the one that nests with
`k`. Copies that earlier steps made of one loop all count as that loop. Any other choice is the user's.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from polyscop.schedule.nest import For, Leaf, Nest, Path, leaves, paths, walk
from polyscop.scop.dependences.queries import select_loops
from polyscop.support.diagnostics import PolyscopError


@dataclass(frozen=True, slots=True)
class NamedLoops:
    """Nested loops that a step names, found by a leaf in them so that other rewrites do not lose them."""

    leaf: Leaf
    origins: tuple[Hashable, ...]

    def locate(self, nest: Nest) -> tuple[Path, list[int]]:
        """The path to the innermost of the loops, and where in it each of them is."""
        around = next(around for around, node in walk(nest) if node is self.leaf)
        positions = [[loop.origin for loop in around].index(origin) for origin in self.origins]
        return around[: max(positions) + 1], positions


def labels(nest: Nest) -> dict[For, str]:
    """The shortest label that means each loop alone."""
    loops = [path[-1] for path in paths(nest)]
    totals, seen, found = Counter(loop.name for loop in loops), Counter[str](), {}
    for loop in loops:
        seen[loop.name] += 1
        found[loop] = loop.name if totals[loop.name] == 1 else f"{loop.name}#{seen[loop.name]}"
    return found


def matches(nest: Nest, label: str) -> list[Path]:
    every = paths(nest)
    return [every[k] for k in select_loops(label, [(path[-1].name, path[-1].line) for path in every])]


def _ambiguous(nest: Nest, options: Sequence[Sequence[For]]) -> PolyscopError:
    names = labels(nest)
    lines = (
        ", ".join(names[n] + (f" (line {n.line})" if n.line else "") for n in loops) for loops in options
    )
    return PolyscopError(f"say which loops you mean: {'; or '.join(lines)}")


def only(nest: Nest, label: str) -> For:
    found = [path[-1] for path in matches(nest, label)]
    if len(found) > 1:
        raise _ambiguous(nest, [[loop] for loop in found])
    return found[0]


def moves(nest: Nest, label: str) -> Iterator[tuple[str, tuple[object, ...]]]:
    """Each step that might apply at a loop, with typical amounts."""
    names, own = labels(nest), matches(nest, label)
    for path in paths(nest):
        other = names[path[-1]]
        if any(path[-1] in mine[:-1] or mine[-1] in path[:-1] for mine in own):
            yield "interchange", (label, other)
            yield "tile", ({label: 32, other: 32},)
            yield "skew", (label, other)
        elif path not in own and any(path[:-1] == mine[:-1] for mine in own):
            yield "fuse", (label, other)
    yield "strip_mine", (label, 32)
    yield "shift", (label, 1)
    yield from ((step, (label,)) for step in ("reverse", "distribute", "unroll", "vectorize", "parallelize"))
    if any(paths(mine[-1].body) for mine in own):
        yield "unroll_and_jam", (label,)


def nested(nest: Nest, *wanted: str) -> list[NamedLoops]:
    """The different loops with these labels that lie within each other."""
    candidates = [[path[-1] for path in matches(nest, label)] for label in wanted]
    chains = [
        loops
        for path in paths(nest)
        for loops in product(*([loop for loop in path if loop in found] for found in candidates))
        if path[-1] in loops and len(set(loops)) == len(loops)
    ]
    if not chains:
        raise PolyscopError(f"{' and '.join(wanted)} are not different loops that lie within each other")
    if len({tuple(loop.origin for loop in loops) for loops in chains}) > 1:
        raise _ambiguous(nest, chains)
    return [
        NamedLoops(min(map(leaves, loops), key=len)[0], tuple(loop.origin for loop in loops))
        for loops in chains
    ]


def siblings(nest: Nest, *wanted: str) -> tuple[Path, list[For]]:
    """Two or more loops with these labels that stand in one body, and the loops around them."""
    candidates = [matches(nest, label) for label in wanted]
    groups = []
    for around in dict.fromkeys(path[:-1] for path in candidates[0]):
        found = [[path[-1] for path in options if path[:-1] == around] for options in candidates]
        body = around[-1].body if around else nest
        loops = [node for node in body if isinstance(node, For) and any(node in some for some in found)]
        if all(found) and len(loops) > 1:
            groups.append((around, loops))
    if not groups:
        raise PolyscopError(
            f"{' and '.join(wanted)}: no two such loops stand side by side; fuse outer loops first"
        )
    if len(groups) > 1 or len(wanted) not in (1, len(groups[0][1])):
        raise _ambiguous(nest, [loops for _, loops in groups])
    return groups[0]
