"""The nodes of the loop IR: loops, conditions and runs, with every array element spelled out.

Bounds, subscripts and tests are the polynomials of `affine`. Nodes are frozen; `map_nodes` makes new trees.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import product
from math import prod

from polyscop.analysis.scev import Atom, Polynomial, extremum
from polyscop.ir import Instruction, Type, Value
from polyscop.loops.affine import (
    ZERO,
    Tests,
    Variable,
    all_of,
    conjuncts,
    floor_divide,
    mentions,
    negation,
    recombined,
    substituted,
)
from polyscop.loops.recipes import Recipe
from polyscop.schedule.marks import Pack, Tiles
from polyscop.scop.detect.row_starts import RowStarts
from polyscop.scop.model import MemoryAccess


class Home(Enum):
    """Where a storage lives."""

    PROGRAM = auto()  # Memory that the program brought along.
    SHARED = auto()  # A temporary, or the cell of a scalar.
    PRIVATE = auto()  # A buffer of which each thread has its own.
    REGISTERS = auto()  # Indexed by constants only, so that LLVM turns it into SSA values.


@dataclass(frozen=True, slots=True, eq=False)
class Storage:
    """Memory that new code reads or writes: an array or scalar of the model, a buffer, or registers."""

    name: str
    home: Home
    element_type: Type
    shape: tuple[Polynomial, ...]  # Row-major. The outermost size of the program's arrays is not known.
    base: Value | None = None  # The program's pointer.
    alignment: int | None = None  # That the program promises for every element; None is the type's own.
    starts: RowStarts | None = None  # How the first subscripts lead from `base` to a row.
    is_recurrence: bool = False  # Whether these registers pass a value from one iteration to the next.

    @property
    def row_subscripts(self) -> int:
        """How many subscripts pick a row. Their sizes are 0, so `linear_index` counts within the row."""
        return len(self.starts.steps) if self.starts else 0


@dataclass(frozen=True, slots=True)
class Element:
    """An element of one of the model's arrays, or a value that is computed from that element alone."""

    storage: Storage
    subscripts: tuple[Polynomial, ...] | None
    computed: Instruction | None = None  # As `alpha * A[i][k]` is from `A[i][k]`.

    def substitute(self, values: Mapping[Atom, Polynomial]) -> Element:
        return replace(self, subscripts=self.subscripts and substituted(self.subscripts, values))


@dataclass(frozen=True, slots=True)
class Reference:
    """One read or write of a run."""

    storage: Storage
    subscripts: tuple[Polynomial, ...] | None  # None unless it is known to be exactly one element.
    writes: bool
    access: MemoryAccess | None = None
    is_certain: bool = True  # Whether it happens, or for a read safely could, whenever its statement runs.
    copy_of: Element | None = None  # What a buffer or register is meant to hold. The checker proves it.

    @property
    def element(self) -> Element:
        """What the reference stands for in the model."""
        return self.copy_of or Element(self.storage, self.subscripts)

    def moved_to(self, other: Reference) -> Reference:
        """The same read or write, of the place that `other` names."""
        return replace(self, storage=other.storage, subscripts=other.subscripts, copy_of=other.copy_of)

    def substitute(self, values: Mapping[Atom, Polynomial]) -> Reference:
        subscripts = self.subscripts and tuple(map(recombined, substituted(self.subscripts, values)))
        return replace(self, subscripts=subscripts, copy_of=self.copy_of and self.copy_of.substitute(values))


@dataclass(frozen=True)
class Point:
    """A loop within a strip: `variable` counts from 0 to `count - 1`, in vectors of `lanes` if above 1."""

    variable: Variable
    count: int
    lanes: int = 1

    @cached_property
    def tests(self) -> Tests:
        return Polynomial.of(self.variable), Polynomial.of(self.count - 1) - self.variable


@dataclass(frozen=True, slots=True)
class Run:
    """Straight-line code: an instance of a statement, or a copy, for each value of the `points`.

    A copy moves its first reference to its last. With one reference it writes 0. It has a recipe only if it
    computes something on the way. A point with lanes comes last.
    """

    recipe: Recipe | None
    iteration: tuple[Polynomial, ...]
    references: tuple[Reference, ...]
    points: tuple[Point, ...] = ()
    mask: Tests = ()  # Which lanes run. At least one of the strip does.
    only_changes: bool = False  # Whether a copy skips the elements that have its value already.

    @property
    def is_instance(self) -> bool:
        """Whether it runs its statement, rather than fills or empties a buffer."""
        return self.recipe is not None and len(self.iteration) == len(self.recipe.statement.loops)

    @property
    def copies(self) -> int:
        return prod(point.count // point.lanes for point in self.points)

    @property
    def lanes(self) -> int:
        return self.points[-1].lanes if self.points else 1

    @property
    def tests(self) -> Tests:
        """What is known of the points."""
        return (*(test for point in self.points for test in point.tests), *self.mask)

    def one_by_one(self) -> Iterator[Run]:
        """The same as runs of one instance, or of one vector, each."""
        vector = tuple(replace(point, count=point.lanes) for point in self.points if point.lanes > 1)
        for first in self.first_lanes():
            for point in vector:
                first[point.variable] += point.variable
            yield replace(self.substitute(first), points=vector)

    def first_lanes(self) -> Iterator[dict[Atom, Polynomial]]:
        """For each copy in turn, the values of the points in its first lane."""
        for numbers in product(*(range(0, point.count, point.lanes) for point in self.points)):
            yield {p.variable: Polynomial.of(number) for p, number in zip(self.points, numbers, strict=True)}

    def substitute(self, values: Mapping[Atom, Polynomial]) -> Run:
        references = tuple(reference.substitute(values) for reference in self.references)
        iteration, mask = substituted(self.iteration, values), substituted(self.mask, values)
        return replace(self, iteration=iteration, references=references, mask=mask)


@dataclass(frozen=True, slots=True)
class Hints:
    """What the schedule asks of a loop, and what rewrites have found out about it."""

    independent: bool = False  # The loop carries no dependence.
    threads: bool = False
    strips: bool = False  # It steps from one strip to the next.
    strips_around: int = 0  # Counting those whose loop isl left out, as it had one iteration.
    lanes: int = 1  # With `vectors`: how an innermost loop is to be vectorized.
    vectors: int = 1
    slides: bool = False  # Its vectors are kept for the next iteration, which reads some of their lanes.
    pairs: bool = False  # The first point of its runs has two steps, whose products are summed at once.
    unroll: int | None = None  # None leaves unrolling and vectorization to LLVM.
    is_cold: bool = False
    tiles: Tiles | None = None  # It steps over tiles whose size is given at run time.


COLD = Hints(unroll=1, is_cold=True)  # For loops that run for a small share of the time.


@dataclass(frozen=True, slots=True)
class Team:
    """How threads share a loop. Its range is cut into equal `chunks`, which are dealt out in turn."""

    workers: int
    chunks: int
    worthwhile: Tests  # Where these fail, the calling thread does all the work.


@dataclass(frozen=True)
class ForLoop:
    """Runs `body` for `variable` from `lower` to `upper`."""

    variable: Variable
    lower: Polynomial
    upper: Polynomial  # Inclusive.
    step: int
    body: Nodes
    hints: Hints = Hints()
    team: Team | None = None  # The last rewrite gives one to each loop with `hints.threads`.
    stride: Polynomial | None = (
        None  # In the place of `step`, for `hints.tiles`. Such a loop must not be cut.
    )

    @property
    def trips(self) -> Polynomial:
        return extremum("max", [floor_divide(self.upper - self.lower, self.step) + 1, ZERO])

    @cached_property
    def tests(self) -> Tests:
        return conjuncts([-self.lower + self.variable, self.upper - self.variable])


@dataclass(frozen=True)
class If:
    """Runs `body` if all `tests` hold, and else `otherwise`."""

    tests: Tests
    body: Nodes
    otherwise: Nodes = ()

    @cached_property
    def failed(self) -> Tests:
        """What is known in `otherwise`."""
        return (negation(all_of(self.tests)),) if self.otherwise else ()


@dataclass(frozen=True, slots=True)
class Tile:
    """The loops within the strips around one statement, before `tiles` turns them into a `Run`."""

    points: tuple[Point, ...]
    body: Nodes


@dataclass(frozen=True, slots=True)
class Packed:
    """A subtree with a `Pack` directive, before `packing` carries that out."""

    directive: Pack
    body: Nodes


Node = Run | ForLoop | If | Tile | Packed
Nodes = tuple[Node, ...]


def linear_index(storage: Storage, subscripts: Sequence[Polynomial]) -> Polynomial:
    """How many elements lie before the one with these subscripts."""
    index = ZERO
    for size, subscript in zip(storage.shape, subscripts, strict=True):
        index = index * size + subscript
    return index


def descendants(nodes: Nodes) -> Iterator[Node]:
    """Every node at every depth."""
    for node in nodes:
        yield node
        if not isinstance(node, Run):
            yield from descendants(node.body + node.otherwise if isinstance(node, If) else node.body)


def walk(nodes: Nodes, known: Tests = ()) -> Iterator[tuple[Node, Tests]]:
    """Every node at every depth, with the tests that hold there: `known` and those of the nodes above."""
    for node in nodes:
        yield node, known
        if isinstance(node, If):
            yield from walk(node.body, known + node.tests)
            yield from walk(node.otherwise, known + node.failed)
        elif not isinstance(node, Run):
            yield from walk(node.body, known + node.tests if isinstance(node, ForLoop) else known)


def runs(nodes: Nodes, known: Tests = ()) -> list[tuple[Run, Tests]]:
    """Every run, with the tests that hold for its instances."""
    return [(node, tests + node.tests) for node, tests in walk(nodes, known) if isinstance(node, Run)]


def counters(nodes: Nodes, *, tiles: bool = True) -> list[Variable]:
    """The variables of all loops and points, outer ones first. Without `tiles`, of no point."""
    found = list(descendants(nodes))
    loops = dict.fromkeys(node.variable for node in found if isinstance(node, ForLoop))
    points = dict.fromkeys(p.variable for node in found if isinstance(node, Run | Tile) for p in node.points)
    return list(loops | points) if tiles else [variable for variable in loops if variable not in points]


def rewrite_children(node: Node, known: Tests, rewrite: Callable[[Node, Tests], Nodes]) -> Nodes:
    """`node` with `rewrite` applied to each child, which also gets the tests that hold there."""

    def each(children: Nodes, added: Tests) -> Nodes:
        return tuple(new for child in children for new in rewrite(child, known + added))

    if isinstance(node, Run):
        return (node,)
    if isinstance(node, If):
        return guarded(node.tests, each(node.body, node.tests), each(node.otherwise, node.failed))
    body = each(node.body, node.tests if isinstance(node, ForLoop) else ())
    return looped(node, body) if isinstance(node, ForLoop) else (replace(node, body=body),) if body else ()


def map_nodes(nodes: Nodes, change: Callable[[Node, Tests], Nodes | None], known: Tests = ()) -> Nodes:
    """Replace the outermost nodes for which `change` has a replacement."""

    def rewrite(node: Node, tests: Tests) -> Nodes:
        changed = change(node, tests)
        return rewrite_children(node, tests, rewrite) if changed is None else changed

    return tuple(new for node in nodes for new in rewrite(node, known))


def map_runs(nodes: Nodes, change: Callable[[Run], Run]) -> Nodes:
    return map_nodes(nodes, lambda node, _: (change(node),) if isinstance(node, Run) else None)


def guarded(tests: Iterable[Polynomial], body: Nodes, otherwise: Nodes = ()) -> Nodes:
    """An `If`, or just the branch that is taken where the tests' ranges decide it."""
    tests = conjuncts(tests)
    if any(test.interval[1] < 0 for test in tests):
        return otherwise
    if not tests or not (body or otherwise):
        return body
    if not otherwise and len(body) == 1 and isinstance(body[0], If) and not body[0].otherwise:
        return (If(conjuncts(tests + body[0].tests), body[0].body),)
    return (If(tests, body, otherwise),)


def looped(loop: ForLoop, body: Nodes) -> Nodes:
    """The loop around a new body. Tests that guard all of it and do not change move out."""
    guards = [node for node in body if isinstance(node, If) and not node.otherwise]
    if not body or len(guards) < len(body):
        return (replace(loop, body=body),) if body else ()
    fixed = [test for test in guards[0].tests if not mentions([test], [loop.variable])]
    common = [test for test in fixed if all(test in guard.tests for guard in guards)]
    rest = (guarded([test for test in guard.tests if test not in common], guard.body) for guard in guards)
    return guarded(common, (replace(loop, body=tuple(node for nodes in rest for node in nodes)),))
