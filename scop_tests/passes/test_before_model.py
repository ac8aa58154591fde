"""The passes that run before the model give it more nests, and take nothing from those it has."""

import numpy as np
import pytest

import polyscop as ps
from polyscop import pipeline
from polyscop.ir import PTR, Phi, read_module
from polyscop.passes import fold_phis, gvn
from polyscop.scop import find_scops
from polyscop.scop.model import Origin
from scop_tests.support import c_to_ir

BOUND_IN_MEMORY = """
struct cursor { long end; };
void f(long n, double A[restrict n][n], struct cursor *c) {
    for (long i = 0; i < n; i++) {
        c->end = i + 1;
        for (long j = 0; j < c->end; j++)
            A[i][j] *= 2;
    }
}"""

NESTS = {
    "shared load": """void f(int n, double A[restrict n][n], double *restrict s, double *restrict q) {
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) { s[j] += A[i][j]; q[i] += A[i][j]; } }""",
    "stored and read below": """void f(int n, double A[restrict n][n], double *restrict x) {
        for (int i = 0; i < n; i++) { x[i] = x[i] * 2; for (int j = 0; j < n; j++) A[i][j] *= x[i]; } }""",
    "size in a condition": """void f(long n, long m, double *A) { for (long i = 0; i < n; i++)
        for (long j = 0; j < m; j++) { if (m == 4) A[i * m + j] = 0; A[i * m + j] += 1; } }""",
    "choice of array": """void f(int n, double *A, double *B, double *C) {
        for (int i = 0; i < n; i++) C[i] = i < 5 ? A[i] : B[i]; }""",
    "neighbours": """void f(int n, double *restrict A, double *restrict B) {
        B[0] = A[0]; for (int i = 1; i < n; i++) B[i] = A[i - 1] + A[i]; }""",
}


def function_of(source, passes=()):
    module = read_module(c_to_ir(source))
    states = [pipeline.PassState(function, pipeline.Options.of()) for function in module.functions]
    for each in passes:
        pipeline.run_pass(each, states)
    return module.function("f")


def summary(function):
    scops = find_scops(function, approximate=False).scops
    accesses = [a for scop in scops for statement in scop.statements for a in statement.accesses]
    return {
        "loops": sum(len(scop.loops) for scop in scops),
        "statements": sum(len(scop.statements) for scop in scops),
        "ranks": {a.array.source_name: len(a.array.shape) for a in accesses if a.origin is Origin.EXPLICIT},
        "scalar writes": sum(a.is_write and a.origin is not Origin.EXPLICIT for a in accesses),
    }


def test_a_bound_that_passes_through_memory_becomes_affine():
    assert summary(function_of(BOUND_IN_MEMORY))["loops"] < 2
    assert summary(function_of(BOUND_IN_MEMORY, pipeline.BEFORE))["loops"] == 2
    matrix, cursor = np.ones((5, 5)), np.zeros(1, np.int64)
    ps.parse(BOUND_IN_MEMORY, "c").compile().f(5, matrix, cursor)
    assert (matrix == 1 + np.tri(5)).all() and cursor[0] == 5


@pytest.mark.parametrize("name", NESTS)
def test_the_model_loses_nothing(name):
    plain = summary(function_of(NESTS[name]))
    assert plain["loops"] and summary(function_of(NESTS[name], pipeline.BEFORE)) == plain


def test_unrestrained_passes_would_cost_the_model():
    function = function_of(NESTS["stored and read below"])
    gvn(function)
    assert summary(function)["scalar writes"] == 1
    function = function_of(NESTS["choice of array"])
    fold_phis(function)
    assert any(isinstance(i, Phi) and i.type == PTR for i in function.instructions())


def test_a_subscript_keeps_its_flags():
    source = "void f(int n, int *A, unsigned *B) { for (int i = 0; i < n; i++) B[i] = i + 1u, A[i + 1] = 0; }"
    sums = [i for i in function_of(source, pipeline.BEFORE).instructions() if i.opcode == "add"]
    assert sorted(sorted(i.flags) for i in sums) == [[], ["nsw"]]
