"""Loops in the shape that clang gives them: the test in the header, one latch, and a counter with `nsw`.

The header's PHIs are made before the body is seen, from the forms that earlier attempts found. If the body
then hands back something that they do not cover, the form is widened and the kernel is lowered again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import Symbol
from polyscop.frontend.python.core.values import (
    ONE,
    UNBOUND,
    ZERO,
    ArrayView,
    Number,
    Object,
    Range,
    hull,
    limits,
    members,
    overlap,
    restricted,
)
from polyscop.frontend.python.core.writer import Path
from polyscop.frontend.python.flow import accumulators, sums
from polyscop.frontend.python.flow.merging import Extract, Form, build, form_of, join, kind_of, merge
from polyscop.frontend.python.primitives import integers


class LoopBuilder:
    """Builds one loop. Make it on the path before the loop; the emitter is then in the header."""

    def __init__(self, code: Emitter, keyword: str, carried: Iterable[str] = ()) -> None:
        self._code, self._keyword, self._site = code, keyword, code.site()
        self._before = code.path.block
        self.header = code.function.add_block(f"{keyword}.cond")
        if code.reassociate:
            code.ranges.reordered_loops.add(self.header)
        self._fields: list[tuple[str, ir.Phi, Extract]] = []
        self._advance: Callable[[], None] = lambda: None
        self._runs_if: Polynomial | None = None  # Not negative if the body runs at least once.
        self.counter: Symbol | None = None
        self.breaks: list[Path | None] = []
        self.continues: list[Path | None] = []
        self.exit: Path | None = None  # Where the test fails.
        self._first = dict(code.path.variables)
        self.carried = {name: self._carry(name) for name in carried}
        path = code.path
        code.jump(self.header)
        code.enter(Path(self.header, path.variables | self.carried, path.facts))
        code.loops.append(self)

    def _carry(self, name: str) -> Object:
        code = self._code
        first = code.path.variables.get(name, UNBOUND)
        known = code.findings.forms.get((self._site, name))
        if known is None and isinstance(first, ArrayView):
            return first  # `A += 1` assigns A, but only what it held before.
        form = form_of(code, first) if known is None else join(code, known, form_of(code, first))
        code.findings.forms[self._site, name] = form

        def field(type: ir.Type, extract: Extract) -> ir.Value:
            phi = self.header.insert(ir.Phi(type, [(self._before, extract(first) or ir.zero(type))]))
            phi.name = name
            self._fields.append((name, phi, extract))
            return phi

        return sums.noted(code, build(code, form, field))

    def count(self, span: Range) -> Number:
        """Test a counter, enter the body, and return the counter. The range must come from `counted`."""
        code, start, stop, step = self._code, span.start, span.stop, span.step
        sign = 1 if step.constant > 0 else -1
        phi = self.header.insert(ir.Phi(ir.I64, [(self._before, start.value)]), self.header.first)
        self._runs_if = (stop.polynomial - start.polynomial) * sign - 1
        bounds = overlap(limits(step.dtype), hull(start.polynomial.interval, stop.polynomial.interval))
        first = overlap(bounds, start.polynomial.interval)
        symbol = code.prover.symbol((first[0], bounds[1]) if sign > 0 else (bounds[0], first[1]))
        self.counter, counter = symbol, integers.exactly(int, phi, Polynomial.of(symbol))
        symbol.facts = [(counter.polynomial - start.polynomial) * sign, (stop.polynomial - symbol) * sign - 1]
        most = code.prover.ceiling(self._runs_if + 1, code.inequalities)
        code.ranges.trips[self.header] = most or (start.value, stop.value)
        goes_on = code.compare("slt" if sign > 0 else "sgt", phi, stop.value)
        self.test(Number(bool, goes_on, (0, 1), if_true=(self._runs_if,)))

        def advance() -> None:
            following = code.binary("add", phi, step.value, "nsw")
            phi.add_incoming(code.path.block, following)

        self._advance = advance
        return counter

    def test(self, goes_on: Number) -> None:
        body, self.exit = self._code.fork(goes_on, (f"{self._keyword}.body", f"{self._keyword}.end"))
        self._code.enter(body)

    def close(self) -> None:
        """Jump back from the end of the body, and enter the path on which the test has failed."""
        code = self._code
        code.loops.pop()
        code.enter(merge(code, [code.leave(), *self.continues], f"{self._keyword}.inc"))
        returning: dict[str, Form] = {}
        if code.is_reachable:
            latest = {name: code.path.variables.get(name, UNBOUND) for name in self.carried}
            returning = {name: form_of(code, value) for name, value in latest.items()}
            for name, value in latest.items():
                self._widen(name, value, returning[name])
            for name, phi, extract in self._fields if code.findings.is_settled else ():
                phi.add_incoming(code.path.block, extract(latest[name]) or ir.zero(phi.type))
            if self._runs_if is None and code.findings.is_settled:
                self._bound_trips(latest)
            self._advance()
            code.jump(self.header).metadata["llvm.loop"] = code.debug.loop(code.place)
        code.enter(self.exit)
        for name, form in returning.items() if self.exit else ():
            self._forget_first_type(name, form)
        if self._runs_if is not None and returning and code.findings.is_settled:
            self._bound_sums(self._runs_if + 1)

    def _bound_trips(self, latest: dict[str, Object]) -> None:
        """Count a `while` loop by an integer that moves one way in each iteration, towards a known bound."""
        code = self._code
        for name, new in latest.items():
            first, old = self._first.get(name), self.carried[name]
            if not all(isinstance(x, Number) and x.is_integer for x in (first, old, new)):
                continue
            assert first is not None
            change = new.polynomial - old.polynomial
            steps = [
                bounds for operand, bounds in code.ranges.terms.get(new.value, ()) if operand is old.value
            ]
            for sign in (1, -1):
                most = code.prover.ceiling((new.polynomial - first.polynomial) * sign + 1, code.inequalities)
                moves = new.type is int and any(min(low * sign, high * sign) > 0 for low, high in steps)
                if most and (moves or code.assume(change * sign - 1)):
                    code.ranges.trips[self.header] = most
                    return

    def _bound_sums(self, iterations: Polynomial) -> None:
        code, variables = self._code, self._code.path.variables
        most = code.prover.ceiling(iterations, code.inequalities)
        if most is None:
            return
        for name, phi, _ in self._fields:
            accumulators.note_drift(code, phi, most)
            first, last = self._first.get(name), variables[name]
            if isinstance(first, Number) and isinstance(last, Number) and last.value is phi:
                variables[name] = accumulators.bounded(code, first, last)

    def _widen(self, name: str, latest: Object, form: Form) -> None:
        code, key = self._code, (self._site, name)
        known = code.findings.forms.get(key)
        if known is None and latest is self.carried[name]:
            return
        widened = join(code, known or form_of(code, self.carried[name]), form, widens=True)
        code.findings.forms[key] = widened
        code.findings.is_settled &= widened == known

    def _forget_first_type(self, name: str, returning: Form) -> None:
        """Drop the types that a variable has only before the loop, if guards ensure that the body runs."""
        variables = self._code.path.variables
        value = variables[name]
        has_others = any(kind_of(member) not in returning for _, member in members(value))
        if has_others and self._runs_if is not None and self._code.assume(self._runs_if):
            variables[name] = restricted(value, lambda member: kind_of(member) in returning)


def counted(code: Emitter, span: Range) -> tuple[Range, Callable[[Number], Number]]:
    """A range with a constant step that cannot overflow, and how its elements give those of `span`."""
    step = span.step.constant
    if step and integers.fits(code, span.stop.polynomial + step - (1 if step > 0 else -1), span.step.dtype):
        return span, lambda counter: counter
    length = integers.count_steps(code, span.start, span.stop, span.step)
    return Range(ZERO, length, ONE), lambda counter: element_of(code, span, counter)


def element_of(code: Emitter, span: Range, position: Number) -> Number:
    """`span[position]`, for a position that exists."""
    element = integers.add(code, span.start, integers.multiply(code, position, span.step))
    ascends = integers.decide(code, span.step, ZERO).constant
    if ascends is None or span.step.constant in (1, -1):
        return element
    sign, between = 1 if ascends else -1, hull(span.start.polynomial.interval, span.stop.polynomial.interval)
    symbol = code.prover.symbol(overlap(limits(element.dtype), between))
    exact = Polynomial.of(symbol)
    symbol.facts = [(exact - span.start.polynomial) * sign, (span.stop.polynomial - exact) * sign - 1]
    return replace(element, polynomial=exact, bounds=symbol.interval)


@contextmanager
def nest(
    code: Emitter, shape: Sequence[Number], order: Sequence[int], carried: Sequence[str] = ()
) -> Iterator[list[Number]]:
    """Loops over the axes of a shape that are in `order`, from the outside in. They may assign `carried`."""
    loops, indices = [], [ZERO] * len(shape)
    for axis in order:
        if shape[axis].constant != 1:
            loops.append(LoopBuilder(code, "for", carried))
            indices[axis] = loops[-1].count(Range(ZERO, shape[axis], ONE))
            code.name(indices[axis].value, f"axis{axis}")
    yield indices
    for loop in reversed(loops):
        loop.close()
