"""No message names what the user did not write, or gives advice for another language."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from benchmarks.inputs import make_arguments
from benchmarks.manifest import read_suite
from benchmarks.python import kernels
from polyscop.scop import find_scops

BENCHMARKS = Path(kernels.__file__).parents[1]
WORDS = set("a add call error exit for if in loop memory or read shape size step test the while".split())
COMPILERS_OWN = re.compile(
    r"%\w|\b[a-z]\w*\.(\d|lr\b|sroa|cond|body|addr)|\b__(?!attribute)|polyscop\.|llvm|unnamed"
)
C_ADVICE = re.compile(r"pointer|restrict|--pure|__attribute__|declare|inlin|a\[i\*m")


def messages(program):
    """All that is said about the loops as they are written, but for their dependences."""
    for function in program.select(None):
        if not function.name.startswith(("_ZNSt", "_ZSt")):
            detection = program.detect(function)
            reasons = list(detection.rejections.values())
            for scop in detection.scops:
                reasons += [a.reason for statement in scop.statements for a in statement.accesses if a.reason]
                yield from (assumption.description for assumption in scop.assumptions)
                yield from (loop.name for loop in scop.loops)
                yield from (each.source_name for each in scop.parameters)
                yield from (array.source_name for array in scop.arrays if array.shape)
            yield from (f"{reason.message}; {reason.hint}" for reason in reasons)


def assert_in_the_users_terms(texts, program, source):
    made = set(re.findall(r"[%@]([A-Za-z_]\w*)", program.text)) - set(re.findall(r"\w+", source)) - WORDS
    for text in texts:
        assert not COMPILERS_OWN.search(text), text
        assert not made.intersection(re.findall(r"\w+", text)), text


def test_all_benchmarks_in_c_and_cpp():
    for path in sorted(BENCHMARKS.glob("*/*.c*")):
        program = ps.load(path)
        assert_in_the_users_terms(messages(program), program, path.read_text())


def test_all_benchmarks_in_python():
    for kernel in read_suite(BENCHMARKS / "kernels", "mini"):
        function, given = getattr(kernels, kernel.name), make_arguments(kernel.arguments, kernel.sizes)
        program = ps.jit(function).program(*(int(x) if isinstance(x, np.integer) else x for x in given))
        assert_in_the_users_terms(texts := list(messages(program)), program, inspect.getsource(function))
        assert not C_ADVICE.search("\n".join(texts))


HEAD = """#define FOR(i, a, b) for (int i = a; i < b; i++)
struct grid { int n; double *old, *fresh; };
void f(int n, int m, double *a, double *b, double _Complex *z, struct grid *g) {"""


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("while (a[0] < a[1]) a[0] *= 2;", "loop while"),
        ("FOR(i, 0, n) (m ? a : b)[i] += 1;", "the pointer a or b"),
        ("FOR(i, 0, n) { if (a[i]) break; z[i] /= z[n]; }", "loop i"),
        ("FOR(i, 0, n) { if (a[i]) break; g[i] = g[n]; }", "a copy of memory"),
        ("static int calls; FOR(i, 0, n) a[i] = calls++;", "RAW on calls"),
        ("FOR(i, 0, n) a[i] = a[i] > 0 && b[i] > 0 ? b[i] / a[i] : 0;", "modelled, parallel\n"),
        ("FOR(p, 0, n * m) a[p % m * n + p / m] = b[p];", "loops p / m, p % m that compute a"),
    ],
)
def test_what_explain_says_about_c(body, words):
    program = ps.parse(source := f"{HEAD} {body} }}")
    text = f"{program.explain(cpu='x86-64-v3')}\n"
    assert words in text
    assert_in_the_users_terms([re.sub(r"\[[a-z-]+\]|vectorize-exits", "", text)], program, source)


def test_buffers_that_are_swapped_in_a_struct_keep_their_names():
    swap = "double *p = g->old; g->old = g->fresh; g->fresh = p;"
    program = ps.parse(f"{HEAD} FOR(t, 0, m) {{ FOR(i, 1, n) g->fresh[i] = g->old[i - 1]; {swap} }} }}")
    scops = find_scops(program.run_passes("normalize").select("f")[0]).scops
    names = {array.source_name for scop in scops for array in scop.arrays if array.shape}
    assert "g->fresh" in names and names <= {"g", "g->old", "g->fresh", "p"}


def test_the_loops_of_cpps_library_go_by_the_call_that_the_user_wrote():
    source = """#include <algorithm>
    #include <vector>
    void f(std::vector<int> &v, int n) {
      std::fill(v.begin(), v.end(), n);
      for (int i = 0; i < n; i++) v.at(v[i]) = 1;
    }"""
    program = ps.parse(source, "c++")
    assert [loop.name for loop in program.explain()] == ["fill", "i"]
    texts = list(messages(program))
    assert "the call to at" in "".join(texts)
    assert_in_the_users_terms(texts, program, source)


def checked(a, where):
    for i in range(len(where)):
        if a[i, 0] < 0:
            raise ValueError("negative")
        a[i, 1] += a[i, 0]


def exponentials(a, where):
    for i in range(len(where)):
        a[i] = np.exp(a[i])


def alternate(a, where):
    now, then = a[0], a[1]
    for _ in range(len(where)):
        for j in range(1, len(now)):
            now[j] = then[j - 1]
        now, then = then, now


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (checked, "whether an exception is raised"),
        (exponentials, "NumPy"),
        (alternate, "instead of swapping"),
    ],
)
def test_a_python_user_gets_no_c_advice(function, words):
    program = ps.jit(function).program(np.ones((4, 4)), np.zeros(4, int))
    [rejection] = program.detect(program.select(function.__name__)[0]).rejections.values()
    text = f"{rejection.message}; {rejection.hint}"
    assert words in text
    assert not C_ADVICE.search(text) and not COMPILERS_OWN.search(text)


@pytest.mark.parametrize(
    ("callee", "wanted", "unwanted"),
    [
        ("void h(double *);", "define it in this file", "always_inline"),
        ("__attribute__((noinline)) void h(double *x) { *x = 1; }", "drop its `noinline`", "define it"),
    ],
)
def test_the_hint_for_a_call_is_one_that_has_not_been_followed(callee, wanted, unwanted):
    [loop] = ps.parse(
        f"{callee} {HEAD[HEAD.index('struct') :]} for (int i = 0; i < n; i++) h(a + i); }}"
    ).explain()
    assert wanted in loop.rejection.hint and unwanted not in loop.rejection.hint
