"""A call of the math library gives that library's value, and sets `errno`."""

import ctypes
import errno
import re

import numpy as np
import pytest

import polyscop as ps
from polyscop import native

LIBRARY = ctypes.CDLL(None)


def library_values(name, *columns):
    type = ctypes.c_float if name.endswith("f") and name != "erf" else ctypes.c_double
    function = ctypes.CFUNCTYPE(type, *[type] * len(columns))((name, LIBRARY))
    return [function(*row) for row in zip(*columns, strict=True)]


def calls(program, name):
    return len(re.findall(rf"call .*@{name}\(", program.text))


@pytest.mark.parametrize("name", ["log10f", "sinhf", "coshf", "tanhf", "erff", "asinf", "atanf", "exp2"])
def test_arguments_that_unrolling_makes_constant(name):
    source = f"""#include <math.h>
        void f(double *out) {{
          #pragma unroll
          for (int k = 0; k < 200; k++) out[k] = {name}((k + 1) / 256.0f + 0x1p-12f);
        }}"""
    program, out = ps.parse(source), np.zeros(200)
    program.compile().f(out)
    assert out.tolist() == library_values(name, np.arange(1, 201) / 256 + 2**-12)
    assert calls(program.optimize(), name) == 0  # The library was asked while compiling.


def test_an_exponent_that_unrolling_makes_constant():
    source = """#include <math.h>
        void f(double x, double *out) { for (int k = 0; k < 4; k++) out[k] = pow(x, k - 1); }
        double square(double x) { return pow(x, 2); }
        double scale(int i) { return pow(2, i); }"""
    program = ps.parse(source).optimize()
    assert (calls(program, "pow"), calls(program, "ldexp")) == (4, 1)


def test_nested_calls_on_constants_leave_the_loop():
    source = """#include <math.h>
        void f(int n, float *a) { float s = 3; for (int i = 0; i < n; i++) a[i] *= expf(logf(s + 1) / s); }"""
    program = ps.parse(source).optimize()
    assert calls(program, "expf") == calls(program, "logf") == 0


@pytest.mark.parametrize(("type", "suffix"), [("double", "f64"), ("<2 x double>", "v2f64")])
def test_sine_and_cosine_stay_apart(type, suffix):
    text = f"""define void @f(ptr %p, ptr %s, ptr %c) {{
          %x = load {type}, ptr %p, align 8
          %sine = call {type} @llvm.sin.{suffix}({type} %x)
          %cosine = call {type} @llvm.cos.{suffix}({type} %x)
          store {type} %sine, ptr %s, align 8
          store {type} %cosine, ptr %c, align 8
          ret void
        }}"""
    program, lanes = ps.parse(text, "ll"), 1 + ("x" in type)
    for version in (program, program.optimize()):
        assert "sincos" not in native.emit_assembly(version.text, native.Target.host())
    x, (s, c) = np.array([0.3, 7.1])[:lanes], np.zeros((2, lanes))
    program.compile().f(x, s, c)
    assert (s.tolist(), c.tolist()) == (library_values("sin", x), library_values("cos", x))


def test_a_program_may_have_its_own_function_of_that_name():
    source = "float sinhf(float x) { return x + 1; } float f(void) { float x = 1; return sinhf(x + x); }"
    assert ps.parse(source).compile().f() == 3


def test_a_constant_argument_out_of_the_domain_sets_errno():
    source = """#include <errno.h>
        #include <math.h>
        int f(float *out) { errno = 0; for (int k = 0; k < 3; k++) out[k] = acosf(k); return errno; }"""
    assert ps.parse(source).compile().f(np.zeros(3, np.float32)) == errno.EDOM


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "unused", ["(void)log(a[i * n + j]);", "sqrt(a[i * n + j]);", "if (a[i * n + j] < 1) acos(a[i * n + j]);"]
)
def test_a_call_whose_value_is_unused_sets_errno(unused, threads):
    source = f"""#include <errno.h>
        #include <math.h>
        int f(int n, double *c, const double *a) {{
          errno = 0;
          for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) {{
              {unused}
              for (int k = 0; k < n; k++) c[i * n + j] += a[i * n + k] * a[k * n + j];
            }}
          return errno;
        }}"""
    program = ps.parse(source).run_passes("polyhedral", cpu="native", threads=threads)
    assert any(remark.applied for remark in program.remarks)
    f, a = program.compile(optimize=False).f, np.ones((150, 150))
    assert f(150, np.zeros_like(a), a) == f(0, a, a) == 0
    a[149, 77] = -2
    assert f(150, np.zeros_like(a), a) == errno.EDOM


ORDERS = {
    "interchanged": lambda schedule: schedule.interchange("i", "j"),
    "in vectors": lambda schedule: schedule.interchange("i", "j").vectorize("i", 4),
    "on threads": lambda schedule: schedule.interchange("i", "j").parallelize("j"),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "statement",
    ["c[i][j] = log(a[i][j]);", "c[i][j] = sqrt(a[i][j]) + exp(1e3 - 1e3 * fabs(a[i][j]));"],
    ids=["one call", "two calls"],
)
def test_errno_is_left_by_the_call_that_fails_last_in_the_source(statement, order):
    program = ps.parse(f"""#include <errno.h>
        #include <math.h>
        int f(int n, double c[n][n], double a[n][n]) {{
          errno = 77;
          for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {statement}
          return errno;
        }}""")
    schedule = ORDERS[order](ps.Schedule(program.scops()[0]))
    f = program.compile(schedule, threads=1 + schedule.is_parallel).f
    rng, n = np.random.default_rng(0), 150
    assert f(n, np.zeros((n, n)), np.ones((n, n))) == f(0, np.zeros(1), np.ones(1)) == 77
    for _ in range(40):
        a = np.ones((n, n))
        a[rng.integers(n - 6, n, 6), rng.integers(0, n, 6) // 40 * 40] = rng.choice([0, -1], 6)
        last = a[a < 1][-1]
        assert f(n, np.zeros((n, n)), a) == (errno.EDOM if last else errno.ERANGE)


def test_errno_follows_the_source_across_fused_loops_and_branches():
    program = ps.parse("""#include <errno.h>
        #include <math.h>
        int f(int n, double *restrict c, double *restrict d, const double *a) {
          errno = 0;
          for (int i = 0; i < n; i++) if (a[i] != 1) c[i] = acos(a[i]);
          for (int j = 0; j < n; j++) d[j] = exp(-a[j] * 1e3 + 1e3);
          return errno;
        }""")
    f = program.compile(ps.Schedule(program.scops()[0]).fuse("i", "j")).f
    for a, expected in (([0, 1, -2], errno.ERANGE), ([0, 1, 1.1], errno.ERANGE), ([1, 1.1, 1], errno.EDOM)):
        assert f(3, np.zeros(3), np.zeros(3), np.array(a, float)) == expected
