"""Every operator and function of numbers, on edge values, against the interpreter."""

import itertools
import math

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers, outcome, with_products

ARITHMETIC = [f"a {op} b" for op in "+ - * / // % < <= == != > >= and or".split()]
ARITHMETIC += ["min(a, b)", "max(a, b)", "np.maximum(a, b)", "np.minimum(a, b)", "divmod(a, b)"]
BITWISE = ["a & b", "a | b", "a ^ b", "a >> b", "a << min(b, 70)", "a ** min(b, 70)"]


def edge_values(kind):
    dtype = np.dtype(kind)
    if dtype.kind == "b":
        return [kind(False), kind(True)]
    if dtype.kind == "f":
        large = float(np.finfo(dtype).max)
        return [
            kind(x)
            for x in (
                0.0,
                -0.0,
                1,
                -1,
                0.1,
                2,
                0.5,
                -7.5,
                300,
                2**53,
                2**63,
                large,
                math.inf,
                -math.inf,
                math.nan,
            )
        ]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return [kind(x) for x in (0, 1, -1, 2, 7, -7, 64, 300, 2**53 + 1, low, high) if low <= x <= high]


def menu(expressions, parameters):
    """One kernel for all expressions, which its first argument chooses among."""
    cases = "".join(f"    if which == {k}:\n        return {text}\n" for k, text in enumerate(expressions))
    return ps.jit(define(f"def kernel(which, {parameters}):\n{cases}"))


def supported(expressions, *samples):
    """Those for which the interpreter has a result of a type that kernels have."""

    def works(text):
        try:
            with np.errstate(all="ignore"):
                result = eval(text, {"np": np, "math": math}, dict(zip("ab", samples, strict=False)))
            return not isinstance(result, np.float16)
        except TypeError:
            return False
        except (ValueError, ArithmeticError):
            return True

    return list(filter(works, expressions))


def disagreements(expressions, *kinds):
    expressions = supported(expressions, *(kind(1) for kind in kinds))
    kernel = menu(expressions, ", ".join("ab"[: len(kinds)]))
    found = []
    for (which, text), values in itertools.product(
        enumerate(expressions), itertools.product(*map(edge_values, kinds))
    ):
        expected, actual = (outcome(function, (which, *values))[0] for function in (kernel.py_func, kernel))
        if actual != expected and not is_documented(expected, actual):
            found.append((text, values, expected, actual))
    return found


def is_documented(expected, actual):
    if isinstance(expected, tuple) and expected[0] is complex:
        return actual is ValueError
    results = [expected] if not isinstance(expected, tuple) or isinstance(expected[0], type) else expected
    whole = [result[1] for result in results if isinstance(result, tuple) and result[0] is int]
    return actual is OverflowError and not all(-(2**63) <= value < 2**63 for value in whole)


PAIRS = [(int, int), (int, float), (float, float), (bool, int), (np.int8, int), (np.uint64, np.int64)]
PAIRS += [(np.uint8, np.uint8), (np.float32, float), (int, np.float32), (np.bool_, np.int32)]


@pytest.mark.parametrize("kinds", PAIRS, ids=lambda kinds: "-".join(kind.__name__ for kind in kinds))
def test_binary_operators(kinds):
    assert disagreements([*ARITHMETIC, *BITWISE], *kinds) == []


UNARY = [
    "-a",
    "+a",
    "~a",
    "not a",
    "abs(a)",
    "int(a)",
    "float(a)",
    "bool(a)",
    "round(a)",
    "a ** 3",
    "a // 4",
    "a % 6",
]
UNARY += [
    f"np.{name}(a)"
    for name in "sqrt floor ceil trunc rint sign square isnan isinf isfinite radians float32".split()
]
UNARY += [
    f"math.{name}(a)"
    for name in "sqrt exp log log1p sin acos atanh cosh tanh erf floor ceil trunc isinf degrees".split()
]
UNARY += [
    "math.log(a, 2)",
    "math.pow(a, -1.5)",
    "math.fmod(3, a)",
    "math.copysign(2, a)",
    "np.float64(a)",
    "np.bool_(a)",
]


@pytest.mark.parametrize("kind", [int, float, np.float32, np.int16, np.uint64])
def test_functions_of_one_number(kind):
    assert disagreements(UNARY, kind) == []


@pytest.mark.parametrize("kind", [int, float, np.int64])
def test_a_store_checks_or_wraps_as_numpy_does(kind):
    @ps.jit
    def store(which, small, unsigned, real, x):
        if which == 0:
            small[0] = x
        elif which == 1:
            unsigned[0] = x
        else:
            real[0] = x

    arrays = np.zeros(1, np.int8), np.zeros(1, np.uint16), np.zeros(1, np.float32)
    results = {assert_agrees(store, which, *arrays, x) for which in range(3) for x in edge_values(kind)}
    assert OverflowError in results


def test_true_division_of_large_ints_rounds_once():
    @ps.jit
    def divide(out, a, b):
        for i in range(len(a)):
            out[i] = int(a[i]) / int(b[i])

    a, b = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 300))
    assert_agrees(divide, np.zeros(300), a, b >> np.arange(300) % 60)
    assert (a / b != [int(x) / int(y) for x, y in zip(a, b, strict=True)]).any()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_square_is_the_product_and_math_pow_is_libms(dtype):
    text = """
        def kernel(out, x):
            for i in range(len(x)):
                out[0, i], out[1, i], out[2, i] = x[i] ** 2, float(x[i]) ** 2.0, math.pow(x[i] % 9, 2)
    """
    kernel, x = ps.jit(define(text)), np.random.default_rng(0).random(20000).astype(dtype)
    x[:5] = 0, math.nan, 1e-21, np.finfo(dtype).max, -0.0
    assert_agrees(kernel, np.zeros((3, len(x))), x, reference=with_products(text))


@pytest.mark.parametrize(
    ("power", "product", "reassociate"), [("x ** 2", "x * x", False), ("x ** 3", "x * x * x", True)]
)
def test_a_power_has_the_code_of_its_product(power, product, reassociate):
    def opcodes(expression):
        text = f"def kernel(a):\n    for i in range(len(a)):\n        x = float(a[i]); a[i] = {expression}"
        program = ps.jit(define(text), reassociate=reassociate).program(numbers(3))
        return [instruction.opcode for instruction in program.module.function("kernel").instructions()]

    assert opcodes(power) == opcodes(product)


def test_hypot_is_rounded_as_cpython_does():
    @ps.jit
    def lengths(out, x, y):
        for i in range(len(x)):
            out[i] = math.hypot(x[i], y[i])

    x, y = np.random.default_rng(0).normal(size=(2, 5000))
    for scale in (1, 1e-124, 1e-140, 1e-308, 1e-320, 1e153, 1e200, 4e307):
        assert_agrees(lengths, x * 0, x * scale, y * scale)
    assert_agrees(lengths, x * 0, x, y * 1e-8)
    # Pythagorean triples whose hypotenuse is odd and above 2**53, so halfway between two doubles.
    m, n = 90_000_001 + 2 * np.arange(300), 40_000_000
    assert_agrees(lengths, np.zeros(300), (m * m - n * n) * 1.0, 2.0 * m * n)


def test_gamma_is_cpythons_own():
    @ps.jit
    def gammas(out, x):
        for i in range(len(x)):
            out[i] = math.gamma(x[i]) + math.lgamma(x[i] * 9)

    x = np.random.default_rng(0).uniform(-6, 6, 2000)
    assert_agrees(gammas, x * 0, x)
    assert disagreements(["math.gamma(a)", "math.lgamma(a)"], float) == []


def test_other_math_functions():
    expressions = [
        "math.hypot(a, b)",
        "math.isclose(a, b)",
        "math.atan2(a, b)",
        "np.round(a)",
        "a < float('inf')",
    ]
    assert disagreements(expressions, float, float) == []
    assert ps.jit(lambda a, b: math.gcd(a, b))(-12, np.int32(18)) == 6


def test_nothing_is_contracted():
    kernel = ps.jit(lambda a, b, c: a * b + c)
    assert kernel(1 + 2**-30, 1 - 2**-30, -1.0) == 0.0


def test_constants_beyond_64_bits_work_with_uint64_and_floats():
    kernel = ps.jit(lambda h, x: (h * 0x9E3779B97F4A7C15 >> 7, x < 10**20, x * 2**70))
    assert_agrees(kernel, np.uint64(12345), 3.0)
    with pytest.raises(ps.KernelError, match="does not fit in 64 bits"):
        kernel(12345, 3.0)
