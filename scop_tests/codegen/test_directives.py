"""Register tiles, vectors, packing and threads. Sizes are chosen to give full, partial and empty tiles."""

import mmap
import re
from dataclasses import replace

import numpy as np
import pytest

from polyscop.native import Target
from polyscop.schedule import Schedule
from polyscop.schedule.marks import Jam, Pack, Parallel, Unroll, Vectorize, insert_mark
from scop_tests.generating import OPTIMIZED, generated, random, timed

NARROW, WIDE = (replace(Target.host(), vector_bits=bits) for bits in (256, 512))
both_targets = pytest.mark.parametrize("target", [NARROW, WIDE], ids=["narrow", "wide"])
TILE = {0: [Jam(3)], 1: [Vectorize(4, 2)]}

PRODUCT = """void f(int n, int m, int p, double a[n][m], double b[m][p], double c[n][p]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < p; j++) {
      c[i][j] *= i - j;
      for (int k = 0; k < m; k++) c[i][j] += a[i][k] * b[k][j];
    }
}"""
PRODUCT_ORDER = ["i, j, 0, 0", "i, j, 1, k"]
LU = """void f(int n, double a[n][n]) {
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < i; j++) {
      for (int k = 0; k < j; k++) a[i][j] -= a[i][k] * a[k][j];
      a[i][j] /= a[j][j];
    }
    for (int j = i; j < n; j++)
      for (int k = 0; k < i; k++) a[i][j] -= a[i][k] * a[k][j];
  }
}"""


def _check_product(code, sizes=((7, 5, 19), (6, 1, 16), (1, 3, 1), (2, 0, 9), (13, 21, 27))):
    assert not code.remarks
    for n, m, p in sizes:
        assert code.run(n, m, p, random(n, m), random(m, p), random(n, p)) == OPTIMIZED


@both_targets
def test_a_register_tile_holds_its_accumulators_and_masks_its_edges(target):
    code = generated(PRODUCT, timed(PRODUCT_ORDER, TILE), target=target, optimize=True)
    _check_product(code)
    assert re.search(r"held\S* = alloca \[24 x double", code.text) and "masked.load" in code.text
    assert (
        len(re.findall(r"call <4 x double> @llvm.fmuladd", code.text)) == 6 + 3 + 2
    )  # Full, by vectors, by rows.


def test_packed_panels_in_cache_tiles():
    order = ["0, 0, 0, j, i, 0", "1, floor(j/16), floor(k/8), j, i, k"]
    marks = {3: [Pack("MemRef_b"), Pack("MemRef_a"), Vectorize(4, 2)], 4: [Jam(3)]}
    code = generated(PRODUCT, timed(order, marks))
    _check_product(code)
    assert "MemRef_b.packed = alloca [128 x double]" in code.text
    assert "MemRef_a.packed = getelementptr" in code.text and "@malloc" in code.text


def test_one_pack_above_nests_with_different_strips():
    source = """void f(int n, double a[n][n], double b[n][n], double c[n][n]) {
      for (int t = 0; t < 3; t++) {
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i][j] += b[j][i];
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) c[i][j] += a[j][i];
      }
    }"""

    def schedule(scop):
        nests = insert_mark(scop.schedule.get_root().child(0), Pack("MemRef_b")).child(0)
        for position, directive in enumerate([Vectorize(4, 2), Jam(3)]):
            nests = insert_mark(nests.child(position).child(0), directive).ancestor(3)
        return Schedule(scop, nests.get_schedule())

    code = generated(source, schedule)
    assert "packed" in code.text
    assert code.run(11, random(11, 11), random(12, 11), random(13, 11)) == OPTIMIZED


def test_a_scaled_operand_is_packed_with_its_factor():
    source = PRODUCT.replace("a[i][k] * b", "(a[i][k] / scale + 2) * b").replace(
        ") {", ") { double scale = p;", 1
    )
    code = generated(source, timed(PRODUCT_ORDER, {0: [Jam(3)], 1: [Vectorize(4, 2)]}))
    _check_product(code)
    assert code.text.count(" fdiv ") == 2  # In the original, and where the buffer is filled.


@both_targets
@pytest.mark.parametrize("pack", [[], [Pack("MemRef_a")]], ids=["gathered", "packed"])
def test_a_triangle_with_a_transposed_operand(target, pack):
    source = """void f(int n, int m, float a[n][m], float c[n][n]) {
      for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++) for (int k = 0; k < m; k++)
        c[i][j] += a[i][k] * a[j][k];
    }"""
    code = generated(source, timed(["i, j, k"], {**TILE, 0: [*pack, Jam(3)]}), target=target)
    assert "<4 x float> @llvm.fmuladd" in code.text and ("packed" in code.text) == bool(pack)
    for n, m in [(1, 1), (8, 3), (23, 5)]:
        assert code.run(n, m, random(n, m, dtype=np.float32), random(n, n, dtype=np.float32)) == OPTIMIZED


@both_targets
def test_an_in_place_factorization_whose_tiles_depend_on_themselves(target):
    code = generated(LU, timed(["i, j, k, 1", "i, j, j, 0", "i, i + j, k, 1"], TILE), target=target)
    assert not code.remarks and re.search(r"held\S* = alloca \[24 x double", code.text)
    for n in (1, 2, 9, 16, 29):
        assert code.run(n, random(n, n) + n * np.eye(n)) == OPTIMIZED


def test_elements_that_the_loop_also_reaches_otherwise_stay_in_memory():
    source = """void f(int n, double *a) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i] += a[j];
    }"""
    code = generated(source)
    assert "held" not in code.text
    assert code.run(5, random(5)) == OPTIMIZED


def test_elements_that_the_subtree_writes_are_not_packed():
    code = generated(LU, timed(["i, j, k, 1", "i, j, j, 0", "i, i + j, k, 1"], {1: [Pack("MemRef_a")]}))
    assert "left out some reads" in code.remarks[0].message
    assert code.run(9, random(9, 9) + 9 * np.eye(9)) == OPTIMIZED


SWEEP = """void f(int n, double a[n][n]) {
  for (int i = 1; i < n - 1; i++) for (int j = 1; j < n - 1; j++)
    a[i][j] = (a[i - 1][j + 1] + a[i][j - 1] + a[i - 1][j] + a[i + 1][j]) / 4;
}"""


@pytest.mark.parametrize(
    ("time", "directive"), [("i, i + j", Jam(4)), ("i, 2i + j", Vectorize(4)), ("i, j", Unroll(2))]
)
def test_a_skewed_recurrence(time, directive):
    code = generated(SWEEP, timed([time], {0: [directive]}))
    assert not code.remarks
    for n in (3, 6, 21):
        assert code.run(n, random(n, n)) == OPTIMIZED


def test_a_recurrence_in_each_lane_is_passed_on_in_registers():
    source = """void f(int n, int m, double a[n][m], double b[n][m]) {
      for (int i = 0; i < n; i++) for (int j = 2; j < m; j++)
        a[i][j] = a[i][j - 1] / 2 + a[i][j - 2] * b[i][j - 1] + b[i][j];
    }"""
    code = generated(source, timed(["i, j"], {0: [Vectorize(4, 2)]}))
    assert (
        len(re.findall(r"passed\S* = alloca", code.text)) == 3 * 6
    )  # Three values, each with two registers, for both vectors of the tile and for one at its edge.
    for n, m in [(8, 2), (8, 3), (19, 11)]:
        assert code.run(n, m, random(n, m), random(m, n)) == OPTIMIZED


def test_a_tile_loop_around_a_single_strip_is_not_repeated_for_each_row():
    source = """void f(int n, int m, double a[n][m]) {
      for (int i = 0; i < n; i++) for (int j = 1; j < m; j++) a[i][j] += a[i][j - 1];
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i][j] *= 2;
    }"""
    marks = {2: [Jam(4)]}
    code = generated(source, timed(["floor(i/4), 0, i, j", "floor(i/4), 1, i, j"], marks))
    assert code.run(10, 5, random(10, 5)) == OPTIMIZED


@pytest.mark.parametrize(
    ("time", "marks"),
    [
        ("i, j", {0: [Jam(4)]}),
        ("i, i + j", {0: [Vectorize(4)]}),
        ("i, j", {1: [Vectorize(4)]}),
        ("i, j", {0: [Parallel()]}),
        ("i, i + j", {0: [Jam(1000)]}),
    ],
)
def test_a_directive_that_cannot_be_followed_is_left_out(time, marks):
    code = generated(SWEEP, timed([time], marks), threads=2)
    [remark] = code.remarks
    assert not remark.applied and "was left out" in remark.message
    assert code.run(21, random(21, 21)) == OPTIMIZED


@both_targets
def test_an_innermost_loop_with_branches_reversal_and_mixed_types(target):
    source = """void f(int n, const unsigned char *restrict x, int *restrict y, double *restrict z) {
      for (int i = 0; i < n; i++) {
        int v = x[n - 1 - i] + i % 3;
        if (v > 20) y[i] = 1000 / (v - 20); else if (y[i] > 30) z[2 * i] = v;
      }
    }"""
    code = generated(
        source, lambda scop: _all_at_once(scop, Vectorize(4, 2)), target=target, granularity="bb"
    )
    assert not code.remarks and "masked.store" in code.text
    for n in (1, 4, 7, 8, 31):
        assert (
            code.run(n, random(n, dtype=np.uint8), random(n + 1, dtype=np.int32), random(2 * n)) == OPTIMIZED
        )


def _all_at_once(scop, directive):
    return timed([f"i, {k}" for k in range(len(scop.statements))], {0: [directive]})(scop)


def test_library_calls_in_vectors():
    source = """double sqrt(double), exp(double);
    void f(int n, int m, double a[n][m]) {
      for (int i = 0; i < n; i++) for (int j = 1; j < m; j++)
        a[i][j] = sqrt(a[i][j] - 1.1) + exp(-a[i][j - 1]);
    }"""
    code = generated(source, timed(["i, j"], {0: [Vectorize(4)]}))
    assert "llvm.sqrt.v4f64" in code.text
    assert code.run(9, 4, random(9, 4)) == OPTIMIZED


def test_a_plain_loop_with_a_root_is_vectorized():
    code = generated(
        "float sqrtf(float); void f(int n, float *a) { while (n-- > 0) a[n] = sqrtf(a[n] - 1.2f); }"
    )
    assert "llvm.sqrt.v" in code.text
    assert code.run(37, random(37, dtype=np.float32)) == OPTIMIZED


@pytest.mark.parametrize("marks", [TILE, {}], ids=["tiled", "plain"])
def test_a_conditional_accumulator_is_stored_only_where_it_changed(marks):
    source = """void f(int n, double a[n][n], double b[n][n], double c[n][n]) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
        if (a[i][k] * b[k][j] < c[i][j]) c[i][j] = a[i][k] * b[k][j];
    }"""
    code = generated(source, timed(["i, j, k"], marks))
    assert "MemRef_c.held" in code.text
    assert code.run(19, random(19, 19), random(20, 19), random(21, 19)) == OPTIMIZED
    read_only = np.frombuffer(mmap.mmap(-1, 19 * 19 * 8, prot=mmap.PROT_READ))  # Zeros, which stay.
    assert code.run(19, random(19, 19), random(20, 19), read_only.ctypes.data) == OPTIMIZED


def test_tiles_are_full_on_both_sides_of_a_skipped_diagonal():
    source = """void f(int n, double *restrict x, double *restrict force) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) if (j != i) force[i] += 1 / (x[j] - x[i]);
    }"""
    code = generated(source, timed(["i, j"], {0: [Vectorize(4)]}))
    assert code.text.count("fdiv <4 x double>") >= 2
    for n in (1, 4, 5, 18):
        assert code.run(n, random(n), random(n + 1)) == OPTIMIZED


@pytest.mark.parametrize(
    "term",
    ["if (j + x >= 0 && j + x < n) c[i][j] += a[i][j + x]", "c[i][j] += a[i][j + x < 0 ? 0 : j + x]"],
    ids=["padded", "clamped"],
)
def test_a_window_is_read_with_plain_vectors_away_from_the_border(term):
    source = f"""void f(int n, double a[n][99], double c[n][99]) {{
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)
        for (int y = 0; y < 2; y++) for (int x = -2; x <= 2; x++) {term};
    }}"""
    code = generated(source, timed(["i, j, k, l"], TILE))
    assert (
        re.search(r"held\S* = alloca \[24 x double", code.text) and "insertelement <4 x ptr>" not in code.text
    )
    for n in (1, 9, 29):
        assert code.run(n, random(n, 99), random(n + 1, 99)) == OPTIMIZED


@pytest.mark.parametrize(("function", "is_vectorized"), [("sqrt", True), ("log", False)])
def test_a_conditional_call_is_masked_or_reported(function, is_vectorized):
    source = f"""double {function}(double);
    void f(int n, double *a) {{
      for (int i = 0; i < n; i++) if (a[i] > 1.5) a[i] = {function}(a[i] - 1.5);
    }}"""
    code = generated(source, lambda scop: _all_at_once(scop, Vectorize(4)))
    assert ("llvm.sqrt.v4f64" in code.text) == is_vectorized
    assert any("is not vectorized" in remark.message for remark in code.remarks) != is_vectorized
    assert code.run(11, random(11)) == OPTIMIZED


def test_a_vector_loop_whose_counter_picks_statements_is_reported():
    source = """void f(int n, double *a, double *b) {
      for (int i = 0; i < n; i++) { a[i] += 1; if (i % 3) b[i] = a[i]; }
    }"""
    code = generated(source, lambda scop: Schedule(scop).vectorize("i"))
    assert "left to LLVM" in code.remarks[0].message
    assert code.run(11, random(11), random(12)) == OPTIMIZED


def test_a_jammed_update_stores_once():
    order = ["i, 0, 0, j", "i, 1, k, j"]
    code = generated(PRODUCT, timed(order, {2: [Jam(4)]}))
    _check_product(code)
    assert "MemRef_c.held" in code.text


def test_threads_have_their_own_buffers():
    order = ["floor(j/16), 0, j, i, 0", "floor(j/16), 1, j, i, k"]
    marks = {0: [Parallel()], 2: [Pack("MemRef_b"), Vectorize(4, 2)], 3: [Jam(3)]}
    code = generated(PRODUCT, timed(order, marks), threads=3, optimize=True)
    assert "@GOMP_parallel" in code.text
    _check_product(code, [(2, 3, 4), (40, 50, 17), (120, 110, 130)])
    assert "GOMP" not in generated(PRODUCT, timed(order, marks)).text


def test_a_wavefront_on_threads():
    source = SWEEP.replace("a[i - 1][j + 1] + ", "")
    order = ["floor(i/64) + floor(j/64), floor(i/64), i, j"]
    code = generated(source, timed(order, {1: [Parallel()]}), threads=2)
    assert not code.remarks and "@GOMP_parallel" in code.text
    for n in (3, 70, 400):
        assert code.run(n, random(n, n)) == OPTIMIZED
