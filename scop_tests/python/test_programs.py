"""Kernels as programs: their models, guards, schedules and compiled variants."""

import inspect
import math
import pickle
import threading
from pathlib import Path

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from benchmarks.inputs import make_arguments
from benchmarks.manifest import read_suite
from benchmarks.python import kernels
from scop_tests.python.support import assert_agrees, numbers

SUITE = read_suite(Path(kernels.__file__).parent.parent / "kernels", "mini")


@ps.jit
def product(c, a, b):
    n, m = a.shape
    for i in range(n):
        for j in range(b.shape[1]):
            for k in range(m):
                c[i, j] += a[i, k] * b[k, j]


def matrices():
    return np.zeros((5, 7)), numbers(5, 6), numbers(6, 7)


def has_checks(program):
    return "polyscop.raise" in str(program)


@pytest.mark.parametrize("entry", SUITE, ids=lambda entry: entry.name)
def test_each_benchmark_is_one_scop_without_checks(entry):
    program = ps.jit(getattr(kernels, entry.name)).program(*make_arguments(entry.arguments, entry.sizes))
    assert len(program.scops()) == 1 and not has_checks(program)


@pytest.mark.parametrize(
    ("layout", "subscripts"),
    [
        (np.ascontiguousarray, "k, j"),
        (np.asfortranarray, "j, k"),
        (lambda b: np.ones((12, 30))[::2, :21:3], "k, 3j"),
    ],
)
def test_the_model_has_the_users_names_lines_and_shapes(layout, subscripts):
    c, a, b = matrices()
    [scop] = product.program(c, a, layout(b)).scops()
    [statement] = scop.statements
    [access] = [access for access in statement.accesses if access.array.source_name == "b"]
    relation = access.relation.intersect_domain(statement.domain)
    expected = isl.Map(f"{{ {statement.name}[i, j, k] -> MemRef_b[{subscripts}] }}")
    assert relation.is_equal(expected.intersect_domain(statement.domain))
    assert [loop.name for loop in scop.loops] == ["i", "j", "k"]
    assert (access.location.file, access.location.line) == (
        __file__,
        product.py_func.__code__.co_firstlineno + 6,
    )
    assert ps.validate(scop, c, a, layout(b)).instances == 5 * 6 * 7


def test_a_schedule_is_called_like_the_kernel():
    program = product.program(*matrices())
    [scop] = program.scops()
    scheduled = program.compile(ps.Schedule(scop).interchange("j", "k").tile(i=2, k=4)).product
    c, a, b = matrices()
    assert_agrees(product, c, a, b, compiled=scheduled)
    assert assert_agrees(product, c[:4], a, b, compiled=scheduled) is IndexError
    square = numbers(6, 6)
    assert_agrees(product, square, square, square, compiled=scheduled)
    with pytest.raises(ps.ArgumentError, match="not made for"):
        scheduled(c.astype(np.float32), a, b)


def test_an_illegal_step_is_explained_in_the_users_terms():
    @ps.jit
    def sweep(A):
        for i in range(1, len(A)):
            for j in range(A.shape[1] - 1):
                A[i, j] = A[i - 1, j + 1]

    [scop] = sweep.program(np.zeros((4, 4))).scops()
    with pytest.raises(ps.IllegalSchedule, match=r"\(i=2, j=0\) reads A\[1\]\[1\]"):
        ps.Schedule(scop).interchange("i", "j")


def test_failing_guards_select_a_variant_with_checks():
    c, a, b = matrices()
    usual, short = product.program(c, a, b), product.program(c[:4], a, b)
    assert not has_checks(usual) and has_checks(short)
    assert len(set(usual.guards) - set(short.guards)) == 1
    assert product.program(np.zeros((9, 9)), numbers(2, 2), numbers(3, 8)) is usual
    [scop] = short.scops()
    assert any(
        "c.shape0" in str(assumption) or "c_shape0" in str(assumption) for assumption in scop.assumptions
    )


def test_overlapping_arguments_lose_noalias():
    c, a, b = (numbers(4, 4, seed=seed) for seed in range(3))
    for arguments, unaliased in [((c, a, b), "cab"), ((c, a, a), "cab"), ((c, c[::1], b), "b")]:
        [function] = product.program(*arguments).select("product")
        assert "".join(x.name for x in function.arguments[:-1] if "noalias" in x.attributes) == unaliased


def test_the_number_of_variants_is_bounded():
    kernel = ps.jit(lambda a, i, j, k: a[i] + a[j] + a[k])
    for indices in np.ndindex(3, 3, 3):
        assert_agrees(kernel, numbers(4), *((-1, 2, 7)[k] for k in indices))
    assert len(kernel.programs) < 10 and any(not program.guards for program in kernel.programs)


def test_signs_remove_checks_that_would_split_the_scop():
    @ps.jit
    def potential(out, x, softening):
        for i in range(len(x)):
            for j in range(len(x)):
                d = x[i] - x[j]
                out[i] += math.exp(-d * d) / math.sqrt(d * d + softening)

    assert not has_checks(potential.program(np.zeros(9), numbers(9), 0.01))
    results = [
        assert_agrees(potential, np.zeros(9), numbers(9), softening) for softening in (0.01, 0.0, -1.0)
    ]
    assert results[1:] == [ZeroDivisionError, ValueError]


def test_sums_of_small_integers_need_no_overflow_check():
    @ps.jit
    def window(means, energies, counts, image, size):
        for i in range(len(image) - size):
            total = energy = count = 0
            for k in range(3):
                for x in image[i + k, :3]:
                    total += int(x)
            for k in range(size):
                for x in image[i + k]:
                    energy += int(x) * int(x)
                    if x > 9:
                        count -= 1
            means[i], energies[i], counts[i] = total // 9, energy, count

    outputs = np.zeros(9, np.uint8), np.zeros(9, np.int32), np.zeros(9, np.int32)
    for width, error in [(8, None), (12000, OverflowError)]:
        arguments = (*outputs, np.full((9, width), 255, np.uint8), 3)
        assert has_checks(window.program(*arguments)) == bool(error)
        assert (assert_agrees(window, *arguments) is OverflowError) == bool(error)


def test_slices_and_temporaries_stay_in_the_scop():
    @ps.jit
    def relax(a, steps):
        for _ in range(steps):
            a[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1]) / 2

    [scop] = relax.program(numbers(6, 6), 2).scops()
    assert [len(statement.loops) for statement in scop.statements] == [3, 3]


def test_a_search_is_vectorized():
    @ps.jit
    def find(a, wanted):
        for i, x in enumerate(a):
            if x == wanted:
                return i
        return -1

    a = np.arange(300, dtype=np.int32)
    assert any(r.applied for r in find.program(a, 0).optimize().remarks if r.stage == "vectorize-exits")
    for wanted in (0, 77, 299, 300, 2**32 + 5):
        assert_agrees(find, a, wanted)


def test_threads():
    threaded = ps.jit(threads=2)(product.py_func)
    c, a, b = (
        np.zeros((200, 200)),
        numbers(200, 200, dtype=int) * 1.0,
        numbers(200, 200, dtype=int, seed=1) * 1.0,
    )
    threaded(c, a, b)
    assert (c == a @ b).all()
    assert "GOMP_" in str(threaded.programs[0].optimize(threads=2))


def test_the_gil_is_released():
    @ps.jit
    def churn(state, steps):
        for _ in range(steps):
            state[1] = math.cos(math.atan(state[1]))
            state[int(state[1] > 2)] = 2  # Which element this is, the compiler cannot know.
        state[0] = 3

    state, seen = np.zeros(2), set()
    churn(state, 0)
    worker = threading.Thread(target=churn, args=(state, 3_000_000))
    worker.start()
    while worker.is_alive():
        seen.add(state[0])
    assert 2 in seen


def test_a_kernel_keeps_its_function_and_pickles_by_name():
    assert product.__name__ == "product" and product.py_func.__name__ == "product"
    assert pickle.loads(pickle.dumps(product)) is product


@pytest.mark.parametrize("entry", SUITE[::4], ids=lambda entry: entry.name)
def test_benchmarks_have_their_own_statements_at_the_source_level(entry):
    function = getattr(kernels, entry.name)
    [scop] = ps.jit(function).program(*make_arguments(entry.arguments, entry.sizes)).scops(level="source")
    text = " ".join(inspect.getsource(function).split())
    assert not scop.notes and all(statement.text in text for statement in scop.statements)
