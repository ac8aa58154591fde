"""Warm calls run no Python code of ours, and do just what the calls through Python do."""

import collections
import gc
import math
import pickle
import sys
import tracemalloc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, bits, define, numbers


def runs_python(kernel, /, *arguments, **named):
    """Whether a call enters any Python function."""
    events = []
    gc.collect()
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        kernel(*arguments, **named)
    finally:
        sys.setprofile(None)
    return "call" in events


def assert_native(kernel, *arguments):
    assert_agrees(kernel, *arguments)
    assert not runs_python(kernel, *arguments)


def test_numbers_of_each_type_go_in_and_come_out():
    kernel = ps.jit(lambda *, a=None, b=None: (b, a))
    values = (
        True,
        -(2**63),
        0.5,
        np.True_,
        np.int8(-3),
        np.uint32(2**32 - 1),
        np.float32(0.1),
        "s",
        np.dtype("f4"),
    )
    assert bits(kernel(a=values)) == bits((None, values)) and not runs_python(kernel, a=values)
    assert kernel(a=(*values[:-2], "t", values[-1]))[1][-2] == "t"
    kernel = ps.jit(lambda x: x)
    for value in (1, 2**63, np.uint64(1), np.uint64(2**64 - 1), True, 1.0, np.float64(1)):
        assert_agrees(kernel, value)
    with pytest.raises(OverflowError):
        kernel(2**64)


def test_complex_numbers_named_tuples_and_starred_arguments():
    Pair = collections.namedtuple("Pair", "first second")
    kernel = ps.jit(lambda pair, *rest, last=2: (Pair(pair.second, rest[1]), rest[0] + last))
    assert_native(kernel, Pair(1, 2 + 3j), np.complex64(1j), np.complex128(2))
    assert type(kernel(Pair(1, 2), 3, 4)[0]) is Pair and kernel(Pair(1, 2), 3, 4, 5, last=1) == ((2, 4), 4)


def test_keywords_and_defaults():
    @ps.jit
    def kernel(a, /, b, c=3, *, d=4):
        return a * 1000 + b * 100 + c * 10 + d

    for arguments, named in [((1, 2), {}), ((1, 2, 5), {"d": 6}), ((1,), {"d": 7, "c": 8, "b": 9})]:
        assert kernel(*arguments, **named) == kernel.py_func(*arguments, **named)
        assert not runs_python(kernel, *arguments, **named)
    for arguments, named in [
        ((1,), {}),
        ((1, 2, 3, 4), {}),
        ((1, 2), {"b": 2}),
        ((), {"a": 1, "b": 2}),
        ((1, 2), {"e": 1}),
    ]:
        with pytest.raises(TypeError):
            kernel(*arguments, **named)


def test_each_layout_reaches_its_own_program():
    kernel, block = ps.jit(lambda a: (a[-1, -1] + a[1, 0], a[1:])), numbers(12, 20, 11)
    views = [block[0], block[0].T, block[0, ::2], block[0, :, ::2], block[:, ::-2, 0], block[::-1, :5, 3].T]
    views += [block[0, 1:, :6:3], pickle.loads(pickle.dumps(block[1]))]
    for view in views:
        assert_native(kernel, view)
    for view in views:
        assert bits(kernel(view)) == bits(kernel.py_func(view)) and kernel.program(view).entry
        assert kernel(view)[1].strides == view[1:].strides
    frozen = block[0].copy()
    frozen.flags.writeable = False
    assert not kernel(frozen)[1].flags.writeable and kernel(block[0])[1].flags.writeable
    assert_agrees(kernel, np.broadcast_to(block[0, 0], (3, 11)))


def test_native_guards_accept_exactly_what_python_accepts():
    @ps.jit
    def kernel(out, a, n, step, scale):
        for i in range(n // 3):
            out[i] = a[i * step + n % 4] / math.sqrt(scale - 1.0)

    memory, rng = np.zeros(40), np.random.default_rng(0)
    assert_native(kernel, memory[:8], memory[8:], 9, 2, 2.0)
    [program] = kernel.programs
    dispatch, accepted = program.in_front_of(lambda *_: "passed on", True), set()
    for _ in range(2000):
        out, a = (memory[start : start + rng.integers(20)] for start in rng.integers(0, 30, 2))
        n, step = (int(rng.choice([*range(-2, 14), 2**62, -(2**63)])) for _ in range(2))
        arguments = (
            out,
            a,
            n,
            step % 3 if n % 2 else step,
            float(rng.choice([2, 3, 4, 1, 0, math.inf, math.nan])),
        )
        _, words, arrays = kernel.flatten(arguments, {})
        admitted = program.lowered.admit(words, arrays) == frozenset()
        assert (dispatch(*arguments) is None) == admitted, arguments[2:]
        accepted.add(admitted)
    assert accepted == {True, False}


def test_a_guard_on_elements_is_tested_natively():
    @ps.jit
    def pairs(out, a):
        for i in range(len(a)):
            for j in range(len(a)):
                out[i] += a[i] * a[j]

    out = np.zeros(5, np.int32)
    assert_native(pairs, out, np.arange(5, dtype=np.int32))
    assert any("largest" in guard for guard in pairs.programs[0].guards)
    with pytest.warns(RuntimeWarning, match="overflow"):
        pairs(out, np.array([1, 2, 3, 4, -(2**31)], np.int32))


def test_a_guard_with_a_power_is_tested_natively():
    @ps.jit
    def geometric(base, n):
        total = 0
        for _ in range(n):
            total = total * base + 1
        return total

    assert_native(geometric, 3, 9)
    assert any("**" in guard for guard in geometric.programs[0].guards)
    with pytest.raises(OverflowError):
        geometric(3, 60)


def test_a_lesser_variant_leaves_the_better_one_its_calls():
    kernel, a = ps.jit(lambda a, i: a[i]), numbers(4)
    assert_native(kernel, a, -1)
    assert_native(kernel, a, 1)
    assert len(kernel.programs) == 2


def test_new_arrays_and_results_that_depend_on_the_path():
    @ps.jit
    def kernel(a, n):
        total, out = 0, np.zeros((n, 2))
        for i in range(n):
            total += a[i]
            out[i] = total
        return total, out, out.T, a

    a = numbers(4)
    for n in (3, 0):
        assert_native(kernel, a, n)
    _, out, transposed, same = kernel(a, 3)
    assert same is a and out.flags.owndata and transposed.base is out


def test_globals_are_watched_natively():
    settings, step = SimpleNamespace(parts=(numbers(3), 2)), ps.jit(lambda x: x + 1)
    function = define(
        "def kernel(i): return step(s.parts[0][i] * s.parts[1]) + abs(K)", s=settings, K=1, step=step
    )
    kernel, scope = ps.jit(function), function.__globals__
    changes = [
        lambda: None,
        lambda: scope.update(K=-5.5),
        lambda: scope.update(abs=float),
        lambda: setattr(settings, "parts", (numbers(3, seed=1), 2)),
        lambda: setattr(step.py_func, "__code__", define("def kernel(x): return x - 1").__code__),
        lambda: setattr(function, "__code__", define("def kernel(i): return K * i").__code__),
    ]
    for change in changes:
        change()
        assert kernel(2) == function(2) and not runs_python(kernel, 2)


def test_calls_leak_nothing():
    @ps.jit
    def kernel(a, n, scale=1.5):
        out, pooled = np.zeros(n), np.ones(int(a[0]))
        out[0] = a[n] + pooled[0] + table[0] / math.log(scale)
        return out[1:], out[0], (a, n), pooled if n == 2 else out

    a, table = np.full(4, 3.0), np.ones(2)

    def calls():
        for n in (1, 2, 7) * 3000:
            try:
                kernel(a, n, scale=2.0)
            except IndexError:
                assert n == 7

    calls()
    gc.collect()
    counts = [sys.getrefcount(item) for item in (a, table, a.dtype)]
    tracemalloc.start()
    calls()
    gc.collect()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 60_000 and counts == [sys.getrefcount(item) for item in (a, table, a.dtype)]


def test_a_dropped_kernel_takes_its_dispatcher_along():
    kernel = ps.jit(lambda x: x + 1)
    assert kernel(1) == 2
    alive = weakref.ref(kernel.programs[0].entry.module)
    del kernel
    gc.collect()
    assert alive() is None
