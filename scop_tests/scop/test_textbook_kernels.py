"""Ten textbook kernels, whose domains, accesses and dependences are written out here from their text."""

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from polyscop.polyhedra.helpers import union

# For each: the body, and isl text for the domains, reads, writes and value-based RAW, WAR and WAW.
KERNELS = {
    "product": (
        "FOR(i, 0) FOR(j, 0) { C[i][j] = 0; FOR(k, 0) C[i][j] += A[i][k] * B[k][j]; }",
        "S1[i, j] : 0 <= i, j < n; S2[i, j, k] : 0 <= i, j, k < n",
        "S2[i, j, k] -> C[i, j]; S2[i, j, k] -> A[i, k]; S2[i, j, k] -> B[k, j]",
        "S1[i, j] -> C[i, j]; S2[i, j, k] -> C[i, j]",
        "S1[i, j] -> S2[i, j, 0]; S2[i, j, k] -> S2[i, j, k + 1]",
        "S2[i, j, k] -> S2[i, j, k + 1]",
        "S1[i, j] -> S2[i, j, 0]; S2[i, j, k] -> S2[i, j, k + 1]",
    ),
    "lu": (
        "FOR(k, 0) FOR(i, k + 1) { A[i][k] /= A[k][k]; FOR(j, k + 1) A[i][j] -= A[i][k] * A[k][j]; }",
        "S1[k, i] : 0 <= k < i < n; S2[k, i, j] : 0 <= k < i, j < n",
        "S1[k, i] -> A[i, k]; S1[k, i] -> A[k, k]; S2[k, i, j] -> A[i, j]; S2[k, i, j] -> A[i, k];"
        "S2[k, i, j] -> A[k, j]",
        "S1[k, i] -> A[i, k]; S2[k, i, j] -> A[i, j]",
        "S1[k, i] -> S2[k, i, j]; S2[k, i, j] -> S2[k + 1, i, j]; S2[k, k + 1, j] -> S2[k + 1, i, j];"
        "S2[k, i, k + 1] -> S1[k + 1, i]; S2[k, k + 1, k + 1] -> S1[k + 1, i]",
        "S2[k, i, j] -> S2[k + 1, i, j]; S2[k, i, k + 1] -> S1[k + 1, i]",
        "S2[k, i, j] -> S2[k + 1, i, j]; S2[k, i, k + 1] -> S1[k + 1, i]",
    ),
    "back substitution": (
        "for (int i = n - 1; i >= 0; i--) { s = y[i]; FOR(j, i + 1) s -= A[i][j] * x[j]; x[i] = s; }",
        "S1[i] : 0 <= i < n; S2[i, j] : 0 <= i < j < n; S3[i] : 0 <= i < n",
        "S1[i] -> y[i]; S2[i, j] -> s[]; S2[i, j] -> A[i, j]; S2[i, j] -> x[j]; S3[i] -> s[]",
        "S1[i] -> s[]; S2[i, j] -> s[]; S3[i] -> x[i]",
        "S1[i] -> S2[i, i + 1]; S1[n - 1] -> S3[n - 1]; S2[i, j] -> S2[i, j + 1]; S2[i, n - 1] -> S3[i];"
        "S3[j] -> S2[i, j]",
        "S2[i, j] -> S2[i, j + 1]; S2[i, n - 1] -> S1[i - 1]; S3[i] -> S1[i - 1]",
        "S1[i] -> S2[i, i + 1]; S1[n - 1] -> S1[n - 2]; S2[i, j] -> S2[i, j + 1]; S2[i, n - 1] -> S1[i - 1]",
    ),
    "jacobi": (
        "FOR(t, 0) { for (int i = 1; i < n - 1; i++) y[i] = x[i - 1] + x[i + 1];"
        "for (int i = 1; i < n - 1; i++) x[i] = y[i]; }",
        "S1[t, i] : 0 <= t < n and 0 < i < n - 1; S2[t, i] : 0 <= t < n and 0 < i < n - 1",
        "S1[t, i] -> x[i - 1]; S1[t, i] -> x[i + 1]; S2[t, i] -> y[i]",
        "S1[t, i] -> y[i]; S2[t, i] -> x[i]",
        "S1[t, i] -> S2[t, i]; S2[t, i] -> S1[t + 1, i - 1]; S2[t, i] -> S1[t + 1, i + 1]",
        "S1[t, i] -> S2[t, i - 1]; S1[t, i] -> S2[t, i + 1]; S2[t, i] -> S1[t + 1, i]",
        "S1[t, i] -> S1[t + 1, i]; S2[t, i] -> S2[t + 1, i]",
    ),
    "wavefront": (
        "FOR(i, 1) FOR(j, 1) x[i * n + j] = x[(i - 1) * n + j] + x[i * n + j - 1];",
        "S1[i, j] : 0 < i, j < n",
        "S1[i, j] -> x[i - 1, j]; S1[i, j] -> x[i, j - 1]",
        "S1[i, j] -> x[i, j]",
        "S1[i, j] -> S1[i + 1, j]; S1[i, j] -> S1[i, j + 1]",
        "",
        "",
    ),
    "transpose": (
        "FOR(i, 0) FOR(j, i + 1) { s = A[i][j]; A[i][j] = A[j][i]; A[j][i] = s; }",
        "S1[i, j] : 0 <= i < j < n; S2[i, j] : 0 <= i < j < n; S3[i, j] : 0 <= i < j < n",
        "S1[i, j] -> A[i, j]; S2[i, j] -> A[j, i]; S3[i, j] -> s[]",
        "S1[i, j] -> s[]; S2[i, j] -> A[i, j]; S3[i, j] -> A[j, i]",
        "S1[i, j] -> S3[i, j]",
        "S1[i, j] -> S2[i, j]; S2[i, j] -> S3[i, j]; S3[i, j] -> S1[i, j + 1];"
        "S3[i, n - 1] -> S1[i + 1, i + 2]",
        "S1[i, j] -> S1[i, j + 1]; S1[i, n - 1] -> S1[i + 1, i + 2]",
    ),
    "red and black": (
        "for (int i = 1; i < n - 1; i += 2) x[i] = x[i - 1] + x[i + 1];"
        "for (int i = 2; i < n - 1; i += 2) x[i] = x[i - 1] + x[i + 1];",
        "S1[i] : 0 < i < n - 1 and i mod 2 = 1; S2[i] : 0 < i < n - 1 and i mod 2 = 0",
        "S1[i] -> x[i - 1]; S1[i] -> x[i + 1]; S2[i] -> x[i - 1]; S2[i] -> x[i + 1]",
        "S1[i] -> x[i]; S2[i] -> x[i]",
        "S1[i] -> S2[i - 1]; S1[i] -> S2[i + 1]",
        "S1[i] -> S2[i - 1]; S1[i] -> S2[i + 1]",
        "",
    ),
    "polynomial product": (
        "FOR(i, 0) FOR(j, 0) x[i + j] += y[i] * A[0][j];",
        "S1[i, j] : 0 <= i, j < n",
        "S1[i, j] -> x[i + j]; S1[i, j] -> y[i]; S1[i, j] -> A[0, j]",
        "S1[i, j] -> x[i + j]",
        *["S1[i, j] -> S1[i + 1, j - 1]"] * 3,
    ),
    "pascal": (
        "FOR(i, 0) for (int j = 0; j <= i; j++)"
        "if (j == 0 || j == i) A[i][j] = 1; else A[i][j] = A[i - 1][j - 1] + A[i - 1][j];",
        "S1[i, j] : 0 <= i < n and (j = 0 or j = i); S2[i, j] : 0 < j < i < n",
        "S2[i, j] -> A[i - 1, j - 1]; S2[i, j] -> A[i - 1, j]",
        "S1[i, j] -> A[i, j]; S2[i, j] -> A[i, j]",
        "S1[i, j] -> S2[i + 1, k] : j <= k <= j + 1; S2[i, j] -> S2[i + 1, k] : j <= k <= j + 1",
        "",
        "",
    ),
    "delay line": (
        "double u = 0; FOR(i, 0) { y[i] = x[i] + u; u = s; s = x[i]; }",
        "S1[i] : 0 <= i < n; S2[i] : 0 <= i < n; S3[i] : 0 <= i < n",
        "S1[i] -> x[i]; S1[i] -> u[]; S2[i] -> s[]; S3[i] -> x[i]",
        "S1[i] -> y[i]; S2[i] -> u[]; S3[i] -> s[]",
        "S2[i] -> S1[i + 1]; S3[i] -> S2[i + 1]",
        "S1[i] -> S2[i]; S2[i] -> S3[i]",
        "S2[i] -> S2[i + 1]; S3[i] -> S3[i + 1]",
    ),
}


@pytest.fixture(scope="module")
def program():
    arguments = "int n, double s, double A[n][n], double B[n][n], double C[n][n], double *x, double *y"
    functions = (f"void f{k}({arguments}) {{ {body} }}" for k, (body, *_) in enumerate(KERNELS.values()))
    return ps.parse("\n".join(["#define FOR(i, first) for (int i = first; i < n; i++)", *functions]))


@pytest.mark.parametrize("name", KERNELS)
def test_the_sets_are_the_textbook_s(program, name):
    [scop] = program.scops(f"f{list(KERNELS).index(name)}", level="source")
    _, domain, *relations = KERNELS[name]
    domain = isl.UnionSet(f"[n] -> {{ {domain} }}")
    reads, writes, *dependences = (
        isl.UnionMap(f"[n] -> {{ {text} }}").intersect_domain(domain) for text in relations
    )

    assert scop.schedule.get_domain().is_equal(domain) and not scop.notes
    for expected, is_write in ((reads, False), (writes, True)):
        found = union(a.relation for s in scop.statements for a in s.accesses if a.is_write == is_write)
        assert found.intersect_domain(domain).is_equal(expected)
    for expected, kind in zip(dependences, ("raw", "war", "waw"), strict=True):
        assert getattr(scop.dependences(), kind).is_equal(expected.intersect_range(domain)), kind
    assert ps.validate(
        scop, 5, 0.5, *np.random.default_rng(0).random((3, 5, 5)), np.ones(25), np.ones(5)
    ).instances
