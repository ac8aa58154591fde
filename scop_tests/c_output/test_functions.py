"""`ps.c_function`: one schedule as a complete C function."""

import shutil

import numpy as np
import pytest

import polyscop as ps
from scop_tests.c_output.building import Built, assert_same, random
from scop_tests.fuzz import differential


def check(source, steps, *calls, language="c"):
    """The function must do what the source does, and its new loops must run. Returns its text."""
    program = ps.parse(source, language)
    text = ps.c_function(steps(ps.Schedule(program.scops()[0])))
    built, plain = Built(text), program.compile(optimize=False)
    for arguments in calls:
        assert_same(built.module.f, plain.f, *arguments)
    assert built.new_runs > 0
    return text


@pytest.mark.parametrize(
    "type, dtype, statement",
    [
        (
            "float",
            np.float32,
            "b[j] = a[i * n + j] < b[j] ? -a[i * n + j] * 1.1f : (float)(b[j] / 3.0 + i - j)",
        ),
        ("double", np.float64, "if (a[i * n + j] > 0.5) b[j] += __builtin_sqrt(a[j * n + i])"),
        ("double", np.float64, "b[j] = !(a[i * n + j] >= b[j]) + __builtin_fabs(b[j] - 0.5) * (j & 1)"),
        ("unsigned char", np.uint8, "b[j] = (b[j] * 77 + a[i * n + j]) >> 1 ^ (a[i] > b[j] && j > 2)"),
        ("short", np.int16, "b[j] += a[2 * j] / 3 - a[i * n + j] % (b[j] | 1)"),
        (
            "long long",
            np.int64,
            "b[j] = ((unsigned long long)b[j] << 40) / 7u + (a[i * n + j] < 99 ? i : -j)",
        ),
    ],
)
def test_vectors_keep_the_bits(type, dtype, statement):
    source = f"""void f(int n, const {type} *a, {type} *b) {{
      for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) {statement};
    }}"""
    calls = [(n, random(n * n + n, dtype=dtype), random(n, dtype=dtype)) for n in (0, 3, 21)]
    check(source, lambda schedule: schedule.vectorize("j", 4, 2), *calls)


def test_code_around_the_scop_and_branches_within_it():
    source = """double f(unsigned long n, double *a, const int *keys) {
      double total = a[0] + 1, odd = 2;
      if (n == 5) return -1;
      for (unsigned long j = 0; j < n; j++)
        for (unsigned long i = 0; i < n; i++) {
          switch (keys[i] & 3) {
            case 0: a[i * n + j] += 1;
            case 1: { double t = total; total = odd; odd = t; } break;
            default: if (a[i * n + j] > 0.3 && keys[j] > 50) continue; total *= 0.9;
          }
          odd += 0.25;
        }
      a[0] = odd;
      return total;
    }"""
    calls = [(n, random(n * n + 1), random(n, dtype=np.int32)) for n in (0, 5, 9)]
    check(source, lambda schedule: schedule.strip_mine("i", 4), *calls)


def test_rows_of_a_table_are_tested_for_overlap():
    source = """void f(int n, double *a, const int *order) {
      double *rows[64];
      for (int r = 0; r < n; r++) rows[r] = a + order[r] * n;
      for (int j = 0; j < n; j++) for (int i = 1; i < n; i++) rows[i][j] += rows[i - 1][j];
    }"""
    program = ps.parse(source)
    built = Built(ps.c_function(ps.Schedule(program.scops()[-1]).interchange("j", "i")))
    for order in ([3, 0, 2, 1], [3, 0, 3, 1]):
        assert_same(
            built.module.f, program.compile(optimize=False).f, 4, random(16), np.array(order, np.int32)
        )
    assert built.new_runs == 1


def test_a_python_kernel_gives_its_loops():
    @ps.jit
    def smooth(a, b):
        for j in range(a.shape[1]):
            for i in range(1, a.shape[0]):
                a[i, j] = a[i - 1, j] * 0.3 + a[i, j] * b

    a, expected = random(9, 7), random(9, 7)
    [scop] = smooth.program(a, 0.7).scops()
    built = Built(ps.c_function(ps.Schedule(scop).interchange("j", "i"), "smooth"))
    built.module.smooth(a, 9, 7, 0.7)
    smooth.py_func(expected, 0.7)
    assert built.new_runs == 1 and (a == expected).all()


def test_where_c_cannot_say_the_rest_only_the_scop_is_written():
    source = """void report(double); double weights[8];
    void f(int n, double *a) {
      double last = 0;
      for (int j = 0; j < n; j++) for (int i = 0; i < 8; i++) {
        if (n > 99) throw n;
        last = a[i * n + j] += weights[i];
      }
      report(last);
    }"""
    [scop] = ps.parse(source, "c++").scops()
    loops = Built(ps.c_function(ps.Schedule(scop).strip_mine("i", 3))).module.f_loops
    a, weights, last = np.zeros((8, 100)), random(8), np.zeros(1)
    assert loops(100, a, weights, last) == 1
    assert loops(3, a, weights, last) == 0 and last == weights[7] and (a.flat[:24] == weights.repeat(3)).all()


def test_a_function_with_an_array_of_variable_length_gives_its_loops():
    [scop] = ps.parse("""void f(int n, double *a) { double b[n];
        for (int i = 0; i < n; i++) b[i] = a[i];
        for (int i = 0; i < n; i++) a[i] = b[n - 1 - i]; }""").scops()
    assert "f_loops(" in ps.c_function(ps.Schedule(scop))


def test_the_listing_cannot_be_taken_for_c():
    [scop] = ps.parse("void f(int n, double *a) { for (int i = 0; i < n; i++) a[i] = 0; }").scops()
    with pytest.raises(ps.InputError, match="c_function"):
        ps.parse(f"void f(int n, double *a) {{\n{ps.Schedule(scop)}\n}}")
    with pytest.raises(ps.ArgumentError, match="name of a C function"):
        ps.c_function(ps.Schedule(scop), "two words")


@pytest.mark.skipif(not shutil.which("gcc"), reason="the sanitizers come with gcc")
def test_the_fuzzer_runs_c_under_sanitizers():
    outcomes = (differential.check_c(seed, ["gcc"]) for seed in range(1, 20, 2))
    outcome = next(outcome for outcome in outcomes if outcome.stages)
    assert not outcome.failure and "new loops ran" in outcome.stages
