"""New code has to live with the rest of the user's program: its names, its functions and its stack."""

import re
import threading

import numpy as np
import pytest

import polyscop as ps
from polyscop import native
from scop_tests.generating import random

PRODUCT = """
void f(int n, int m, double *a, double *b, double *c) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      for (int k = 0; k < n; k++) c[i * n + j] += a[i * n + k] * b[k * n + j];
}"""
SMALL_PRODUCT = """
  for (int i = 0; i < 32; i++)
    for (int j = 0; j < 64; j++)
      for (int k = 0; k < 60; k++) c[i * 64 + j] += a[i * 60 + k] * b[j * 60 + k];"""


def _same_result(program, *sizes, threads=1):
    results = [random(100, 100), random(100, 100)]
    for c, options in zip(results, ({"optimize": False}, {"threads": threads}), strict=True):
        program.compile(**options).f(*sizes, random(100, 100), random(100, 100), c)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(("name", "threads"), [("vector", 1), ("lane", 1), ("worker", 2), ("chunk", 2)])
def test_a_parameter_named_like_a_generated_counter(name, threads):
    program = ps.parse(re.sub(r"\bm\b", name, PRODUCT), "c")
    assert "polyscop.optimized" in str(program.optimize(threads=threads))
    _same_result(program, 100, 97, threads=threads)


def test_stubs_for_openmp_do_not_decide_who_works():
    stubs = "int omp_get_thread_num(void) { return 0; }\nint omp_get_num_threads(void) { return 1; }"
    program = ps.parse(stubs + PRODUCT, "c")
    assert "@GOMP_parallel" in str(program.optimize(threads=3))
    _same_result(program, 100, 97, threads=3)


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("malloc", "char pool[8]; void *malloc(unsigned long size) { return pool; }"),
        ("free", "static int free; int count(void) { return free++; }"),
    ],
)
def test_the_programs_own_allocator_is_not_called(name, own):
    program = ps.parse(own + PRODUCT, "c")
    assert any(f"the C library's {name}" in remark.message for remark in program.optimize().remarks)
    _same_result(program, 100, 97)


def _on_a_small_stack(work):
    before = threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=work)
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()


@pytest.mark.parametrize(
    "body",
    [f"if (n) f(n - 1, a, b, c); {SMALL_PRODUCT}", f"*(volatile double *)c = 1; {SMALL_PRODUCT}" * 10],
    ids=["recursion", "many nests"],
)
def test_buffers_do_not_pile_up_on_the_stack(body):
    program = ps.parse(f"void f(int n, double *a, double *b, double *c) {{ {body} }}", "c")
    assert any(remark.applied and "packed" in remark.message for remark in program.optimize().remarks)
    a, expected, found = random(64, 64), np.zeros(2048), np.zeros(2048)
    program.compile(optimize=False).f(200, a, a, expected)
    optimized = program.compile().f
    _on_a_small_stack(lambda: optimized(200, a, a, found))
    np.testing.assert_array_equal(found, expected)


def test_a_string_that_spells_an_intrinsic_stays_text():
    words = "call @llvm.fmuladd.f64(x)"
    source = f'int f(double *a, int k) {{ a[0] += a[1] * a[2]; return "{words}"[k]; }}'
    compiled = ps.parse(source, "c").compile()
    assert bytes(compiled.f(np.ones(3), k) for k in range(len(words))) == words.encode()


@pytest.mark.skipif(not native.Target.host().has_fma or not native.Target.host().is_x86, reason="runs AVX")
def test_both_sides_of_a_call_pass_a_wide_vector_alike():
    source = """#include <immintrin.h>
    __attribute__((target("avx"), noinline, hot)) __m256 twice(__m256 v) { return v + v; }
    __attribute__((target("avx")))
    float f(float x) { return twice(_mm256_round_ps(_mm256_set1_ps(x), 0))[7]; }"""
    assert ps.parse(source, "c").compile(cpu="x86-64").f(3) == 6


def test_a_sum_moved_into_an_unaligned_element_stays_unaligned():
    program = ps.parse("""
        typedef float four __attribute__((vector_size(16)));
        typedef four loose __attribute__((aligned(4)));
        void sums(int n, float *c, const float *a) {
          for (int j = 0; j < n; j++) {
            four sum = {0};
            for (int k = 0; k < n; k++) sum += ((const loose *)a)[k * n + j];
            ((loose *)c)[j] = sum;
          }
        }
    """)
    assert "reordered to k, j" in str(program.explain())
    n = 600
    a, c = np.ones(4 * n * n + 1, np.float32)[1:], np.zeros(4 * n + 1, np.float32)[1:]
    program.compile().sums(n, c, a)
    assert (c == n).all()
