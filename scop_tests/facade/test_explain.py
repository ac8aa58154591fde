import numpy as np
import pytest

import polyscop as ps
from polyscop.ir import print_module, read_module
from polyscop.report import render


def test_a_scop_whose_loop_holds_no_statement():
    program = ps.parse("""void f(int n, int *a) {
        if (n > 3) { int i; for (i = 0; i < n; i++); a[0] = i; } }""")
    [scop] = program.scops()
    assert not scop.loops
    [report] = program.explain()
    assert not report.modelled and report.location.line == 2
    assert report.rejection.message in render(program)


COLUMNS = "for (int c = 0; c < n; c++) for (int r = 0; r < n; r++)"
NESTS = {
    "a bound that only gvn reveals": """void f(int n, long *restrict end, double a[restrict][200]) {
        for (int c = 0; c < n; c++) { *end = n - c; for (int r = 0; r < *end; r++) a[r][c] += 1; } }""",
    "an exact nest in an approximate one": f"""void f(int n, int *row, double a[][200], double *out) {{
        for (int t = 0; t < n; t++) {{ {COLUMNS} a[r][c] += 1; out[row[t]] += 1; }} }}""",
    "one function inlined twice": f"""__attribute__((always_inline))
        static inline void g(int n, double a[][200]) {{ {COLUMNS} a[r][c] += 1; }}
        void h(void); void f(int n, double a[][200]) {{ g(n, a); h(); g(2, a); }}""",
    "all loops in one macro": f"""#define BOTH while (a[0][n]) n++; h(); {COLUMNS} a[r][c] += 1;
        void h(void); void f(int n, double a[][200]) {{ BOTH }}""",
    "a sum": f"void f(int n, double a[][200], double *restrict s) {{ {COLUMNS} *s += a[r][c]; }}",
    "optnone": f"__attribute__((optnone, noinline)) void f(int n, int a[][200]) {{ {COLUMNS} a[r][c] = 1; }}",
}


def without_names(program):
    module = read_module(program.text)
    for block in module.function("f").blocks:
        block.name = ""
        for instruction in block:
            instruction.metadata, instruction.debug_records = {}, ()
    return ps.parse(print_module(module), "ll", canonicalize=False)


@pytest.mark.parametrize("name", NESTS)
def test_explain_says_what_the_optimizer_does(name):
    program = ps.parse(NESTS[name])
    options = {"reassociate": name == "a sum"}
    done = [r for r in program.optimize(**options).remarks if r.stage in ("polyhedral", "vectorize-exits")]
    done = [remark for remark in done if remark.location.function == "f"]
    reports = program.explain("f", **options)
    said = [(loop, remark) for loop in reports for remark in loop.remarks if remark.stage != "model"]
    assert done and sorted((remark for _, remark in said), key=str) == sorted(set(done), key=str)
    for loop, remark in said:
        assert loop.modelled or not (remark.applied and remark.stage == "polyhedral")
        assert remark.location == loop.location or "reduction" in remark.message


def test_a_loop_that_only_the_optimizer_models_is_marked():
    program = ps.parse(NESTS["a bound that only gvn reveals"])
    _, inner = program.explain()
    assert not [loop for scop in program.scops() for loop in scop.loops if loop.name == "r"]
    assert inner.modelled and inner.parallel and "not `scops` or `deps`" in str(inner)


def test_copies_of_one_loop_get_their_own_remarks():
    large, _, small, _ = ps.parse(NESTS["one function inlined twice"]).explain("f")
    assert (large.location.line, large.location.column) == (small.location.line, small.location.column)
    assert [remark.applied for remark in (*large.remarks, *small.remarks)] == [True, False]


def test_remarks_find_their_loops_in_ir_without_names():
    source = f"""void f(int n, double a[restrict][200], int *restrict b) {{
        for (int i = 0; i < n; i++) b[i] = b[i] > b[i + 1] ? b[i] : b[i + 1];
        while (*b) b++;
        {COLUMNS} a[r][c] += b[0]; }}"""
    reports = without_names(ps.parse(source)).explain()
    assert [[r.stage for r in loop.remarks if r.applied] for loop in reports] == [
        [], ["vectorize-exits"], ["polyhedral"], [],
    ]  # fmt: skip


@pytest.mark.parametrize("test", ["key > 0x80000000u", "key - 5 >= 0xC0000000u", "key + r > 0xF0000000u"])
def test_loops_that_store_only_for_a_large_unsigned_value(test):
    program = ps.parse(f"void f(unsigned key, int n, int a[][200]) {{ {COLUMNS} if ({test}) a[r][c] += r; }}")
    assert all(loop.modelled for loop in program.explain())
    [scop] = program.scops()
    new = program.compile(ps.Schedule(scop).interchange("c", "r")).f
    old, sums = program.compile(optimize=False).f, set()
    for key in (0, 3, 2**31, 2**31 + 1, 0xF0000000 - 9, 2**32 - 7):
        before, after = np.zeros((2, 20, 200), np.int32)
        old(key, 20, before), new(key, 20, after)
        assert (before == after).all()
        sums.add(bool(before.any()))
    assert sums == {False, True}


def test_a_loop_that_stores_only_where_an_assumption_fails():
    program = ps.parse("""void abort(void); void f(int n, int size, int *a) {
        for (int i = 0; i < n; i++) { if (size < n - i) a[i] = 1; if (i >= size) abort(); } }""")
    [loop] = program.explain()
    assert loop.rejection.code == "impossible-assumption" and "abort is not reached" in loop.rejection.message


@pytest.mark.parametrize(
    ("start", "end"),
    [("0", "DOWN(n - 1, 8)"), ("DOWN(k - 5, 3) + 4", "n"), ("0", "(m > 0 ? n / m : 1)")],
)
def test_a_bound_that_a_branch_chooses(start, end):
    program = ps.parse(f"""#define DOWN(x, d) ((x) < 0 ? -(((d) - 1 - (x)) / (d)) : (x) / (d))
        void f(int n, int m, int a[][64]) {{
          for (int k = 0; k < 9; k++) for (int t = {start}; t <= {end}; t++) a[k][t] += k + t + 1; }}""")
    [scop] = program.scops()
    assert [loop.name for loop in scop.loops] == ["k", "t"]
    new, old = program.compile(ps.Schedule(scop).interchange("k", "t")).f, program.compile(optimize=False).f
    for n, m in [(-20, 0), (0, 0), (1, -1), (8, 3), (9, 0), (60, 7)]:
        before, after = np.zeros((2, 9, 64), np.int32)
        old(n, m, before), new(n, m, after)
        assert (before == after).all(), (n, m)
