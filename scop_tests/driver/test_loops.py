"""The first look at a file must not turn away a loop that the pipeline would improve."""

from subprocess import check_output

import pytest

from polyscop.driver.loops import functions_to_optimize
from polyscop.frontend import load_text
from polyscop.toolchain.compilers import find_compiler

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
        ("return std::max_element(a, a + n) - a;", True),
        ("return std::mismatch(a, a + n, a + n).first - a;", True),
        ("int t[999]; for (int i = 0; i < n; i++) t[i] = i; for (int i = 0; i < n; i++) a[i] = t[i];", True),
        ("std::rotate(a, a + 1, a + n);", False),
        ("for (int i = 0; i < n; i++) a[i] += i;", False),
        ("for (int i = 0; i < n; i++) use(a[i]);", False),
        ("while (node) node = node->next;", False),
    ],
)
def test_which_loops_are_promising(code, is_promising):
    ir = load_text(f"{PRELUDE}{code} return 0; }}", "c++")
    assert bool(functions_to_optimize(ir, has_threads=False)) == is_promising


TURN = "for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i * n + j] += i;"


def test_a_function_stays_if_a_table_holds_its_labels():
    jump = "static void *to[] = {&&x, &&y}; goto *to[*a]; x: *a = 1; y: ;"
    ir = load_text(f"void f(int n, int *a) {{ {TURN} {jump} }} void g(int n, int *a) {{ {TURN} }}")
    assert functions_to_optimize(ir, has_threads=False) == ["g"]


@pytest.mark.parametrize(("scope", "is_promising"), [("", False), ("named", True)])
def test_a_file_stays_if_it_tests_for_a_type_without_a_name(scope, is_promising):
    source = f"""
    namespace {scope} {{ struct Shape {{ virtual int area() {{ return 1; }} }}; }}
    int f(int n, int *a) {{ {TURN} return (({scope}::Shape *)a)->area(); }}
    """
    flags = ("-flto", "-fwhole-program-vtables")
    command = [*find_compiler("c++").command, *flags, "-O2", "-Xclang", "-disable-llvm-passes", "-S"]
    ir = check_output([*command, "-emit-llvm", "-o", "-", "-x", "c++", "-"], input=source, text=True)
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
int main(int n, char **a) {{ char t[999]; turn(n, t, *a); turn(n, *a, t); }}
"""


def test_a_long_file_has_only_its_kernels_optimized():
    ir = load_text(LONG_FILE)
    assert functions_to_optimize(ir, has_threads=False) == ["find", "words", "turn", "roots", "stages"]
    assert "fill" in functions_to_optimize(ir, has_threads=True)


@pytest.mark.parametrize(
    ("code", "is_kernel"),
    [
        ("for (; r; r = r->next) for (int i = 0; i < n; i++) s[i] += r->key;", False),
        ("for (char *p = s, *e = s + n; p != e; p += 8) for (int i = 0; i < 8; i++) p[i] = i;", True),
        ("do { *--s = n % 10; n /= 10; } while (n > 0);", False),
        ("for (int i = 0; i < n * n; i++) s[i % n * n + i / n] = i;", True),
        ("double x = 0; while (*s > 47 && *s < 58) x = x * 10 + *s++; r->weight = x;", False),
        ("for (int i = 0; i < n; i++) if (r[i].weight > 1) r[i].key++;", True),
        ("for (int i = 0; i < n; i++) for (double z = i; z < 99; z = z * z + 1) s[i]++;", True),
    ],
)
def test_lists_and_digits_are_no_kernels(code, is_kernel):
    record = "struct record { int key; double weight; struct record *next; }; void use(int);"
    ir = load_text(f"{record} void f(int n, char *s, struct record *r) {{ {code} {'use(n);' * 600} }}")
    assert bool(functions_to_optimize(ir, has_threads=False)) == is_kernel
