"""On random functions, each pass gives valid IR that does what the input did, and adds no poison."""

import ctypes
import random
from functools import cache, partial

import numpy as np
import pytest

from polyscop import native
from polyscop.ir import print_module, read_module
from polyscop.passes import fold_phis, gvn, nary_reassociate
from scop_tests.passes.interpreter import SIZE, SPACING, Machine, UndefinedBehaviour
from scop_tests.passes.random_ir import random_module

SEEDS = range(150)
PIPELINES = {
    "gvn": [gvn],
    "fold-phis": [fold_phis],
    "nary-reassociate": [nary_reassociate],
    "before": [partial(fold_phis, before_model=True), partial(gvn, before_model=True)],
    "after": [partial(nary_reassociate, keep_flags=True), partial(gvn, new_recurrences=False)],
    "all": [gvn, fold_phis, nary_reassociate],
}


def inputs(name):
    choose = random.Random(name).choice
    for _ in range(10):
        numbers = [choose((0, 0, 1, 2, 3, 100, 127, 128, 200, 255, None)) for _ in range(2)]
        memory = {SPACING * n + at: choose((0, 1, 200)) for n in (1, 2) for at in range(SIZE)}
        yield [*numbers, choose((0, 1, 130)), SPACING, choose((SPACING, SPACING + 1, 2 * SPACING))], memory


def behaviour(function, arguments, memory):
    machine = Machine(memory)
    return [machine.run(function, arguments), *machine.trace, *machine.memory.values()]


@cache
def reference(seeds):
    """The text, and for each function the runs that are free of undefined behaviour."""
    text, runs = random_module(seeds), {}
    for function in read_module(text).functions[:-1]:
        runs[function.name] = []
        for arguments, memory in inputs(function.name):
            try:
                runs[function.name].append((arguments, memory, behaviour(function, arguments, memory)))
            except UndefinedBehaviour:
                continue
    return text, runs


def transformed(text, passes):
    """The verified result, and how many functions the last pass changed."""
    module, changed = read_module(text), 0
    for function in module.functions:
        remarks = [each(function) for each in passes]
        changed += bool(remarks[-1])
    return native.read_text(print_module(module), "result"), changed


@pytest.mark.parametrize("name", PIPELINES)
def test_the_result_refines_the_input(name, seeds=SEEDS):
    text, runs = reference(seeds)
    result, changed = transformed(text, PIPELINES[name])
    assert changed >= len(seeds) // 20
    for function in read_module(result).functions[:-1]:
        for arguments, memory, expected in runs[function.name]:
            actual = behaviour(function, arguments, memory)
            defined = [old if old is None else new for old, new in zip(expected, actual, strict=True)]
            assert defined == expected, (function.name, arguments)


def test_native_code_agrees_with_the_interpreted_input():
    text, runs = reference(SEEDS)
    library = native.Library(transformed(text, PIPELINES["all"])[0], native.Target.host())
    signature = ctypes.CFUNCTYPE(*[ctypes.c_uint8] * 4, ctypes.c_void_p, ctypes.c_void_p)
    compared = 0
    for name, cases in runs.items():
        for (*numbers, p, q), memory, expected in cases:
            if None not in (*numbers, *expected):
                data = np.zeros(3 * SPACING, np.uint8)
                data[list(memory)] = list(memory.values())
                result = signature(library.address(name))(
                    *numbers, data.ctypes.data + p, data.ctypes.data + q
                )
                assert [result, *data[list(memory)]] == [expected[0], *expected[-len(memory) :]], name
                compared += 1
    assert compared > len(SEEDS)
