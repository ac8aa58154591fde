"""Small kernels over `n` and square arrays, and ways to run them under a schedule."""

import re
from functools import cache

import numpy as np

import polyscop as ps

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


def run_listing(schedule, n, A, B, C):
    text = schedule.to_python()
    temporaries = {name: {} for name in re.findall(r"(\w+)\[", text)}  # They may have any subscripts.
    exec(text, {**temporaries, "n": n, "A": A, "B": B, "C": C})


def assert_same_results(body, schedule):
    """Both the compiled schedule and its Python listing must compute what the source does."""
    program = load(body)[0]
    assert [
        remark.message for remark in program.apply(schedule, threads=2).remarks if not remark.applied
    ] == []
    compiled = program.compile(schedule, threads=2).f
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
