"""Overlapped tiles that recompute a producer, and other layouts for temporaries."""

import pytest

import polyscop as ps
from scop_tests.c_output.building import Built, assert_same, random

ROWS = "for (int y = 0; y < n; y++) for (int x = 1; x < n; x++) t[y][x] = a[y][x - 1] + a[y][x] * 0.3;"
SUMS = """for (int y = 0; y < n; y++) for (int x = 1; x < n; x++) {
  double s = 0; for (int k = 0; k < x; k++) s += a[y][k]; t[y][x] = s; }"""
SQUARES = "for (int y = 0; y < n; y++) for (int x = 1; x < n; x++) u[y][x] = t[y][x] * t[y][x];"


def columns(of="t", into="b"):
    statement = f"{into}[i][j] += {of}[i - 1][j] - {of}[i + 1][j];"
    return f"for (int i = 1; i < n - 1; i++) for (int j = 1; j < n; j++) {statement}"


def load(body):
    made = "".join(f"double (*{name})[n] = __builtin_calloc(n * n + 1, 8);" for name in "tu")
    header = "void f(int n, double a[n][n], double b[n][n], double c[n][n])"
    program = ps.parse(f"{header} {{\n{made}\n{body}\n__builtin_free(t); __builtin_free(u); }}")
    return program, ps.Schedule(*program.scops())


def assert_right(program, schedule, threads=1):
    schedule = ps.Schedule.from_script(*program.scops(), schedule.to_script())
    generated = program.apply(schedule, threads=threads)
    assert not generated.remarks
    compiled, plain = generated.compile(optimize=False), program.compile(optimize=False)
    for n in (1, 3, 21):
        assert_same(compiled.f, plain.f, n, random(n, n), random(n, n) + 1, random(n, n) + 2)


def shapes(schedule):
    """Of the temporaries, with None for a size that is not constant."""
    arrays = (array for array in schedule.scop.arrays if array.value is None)
    return [
        [s.max_val().to_python() if s.max_val().eq(s.min_val()) else None for s in a.shape] for a in arrays
    ]


def test_each_tile_computes_its_rows_and_those_beside_them():
    program, start = load(ROWS + columns())
    schedule = start.tile(i=4, j=8).recompute("t", at="j_tile")
    assert shapes(schedule) == [[6, 8]] and schedule.loops[:2] == ["i_tile", "j_tile"]
    assert_right(program, schedule.vectorize("x", 4))
    built = Built(program.to_c(schedule))
    assert_same(
        built.module.f, program.compile(optimize=False).f, 21, *(random(21, 21) + k for k in range(3))
    )
    assert built.new_runs == 1


def test_overlapped_tiles_are_parallel():
    program, start = load(ROWS + columns())
    schedule = start.strip_mine("i", 4).recompute("t", at="i_tile").parallelize("i_tile")
    assert shapes(schedule) == [[None, 6, None]]
    assert_right(program, schedule, threads=2)


@pytest.mark.parametrize(
    "body, arrays",
    [
        (SUMS + columns(), "t"),
        (ROWS + SQUARES + columns("u"), "ut"),
        (ROWS.replace("y = 0", "y = 1") + columns(), "t"),  # The first row keeps its zeros.
        (ROWS.replace("t[y][x]", "c[y][x]") + columns("c"), "c"),  # The caller sees it, so it is written too.
        (f"for (int r = 0; r < 3; r++) {{ {ROWS.replace('a[y][x] *', 'r *')} {columns()} }}", "t"),
    ],
)
def test_other_producers(body, arrays):
    program, start = load(body)
    schedule = start.strip_mine("i", 4)
    for array in arrays:
        schedule = schedule.recompute(array, at="i_tile")
    assert [shape[-2] for shape in shapes(schedule)] == [6] * len(arrays)
    assert_right(program, schedule)


@pytest.mark.parametrize(
    "body, array, message",
    [
        (ROWS + columns(into="a"), "t", "would now run first"),
        (ROWS.replace("a[y][x - 1]", "t[y][x - 1]") + columns(), "t", "computed from others"),
        (ROWS + columns(), "b", "written within"),
        (ROWS.replace("t[y][x]", "c[y][x]").replace("y = 0", "y = 1") + columns("c"), "c", "do not compute"),
    ],
)
def test_what_cannot_be_recomputed(body, array, message):
    with pytest.raises(ps.PolyscopError, match=message):
        load(body)[1].tile(i=4, j=8).recompute(array, at="j_tile")


@pytest.mark.parametrize(
    "steps, shape",
    [
        (lambda s: s.layout("t", "[y, x] -> [floor(x / 4), y, x mod 4]"), [None, None, 4]),
        (lambda s: s.layout("t", "[y, x] -> [n - 1 - x, y]", padding=3), [None, None]),
        (lambda s: s.tile(i=4, j=8).recompute("t", at="j_tile").layout("t", "[y, x] -> [x, y]", 2), [8, 8]),
    ],
)
def test_layouts(steps, shape):
    program, start = load(ROWS + columns())
    schedule = steps(start)
    assert shapes(schedule) == [shape]
    assert_right(program, schedule)


@pytest.mark.parametrize(
    "array, places, message",
    [
        ("t", "[y, x] -> [x + y]", "same place"),
        ("t", "[y, x] -> [x - y, y]", "negative"),
        ("t", "[y, x] -> [x, y] : x > 3", "exactly one place"),
        ("t", "[x] -> [x]", "2 subscripts"),
        ("b", "[y, x] -> [x, y]", "not a temporary"),
    ],
)
def test_bad_layouts(array, places, message):
    with pytest.raises(ps.PolyscopError, match=message):
        load(ROWS + columns())[1].layout(array, places)
