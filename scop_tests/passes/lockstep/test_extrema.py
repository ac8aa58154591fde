"""Minima, maxima and their positions keep the source's ties, zeros and NaNs."""

import numpy as np
import pytest

from scop_tests.cpus import each_cpu
from scop_tests.passes.lockstep.harness import Pair, transformed

SIZES = (1, 31, 32, 33, 64, 100, 257)


def _loop(update):
    return f"T best = b[0]; int at = 0; for (int i = 0; i < n; i++) {{ {update} }} out[0] = best; return at;"


def _samples(n, values):
    rng = np.random.default_rng(n)
    for _ in range(12):
        some = rng.choice(values, rng.integers(1, 5))
        yield rng.choice(some, n), rng.choice(some, n)
    yield np.arange(n) % 100, np.zeros(n)


def _check(pair, values=(0.0, -0.0, np.nan, np.inf, -np.inf, 1, -1)):
    for n in SIZES:
        for a, b in _samples(n, values):
            pair.check(a, b, n)


@pytest.mark.parametrize(
    "update",
    [
        "if (a[i] < best) { best = a[i]; at = i; }",
        "if (best <= a[i]) { at = i; best = a[i]; }",
        "if (!(a[i] > best)) { best = a[i]; at = i; }",
        "best = best > a[i] ? best : a[i];",
        "if (b[i] > 0 && a[i] > best) { best = a[i]; at = 3 * i; }",
        "if (__builtin_fabs(a[i]) > best) { best = __builtin_fabs(a[i]); at = i; }",
        "if (a[i] > a[at]) at = i;",
        "best = __builtin_fmaxf(__builtin_fmaxf(best, a[i]), __builtin_fabsf(b[i]));",
        "out[i] = -a[i]; if (out[i] > best) best = out[i];",
        "if (b[i] > 0) out[i] = 1; if (a[n - 1 - i] > best) best = a[n - 1 - i];",
    ],
)
def test_floats(update):
    _check(Pair(_loop(update)))


def test_a_pointer_to_the_best_element():
    _check(Pair("T *best = a; for (T *p = a; ++p != a + n;) if (*best < *p) best = p; return best - a;"))


@each_cpu
def test_two_at_once(target):
    update = "if (a[i] > best) { best = a[i]; at = i; } if (a[i] < least) least = a[i];"
    _check(
        Pair(f"T least = 5; {_loop(update).replace('return', 'out[n - 1] = least; return')}", "float", target)
    )


@pytest.mark.parametrize("type", ["unsigned char", "short", "unsigned", "long"])
def test_integers(type):
    _check(Pair(_loop("if (a[i] >= best) { best = a[i]; at = i; }"), type), np.array([0, 1, -1, 127, 200]))


def test_overlapping_arrays_run_as_written():
    pair = Pair(_loop("out[i] = a[i] + 1; if (a[i] > best) { best = a[i]; at = i; }"))
    for shift in (0, 1, 20, 40):
        pair.check(np.arange(200) % 7, [0], 150, out=lambda a, _, shift=shift: a[shift:])


@pytest.mark.parametrize(
    "update",
    [
        "if (a[i] > best) { best = a[i] + 1; at = i; }",
        "if (a[i] > best) { best = a[i]; at++; }",
        "if (a[i] > best || b[i] > 0) best = a[i];",
        "if (a[i] > best) { best = a[i]; out[i] = 1; }",
        "if (a[i] > best) { best = a[i]; at = b[i]; }",
        "if (a[i] > best) best = a[i]; out[i] = best;",
        "if (a[i] > best) best = a[i]; else at = i;",
        "if (a[i] >= best) at = i; if (a[i] > best) best = a[i];",
        "if (a[i] > a[at + 1]) at = i;",
    ],
)
def test_near_misses(update):
    assert not any(remark.applied for remark in transformed(_loop(update))[2])
