"""Control flow, variables and calls."""

import functools
import importlib
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers

WEIGHTS = (0.25, 0.5, 0.25)
TABLE = np.arange(9) ** 2


def test_range_with_any_step():
    @ps.jit
    def digest(start, stop, step):
        total, count = 0, 0
        for i in range(start, stop, step):
            total, count = total * 31 % 1009 + i % 97, count + 1
        for i in reversed(range(start, stop, step)):
            total = total * 31 % 1009 + i % 97
        return total, count, len(range(start, stop, step))

    top = 2**63 - 1
    for bounds in [
        (0, 10, 3),
        (10, -4, -3),
        (5, 5, 1),
        (3, 9, -1),
        (top - 5, top, 4),
        (-top, top, top),
        (top, -top - 1, -top - 1),
    ]:
        assert_agrees(digest, *bounds)
    assert assert_agrees(digest, 0, 5, 0) is ValueError


def test_a_constant_step_does_not_overflow_at_the_end():
    @ps.jit
    def last(start, stop):
        for i in range(start, stop, 4):  # noqa: B007
            pass
        return i

    assert_agrees(last, 2**63 - 7, 2**63 - 1)
    assert_agrees(last, 1, 10)
    assert assert_agrees(last, 1, 1) is UnboundLocalError


def test_while_break_continue_and_else():
    @ps.jit
    def walk(a, limit):
        i = skipped = 0
        while i < len(a) and a[i] < limit:
            i += 1
            if a[i - 1] < 0:
                skipped += 1
                continue
            for j in range(i):
                if a[j] > 1.2:
                    break
            else:
                continue
            break
        else:
            return None
        return i, j, skipped

    results = {
        assert_agrees(walk, numbers(20, seed=seed), limit) for seed in range(6) for limit in (1.0, 9.0)
    }
    assert len(results) > 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
def test_a_variable_changes_type_as_in_the_interpreter(dtype):
    @ps.jit
    def summary(a):
        total, best, count = 0.1, 0, 0
        for x in a:
            total += x
            count += x
            best = max(best, x * 3)
        return total / 3, best, count, 1 / total, total * np.float32(2), 7 // best

    for size in (0, 1, 70):
        assert_agrees(summary, numbers(size, dtype=dtype))


def test_division_by_zero_depends_on_the_type_at_that_moment():
    @ps.jit
    def inverse(a, use):
        x = a[0] if use else 0.0
        return 1 / x

    assert assert_agrees(inverse, np.zeros(1), False) is ZeroDivisionError
    assert assert_agrees(inverse, np.zeros(1), True) == (np.float64, "np.float64(inf)")


def test_stores_before_an_exception_are_kept_and_later_ones_are_not_made():
    @ps.jit
    def roots(out, a):
        for i in range(len(a)):
            for j in range(a.shape[1]):
                out[i, j] = math.sqrt(a[i, j])

    a = abs(numbers(40, 40))
    assert_agrees(roots, a * 0, a)
    assert assert_agrees(roots, np.zeros((40, 39)), a) is IndexError
    a[20, 7] = -1
    assert assert_agrees(roots, a * 0, a) is ValueError


def test_iterators_and_unpacking():
    @ps.jit
    def mix(points, weights):
        total = 0.0
        for k, ((x, y), w) in enumerate(zip(points, reversed(weights)), start=1):  # noqa: B905
            x, y = y, x
            total += k * w * (x - y if 0 < x <= y < 2 else x or y)
        for dx, dy in ((0, 1), (1, -1)):
            total += points[dx][dy] * WEIGHTS[len(weights) % 3]
        return total, sum(w * w for w in weights), any(w > 1 for w in weights), max(weights)

    assert_agrees(mix, numbers(9, 2), numbers(7))
    assert assert_agrees(mix, numbers(9, 3), numbers(7)) is ValueError
    assert assert_agrees(mix, numbers(9, 2), numbers(0)) is ValueError


def test_a_variable_may_be_none_or_unset_at_first():
    @ps.jit
    def steps(a, scale=None):
        lowest, total = None, 0.0
        for i, x in enumerate(a):
            if lowest is None or x < lowest:
                lowest = x
            if i > 0:
                total += x - previous  # noqa: F821
            previous = x  # noqa: F841
        return lowest, total if scale is None else total * scale

    for arguments in [(numbers(0),), (numbers(5),), (numbers(5), 2.0)]:
        assert_agrees(steps, *arguments)


@ps.jit
def clamp(x, low=0, *, high=1.0):
    if x < low:
        return low
    return min(x, high)


def bump(a):
    a[0] += 1
    return a[0]


def test_calls_closures_and_globals():
    offset = 3

    @ps.jit
    def outer(a, indices, function):
        for i in indices:
            a[i] = clamp(a[i], high=0.5) + clamp(low=-1, x=a[i - offset]) + function(TABLE[i])
        return a * 2 + bump(a)

    assert_agrees(outer, numbers(9), numbers(20, dtype=int), math.sqrt)
    assert clamp(high=3, x=7) == 3 and clamp(-2.0) == 0
    with pytest.raises(TypeError, match="missing a required argument"):
        clamp()


def test_changed_globals_are_noticed(monkeypatch):
    kernel = ps.jit(lambda i: WEIGHTS[i] + TABLE[i])
    assert kernel(1) == 1.5
    monkeypatch.setitem(globals(), "WEIGHTS", (1, 2, 3))
    monkeypatch.setitem(globals(), "TABLE", np.zeros(2, int))
    assert kernel(1) == 2
    TABLE[1] = 5
    assert kernel(1) == 7 and len(kernel.programs) == 1


def test_raise_and_assert():
    @ps.jit
    def checked(n):
        if n not in (1, 2, 3):
            raise KeyError("no such case", 4)
        return n

    assert checked(2) == 2
    with pytest.raises(KeyError, match="no such case") as caught:
        checked(5)
    assert f"test_language.py:{checked.py_func.__code__.co_firstlineno + 3}" in caught.value.__notes__[0]


def test_a_kernel_in_a_command():
    command = "import polyscop\n@polyscop.jit\ndef twice(x):\n    return 2 * x\nprint(twice(21))"
    root = Path(ps.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", command, "extra"], cwd=root, text=True) == "42\n"


def test_a_kernel_may_be_named_like_a_library_function():
    @ps.jit
    def exp(x):
        return math.exp(x) + 1

    assert exp(1.0) == math.e + 1


def test_a_wrapper_is_not_taken_for_the_kernel_that_it_wraps():
    inner = ps.jit(lambda x: x + 2)

    @functools.wraps(inner)
    def tenfold(x):
        return inner(x) * 10

    assert ps.jit(tenfold)(1) == ps.jit(lambda x: tenfold(x))(1) == 30


def test_code_that_is_replaced_in_place_is_compiled_again():
    step = define("def kernel(x, by=1): return x + by")
    own, caller = ps.jit(step), ps.jit(lambda x: step(x))
    assert own(3) == caller(3) == 4
    step.__code__ = define("def kernel(x, by=1): return x - by").__code__
    assert own(3) == caller(3) == 2
    step.__defaults__ = (2,)
    assert caller(3) == 1


def test_a_file_that_was_edited_after_its_import_is_refused(tmp_path, monkeypatch):
    file = tmp_path / "edited_kernels.py"
    file.write_text("def same(x):\n    return x\ndef edited(x):\n    return x + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(file.stem)
    early = ps.jit(module.edited)
    file.write_text(file.read_text().replace("+ 1", "+ 100"))
    assert early(1) == 2 and ps.jit(module.same)(1) == 1
    with pytest.raises(ps.KernelError, match="edited since it was imported"):
        ps.jit(module.edited)(1)
