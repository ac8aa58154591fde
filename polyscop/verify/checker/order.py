"""The loops run each instance of the model once, and any two that conflict in the model's order.

Two instances conflict if one may write an element that the other may touch. The tree is summed up from its
leaves: each node gives the instances that it runs in one iteration of the loops around it. At a loop, no
instance may have to precede one of an earlier iteration; in a sequence, one of an earlier node. Threads,
lanes and the iterations of a loop that is marked independent have no order, so none of theirs may conflict.
An instance counts as having to precede itself, which is how one that runs twice is found.

A loop whose stride is a parameter is taken to have every value within its bounds, any two of its iterations
being at least a stride apart. That only adds pairs. Another claim shows that it adds no instance.

In a ring, elements that lie a period apart share their place. There each access must also precede every write
to a row that is a period or more further on, so that no element is overwritten while it is still in use.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import islpy as isl

from polyscop.analysis.scev import Polynomial
from polyscop.ir import Cast, IntType
from polyscop.loops.ir import ForLoop, If, Node, Nodes, Point, Run
from polyscop.loops.routine import Routine
from polyscop.polyhedra.helpers import maps_in, union
from polyscop.scop import Scop
from polyscop.scop.dependences.reductions import Reduction, updates
from polyscop.scop.model import Array, MemoryAccess
from polyscop.verify.checker.claims import Claims, over, require

_Instances = dict[str, isl.Set]  # By the statement's name.
_Pairs = dict[tuple[str, str], isl.Map]
_Around = tuple[isl.Set, ...]


def check_order(routine: Routine, claims: Claims, reassociate: bool) -> None:
    scop = routine.scop
    require(
        all(array.value is None for array in scop.arrays if array.periods), "an array of the source is a ring"
    )
    found = _Order(scop, claims, _commuting(scop, reassociate) if routine.reorders else {}).sequence(
        routine.nodes, ()
    )
    for statement in scop.statements:
        ran = found.get(statement.name, isl.Set.empty(statement.domain.get_space()))
        claims.never(
            ran.subtract(statement.domain), f"{statement.name} runs where the source does not run it"
        )
        claims.never(_without(statement.domain, ran), f"an instance of {statement.name} never runs")


def _without(points: isl.Set, others: isl.Set) -> isl.Set:
    """The difference. The simplest pieces go first, which leaves little to do for those with many floors."""
    pieces = sorted(others.get_basic_sets(), key=lambda piece: piece.dim(isl.dim_type.div))
    return reduce(isl.Set.subtract, map(isl.Set.from_basic_set, pieces), points)


def _commuting(scop: Scop, reassociate: bool) -> dict[MemoryAccess, object]:
    """The accesses of updates that may swap with any other update of the same operation."""
    reductions = (r for r in scop.dependences().reorderable if reassociate or _is_exact(r))
    return {access: r.operation for r in reductions for s in scop.statements for access in updates(s, r)}


def _is_exact(reduction: Reduction) -> bool:
    """Whether every order of the updates gives the same bits, and none overflows."""
    return (
        reduction.operator in ("min", "max", "and", "or", "xor")
        and all(isinstance(access.array.element_type, IntType) for access in reduction.accesses)
        and not any(isinstance(instruction, Cast) for instruction in reduction.instructions)
    )


def _turns(scop: Scop, ring: Array) -> isl.UnionMap:
    """From each instance to those that write further on in `ring`, and so may take its row's place."""
    uses = [(a, s.domain) for s in scop.statements for a in s.accesses if a.array is ring]
    touched = union(access.relation.intersect_domain(domain) for access, domain in uses)
    written = union(access.relation.intersect_domain(domain) for access, domain in uses if access.is_write)
    one, other = (", ".join(f"{side}{k}" for k in range(len(ring.shape))) for side in "ab")
    require(not ring.pinned_rows or ring.periods[ring.refills], "a ring pins rows that have no period")
    tests = (
        " and ".join(
            [f"b{k} = a{k}" for k in range(position)]
            + [f"b{position} >= a{position} + {period}"]
            + [f"a{position} >= {ring.pinned_rows}"] * (position == ring.refills and ring.pinned_rows > 0)
        )
        for position, period in enumerate(ring.periods)
        if period
    )
    further = union(isl.Map(f"{{ {ring.name}[{one}] -> {ring.name}[{other}] : {test} }}") for test in tests)
    further = further if ring.ring_when is None else further.intersect_params(ring.ring_when)
    return touched.apply_range(further).coalesce().apply_range(written.reverse())


def _by_names(pairs: isl.UnionMap) -> _Pairs:
    parts = maps_in(pairs.coalesce())
    return {(m.get_tuple_name(isl.dim_type.in_), m.get_tuple_name(isl.dim_type.out)): m for m in parts}


class _Order:
    """Sums up subtrees as the instances that they run, and checks their order on the way."""

    def __init__(self, scop: Scop, claims: Claims, commuting: dict[MemoryAccess, object]) -> None:
        self.claims = claims
        groups: dict[tuple[bool, object], list[isl.Map]] = {}
        for access in (access for statement in scop.statements for access in statement.accesses):
            groups.setdefault((access.is_write, commuting.get(access)), []).append(access.relation)
        touched = {key: union(relations).coalesce() for key, relations in groups.items()}
        binding: list[isl.UnionMap] = []
        free: list[isl.UnionMap] = []
        for (write, written), (other, elements) in product(touched.items(), repeat=2):
            if write[0]:
                is_free = write[1] is not None and write[1] == other[1]
                (free if is_free else binding).append(written.apply_range(elements.reverse()))
        times = isl.MultiUnionPwAff.from_union_map(scop.schedule.get_map())
        conflicts = union([*binding, *(pairs.reverse() for pairs in binding)]).coalesce()
        same = scop.schedule.get_domain().universe().identity()
        before = conflicts.lex_lt_at_multi_union_pw_aff(times).union(same)
        self.claims.never(
            conflicts.eq_at_multi_union_pw_aff(times)
            .subtract(same)
            .intersect_domain(scop.schedule.get_domain())
            .intersect_range(scop.schedule.get_domain()),
            "the model leaves the order of two instances open",
        )
        turns = union(_turns(scop, array) for array in scop.arrays if array.periods)
        self.claims.never(turns.intersect(same), "one instance touches two rows that share a place in a ring")
        before = before.union(turns)
        self.before = _by_names(before)
        self.racing = _by_names(union([before, *free])) if free else self.before

    def sequence(self, nodes: Nodes, around: _Around) -> _Instances:
        earlier: _Instances = {}
        for node in nodes:
            later = self._node(node, around)
            for (first, second), pairs in self.before.items():
                if first in later and second in earlier:
                    wrong = pairs.intersect_domain(later[first]).intersect_range(earlier[second])
                    self.claims.never(wrong, _reversal(first, second), around)
            earlier = _joined(earlier, later)
        return earlier

    def _node(self, node: Node, around: _Around) -> _Instances:
        claims = self.claims
        if isinstance(node, Run):
            return self._run(node, node.points, around) if node.is_instance else {}
        if isinstance(node, If):
            sides = zip((node.body, node.otherwise), claims.branches(node), strict=True)
            return _joined(*(_when(self.sequence(body, (*around, holds)), holds) for body, holds in sides))
        assert isinstance(node, ForLoop)
        iterations = claims.iterations(node)
        body = _when(self.sequence(node.body, (*around, iterations)), iterations)
        return self._repeated(node, body, around)

    def _run(self, run: Run, points: Sequence[Point], around: _Around) -> _Instances:
        if not points:
            instance = self.claims.instance(run).intersect_params(self.claims.all_hold(run.mask))
            return {instance.get_tuple_name(): instance}
        iterations = self.claims.iterations(points[0])
        body = _when(self._run(run, points[1:], (*around, iterations)), iterations)
        return self._repeated(points[0], body, around)

    def _repeated(self, loop: ForLoop | Point, body: _Instances, around: _Around) -> _Instances:
        """The instances of all iterations, given those of one."""
        ran = {name: over(instances, [loop.variable]) for name, instances in body.items()}
        backwards, forwards = _BACKWARDS, _FORWARDS
        if isinstance(loop, ForLoop) and loop.stride:
            forwards = self._ahead(loop.stride)
            backwards = forwards.reverse()
            self._check_hit(loop, forwards, ran, around)
        claims = [(self.before, backwards)]
        if isinstance(loop, Point) and loop.lanes > 1:
            together = f"{{ [a] -> [b] : a < b and floor(a / {loop.lanes}) = floor(b / {loop.lanes}) }}"
            claims.append((self.racing, _FORWARDS if loop.lanes == loop.count else isl.Map(together)))
        elif isinstance(loop, ForLoop) and (loop.team or loop.hints.independent):
            claims.append((self.racing, forwards))
        for conflicts, iterations in claims:
            for (first, second), pairs in conflicts.items():
                if first in ran and second in ran:
                    wrong = ran[first].apply_range(pairs).intersect(iterations.apply_range(ran[second]))
                    fault = (
                        _reversal(first, second)
                        if iterations is backwards
                        else f"{first} and {second} conflict, but run in no order"
                    )
                    self.claims.never(wrong, fault, around)
        return {name: instances.range().coalesce() for name, instances in ran.items()}

    def _ahead(self, distance: Polynomial) -> isl.Map:
        """`{ [a] -> [b] : b >= a + distance }`"""
        gaps = isl.Set.from_pw_aff(self.claims.function(distance)).apply(isl.Map("{ [d] -> [e] : e >= d }"))
        return gaps.translation()

    def _check_hit(self, loop: ForLoop, ahead: isl.Map, ran: dict[str, isl.Map], around: _Around) -> None:
        """A loop with a stride takes its first value, and one of any `stride` values in a row after that.

        `ran` has the instances for all values. Each must run at the first, or for a whole stride from its own
        first value on.
        """
        first = self.claims.point("first", (loop.lower,)).reset_tuple_id()
        within = isl.Map("{ [a] -> [b] : b >= a }").subtract(ahead)
        for name, instances in ran.items():
            values = instances.reverse()
            wanted = (
                values.subtract_domain(values.intersect_range(first).domain()).lexmin().apply_range(within)
            )
            self.claims.never(
                wanted.subtract(values), f"an instance of {name} may fall between two tiles", around
            )


_BACKWARDS, _FORWARDS = isl.Map("{ [a] -> [b] : b < a }"), isl.Map("{ [a] -> [b] : b > a }")


def _reversal(first: str, second: str) -> str:
    return f"an instance of {second} would run twice, or before one of {first} that it has to follow"


def _when(instances: _Instances, condition: isl.Set) -> _Instances:
    return {name: own.intersect_params(condition) for name, own in instances.items()}


def _joined(one: _Instances, other: _Instances) -> _Instances:
    return one | {
        name: own.union(one[name]).coalesce() if name in one else own for name, own in other.items()
    }
