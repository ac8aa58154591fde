"""The first look at a file must not turn away a loop that the pipeline would improve."""

import pytest

from polyscop.driver.loops import has_promising_loop
from polyscop.frontend import load_text

PRELUDE = """
#include <algorithm>
#include <cassert>
#include <cmath>
void use(int);
struct Node { Node *next; };
static int &at(int *a, int i) { assert(i >= 0); return a[i]; }
int f(int n, int *a, double *x, Node *node) {
"""


@pytest.mark.parametrize(
    ("code", "is_promising"),
    [
        ("for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) at(a, j * n + i) = 0;", True),
        ("for (int i = 0; i < n; i++) if (a[i] == 7) { use(i); break; }", True),
        ("while (*a) a++;", True),
        ("for (int i = 1; i < n; i++) x[0] = std::fmax(x[0], x[i]);", True),
        ("for (int i = 0; i < n * n; i++) a[i % n * n + i / n] = i;", True),
        ("return std::find(a, a + n, 7) - a;", True),
        ("std::rotate(a, a + 1, a + n);", False),
        ("for (int i = 0; i < n; i++) a[i] += i;", False),
        ("for (int i = 0; i < n; i++) use(a[i]);", False),
        ("while (node) node = node->next;", False),
    ],
)
def test_which_loops_are_promising(code, is_promising):
    assert has_promising_loop(load_text(f"{PRELUDE}{code} return 0; }}", "c++")) == is_promising
