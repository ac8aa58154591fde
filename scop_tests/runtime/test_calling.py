import ctypes
import gc
import os
import signal
import threading

import numpy as np
import pytest

import polyscop as ps
from polyscop import native
from polyscop.ir import read_module
from polyscop.runtime import NativeModule, load_openmp, openmp
from polyscop.support.diagnostics import ArgumentError, CompileError
from scop_tests.support import c_to_ir

SOURCE = """
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
typedef float real;
struct pair { long a, b; };
void axpy(int n, double alpha, double *x, double *y) { for (int i = 0; i < n; i++) y[i] += alpha * x[i]; }
real corner(const real a[][3]) { return a[1][2]; }
unsigned next(unsigned x) { return x + 1; }
int8_t negate(int8_t x, bool really) { return really ? -x : x; }
size_t length(const char *text) { return strlen(text); }
void clear(long n, uint16_t *a) { memset(a, 0, 2 * n); }
__attribute__((noinline)) static int first(int *a) { return a[0]; }
__attribute__((noinline)) static void set(int *a, int value) { a[0] = value; }
void copy(int *from, int *to) { set(to, first(from)); }
int or_default(const int *value) { return value ? *value : 7; }
double *second(double *a) { return a + 1; }
double previous(double *a) { return a[-1]; }
long by_value(struct pair p) { return p.a; }
long by_pointer(struct pair *p) { return p->b; }
int variadic(int n, ...) { return n; }
void await(volatile int *flags) { flags[0] = 1; while (!flags[1]); }
"""


def compiled(text, extents_of=lambda function: None):
    target = native.Target.host()
    return NativeModule(
        native.optimize(text, target, keep_static=True), target, read_module(text), extents_of
    )


@pytest.fixture(scope="module")
def code():
    return compiled(c_to_ir(SOURCE))


def read_only(array):
    array.flags.writeable = False
    return array


def test_arrays_and_numbers_go_in_by_position_or_name(code):
    y = np.ones(3)
    code.axpy(3, 2, read_only(np.arange(3.0)), y)
    code.axpy(np.int64(2), y=y, x=np.ones(2), alpha=np.float32(0.5))
    assert y.tolist() == [1.5, 3.5, 5]
    assert (
        str(code.axpy.signature)
        == "axpy(n: int32, alpha: float64, x: const float64[:], y: float64[:]) -> None"
    )


def test_results_have_their_c_types(code):
    assert code.corner(np.arange(6, dtype=np.float32).reshape(2, 3)) == 5
    assert code.next(2**32 - 2) == 2**32 - 1
    assert (code.negate(5, True), code.negate(-128, np.False_)) == (-5, -128)
    assert code.length(b"four") == code.length(np.array([*b"four", 0], np.int8)) == 4
    assert (code.or_default(None), code.or_default(np.array([3], np.int32))) == (7, 3)
    assert code.by_pointer(np.array([(1, 2)], "i8,i8")) == 2
    assert code.second(ctypes.c_void_p(4096)) == 4104


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, 1.0, np.ones(3, np.float32)), "x must have dtype float64, not float32"),
        ((3, 1.0, np.ones(3, ">f8")), "x must have dtype"),
        ((3, 1.0, np.ones(6)[::2]), "x must be C-contiguous"),
        ((3, 1.0, np.ones((3, 3)).T), "x must be C-contiguous"),
        ((3, 1.0, np.zeros(25, np.uint8)[1:].view(float)), "x is not aligned"),
        ((3, 1.0, [1.0, 2.0, 3.0]), "x must be a NumPy array, not list"),
        ((3, 1.0, None), "x must be a NumPy array, not NoneType"),
        ((2**31, 1.0, np.ones(3)), "n = 2147483648 is outside the range of int32"),
        ((3.0, 1.0, np.ones(3)), "n must be an integer"),
        ((3, "1", np.ones(3)), "alpha must be a real number"),
        ((3, 1.0), "takes 4 arguments, not 3"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(code, arguments, message):
    y = np.zeros(3)
    with pytest.raises(ArgumentError, match=message):
        code.axpy(*arguments, y=y)
    assert not y.any()


def test_signedness_and_fixed_dimensions_are_checked(code):
    with pytest.raises(ArgumentError, match="range of uint32"):
        code.next(-1)
    with pytest.raises(ArgumentError, match="dtype uint16"):
        code.clear(1, np.ones(1, np.int16))
    with pytest.raises(ArgumentError, match=r"shape \(3, 2\)"):
        code.corner(np.ones((3, 2), np.float32))


def test_writes_are_followed_through_calls(code):
    source, destination = read_only(np.array([4], np.int32)), np.zeros(1, np.int32)
    code.copy(source, destination)
    assert destination[0] == 4
    with pytest.raises(ArgumentError, match="to is read-only"):
        code.copy(destination, source)
    with pytest.raises(ArgumentError, match="a is read-only"):
        code.clear(1, read_only(np.ones(1, np.uint16)))


def test_extents_refuse_arrays_that_are_too_small():
    def extents_of(function):
        first, last = 0, len(function.arguments) - 1
        if function.name == "previous":
            return lambda integers: {first: (-8, 0)}
        return lambda integers: {last: (0, 8 * integers[first])}

    code = compiled(c_to_ir(SOURCE), extents_of)
    code.axpy(-1, 1, np.ones(0), np.ones(0))
    with pytest.raises(ArgumentError, match="y is too small: it has 3 elements, and 4 are accessed"):
        code.axpy(4, 1, np.ones(4), np.ones(8)[:3])
    assert code.previous(np.arange(3.0)[2:]) == 1
    with pytest.raises(ArgumentError, match="index -1"):
        code.previous(np.arange(3.0))


def test_bare_ir_takes_element_types_from_accesses():
    text = "define i32 @f(ptr %a, i32 %k) {\n %x = load i32, ptr %a\n %y = add i32 %x, %k\n ret i32 %y\n}"
    f = compiled(native.read_text(text)).f
    assert f(np.array([5], np.uint32), 2**32 - 1) == f(read_only(np.array([5], np.int32)), k=-1) == 4
    with pytest.raises(ArgumentError, match="dtype int32"):
        f(np.ones(1, np.float32), 0)


def test_what_cannot_be_called_says_so(code):
    for name, message in (("by_value", "struct by value"), ("variadic", "variable number"), ("x", "axpy")):
        with pytest.raises(CompileError, match=message):
            code[name]
    assert not hasattr(code, "absent")


def test_cpp_functions_go_by_their_source_names():
    source = "namespace n { int twice(int x) { return 2 * x; } }\n"
    source += "int f(int) { return 1; } int f(long) { return 2; }"
    code = compiled(c_to_ir(source, "c++"))
    assert (code.twice(4), code["_Z1fl"](0)) == (8, 2)
    with pytest.raises(CompileError, match="overloaded"):
        code["f"]


def test_a_function_outlives_its_module():
    function = compiled(c_to_ir(SOURCE)).next
    gc.collect()
    assert function(1) == 2


def test_the_gil_is_released(code):
    flags = np.zeros(2, np.int32)
    thread = threading.Thread(target=code["await"], args=(flags,), daemon=True)
    thread.start()
    while not flags[0]:
        pass
    flags[1] = 1
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_in_a_forked_child():
    try:
        load_openmp()
    except CompileError:
        pytest.skip("no OpenMP runtime is installed")
    source = """
    void GOMP_parallel(void (*)(void *), void *, unsigned, unsigned);
    static void count(void *total) { __atomic_fetch_add((int *)total, 1, __ATOMIC_SEQ_CST); }
    int team(void) { int total = 0; GOMP_parallel(count, &total, 2, 0); return total; }
    """
    team = compiled(c_to_ir(source)).team
    assert team() == 2
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(team())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert team() == 2


def test_a_missing_openmp_runtime_is_explained(monkeypatch):
    monkeypatch.setattr(openmp.ctypes, "CDLL", lambda name, mode: object())
    with pytest.raises(CompileError, match="install libgomp"):
        load_openmp.__wrapped__()


@pytest.mark.parametrize(
    ("first", "second", "dtypes", "is_refused"),
    [
        ("double", "long", "dl", True),
        ("long", "long long", "lq", True),
        ("int", "unsigned", "iI", False),
        ("float", "unsigned char", "fB", False),
        ("float", "float", "ff", False),
    ],
)
def test_views_of_one_buffer_give_the_result_as_written_or_an_error(first, second, dtypes, is_refused):
    source = f"""__attribute__((noinline)) static void clear({second} *b, int n) {{ while (n--) b[n] = 0; }}
        int f({first} *a, {second} *b, int n) {{ a[0] = 1; clear(b, n); return a[0]; }}"""
    f, memory = ps.parse(source).compile().f, np.ones(4)
    a, b = (memory.view(dtype) for dtype in dtypes)
    half = len(b) // 2
    assert f(a[: len(a) // 2], b[half:], half) == 1
    if not is_refused:
        assert f(a, b, half) == 0
        return
    for view in (b, memoryview(b)):
        with pytest.raises(ps.ArgumentError, match="a and b overlap"):
            f(a, view, half)


def test_arrays_of_two_types_may_overlap_if_they_are_only_read_or_are_one_struct():
    compiled = ps.parse("""struct Pair { int count; float sum; };
        int both(const float *a, const int *b) { return *a + *b; }
        void cut(struct Pair *to, struct Pair *from) { to->count = from->sum; }""").compile()
    memory = np.array([0, 2.5], np.float32)
    assert compiled.both(memory, memory.view(np.int32)) == 0
    compiled.cut(memory, memory)
    assert memory.view(np.int32)[0] == 2
