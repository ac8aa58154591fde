"""Models and dependences as text."""

import islpy as isl
import pytest

import polyscop as ps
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
        ("{ S[i] -> A[(i + 1) mod 2] }", "{ S[i] -> A[o0] : (i + o0 + 1) mod 2 = 0 and 0 <= o0 <= 1 }"),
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
