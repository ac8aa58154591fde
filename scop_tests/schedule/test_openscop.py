"""OpenScop files. `OURS` is written by hand from the specification."""

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from polyscop.cli import main
from polyscop.polyhedra.helpers import of_one_length

OURS = """# for (i = 1; i < N; i++) { if (i % 2 == 0) s = A[i - 1]; A[i] = s; }
<OpenScop>
C
CONTEXT
1 3 0 0 0 1
1 1 -2            # N >= 2
1
<strings> N </strings>
2
4
DOMAIN
3 5 1 0 1 1
0  1 -2  0  0     # i = 2 * local
1  1  0  0 -1
1 -1  0  1 -1
SCATTERING
2 6 2 1 0 1
0 -1  0  1  0  0
0  0 -1  0  0  0
WRITE
1 5 1 1 0 1
0 -1  0  0  7
READ
2 6 2 1 0 1
0 -1  0  0  0  3
0  0 -1  1  0 -1
1
<body>
1
i
s = A[i - 1];
</body>
4
SCATTERING
1 5 1 1 0 1       # A tie with the first statement, which therefore comes first.
0 -1  1  0  0
DOMAIN
2
2 4 1 0 0 1
1  1  0 -2
1 -1  1 -1
1 4 1 0 0 1
0  1  0 -1
READ
1 5 1 1 0 1
0 -1  0  0  7
MAY_WRITE
2 6 2 1 0 1
0 -1  0  0  0  3
0  0 -1  1  0  0
0
<unknown> <strings> x </strings>
</unknown>
<arrays>
2
7 s
3 A
</arrays>
</OpenScop>
"""
SOURCE = """void f(int n, double a[n][n], double b[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) a[i][j] += b[j][i];
  for (int i = 0; i < n; i++) a[i][0] = a[i][i / 2];
}"""


def test_a_file_is_read_as_the_specification_says(tmp_path):
    (path := tmp_path / "é k.scop").write_bytes(b"\xef\xbb\xbf" + OURS.replace("\n", "\r\n").encode())
    scop = ps.Scop.from_openscop(path)
    first, second = scop.statements
    assert first.domain.is_equal(isl.Set("[N] -> { S1[i] : 0 < i < N and i mod 2 = 0 }"))
    assert second.domain.is_equal(isl.Set("[N] -> { S2[i] : 2 <= i < N or i = 1 }"))
    assert first.accesses[0].relation.is_equal(isl.Map("{ S1[i] -> A[i - 1] }"))
    assert [(a.kind.name, a.array.name) for a in second.accesses] == [("READ", "s"), ("MAY_WRITE", "A")]
    assert isl.UnionMap("[N] -> { S1[2] -> S2[2] : N > 2 }").is_subset(scop.dependences().all)
    again = ps.Scop.from_openscop(text := scop.to_openscop())
    assert "s = A[i - 1];" in text and again.context.is_equal(scop.context)
    assert again.dependences().all.is_equal(scop.dependences().all)


@pytest.fixture(scope="module")
def program():
    return ps.parse(SOURCE)


def order_of(schedule):
    times = of_one_length(schedule.tree.get_map()).intersect_domain(schedule.tree.get_domain())
    return times.lex_lt_union_map(times)


def test_models_and_schedules_come_back_as_they_were(program):
    [scop] = program.scops()
    model = ps.Scop.from_openscop(scop.to_openscop())
    assert model.dependences().all.is_equal(scop.dependences().all)
    tiled = ps.Schedule(scop).tile({"i#1": 4, "j": 3})
    as_model = ps.Scop.from_openscop(tiled.to_openscop())
    assert [len(statement.loops) for statement in as_model.statements] == [4, 1]
    for text in (tiled.to_openscop(), as_model.to_openscop()):  # The second has the tiles in its domain.
        schedule = ps.Schedule.from_openscop(scop, text)
        assert order_of(schedule).is_equal(order_of(tiled))
    a, b = np.random.default_rng(0).random((2, 9, 9))
    program.compile(optimize=False).f(9, expected := a.copy(), b)
    program.compile(schedule).f(9, a, b)
    assert np.array_equal(a, expected)


def test_another_tools_parameters_get_the_values_that_fit(program):
    text = (
        ps.Schedule(program.scops()[0])
        .reverse("i#1")
        .shift("i#1", 2)
        .to_openscop()
        .replace("\nn\n", "\n_PB_N\n")
    )
    assert "_PB_N" in text
    for source in (SOURCE, "#define n 50\n" + SOURCE.replace("int n, ", "")):
        [scop] = ps.parse(source).scops()
        wanted = ps.Schedule(scop).reverse("i#1")
        assert order_of(ps.Schedule.from_openscop(scop, text)).is_equal(order_of(wanted))
    [scop] = ps.parse(SOURCE.replace("j < n", "j <= i")).scops()
    with pytest.raises(ps.InputError, match=r"<openscop>:\d+: this domain is not that of"):
        ps.Schedule.from_openscop(scop, text)


def test_a_file_with_numbered_statements_is_of_the_source_level():
    [scop] = ps.parse("for (i = n - 1; i >= 0; i--) a[i] = a[i + 1] * s;").scops()
    text = scop.at_level("source").to_openscop()
    assert "i\na[i] = a[i + 1] * s;" in text and "<comment>" not in text
    assert ps.Schedule.from_openscop(scop, text).scop.level == "source"  # As counters, the order is illegal.
    assert ps.Schedule.from_openscop(scop.at_level("source"), scop.to_openscop()).scop.level == "ir"


def test_an_illegal_scattering_is_refused():
    reversed_order = OURS.replace("0 -1  0  1  0  0\n", "0  1  0  1  0  0\n").replace(
        "0 -1  1  0  0", "0 1 1 0 0"
    )
    with pytest.raises(ps.IllegalSchedule):
        ps.Schedule.from_openscop(ps.Scop.from_openscop(OURS), reversed_order)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<OpenScop>", "SCoP", "2: expected <OpenScop>, not 'SCoP'\n  hint: this is the older SCoPLib"),
        ("> N <", "> N M <", "8: there are 2 names for 1 parameters"),
        ("3 5 1 0 1 1", "3 6 1 0 1 1", "12: a matrix with these dimensions has 5 columns, not 6"),
        ("3 5 1 0 1 1", "3 5 1 0 0 2", "12: this matrix has 2 parameters, but the context has 1"),
        ("3 5 1 0 1 1", "99999999999 5 1 0 1 1", "12: a matrix can have from 0 to 1000 rows"),
        ("1  1  0  0 -1", "1  1  0  0.5 -1", "14: expected a row of the matrix as 5 integers"),
        ("1  1  0  0 -1", "2  1  0  0 -1", "14: a row starts with 0"),
        ("1 -1  0  1 -1", "1  1  0  1 -1", "10: domain has .* which is infinite"),
        ("\nWRITE", "\nWRIT", "20: expected DOMAIN or SCATTERING or READ"),
        (
            "0 -1  0  0  7\nREAD",
            "0 -1  1  0  7\nREAD",
            "20: the first output of an access must be one number",
        ),
        ("</body>", "", "30: </body> is missing after this line"),
        ("7 s", "s", "56: expected an array's number and its name"),
        ("</OpenScop>", "", "58: the file ends here, where </OpenScop> should follow"),
        ("</OpenScop>\n", "</OpenScop>\n" + OURS, "61: a second SCoP starts here"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_located(old, new, message):
    with pytest.raises(ps.InputError, match=f"^<openscop>:{message}"):
        ps.Scop.from_openscop(OURS.replace(old, new, 1))


def test_no_missing_line_escapes_as_another_error():
    lines = OURS.split("\n")
    for position in range(1, len(lines) - 1):
        with pytest.raises(ps.InputError, match=r"^<openscop>:\d+: "):
            ps.Scop.from_openscop("\n".join(lines[:position]) + "\n")


def test_the_command_line(tmp_path, capsys):
    (source := tmp_path / "k.c").write_text(SOURCE)
    assert main(["scops", str(source), "--format", "openscop"]) == 0
    (stored := tmp_path / "k.scop").write_text(capsys.readouterr().out)
    assert main(["deps", str(stored)]) == 0 and "RAW" in capsys.readouterr().out
    assert main(["opt", str(source), "--schedule", str(stored), "-o", str(tmp_path / "k.ll")]) == 0
    stored.write_text(OURS)
    assert main(["opt", str(source), "--schedule", str(stored), "-o", str(tmp_path / "k.ll")]) == 1
    assert "k.scop:10: this statement has fewer dimensions" in capsys.readouterr().err
