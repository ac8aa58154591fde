"""Bound the absolute value of each integer in a kernel by a polynomial that guards can compute.

    for i in range(1, n):                           |best[i]| <= largest(best) + n * largest(gain)
        best[i] = max(best[i - 1] + gain[i], 0)

The variables of the polynomial are arguments, trip counts and, if arrays may be scanned, the largest absolute
value in an array before the call. A *state* is what carries values round a loop: a header PHI, or
a store to an array. The states on one cycle share a bound X. If each update is at most X plus a step, then X
is at most the largest first value plus the sum of all steps that run. An update of a PHI that multiplies X
multiplies that bound each time it runs. Otherwise their types bound the states.

Wrapping never makes an absolute value larger, so the bounds hold whether or not anything overflows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

from polyscop import ir
from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.pointers import underlying_objects
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import formula
from polyscop.frontend.python.overflow.contents import known_contents
from polyscop.frontend.python.overflow.signs import limit_in, natural_if
from polyscop.frontend.python.primitives.integers import POWER

Node = tuple[
    ir.Value, bool
]  # An integer, a store or an array's first contents, and whether it is read as signed.
_ZERO, _ONE = Polynomial.of(0), Polynomial.of(1)
_MAX_TERMS, _MAX_FORMULA = 64, 2000
_TINY = 1 << 16  # A range this small is not worth refining.


@dataclass(frozen=True, slots=True)
class _Bound:
    """The bound `max(seed, gain * factor * X + step)`, where X bounds the states of the present cycle."""

    seed: Polynomial
    gain: Fraction = Fraction(0)
    step: Polynomial = _ZERO
    factor: Polynomial = _ONE

    @property
    def multiplies(self) -> bool:
        return self.gain > 1 or (self.gain > 0 and self.factor != _ONE)


def _upper(a: Polynomial, b: Polynomial) -> Polynomial:
    """A polynomial no less than `a` or `b`, given that no variable or coefficient is negative."""
    return Polynomial((m, max(a.terms.get(m, 0), b.terms.get(m, 0))) for m in a.terms | b.terms)


def _either(a: _Bound, b: _Bound) -> _Bound:
    return _Bound(
        _upper(a.seed, b.seed), max(a.gain, b.gain), _upper(a.step, b.step), _upper(a.factor, b.factor)
    )


def _sum(a: _Bound, b: _Bound) -> _Bound:
    if a.gain and b.gain:
        step = _upper(a.seed, a.step) + _upper(b.seed, b.step)
        return _Bound(_ZERO, a.gain + b.gain, step, _upper(a.factor, b.factor))
    a, b = (a, b) if a.gain else (b, a)
    return replace(a, seed=a.seed + b.seed, step=a.step + b.seed if a.gain else _ZERO)


def _product(a: _Bound, b: _Bound) -> _Bound | None:
    a, b = (a, b) if a.gain else (b, a)
    if b.gain:
        return None
    scaled = replace(a, seed=a.seed * b.seed, step=a.step * b.seed)
    if b.seed.constant is not None:
        return replace(scaled, gain=a.gain * b.seed.constant)
    return replace(scaled, factor=a.factor * b.seed) if a.gain else scaled


def _quotient(a: _Bound, divisor: int) -> _Bound:
    seed, step = (Polynomial((m, -(-c // divisor)) for m, c in p.terms.items()) for p in (a.seed, a.step))
    return _Bound(seed, a.gain / divisor, step + 1 if a.gain else step, a.factor)


class Magnitudes:
    def __init__(self, code: Emitter, may_scan: bool) -> None:
        self._code, self._may_scan = code, may_scan
        self._forest = loop_forest(code.function)
        blocks = dominators(code.function).reverse_post_order
        self._position: dict[ir.Value, int] = {x: k for k, x in enumerate(x for b in blocks for x in b)}
        self._contents = known_contents(code)
        self._bounds: dict[Node, _Bound] = {}
        self.conditions: dict[str, None] = {}  # What else the bounds so far take for granted.
        self.scans: dict[str, int] = {}  # The number of the array that each such variable is about.

    def of(self, value: ir.Value, is_signed: bool) -> Polynomial:
        for component in _components((value, is_signed), self._needs, self._bounds):
            self._solve(component)
        return self._bounds[value, is_signed].seed

    def of_result(self, operation: str, left: ir.Value, right: ir.Value, is_signed: bool) -> Polynomial:
        """A bound on the true result of "add", "mul", "shl" or "pow", or of "sub" if it is signed."""
        a, b = (_Bound(self.of(value, is_signed)) for value in (left, right))
        bound = self._combined(operation, a, b)
        assert bound
        return bound.seed

    def trips(self, loop: Loop) -> Polynomial | None:
        """How often the body runs at most, each time that the loop is entered."""
        known = self._code.ranges.trips.get(loop.header)
        if isinstance(known, tuple):
            return self.of(known[0], True) + self.of(known[1], True) + 1
        if known is None or known.constant is not None:
            return known and Polynomial.of(max(1, known.constant or 0))
        return self._variable(f"max(1, {formula(known)[1:-1]})", max(1, known.interval[1]))

    def _variable(self, text: str, most: int) -> Polynomial:
        return Polynomial.of(self._code.prover.symbol((0, max(0, most)), text))

    def _nest(self, instruction: ir.Instruction) -> list[Loop]:
        loop = self._forest.innermost(instruction.block)
        return loop.nest if loop else []

    # The graph.

    def _is_state(self, value: ir.Value) -> bool:
        is_header_phi = isinstance(value, ir.Phi) and self._forest.headed_by(value.block) is not None
        return is_header_phi or isinstance(value, ir.Store)

    def _updates(self, state: Node) -> list[tuple[list[Node], ir.Instruction]]:
        """What a state may be set to, as `_limited` gives it, and the instruction that does it."""
        value, is_signed = state
        if isinstance(value, ir.Phi):
            return [(self._limited(x, block, is_signed), value) for block, x in value.incoming]
        assert isinstance(value, ir.Store)
        return [(self._limited(value.value, value.block, is_signed), value)]

    def _limited(self, value: ir.Value, block: ir.Block, is_signed: bool) -> list[Node]:
        """The value, and then one that is known to be no less in that block, if there is any."""
        limit = limit_in(block, value) if is_signed and self._may_scan else None
        return [(x, is_signed) for x in (value, limit) if x]

    def _within(self, node: Node, limit: Node | None = None) -> _Bound:
        """The bound on a value, or if that grows too fast and the value cannot be negative, on its limit."""
        bound = self._bounds[node]
        if limit and bound.multiplies and not self._bounds[limit].multiplies and self._may_scan:
            conditions = natural_if(self._code, self._contents, node[0])
            if conditions is not None:
                self.conditions.update(dict.fromkeys(conditions))
                return self._bounds[limit]
        return bound

    def _needs(self, node: Node) -> list[Node]:
        if not self._is_state(node[0]):
            return self._rule(node)[0]
        updates = self._updates(node)
        spans = [self._code.ranges.trips.get(loop.header) for _, at in updates for loop in self._nest(at)]
        ends = [(end, True) for span in spans if isinstance(span, tuple) for end in span]
        return [source for sources, _ in updates for source in sources] + ends

    def _solve(self, component: list[Node]) -> None:
        states = [node for node in component if self._is_state(node[0])]
        others = sorted(set(component) - set(states), key=lambda node: self._position.get(node[0], -1))
        if states:
            self._bounds.update(dict.fromkeys(states, _Bound(_ZERO, Fraction(1))))
            self._evaluate(others)
            shared = self._shared_bound(states, set(component))
            self._bounds.update((state, self._capped(state, shared)) for state in states)
        self._evaluate(others)

    def _shared_bound(self, states: list[Node], component: set[Node]) -> _Bound | None:
        headers = {value.block for value, _ in states if isinstance(value, ir.Phi)}
        has_array = any(isinstance(value, ir.Store) for value, _ in states)
        places = {value.pointer for value, _ in component if isinstance(value, ir.MemoryInstruction)}
        first, growth, scale = _ZERO, _ZERO, _ONE
        for sources, at in (update for state in states for update in self._updates(state)):
            bound = self._within(*sources)
            first = _upper(first, bound.seed)
            if bound.multiplies or bound.step.terms:
                loops = [loop for loop in self._nest(at) if has_array or loop.header in headers]
                if isinstance(at, ir.Store) and len(states) == len(places) == 1:  # Each element grows alone.
                    loops = self._repeating(at, loops)
                runs = self._runs(loops, component)
                if runs is None or (bound.multiplies and has_array):
                    return None
                growth += bound.step * runs
                scale *= self._power(bound.factor * math.ceil(bound.gain), runs) if bound.multiplies else 1
        return _Bound((first + growth) * scale)

    def _runs(self, loops: list[Loop], component: set[Node]) -> Polynomial | None:
        """The product of the trip counts, unless one of them depends on what is being bounded."""
        product = _ONE
        for loop in loops:
            span = self._code.ranges.trips.get(loop.header)
            is_circular = isinstance(span, tuple) and any((end, True) in component for end in span)
            if is_circular or (trips := self.trips(loop)) is None:
                return None
            product *= trips
        return product

    def _power(self, base: Polynomial, exponent: Polynomial) -> Polynomial:
        """At least 1, and exact until it is too large for any type."""
        most = max(1, min(base.interval[1], 1 << 64)) ** min(64, exponent.interval[1])
        text = f"(max(1, {formula(base)[1:-1]}) ** min(64, {formula(exponent)[1:-1]}))"
        is_fixed = None not in (base.constant, exponent.constant) or len(text) > _MAX_FORMULA
        return Polynomial.of(most) if is_fixed else self._variable(text, most)

    def _before_call(self, array: Node) -> Polynomial:
        """A bound on an array's elements at the start. Those of a local array are zero or unspecified."""
        number = self._contents[array[0]].number
        if number is None:
            return _ZERO
        dtype = self._code.interface.arrays[number].dtype
        if not self._may_scan or (dtype.kind == "i" and not array[1]):
            return Polynomial.of(self._most(array))
        name = f"largest(a[{number}])"
        self.scans[name] = number
        return self._variable(name, 1 << 8 * dtype.itemsize)

    def _may_feed(self, store: ir.Store, load: ir.Load) -> bool:
        """Whether the load may read what the store wrote to the same array."""
        nest = self._nest(store)
        if self._position[store] < self._position[load]:
            return True
        is_single_update = load.pointer is store.pointer and not self._repeating(store, nest)
        return bool(nest) and load in nest[0] and not is_single_update

    def _repeating(self, store: ir.Store, loops: list[Loop]) -> list[Loop]:
        """The loops in which the store may write one element again."""
        return [loop for loop in loops if loop.header not in self._code.ranges.spreads.get(store, ())]

    def _most(self, node: Node) -> int:
        value, is_signed = node
        stored = value.value if isinstance(value, ir.Store) else value
        type = self._contents[value].type if value in self._contents else stored.type
        assert isinstance(type, ir.IntType)
        return 1 << type.bits - 1 if is_signed else (1 << type.bits) - 1

    def _known(self, node: Node) -> int:
        """The bound that lowering found."""
        number = self._code.ranges.numbers.get(node[0])
        if number is None or (number.bounds[0] < 0 and not node[1]):
            return self._most(node)
        return min(self._most(node), max(map(abs, number.bounds)))

    def _capped(self, node: Node, bound: _Bound | None) -> _Bound:
        known = self._known(node)
        if bound is None or sum(len(p.terms) for p in (bound.seed, bound.step, bound.factor)) > _MAX_TERMS:
            return _Bound(Polynomial.of(known))
        is_useless = sum(bound.seed.terms.values()) >= known
        return _Bound(Polynomial.of(known)) if is_useless and not bound.gain else bound

    def _evaluate(self, nodes: list[Node]) -> None:
        for node in nodes:
            sources, combine = self._rule(node)
            self._bounds[node] = self._capped(node, combine(*(self._bounds[x] for x in sources)))

    # What each instruction does to bounds.

    def _rule(self, node: Node) -> tuple[list[Node], Callable[..., _Bound | None]]:
        """The nodes that a bound follows from, and how it does."""
        (value, is_signed), known = node, self._known(node)
        if isinstance(value, ir.ConstantInt):
            return [], lambda: _Bound(Polynomial.of(abs(value.value) if is_signed else value.unsigned))
        if value in self._contents:
            return [], lambda: _Bound(self._before_call(node))
        number = self._code.ranges.numbers.get(value)
        early = formula(number.polynomial) if number and (is_signed or number.bounds[0] >= 0) else ""
        if early:
            return [], lambda: _Bound(self._variable(f"abs{early}", known))
        if not isinstance(value, ir.Instruction) or known < min(_TINY, self._most(node)):
            return [], lambda: None
        if value in self._code.ranges.ceilings and (is_signed or (number and number.bounds[0] >= 0)):
            return [self._code.ranges.ceilings[value]], lambda bound: bound
        return self._instruction_rule(value, is_signed)

    def _instruction_rule(
        self, value: ir.Instruction, is_signed: bool
    ) -> tuple[list[Node], Callable[..., _Bound | None]]:
        name, operands = value.opcode, value.operands
        if isinstance(value, ir.Call):
            name, operands = "pow" if value.callee_name == POWER else value.intrinsic, value.arguments
        nodes = [(operand, is_signed) for operand in operands]
        if isinstance(value, ir.Load):
            arrays = [x for x in underlying_objects(value.pointer) if not isinstance(x, ir.Constant)]
            if arrays and all(x in self._contents and self._contents[x].type == value.type for x in arrays):
                stores = [
                    x for array in arrays for x in self._contents[array].stores if self._may_feed(x, value)
                ]
                return [(x, is_signed) for x in (*arrays, *stores)], lambda *bounds: reduce(_either, bounds)
        elif isinstance(value, ir.Phi):
            arms = [self._limited(operand, block, is_signed) for block, operand in value.incoming]
            return [x for arm in arms for x in arm], lambda *_: reduce(
                _either, (self._within(*x) for x in arms)
            )
        elif name == "smin" and is_signed:
            return nodes, lambda *_: _either(self._within(*nodes), self._within(*nodes[::-1]))
        elif name in ("select", *ir.EXTREMA):
            return nodes[name == "select" :], lambda *bounds: reduce(_either, bounds)
        elif name in ("zext", "trunc") or (name == "sext" and is_signed):
            return [(operands[0], is_signed and name != "zext")], lambda bound: bound
        elif name in ("add", "mul", "and", "or", "xor", "shl", "pow") or (name == "sub" and is_signed):
            return nodes, lambda a, b: self._combined(name, a, b)
        elif name in (("sdiv", "ashr") if is_signed else ("udiv", "lshr")):
            amount = operands[1].value if isinstance(operands[1], ir.ConstantInt) else 0
            divisor = max(1, amount if name.endswith("div") else 1 << max(0, min(amount, 64)))
            return nodes[:1], lambda bound: _quotient(bound, divisor) if divisor > 1 else bound
        return [], lambda: None

    def _combined(self, operation: str, a: _Bound, b: _Bound) -> _Bound | None:
        if operation == "mul":
            return _product(a, b)
        if operation not in ("shl", "pow"):
            return _sum(a, b)
        if b.gain or (a.gain and operation == "pow"):
            return None
        if operation == "pow":
            return _Bound(self._power(a.seed, b.seed))
        return _product(a, _Bound(self._power(Polynomial.of(2), b.seed)))


def _components(root: Node, needs: Callable[[Node], list[Node]], done: dict) -> Iterator[list[Node]]:
    """Tarjan's strongly connected components, each after those it needs. The caller adds each to `done`."""
    low: dict[Node, int] = {}
    stack: list[Node] = []
    pending: list[tuple[Node, int, Iterator[Node]]] = []

    def enter(node: Node) -> None:
        low[node] = len(stack)
        pending.append((node, len(stack), iter(needs(node))))
        stack.append(node)

    if root not in done:
        enter(root)
    while pending:
        node, depth, rest = pending[-1]
        following = next(rest, None)
        if following is None:
            pending.pop()
            if low[node] == depth:
                yield stack[depth:]
                del stack[depth:]
            else:
                low[pending[-1][0]] = min(low[pending[-1][0]], low[node])
        elif following not in done:
            if following in low:
                low[node] = min(low[node], low[following])
            else:
                enter(following)
