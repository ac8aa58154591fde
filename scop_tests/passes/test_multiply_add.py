"""IR that lets the back end choose which products to fuse keeps the bits of that choice."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.generating import random

SOURCE = """#pragma clang fp contract(fast)
void f(int n, double *a, double *b, double *c) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {
    double s = 0, t = a[i] * b[j];
    for (int k = 0; k < n; k++) s += %s;
    c[i * n + j] = s;
  }
}"""
X, Y = "a[i * n + k]", "b[k * n + j]"


@pytest.mark.parametrize("term", [f"{X} * {Y} - {Y} * {Y}", f"t - {X} * {Y}", f"{X} * {X} + {Y}"])
def test_the_same_products_are_fused(term):
    program = ps.parse(SOURCE % term)
    pinned = program.run_passes("pin-contraction").text
    assert " contract " in program.text and " contract " not in pinned and "@llvm.fmuladd" in pinned
    results = [np.zeros(50 * 50) for _ in "ab"]
    for optimize, c in zip((False, True), results, strict=True):
        program.compile(optimize=optimize).f(50, random(2500), random(2501), c)
    assert results[0].any() and results[0].tobytes() == results[1].tobytes()
