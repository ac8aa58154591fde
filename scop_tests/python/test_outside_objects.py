"""Functions, closures and globals: which of them a kernel inlines, and how long it keeps them."""

import functools
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import define


class Widening:
    """Like a Numba function with a signature, it converts its argument before `py_func` sees it."""

    def __init__(self, function):
        self.py_func = function

    def __call__(self, x):
        return self.py_func(int(x))


def double(x):
    return x + x


@pytest.mark.parametrize("helper", [Widening(double), functools.cache(ps.jit(double))])
def test_a_foreign_wrapper_is_not_taken_for_its_python_function(helper):
    for use in (ps.jit(lambda x: helper(x)), lambda x: ps.jit(lambda f, x: f(x))(helper, x)):
        with pytest.raises(ps.KernelError, match=r"hint: .* use its \.py_func"):
            use(np.uint8(200))
    with pytest.raises(ps.KernelError, match=r"use its \.py_func"):
        ps.jit(helper)
    assert ps.jit(lambda x: helper.py_func(x))(200) == 400


def test_a_bound_kernel_is_not_inlined_without_its_instance():
    class Scaler:
        @ps.jit
        def times(self, x=3):
            return x

    bound = Scaler().times
    with pytest.raises(ps.KernelError, match="not supported"):
        ps.jit(lambda x: bound(x))(5)


def through_closure(table):
    return lambda i: table[i]


def through_default(table):
    return lambda i, table=table: table[i]


def through_keyword(table):
    return lambda i, *, tables=(table,): tables[0][i]


def through_cycle(table):
    class Holder:
        pass

    holder = Holder()
    holder.table, holder.look = table, lambda i: holder.table[i]
    return holder.look


def through_namespace_cycle(table):
    holder = SimpleNamespace(inner=SimpleNamespace(table=table))
    holder.look = lambda i: holder.inner.table[i]
    return holder.look


def through_tuple_cycle(table):
    def look(i):
        return parts[0][0][i]

    parts = ((table, 1), look)
    return look


def through_globals(table):
    return define("def kernel(i): return table[i]", table=table)


def through_kernel(table):
    return ps.jit(lambda i: table[i])


@pytest.mark.parametrize(
    "make",
    [
        through_closure,
        through_default,
        through_keyword,
        through_cycle,
        through_namespace_cycle,
        through_tuple_cycle,
        through_globals,
        through_kernel,
    ],
)
def test_a_dropped_function_takes_its_arrays_and_its_code_along(make):
    kernel, table = ps.jit(lambda functions, i: (functions[0](i), functions[0])), np.arange(5.0)
    look, alive = make(table), weakref.ref(table)
    del table
    assert kernel((look,), 3) == (3, look)
    gc.collect()
    [program] = kernel.programs
    assert kernel((look,), 2) == (2, look) and kernel.programs == [program]
    del look, program
    gc.collect()
    assert alive() is None and kernel.programs == []


def test_a_global_array_goes_when_it_is_rebound():
    settings = SimpleNamespace(table=np.ones(3))
    kernel, alive = (
        ps.jit(lambda: -1 if settings.table is None else settings.table[0]),
        weakref.ref(settings.table),
    )
    assert kernel() == 1
    settings.table = None
    gc.collect()
    assert alive() is None and kernel() == -1


def test_a_holder_is_not_mistaken_for_an_earlier_one_at_its_address():
    table = np.arange(4.0)
    settings = SimpleNamespace(inner=None, parts=None)
    kernel = ps.jit(lambda: (settings.inner.scale, len(settings.parts), settings.parts[0][1]))
    for scale, parts in [(2, [table]), (3, [table]), (3, [table + 1]), (3, [table, 1]), (3, [table])]:
        settings.inner = settings.parts = None  # The allocator now tends to give out the same addresses.
        settings.inner, settings.parts = SimpleNamespace(scale=scale), tuple(parts)
        assert kernel() == kernel.py_func()


def test_a_changed_keyword_default_is_noticed():
    def step(x, *, by=1):
        return x + by

    kernel = ps.jit(lambda x: step(x))
    assert kernel(1) == 2
    step.__kwdefaults__["by"] = 5
    assert kernel(1) == 6
