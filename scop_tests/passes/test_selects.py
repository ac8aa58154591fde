"""Branches that only repeat their test's loads become selects; all others stay."""

import numpy as np
import pytest

from polyscop import native
from polyscop.ir import print_function, print_module, read_module
from polyscop.passes import form_selects, gvn
from scop_tests.support import c_to_ir, raw_function

CASES = {
    "a[i] = a[i] < b[i] ? a[i] : b[i];": True,
    "a[i] = a[i] >= b[i] + 3 ? a[i] : b[i] + 3;": True,
    "int m = 7; if (b[i] < a[i]) m = b[i] * 2; a[i] = m;": True,
    "int *p = a + i, *q = b + i; *p = *(*p < *q ? q : p);": True,
    "int *p = a + i, *q = b + i, *r = *p < *q ? q : p; *q = 0; *p = *r;": False,
    "a[i] = b[i] > 0 ? a[i] : b[i];": False,  # The test does not load a[i].
    "a[i] = b[i] != 0 ? 100 / b[i] : b[i];": False,
    "int t = b[i]; a[i] = 5; a[i] = t > 0 ? b[i] : 1 - t;": False,  # The store might change b[i].
}


@pytest.mark.parametrize("body", CASES)
def test_selects(body):
    text = c_to_ir(f"void f(long n, int *a, int *b) {{ for (long i = 0; i < n; i++) {{ {body} }} }}")
    module = read_module(text)
    [function] = module.functions
    gvn(function, before_model=True)
    assert bool(form_selects(function)) == CASES[body]
    outcomes = []
    for version in (text, print_module(module)):
        a, b = np.random.default_rng(0).integers(-4, 5, (2, 40), dtype=np.int32)
        raw_function(version, "f")(40, a, b)
        outcomes.append(a.tolist())
    assert outcomes[0] == outcomes[1]


def test_what_moves_into_the_head_promises_nothing_new():
    function = read_module(
        native.read_text(
            """
    define void @f(ptr %p, i32 %x, i1 %c, i1 %again) {
    entry:
      br label %head
    head:
      %first = load i32, ptr %p, !range !{i32 0, i32 9}
      br i1 %c, label %arm, label %join
    arm:
      %second = load i32, ptr %p
      %least = call noundef i32 @llvm.smin.i32(i32 noundef %x, i32 %second)
      br label %join
    join:
      %chosen = phi i32 [%least, %arm], [0, %head]
      store i32 %chosen, ptr %p
      br i1 %again, label %head, label %end
    end:
      ret void
    }""",
            "promises.ll",
        )
    ).function("f")
    assert form_selects(function)
    assert "noundef" not in print_function(function) and "!range" not in print_function(function)
