"""Models and dependences as text."""

import re
from pathlib import Path

import islpy as isl
import pytest

import polyscop as ps
from polyscop.cli import main
from polyscop.polyhedra.writing import WIDTH, relation_text, wrapped


@pytest.mark.parametrize(
    ("given", "printed"),
    [
        (
            "[n, m] -> { S[i, j] -> S[i' = i, j' = j + 1] : 0 <= j and j + 2 <= i and i < n }",
            "[n] -> { S[i, j] -> S[i, j + 1] : i < n and 0 <= j < i - 1 }",
        ),
        (
            "[n] -> { S[i, j] -> A[n - 1 - j, 3 - i, 2i - 1] }",
            "[n] -> { S[i, j] -> A[n - j - 1, 3 - i, 2i - 1] }",
        ),
        ("[n] -> { S[] -> T[] : 0 < n }", "[n] -> { S[] -> T[] : n > 0 }"),
        ("{ S[i] -> A[(i + 1) mod 2] }", "{ S[i] -> A[(i + 1) mod 2] }"),
    ],
)
def test_relations_are_tidy(given, printed):
    assert relation_text(isl.Map(given)) == printed


def test_a_long_relation_fits_the_page_and_still_parses():
    sizes = "columns, channels, samples"
    bounds = (
        "0 <= column < columns and 0 <= channel < channels and 0 <= sample < samples and sample != channel"
    )
    relation = isl.Map(f"[{sizes}] -> {{ S[column, channel, sample] -> T[sample, column] : {bounds} }}")
    lines = wrapped("  ", relation_text(relation))
    assert len(lines) > 1 and max(map(len, lines)) <= WIDTH
    assert isl.Map("\n".join(lines)).is_equal(relation)


def test_a_stated_model():
    scop = ps.Scop.from_isl(
        "[n] -> { S[i, j] : 0 < i < n and 0 <= j < n }",
        "{ S[i, j] -> A[i - 1, j] }",
        "{ S[i, j] -> A[i, j] }",
    )
    assert str(scop).split("\n\n")[1].split("\n") == [
        "S",
        "  domain  [n] -> { S[i, j] : 0 < i < n and 0 <= j < n }",
        "  order   [i, j]",
        "  reads   { S[i, j] -> A[i - 1, j] }",
        "  writes  { S[i, j] -> A[i, j] }",
    ]
    assert str(scop.dependences()).split("\n") == [
        "RAW  S writes A[i, j], S reads A[i - 1, j]; carried by i, distance (1, 0)",
        "     [n] -> { S[i, j] -> S[i + 1, j] : 0 < i < n - 1 and 0 <= j < n }",
    ]


def test_the_ir_level_in_full_and_with_no_two_alike():
    [scop] = ps.parse("""void f(int n, double *a, double *b) {
      for (int i = 1; i < n; i++) { double t = a[i - 1]; b[0] = t; a[i] = t + a[i - 1] + b[0]; } }""").scops(
        granularity="bb"
    )
    [statement], found = scop.statements, scop.dependences().per_access
    assert (
        len({str(each) for each in found}) == len(found) and "a[i - 1] (#2)" in scop.dependences().to_text()
    )
    assert all(isl.Map(each.relation_text).is_equal(each.relation) for each in found)
    assert relation_text(statement.domain) in str(statement) and "MemRef_b[0]" in str(statement)
    assert str(statement.accesses[0]).startswith("reads a, line 2:  { Stmt")


SOLVE = """void solve(int n, int m, double x[n][m], double u[n][n]) {
  for (int c = 0; c < m; c++)
    for (int i = n - 1; i >= 0; i--) {
      double rest = x[i][c];
      for (int k = i + 1; k < n; k++) rest -= u[i][k] * x[k][c];
      x[i][c] = rest;
    }
}"""


def test_the_source_level_shows_the_dependences_that_matter():
    [scop] = ps.parse(SOLVE).scops(level="source")
    found = scop.dependences()
    lines = [re.sub(r"\[\w, \w\] -> \{", "{", line) for line in str(found).split("\n")]
    assert lines == [
        "RAW  S3 writes x[i][c], S2 reads x[k][c]; carried by i, direction (=, <)",
        "     { S3[c, i] -> S2[c, i', i] : 0 <= c < m and 0 <= i' < i < n }",
        "WAR  S1 reads x[i][c], S3 writes x[i][c]; carried by no loop, distance (0, 0)",
        "     { S1[c, i] -> S3[c, i] : 0 <= c < m and 0 <= i < n }",
        "rest is private to each (c, i), and S2 sums into it over k.",
    ]
    assert all(found.to_text(all=True).count(f"{each.headline}\n") == 1 for each in found.per_access)
    assert "is private" not in str(scop.dependences(memory_based=True))
    assert "<summary>rest is private to each (c, i)" in found._repr_html_()
    assert "S2, line 5:  rest -= u[i][k] * x[k][c]\n" in str(scop) and "  order   [c, -i, 1, k]\n" in str(
        scop
    )
    assert str(scop.statements[2].accesses[-1]) == "writes x[i][c], line 6:  { S3[c, i] -> x[i, c] }"


def test_a_recurrence_in_a_private_scalar_stays_in_sight():
    [scop] = ps.parse("""void f(int n, double a[n][n]) {
      for (int i = 0; i < n; i++) { double y = 0; for (int j = 0; j < n; j++) a[i][j] = y = y / 2 + a[i][j]; }
    }""").scops(level="source")
    found = scop.dependences()
    assert [summary.sentence for summary in found.summaries] == ["y is private to each i."]
    assert [(each.kind, each.references, each.carrier.name) for each in found.essential] == [
        ("RAW", ("y", "y"), "j")
    ]


def test_the_command_lists_the_rest_on_request(tmp_path, capsys):
    (path := tmp_path / "solve.c").write_text(SOLVE)
    for options, is_listed in (([], False), (["--all"], True)):
        assert main(["deps", str(path), *options]) == 0
        text = capsys.readouterr().out
        assert ("S1 writes rest" in text, "--all lists" in text) == (is_listed, not is_listed)
        assert "loop c is parallel" in text and "assuming that x does not overlap u" in text


def test_the_manual_shows_what_is_printed():
    page = (Path(ps.__file__).parents[1] / "docs" / "dependences.md").read_text()
    [scop] = ps.parse(re.search(r"void sweep.*?\n\}", page, re.DOTALL)[0]).scops(level="source")
    assert f"```text\n{scop.dependences()}\n```" in page
