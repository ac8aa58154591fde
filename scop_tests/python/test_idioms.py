"""What code for Numba often has: comprehensions, enums, `del`, `print` and conditional sums."""

import enum
import random
import re

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers, outcome


class Mode(enum.IntEnum):
    FIRST = 0
    LAST = -1


class Side(enum.Enum):
    LEFT = "left"
    RIGHT = "right"


@pytest.mark.parametrize(
    "body",
    [
        "return np.array([a[i] * i for i in range(n)])",
        "return np.array([x > 0 for x in a]), np.asarray([i + 0.5 for i in range(n)], dtype=np.int8)",
        "return sum([a[i] for i in range(n)]), max([abs(x) for x in a[:n]])",
        "b = a * 2\n for i in range(n):\n  a[i] = b[i]\n  del b",
        "a[slice(n)] = 0; a[slice(3, None, 2)] = [1]; return tuple(a.shape) * 2",
        "mode = Mode.LAST if n else Mode.FIRST; a[1] = mode; return a[mode], mode == n, mode",
        "side = Side.LEFT if n else Side.RIGHT; return side == Side.LEFT, Side.RIGHT.value",
        "name = 'some' if n else 'none'; return name != 'none'",
        "s = 0\n for x in a[:n]:\n  if x > 0: s += x\n return s / (n - 9)",
        "r = range(n, 5) if n else range(4, -1, -2)\n for i in r: a[i] += i\n return len(r)",
        "r = range(2)\n for k in range(n):\n  for i in r: a[i] += k\n  r = range(k, 0, -1)",
        "return a[n].item(), np.int8(n).item(), (a[0] > n).item(), np.uint64(2**64 - 1).item()",
        "return a[n].view(np.int64), np.float32(a[1]).view(np.uint32) >> 23, np.int32(n).view('f4')",
        "return 'Sum'.lower() == 'sum', 'mean'.startswith(('me', 'x')), n in {1, 3}, 'a' not in {'b'}",
        "return n == 'auto', a[0] != None, a[0] == 'x'",
        "return np.broadcast_to(a[:n], (2, 4, n)).copy(), np.broadcast_to(a, (n, 5)).sum()",
    ],
)
def test_agrees(body):
    kernel = ps.jit(define(f"def kernel(a, n):\n {body}", Mode=Mode, Side=Side))
    for n in (3, 1, 0, 9):
        assert_agrees(kernel, numbers(5), n)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[::-1, 1:], np.s_[0, ::2], np.s_[:, :0]])
def test_flat_follows_c_order_and_sees_stores(part):
    @ps.jit
    def kernel(a, n):
        total = 0.0
        for k, x in enumerate(a.flat):
            total = total / 2 + x
            a.flat[(k + 1) % a.size] += x
        a.flat[n] = a.T.flat[-n]
        return total

    for n in (1, -2, 12):
        assert_agrees(kernel, numbers(3, 4)[part], n)


def test_windows_can_be_made_from_strides():
    @ps.jit
    def windows(a, n, skew):
        rows, columns = a.strides
        shape = len(a), a.shape[1] - n + 1, n
        return np.lib.stride_tricks.as_strided(a, shape, (rows, columns, columns - skew)), a.T.strides

    for a in (numbers(3, 6), numbers(6, 8, dtype=np.float32)[::2, ::-1]):
        assert_agrees(windows, a, 3, 0)
    with pytest.raises(ps.KernelError, match="another type, rank or layout"):
        windows(numbers(3, 6), 3, 1)


def test_a_vector_of_indices_beside_integers_needs_no_call_to_python():
    kernel = ps.jit(lambda a, i, picks: (a[i, 1, picks], a[picks, i, 0].sum(), a[0, a[0, :, 0] > 0, i]))
    for i, picks in [(1, [2, 0, -1]), (-1, []), (1, [3]), (5, [0])]:
        assert_agrees(kernel, numbers(3, 3, 3), i, np.array(picks, int))
    assert "polyscop.callback" not in str(kernel.programs[0])


def test_a_member_of_an_enum_is_an_argument():
    kernel = ps.jit(lambda a, side: a[0] if side == Side.LEFT else a[-1])
    for side in Side:
        assert_agrees(kernel, numbers(3), side)


def test_print(capsys):
    @ps.jit
    def kernel(a):
        for i in range(len(a)):
            if a[i] < 0:
                print("negative:", i, a[i], a[: i + 1] * 2, end=";")
            a[i] = 0

    printed = [(f(np.array([1.0, -2.0, -3.0])), capsys.readouterr().out) for f in (kernel, kernel.py_func)]
    assert printed[0] == printed[1] and printed[0][1].count(";") == 2


def test_conditional_sums_are_vectorized():
    def kernel(a):
        s = 0.0
        for x in a:
            if x > 0:
                s += x
        return s

    program = ps.jit(kernel, fastmath=True).program(numbers(99, dtype=np.float32))
    assert re.search(r"fadd reassoc .*<\d+ x float>", str(program.optimize(reassociate=True)))


def test_a_compensated_sum_is_not_reordered():
    @ps.jit(fastmath=True)
    def kahan(a):
        s = lost = np.float32(0)
        for x in a:
            y = x - lost
            t = s + y
            lost, s = (t - s) - y, t
        return s

    assert_agrees(kahan, numbers(999, dtype=np.float32))


def random_sums(rng, depth=0):
    """Lines that add to `s` and `t` under conditions. On small whole numbers, any order gives the same."""
    for _ in range(rng.randint(1, 2)):
        name, term = rng.choice("st"), rng.choice(["a[i]", "a[i] * a[0]", "1.0", "2", "b[i]"])
        if depth < 2 and rng.random() < 0.6:
            yield f"if a[i] > {rng.randint(0, 9)}:"
            yield from (f" {line}" for line in random_sums(rng, depth + 1))
            yield from rng.choice([[], [" continue"], ["else:", f" {name} += {term}"]])
        else:
            yield rng.choice([f"{name} += {term}"] * 4 + [f"{name} -= {term}", f"{name} = {term}"])


@pytest.mark.parametrize("seed", range(12))
def test_random_conditional_sums(seed):
    rng = random.Random(seed)
    s, t = rng.choices(["0", "0.0", "1.0", "0.25", "np.float32(0)"], k=2)
    body = "\n  ".join(random_sums(rng))
    text = (
        f"def kernel(a, b):\n s, t = {s}, {t}\n for i in ps.prange(len(a)):\n  {body}\n return s, t, s * b[0]"
    )
    kernel = ps.njit(define(text), fastmath=seed % 3 > 0)
    for size in (70, 1):
        a, b = (numbers(size, dtype=int, seed=k) for k in (seed, 99))
        arguments = a.astype(np.float32), (b + 1).astype(rng.choice("fd") if size > 1 else "f")
        assert outcome(kernel, arguments) == outcome(kernel.py_func, arguments), text
