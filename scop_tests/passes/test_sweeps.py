"""Tables and sweeps that branch on their data, or keep an extremum, are normalized and then vectorized."""

import numpy as np
import pytest

import polyscop as ps
from polyscop.analysis.loops import loop_forest
from polyscop.passes.normalize.branches import has_forks
from polyscop.passes.normalize.row_extrema import shared_extrema
from scop_tests.passes.normalizing import FOR, Optimized

CELLS = "FOR(i,1,n) FOR(j,1,m)"
SIZES = ((0, 0), (1, 5), (5, 1), (2, 2), (150, 131))


def _table(body, loops=CELLS):
    return (
        f"long f(int n, int m, int *a, int *b, int t[][m], char p[][m]) {{ {loops} {{ {body} }} return 0; }}"
    )


@pytest.mark.parametrize(
    "source",
    [
        _table(
            """if (i == 0 || j == 0) t[i][j] = 0; else if (a[i] == b[j]) t[i][j] = t[i-1][j-1] + 1;
            else if (t[i-1][j] >= t[i][j-1]) t[i][j] = t[i-1][j]; else t[i][j] = t[i][j-1];""",
            "FOR(i,0,n) FOR(j,0,m)",
        ),
        _table("""int d = t[i-1][j-1] + (a[i] == b[j]), u = t[i-1][j] - 1, l = t[i][j-1] - 1;
            if (d >= u && d >= l) { t[i][j] = d; p[i][j] = 0; } else if (u >= l) { t[i][j] = u; p[i][j] = 1; }
            else { t[i][j] = l; p[i][j] = 2; }"""),
        _table("""t[i][j] = t[i-1][j-1] + (a[i] != b[j]);
            if (t[i-1][j] + 1 < t[i][j]) t[i][j] = t[i-1][j] + 1;
            if (t[i][j-1] + 1 < t[i][j]) t[i][j] = t[i][j-1] + 1;"""),
    ],
    ids=["borders within", "two tables", "stored and improved"],
)
def test_branches_become_selects(source):
    code = Optimized(source)
    assert "became selects" in code.said and "skewed" in code.said
    for n, m in SIZES:
        a, b, t = (np.random.default_rng(k).integers(0, 4, k + 1, np.int32) for k in (n, m, n * m))
        code.agrees(n, m, a, b, t, np.zeros(n * m + 1, np.int8))


@pytest.mark.parametrize(
    "body",
    [
        "if (a[i] == b[j]) t[i][j] = t[i][j-1];",
        "if (a[i] == b[j]) t[i][j] = t[i][j-1]; else t[i][j] = t[i][j+1];",
        "if (a[i] == b[j]) t[i][j] = t[i][j-1]; else t[i][j] = t[i-2][j];",
        "if (a[i] == b[j]) t[i][j] = t[i][j-1]; else t[i][j] = p[i][j];",
        "if (a[i] == b[j]) t[i][j] = t[i][j-1]; else t[i][j] = 9 / a[i];",
        "if (a[i] == b[j]) { t[i][j] = t[i][j-1]; p[i][j] = 0; } else { p[i][j] = 1; t[i][j] = 0; }",
    ],
    ids=["no store", "above", "below the base", "other array", "division", "other order"],
)
def test_branches_that_guard_something_stay(body):
    function = ps.parse("#define FOR(i, a, b) for (int i = a; i < b; i++)\n" + _table(body)).module.function(
        "f"
    )
    assert not has_forks(loop_forest(function).top_level[0])


@pytest.mark.parametrize(
    "update",
    [
        "if (v > best) { best = v; row = i; at = j; }",
        "if (v <= best) { best = v; row = i; at = j; }",
        "best = best > v ? best : v;",
        "best = __builtin_fmax(best, __builtin_fabs(v));",
    ],
)
def test_rows_keep_their_own_extremum(update):
    code = Optimized(f"""long f(int n, int m, double u[][m], double w[][m], double *out) {{
      double best = 0; int row = -1, at = -1;
      {CELLS} {{ u[i][j] = 0.5 * (u[i-1][j] + u[i][j-1]); double v = w[i][j] * u[i][j]; {update} }}
      *out = best; return row * 1000 + at; }}""")
    assert "its own extremum" in code.said and "vectorized" in code.said
    rng = np.random.default_rng(0)
    for n, m in SIZES:
        for values in ([0.0, -0.0], [1, -1, 2], [np.nan], [np.nan, *range(5000)]):
            code.agrees(n, m, np.ones(n * m + 1), rng.choice(values, n * m + 1) * 1.0, np.zeros(1))


@pytest.mark.parametrize(
    ("reset", "count"), [("", 1), ("switch (b[j]) { case 1: break; case 2: best = 0; break; default:", 0)]
)
def test_an_extremum_that_a_switch_resets_is_not_split(reset, count):
    update = f"int v = t[i][j] = t[i][j-1] + a[i]; {reset} if (v > best) best = v; {'}' * bool(reset)}"
    source = _table(update, f"int best = 0; {CELLS}").replace("return 0", "return best")
    [nest] = loop_forest(ps.parse(FOR + source).module.function("f")).top_level
    assert len(shared_extrema(nest)) == count


def test_nests_are_left_to_the_lockstep_pass_only_if_it_serves_them():
    row = "float m = 0; FOR(j,0,n) if (a[i][j] > m) m = a[i][j]; x[i] = m;"
    assert not Optimized(
        f"long f(int n, float a[n][n], float *x) {{ FOR(i,0,n) {{ {row} }} return 0; }}"
    ).said
    column = row.replace("[i][j]", "[j][i]")
    assert Optimized(f"long f(int n, float a[n][n], float *x) {{ FOR(i,0,n) {{ {column} }} return 0; }}").said
