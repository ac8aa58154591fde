"""Subscripts from data: rows that a table of indices picks, and extents that are measured at run time."""

from dataclasses import replace

import numpy as np
import pytest

import polyscop as ps
from polyscop.loops.building import build_routine
from polyscop.schedule.marks import Jam, Pack, Parallel, Vectorize
from polyscop.verify.checker import Unproven, check
from scop_tests.cpus import AVX2, AVX512
from scop_tests.generating import FALLBACK, OPTIMIZED, generated, random, timed
from scop_tests.scop.models import explicit, model, touches

FOR = "#define FOR(i, from, to) for (long i = from; i < to; i++)\n"


def kernel(body, index="int", element="double"):
    return f"{FOR}void f(long n, long m, {index} *p, {element} *a, {element} *c) {{ {body} }}"


def indices(*values, dtype=np.int32):
    return np.array(values, dtype)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("FOR(i,0,n) FOR(j,0,m) c[i*m + j] = a[p[i]*m + j];", "[i, j] -> [i, j]"),
        (
            "FOR(i,0,n) { double *row = a + p[n-1-i]*m; FOR(j,0,m) c[i*m + j] = *row++; }",
            "[i, j] -> [n-1-i, j]",
        ),
        ("FOR(i,0,n) FOR(j,0,m) c[i*m + j] = a[i*m + p[j]];", "[i, j] -> [j, i, 0]"),
        ("FOR(i,0,n) FOR(j,0,m) c[i*m + j] = a[(unsigned long)p[i]*m + j];", "[i, j] -> [i, j]"),
        ("FOR(i,0,n) FOR(j,0,m) FOR(k,0,2) c[i*m + j] += a[p[i*m + j]*2 + k];", "[i, j, k] -> [i, j, k]"),
    ],
    ids=["rows", "row pointer", "columns", "size_t", "table of two dimensions"],
)
def test_picked_rows_are_numbered_by_their_place_in_the_table(body, expected):
    scop = model(kernel(body))
    [read] = explicit(scop, "a")
    assert read.exact and touches(scop, read, expected) and not explicit(scop, "p")
    assert any("indices in p that pick the rows of a" in each.description for each in scop.assumptions)
    p = indices(2, 0, 2, 1, 0, 1, 2, 2, 0)
    assert ps.validate(scop, 3, 3, p, random(9), random(9)).instances >= 9
    code = generated(kernel(body), lambda scop: ps.Schedule(scop).reverse("i"))
    assert code.run(3, 3, p, random(9), random(9)) == OPTIMIZED == code.run(0, 3, p[:1], random(1), random(1))


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize(
    "marks",
    [{0: [Jam(3)], 1: [Vectorize(4, 2)]}, {0: [Pack("MemRef_a"), Parallel()], 1: [Vectorize(4)]}],
    ids=["tile", "packed on threads"],
)
def test_lanes_that_are_off_read_no_index(target, marks):
    source = kernel("FOR(i,0,n) FOR(j,0,n) FOR(k,0,m) c[i*n + j] += a[p[i]*m + k] * a[p[j]*m + k];")
    code = generated(source, timed(["i, j, k"], marks), target=target, threads=2, optimize=True)
    for n, m in [(1, 1), (7, 5), (21, 13)]:
        assert code.run(n, m, np.arange(n, dtype=np.int32) % 3, random(3, m), random(n, n)) == OPTIMIZED


def test_the_table_and_the_rows_must_lie_apart_from_what_is_written():
    source = kernel("FOR(i,0,n) FOR(j,0,m) c[i*m + j] = a[p[i]*m + j] & 1;", element="int")
    code = generated(source, lambda scop: ps.Schedule(scop).interchange("i", "j"))
    memory = np.arange(20, dtype=np.int32) % 2
    assert code.run(2, 4, indices(2, 0), memory, (memory, 12)) == OPTIMIZED
    assert code.run(2, 4, indices(3, 0), memory, (memory, 12)) == FALLBACK
    assert code.run(2, 4, (memory, 6), np.ones(8, np.int32), memory) == FALLBACK


def test_rows_in_the_order_of_a_permutation_have_exact_dependences():
    source = kernel("FOR(k,0,n) FOR(i,k+1,n) FOR(j,k+1,n) a[p[i]*n + j] -= a[p[i]*n + k] * a[p[k]*n + j];")
    scop = model(source)
    assert [loop.is_parallel for loop in scop.dependences().loops] == [False, True, True]
    assert ps.validate(scop, 4, 0, indices(2, 0, 3, 1), random(16), random(1)).dependences
    code = generated(source, lambda scop: ps.Schedule(scop).reverse("i"))
    assert code.run(4, 0, indices(2, 0, 3, 1), random(16), 0) == OPTIMIZED
    assert code.run(4, 0, indices(2, 0, 3, 2), random(16), 0) == FALLBACK


def test_indices_pick_rows_and_columns_of_a_table_of_pointers():
    source = f"""{FOR}void f(long n, long m, int *p, double **a, double *c, double *rows) {{
      a[0] = rows + m, a[1] = rows;
      __asm__ volatile("" ::: "memory");
      FOR(i,0,n) FOR(j,0,n) FOR(k,0,m) c[i*n + j] += a[p[i]][k] * a[k][p[j]];
      __asm__ volatile("" ::: "memory");
      a[0] = a[1] = 0; }}"""
    arguments = 3, 2, indices(1, 0, 1), np.zeros(2, np.int64)
    assert ps.validate(model(source), *arguments, random(9), random(4)).instances == 18
    code, memory = generated(source, timed(["k, j, i"], {})), random(13)
    assert code.run(*arguments, (memory, 4), memory) == OPTIMIZED
    assert code.run(*arguments, (memory, 3), memory) == FALLBACK


@pytest.mark.parametrize(
    ("index", "dtype", "row"),
    [
        ("int", np.int32, "p[i]"),
        ("unsigned char", np.uint8, "p[i]"),
        ("unsigned", np.uint32, "(p[i] + 1) - 1"),
        ("long", np.int64, "p[2*i + 1] / 2"),
    ],
)
def test_the_extent_of_sums_by_label_is_measured(index, dtype, row):
    source = kernel(f"FOR(j,0,m) FOR(i,0,n) c[({row})*m + j] += a[i*m + j];", index)
    scop = model(source)
    assert not explicit(scop, "c")[0].exact and "greatest index in MemRef_p" in str(
        ps.loop_ir(ps.Schedule(scop))
    )
    code, memory = generated(source, lambda scop: ps.Schedule(scop).interchange("j", "i")), random(24)
    for labels, expected in [([1, 0, 1], OPTIMIZED), ([1, 2, 1], FALLBACK)]:
        p = np.ravel([[99, 2 * label] for label in labels]) if index == "long" else labels
        assert code.run(3, 4, indices(*p, dtype=dtype), (memory, 8), memory) == expected
    assert code.run(0, 4, 0, memory, memory) == OPTIMIZED


@pytest.mark.parametrize(
    "row",
    [
        "long r = 0; double x = 9; FOR(k,0,n) if (a[i*m + k] < x) x = a[i*m + k], r = k;",
        "long r = a[i*m] * 9 - 12; if (r < 0) r = 0; if (r >= n) r = n - 1;",
    ],
    ids=["position of a minimum", "clamped"],
)
def test_a_computed_row_lies_between_its_limits(row):
    code, memory = (
        generated(kernel(f"FOR(i,0,n) {{ {row} FOR(j,0,m) c[r*m + j] += a[i*m + j]; }}")),
        random(24),
    )
    assert code.run(3, 4, 0, (memory, 12), memory) == OPTIMIZED
    assert code.run(3, 4, 0, (memory, 11), memory) == FALLBACK


def test_a_table_that_the_nest_writes_is_not_scanned():
    [remark] = generated(kernel("FOR(i,0,n) { p[i + 1] = p[i]; FOR(j,0,m) c[p[i]*m + j] += a[j]; }")).remarks
    assert "overlap cannot be tested" in remark.message


@pytest.mark.parametrize("shift", [-1, 1])
def test_the_checker_notices_a_scan_of_the_wrong_length(shift):
    scop = model(kernel("FOR(j,0,m) FOR(i,0,n) c[p[i]*m + j] += a[i*m + j];"))
    routine = build_routine(ps.Schedule(scop), AVX2, 1)
    check(routine, reassociate=False)
    extent = next(extent for extent in routine.extents if extent.measurement)
    [scan] = extent.measurement.scans
    scan = replace(scan, table=replace(scan.table, last=(scan.table.last[0] + shift,)))
    wrong = replace(extent, measurement=replace(extent.measurement, scans=(scan,)))
    pairs = [tuple(wrong if each == extent else each for each in pair) for pair in routine.disjoint]
    with pytest.raises(Unproven, match=" p"):
        check(replace(routine, disjoint=pairs), reassociate=False)


def test_rows_that_a_product_is_summed_into_are_taken_to_be_distinct():
    source = kernel("FOR(i,0,n) FOR(j,0,m) FOR(k,0,m) c[p[i]*m + j] += a[j*m + k];")
    code = generated(source, timed(["k, j, -i"], {}))
    assert code.run(3, 2, indices(2, 0, 1), random(4), random(6)) == OPTIMIZED
    assert code.run(3, 2, indices(2, 0, 2), random(4), random(6)) == FALLBACK


def test_picked_rows_and_a_measured_extent_share_one_test():
    source = kernel("FOR(i,0,n) FOR(j,0,m) c[p[i]*m + j] += a[p[i + 1]*m + j];")
    assert explicit(model(source), "a")[0].exact
    code, memory = generated(source, lambda scop: ps.Schedule(scop).interchange("i", "j")), random(16)
    assert code.run(3, 4, indices(1, 0, 1, 0), (memory, 8), memory) == OPTIMIZED
    assert code.run(3, 4, indices(2, 0, 1, 0), (memory, 8), memory) == FALLBACK


def test_an_exact_inner_nest_is_not_given_up_for_an_approximate_one():
    source = kernel("FOR(t,0,n) FOR(i,0,m) FOR(j,0,m) c[(p[t]*m + i)*m + j] += a[t*m + i] * a[t*m + j];")
    [remark] = generated(source).remarks
    assert "overlap cannot be tested" in remark.message
