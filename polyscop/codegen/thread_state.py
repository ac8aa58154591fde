"""What each thread has for itself, though the original loop saw only the caller's: `errno`, and variables.

    cell = errno
    on each thread:  errno = 0; its iterations; if (errno) cell = errno
    errno = cell

A SCoP that names a thread-local variable is not shared among threads at all.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from polyscop.analysis.scev import Address, Unknown
from polyscop.codegen.arithmetic import Code
from polyscop.codegen.tree import Loop, runs
from polyscop.ir import I32, PTR, VOID, ConstantExpr, GlobalVariable, Value, zero
from polyscop.ir.effects import is_libm_call, may_write
from polyscop.scop.detect.values import has_evolution
from polyscop.scop.model import Scop


def names_thread_local(scop: Scop) -> bool:
    """Addresses that were computed before the SCoP count too, since new code may compute them again."""
    pending = [operand for block in scop.blocks for instruction in block for operand in instruction.operands]
    pointers = (value for value in dict.fromkeys(pending) if value.type == PTR and has_evolution(value))
    evolutions = [scop.values.at(pointer, scop.entry) for pointer in pointers]
    leaves = (leaf for evolution in evolutions for leaf in evolution.leaves)
    pending += [leaf.value for leaf in leaves if isinstance(leaf, Unknown | Address)]
    pending += [array.value for array in scop.arrays if array.value is not None]
    while pending:
        value = pending.pop()
        if isinstance(value, GlobalVariable) and any(k.startswith("thread_local") for k in value.keywords):
            return True
        pending += value.operands if isinstance(value, ConstantExpr) else ()
    return False


@contextmanager
def errno_cell(code: Code, loop: Loop) -> Iterator[Value | None]:
    """Around the start of a team. The cell is None if the loop cannot set `errno`."""
    instructions = (i for run, _ in runs(loop.body) if run.recipe for i in run.recipe.instructions)
    if not any(is_libm_call(i) and may_write(i) for i in instructions):
        yield None
        return
    cell, errno = code.alloca(I32, "errno"), _errno(code)
    code.store(code.load(I32, errno), cell)
    yield cell
    code.store(code.load(I32, cell), errno)


@contextmanager
def reporting_errno(code: Code, cell: Value | None) -> Iterator[None]:
    """Around the work of one thread."""
    if cell is None:
        yield
        return
    errno = _errno(code)
    code.store(zero(I32), errno)
    yield
    error = code.load(I32, errno)
    with code.only_if(code.compare("ne", error, 0), "errno"):
        code.call_library("GOMP_atomic_start", VOID)
        code.store(error, cell)
        code.call_library("GOMP_atomic_end", VOID)


def _errno(code: Code) -> Value:
    triple = next((line for line in code.module.header if line.startswith("target triple")), "")
    name = "__error" if "apple" in triple or "freebsd" in triple else "__errno_location"
    return code.call_library(name, PTR)
