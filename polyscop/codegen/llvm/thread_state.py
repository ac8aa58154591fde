"""Bring `errno` back from the threads: each has its own, and the original loop saw only the caller's.

cell = errno
on each thread:  errno = 0; its iterations; if (errno) cell = errno
errno = cell
"""

from collections.abc import Iterator
from contextlib import contextmanager

from polyscop.codegen.llvm.arithmetic import Code
from polyscop.ir import I32, PTR, VOID, Value, zero
from polyscop.ir.effects import is_libm_call, may_write
from polyscop.loops.ir import ForLoop, runs


@contextmanager
def errno_cell(code: Code, loop: ForLoop) -> Iterator[Value | None]:
    """Around the start of a team. The cell is None if the loop cannot set `errno`."""
    instructions = (i for run, _ in runs(loop.body) if run.recipe for i in run.recipe.instructions)
    if not any(is_libm_call(i) and may_write(i) for i in instructions):
        yield None
        return
    cell, errno = code.alloca(I32, "errno"), errno_address(code)
    code.store(code.load(I32, errno), cell)
    yield cell
    code.store(code.load(I32, cell), errno)


@contextmanager
def reporting_errno(code: Code, cell: Value | None) -> Iterator[None]:
    """Around the work of one thread."""
    if cell is None:
        yield
        return
    errno = errno_address(code)
    code.store(zero(I32), errno)
    yield
    error = code.load(I32, errno)
    with code.only_if(code.compare("ne", error, 0), "errno"):
        code.call_library("GOMP_atomic_start", VOID)
        code.store(error, cell)
        code.call_library("GOMP_atomic_end", VOID)


@contextmanager
def keeping_errno(code: Code) -> Iterator[None]:
    """Around a library call that the source does not make. Volatile, as LLVM may think this needless."""
    errno = errno_address(code)
    saved = code.load(I32, errno)
    yield
    restored = code.store(saved, errno)
    saved.flags = restored.flags = frozenset({"volatile"})


def errno_address(code: Code) -> Value:
    triple = next((line for line in code.module.header if line.startswith("target triple")), "")
    name = "__error" if "apple" in triple or "freebsd" in triple else "__errno_location"
    return code.call_library(name, PTR)
