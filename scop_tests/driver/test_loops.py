"""The first look at a file must not turn away a loop that the pipeline would improve."""

import pytest

from polyscop.driver.loops import functions_to_optimize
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
    ir = load_text(f"{PRELUDE}{code} return 0; }}", "c++")
    assert bool(functions_to_optimize(ir, has_threads=False)) == is_promising


LONG_FILE = f"""
#include <stdlib.h>
struct record {{ int key; struct record *next; }};
void use(int);
static double root(double x) {{ double r = x; while (r * r > 2 * x) r /= 2; return r; }}
void other(int n) {{ {"use(n);" * 600} }}
int find(int n, int *a) {{ for (int i = 0; i < n; i++) if (a[i] == 7) return i; return -1; }}
int records(int n, struct record *r) {{ for (int i = 0; i < n; i++) if (r[i].key) return i; return -1; }}
void words(char *s) {{ while (*s) {{ while (*s == ' ') s++; *s++ = 'x'; }} }}
void fill(int n, int *a) {{ for (int i = 0; i < n; i++) a[i] = i; }}
void turn(int n, char *a, char *b) {{
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i * n + j] = b[j * n + i];
}}
void roots(int n, double *x) {{ for (int i = 0; i < n; i++) x[i] = root(x[i]); }}
void stages(int n, char *a) {{ char *t = malloc(n * n); turn(n, t, a); turn(n, a, t); free(t); }}
"""


def test_a_long_file_has_only_its_kernels_optimized():
    ir = load_text(LONG_FILE)
    assert functions_to_optimize(ir, has_threads=False) == ["find", "words", "turn", "roots", "stages"]
    assert "fill" in functions_to_optimize(ir, has_threads=True)
