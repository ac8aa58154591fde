"""Small kernels over `n` and square arrays, and ways to run them under a schedule."""

import re
from functools import cache

import islpy as isl
import numpy as np

import polyscop as ps
from polyscop.validation.points import fixed

HEADER = "void f(long n, double A[restrict n][n], double B[restrict n][n], double C[restrict n][n]) {\n"

PRODUCT = """
for (long i = 0; i < n; i++)
  for (long j = 0; j < n; j++)
    for (long k = 0; k < n; k++)
      C[i][j] += A[i][k] * B[k][j];"""

SCALED_PRODUCT = """
for (long i = 0; i < n; i++)
  for (long j = 0; j < n; j++) {
    C[i][j] *= 3;
    for (long k = 0; k < n; k++)
      C[i][j] += A[i][k] * B[k][j];
  }"""

ACCUMULATED_PRODUCT = """
for (long i = 0; i < n; i++)
  for (long j = 0; j < n; j++) {
    double s = 0;
    for (long k = 0; k < n; k++)
      s += A[i][k] * B[k][j];
    C[i][j] = s;
  }"""

STENCIL = """
for (long i = 1; i < n; i++)
  for (long j = 0; j < n - 1; j++)
    A[i][j] = A[i - 1][j + 1] + A[i][j];"""

SOLVER = """
for (long i = 0; i < n; i++)
  for (long j = 0; j < n; j++) {
    for (long k = 0; k < j; k++)
      A[i][j] -= A[i][k] * B[k][j];
    A[i][j] /= 2;
  }"""

TWO_PASSES = """
for (long i = 0; i < n; i++) {
  for (long j = 0; j < n; j++)
    B[i][j] = A[i][j] * 2;
  for (long j = 0; j < n - 1; j++)
    C[i][j] = B[i][j + 1] - B[i][j];
}"""

DOWNWARD = """
for (long i = n - 2; i >= 0; i--)
  for (long j = i; j < n; j += 2) {
    double t = A[i][j];
    A[i][j] = A[i + 1][j] + B[j][i];
    if (t > 0) C[i][j] = t;
  }"""

ALL = [PRODUCT, SCALED_PRODUCT, ACCUMULATED_PRODUCT, STENCIL, SOLVER, TWO_PASSES, DOWNWARD]


@cache
def load(body):
    """The program and its SCoP. The body's first loop is on line 3."""
    program = ps.parse(f"{HEADER}{body}\n}}")
    [scop] = program.scops()
    return program, scop


def start(body):
    return ps.Schedule(load(body)[1])


def inputs(n):
    """Small whole numbers, so that Python's unfused arithmetic gives the same bits as C's."""
    return list(np.random.default_rng(n).integers(-2, 3, (3, n, n)).astype(float))


@cache
def reference(body):
    return load(body)[0].compile(optimize=False).f


class Modelled:
    """An array's memory, subscripted in the shape that the model gives it."""

    def __init__(self, values, array):
        self.flat = values.reshape(-1)
        sizes = (fixed(isl.Set.from_pw_aff(size), {"n": len(values)}) for size in array.shape[1:])
        self.rows = [size.dim_max_val(0).to_python() for size in sizes]

    def offset(self, subscripts):
        return subscripts[0] * self.rows[0] + subscripts[1] if self.rows else subscripts

    def __getitem__(self, subscripts):
        return self.flat[self.offset(subscripts)]

    def __setitem__(self, subscripts, value):
        self.flat[self.offset(subscripts)] = value


def run_listing(schedule, n, *arrays):
    text, given = schedule.to_python(), dict(zip("ABC", arrays, strict=True))
    names = {name: {} for name in re.findall(r"(\w+)\[", text)}  # Temporaries may have any subscripts.
    for array in schedule.scop.arrays:
        if array.value is not None and array.source_name in given:
            names[array.source_name] = Modelled(given[array.source_name], array)
    exec(text, {"n": n, **names})


def assert_same_results(body, schedule):
    """Both the compiled schedule and its Python listing must compute what the source does."""
    program = load(body)[0]
    assert [
        remark.message for remark in program.apply(schedule, threads=2).remarks if not remark.applied
    ] == []
    compiled = program.compile(schedule).f
    for n in (0, 1, 2, 7, 19):
        wanted, got = (list(np.random.default_rng(n).uniform(-1, 1, (3, n, n))) for _ in range(2))
        reference(body)(n, *wanted)
        compiled(n, *got)
        assert np.array_equal(wanted, got), f"n = {n}\n{schedule}"
    for n in (1, 6):
        wanted, got = inputs(n), inputs(n)
        reference(body)(n, *wanted)
        run_listing(schedule, n, *got)
        assert np.array_equal(wanted, got), f"n = {n}\n{schedule.to_python()}"
