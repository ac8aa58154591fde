"""Overlap, loads that do not change, and checks that do not fail."""

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from scop_tests.scop.models import detection, explicit, holds_for, kinds, model, shape

PRODUCT = "for (T i = 0; i < n; i++) for (T j = 0; j < n; j++) for (T k = 0; k < n; k++)"


def test_only_arrays_that_may_overlap_are_grouped():
    scop = model("""double g[9]; void f(double *a, double *b, int *c, double *restrict d) {
        for (int i = 0; i < 9; i++) a[i] = b[i] + c[i] + d[i] + g[i]; }""")
    [group] = scop.alias_groups
    assert [[array.source_name for array in arrays] for arrays in (group.written, group.read_only)] == [
        ["a"],
        ["b", "g"],
    ]
    assert scop.assumptions[0].description == "a does not overlap b, g"


def test_fields_are_read_once_and_only_if_they_would_be():
    scop = model("""struct M { int rows, cols; double *data; }; void f(struct M *m) {
        for (int i = 0; i < m->rows; i++)
            for (int j = 0; j < m->cols; j++) m->data[i * m->cols + j] = 0; }""")
    assert [parameter.source_name for parameter in scop.parameters] == ["m->rows", "m->cols"]
    assert shape(scop, "m->data") == ["m_cols"]
    rows, cols, _ = scop.invariant_loads
    assert rows.when.plain_is_universe() and len(cols.loads) == 2
    assert str(cols.when).endswith("m_rows > 0 }")


def test_a_write_must_miss_a_hoisted_load():
    scop = model("void f(int k, int *a) { for (int i = 0; i < a[0]; i++) a[k + i] = i; }")
    assert kinds(scop) == {"invariant"}
    assert holds_for(scop, k=1, a=5) and not holds_for(scop, k=-2, a=5)


def test_a_bound_that_is_overwritten_is_not_hoisted():
    assert not detection("void f(int *a) { for (int i = 0; i < a[0]; i++) a[i] = 1; }").scops


def test_a_load_under_a_branch_on_data_is_not_hoisted():
    found = detection("""void f(int n, double *x, double **out) {
        for (int i = 0; i < n; i++) if (x[i] > 0) (*out)[i] = 1; }""")
    assert [rejection.code for rejection in found.rejections.values()] == ["conditional-load"]


def test_a_load_behind_a_null_check_is_not_done_for_null():
    scop = model("""void abort(void); void f(int n, int *size, double *a) {
        for (int i = 0; i < n; i++) { if (!size) abort(); for (int j = 0; j < *size; j++) a[j] += 1; } }""")
    [load] = scop.invariant_loads
    position = [parameter.source_name for parameter in scop.parameters].index("size")
    assert load.when.fix_val(isl.dim_type.param, position, 0).is_empty()


@pytest.mark.parametrize("failure", ["abort()", "{ report(i); return; }", "log_it(i)"])
def test_a_bounds_check_is_assumed_to_pass(failure):
    scop = model(f"""void abort(void), log_it(long), report(long) __attribute__((cold));
        void f(long n, long length, int *v) {{
            for (long t = 0; t < 9; t++) for (long i = 0; i < n; i++) {{
                if ((unsigned long)i >= (unsigned long)length) {failure};
                v[i] += t;
            }} }}""")
    assert scop.depth == 2 and "no-error" in kinds(scop)
    assert holds_for(scop, n=5, length=5) and not holds_for(scop, n=6, length=5)


def test_a_check_on_a_flat_index():
    scop = model("""void abort(void); void f(long n, long m, long length, double *a) {
        for (long i = 0; i < n; i++) for (long j = 0; j < m; j++) {
            if (i * m + j >= length) abort();
            a[i * m + j] = 0;
        } }""")
    [product] = [parameter.name for parameter in scop.parameters if parameter.source_name == "n*m"]
    assert [holds_for(scop, n=3, m=4, length=k, **{product: 12}) for k in (11, 12)] == [False, True]
    assert ps.validate(scop, 3, 4, 12, np.ones(12)).instances == 12


def test_a_routine_call_is_not_assumed_away():
    found = detection("""void show(int); void f(int n, double *a) {
        for (int t = 0; t < n; t++) { if (t % 10 == 9) show(t); for (int i = 0; i < n; i++) a[i] += 1; } }""")
    [scop] = found.scops
    assert [loop.name for loop in scop.loops] == ["i"] and "show" in str(*found.rejections.values())


def test_matrix_products_with_std_vector():
    source = f"""#include <vector>
        using V = std::vector<double>; using T = std::size_t;
        void plain(V &c, const V &a, const V &b, T n) {{
            {PRODUCT} c[i * n + j] += a[i * n + k] * b[k * n + j]; }}
        void checked(V &c, const V &a, const V &b, T n) {{
            {PRODUCT} c.at(i * n + j) += a.at(i * n + k) * b.at(k * n + j); }}"""
    scops = ps.parse(source, "c++").scops()
    assert [scop.depth for scop in scops] == [3, 3]
    for scop in scops:
        carried = [
            found for found in scop.dependences().per_access if found.arrays[0].shape and found.carrier
        ]
        assert {found.distance for found in carried} == {(0, 0, 1)}
    assert "a.size()" in [parameter.source_name for parameter in scops[1].parameters]


def test_a_counter_that_steps_by_its_own_test():
    """Rust's ranges, as they are after light optimization."""
    scop = model("""declare void @panic() cold noreturn
    define void @f(ptr %v, i64 %length, i64 %n) {
    entry:
      br label %head
    head:
      %ahead = phi i64 [ 1, %entry ], [ %next, %body ]
      %i = phi i64 [ 0, %entry ], [ %ahead, %body ]
      %inside = icmp ult i64 %i, %length
      br i1 %inside, label %body, label %fail
    body:
      %p = getelementptr inbounds double, ptr %v, i64 %i
      store double 0.0, ptr %p
      %more = icmp ult i64 %ahead, %n
      %step = zext i1 %more to i64
      %next = add nuw i64 %ahead, %step
      br i1 %more, label %head, label %done
    fail:
      call void @panic()
      unreachable
    done:
      ret void
    }""")
    assert explicit(scop, "v")[0].exact
    assert holds_for(scop, n=4, length=4) and not holds_for(scop, n=5, length=4)
