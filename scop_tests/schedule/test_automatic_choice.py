"""The automatic scheduler: what it chooses for each kind of nest, and that the code keeps its bits."""

from dataclasses import replace
from functools import cache
from itertools import cycle

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from polyscop import pipeline
from polyscop.autoschedule import choice, choose_schedule
from polyscop.schedule.legality import check
from scop_tests.cpus import AVX2, AVX512, CPUS, each_cpu

HEADER = """
#include <math.h>
#define FOR(i, from, to) for (int i = (from); i < (to); i++)
#define MAX(x, y) ((x) >= (y) ? (x) : (y))
void f(int n, TYPE a[n][n], TYPE b[n][n], TYPE c[n][n], TYPE x[n], TYPE y[n]) {
"""

# Name: element type, body, words that the remarks must hold, and a size beyond the first tiles.
KERNELS = {
    "product": (
        "double",
        "FOR(i,0,n) FOR(j,0,n) { double s = 0; FOR(k,0,n) s += a[i][k] * b[k][j]; c[i][j] = s; }",
        ["b packed", "j vectorized", "i unrolled and jammed"],
        270,
    ),
    "transposed operand": (
        "float",
        "FOR(i,0,n) FOR(j,0,i+1) FOR(k,0,n) c[i][j] += a[i][k] * a[j][k];",
        ["a packed", "vectorized"],
        270,
    ),
    "factorization": (
        "double",
        """FOR(i,0,n) { FOR(j,0,i) { FOR(k,0,j) a[i][j] -= a[i][k] * a[j][k]; a[i][j] /= a[j][j]; }
                        FOR(k,0,i) a[i][i] -= a[i][k] * a[i][k]; a[i][i] = sqrt(a[i][i]); }""",
        ["split into ranges", "a packed", "vectorized"],
        270,
    ),
    "two passes over one matrix": (
        "double",
        "FOR(i,0,n) FOR(j,0,n) x[i] += a[i][j] * b[0][j]; FOR(i,0,n) FOR(j,0,n) y[i] += a[j][i] * x[j];",
        ["fused with a neighbouring nest", "reordered to j, i", "jammed"],
        75,
    ),
    "substitution": (
        "double",
        "FOR(i,0,n) { FOR(j,0,i) x[i] -= a[i][j] * x[j]; x[i] /= a[i][i]; }",
        ["jammed"],
        75,
    ),
    "column recurrence": ("double", "FOR(j,0,n) FOR(i,1,n) c[i][j] += c[i-1][j];", ["reordered to i, j"], 75),
    "sweep": (
        "double",
        "FOR(i,1,n-1) FOR(j,1,n-1) c[i][j] = (c[i-1][j+1] + c[i][j-1] + c[i+1][j] + c[i][j+1]) / 5;",
        ["j skewed by i"],
        75,
    ),
    "time steps": (
        "double",
        """FOR(t,0,40) { FOR(i,1,n-1) FOR(j,1,n-1) b[i][j] = 0.3 * (c[i-1][j] + c[i+1][j] + c[i][j+1]);
                         FOR(i,1,n-1) FOR(j,1,n-1) c[i][j] = b[i][j] + b[i+1][j-1]; }""",
        ["i skewed by t", "tiled t by"],
        140,
    ),
    "shortest paths": (
        "int",
        "FOR(k,0,n) FOR(i,0,n) FOR(j,0,n) { int s = c[i][k] + c[k][j]; if (s < c[i][j]) c[i][j] = s; }",
        ["split into ranges"],
        75,
    ),
    "interval table": (
        "int",
        """for (int i = n - 1; i >= 0; i--) FOR(j,i+1,n) {
               c[i][j] = MAX(c[i][j], c[i][j-1]);
               FOR(k,i+1,j) c[i][j] = MAX(c[i][j], c[i][k] + c[k+1][j]); }""",
        ["reordered"],
        75,
    ),
    "clamped borders": (
        "float",
        """FOR(i,0,n) FOR(j,0,n)
               c[i][j] = a[i > 0 ? i - 1 : 0][j] + a[i][j > 0 ? j - 1 : 0] + a[i][j < n - 1 ? j + 1 : j];""",
        ["borders split off"],
        75,
    ),
    "zero padding": (
        "float",
        """FOR(i,0,n) { float s = 0; FOR(k,0,n/2) if (i + k >= 3 && i + k < n) s += x[k] * a[0][i + k - 3];
                        y[i] = s; }""",
        ["i vectorized"],
        140,
    ),
    "scratch row": (
        "double",
        """FOR(i,0,n) { FOR(j,0,n) { x[j] = 0; FOR(k,0,n) x[j] += c[i][k] * b[k][j]; }
                        FOR(j,0,n) c[i][j] = x[j]; }""",
        ["b packed", "i unrolled and jammed"],
        140,
    ),
    "scratch row read after its maximum": (
        "float",
        """FOR(i,0,n) { float w[600], top = -1, z = 0;
                        FOR(j,0,n) { float s = 0; FOR(k,0,n) s += a[i][k] * b[j][k];
                                     w[j] = s; if (s > top) top = s; }
                        FOR(j,0,n) z += w[j] - top;
                        y[i] = z; }""",
        ["vectorized"],
        140,
    ),
}


@cache
def program(body, type="double"):
    return ps.parse(HEADER.replace("TYPE", type) + body + "}", "c")


def chosen(source, target=AVX2, **options):
    [scop] = source.run_passes(*(each.name for each in pipeline.BEFORE)).scops()
    return choose_schedule(scop, target, **options)


def said(made):
    return "\n".join(remark.message for remark in made.remarks)


def results(function, type, n):
    random = np.random.default_rng(n)
    dtype = {"double": np.float64, "float": np.float32, "int": np.int32}[type]
    scale = 50 if type == "int" else 1
    arrays = [(scale * random.random(shape)).astype(dtype) for shape in [(n, n)] * 3 + [n] * 2]
    arrays[0] += n * np.eye(n, dtype=dtype)
    function(n, *arrays)
    return [array.tobytes() for array in arrays]


@pytest.mark.parametrize("name", KERNELS)
@each_cpu
def test_each_kind_of_nest_gets_its_treatment(name, target):
    type, body, words, _ = KERNELS[name]
    made = chosen(program(body, type), target)
    assert [word for word in words if word not in said(made)] == [], said(made)
    check(made.schedule.scop, made.schedule.tree, reassociate=made.schedule.reassociate, directives=True)


@pytest.mark.parametrize(("name", "cpu"), list(zip(KERNELS, cycle(CPUS))))
def test_the_chosen_code_keeps_every_bit(name, cpu):
    """Compiling is the slow part, so the CPUs take turns."""
    type, body, _, large = KERNELS[name]
    source = program(body, type)
    text, remarks = pipeline.run(source.text, source.name, None, pipeline.Options(CPUS[cpu]))
    remarks = [remark for remark in remarks if remark.stage == "polyhedral"]
    assert remarks and all(remark.applied for remark in remarks), remarks
    optimized = ps.parse(text, "ll", canonicalize=False)
    before, after = (each.compile(optimize=False).f for each in (source, optimized))
    for n in (0, 1, 2, 13, 53, large):
        assert results(after, type, n) == results(before, type, n), n


@pytest.mark.parametrize("name", KERNELS)
def test_loops_for_threads_carry_no_dependence(name):
    type, body, _, _ = KERNELS[name]
    made = chosen(program(body, type), threads=2)
    check(made.schedule.scop, made.schedule.tree, reassociate=made.schedule.reassociate, directives=True)
    if name in ("product", "factorization", "time steps", "scratch row"):
        assert "shared among threads" in said(made)
        assert ("wavefronts" in said(made)) == (name == "time steps")


@pytest.mark.parametrize("name", ["product", "substitution", "sweep"])
def test_plans_for_wider_vectors_keep_every_bit(name):
    type, body, _, _ = KERNELS[name]
    source = program(body, type)
    [scop] = source.scops()
    after = source.compile(choose_schedule(scop, AVX512).schedule).f
    assert results(after, type, 77) == results(source.compile(optimize=False).f, type, 77)


@pytest.mark.parametrize(
    "body",
    [
        "FOR(i,1,n) FOR(j,0,n) x[i] = x[j] * a[i][j];",
        "FOR(i,0,n) FOR(j,0,n) FOR(k,0,n) c[i][j] -= c[i][k] * c[k][j];",
        "FOR(i,1,n) FOR(j,1,n) { c[i][j] = c[i-1][j] / c[i][j-1]; x[0] += c[i][j]; }",
    ],
)
def test_threads_stay_out_of_loops_that_only_look_independent(body):
    made = chosen(program(body), threads=2, reassociate=True)
    assert "failed" not in said(made)
    if made.schedule:
        check(made.schedule.scop, made.schedule.tree, reassociate=made.schedule.reassociate, directives=True)


def test_wider_registers_give_a_larger_tile():
    source = program(KERNELS["product"][1])
    assert "x 4 lanes" in said(chosen(source, AVX2))
    assert "x 8 lanes" in said(chosen(source, AVX512))


def test_panels_follow_the_cache():
    source = program(KERNELS["product"][1])
    small, large = (said(chosen(source, replace(AVX2, l2_bytes=size))) for size in (256 << 10, 2 << 20))
    widths = [int(text.split("tiled j by ")[1].split(",")[0]) for text in (small, large)]
    assert widths[1] > 6 * widths[0]


@pytest.mark.parametrize(
    "body, reason",
    [
        ("FOR(i,0,n) x[i] += y[i];", "single loop"),
        ("FOR(i,0,n) FOR(j,0,n) c[i][j] = a[i][j] + b[i][j];", "no other order"),
        ("FOR(i,0,4) FOR(j,0,4) FOR(k,0,4) c[i][j] += a[i][k] * b[k][j];", "no other order"),
        ("FOR(i,0,n) FOR(j,0,n) x[0] += a[j][i];", "no other order"),
    ],
)
def test_code_that_cannot_gain_is_kept_with_a_located_reason(body, reason):
    made = chosen(program(body))
    [remark] = made.remarks
    assert made.schedule is None and not remark.applied
    assert reason in remark.message and remark.location.line == 6


def test_data_that_fits_the_cache_takes_the_original_loops():
    assumptions = chosen(program(KERNELS["time steps"][1])).schedule.scop.assumptions
    [large] = [assumption.holds for assumption in assumptions if assumption.kind == "worthwhile"]
    assert large.is_disjoint(isl.Set("[n] -> { : n < 20 }"))
    assert isl.Set("[n] -> { : 300 < n < 100000 }").is_subset(large)


def test_a_spent_budget_keeps_the_code(monkeypatch):
    monkeypatch.setattr(choice, "SEARCH_OPERATIONS", 50)
    made = chosen(program(KERNELS["product"][1]))
    assert made.schedule is None and "budget" in said(made)


def test_floating_point_sums_are_reordered_only_on_request():
    source = program("FOR(i,0,n) FOR(j,0,n) x[0] += a[j][i];")
    exact, strict, loose = (
        np.frombuffer(results(source.compile(**options).f, "double", 301)[3])[0]
        for options in ({"optimize": False}, {}, {"reassociate": True})
    )
    assert strict == exact != loose
    assert loose == pytest.approx(exact, rel=1e-12)
    assert "reordered to j, i" in said(chosen(source, reassociate=True))


def test_signed_and_unsigned_maxima_keep_their_order():
    body = KERNELS["interval table"][1].replace(
        "MAX(c[i][j], c[i][j-1])", "MAX((unsigned)c[i][j], c[i][j-1])"
    )
    made = chosen(program(body, "int"))
    assert made.schedule is None or not made.schedule.reassociate


def test_an_array_that_carries_values_into_the_nest_is_not_scratch():
    body = KERNELS["scratch row"][1].replace("x[j] = 0;", "if (j > 0) x[j] = 0;")
    before, after = (program(body).compile(optimize=optimize).f for optimize in (False, True))
    assert results(after, "double", 60) == results(before, "double", 60)
    assert "b packed" not in said(chosen(program(body)))


def test_threads_do_not_pass_an_array_back_and_forth():
    columns = "FOR(j,0,n) FOR(i,0,n) c[k][j] += b[i][k] * a[i][j];"
    rows = "FOR(j,0,n) FOR(i,0,n) a[i][j] -= b[i][k] * c[k][j];"
    step = f"FOR(i,0,n) b[i][k] = a[i][k] / 3; {columns} {rows}"
    assert "shared among threads" in said(chosen(program(f"FOR(k,0,n) {{ {columns} }}"), threads=2))
    assert "shared among threads" not in said(chosen(program(f"FOR(k,0,n) {{ {step} }}"), threads=2))


def test_a_temporary_whose_size_is_a_fraction_of_a_parameter():
    source = """void f(unsigned n, unsigned m, unsigned p, unsigned char b[][p], unsigned char c[][p]) {
      for (unsigned i = 1; i < n; i += 2) for (unsigned j = 0; j < i; j += 3) {
        unsigned char s = 0;
        for (unsigned k = i + 1; k < m; k += 2) s += 3u * c[0][2 * i] * b[j + 1][k];
        c[i][j] = s;
      }
    }"""
    remarks = [remark for remark in ps.parse(source).optimize().remarks if remark.stage == "polyhedral"]
    assert not [remark for remark in remarks if "isl failed" in remark.message]
