import islpy as isl
import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser

import polyscop as ps
from polyscop.scop.dependences import queries as dependences
from scop_tests.pictures.kernels import BARE_IR, HOSTILE, Page, program, scop


def marked(subject):
    """The line numbers of a listing that have a mark, with the marks."""
    rows = Page(subject._repr_html_()).rows
    return {int(row[0]): row[2] for row in rows if len(row) == 3 and row[0].isdigit() and row[2]}


def test_a_program_shows_its_source_with_its_loops_marked():
    marks = marked(program())
    assert (marks[3], marks[11]) == ("✓ i: modelled", "∥ i: parallel")
    assert marks[24] == "✗ i: not modelled [unknown-call]"
    assert ["1", f"/* {HOSTILE} */", ""] in Page(program()._repr_html_()).rows


def test_a_python_kernel_shows_its_own_lines():
    @ps.jit
    def clear(x):
        for i in range(len(x)):
            x[i] = 0

    shown = clear.program(np.ones(3))
    assert marked(shown) == {clear.py_func.__code__.co_firstlineno + 2: "∥ i: parallel"}
    assert len(Page(shown._repr_html_()).rows) == 3


def test_a_long_file_shows_the_lines_around_its_own_loops(tmp_path):
    loop = "void {}(int *a) {{ for (int i = 0; i < 9; i++) a[i] = 0; }}\r\n"
    (tmp_path / "other.h").write_text(loop.format("elsewhere"))
    (tmp_path / "long.c").write_text('#include "other.h"\r\n' + "// \f\r\n" * 999 + loop.format("last"))
    shown = ps.load(tmp_path / "long.c")
    assert marked(shown) == {1001: "∥ i: parallel"}
    assert "3 of 1001 lines" in shown._repr_html_()


def test_ir_is_shown_where_there_is_no_source():
    rows = Page(ps.parse(BARE_IR, "ll")._repr_html_()).rows
    assert [row[1] for row in rows if row[2]] == ['"<script>":']
    page = Page(ps.parse("int f(int a) { return (a + 1) - (a + 1); }").run_passes("gvn")._repr_html_())
    assert "gvn" in page.text and "ret i32 0" in page.text


def test_tables_of_accesses_dependences_and_reasons():
    shift = scop("shift")
    write = ["must-write", "EXPLICIT", "A[i][j]"]
    assert write in [row[:3] for row in Page(shift._repr_html_()).rows]
    name = shift.statements[0].name
    row = ["RAW", f"{name}: A[i][j]", f"{name}: A[i - 1][j + 1]", "i", "(1, -1)"]
    assert row in [row[:5] for row in Page(shift.dependences()._repr_html_()).rows]
    assert "the call to log_value" in Page(program().explain("noisy")._repr_html_()).text
    assert str(ps.Schedule(shift)) in Page(ps.Schedule(shift)._repr_html_()).text


@pytest.mark.parametrize("language", ["c", "ll"])
def test_users_text_stays_text(language):
    shown = program() if language == "c" else ps.parse(BARE_IR, "ll")
    function = "$_$" if language == "c" else None
    [model], explanation = shown.scops(function), shown.explain(function)
    statement, found = model.statements[0], model.dependences()
    parts = (statement, statement.accesses[0], found, *found.per_access, explanation, explanation[0])
    for subject in (shown, model, ps.Schedule(model), *parts):
        page = Page(subject._repr_html_())
        assert not page.all("script") and not page.all("b")
        assert "mathjax_ignore" in page.tags[0][1]["class"]
        assert len(repr(subject)) < 200
        if hasattr(subject, "_repr_latex_"):
            assert subject._repr_latex_().count("$") == 2


def test_relations_are_typeset():
    relation = isl.Map("[n_1] -> { S_a[i0] -> A[o0] : 0 <= i0 < n_1 and o0 = 2 * floor(i0 / 3) + n_1 }")
    text = Page(ps.display.typesetting.html(relation)).text
    assert text.startswith("{ S_a[i0] → A[o0] :") and "0 ≤ i0 < n_1" in text
    assert ps.display.latex("{ S_a[i0] -> A[floor((i0 + n_1)/3)] : i0 >= 0 }") == (
        r"\{\, \mathrm{S\_a}[i_{0}] \to  \mathrm{A}[\lfloor (i_{0} + \mathit{n\_1})/3\rfloor ] "
        r": i_{0} \ge  0 \,\}"
    )
    assert r"[\_, i] \to  \mathrm{x}[i - 1]" in ps.display.latex(isl.Map("{ S[_, i] -> x[i - 1] }"))
    MathTextParser("path").parse(scop("shift").statements[0].accesses[0]._repr_latex_())


def test_a_spent_budget_is_shown_as_such(monkeypatch):
    [fresh] = ps.parse("void f(int n, int *a) { for (int i = 1; i < n; i++) a[i] = a[i - 1]; }").scops()
    found = fresh.dependences()
    monkeypatch.setattr(dependences, "QUERY_OPERATIONS", 1)
    assert "budget exceeded" in found._repr_html_()
