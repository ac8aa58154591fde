"""Tiles whose sizes are given when the code runs."""

from dataclasses import replace

import pytest

import polyscop as ps
from polyscop.loops.building import build_routine
from polyscop.loops.ir import ForLoop, map_nodes
from polyscop.native import Target
from polyscop.verify.checker import Unproven, check
from scop_tests.c_output.building import Built, assert_same, random

PRODUCT = "for (int j = 0; j < n; j++) for (int k = 0; k <= i; k++) b[i][j] += a[i][k] * a[k][j];"
STENCIL = "for (int j = n - 2; j > 0; j -= 2) a[i][j] = a[i - 1][j] + a[i][j + 1] * 0.5 + a[i - 1][j - 1];"
WAVE = "for (int j = 0; j < n - 1; j++) a[i][j] += a[i - 1][j + 1];"


def load(body):
    program = ps.parse(
        f"void f(int n, int size, double a[n][n], double b[n][n]) {{ for (int i = 1; i < n; i++) {body} }}"
    )
    return program, ps.Schedule(*program.scops())


def assert_right(function, program, size=0):
    plain = program.compile(optimize=False).f
    for n in (0, 2, 23):
        assert_same(function, plain, n, size, random(n, n), random(n, n) + 1)


@pytest.mark.parametrize(
    "body, steps, threads",
    [
        (PRODUCT, lambda s: s.tile(i="T", j="U", k=4).interchange("j", "k").vectorize("j", 4), 1),
        (PRODUCT, lambda s: s.tile(i="T", j="U").parallelize("i_tile").pack("i", "a"), 2),
        (STENCIL, lambda s: s.tile(i="T", j="U"), 1),
        (WAVE, lambda s: s.skew("j", by="i").tile(i="T", j="U"), 1),
    ],
)
def test_a_sweep_compiles_once(body, steps, threads):
    program, start = load(body)
    schedule = ps.Schedule.from_script(start.scop, steps(start).to_script())
    assert "i_tile += T" in str(schedule) and not program.apply(schedule, threads=threads).remarks
    compiled = program.compile(schedule, threads=threads)
    for sizes in ({}, {"T": 1, "U": 7}, {"T": 5, "U": 1}, {"T": 8, "U": 1000}):
        compiled.set_tile_sizes(**sizes)
        assert_right(compiled.f, program)
    with pytest.raises(ps.ArgumentError, match="from 1 to"):
        compiled.set_tile_sizes(T=0)


def test_the_sizes_decide_the_order():
    """A sum that may be reordered shows that by its rounding."""
    program, start = load("for (int j = 0; j < n; j++) b[0][0] += a[i][j];")
    compiled = program.compile(start.allow_reassociation().tile(i="T", j="U"))
    sums = set()
    for size in (1, 2, 3, 1000):
        compiled.set_tile_sizes(T=1000, U=size)
        compiled.f(40, 0, random(40, 40), b := random(40, 40))
        sums.add(b[0, 0])
    assert len(sums) > 1 and max(sums) - min(sums) < 1e-9


def test_an_argument_is_the_size_and_a_bad_one_runs_the_original():
    program, start = load(WAVE)
    schedule = start.skew("j", by="i").tile(i="size", j="V")
    for text in (program.to_c(schedule).text, ps.c_function(schedule)):
        assert "i_tile += size" in text and "long polyscop_tile_V = 32;" in text
        built = Built(text)
        for size in (3, 0, -1):
            assert_right(built.module.f, program, size)
        assert built.new_runs == 3


def test_tiles_must_be_legal_at_every_size():
    start = load("for (int j = 0; j < n - 99; j++) a[i][j] += a[i - 1][j + 99];")[1]
    with pytest.raises(ps.IllegalSchedule, match="would now run first"):
        start.tile(i="T", j="U")
    with pytest.raises(ps.PolyscopError, match="tile size"):
        start.tile(i="2 * T")


@pytest.mark.parametrize("field, change", [("stride", +1), ("stride", -1), ("lower", +1), ("upper", -1)])
def test_the_checker_sees_tiles_that_overlap_or_leave_gaps(field, change):
    routine = build_routine(load(WAVE)[1].strip_mine("i", "T"), Target.host(), 1)
    check(routine)

    def damaged(node, _):
        is_tiles = isinstance(node, ForLoop) and node.stride
        return (replace(node, **{field: getattr(node, field) + change}),) if is_tiles else None

    with pytest.raises(Unproven):
        check(replace(routine, nodes=map_nodes(routine.nodes, damaged)))
