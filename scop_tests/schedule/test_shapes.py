"""One plan cannot serve all shapes: guards on each size, and a second plan for thin problems."""

import re
from functools import cache
from itertools import product

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from polyscop import pipeline
from polyscop.autoschedule import choose_schedule
from polyscop.scop import find_scops
from scop_tests.cpus import AVX2, AVX512, each_cpu

HEADER = "#define FOR(i, to) for (int i = 0; i < (to); i++)\n"
BYTE_PRODUCT = """void f(int n, int m, int p, signed char *a, signed char *b, int *c) {
  FOR(i, n) FOR(j, m) { int s = 0; FOR(k, p) s += a[i*p+k] * b[j*p+k]; c[i*m+j] = s; } }"""
ROW_SUMS = """void f(int n, int m, int p, double *a, double *b, double *c) {
  FOR(i, n) { double s = 0; FOR(j, m) s += a[i*m+j] * a[i*m+j]; c[i] = s; } }"""
READING_AHEAD = """void f(int n, int m, int p, double *a, double *b, double *c) {
  FOR(t, p) FOR(k, n) a[k] = 0.5 * (a[k] + a[k+2]); }"""
PADDED = """void f(int n, int m, int p, float *a, float *b, float *c) {
  FOR(o, p) FOR(y, n) FOR(x, m) {
    float s = 0;
    FOR(q, 8) FOR(u, 3) FOR(v, 3)
      if (y+u-1 >= 0 && y+u-1 < n && x+v-1 >= 0 && x+v-1 < m)
        s += a[(q*n+y+u-1)*m+x+v-1] * b[((o*8+q)*3+u)*3+v];
    c[(o*n+y)*m+x] = s; } }"""
SUMS_OF_PLANES = """void f(int n, int m, int p, float *a, float *b, float *c) {
  FOR(i, n) FOR(j, m) FOR(k, p) c[k*m+j] += a[(j*p+k)*n+i] + b[i*p+k]; }"""
DRIVEN_GRID = """void f(int n, int m, int p, double a[n][m], double b[n][m], double *c) {
  FOR(t, p) {
    FOR(j, m) a[0][j] = c[t];
    FOR(i, n - 1) FOR(j, m) a[i+1][j] -= b[i+1][j] - b[i][j];
    FOR(i, n - 1) FOR(j, m) b[i][j] -= a[i+1][j] - a[i][j]; } }"""
MAX_POOLING = """void f(int n, int m, int p, float *a, float *b, float *c) {
  FOR(q, p) FOR(y, n) FOR(x, m) {
    float s = 0;
    FOR(u, 2) FOR(v, 2) { float t = a[(q*2*n+2*y+u)*2*m+2*x+v]; if (t > s) s = t; }
    c[(q*n+y)*m+x] = s; } }"""


@cache
def prepared(source):
    return ps.parse(HEADER + source, "c").run_passes(*(each.name for each in pipeline.BEFORE))


@cache
def chosen(source, target):
    [scop] = prepared(source).scops()
    return choose_schedule(scop, target)


def case_for(schedule, n, m, p):
    """The position of the case that runs at these sizes; None for the original loops."""
    sizes = isl.Set(f"[n, m, p] -> {{ : n = {n} and m = {m} and p = {p} }}")
    return next(
        (k for k, case in enumerate(schedule.cases) if sizes.is_subset(case.scop.assumed_context)), None
    )


def assert_same_bits(program, schedule, shapes, dtype=np.float32, threads=1):
    before, after = program.compile(optimize=False).f, program.compile(schedule, threads=threads).f
    for sizes in shapes:
        wanted = np.random.default_rng(0).random((3, 1 << 16)).astype(dtype)
        got = wanted.copy()
        before(*sizes, *wanted)
        after(*sizes, *got)
        assert wanted.tobytes() == got.tobytes(), sizes


@each_cpu
def test_a_packed_panel_needs_rows_to_share_it(target):
    schedule = chosen(BYTE_PRODUCT, target).schedule
    packing = len(schedule.cases) - 1
    assert any(step.name == "pack" for step in schedule.cases[packing].steps)
    assert case_for(schedule, 500, 512, 1024) == packing
    assert case_for(schedule, 1, 512, 1024) != packing


@each_cpu
@pytest.mark.parametrize("bounds", ["int k = 0; k < j", "int k = j + 1; k < n"])
def test_either_triangle_gets_new_loops_at_modest_sizes(target, bounds):
    source = f"""void f(int n, int m, int p, double *a, double *b, double *c) {{
      FOR(j, n) for ({bounds}; k++) FOR(i, m) c[j*m+i] += a[j*n+k] * b[k*m+i]; }}"""
    schedule = chosen(source, target).schedule
    assert case_for(schedule, 100, 100, 0) == len(schedule.cases) - 1
    assert_same_bits(prepared(source), schedule, [(100, 101, 0), (1, 9, 0), (0, 0, 0)], np.float64)


@each_cpu
def test_rows_are_jammed_only_if_they_are_long(target):
    schedule = chosen(ROW_SUMS, target).schedule
    assert case_for(schedule, 2000, 2000, 1) is not None
    assert case_for(schedule, 200_000, 12, 1) is None


@each_cpu
def test_a_border_does_not_make_the_guard_of_its_grid_ask_for_a_long_vector(target):
    schedule = chosen(DRIVEN_GRID, target).schedule
    assert case_for(schedule, 1000, 1000, 100) is not None


@each_cpu
def test_a_sweep_that_reads_ahead_is_left_to_llvms_vectors(target):
    schedule = chosen(READING_AHEAD, target).schedule
    assert schedule is None or case_for(schedule, 3000, 1, 3000) is None
    assert schedule is None or not any(step.name == "vectorize" for step in schedule.steps)


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])
def test_a_padded_convolution_gets_a_tile_across_its_filters(target):
    made = chosen(PADDED, target)
    assert "o unrolled and jammed" in made.remarks[0].message and "x vectorized" in made.remarks[0].message
    assert case_for(made.schedule, 20, 67, 13) is not None
    assert_same_bits(prepared(PADDED), made.schedule, [(20, 67, 13), (1, 40, 9), (3, 1, 8), (0, 40, 9)])


LAYER = """void f(int N, int K, int C, int Y, int X, int R,
                 float o[N][K][Y][X], float a[N][C][Y+R][X+R], float w[K][C][R][R]) {
  FOR(n, N) FOR(k, K) FOR(y, Y) FOR(x, X) FOR(c, C) FOR(u, R) FOR(v, R)
    o[n][k][y][x] += a[n][c][y+u][x+v] * w[k][c][u][v]; }"""
TWO_NESTS = """void f(int n, int m, int p, int q, double a[n][m], double b[p][q], double *c, double *d) {
  FOR(j, m) FOR(i, n) c[j] += a[i][j];
  FOR(j, q) FOR(i, p) d[j] += b[i][j]; }"""


@pytest.mark.parametrize(
    ("source", "usual", "tiny"),
    [
        (LAYER, (1, 64, 3, 224, 224, 3), (1, 2, 1, 2, 2, 1)),
        (LAYER, (1, 256, 256, 14, 14, 1), (1, 1, 1, 1, 1, 1)),
        (TWO_NESTS, (2000, 2000, 0, 0), (2, 2, 2, 2)),
        (TWO_NESTS, (3, 3, 2000, 2000), (0, 0, 3, 3)),
    ],
    ids=["first layer", "last layer", "first nest", "second nest"],
)
def test_several_short_dimensions_do_not_shut_a_large_problem_out(source, usual, tiny):
    names = re.findall(r"int (\w)", source)

    def passes(sizes):
        values = " and ".join(f"{name} = {size}" for name, size in zip(names, sizes, strict=True))
        point = isl.Set(f"[{', '.join(names)}] -> {{ : {values} }}")
        return point.is_subset(chosen(source, AVX2).schedule.scop.assumed_context)

    assert passes(usual) and not passes(tiny)


def test_a_nest_around_a_window_gets_new_loops_in_its_own_order():
    made = chosen(MAX_POOLING, AVX2)
    assert made.remarks[0].message.endswith("order kept")
    assert_same_bits(prepared(MAX_POOLING), made.schedule, [(9, 37, 3), (1, 1, 1), (0, 5, 5)])
    assert case_for(made.schedule, 9, 37, 3) == 0 and case_for(made.schedule, 9000, 1, 3) is None


def test_so_does_one_around_a_window_that_is_written_out():
    reads = [f"a[3*y + {u}][3*x + {v}][q]" for u in range(3) for v in range(3)]
    source = f"""void f(int n, int m, int p, float a[][3*m][p], float *b, float c[][m][p]) {{
      FOR(y, n) FOR(x, m) FOR(q, p) c[y][x][q] = {" + ".join(reads)}; }}"""
    made = chosen(source, AVX2)
    assert made.remarks[0].message.endswith("order kept")
    assert_same_bits(prepared(source), made.schedule, [(5, 6, 19), (3, 3, 1), (0, 5, 5)])


def test_a_thin_shape_gets_a_plan_of_its_own_which_replays():
    schedule = chosen(SUMS_OF_PLANES, AVX512).schedule
    shapes = [(130, 2, 70), (40, 40, 40), (1, 1, 1), (0, 2, 70)]
    assert [case_for(schedule, *sizes) for sizes in shapes[:3]] == [0, 1, None]
    program = prepared(SUMS_OF_PLANES)
    again = ps.Schedule.from_script(program.scops()[0], schedule.to_script())
    assert "\notherwise()\n" in again.to_script() and again.to_script() == schedule.to_script()
    assert program.apply(again).text == program.apply(schedule).text
    assert_same_bits(program, schedule, shapes)


def test_the_source_level_has_the_same_cases():
    program = ps.parse(HEADER + SUMS_OF_PLANES, "c")
    schedule = ps.auto_schedule(program.scops(level="source")[0], cpu="skylake-avx512")
    assert len(schedule.cases) == 2
    assert_same_bits(program, schedule, [(130, 2, 70), (40, 40, 40)])


def test_each_case_hands_on_the_values_that_are_used_afterwards():
    program = ps.parse(
        HEADER
        + """void f(int n, int m, int p, float *a, float *b, float *c) {
          float last = 0;
          FOR(i, n) FOR(j, m) last = a[i*m+j] = a[i*m+j] / 2 + b[j];
          __asm__ volatile("" ::: "memory");
          c[0] = last; }""",
        "c",
    )
    start = ps.Schedule(program.scops()[0])
    schedule = start.unroll("j", 2).guard("m <= 3").otherwise().unroll("i", 2).guard("n <= 3")
    schedule = schedule.otherwise(start.unroll("j", 4).guard("n >= 6"))
    shapes = list(product([0, 2, 5, 9], repeat=3))
    assert {case_for(schedule, *sizes) for sizes in shapes} == {0, 1, 2, None}
    assert program.apply(schedule).text.count("\npolyscop.optimized") == 3
    assert_same_bits(program, schedule, shapes)


def test_otherwise_needs_a_guard_and_the_same_scop():
    start, other = (ps.Schedule(prepared(source).scops()[0]) for source in (ROW_SUMS, READING_AHEAD))
    with pytest.raises(ps.PolyscopError, match="needs a guard before it"):
        start.otherwise()
    with pytest.raises(ps.PolyscopError, match="for the same SCoP"):
        start.guard("n < 4").otherwise(other)
    with pytest.raises(ps.PolyscopError, match="at most 8 cases"):
        for size in range(9):
            start = start.guard(f"n = {size}").otherwise()


def test_all_cases_cover_the_same_loops():
    [scop] = ps.parse(
        HEADER + "void f(int n, int m, double **a) { FOR(i, n) FOR(j, m) a[i][j]++; }", "c"
    ).scops()
    inner = str(find_scops(scop.function, plain=True).scops[0].schedule)
    with pytest.raises(ps.PolyscopError, match="for the same SCoP"):
        ps.Schedule(scop).order(inner).guard("m >= 4").otherwise()
    with pytest.raises(ps.PolyscopError):
        ps.Schedule(scop).guard("m >= 4").otherwise().order(inner)


def test_a_case_that_gets_no_code_leaves_the_others_alone():
    program = prepared(ROW_SUMS)
    start = ps.Schedule(program.scops()[0])
    schedule = start.parallelize("i").guard("0 = 1").otherwise(start.unroll("j", 2))
    applied = program.apply(schedule)
    assert schedule.is_parallel and applied.text.count("\npolyscop.optimized") == 1
    assert "case 1 of the schedule is left out" in applied.remarks[-1].message


ATTENTION = """void f(int n, int m, int p, float *a, float *b, float *c) {
  float row[1000];
  FOR(i, n) {
    float z = 0;
    FOR(j, n) { float s = 0; FOR(x, m) s += a[i*m+x] * b[j*m+x]; row[j] = s; z += s; }
    FOR(x, m) { float s = 0; FOR(j, n) s += row[j] * b[j*m+x]; c[i*m+x] = s / z; } } }"""


HEADS = ATTENTION.replace("FOR(i, n)", "FOR(h, p) FOR(i, n)").replace("[i*m", "[(h*n+i)*m")


@pytest.mark.parametrize("source", [ATTENTION, HEADS], ids=["one head", "several"])
def test_scores_are_kept_for_one_block_of_rows_only(source):
    schedule = chosen(source, AVX2).schedule
    matrices = [array for array in schedule.scop.arrays if array.value is None and len(array.shape) > 1]
    assert matrices and all(array.periods[-2:] == (384, None) for array in matrices)
    assert "mod" not in str(ps.loop_ir(schedule, cpu="haswell")).split("for ", 1)[1].split("__keep")[0]
    assert_same_bits(prepared(source), schedule, [(801, 33, 2), (384, 16, 1), (20, 70, 1), (0, 5, 1)])


def test_a_triangle_of_scores_is_kept_in_blocks_too():
    source = ATTENTION.replace("FOR(j, n)", "FOR(j, i + 1)")
    schedule = chosen(source, AVX2).schedule
    assert any(array.periods == (384, None) for array in schedule.scop.arrays)
    assert "\npolyscop.optimized" in prepared(source).apply(schedule).text
    assert_same_bits(prepared(source), schedule, [(801, 33, 1), (385, 16, 1), (0, 5, 1)])


def test_threads_share_the_rows_of_each_block_of_scores():
    program = prepared(ATTENTION)
    schedule = choose_schedule(program.scops()[0], AVX2, threads=2).schedule
    matrices = [array for array in schedule.scop.arrays if array.value is None and len(array.shape) > 1]
    assert schedule.is_parallel and matrices and all(array.periods == (384, None) for array in matrices)
    assert_same_bits(program, schedule, [(801, 33, 1), (300, 70, 1), (0, 5, 1)], threads=2)


def test_explain_states_the_scratch_memory():
    said = str(ps.parse(HEADER + ATTENTION, "c").explain(cpu="haswell"))
    assert re.search(r"scratch memory: \d+\*n bytes \+ \d+ kB", said), said
