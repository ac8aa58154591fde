"""Leave in `errno` the code of the math call that failed last in the source's order.

New loops run the calls in another order. That shows only if they can fail in different ways, as `log` does
for 0 (ERANGE) and for -1 (EDOM). Then each failure is recorded with its time in the source:

    saved = errno; errno = 0; latest = 0
    ... y = log(x); if (errno) { latest = max(latest, (time, errno)); errno = 0; } ...
    errno = latest ? its code : saved

A time lists the place and the iteration of each loop around the call, and then the call's own place. It is
packed with the code into one wide integer, so that `max` compares lexicographically.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from polyscop.analysis.dominators import dominators
from polyscop.codegen.llvm.arithmetic import Code
from polyscop.codegen.llvm.memory import Memory
from polyscop.codegen.llvm.thread_state import errno_address
from polyscop.ir import (
    I32,
    I64,
    PTR,
    VOID,
    Builder,
    Function,
    FunctionType,
    Instruction,
    IntType,
    Type,
    Value,
    constant,
    zero,
)
from polyscop.ir.effects import errno_codes
from polyscop.scop import Scop
from polyscop.scop.model import Statement


class Failures:
    """Emits the bookkeeping for one SCoP; nothing at all if its calls have only one way to fail."""

    def __init__(self, code: Code, memory: Memory, scop: Scop) -> None:
        self._code, self._memory = code, memory
        depths = {i: len(s.loops) for s in scop.statements for i in s.instructions if errno_codes(i)}
        is_mixed = len({name for call in depths for name in errno_codes(call)}) > 1
        self.calls = set(depths) if is_mixed else set()
        self._length = 2 * max(depths.values(), default=0) + 1  # Of a time.
        self._key = IntType(64 * self._length + 64)
        if self.calls:
            order = (i for block in dominators(scop.function).reverse_post_order for i in block)
            self._places = {instruction: place for place, instruction in enumerate(order, 1)}
            self._check = self._checker(self._recorder())

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """Around all the new loops."""
        if not self.calls:
            yield
            return
        code = self._code
        self._errno, self._latest = errno_address(code), self._new_record()
        saved = code.load(I32, self._errno)
        code.store(zero(I32), self._errno)
        yield
        latest = code.cast("trunc", code.load(self._key, self._latest), I32)
        code.store(code.select(code.compare("ne", latest, 0), latest, saved), self._errno)

    @contextmanager
    def on_thread(self) -> Iterator[None]:
        """Around the work of one thread, which keeps a record of its own and then hands it in."""
        if not self.calls:
            yield
            return
        code, errno, shared = self._code, self._errno, self._latest
        self._errno, self._latest = errno_address(code), self._new_record()
        yield
        own = code.load(self._key, self._latest)
        with code.only_if(code.compare("ne", own, 0), "failed"):
            code.call_library("GOMP_atomic_start", VOID)
            self._keep_later(code, shared, own)
            code.call_library("GOMP_atomic_end", VOID)
        self._errno, self._latest = errno, shared

    def note(self, call: Instruction, statement: Statement, iteration: Sequence[Value]) -> None:
        """Follow a copy of `call`, one of `calls`, for that iteration of the source's loops."""
        time: list[Value] = []
        for loop, counter in zip(statement.loops, iteration, strict=True):
            time += [constant(I64, self._places[loop.header.terminator]), counter]
        last = call if statement.exit is None else statement.blocks[0].terminator  # A subregion may loop.
        time.append(constant(I64, self._places[last]))
        self._code.call(
            self._check, self._errno, self._latest, *time, *[zero(I64)] * (self._length - len(time))
        )

    def _new_record(self) -> Value:
        self._memory.slots.append(record := self._code.alloca(self._key, "latest.failure"))
        self._code.store(zero(self._key), record)
        return record

    def _keep_later(self, code: Builder, record: Value, key: Value) -> None:
        """Of two failures at one time, `key` is the later."""
        old = code.load(self._key, record)
        is_later = code.compare("uge", code.binary("or", key, 0xFFFF_FFFF), old)
        code.store(code.select(is_later, key, old), record)

    def _function(self, name: str, parameters: tuple[Type, ...], *attributes: str) -> Builder:
        function = self._code.module.add_function(
            name, FunctionType(VOID, parameters), ["nounwind", *attributes]
        )
        function.prefix = "internal"
        return Builder(function.add_block("entry"))

    def _recorder(self) -> Function:
        """`record(latest, time..., code)`. It is kept out of line, so that the loops hold no wide integer."""
        body = self._function("polyscop.record", (PTR, *[I64] * self._length, I32), "noinline", "cold")
        latest, *parts = body.function.arguments
        wide = (body.cast("zext", part, self._key) for part in parts)
        self._keep_later(
            body, latest, reduce(lambda a, b: body.binary("or", body.binary("shl", a, 64), b), wide)
        )
        body.ret()
        return body.function

    def _checker(self, recorder: Function) -> Function:
        """`check(errno, latest, time...)`. As a call, it leaves the control flow of a statement as it is."""
        body = self._function("polyscop.check", (PTR, PTR, *[I64] * self._length), "alwaysinline")
        errno, *rest = body.function.arguments
        failed, done = body.function.add_block("failed"), body.function.add_block("done")
        error = body.load(I32, errno)
        body.branch(body.compare("ne", error, 0), failed, done)
        body.move_to_end(failed)
        body.call(recorder, *rest, error)
        body.store(zero(I32), errno)
        body.jump(done)
        Builder(done).ret()
        return body.function
