"""Loop nests with no function or declarations."""

import islpy as isl
import numpy as np
import pytest

import polyscop as ps


@pytest.mark.parametrize(
    ("text", "parameters"),
    [
        (
            "for (i = lo; i < n && i < m; i++) if (i > k && a[i] > eps) "
            "y1[at[i]] += exp(alpha * i) + (p & 1);",
            "int lo, int n, int m, int k, double eps, double alpha, int p, double a[], double y1[], int at[]",
        ),
        (
            "for (i = 0; i < n; i++) { bin = (int)(x[i]); h[bin]++; "
            "for (j = row[i]; j < row[i + 1]; j++) s += x[j]; }",
            "int n, double x[], double h[], int row[], int *bin, double *s",
        ),
        (
            "#define AT(m, i) m[i][i]\ntypedef float real;\nstatic real twice(real x) { return 2 * x; }\n"
            "float a[N][N], /* ] */ s = 0; long i, unused;\n"
            "for (i = 0; i < N; i++) s += twice(AT(a, i)) + x;",
            "int N, double x, int a_size1, float a[][a_size1], float *s",
        ),
        (
            "double **a; const int w[] = {1, 2}, v[] = {3}; int i;\n"
            "for (i = 0; i < n; i++) a[i][0] = w[1] + v[0];",
            "int n, int a_size1, double a[][a_size1]",
        ),
        (
            "for (x = 0; x < top; x += 0.5) for (i = 0; i < n; i++) a[i] += x;",
            "double top, int n, double a[], double *x",
        ),
        (
            "typedef float real;\n#define INDEX long\nINDEX i; static real a[N][N], s;\n"
            "for (i = 0; i < N; i++) s += a[i][i] + abs(x[i]);",
            "int N, int a_size1, real a[][a_size1], int x[], real *s",
        ),
        ("for (; i < n; i++) for (int j = 0; j < m; j++) a[j] = i;", "int n, int m, double a[], int *i"),
    ],
)
def test_declarations_are_inferred(text, parameters):
    program = ps.parse(text)
    assert program.fragment.signature == f"void fragment({parameters})"
    assert all(parameters in str(scop) for scop in program.scops()) and program.scops()


def test_tiled_loops_with_the_usual_macros_are_exact_and_run():
    program = ps.parse("""
        for (t = ceild(lo - 3, 4); t <= floord(hi, 4); t++)
          for (i = max(lo, 4 * t); i <= min(hi, 4 * t + 3); i++) {
            last = i;
            a[i + 9] += 1;
          }""")
    [scop] = program.scops()
    assert [(loop.name, loop.location.line, loop.location.column) for loop in scop.loops] == [
        ("t", 2, 9),
        ("i", 3, 11),
    ]
    a, last = np.zeros(20), np.zeros(1)
    program.compile().fragment(lo=-7, hi=5, a=a, last=last)
    assert (list(np.flatnonzero(a)), a.max(), last[0]) == (list(range(2, 15)), 1, 5)


def test_results_are_kept_on_a_return():
    program, s = ps.parse("for (i = 0; i < n; i++) { if (a[i] < 0) return; s += a[i]; }"), np.ones(1)
    program.compile().fragment(n=3, a=np.array([2.0, -1, 4]), s=s)
    assert s[0] == 3


@pytest.mark.parametrize(
    "declarations",
    [
        "static double w[3]; static void unused(void) {}",
        "int i; double w[3] = {1, 2, 3};",
        "int i; struct { int k; } other; const double c = 2; static double w[3] = {1};",
    ],
)
def test_what_no_caller_sees_is_live_too(declarations):
    program = ps.parse(f"{declarations}\nfor (i = 0; i < 3; i++) w[i] *= a[i];")
    assert "fmul" in program.optimize().text


def test_a_survey_reads_fragments(tmp_path):
    (path := tmp_path / "k.c").write_text("\nfor (i = 0; i < n; i++) a[i] = 0;")
    [record] = ps.survey(path)
    assert (record.file, record.line, record.parallel) == (str(path), 2, True)


def test_a_subscript_below_zero_stays_in_its_dimension():
    program = ps.parse("for (i = 1; i < n; i++) for (j = 0; j < n; j++) a[i][j] += a[i - 1][j - 2];")
    [scop] = program.scops()
    flow = scop.dependences().all
    assert (
        isl.Map.from_union_map(flow)
        .deltas()
        .project_out_all_params()
        .reset_tuple_id()
        .is_equal(isl.Set("{ [1, 2] }"))
    )
    schedule = ps.Schedule(scop).reverse("j")
    assert not program.apply(schedule).remarks
    new, old = program.compile(schedule), program.compile(optimize=False)
    for size in (
        5,
        6,
        7,
        8,
        9,
    ):  # In rows shorter than 8, the end of one row is read as the start of the next.
        results = [np.arange(80.0) ** 2 for _ in range(2)]
        for compiled, a in zip((new, old), results, strict=True):
            compiled.fragment(6, size, a[4:])
        assert np.array_equal(*results)


def test_a_fragment_that_is_not_one_scop_has_its_largest():
    loop = "for (i = 0; i < n; i++) a[i] += 1;\n"
    assert len(ps.parse(f"a[0] = 0;\n{loop}{loop}").scops()[0].statements) == 3
    assert [scop.location.line for scop in ps.parse(f'{loop}printf("%d", n);\n{loop}').scops()] == [1, 3]


def test_a_file_as_people_save_it(tmp_path):
    (folder := tmp_path / "déjà vu").mkdir()
    (folder / "sizes.h").write_text("#define N 10\n")
    text = '#include "sizes.h"\n// é\n#pragma scop\n'
    text += "for (i = 0; i < N; i++)\n  a[i] = b[i];\n#pragma endscop\nb[0] = 1; // end"
    (path := folder / "k.c").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    program = ps.load(path)
    [statement] = program.scops()[0].statements
    assert (statement.location.line, program.fragment.signature) == (
        5,
        "void fragment(double a[], double b[])",
    )
    assert program.source.holds(statement.location)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("for (i = 0; i < n; i++)\n  a[i] = 1\nb[0] = 2;", r"<source>:2:11: error: expected ';'"),
        ("for (i = 0; i < n; i++) {\n  a[i] = 1;", r"<source>:1:25: error: this '\{' has no partner"),
        ("for (i = 0; i < n; i++)\n  a[i] = 1;\n}", r"<source>:3:1: error: this '\}' has no partner"),
        (
            "for (i = 0; i < n; i++)\n  a[i] = a[i][i];",
            r"<source>:2:8: error: array type .* is not assignable",
        ),
        ("\nfor (i = 0; i < n; i++)", r"<source>:2:\d+: error: expected statement"),
        ("void f(void) {\n  for (;;) x = 1;\n}", r"<source>:2:12: error: use of undeclared identifier 'x'"),
    ],
)
def test_errors_are_on_the_users_lines(text, message):
    with pytest.raises(ps.InputError, match=message):
        ps.parse(text)


def test_a_marked_file_that_does_not_compile(tmp_path):
    region = "#pragma scop\nfor (int i = 0; i < N; i++) a[i] = i;\n#pragma endscop\n"
    old_style = ps.parse(f"#define N 9\nfloat a[N];\nmain() {{ start();\n{region}}}")
    assert old_style.fragment is None and len(old_style.scops()) == 1
    with pytest.warns(UserWarning, match="only the marked code is read.*'absent.h' file not found"):
        program = ps.parse(f'#include "absent.h"\nint main() {{ start();\n{region}}}')
    assert program.scops()[0].location.line == 4
    with pytest.raises(ps.InputError, match=r"'absent\.h' file not found"):
        program.optimize().save(tmp_path / "k.o")
