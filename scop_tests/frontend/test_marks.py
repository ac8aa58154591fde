"""`#pragma scop`, and functions that are stated to be pure."""

import json

import numpy as np
import pytest

import polyscop as ps
from polyscop.cli import main

SOURCE = """int puts(const char *);
void f(int n, double a[n][n], double *b) {
  for (int i = 0; i < n; i++) b[i] = i;
  b[0] = 7;
#pragma scop
  b[1] = b[0];
  for (int j = 0; j < n; j++)
    for (int i = 1; i < n; i++) a[i][j] += a[i - 1][j] + b[j];
  b[2] = a[n - 1][0];
#pragma endscop
  b[3] = b[2];
  for (int t = 0; t < 2; t++) {
    _Pragma("scop")
    for (int i = 0; i < n; i++) b[i] += t;
    _Pragma("endscop")
  }
#if 0
#pragma scop
#endif
}
void g(int n, double a[n][n]) { for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i][j] *= 2; }
"""


def lines(scop):
    return sorted({statement.location.line for statement in scop.statements})


def run(compiled, n=40):
    a, b = np.arange(n * n, dtype=float).reshape(n, n) / 7, np.zeros(n)
    compiled.f(n, a, b)
    return a.tobytes() + b.tobytes()


@pytest.fixture(scope="module")
def program():
    return ps.parse(SOURCE)


def test_the_marked_regions_are_the_scops(program):
    assert [(lines(s), s.mark.first_line, s.depth) for s in program.scops()] == [
        ([6, 8, 9], 5, 2),
        ([14], 13, 1),
    ]
    assert program.scops("g") == [] and len(program.without_marks().scops("g")) == 1
    assert lines(ps.parse(SOURCE, marks=False).scops("f")[0]) == [3, 4, 6, 8, 9, 11, 14]


def test_their_schedules_keep_the_results(program):
    first, second = program.scops()
    schedules = ps.Schedule(first).interchange("j", "i"), ps.Schedule(second).reverse("i")
    assert not program.apply(*schedules).remarks
    assert run(program.compile(*schedules)) == run(program.compile(optimize=False))
    assert ps.validate(first, 5, np.ones((5, 5)), np.ones(5)).instances == 22


def test_native_code_is_optimized_everywhere(program):
    assert any(remark.applied for loop in program.explain("g", cpu="haswell") for remark in loop.remarks)


def test_a_schedule_that_was_stored_without_marks_still_fits(tmp_path):
    text = (
        SOURCE.split("  for (int i = 0")[0]
        + "\n".join(SOURCE.split("\n")[4:10])
        + "\n}\n"
        + SOURCE.split("\n")[-2]
    )
    (path := tmp_path / "é k.c").write_text("\ufeff" + text.replace("\n", "\r\n"), "utf-8")
    old, other = ps.load(path, marks=False).scops()
    [scop] = ps.load(path).scops()
    assert len(scop.statements) > len(old.statements)
    assert ps.Schedule.from_jscop(scop, ps.Schedule(old).interchange("j", "i").to_jscop()).loops == ["i", "j"]
    (stored := tmp_path / "g.jscop").write_text(json.dumps(other.to_jscop()))
    assert main(["opt", str(path), "--schedule", str(stored), "-o", str(tmp_path / "k.ll")]) == 0


LOOP = "for (int i = 0; i < n; i++) a[i] = i;"


@pytest.mark.parametrize(
    ("region", "line", "code"),
    [
        (f'#pragma scop\n{LOOP}\nputs("");\n{LOOP}\n#pragma endscop', 5, "unknown-call"),
        ("#pragma scop\na[0] = 1;\n#pragma endscop", 3, "no-loop"),
        (f'#pragma scop\n{LOOP}\nif (n > 3) {{\n#pragma endscop\nputs(""); }}', 3, "open-region"),
        (f"#pragma scop\n{LOOP}\nif (a[0]) return;\n#pragma endscop\n{LOOP}", 3, "open-region"),
        ("#pragma scop\n#pragma endscop", 3, "no-effect"),
    ],
)
def test_a_region_that_is_not_modelled_whole_has_a_reason(region, line, code):
    program = ps.parse(f"int puts(const char *);\nvoid f(int n, double *a) {{\n{region}\n}}")
    with pytest.warns(UserWarning, match=rf"<source>:{line}\b.*marked on line 3 is not modelled.*\[{code}\]"):
        assert program.scops() == []
    assert "marked on line 3 is not modelled" in str(program.explain())


def test_a_region_is_found_once_although_its_function_is_inlined():
    kernel = f"void k(int n, double *a) {{\n#pragma scop\n{LOOP}\n#pragma endscop\n}}\n"
    caller = "void f(int n, double *a) { for (int t = 0; t < 9; t++) k(n + t, a); }"
    assert [s.function.name for s in ps.parse(kernel + caller).scops()] == ["k"]
    assert [(s.function.name, s.depth) for s in ps.parse(f"static inline {kernel}{caller}").scops()] == [
        ("f", 1)
    ]


@pytest.mark.parametrize(
    ("pragmas", "message"),
    [
        (["scop"], "2: #pragma scop has no #pragma endscop"),
        (["scop", "endscop", "endscop"], "4: #pragma endscop has no #pragma scop"),
        (["scop", "scop", "endscop"], "3: #pragma scop within the region that starts on line 2"),
    ],
)
def test_an_unmatched_pragma_is_located(pragmas, message):
    text = "\n".join(["void f(void) {", *(f"#pragma {word}" for word in pragmas), "}"])
    with pytest.raises(ps.InputError, match=f"<source>:{message}"):
        ps.parse(text)
    assert ps.parse(text, marks=False).functions == ["f"]


@pytest.mark.parametrize(
    ("language", "head"),
    [("c", "double w(double);"), ("c++", "namespace m { double w(double); } using m::w;")],
)
def test_a_function_is_pure_only_if_that_is_stated(language, head):
    text = f"{head} void f(int n, double *a) {{ for (int i = 0; i < n; i++) a[i] = w(a[i]); }}"
    assert ps.parse(text, language).scops() == []
    [scop] = ps.parse(text, language, pure="w").scops()
    assert [(a.kind, a.description) for a in scop.assumptions] == [("pure", "w touches no memory, as stated")]


def test_the_command_line(tmp_path, capsys):
    (path := tmp_path / "k.c").write_text(
        "#pragma scop\nfor (i = 0; i < n; i++) a[i] = w(i);\n#pragma endscop\n"
    )
    assert main(["scops", str(path)]) == 0
    assert (
        "k.c:2:32: the region that is marked on line 1 is not modelled: the call to w"
        in capsys.readouterr().err
    )
    assert main(["deps", str(path), "--pure", "w", "--pure", "v", "--ignore-marks"]) == 0
    out, err = capsys.readouterr()
    assert "w touches no memory" in out and "warning: v is stated to be pure, but" in err
