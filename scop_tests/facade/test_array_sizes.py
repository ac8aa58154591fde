import numpy as np
import pytest

import polyscop as ps

SOURCE = """
void flat(int n, int m, int pitch, double *a) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i * pitch + j] = 1;
}
void before(int n, double *a) { for (int i = 0; i < n; i++) a[i] = a[i - 1]; }
int rand(void);
void repeated(int steps, int n, double *a) {
  for (int t = 0; t < steps; t++) { rand(); for (int i = 0; i < n; i++) a[i] += 1; }
}
void sometimes(int n, const double *a, double *b) { for (int i = 0; i < n; i++) if (a[i] > 0) b[i] = 1; }
void guarded(int n, double *a) { if (a[0] > 0) { rand(); for (int i = 0; i < n; i++) a[i] = 1; } }
"""


@pytest.fixture(scope="module", params=[True, False], ids=["optimized", "plain"])
def code(request):
    return ps.parse(SOURCE).compile(optimize=request.param)


@pytest.mark.parametrize(("sizes", "needed"), [((3, 4, 10), 24), ((3, 4, 2), 8), ((1, 5, 99), 5)])
def test_one_element_short_is_refused_before_anything_runs(code, sizes, needed):
    short = np.zeros(needed - 1)
    with pytest.raises(ps.ArgumentError):
        code.flat(*sizes, short)
    assert not short.any()
    enough = np.zeros(needed)
    code.flat(*sizes, enough)
    assert enough[-1] == 1


def test_an_element_before_the_start_is_refused(code):
    with pytest.raises(ps.ArgumentError):
        code.before(3, np.zeros(9))


def test_a_nest_inside_a_loop_that_is_not_modelled(code):
    code.repeated(0, 9, np.zeros(1))
    with pytest.raises(ps.ArgumentError):
        code.repeated(2, 9, np.zeros(8))


def test_accesses_that_may_not_happen_are_not_demanded(code):
    written = np.zeros(1)
    code.sometimes(3, np.array([1.0, 0, 0]), written)
    assert written[0] == 1
    code.flat(0, 4, 4, np.zeros(0))
    code.guarded(9, np.zeros(1))
