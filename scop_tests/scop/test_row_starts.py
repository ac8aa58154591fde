"""Tables of pointers to rows, and packed triangles: their models, and the code that tests their rows."""

import numpy as np
import pytest

import polyscop as ps
from polyscop.schedule.marks import Jam, Pack, Parallel, Vectorize
from scop_tests.cpus import AVX2, AVX512
from scop_tests.generating import FALLBACK, OPTIMIZED, generated, random, timed
from scop_tests.scop.models import detection, explicit, model, touches

FOR = "#define FOR(i, from, to) for (long i = from; i < to; i++)\n"
SHIFT = "FOR(i,1,n) FOR(j,0,n) {a}[i]{dot}[j] = {a}[i-1]{dot}[j+1];"


@pytest.mark.parametrize(
    ("declarations", "a", "dot", "language"),
    [
        ("void f(long n, double **a)", "a", "", "c"),
        ("struct M { long n; float **rows; }; void f(long n, struct M *m)", "m->rows", "", "c"),
        ("struct R { int size; int *data; }; void f(long n, struct R *a)", "a", ".data", "c"),
        ("#include <vector>\nvoid f(long n, std::vector<std::vector<double>> &a)", "a", "", "c++"),
    ],
    ids=["pointers", "behind a struct", "structs", "vectors"],
)
def test_a_table_is_an_array_of_two_dimensions(declarations, a, dot, language):
    scop = model(f"{FOR}{declarations} {{ {SHIFT.format(a=a, dot=dot)} }}", language)
    [statement] = scop.statements
    read, write = statement.accesses
    assert touches(scop, read, "[i, j] -> [i, j + 1]") and touches(scop, write, "[i, j] -> [i + 1, j]")
    assert [loop.is_parallel for loop in scop.dependences().loops] == [False, True]
    assert any("rows of" in each.description and "overlap" in each.description for each in scop.assumptions)
    assert "[*][*]" in str(scop) and scop.to_jscop()["statements"] and str(ps.Schedule(scop).reverse("j"))


def test_tables_of_tables_and_rows_that_are_picked_once():
    scop = model(
        FOR
        + """void f(long n, float ***a) {
      FOR(i,0,n) FOR(j,0,n) { float *row = a[i][j]; FOR(k,0,n) *row++ += a[0][j][k]; } }"""
    )
    accesses = explicit(scop, "a")
    assert len({access.array for access in accesses}) == 1
    assert touches(scop, accesses[0], "[i, j, k] -> [0, j, k]") and touches(
        scop, accesses[-1], "[i, j, k] -> [i, j, k]"
    )


@pytest.mark.parametrize(
    "body",
    [
        "FOR(i,1,n) { FOR(j,0,n) a[i][j] += 1; a[i - 1] = a[0]; }",
        "FOR(i,0,n) { double *row = a[i]; FOR(j,0,n) row[j] += 1; last[0] = row; }",
        "FOR(i,0,n) FOR(j,0,n) a[pick[i]][j] += 1;",
        "FOR(i,0,n) FOR(j,0,n) a[i][pick[j]] += 1;",
    ],
    ids=["table is written", "row escapes", "row from data", "column from data"],
)
def test_other_uses_of_a_table_leave_the_outer_loop_out(body):
    found = detection(f"{FOR}void f(long n, double **a, double **last, long *pick) {{ {body} }}")
    assert [loop.depth for loop in found.rejections] == [1]


@pytest.mark.parametrize(
    ("index", "columns", "expected"),
    [
        ("i * (i + 1) / 2 + j", "0,i+1", "[i, j] -> [i, j]"),
        ("(i + 1) * i / 2 + j", "0,i+1", "[i, j] -> [i, j]"),
        ("i * n - i * (i - 1) / 2 + j - i", "i,n", None),
        ("i * (2 * n - i - 1) / 2 + j", "i,n", None),
    ],
)
def test_a_packed_triangle_has_exact_rows(index, columns, expected):
    source = f"{FOR}void f(long n, double *a) {{ FOR(i,0,n) FOR(j,{columns}) a[{index}] += j; }}"
    scop = model(source)
    assert all(access.exact for access in explicit(scop, "a")) and scop.dependences().loops[0].is_parallel
    assert expected is None or touches(scop, explicit(scop, "a")[0], expected)
    assert ps.validate(scop, 7, random(28)).instances >= 28
    code = generated(source, lambda scop: ps.Schedule(scop).interchange("i", "j"))
    assert code.run(9, random(45)) == OPTIMIZED


def test_rows_that_are_longer_than_their_triangle_take_the_fallback():
    source = (
        FOR
        + "void f(long n, double *a) { FOR(i,0,n) FOR(j,0,n) a[i * (i + 1) / 2 + j] += a[i * (i + 1) / 2]; }"
    )
    code = generated(source, lambda scop: ps.Schedule(scop).reverse("i"))
    assert code.run(1, random(1)) == OPTIMIZED and code.run(5, random(15)) == FALLBACK
    with pytest.raises(ps.PolyscopError, match="rows lie apart"):
        ps.validate(model(source), 5, random(15))


# The tables end where `tables` does, at a page that faults. `places` says where each row starts in `memory`.
PRODUCT = (
    FOR
    + """
__attribute__((noinline)) void link(long count, double **tables, double *memory, long *places) {
  FOR(r,0,count) tables[r] = memory + places[r];
  __asm__ volatile("" ::: "memory");
}
void f(long n, long m, double **tables, double *memory, long *places) {
  double **a = tables, **c = a + n, **b = c + n;
  link(2 * n + m, tables, memory, places);
  double **volatile hidden[3] = {a, b, c};
  a = hidden[0], b = hidden[1], c = hidden[2];
  FOR(i,0,n) FOR(j,0,m) FOR(k,0,m) c[i][j] += a[i][k] * b[j][k];
  link(2 * n + m, tables, 0, places);
}"""
)


def _run(code, n, m, change=lambda places: None):
    count = 2 * n + m
    places = np.random.default_rng(count).permutation(count) * m
    change(places)
    return code.run(n, m, np.zeros(count, np.int64), random(count * m + 1), places)


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize(
    "marks",
    [
        {0: [Jam(3)], 1: [Vectorize(4, 2)]},
        {0: [Pack("MemRef_b"), Parallel()], 1: [Vectorize(4)]},
        {0: [Vectorize(4)]},
    ],
    ids=["tile", "packed on threads", "lanes in rows"],
)
def test_rows_may_lie_in_any_order(target, marks):
    code = generated(PRODUCT, timed(["i, j, k"], marks), target=target, threads=2, optimize=True)
    for n, m in [(0, 3), (1, 1), (7, 5), (13, 21), (40, 33)]:
        assert _run(code, n, m) == OPTIMIZED


def test_only_rows_that_are_written_must_lie_apart():
    code = generated(PRODUCT, timed(["k, j, i"], {}))
    n, m = 9, 6

    def moving(row, other, offset=0):
        return lambda places: places.__setitem__(row, min(places[other] + offset, places.max()))

    assert _run(code, n, m, moving(0, 1)) == OPTIMIZED
    assert _run(code, n, m, moving(0, 2 * n)) == OPTIMIZED
    assert _run(code, n, m, moving(n, n + 8)) == FALLBACK
    assert _run(code, n, m, moving(n + 3, 2)) == FALLBACK
    assert _run(code, n, m, moving(2 * n + 1, n + 2, m - 1)) == FALLBACK


def test_a_row_that_covers_its_table_takes_the_fallback():
    source = (
        FOR
        + """void f(long n, long **a, long *cells, long over) {
      a[0] = over ? (long *)a : cells;
      __asm__ volatile("" ::: "memory");
      FOR(i,0,1+n/9) FOR(j,0,n) a[i][j] *= n - 3;
      __asm__ volatile("" ::: "memory");
      a[0] = 0; }"""
    )
    code = generated(source)
    arguments = 4, np.zeros(4, np.int64), np.ones(4, np.int64)
    assert code.run(*arguments, 0) == OPTIMIZED and code.run(*arguments, 1) == FALLBACK


def test_rows_that_data_may_skip_are_not_looked_up():
    source = FOR + "void f(long n, double **a, int *on) { FOR(i,0,n) FOR(j,0,n) if (on[j]) a[i][j] = 1; }"
    [remark] = generated(source).remarks
    assert "rows of a may go unused" in remark.message


def test_validate_follows_the_tables():
    [scop] = ps.parse(PRODUCT).scops("f")
    places = np.random.default_rng(0).permutation(11) * 3
    assert ps.validate(scop, 4, 3, np.zeros(11, np.int64), random(34), places).instances == 36


def test_a_table_that_is_only_read_is_not_looked_up_either():
    source = """double f(long n, double **a, int *on) { double s = 0;
      FOR(i,0,n) FOR(j,0,n) if (on[j]) s += a[i][j];
      return s; }"""
    [remark] = generated(FOR + source).remarks
    assert "rows of a may go unused" in remark.message


def test_an_outer_table_that_may_be_written_is_not_followed():
    found = detection(f"""{FOR}void f(long n, double ***a, double ***t, double **rows) {{
      FOR(i,0,n) {{ t[i] = rows + i * n; FOR(j,0,n) FOR(k,0,n) a[i][j][k] += 1; }} }}""")
    assert [loop.depth for loop in found.rejections] == [1]


def test_strided_arrays_may_lie_right_behind_each_other():
    source = "void f(long n, long m, double *a, double *b) { for (long i = 0; i < n; i += 2) FOR(j,0,m) "
    code = generated(FOR + source + "a[i*m + j] = b[(i + 1)*m + j] + a[(i + 1)*m + j]; }")
    memory = random(2 * 6 * 5)
    assert code.run(6, 5, memory, (memory, 6 * 5)) == OPTIMIZED


def test_validate_finds_a_row_whose_first_load_never_runs():
    [scop] = ps.parse(f"""{FOR}void f(long n, double *memory, int *on) {{
      double *volatile kept = memory; double *rows[2] = {{kept, kept}};
      double **volatile table = rows, **a = table;
      FOR(j,0,n) {{ if (on[j]) a[0][j] = 2; a[0][j] += 1; }} }}""").scops()
    assert ps.validate(scop, 3, random(3), np.zeros(3, np.int32)).instances >= 3
