"""A load counts as fixed only where the model checks that, and is done early only where that is safe."""

import ctypes

import numpy as np
import pytest

import polyscop as ps
from scop_tests.generating import generated
from scop_tests.scop.models import detection, model


@pytest.mark.parametrize(
    "use",
    [
        "out[i] = after - before;",
        "out[i] = after > before ? 1 : 0;",
        "out[after - before] += 1;",
        "if ((unsigned)after + i == (unsigned)before + i) out[i] = 1;",
    ],
)
def test_two_loads_of_one_address_do_not_cancel(use):
    scop = model(f"""void f(int n, int *restrict out, int *a, const int *p) {{
        for (int i = 0; i < n; i++) {{ int before = *p; a[i] += 1; int after = *p; {use} }} }}""")
    assert "a does not overlap p" in [assumption.description for assumption in scop.assumptions]


def test_two_loads_of_one_pointer_do_not_cancel():
    scop = model("""void f(int n, int *restrict out, char **a, char **p) { for (int i = 0; i < n; i++) {
        char *before = *p; a[i] += 1; if (*p + 3 > before + i) out[i] = 1; } }""")
    assert "a does not overlap p" in [assumption.description for assumption in scop.assumptions]


def test_loads_that_are_checked_anyway_may_cancel():
    scop = model("""struct range { int low, high; }; void f(struct range *r, double *a) {
        for (int t = 0; t < 9; t++) for (int i = r->low; i < r->high; i++) a[i - r->low] += t; }""")
    assert scop.depth == 2 and all(access.exact for s in scop.statements for access in s.accesses)


def test_each_load_of_an_address_brings_its_own_type():
    scop = model("""typedef int any __attribute__((may_alias)); void f(int n, float *a, int *p) {
        for (int i = 0; i < *p; i++) { a[i] = 0; a[i + *(any *)p] = 1; } }""")
    assert [array.source_name for array in scop.alias_groups[0].read_only] == ["p"]


def test_a_pointer_is_not_followed_before_the_code_has_set_it():
    source = """void f(int n, int **table, int **same, int *count, double *a) {
        for (int i = 0; i < n; i++) table[i] = count;
        for (int i = 0; i < **same; i++) a[i] += 1; }"""
    assert [len(scop.loops) for scop in detection(source).scops] == [1, 1]
    table = np.zeros(3, ctypes.c_size_t)
    count = np.array([2], np.int32)
    generated(source).run(3, (table, 0), (table, 0), count.ctypes.data, np.ones(4))


def test_a_load_is_not_guarded_by_a_value_that_the_code_has_yet_to_set():
    code = generated("""void f(int n, int *flags, int *same, int *step, double *a) {
        for (int i = 0; i < n; i++) flags[i] = 0;
        for (int i = 0; i < *same; i++) a[i + *step] += 1; }""")
    flags = np.ones(3, np.int32)
    code.run(3, (flags, 0), (flags, 0), 0, np.ones(4))


def test_integer_matrices_in_structs_stay_one_nest():
    scop = model("""typedef struct { int rows, cols, *data; } M; void f(M *c, M *a, M *b) {
        for (int i = 0; i < a->rows; i++) for (int j = 0; j < b->cols; j++) {
            c->data[i * c->cols + j] = 0;
            for (int k = 0; k < a->cols; k++)
                c->data[i * c->cols + j] += a->data[i * a->cols + k] * b->data[k * b->cols + j];
        } }""")
    assert scop.depth == 3


def test_errno_is_read_after_the_call_that_sets_it():
    source = """#include <errno.h>
        #include <math.h>
        void f(int n, int *failed, double *a) { int *e = &errno;
            for (int i = 0; i < n; i++) { *e = 0; a[i] = log(a[i]); failed[i] = *e; } }"""
    [rejection] = detection(source).rejections.values()
    assert rejection.code == "ordered-access" and "errno" in rejection.message
    failed = np.zeros(40, np.int32)
    ps.parse(source).compile().f(40, failed, np.tile([1.0, -1.0], 20))
    assert list(failed != 0) == [False, True] * 20
