"""Bound the absolute value of each integer in a kernel by a polynomial that guards can compute.

    for i in range(1, n):                           |best[i]| <= largest(best) + n * largest(gain)
        best[i] = max(best[i - 1] + gain[i], 0)

The variables of the polynomial are arguments, trip counts and, if arrays may be scanned, the largest absolute
value in an array before the call. A *state* is what carries values round a loop: a header PHI, or all
elements of an array. The states on one cycle share a bound X. If each update is at most X plus a step, then X
is at most the largest first value plus the sum of all steps that run. Otherwise their types bound them.

Wrapping never makes an absolute value larger, so the bounds hold whether or not anything overflows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

from polyscop import ir
from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.pointers import underlying_objects
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.emitter import Emitter
from polyscop.frontend.python.integers import POWER
from polyscop.frontend.python.overflow.contents import known_contents
from polyscop.frontend.python.prover import formula

Node = tuple[ir.Value, bool]  # An integer, or the pointer of an array, and whether it is read as signed.
_ZERO, _ONE = Polynomial.of(0), Polynomial.of(1)
_MAX_TERMS, _MAX_FORMULA = 64, 2000
_TINY = 1 << 16  # A range this small is not worth refining.


@dataclass(frozen=True, slots=True)
class _Bound:
    """At most the larger of `seed` and `gain * X + step`."""

    seed: Polynomial
    gain: Fraction = Fraction(0)
    step: Polynomial = _ZERO


def _upper(a: Polynomial, b: Polynomial) -> Polynomial:
    """No variable or coefficient is negative, so the larger of each coefficient covers both."""
    return Polynomial((m, max(a.terms.get(m, 0), b.terms.get(m, 0))) for m in a.terms | b.terms)


def _either(a: _Bound, b: _Bound) -> _Bound:
    return _Bound(_upper(a.seed, b.seed), max(a.gain, b.gain), _upper(a.step, b.step))


def _sum(a: _Bound, b: _Bound) -> _Bound:
    if a.gain and b.gain:
        return _Bound(_ZERO, a.gain + b.gain, _upper(a.seed, a.step) + _upper(b.seed, b.step))
    a, b = (a, b) if a.gain else (b, a)
    return _Bound(a.seed + b.seed, a.gain, a.step + b.seed if a.gain else _ZERO)


def _product(a: _Bound, b: _Bound) -> _Bound | None:
    a, b = (a, b) if a.gain else (b, a)
    if b.gain or (a.gain and b.seed.constant is None):
        return None
    return _Bound(a.seed * b.seed, a.gain * (b.seed.constant or 0), a.step * b.seed)


def _quotient(a: _Bound, divisor: int) -> _Bound:
    seed, step = (Polynomial((m, -(-c // divisor)) for m, c in p.terms.items()) for p in (a.seed, a.step))
    return _Bound(seed, a.gain / divisor, step + 1 if a.gain else step)


class Magnitudes:
    def __init__(self, code: Emitter, may_scan: bool) -> None:
        self._code, self._may_scan = code, may_scan
        self._forest = loop_forest(code.function)
        blocks = dominators(code.function).reverse_post_order
        self._position: dict[ir.Value, int] = {x: k for k, x in enumerate(x for b in blocks for x in b)}
        self._contents = known_contents(code)
        self._bounds: dict[Node, _Bound] = {}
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
        known = self._code.trips.get(loop.header)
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
        return value in self._contents or (
            isinstance(value, ir.Phi) and bool(self._forest.headed_by(value.block))
        )

    def _updates(self, state: Node) -> list[tuple[Node, ir.Instruction]]:
        """What a state may be set to, and the instruction that does it."""
        value, is_signed = state
        if isinstance(value, ir.Phi):
            return [((operand, is_signed), value) for operand in value.operands]
        return [((store.value, is_signed), store) for store in self._contents[value].stores]

    def _needs(self, node: Node) -> list[Node]:
        if not self._is_state(node[0]):
            return self._rule(node)[0]
        updates = self._updates(node)
        spans = [self._code.trips.get(loop.header) for _, at in updates for loop in self._nest(at)]
        ends = [(end, True) for span in spans if isinstance(span, tuple) for end in span]
        return [source for source, _ in updates] + ends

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
        first = reduce(_upper, map(self._first, states))
        headers = {value.block for value, _ in states if isinstance(value, ir.Phi)}
        has_array = any(value in self._contents for value, _ in states)
        growth = _ZERO
        for source, at in (update for state in states for update in self._updates(state)):
            bound = self._bounds[source]
            if bound.gain > 1:
                return None
            first, step = _upper(first, bound.seed), bound.step
            for loop in self._nest(at) if step.terms else ():
                if has_array or loop.header in headers:
                    span = self._code.trips.get(loop.header)
                    is_circular = isinstance(span, tuple) and any((end, True) in component for end in span)
                    if is_circular or (trips := self.trips(loop)) is None:
                        return None
                    step *= trips
            growth += step
        return _Bound(first + growth)

    def _first(self, state: Node) -> Polynomial:
        """The bound on an array before the call. What a local one holds at first is zero or meaningless."""
        number = self._contents[state[0]].number if state[0] in self._contents else None
        if number is None:
            return _ZERO
        dtype, most = self._code.arrays[number].dtype, self._most(state)
        if not self._may_scan or (dtype.kind == "i" and not state[1]):
            return Polynomial.of(most)
        name = f"largest(a[{number}])"
        self.scans[name] = number
        return self._variable(name, 1 << 8 * dtype.itemsize)

    def _most(self, node: Node) -> int:
        value, is_signed = node
        type = self._contents[value].type if value in self._contents else value.type
        assert isinstance(type, ir.IntType)
        return 1 << type.bits - 1 if is_signed else (1 << type.bits) - 1

    def _known(self, node: Node) -> int:
        """The bound that lowering found."""
        number = self._code.numbers.get(node[0])
        if number is None or (number.bounds[0] < 0 and not node[1]):
            return self._most(node)
        return min(self._most(node), max(map(abs, number.bounds)))

    def _capped(self, node: Node, bound: _Bound | None) -> _Bound:
        known = self._known(node)
        if bound is None or len(bound.seed.terms) + len(bound.step.terms) > _MAX_TERMS:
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
        number = self._code.numbers.get(value)
        early = formula(number.polynomial) if number and (is_signed or number.bounds[0] >= 0) else ""
        if early:
            return [], lambda: _Bound(self._variable(f"abs{early}", known))
        if not isinstance(value, ir.Instruction) or known < min(_TINY, self._most(node)):
            return [], lambda: None
        if value in self._code.ceilings and (is_signed or (number and number.bounds[0] >= 0)):
            return [self._code.ceilings[value]], lambda bound: bound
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
                return [(array, is_signed) for array in arrays], lambda *bounds: reduce(_either, bounds)
        elif name in ("phi", "select", *ir.EXTREMA):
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
        if a.gain or b.gain:
            return None
        base = Polynomial.of(2) if operation == "shl" else _upper(a.seed, _ONE)
        most = base.interval[1] ** min(64, b.seed.interval[1])
        text = f"({formula(base)} ** min(64, {formula(b.seed)}))"
        is_fixed = None not in (base.constant, b.seed.constant) or len(text) > _MAX_FORMULA
        power = Polynomial.of(most) if is_fixed else self._variable(text, most)
        return _Bound(a.seed * power if operation == "shl" else power)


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
