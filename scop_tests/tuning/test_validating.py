"""`validate` on a program or a kernel compares the optimized code with the code as written."""

import numpy as np
import pytest

import polyscop as ps
from polyscop.tuning import compiling

SWAPPING = """void f(int steps, int n, double *now, double *next) {
  for (int t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++) next[i] = now[i - 1] + now[i + 1];
    double *old = now; now = next; next = old;
  }
}
void idle(int n) {}"""


def largest(a):
    at = 0
    for i in range(len(a)):
        if a[i] > a[at]:
            at = i
    return at


def test_a_program_and_a_kernel_agree_and_the_arguments_stay():
    arrays = np.random.default_rng(0).random((2, 300))
    before = arrays.copy()
    assert ps.validate(ps.parse(SWAPPING), "f", 5, 300, *arrays).elements == 600
    assert "agrees" in str(ps.validate(ps.jit(largest), arrays[0]))
    assert (arrays == before).all()


def test_a_wrong_rewrite_is_noticed(monkeypatch):
    wrong = ps.parse(SWAPPING.replace("- 1] +", "- 1] -"))

    def run_job(job, subject, *_):
        return compiling._image(wrong.text, subject.options) if job is compiling.automatic else job(subject)

    monkeypatch.setattr(compiling, "run_job", run_job)
    with pytest.raises(ps.ModelMismatch, match="the optimized f is wrong: its results differ"):
        ps.validate(ps.parse(SWAPPING), "f", 5, 300, *np.random.default_rng(0).random((2, 300)))


def test_a_call_with_nothing_to_compare_is_an_error():
    with pytest.raises(ps.PolyscopError, match="nothing can be compared"):
        ps.validate(ps.parse(SWAPPING), "idle", 3)
    with pytest.raises(ps.PolyscopError, match=r'as in validate\(program, "solve"'):
        ps.validate(ps.parse(SWAPPING), 3)
