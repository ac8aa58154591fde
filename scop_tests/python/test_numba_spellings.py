"""Numba's options, signatures and names, with and without Numba itself."""

import math
import warnings

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, bits, numbers


def total(a):
    s = 0.0
    for i in ps.prange(len(a)):
        s += a[i]
    return s


def test_options_that_change_no_result_are_accepted_in_silence():
    with warnings.catch_warnings(action="error"):
        kernel = ps.njit(nopython=True, nogil=True, cache=True, boundscheck=False, inline="always", locals={})
    assert_agrees(kernel(total), numbers(100))


@pytest.mark.parametrize(
    ("fastmath", "reorders"),
    [(True, True), (False, False), ({"reassoc", "nsz"}, True), ({"nnan"}, False), ({"fast": False}, False)],
)
def test_fastmath_allows_reordering_if_its_flags_do(fastmath, reorders):
    assert ps.jit(total, fastmath=fastmath).options.reassociate is reorders


def test_prange_runs_on_threads_only_where_that_is_safe(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")

    @ps.njit(parallel=True)
    def shift(a, distance):
        for i in ps.prange(1, len(a)):
            a[i] = math.sin(a[i - distance])

    @ps.njit(parallel=True)
    def waves(a):
        for i in ps.prange(len(a)):
            a[i] = math.atan(a[i])

    assert shift.options.threads == 2 and ps.jit(total, parallel=True, threads=3).options.threads == 3
    assert_agrees(shift, numbers(20000), 1)
    assert_agrees(waves, numbers(20000))
    assert ["GOMP_" in str(k.programs[0].optimize(threads=2)) for k in (shift, waves)] == [False, True]


@pytest.mark.parametrize("option", [{"locals": {"s": "f4"}}, {"forceobj": True}])
def test_an_option_that_cannot_be_honoured_is_named_at_the_decorator(option):
    with pytest.warns(UserWarning, match=f"ignores {next(iter(option))}=") as caught:
        ps.jit(**option)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {"paralel": True}, "no option 'paralel'"),
        ((), {"error_model": "c"}, "error_model"),
        ((), {"fastmath": "yes"}, "fastmath"),
        (("f8(flaot64)",), {}, "cannot read the signature"),
        (("f8(",), {}, "cannot read the signature"),
        (([3],), {}, "cannot read the signature"),
    ],
)
def test_bad_options(arguments, options, message):
    with pytest.raises(ps.PolyscopError, match=message):
        ps.jit(*arguments, **options)


def test_numpys_error_model_divides_by_zero():
    kernel = ps.jit(lambda a, b: (a / b, 1 / float(b)), error_model="numpy")
    assert kernel(-3, 0) == (-math.inf, math.inf) and kernel(1, 4) == (0.25, 0.25)


@pytest.mark.parametrize(
    ("signature", "argument", "expected"),
    [
        ("float64(float64)", 3, 6.0),
        ("i8(i8)", np.uint8(200), 400),
        ("int64(f8)", 1.8, 3),
        ("(f4,)", 0.1, np.float32(0.2)),
        (["f4(f4)", "f8(f8)"], 0.1, 0.2),
        (["f4(f4)", "f8(f8)"], 1, 2.0),
        ("f8[:](f8[::1])", np.ones(1, np.int8), np.array([2], np.int8)),
        ("UniTuple(f8, 2)(Tuple((i4,)))", (2.5,), (2.0, 2.0)),
    ],
)
def test_a_signature_converts_numbers(signature, argument, expected):
    kernel = ps.njit(signature)(lambda x: x + x)
    assert bits(kernel(argument)) == bits(expected)


def test_arrays_choose_the_signature_of_an_inlined_kernel():
    scaled = ps.njit(["f8(f8[:], f8)", "f4(f4[:], f4)"])(lambda a, x: a[0] * x)
    kernel = ps.jit(lambda a, b: (scaled(a, b[0]), scaled(b, a[0])))
    assert bits(kernel(np.ones(1, np.float32), np.ones(1))) == bits((np.float32(1), np.float64(1)))


def test_fastmath_stays_with_an_inlined_helper():
    exact, fast = ps.jit(total), ps.jit(total, fastmath=True)
    kernel = ps.jit(lambda a: (exact(a), fast(a)))
    a = numbers(1000)
    assert kernel(a)[0] == total(a) and kernel(a)[1] == pytest.approx(total(a))
    assert str(kernel.program(a)).count("fadd reassoc") == 1


def test_fastmath_takes_functions_of_numbers_from_libm():
    def function(a):
        return np.exp(a[0]), np.arctan(a[1]), np.log(-a[1]), np.power(a[1], a[0])

    kernel = ps.jit(function, fastmath=True)
    exponential, angle, logarithm, power = kernel(np.array([0.3, 0.7]))
    assert (exponential, angle, power) == (math.exp(0.3), math.atan(0.7), 0.7**0.3) and np.isnan(logarithm)
    assert "polyscop.unary" not in str(kernel.programs[0])


def test_numbas_own_objects():
    numba = pytest.importorskip("numba")

    @ps.njit(numba.float32(numba.float64[:, ::1], numba.int64))
    def corner(a, n):
        row = np.zeros(n, numba.float32)
        for i in numba.prange(n):
            row[i] = a[numba.uint8(i), i]
        return float(row[-1])

    assert bits(corner(np.full((3, 3), 0.1), 2.0)) == bits(np.float32(0.1))
    assert ps.njit(lambda: sum(numba.get_num_threads() for _ in numba.prange(3)))() == 3
    assert ps.njit((numba.float64,))(lambda x: x)(1).hex() == (1.0).hex()
