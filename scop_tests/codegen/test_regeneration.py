"""Code for the original order: statements, values that cross the SCoP's boundary, and run-time checks."""

from dataclasses import replace

import islpy as isl
import numpy as np
import pytest

from polyscop.loops import building
from polyscop.schedule import Schedule
from scop_tests.generating import FALLBACK, OPTIMIZED, generated, random

PRODUCT = """void f(int n, int m, int p, const double *a, const double *b, double *c) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < p; j++) {
      double sum = 0;
      for (int k = 0; k < m; k++) sum += a[i * m + k] * b[k * p + j];
      c[i * p + j] = sum;
    }
}"""


@pytest.mark.parametrize("granularity", [None, "bb"])
def test_scalars_that_cross_statements(granularity):
    code = generated(PRODUCT, granularity=granularity)
    for n, m, p in [(3, 4, 5), (1, 1, 1), (2, 0, 3)]:
        assert code.run(n, m, p, random(20), random(21), random(22)) == OPTIMIZED
    code.run(-1, 2, 2, random(20), random(21), random(22))


def test_overlapping_arrays_take_the_fallback_and_touching_ones_do_not():
    code, memory = generated(PRODUCT, optimize=True), random(100)
    assert code.run(3, 4, 5, (memory, 0), (memory, 12), (memory, 32)) == OPTIMIZED
    assert code.run(3, 4, 5, (memory, 0), (memory, 12), (memory, 31)) == FALLBACK
    assert code.run(3, 4, 5, (memory, 14), (memory, 50), (memory, 0)) == FALLBACK
    assert code.run(3, 4, 5, (memory, 15), (memory, 15), (memory, 0)) == OPTIMIZED


def test_rows_longer_than_their_pitch_take_the_fallback():
    code = generated("""void f(int h, int w, int pitch, double *a) {
      for (int r = 1; r < h; r++) for (int c = 0; c < w; c++) a[r * pitch + c] += a[(r - 1) * pitch + c];
    }""")
    assert code.run(4, 5, 5, random(40)) == OPTIMIZED
    assert code.run(4, 6, 5, random(40)) == FALLBACK


def test_bounds_near_the_end_of_the_integers_do_not_overflow():
    code = generated(
        "void f(long from, long to, double *a) { for (long i = from; i < to; i++) a[i - from] = i; }"
    )
    assert code.run(-3, 4, random(8)) == OPTIMIZED
    for start, end in [(2**63 - 8, 2**63 - 1), (-(2**63), 5 - 2**63), (2**63 - 1, -(2**63))]:
        code.run(start, end, random(8))


def test_strides_remainders_and_downward_loops():
    code = generated("""void f(int n, int *a) {
      for (int i = n; i > -n; i -= 3)
        for (int j = i / 2; j < n; j += 2)
          if (i % 2 == 0 || j > 4) a[j + n] = a[j + n] * 3 + i * j % 7;
    }""")
    for n in (0, 1, 2, 9, 14):
        assert code.run(n, random(40, dtype=np.int32)) == OPTIMIZED


def test_a_subregion_joins_its_paths():
    code = generated("""double f(int n, double *a, double *b) {
      double best = 0;
      for (int i = 0; i < n; i++) {
        if (a[i] > 1.5) { b[i] = best; best += a[i]; }
        else if (a[i] < 1.2) { b[i] = -1; best /= 2; }
      }
      return best;
    }""")
    for n in (0, 1, 30):
        assert code.run(n, random(30), random(31)) == OPTIMIZED


def test_a_subregion_with_a_loop_and_an_indirect_access():
    code = generated("""void f(int n, const int *restrict next, double a[restrict][3], double *restrict t) {
      for (int i = 0; i < n; i++) {
        for (int j = 0; j < 3; j++) a[i][j] = t[next[i + j]];
        if (t[i] > 1.2) for (int k = next[i]; k > 1; k = next[k] / 4) a[i][0] *= 3;
      }
    }""")
    assert code.run(20, np.arange(60, dtype=np.int32), random(20, 3), random(60)) == OPTIMIZED


def test_values_escape_into_the_next_scop_and_out_of_an_outer_loop():
    code = generated("""long f(int n, volatile int *rounds, int *a, double *b) {
      long total = 0;
      for (int t = 0; t < *rounds; t++) {
        int i, sum = 0;
        for (i = 0; i < n; i++) sum += a[i] % 2;
        for (int j = 0; j < sum; j++) b[j + t] += i;
        total += sum + i;
      }
      return total;
    }""")
    optimized, fallback = code.run(9, np.array([3], np.int32), random(9, dtype=np.int32), random(20))
    assert optimized >= 3 and fallback == 0


def test_exit_phis_with_several_ways_out():
    code = generated("""double f(int n, int m, double *a) {
      double last = 7;
      for (int i = 0; ; i++) {
        if (i >= n) return last;
        a[i] *= 2;
        if (i >= m) return a[i] + 1;
        last = a[i];
      }
    }""")
    for n, m in [(0, 0), (5, 2), (2, 5), (3, 3)]:
        assert code.run(n, m, random(8)) == OPTIMIZED


def test_an_invariant_load_is_not_done_where_the_original_would_skip_it():
    code = generated("""void f(int n, const int *width, double *a) {
      for (int i = 0; i < n; i++) for (int j = 0; j < *width; j++) a[j] += i;
    }""")
    assert code.run(3, np.array([4], np.int32), random(4)) == OPTIMIZED
    code.run(0, 0, random(4))  # A null pointer.


def test_memory_intrinsics_and_mixed_sizes():
    code = generated("""void f(int n, char *restrict rows, const char *restrict row) {
      for (int i = 0; i < n; i++) {
        __builtin_memcpy(rows + 24 * i, row + i, 20);
        *(short *)(rows + 24 * i + 20) = *(int *)(rows + 24 * i) + rows[24 * i + 5];
      }
    }""")
    assert code.run(4, random(96, dtype=np.int8), random(30, dtype=np.int8)) == OPTIMIZED


def test_debug_locations_and_alias_scopes_reach_the_new_code():
    new_code = generated(PRODUCT).text.partition("\npolyscop.optimized")[2].partition("\n}")[0]
    assert all("!dbg" in line for line in new_code.splitlines() if "fmuladd" in line or " store " in line)
    assert "fmuladd" in new_code and "!alias.scope" in new_code


def test_a_spent_budget_leaves_the_scop_alone_and_says_so(monkeypatch):
    monkeypatch.setattr(building, "OPERATIONS", 50)
    code = generated(PRODUCT)
    [remark] = code.remarks
    assert not remark.applied and "budget exceeded" in remark.message
    assert code.run(3, 4, 5, random(20), random(21), random(22)) == (0, 0)


def _through_a_temporary(scop):
    """Send the sum through an array of n * m * p elements, of which only the first is used."""
    sizes = tuple(isl.PwAff(f"[{p.name}] -> {{ [(max({p.name}, 1))] }}") for p in scop.parameters[:3])
    old = next(array for array in scop.arrays if not array.shape)
    new = replace(old, value=None, shape=sizes)

    def redirected(access):
        relation = access.relation.add_dims(isl.dim_type.out, 3).set_tuple_name(isl.dim_type.out, old.name)
        for dimension in range(3):
            relation = relation.fix_val(isl.dim_type.out, dimension, 0)
        return replace(access, array=new, relation=relation)

    statements = tuple(
        replace(s, accesses=tuple(redirected(a) if a.array is old else a for a in s.accesses))
        for s in scop.statements
    )
    return Schedule(
        replace(scop, statements=statements, arrays=tuple(new if a is old else a for a in scop.arrays))
    )


def test_a_temporary_that_cannot_be_allocated_takes_the_fallback():
    source = """void f(long n, long m, long p, double *a) {
      for (long i = 0; i < 4 && i < n; i++) {
        double sum = 0;
        for (long j = 0; j < 4 && j < m; j++) for (long k = 0; k < 4 && k < p; k++) sum += a[j + k];
        a[i] = sum;
      }
    }"""
    code = generated(source, _through_a_temporary)
    assert code.run(3, 4, 5, random(8)) == OPTIMIZED
    assert code.run(2**17, 2**17, 2**17, random(8)) == FALLBACK  # No machine has so much memory.
    assert code.run(2**30, 2**30, 2**30, random(8)) == FALLBACK  # The size is 0 in 64 bits.
