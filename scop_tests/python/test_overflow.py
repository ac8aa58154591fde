"""Python ints are true or raise OverflowError, NumPy's scalars warn, and loops stay optimized."""

import itertools
import math
import warnings

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.overflowing import TOO_LARGE, Subject
from scop_tests.python.support import assert_agrees, numbers

LEAST, MOST = -(2**63), 2**63 - 1
EDGES = [0, 1, -1, 2, -2, 3, 62, 63, 64, 3037000499, 3037000500, -(2**32), 2**62, MOST - 1, MOST, LEAST]


def menu(expressions, parameters="a, b"):
    cases = "".join(f"    if which == {k}:\n        return {text}\n" for k, text in enumerate(expressions))
    return Subject(f"def kernel(which, {parameters}):\n{cases}")


def test_each_operation_raises_just_where_its_result_leaves_64_bits():
    expressions = "a + b|a - b|a * b|a // b|-a|abs(a)|a ** 2|a ** 7|a << 1|a << 62|a << 63|a * -3|5 - a|a + 9"
    expressions += "|a << min(b, 70)|a ** (b % 70)|divmod(a, b)[0]|math.gcd(a, b)|sum((a, b))|pow(a, 3)"
    subject = menu(expressions.split("|"))
    for which, text in enumerate(expressions.split("|")):
        results = [subject.check(which, a, b)[0] for a, b in itertools.product(EDGES, repeat=2)]
        assert TOO_LARGE in results, text


@pytest.mark.parametrize(
    "use",
    [
        "1.0 / t",
        "t < 2**70",
        "t > 0",
        "t >> 60",
        "t // 1",
        "t % 10",
        "bool(t)",
        "max(t, 0)",
        "np.int64(t) & 255",
        "(v[0] + t) & 255",
        "v[t & 1] + v[t]",
        "(t & 255, t)",
        "t & -256",
        "t & t",
        "(1 << t) & 255 if n < 9 else len(range(t))",
    ],
)
def test_no_use_sees_a_wrapped_value(use):
    subject = Subject(f"def kernel(v, n):\n    t = n * n * 4\n    return {use}")
    assert subject.check(np.arange(5), 1)[0] is not TOO_LARGE
    assert subject.check(np.arange(5), 2**31)[0] in (TOO_LARGE, OverflowError)


def test_ranges_and_counters_at_the_edges():
    length = Subject("def kernel(a, b, step): return len(range(a, b, step))")
    for arguments in itertools.product([LEAST, -1, 0, 1, MOST], [LEAST, -1, 0, MOST], [1, -1, 2, -2, LEAST]):
        assert length.check(*arguments)[0] is not TOO_LARGE
    last = Subject("def kernel(a, b):\n    for i in reversed(range(a, b, 2)):\n        return i")
    assert last.kernel(0, MOST) == MOST - 1
    with pytest.raises(OverflowError):
        last.kernel(LEAST, MOST)
    counting = ps.jit(lambda a, start: max(k for k, _ in enumerate(a, start)))
    assert counting(np.zeros(3), MOST - 2) == MOST
    with pytest.raises(OverflowError, match="64 bits"):
        counting(np.zeros(3), MOST - 1)


def test_arguments_have_up_to_64_bits():
    kernel = ps.jit(lambda a: (a >> 1, a, a / 4, a == 2.0**63, np.uint64(5) + a > 9))
    for value in (MOST, 2**63, 2**63 + 1, 2**64 - 9):
        assert_agrees(kernel, value)
    for function in (lambda a: np.add(a, 1), lambda a: int(np.negative(a)), lambda a: np.full(2, a)):
        assert_agrees(ps.jit(function), 2**63 + 1)
    for value in (2**64, LEAST - 1):
        with pytest.raises(OverflowError, match="64 bits"):
            kernel(value)


MASKED = {
    "fnv": "h = ((h ^ int(x)) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF",
    "lcg": "h = (h * 6364136223846793005 + 1442695040888963407) % 2**64",
    "63 bits": "h = (h * 0x9E3779B97F4A7C15 - int(x)) % 2**63",
    "32 bits": "h = (h**3 + (h << int(x) % 70) + 12345) % 2**32",
    "variable": "h = mask & ~(h * h + int(x))",
    "xorshift": "h &= 2**64 - 1; h ^= h >> 12; h = (h ^ h << 25) & 2**64 - 1; h ^= h >> 27",
    "rotation": "h &= 2**64 - 1; h = (h << 13 | h >> 51) & 2**64 - 1; h ^= h // 3 ^ h % 1000 ^ 2**63",
}


@pytest.mark.parametrize("step", MASKED.values(), ids=MASKED)
def test_masked_arithmetic_gives_the_interpreters_value(step):
    text = (
        f"def kernel(out, a, h, mask):\n    for i, x in enumerate(a):\n        {step}\n        out[i] = h\n"
    )
    kernel = Subject(text + "    return h, h / 2**64, h > 2**62").kernel
    for seed in (1, -5, 0xCBF29CE484222325):
        result = assert_agrees(kernel, np.zeros(40, np.uint64), numbers(40, dtype=np.uint8), seed, 2**61 - 1)
        assert result[0][0] is int


def test_a_mask_after_the_loop_is_enough():
    @ps.jit
    def digest(a, state):
        h = int(state[0])
        for x in a:
            h = h * 31 + int(x)
        state[0] = h & 0xFFFFFFFFFFFFFFFF

    arguments = numbers(50, dtype=np.int64), np.array([2**64 - 3], np.uint64)
    assert assert_agrees(digest, *arguments) == (type(None), "None")
    assert "polyscop.raise" not in str(digest.program(*arguments))


def test_an_unsigned_int_with_a_negative_one():
    subject = menu(["a ^ b", "a | b", "a & b", "a // b", "a % b", "b // a", "b % a", "b >> a", "min(a, b)"])
    for which, a, b in itertools.product(range(9), [2**63, 2**64 - 1], [7, MOST, -1, -7, LEAST]):
        result = subject.check(which, a, b)[0]
        assert result is not TOO_LARGE or b < 0


LOOPS = {
    "count": "for i in range(n):\n        s += int(a[i]) > 3",
    "sum": "for i in range(n):\n        s += int(a[i])",
    "NumPy's sum": "for i in range(n):\n        s += a[i]",
    "dot": "for i in range(n):\n        s -= int(a[i]) * int(a[n - 1 - i])",
    "while": "i = 0\n    while i < n:\n        s += int(a[i]) + 2\n        i += 1",
    "prefix": "for i in range(n):\n        s += int(a[i])\n        t[0, i] = s",
    "beside a store": "for i in range(n):\n        s += int(a[i])\n        t[0, i] = i",
    "flat": "for i in range(2):\n        for j in range(n // 2):\n"
    "            t[i, j] = a[i * (n // 2) + j] * 3",
    "table": "for i in range(1, n):\n        for j in range(1, n):\n"
    "            t[i, j] = max(int(t[i - 1, j]), int(t[i, j - 1])) + int(a[j])",
    "digits": "for i in range(n):\n        v = 0\n        for j in range(4):\n"
    "            v = v * n + int(a[j])\n        t[0, i] = v",
    "Fibonacci": "r = int(a[0]) + 1\n    for i in range(n):\n        s, r = r, s + r",
    "shortest paths": "for k in range(n):\n        for i in range(n):\n            for j in range(n):\n"
    "                t[i, j] = min(int(t[i, j]), int(t[i, k]) + int(t[k, j]) + int(a[k]))",
    "intervals": "for i in range(n - 1, -1, -1):\n        for j in range(i + 1, n):\n"
    "            s = 1 << 60\n"
    "            for k in range(i, j):\n"
    "                cost = int(t[i, k]) + int(t[k + 1, j]) + int(a[i]) * int(a[j])\n"
    "                if cost < s:\n                    s = cost\n            t[i, j] = s",
    "summed area": "for j in range(n):\n        t[0, j] = a[j]\n"
    "    for i in range(n):\n        for j in range(1, n):\n"
    "            t[i, j] = int(t[i, j]) + int(t[i, j - 1])\n"
    "    for j in range(n):\n        for i in range(1, n):\n"
    "            t[i, j] = int(t[i, j]) + int(t[i - 1, j])",
    "modular table": "for i in range(1, n):\n        for j in range(1, n):\n"
    "            t[i, j] = (int(t[i - 1, j]) + int(t[i, j - 1]) + 2 * int(a[j])) % 1000003",
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_ordinary_loops_are_modelled_and_notice_overflow(loop):
    subject = Subject(f"def kernel(t, a, n):\n    s = 0\n    {loop}\n    return s")
    table, small = np.zeros((12, 12), np.int64), numbers(12, dtype=np.int64)
    program = subject.kernel.program(table, small, 12)
    assert sum(len(scop.loops) for scop in program.scops()) == loop.count("for ") + loop.count("while ")
    assert subject.check(table, small, 12) == (assert_agrees(subject.kernel, table, small, 12), set())
    assert subject.check(table, small, 0)[0] == (int, 0)
    cancelling = np.array([MOST - 9, 9 - MOST] * 6)
    outcomes = [subject.check(table, a, 12) for a in (small + 2**62, -small - 2**62, cancelling)]
    is_noticed = any(result in (TOO_LARGE, OverflowError) or issued for result, issued in outcomes)
    assert is_noticed == (">" not in loop)


def test_sizes_alone_bound_counters_and_sums_of_narrow_elements():
    @ps.jit
    def totals(a):
        count = total = weighted = 0
        for i in range(len(a)):
            for j in range(a.shape[1]):
                count += 1
                total += int(a[i, j])
                weighted += (i * j) << (j & 3)
        return count, total, weighted

    a = numbers(9, 9, dtype=np.int32)
    program = totals.program(a)
    assert "polyscop.raise" not in str(program) and "largest" not in str(program.guards)
    assert_agrees(totals, a)


def test_a_sum_that_llvm_would_compute_without_its_loop():
    kernel = Subject("def kernel(n):\n    s = 0\n    for i in range(n):\n        s += i << 40\n    return s")
    assert [kernel.check(n)[0] is TOO_LARGE for n in (4096, 4097)] == [False, True]


@pytest.mark.parametrize(
    "body",
    [
        "if a[i] == 77:\n            break\n        s += int(a[i])",
        "if a[i] == 77:\n            return s\n        s += a[i]",
        "if int(a[i]) + 1 == 78:\n            return i",
        "if a[i] - a[i - 1] > 60:\n            return i",
    ],
)
def test_searches_stay_vectorized(body):
    subject = Subject(
        f"def kernel(a):\n    s = 0\n    for i in range(1, len(a)):\n        {body}\n    return s"
    )
    a = numbers(400, dtype=np.int64)
    a[390] = 77
    program = subject.kernel.program(a)
    assert any(r.applied for r in program.optimize(cpu="haswell").remarks if r.stage == "vectorize-exits")
    assert "largest" not in str(program.guards)
    assert subject.check(a) == (assert_agrees(subject.kernel, a), set())
    a[300:304] = LEAST, MOST, MOST, MOST
    result, issued = subject.check(a)
    assert result is TOO_LARGE or issued


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_numpy_scalars_warn_just_where_numpy_does(kind):
    expressions = "a + b|a - b|a * b|a // b|-a|abs(a)|a * 3|a - 1|100 - a|a + True|np.True_ + a|a ** 2|a << 7"
    expressions = [*expressions.split("|"), "np.add(a, b)", "a + np.int16(1)", "np.int8(100) + np.int8(100)"]
    subject, info = menu(expressions), np.iinfo(kind)
    root = int(info.max**0.5)
    values = [kind(x) for x in (0, 1, -1, 2, root, root + 1, info.max, info.min) if info.min <= x]
    cases = itertools.product(range(len(expressions)), values, values)
    assert len({warning for case in cases for warning in subject.check(*case)[1]}) >= 7


def test_a_sum_of_bytes_warns_and_stays_a_vector_loop():
    @ps.jit
    def total(pixels):
        s = 0
        for p in pixels:
            s += p
        return s

    pixels = np.full(1000, 3, np.uint8)
    with pytest.warns(RuntimeWarning, match="overflow encountered in scalar add") as issued:
        assert total(pixels) == np.uint8(3000 % 256)
    assert [(w.filename, w.lineno) for w in issued] == [(__file__, total.py_func.__code__.co_firstlineno + 4)]
    assert "add <32 x i8>" in str(total.program(pixels).optimize(cpu="haswell"))
    with warnings.catch_warnings(action="error"):
        assert total(pixels[:85]) == 255
        with np.errstate(over="ignore"):
            total(pixels)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        total(pixels)


def test_a_warning_does_not_hide_an_error():
    subject = Subject("""
        def kernel(a, b, n):
            s = t = 0
            for i in range(n):
                s += a[i]
                t += int(b[i])
            return s, t
    """)
    a, b = np.full(9, 200, np.uint8), np.full(9, 2**60)
    assert subject.check(a, b, 9) == (TOO_LARGE, {("overflow encountered in scalar add", 5)})
    assert subject.check(a, b // 4, 10) == (IndexError, {("overflow encountered in scalar add", 5)})


def test_negative_entries_make_minima_grow():
    subject = Subject("""
        def kernel(d):
            for k in range(len(d)):
                for i in range(len(d)):
                    for j in range(len(d)):
                        through = int(d[i, k]) + int(d[k, j])
                        if through < d[i, j]:
                            d[i, j] = through
    """)
    assert "polyscop.raise" not in str(subject.kernel.program(np.ones((40, 40), np.int64)))
    with pytest.raises(OverflowError):
        subject.kernel(np.full((40, 40), -1))
    assert subject.check(np.full((4, 4), -(2**58)))[0] in (TOO_LARGE, OverflowError)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "statement",
    [
        "out[i, j] = a[i, j] + a[i, j - 1]",
        "out[i, j] = out[i - 1, j] + a[i, j]",
        "out[i, j] = a[i, j] + 9 if a[i, j] != 2**31 - 1 else 0",
        "if a[i, j] != 2**31 - 1: out[i, j] = a[i, j] * 2",
    ],
)
def test_a_warning_leaves_the_loops_parallel_and_comes_from_any_lane_or_thread(statement, threads):
    kernel = Subject(f"""
        def kernel(out, a):
            for j in range(1, a.shape[1]):
                for i in range(1, len(a)):
                    {statement}
    """).kernel
    out, a = np.zeros((9, 21), np.int32), np.full((9, 21), 5, np.int32)
    a[0], a[:, 0] = 0, 0
    program = kernel.program(out, a)
    [scop] = program.scops()
    schedule = ps.Schedule(scop).interchange("j", "i").vectorize("j", 8)
    schedule = ps.Schedule(scop).parallelize("j") if threads > 1 else schedule
    compiled = program.compile(schedule, threads=threads).kernel
    seen = set()
    for place, value in itertools.product([(0, 0), (2, 1), (4, 9), (8, 20)], [2**31 - 2, 2**31 - 1]):
        b, counts = a.copy(), []
        b[place] = value
        for function in (kernel.py_func, compiled):
            with warnings.catch_warnings(record=True, action="always") as issued:
                function(out.copy(), b)
            counts.append(bool(issued))
        assert counts[0] == counts[1]
        assert_agrees(kernel, out, b, compiled=compiled)
        seen.add(counts[0])
    assert seen == {False, True} and not kernel.programs


def test_a_product_that_may_overflow_keeps_its_register_tiles():
    @ps.jit
    def product(c, a, b):
        for i in range(len(c)):
            for j in range(len(c)):
                for k in range(len(c)):
                    c[i, j] += a[i, k] * b[k, j]

    a = np.full((77, 77), 5000, np.int32)
    programs = [product.program(c, a, a) for c in (a * 0, a * 0 - 2**30)]
    assert ["polyscop.flag" in str(program) for program in programs] == [False, True]
    plans = [program.optimize(cpu="haswell").remarks for program in programs]
    assert plans[0] == plans[1] and "vectorized" in plans[0][0].message
    with warnings.catch_warnings(action="error"):
        product(c := a * 0 - 2**30, a, a)
    assert (c == a @ a - 2**30).all()
    c = a * 0
    c[76, 76] = 2**28
    with pytest.warns(RuntimeWarning, match="scalar add"):
        product(c, a, a)


def test_int_of_an_int_may_wrap_on_its_way_to_a_mask():
    assert ps.jit(lambda h: int(h * h + 1) & 0xFFFF)(3**30) == (3**60 + 1) & 0xFFFF
    for unmasked in (lambda h: int(h * h), lambda h: round(h * h) > 0, lambda h: math.floor(h * h) / 2):
        with pytest.raises(OverflowError):
            ps.jit(unmasked)(3**30)
