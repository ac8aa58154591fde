"""Keep the elements that a loop uses over and over in registers.

    for k in 0..n:                         if n >= 0: r = C[i, j]
        C[i, j] -= C[i, k] * C[k, j]   =>  for k in 0..n: r -= C[i, k] * C[k, j]
                                           if n >= 0: C[i, j] = r

`r` has an element for each point of a tile. isl must prove that no other reference meets those elements
meanwhile, which LLVM cannot do when all are in one array. They are loaded only where the loop is sure to
touch them, and stored only where it is sure to write them or has changed them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from polyscop.analysis.scev import Polynomial
from polyscop.analysis.scev.atoms import Division
from polyscop.loops.affine import Tests, conjuncts, mentions, slope
from polyscop.loops.facts import follows, may_meet, unproven
from polyscop.loops.ir import (
    ForLoop,
    Home,
    If,
    Node,
    Nodes,
    Point,
    Reference,
    Run,
    Storage,
    counters,
    descendants,
    guarded,
    map_nodes,
    map_runs,
    rewrite_children,
    runs,
)
from polyscop.passes.widening import is_lane_type

_Cells = tuple[Storage, Tests | None, tuple[Point, ...], Tests]  # Uses that agree in this share registers.


@dataclass(frozen=True, slots=True)
class _Use:
    """A reference, with its run and the tests between that and the loop in question."""

    reference: Reference
    run: Run
    tests: Tests

    @property
    def points(self) -> tuple[Point, ...]:
        """The points of the run that the subscripts depend on."""
        return tuple(p for p in self.run.points if mentions(self.reference.subscripts or (), [p.variable]))

    @property
    def cells(self) -> "_Cells":
        return self.reference.storage, self.reference.subscripts, self.points, self.mask

    @property
    def mask(self) -> Tests:
        return self.run.mask if any(point.lanes > 1 for point in self.points) else ()


def keep_in_registers(nodes: Nodes, known: Tests = ()) -> Nodes:
    def change(node: Node, here: Tests) -> Nodes | None:
        if isinstance(node, Run):
            return _promote(node, here) if node.points else None
        if not isinstance(node, ForLoop) or node.hints.is_cold or node.stride:
            return None
        return (
            None
            if any(isinstance(n, ForLoop) and n.hints.threads for n in descendants((node,)))
            else _promote(node, here)
        )

    return map_nodes(nodes, change, known)


def _promote(node: ForLoop | Run, known: Tests) -> Nodes:
    uses = [_Use(reference, run, tests) for run, tests in runs((node,)) for reference in run.references]
    written = {use.reference.storage for use in uses if use.reference.writes}
    groups: dict[_Cells, list[_Use]] = {}
    for use in uses:
        storage = use.reference.storage
        if use.reference.subscripts and storage in written and storage.home is not Home.REGISTERS:
            groups.setdefault(use.cells, []).append(use)
    moved: dict[_Cells, Reference] = {}
    held: list[tuple[Tests, Run, Nodes]] = []  # A guard, the loads and any stores.
    for cells, group in groups.items():
        guard = _guard(node, group, known) if _is_reused(node, group) else None
        if guard is not None and _is_alone(node, group, uses, known):
            first = group[0]
            memory = Reference(*cells[:2], writes=False, copy_of=first.reference.copy_of)
            moved[cells] = register = _register(first)
            stores = replace(_copy(register, memory, first), only_changes=not _surely_writes(group))
            held.append((guard, _copy(memory, register, first), (stores,) if _writes(group) else ()))
    [changed] = map_runs((node,), lambda run: _redirected(run, moved)) if moved else [node]
    body = rewrite_children(changed, known, lambda child, here: keep_in_registers((child,), here))
    return _surrounded(body, held, [known + tests for tests in dict.fromkeys(use.tests for use in uses)])


def _surrounded(body: Nodes, held: list[tuple[Tests, Run, Nodes]], paths: list[Tests]) -> Nodes:
    """`body` between the loads and the stores of the registers in `held`, each under its guard.

    Registers that stay unloaded are cleared, or LLVM would keep their last contents alive for ever.
    """
    tests = dict.fromkeys(test for guard, _, _ in held for test in guard)
    common = [test for test in tests if all(follows(test, path) for path in paths)]
    for guard, loads, stores in held:
        own = [test for test in guard if test not in common]
        cleared = replace(loads, references=loads.references[1:])
        body = (*guarded(own, (loads,), (cleared,)), *body, *guarded(own, stores))
    return guarded(common, body)


def _redirected(run: Run, moved: dict[_Cells, Reference]) -> Run:
    pairs = ((old, moved.get(_Use(old, run, ()).cells, old)) for old in run.references)
    return replace(run, references=tuple(old.moved_to(new) for old, new in pairs))


def _writes(group: list[_Use]) -> bool:
    return any(use.reference.writes for use in group)


def _surely_writes(group: list[_Use]) -> bool:
    return any(use.reference.writes and use.reference.is_certain for use in group)


def _register(use: _Use) -> Reference:
    storage, points = use.reference.storage, use.points
    shape = tuple(Polynomial.of(point.count) for point in points)
    register = Storage(f"{storage.name}.held", Home.REGISTERS, storage.element_type, shape)
    subscripts = tuple(Polynomial.of(point.variable) for point in points)
    return Reference(register, subscripts, writes=False, copy_of=use.reference.element)


def _copy(source: Reference, target: Reference, use: _Use) -> Run:
    return Run(None, (), (source, replace(target, writes=True)), use.points, use.mask)


def _is_reused(node: ForLoop | Run, group: list[_Use]) -> bool:
    """Whether the same elements are used repeatedly, in a way that registers can stand in for."""
    first = group[0]
    subscripts, loops = (
        first.reference.subscripts or (),
        [n.variable for n in descendants((node,)) if isinstance(n, ForLoop)],
    )
    other_points = [point.variable for use in group for point in use.run.points if point not in first.points]
    if isinstance(node, Run) and not (_writes(group) and other_points):
        return False
    return (
        is_lane_type(first.reference.storage.element_type)
        and not mentions(subscripts, loops)
        and not mentions(first.mask, loops + other_points)
        and all(
            use.points[-1:] == use.run.points[-1:]
            for use in group
            if use.reference.writes and use.run.lanes > 1
        )
        and (not _writes(group) or _is_one_to_one(first.points, subscripts))
    )


def _is_one_to_one(points: Sequence[Point], subscripts: Tests) -> bool:
    """Whether each copy in the tile surely touches a different element.

    That is so if some subscript varies with one point alone, and the same then holds for the others.
    """
    for point in points:
        others = [other for other in points if other != point]
        if any(
            _tells_apart(s, point) and not mentions([s], [o.variable for o in others]) for s in subscripts
        ):
            return _is_one_to_one(others, subscripts)
    return not points


def _tells_apart(subscript: Polynomial, point: Point) -> bool:
    """Whether it differs for all values of the point. A ring's does, if the ring is as long as the tile."""
    if isinstance(ring := subscript.atom, Division) and ring.kind == "mod":
        return 0 < abs(slope(ring.operand, point.variable) or 0) * point.count <= ring.divisor
    return bool(slope(subscript, point.variable))


def _guard(node: ForLoop | Run, group: list[_Use], known: Tests) -> Tests | None:
    """The condition under which to load and store the group's registers; None if there is no safe one.

    It holds whenever a use runs, and only if a certain one does, so the elements are sure to exist.
    """
    inner = counters((node,))
    for use in (
        use for use in group if use.reference.is_certain and use.reference.writes == _surely_writes(group)
    ):
        guard = _reaching(node, use.run)
        if guard is not None and not mentions(guard, inner):
            paths = dict.fromkeys(other.tests for other in group)
            if not any(unproven(guard, known + path) for path in paths):
                return guard
    return None


def _reaching(node: Node, run: Run) -> Tests | None:
    """The tests under which `run`, somewhere in `node`, is reached: conditions hold, loops have trips."""
    if isinstance(node, Run):
        return () if node is run else None
    own = (
        (node.upper - node.lower,)
        if isinstance(node, ForLoop)
        else node.tests
        if isinstance(node, If)
        else ()
    )
    below = next((tests for child in node.body if (tests := _reaching(child, run)) is not None), None)
    return None if below is None else conjuncts(own + below)


def _is_alone(node: ForLoop | Run, group: list[_Use], uses: list[_Use], known: Tests) -> bool:
    """Whether no other use can touch the group's elements within `node`, unless both only read."""
    first, inner = group[0], counters((node,))
    held = first.reference, (*(test for point in first.points for test in point.tests), *first.mask)
    rivals = {
        (use.reference.subscripts, use.tests): use
        for use in uses
        if use.reference.storage is first.reference.storage
        and use.cells != first.cells
        and (use.reference.writes or _writes(group))
    }
    return not any(may_meet(held, (use.reference, use.tests), inner, known) for use in rivals.values())
