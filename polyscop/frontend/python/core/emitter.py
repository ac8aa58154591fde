"""The state of one attempt at lowering a kernel. Nearly every function takes it, as `code`.

code.binary(...), code.fork(...)     instructions and paths, from `InstructionWriter`
code.proves(...), code.assume(...)   the prover, given the facts of the present path
code.check(...), code.fail(...)      exceptions
code.interface, code.frame           what the caller passes in, and what it gets back
code.ranges, code.overflow           notes for the passes that settle overflow
code.findings                        notes for the next attempt
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.frame import Failure, Frame
from polyscop.frontend.python.core.interface import Interface
from polyscop.frontend.python.core.notes import Findings, MovableCheck, OverflowNotes, RangeNotes
from polyscop.frontend.python.core.prover import Prover
from polyscop.frontend.python.core.source import Source
from polyscop.frontend.python.core.values import Bounds, Fact, Limit, Number, overlap
from polyscop.frontend.python.core.writer import InstructionWriter


def _formatted(error: type[Exception], message: str, *details: int) -> Exception:
    return error(message.format(*details))


class Emitter(InstructionWriter):
    """An instruction writer that also proves claims, and emits checks for those that it cannot prove."""

    def __init__(self, source: Source, prover: Prover, findings: Findings) -> None:
        super().__init__(source)
        self.prover, self.findings = prover, findings
        self.interface, self.frame = Interface(self.function), Frame()
        self.ranges, self.overflow = RangeNotes(), OverflowNotes()
        self.loops: list[Any] = []  # The LoopBuilders that are open, outermost first.
        self.enabled: ir.Value = ir.TRUE  # Checks count only where this holds.
        self.movable_checks: list[MovableCheck] = []
        self._sites: Counter[Hashable] = Counter()

    @property
    def reassociate(self) -> bool:
        """Whether floats may be rounded otherwise than the interpreter does, here or in a caller."""
        return any(place.source.dialect.reassociates for place in self.place.chain())

    @property
    def prefers_libm(self) -> bool:
        return any(place.source.dialect.prefers_libm for place in self.place.chain())

    def site(self) -> Hashable:
        """A new key for a loop or allocation at the present place. It is the same in each attempt."""
        chain = tuple(place.node for place in self.place.chain())
        self._sites[chain] += 1
        return chain, self._sites[chain]

    def frame_word(self, index: ir.Value | int) -> ir.Value:
        position = ir.constant(ir.I64, index) if isinstance(index, int) else index
        return self.offset(ir.I64, self.frame.pointer, position, "inbounds")

    def frame_table(self, values: Sequence[ir.Value]) -> ir.Value:
        """Store 64-bit values to new words of the frame, and return the address of the first."""
        first = self.frame.reserve_words(len(values))
        for position, value in enumerate(values, first):
            self.insert(ir.Store(value, self.frame_word(position), 8))
        return self.frame_word(first)

    # Knowledge.

    @property
    def inequalities(self) -> list[Polynomial]:
        return [fact for fact in self.path.facts if isinstance(fact, Polynomial)]

    def proves(self, *claims: Polynomial) -> bool:
        """Whether none of the polynomials can be negative here, whatever the arguments."""
        return all(self.prover.condition(claim, self.inequalities) is True for claim in claims)

    def assume(self, *claims: Polynomial) -> bool:
        """Like `proves`, but guards on the arguments may be added to make it so."""
        return self.prover.guard(*(self.prover.condition(claim, self.inequalities) for claim in claims))

    def assume_equal(self, first: Polynomial, second: Polynomial) -> bool:
        return first == second or self.assume(first - second, second - first)

    def learn(self, *facts: Fact) -> None:
        if self.enabled is ir.TRUE:
            self.path.facts += facts

    def bounds(self, number: Number) -> Bounds:
        known = (f.bounds for f in self.path.facts if isinstance(f, Limit) and f.value is number.value)
        return reduce(overlap, known, number.bounds)

    # Exceptions.

    def check(self, fails: ir.Value, error: type[Exception], message: str, *details: ir.Value) -> None:
        """Raise `error` if `fails` is true. Up to two i64 details fill the braces in the message."""
        self.fail_if(fails, partial(_formatted, error, message), *details)

    def fail_if(self, fails: ir.Value, make: Callable[..., BaseException], *details: ir.Value) -> None:
        """Raise the exception that `make` gives for the details, if `fails` is true."""
        fails = self.both(self.enabled, fails)
        if fails is ir.FALSE:
            return
        path = self.path
        failed, passed = self.function.add_block("raise"), self.function.add_block("checked")
        self.insert(ir.Branch(fails, failed, passed))
        path.block = failed
        self.fail(make, *details)
        path.block, self._path = passed, path

    def check_data(
        self, fails: ir.Value, error: type[Exception], message: str, *details: ir.Value
    ) -> MovableCheck | None:
        """Like `check`, but `foresight` may move it to a dry run. Note in the result what it protects."""
        return self.fail_on_data(fails, partial(_formatted, error, message), *details)

    def fail_on_data(
        self, fails: ir.Value, make: Callable[..., BaseException], *details: ir.Value
    ) -> MovableCheck | None:
        """Likewise for `fail_if`."""
        block = self.path.block
        self.fail_if(fails, make, *details)
        if not block.is_terminated:
            return None
        self.movable_checks.append(MovableCheck(block.terminator))
        return self.movable_checks[-1]

    def raise_at(self, build: ir.Builder, failure: Failure) -> None:
        """End a block by raising, in a finished function whose last argument is the frame."""
        self.frame.failures.append(failure)
        helper, zero = self.module.function("polyscop.raise"), ir.zero(ir.I64)
        assert helper
        build.call(
            helper, build.function.arguments[-1], ir.constant(ir.I64, len(self.frame.failures)), zero, zero
        )
        build.unreachable()

    def fail(self, make: Callable[..., BaseException], *details: ir.Value) -> None:
        """End the present path by raising the exception that `make` gives for the details."""
        self.frame.failures.append(Failure(make, self.place.in_user_code()[0].location))
        number = ir.constant(ir.I64, len(self.frame.failures))
        self.call_helper(
            "polyscop.raise", self.frame.pointer, number, *(*details, *[ir.zero(ir.I64)] * 2)[:2]
        )
        self.insert(ir.Instruction("unreachable", ir.VOID))
        self.leave()

    @contextmanager
    def only_if(self, condition: ir.Value) -> Iterator[None]:
        """Make checks and probes count only if `condition` holds. The enclosed code must have no effects."""
        outer, self.enabled = self.enabled, self.both(self.enabled, condition)
        yield
        self.enabled = outer
