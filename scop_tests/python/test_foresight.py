"""Checks on data leave the loops, and the kernel still raises where the interpreter does."""

import math

import numpy as np
import pytest

import polyscop as ps
from polyscop.frontend.python import CHECKED_ENTRY
from polyscop.frontend.python.flow import foresight
from scop_tests.python.support import assert_agrees, define, numbers

NEST = """
def kernel(out, a):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            {}
"""


@pytest.mark.parametrize(
    ("expression", "bad", "error"),
    [
        ("math.sqrt(a[i, j])", -1.0, ValueError),
        ("math.log(a[i, j] * a[0, j])", 0.0, ValueError),
        ("1.0 / float(a[i, j])", -0.0, ZeroDivisionError),
        ("1.0 / (1.0 + math.exp(-a[i, j]))", -710.0, OverflowError),
        ("int(a[i, j])", math.inf, OverflowError),
        ("math.sqrt(a[i, j]) if a[i, 0] > 0 else 1.0", -1.0, ValueError),
    ],
)
def test_the_nest_is_modelled_and_raises_after_the_same_stores(expression, bad, error):
    kernel = ps.jit(define(NEST.format(f"out[i, j] += {expression}")))
    out, a = numbers(9, 11), abs(numbers(9, 11, seed=1))
    program = kernel.program(out, a)
    [scop] = program.scops()
    scheduled = program.compile(ps.Schedule(scop).interchange("i", "j").parallelize("j"), threads=2).kernel
    for value in (1.0, math.nan, math.inf, min(1e18, math.nextafter(bad, 1.0)), bad):
        a[5, 3] = value
        result = assert_agrees(kernel, out, a)
        assert_agrees(kernel, out, a, compiled=scheduled)
    assert result is error


def test_what_the_kernel_writes_cannot_be_foreseen():
    a = np.ones((3, 4))
    in_place = ps.jit(define(NEST.format("out[i, j] = math.sqrt(out[i, j - 1]) - 1.5")))
    assert assert_agrees(in_place, a, a.copy()) is ValueError
    overlapping = ps.jit(define(NEST.format("out[i, j] = math.sqrt(a[i, j - 1]) - 1.5")))
    assert assert_agrees(overlapping, a, a) is ValueError
    assert assert_agrees(overlapping, a, a.copy()) is not ValueError


@pytest.mark.parametrize("name", ["exp", "expm1", "exp2", "sinh", "cosh"])
def test_overflow_begins_where_the_interpreter_says(name):
    kernel = ps.jit(define(f"def kernel(a): return math.{name}(a[0])"))
    edge = {"exp2": 1024.0, "sinh": 710.4758600739439, "cosh": 710.4758600739439}.get(name, 709.782712893384)
    near = [math.nextafter(edge, 0), edge, math.nextafter(edge, math.inf), math.inf]
    results = [assert_agrees(kernel, np.array([sign * x])) for sign in (1, -1) for x in near]
    assert results[0] is not OverflowError and results[2] is OverflowError


INDIRECT = {
    "gather": "out[i, j] = a[i, index[j]]",
    "scatter": "out[index[i], j] += a[i, j]",
    "twice": "out[i, j] = a[index[index[i]], j]",
    "bins": "out[0, int(a[i, j] * index[j])] += 1",
}


@pytest.mark.parametrize(("kind", "dtype"), list(zip(INDIRECT, "lBiB", strict=True)))
def test_indices_from_data_are_modelled_and_raise_after_the_same_stores(kind, dtype):
    kernel = ps.jit(define(NEST.format(INDIRECT[kind]).replace("out, a", "out, a, index")))
    out, a, index = numbers(9, 9), 1 - abs(numbers(9, 9, seed=1)) / 1e3, numbers(9, dtype=dtype)
    program = kernel.program(out, a, index)
    [scop] = program.scops()
    assert len(scop.loops) == 2
    modelled = program.compile().kernel  # It makes the dry run even without a new schedule.
    for value in (8, -1, -9, -11, 10):
        index[5] = np.int64(value).astype(dtype)
        result = assert_agrees(kernel, out, a, index)
        assert_agrees(kernel, out, a, index, compiled=modelled)
    assert result is IndexError
    assert_agrees(kernel, out[:0], a[:0], index[:0])


def test_int_takes_just_the_floats_that_fit_in_64_bits():
    kernel, edge = ps.jit(lambda a: int(a[0])), 2.0**63
    for x in (-edge, math.nextafter(edge, 0), math.nan, math.inf):
        assert_agrees(kernel, np.array([x]))
    for x in (edge, math.nextafter(-edge, -math.inf)):
        with pytest.raises(OverflowError):
            kernel(np.array([x]))


def test_a_histogram_that_tests_its_bin_makes_no_dry_run():
    @ps.jit
    def histogram(counts, x):
        for value in x:
            place = int(value * 4)
            if 0 <= place < len(counts):
                counts[place] += 1

    x = numbers(20)
    assert_agrees(histogram, np.zeros(5), x)
    x[7] = math.nan
    assert assert_agrees(histogram, np.zeros(5), x) is ValueError
    assert [program._machine_code.entry for program in histogram.programs] == [CHECKED_ENTRY]


def test_a_nest_is_checked_once_its_indices_have_been_computed():
    @ps.jit
    def group(sums, x, shift):
        labels = np.argsort(x[:, 0]) // 2 + shift
        for i in range(len(x)):
            for j in range(x.shape[1]):
                sums[labels[i], j] += x[i, j]
        return labels

    sums, x = np.zeros((5, 3)), numbers(10, 3)
    assert len(group.program(sums, x, 0).scops()[-1].loops) == 2
    modelled = group.program(sums, x, 0).compile().group
    assert assert_agrees(group, sums, x, 0, compiled=modelled) is not IndexError
    assert assert_agrees(group, sums, x, 1, compiled=modelled) is IndexError


def test_indices_that_the_loop_writes_stay_checked():
    kernel = ps.jit(define("def kernel(a):\n    for i in range(len(a)):\n        a[a[i]] += 2"))
    assert assert_agrees(kernel, np.array([1, 0, 0, 2])) is not IndexError
    assert assert_agrees(kernel, np.array([1, 2, 0, 2])) is IndexError


def test_an_index_that_changes_after_the_dry_run_stays_inside_its_array(monkeypatch):
    """As when another thread writes it. Here the dry run is made to overlook it."""
    monkeypatch.setattr(
        foresight,
        "_set_flag_instead",
        lambda branch, _: foresight._replace_by_jump(branch, branch.targets[1]),
    )
    kernel = ps.jit(define("def kernel(h, index):\n    for k in index:\n        h[k] += 1.0"), cache=False)
    memory = np.zeros(9)
    arguments = memory[3:6], np.array([0, 4, -5, 1 << 40])
    kernel.program(*arguments).compile().kernel(*arguments)
    assert memory.tolist() == [0, 0, 0, 1, 0, 3, 0, 0, 0]
