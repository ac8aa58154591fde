"""Schedules of the source level: what they take and show is in its terms, and their code keeps the bits."""

from dataclasses import replace

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from scop_tests.schedule.test_random_steps import assert_true_witness

SOURCE = """
double solve(long n, double alpha, double x[restrict n][n], double u[restrict n][n]) {
  double last = 1;
  for (long c = 0; c < n; c++)
    for (long i = n - 1; i >= 0; i--) {
      double rest = x[i][c];
      for (long k = i + 1; k < n; k += 2) rest -= alpha * u[i][k] * x[k][c];
      x[i][c] = rest > x[i][c] ? x[i][c] : rest;
    }
  for (long c = 0; c < n; c++) { double w = 2; last = last * w + x[0][c]; }
  return last;
}"""
BY_ROWS = "{ S1[c, i] -> [0, -i, 0, c]; S2[c, i, k] -> [0, -i, 1, k, c]; S3[c, i] -> [0, -i, 2, c]; %s }"
REST = "S4[c] -> [1, c, 0]; S5[c] -> [1, c, 1]"


@pytest.fixture(scope="module")
def program():
    return ps.parse(SOURCE)


@pytest.fixture(scope="module")
def scop(program):
    return program.scops(level="source")[0]


def assert_keeps_bits(program, schedule, **options):
    applied = program.apply(schedule, **options)
    assert not applied.remarks and "optimized" in applied.text
    functions = [each.compile(optimize=False).solve for each in (program, applied)]
    for n in (0, 1, 19):
        x, u = np.random.default_rng(n).random((2, n, n))
        results = [(function(n, 0.5, own := x.copy(), u), own.tobytes()) for function in functions]
        assert results[0] == results[1]


def test_a_map_in_the_source_s_variables(program, scop):
    schedule = ps.Schedule(scop, BY_ROWS % REST)
    assert schedule.scop is scop and schedule.tree.get_domain().is_equal(scop.schedule.get_domain())
    times = schedule.tree.get_map().intersect_domain(scop.statements[1].domain)
    given = isl.UnionMap(BY_ROWS % REST).intersect_domain(scop.statements[1].domain)
    assert times.lex_lt_union_map(times).is_equal(given.lex_lt_union_map(given))
    assert_keeps_bits(program, schedule)
    for again in (ps.Schedule(scop, schedule.tree), ps.Schedule.from_jscop(scop, schedule.to_jscop())):
        assert str(again) == str(schedule)


def test_steps_and_their_script(program, scop):
    schedule = (
        ps.Schedule(scop).interchange("c#1", "i").distribute("c#1").vectorize("c#1", 4).parallelize("c#2")
    )
    assert schedule.loops == ["i", "c#1", "c#2", "k", "c#3", "c#4"]
    assert_keeps_bits(program, schedule, threads=2)
    again = ps.Schedule.from_script(scop.at_level("ir"), schedule.to_script())
    assert again.scop is scop and str(again) == str(schedule)


@pytest.mark.parametrize("choose", [lambda scop: ps.auto_schedule(scop, cpu="x86-64-v3"), ps.isl_schedule])
def test_automatic_schedules_are_scripts_in_its_terms(program, scop, choose):
    schedule = choose(scop)
    assert "S2[c, i, k] ->" in schedule.to_script()
    assert_keeps_bits(program, ps.Schedule.from_script(scop, schedule.to_script()))


def test_c_comes_from_the_same_schedule(program, scop):
    schedule = ps.Schedule(scop, BY_ROWS % REST)
    functions = [each.compile(optimize=False).solve for each in (program, ps.parse(ps.c_function(schedule)))]
    x, u = np.random.default_rng(0).random((2, 9, 9))
    first, second = ((function(9, 0.5, own := x.copy(), u), own.tobytes()) for function in functions)
    assert first == second


def test_a_witness_has_real_values(scop):
    with pytest.raises(ps.IllegalSchedule, match=r"\(c=0, i=0, k=1\) reads x\[1\]\[0\]") as refusal:
        ps.Schedule(scop).reverse("i")
    assert refusal.value.witness.sink.iteration == (0, 0, 1)
    assert_true_witness(scop, refusal.value)


def test_an_assignment_that_left_no_instruction_still_binds(scop):
    with pytest.raises(ps.IllegalSchedule, match="reads w") as refusal:
        ps.Schedule(scop, BY_ROWS % "S4[c] -> [2, c]; S5[c] -> [1, c]")
    assert_true_witness(scop, refusal.value)


def test_the_checker_refuses_variables_that_do_not_hold_their_values(program, scop):
    first, *others = scop.executable.statements
    unwritten = replace(first, accesses=tuple(access for access in first.accesses if not access.is_write))
    damaged = replace(scop.executable, statements=(unwritten, *others), _source=None)
    [remark] = program.apply(ps.Schedule(damaged)).remarks
    assert "stale value" in remark.message


def test_pictures_show_the_first_iterations_of_a_downward_loop(scop):
    from polyscop.plot.sample import Sample

    points = Sample(scop, scop.statements[:1], {"n": 9}, size=6, first=2).points()
    assert set(points.values()) == {(0, 8), (0, 7), (1, 8), (1, 7)}
