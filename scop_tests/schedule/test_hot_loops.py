"""What the innermost loops of automatic schedules look like, where a slip costs half of the speed."""

import re
from dataclasses import replace

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from polyscop import pipeline
from polyscop.autoschedule import choose_schedule
from scop_tests.cpus import AVX2, AVX512

FOR = "#define FOR(i, to) for (int i = 0; i < (to); i++)\n"
SCRATCH_ROW = """void f(int n, double a[9][60][64], double w[64][64], double *row) {
  FOR(r, n) FOR(q, n) {
    FOR(p, n) { row[p] = 0; FOR(s, n) row[p] += a[r][q][s] * w[s][p]; }
    FOR(p, n) a[r][q][p] = row[p]; } }"""
FACTORS = """void f(int n, double a[n][n]) {
  FOR(i, n) {
    FOR(j, i) { FOR(k, j) a[i][j] -= a[i][k] * a[j][k]; a[i][j] /= a[j][j]; }
    FOR(k, i) a[i][i] -= a[i][k] * a[i][k]; } }"""
BYTE_FILTERS = """void f(int n, int m, int p, char *a, char *b, int *c) {
  FOR(o, p) FOR(y, n) FOR(x, m) {
    int s = 0;
    FOR(q, 8) FOR(u, 3) FOR(v, 3) s += a[(q*(n+3)+y+u)*(m+3)+x+v] * b[((o*8+q)*3+u)*3+v];
    c[(o*n+y)*m+x] = s; } }"""
BAND = """void f(long n, long k, double a[][64], double *x, double *y) {
  for (long j = 0; j < n; j++)
    for (long i = j > k ? j - k : 0; i < j; i++) y[i] += x[j] * a[j][k + i - j]; }"""


def prepared(source):
    return ps.parse(FOR + source, "c").run_passes(*(each.name for each in pipeline.BEFORE))


def test_a_tile_of_a_temporary_stays_in_registers():
    [scop] = prepared(SCRATCH_ROW).scops()
    text = str(ps.loop_ir(choose_schedule(scop, AVX2).schedule))
    assert "mod(" not in text  # No ring is as long as the whole array.
    tiles = re.findall(r"for c\S* in .*\n *Stmt\w+\(.*\): (\S+)\[.* for point.\d < \d+, point.*vectors", text)
    assert tiles and all(written.endswith(".held") for written in tiles)


@pytest.mark.parametrize("kilobytes", [256, 512, 1280])
def test_the_blocks_of_a_symmetric_factorization_divide_each_other(kilobytes):
    [scop] = prepared(FACTORS).scops()
    script = choose_schedule(scop, replace(AVX2, l2_bytes=kilobytes << 10)).schedule.to_script()
    width, depth = map(int, re.search(r"\[floor\(j/(\d+)\), floor\(k/(\d+)\)", script).groups())
    assert "pack(" in script and depth % width == 0


def test_the_start_of_a_band_is_chosen_outside_its_row():
    program = prepared(BAND)
    [scop] = program.scops()
    schedule = ps.Schedule(scop).strip_mine("j", 2)
    counter = re.findall(r"for (\S+) in", text := str(ps.loop_ir(schedule)))[-1]
    subscripts = text.splitlines()[-1].partition("): ")[2]
    assert counter in subscripts and counter not in "".join(re.findall(r"\?.*?\)", subscripts))
    a, x, wanted, got = np.random.default_rng(0).random((40, 64)), np.arange(40.0), np.ones(40), np.ones(40)
    program.compile(optimize=False).f(40, 7, a, x, wanted)
    program.compile(schedule).f(40, 7, a, x, got)
    assert np.array_equal(wanted, got)


def test_partial_vectors_of_bytes_pay_only_with_avx512():
    [scop] = prepared(BYTE_FILTERS).scops()
    sizes = isl.Set("[n, m, p] -> { : n = 94 and m = 94 and p = 4 }")
    wide, narrow = (
        any(sizes.is_subset(case.scop.assumed_context) for case in choose_schedule(scop, cpu).schedule.cases)
        for cpu in (AVX512, AVX2)
    )
    assert wide and not narrow
