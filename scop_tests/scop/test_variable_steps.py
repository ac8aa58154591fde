"""Loops whose step is a parameter have a trip count that is one too."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.generating import generated, random
from scop_tests.scop.models import detection, explicit, model, shape

LOOPS = [
    "for (int i = 0; i < n; i += step) a[i] += a[i + step];",
    "for (int i = 1; i <= n; i += 2 * step) a[i] += 1;",
    "for (int i = n; i >= 0; i -= step) a[0] += i;",
    "for (int i = n; i >= 0; i -= step) a[i] += 1;",
    "for (int i = n; i > 2; i -= step) a[0] += i;",
    "for (int i = n, back = -step; 0 < i; i += back) a[0] += i;",
    "for (unsigned i = 0; i < (unsigned)n; i += step) a[i] += 1;",
    "for (unsigned long i = 0; i < (unsigned long)n; i += step) a[i] += 1;",
    "for (unsigned i = n + 9; i > 9; i -= step) a[0] += i;",
    "for (long i = 0; i < n && i < 7; i += step) a[i] += 1;",
    "for (double *p = a; p < a + n; p += step) *p += 1;",
    "int i = 0; do { a[i] += 1; i += step; } while (i < n); a[0] += i;",
    "for (int i = 0; i < n; i += step) for (int j = 0; j < step; j++) a[i + j] += j;",
]


def function(loop):
    return f"void f(int n, int step, double *a) {{ {loop} }}"


@pytest.mark.parametrize("loop", LOOPS)
def test_the_model_is_exact_and_its_code_is_right(loop):
    scop, code = model(function(loop)), generated(function(loop))
    assert all(access.exact for access in explicit(scop, "a"))
    for n, step in [(12, 3), (13, 3), (11, 4), (3, 5)]:
        assert ps.validate(scop, n, step, np.ones(30)).instances
        assert code.run(n, step, random(30)) == (1, 0)
    code.run(0, 2, random(30))


def test_rows_are_as_long_as_the_step():
    scop = model(function(LOOPS[0]))
    assert shape(scop, "a") == ["step"]
    assert "the step of i, step, is positive" in [assumption.description for assumption in scop.assumptions]


def test_other_steps_run_the_original():
    code = generated(function("for (int i = 0, k = 0; i < n && k < 5; i += step, k++) a[k] += i;"))
    assert [code.run(3, step, random(5)) for step in (1, 0, -1)] == [(1, 0), (0, 1), (0, 1)]


def test_a_counter_that_wraps_runs_the_original():
    code = generated(function("for (unsigned short i = 0; i < n; i += step) a[0] += i;"))
    assert [code.run(n, 30001, random(1)) for n in (50000, 65000)] == [(1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        ("for (int i = 2; i * i < n; i++) a[i] = 0;", "in i*i"),
        ("for (int i = 0; i != n; i += step) a[i] = 0;", "step of i is not constant"),
    ],
)
def test_reasons_are_in_the_loop_s_variable(loop, words):
    [rejection] = detection(function(loop)).rejections.values()
    assert rejection.code == "non-affine-bound" and words in rejection.message


def test_many_assumptions_stay_within_the_budget():
    nest = "".join(f"for (unsigned i{k} = 0; i{k} < n + {k}; i{k} += step)" for k in range(8))
    assert model(function(nest + "a[i0 + i7] += 1;")).depth == 8


def test_a_counter_that_may_go_on_past_its_bound_is_not_counted():
    found = detection(function("for (unsigned i = 0, k = 0; i < n || k < 9; i += step, k++) a[k] += i;"))
    assert not found.scops
