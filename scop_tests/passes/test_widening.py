"""Each test turns `body(i, a, b)` into a function that runs eight values of `i`, and compares the two."""

import numpy as np
import pytest

from polyscop.ir import I1, Builder, ConstantAggregate, Load, Store, constant, print_module, read_module
from polyscop.passes.widening import Widener
from scop_tests.support import c_to_ir, raw_function

LANES, FIRST = 8, 100
SOME = (1, 0, 1, 1, 0, 0, 0, 1)


def widened(text, stride, enabled, span):
    module = read_module(text)
    function = module.function("body")
    *originals, end = function.instructions()
    counter = function.arguments[0]
    wide = Widener(Builder.before(end), LANES)
    wide.define_linear(counter, counter, 1)
    mask = enabled and ConstantAggregate.get(wide.vector_type(I1), [constant(I1, on) for on in enabled])
    for instruction in originals:
        if stride is None or not isinstance(instruction, Load | Store):
            wide.widen(instruction, mask)
        elif isinstance(instruction, Store):
            wide.store(instruction, wide.lane(instruction.pointer, 0), stride, mask)
        elif span:
            wide.load_span(instruction, wide.lane(instruction.pointer, 0), stride)
        else:
            wide.load(instruction, wide.lane(instruction.pointer, 0), stride, mask)
    for instruction in reversed(originals):
        instruction.erase()
    return print_module(module)


def compare(type, statement, stride=None, enabled=None, span=False):
    text = c_to_ir(f"#include <math.h>\nvoid body(long i, {type} *a, {type} *b) {{ {statement}; }}")
    vector_text = widened(text, stride, enabled, span)
    a = (np.random.default_rng(0).random(2000) * 50 + 1).astype({"int": np.int32, "float": np.float32}[type])
    expected, found = np.zeros_like(a), np.zeros_like(a)
    scalar = raw_function(text, "body")
    for lane in range(LANES):
        if not enabled or enabled[lane]:
            scalar(FIRST + lane, a, expected)
    raw_function(vector_text, "body")(FIRST, a, found)
    assert expected.any()
    assert found.tobytes() == expected.tobytes()
    return vector_text


@pytest.mark.parametrize(
    ("type", "expression", "emitted"),
    [
        ("int", "(a[i] * 3 + i) >> 1", "mul nsw <8 x i32>"),
        ("int", "a[i] > 20 ? 7 : 9", "select <8 x i1>"),
        ("int", "__builtin_clz(a[i])", "@llvm.ctlz.v8i32"),
        ("float", "-fabsf(a[i]) * a[i] + 0.1f", "@llvm.fmuladd.v8f32"),
        ("float", "expf(a[i]) + 1", "fadd <8 x float>"),
    ],
)
def test_operations(type, expression, emitted):
    assert emitted in compare(type, f"b[i] = {expression}", stride=4)


@pytest.mark.parametrize("enabled", [None, SOME])
@pytest.mark.parametrize("step", [1, -1, 0, 3, None])
def test_strides_and_masks(step, enabled):
    index = "a[i] * 7 % 5" if step is None else f"900 + {step} * i"
    compare("int", f"b[{index}] = a[{index}] + i", None if step is None else 4 * step, enabled)


@pytest.mark.parametrize("step", [1, -1, 2, -2, 3, 4, 7])
def test_spans(step):
    text = compare("int", f"b[900 + {step} * i] = a[900 + {step} * i]", 4 * step, span=True)
    assert text.count("load <8 x i32>") == (abs(step) if step < 5 else 0)


def test_a_lane_that_is_switched_off_does_not_divide():
    compare("int", f"b[i] = a[i] / (i - {FIRST + SOME.index(0)})", 4, SOME)
