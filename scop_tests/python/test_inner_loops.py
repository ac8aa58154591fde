"""Functions that NumPy has its own code for give NumPy's bits, on whichever CPU this runs."""

import ctypes
import math

import numpy as np
import pytest

import polyscop as ps
from polyscop.frontend.python.arrays import inner_loops
from scop_tests.python.support import assert_agrees, define, numbers

FUNCTIONS = "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()
FUNCTIONS += "arcsin arccos arctan arcsinh arccosh arctanh".split()
CALLS = [f"np.{name}({{0}})" for name in FUNCTIONS]
CALLS += ["np.arctan2({0}, {1})", "np.hypot({0}, {1})", "np.power({0}, {1})", "np.power({0}, 3)"]


def samples(*shape, dtype=np.float64, seed=0):
    return abs(numbers(*shape, dtype=dtype, seed=seed)) + dtype(0.01)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_function_on_arrays_and_on_numbers(dtype):
    stores = "".join(f"        out[{k}, i] = {call.format('x[i]', 'y[i]')}\n" for k, call in enumerate(CALLS))
    whole = ", ".join(call.format("x", "y") for call in CALLS)
    kernel = ps.jit(
        define(f"def kernel(out, x, y):\n    for i in range(len(x)):\n{stores}    return {whole}")
    )
    x, y = samples(700, dtype=dtype), samples(700, dtype=dtype, seed=1)
    x[:6] = 0, -0.0, -2, math.inf, math.nan, 1e30
    assert_agrees(kernel, np.zeros((len(CALLS), 700), dtype), x, y)
    assert_agrees(kernel, np.zeros((len(CALLS), 0), dtype), x[:0], y[:0])


VIEWS = {
    "reversed": lambda a: a[0, ::-1],
    "column": lambda a: a[:, 3],
    "fortran": lambda a: a.T,
    "window": lambda a: a[1:, 2:-1],
    "upside down": lambda a: a[::-1, ::-1],
    "integers": lambda a: (a[0] * 99).astype(np.int32)[::-1],
}


@pytest.mark.parametrize("view", VIEWS)
def test_strides_reach_numpy_as_they_are(view):
    """With AVX-512, NumPy rounds a reversed array differently."""
    kernel = ps.jit(
        lambda a, b: (np.cbrt(a), np.cbrt(a * 2), a**1.7, a**b, 1.5**a, np.arctan2(a, b[..., :1]))
    )
    assert_agrees(kernel, VIEWS[view](samples(60, 150)), VIEWS[view](samples(60, 150, seed=1)) * 1.0)


def test_one_reversed_element_and_very_long_strides():
    kernel = ps.jit(lambda a: (np.cbrt(a), np.exp(a)))
    for x in samples(40, 1):
        assert_agrees(kernel, x[::-1])
    column = np.zeros((50, 1 << 18))[:, 0]
    column[:] = samples(50)
    assert np.array_equal(kernel(column), kernel.py_func(column))


@pytest.mark.parametrize("view", [view for view in VIEWS if view != "integers"])
def test_a_power_in_place(view):
    kernel = ps.jit(define("def kernel(a, b):\n    a **= 1.7\n    a **= b"))
    assert_agrees(kernel, VIEWS[view](samples(60, 150)), VIEWS[view](samples(60, 150, seed=1)))


def test_exponents_that_numpy_treats_specially():
    kernel = ps.jit(lambda a, e, column: (a**e, np.power(a[0, 5], e), a**column, a**2.0, a**0.5, a**-1))
    a = samples(3, 3000)
    a[0, :3] = -0.0, -math.inf, math.nan
    for exponent in (2.0, 0.5, -1.0, 0.0, 1.0, 3.0):
        assert_agrees(kernel, a, exponent, np.full((3, 1), exponent))


@pytest.mark.parametrize(
    "power",
    ["x[i] ** 1.7", "1.7 ** n[i]", "n[i] ** np.float32(0.3)", "np.float32(x[i]) ** n[i]", "n[i] ** x[i]"],
)
def test_the_power_operator_on_numbers_of_mixed_types(power):
    kernel = ps.jit(define(f"def kernel(x, n):\n    for i in range(len(x)):\n        x[i] = {power}"))
    assert_agrees(kernel, samples(300), np.arange(300))


def test_constants_and_guards_use_numpys_functions_too():
    for x in samples(8).tolist():
        assert_agrees(ps.jit(define(f"def kernel(): return np.cbrt({x!r})")))
    kernel = ps.jit(lambda a, x: a[int(np.cbrt(x))])
    for root in range(1, 31):
        assert_agrees(kernel, np.arange(30), math.nextafter(root**3, 0))
    assert "polyscop.raise" not in str(kernel.program(np.arange(30), 8.0))


def test_a_loop_that_calls_them_is_modelled_and_runs_on_threads():
    @ps.jit(threads=2)
    def bell(out, x):
        for i in range(len(x)):
            for j in range(len(x)):
                out[i, j] = math.sqrt(np.exp(-x[i] * x[j]))

    arguments = np.zeros((200, 200)), numbers(200)
    [scop] = bell.program(*arguments).scops()
    assert len(scop.loops) == 2 and "GOMP_" in str(bell.program(*arguments).optimize(threads=2))
    assert ps.validate(scop, np.zeros((3, 3)), numbers(3)).instances >= 9
    assert_agrees(bell, *arguments)


def test_the_code_that_runs_is_numpys(monkeypatch):
    """Where NumPy calls libm, equal bits would not show that."""
    capsule = inner_loops._capsule
    monkeypatch.setattr(inner_loops, "_capsule", lambda _, dtypes: capsule(np.negative, dtypes))
    x = samples(5)
    whole, first = ps.jit(lambda a: (np.exp(a), np.exp(a[0])))(x)
    assert np.array_equal(whole, -x) and first == -x[0]


def test_with_an_unknown_interface_to_the_loops_functions_go_through_python(monkeypatch):
    monkeypatch.setattr(inner_loops, "_CAPSULE_NAME", ctypes.c_char_p(b"another"))
    assert_agrees(ps.jit(lambda a: (np.exp(a), a @ a, a.sum())), samples(3))
    with pytest.raises(ps.KernelError, match=r"does not share its code for np\.power"):
        ps.jit(lambda a: a**1.5)(samples(3))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sums_and_means(dtype):
    kernel = ps.jit(lambda a, b: (a.sum(), a[::-3].sum(), a.mean(), b.sum(), b.T.mean(), b[:, 1:].sum()))
    for size in (0, 1, 7, 129, 70_001):
        assert_agrees(kernel, numbers(size, dtype=dtype), numbers(3, size // 3, dtype=dtype))
    assert_agrees(kernel, -np.zeros(2, dtype), -np.zeros((2, 2), dtype))
