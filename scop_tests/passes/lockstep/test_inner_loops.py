"""Inner loops that end on their data run in lockstep, with the source's results."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.cpus import AVX2, each_cpu
from scop_tests.passes.lockstep.harness import Pair, transformed

SIZES = (0, 1, 15, 16, 63, 64, 65, 100, 300)
EACH = "for (long i = 0; i < n; i++)"
ESCAPE = "T z = 0; int k = 0; while (k < m && z * z < 4) { z = z * z + a[i]; k++; }"
SEARCH = """for (long i = 0; i < n; i++) { int low = 0, high = m;
    while (low < high) { int mid = (low + high) / 2; if (b[mid] < a[i]) low = mid + 1; else high = mid; }
    out[i] = low; }"""
KERNELS = {
    "sum and call afterwards": f"T s = 0; {EACH} {{ {ESCAPE} s += __builtin_logf(1 + k); out[i] = s; }}",
    "several exits": f"""{EACH} {{ T x = a[i] + 3; int k;
        for (k = 0; k < m; k++) {{ T y = (x + 2 / x) / 2;
        if (y == x) goto found; x = y; if (x < 1.5f) break; }}
        out[i] = -k; continue; found: out[i] = x; }}""",
    "state in memory": f"""{EACH} {{ out[i] = 0;
        while (a[i] < 9) {{ a[i] = a[i] * a[i] + 1; out[i] += 1; }} }}""",
    "under a condition": f"{EACH} if (b[i] > 0) {{ {ESCAPE} out[i] = z; }}",
    "two loops": f"""{EACH} {{ {ESCAPE}
        while (z > 0.1f && k < 90) {{ z = z * z / 9; k++; }} out[i] = z + k; }}""",
    "nested": f"""{EACH} {{ T t = 0; for (int k = 0; k < m; k++) {{ T d = 9;
        for (long s = 0; s < n / 8; s++) {{ T e = __builtin_fabsf(t * a[i] - b[s]); if (e < d) d = e; }}
        if (d < 0.01f) break; t += d; }} out[i] = t; }}""",
    "total": f"""int total = m; {EACH} {{ total += 2;
        for (T x = a[i] + 3; x < 900; x *= x + 1) if (x > 5) total += 3; }} return total;""",
    "complex": f"""{EACH} {{ _Complex float z = 0, c = a[i] + 1.0fi * b[i]; int k = 0;
        while (k < m && (i > 200 || __real__ (z * z) < 4)) {{ z = z * z + c; k++; }}
        out[i] = k; }}""",
    "downwards": f"for (long i = n - 1; i >= 0; i--) {{ {ESCAPE} out[i] = k; }}",
    "unsigned": f"for (unsigned i = 0; i < (unsigned)n; i++) {{ {ESCAPE} out[i] = k; }}",
    "pointers": f"for (T *end = a + n; a != end; a++) {{ long i = 0; {ESCAPE} *out++ = k; }}",
    "stepping float": f"""T c = -2; {EACH} {{ T z = 0; int k = 0;
        while (k < m && z * z < 4) {{ z = z * z + c; k++; }} out[i] = k; c += 0.01f; }}""",
    "root of a negative": f"""{EACH} {{ T x = a[i] + 1.9f; int k = 0;
        while (k < m && __builtin_sqrtf(x) < 9) {{ x += x; k++; }} out[i] = k; }}""",
}


def _data(n, seed=0):
    return np.random.default_rng([n, seed]).uniform(-2, 1, n)


@pytest.mark.parametrize("name", KERNELS)
def test_results(name):
    pair = Pair(KERNELS[name])
    for n in SIZES:
        for limit in (0, 30):
            pair.check(_data(n), _data(n, 1), n, limit)


@each_cpu
def test_lanes_that_are_off_read_nothing(target):
    pair = Pair(SEARCH, target=target)
    for n in SIZES:
        for keys in (0, 1, 37):
            pair.check(_data(n) * 2, np.sort(_data(keys)), n, keys)


def test_lanes_that_are_off_do_not_divide():
    pair = Pair(
        f"""{EACH} {{ T x = a[i], k = 0;
        while (x > 1) {{ x = x & 1 ? 3 * x + 1 : x / 2; k += 64 / m; }} out[i] = k; }}""",
        "long",
        AVX2,
    )
    pair.check(np.arange(200), [], 200, 3)
    pair.check(np.ones(200), [], 200, 0)


@pytest.mark.parametrize("type", ["int", "unsigned"])
def test_division_in_doubles_is_exact(type):
    pair = Pair(
        f"""{EACH} {{ T x = a[i], y = b[i], first = x / (y | 1);
        while (y) {{ T rest = x % y; x = y; y = rest; first ^= x; }} out[i] = first; }}""",
        type,
    )
    a, b = np.random.default_rng(0).integers(1 - 2**31, 2**31, (2, 900))
    pair.check(a, b >> np.arange(900) % 32, 900)


def test_the_original_loop_takes_over_from_idle_lanes():
    pair = Pair(f"{EACH} {{ {ESCAPE} out[i] = k; }}")
    pair.check(np.where(np.arange(2000) % 64, 9, 0), [], 2000, 500)


@pytest.mark.parametrize("shift", [0, 1, 20, 64, 150])
def test_overlapping_arrays_run_as_written(shift):
    pair = Pair(SEARCH)
    pair.check(_data(400), np.sort(_data(400)), 200, 400, out=lambda a, _: a[shift:])
    pair.check(_data(400), np.sort(_data(400)), 200, 400, out=lambda _, b: b[shift:])


def test_a_bound_in_memory_that_the_loop_overwrites():
    pair = Pair(
        "for (long i = 0; i < b[70]; i++) { T x = a[i], k = 0;"
        "while (x > 1) { x = x & 1 ? 3 * x + 1 : x / 2; k++; } out[i] = k; }",
        "int",
    )
    pair.check(np.arange(200), np.full(200, 200), 200)
    pair.check(np.arange(200), np.full(200, 200), 200, out=lambda _, b: b)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"{EACH} {{ {ESCAPE} a[i + 1] = z; }}", "of a nearby iteration"),
        (f"{EACH} {{ {ESCAPE} out[k] += 1; }}", "may change what the load"),
        (f"T z = 0; {EACH} {{ while (z < a[i]) z = z * z + 1; out[i] = z; }}", "earlier iterations compute"),
        (
            f"int *at = (int *)b; {EACH} {{ T s = 0;"
            "for (int k = at[i]; k < at[i + 1]; k++) s += a[k] * a[at[k]]; out[i] = s; }",
            "not expected to be faster",
        ),
        (
            f"{EACH} {{ T x = i, y = 100 / (m - i); int k = 0; while (x * x + y * y < 4) {{"
            "if (++k > 99) __builtin_trap(); T t = x * x - y * y; y = 2 * x * y; x = t; } out[i] = k; }",
            "may end the program",
        ),
    ],
)
def test_refusals(body, reason):
    [remark] = transformed(body)[2]
    assert not remark.applied and reason in remark.message


def test_explain():
    program = ps.parse(f"typedef float T; void f(T *a, T *b, T *out, long n, long m) {{ {SEARCH} }}")
    text = str(program.explain(cpu="haswell"))
    assert "lockstep under masks, in 4 x 8 lanes" in text and "hint" not in text
