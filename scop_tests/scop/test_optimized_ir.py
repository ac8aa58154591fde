"""What LLVM's passes leave behind, and values that must be computed earlier than the program does."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.generating import OPTIMIZED, generated
from scop_tests.scop.models import explicit, model, numbers, shape

FOLDED_ROW = """define void @f(ptr %a, i64 %n) {{
entry:
  br label %head
head:
  %i = phi i64 [ 0, %entry ], [ %next, %join ]
  %first = icmp eq i64 %i, {tested}
  br i1 %first, label %join, label %other
other:
  %product = mul nsw i64 %i, %n
  br label %join
join:
  %row = phi i64 [ 0, %head ], [ %product, %other ]
  %p = getelementptr inbounds double, ptr %a, i64 %row
  store double 1.0, ptr %p
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, 4
  br i1 %more, label %head, label %done
done:
  ret void
}}"""


@pytest.mark.parametrize(("tested", "sizes"), [(0, ["n"]), (1, [])])
def test_a_phi_is_looked_through_only_if_its_inputs_agree(tested, sizes):
    scop = model(FOLDED_ROW.format(tested=tested))
    assert shape(scop, "a") == sizes and explicit(scop, "a")[0].exact == bool(sizes)
    assert ps.validate(scop, numbers(16), 4).runs == 1


@pytest.mark.parametrize(("n", "d"), [(7, 2), (-7, 2), (0, 0), (0, -1)])
def test_a_hoisted_division_cannot_trap(n, d):
    code = generated("""void f(int n, int d, int *a) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < 9 / d; j++) a[j] += i < 3 ? i ^ 1 : (d << n) + j; }""")
    assert code.run(n, d, np.zeros(9, np.int32)) == OPTIMIZED


def test_a_bound_that_is_chosen_in_the_loop():
    code = generated("""void f(int n, int k, int *a) {
        for (int i = 0; i < n; i++) for (int j = 0; j < (i == k ? 2 : n); j++) a[j] += i > 1 ? n : -j; }""")
    assert code.run(5, 3, np.zeros(5, np.int32)) == OPTIMIZED
