"""Overlapping arguments, poison, and the loops that must be left alone."""

import re

import numpy as np
import pytest

import polyscop as ps
from polyscop import native
from polyscop.frontend import load_text
from scop_tests.cpus import AVX2, AVX512, NEON, SSE2, each_cpu
from scop_tests.passes.exits.harness import Kernel, placed, source_of, transformed
from scop_tests.support import c_to_ir

FOR = "for (; i < n; i++)"


@pytest.mark.parametrize(
    ("type", "body"),
    [
        ("int", f"{FOR} {{ out[i] = a[i] - 1; if (!a[i]) break; }} return i;"),
        ("int", f"{FOR} {{ if (!a[i]) break; out[i] = a[i] - 1; b[i] = i; }} return i;"),
        ("short", "for (i = n - 1; i >= 0; i--) { if (!a[i]) break; out[i] = a[i] - 1; } return i;"),
        ("int", f"{FOR} {{ if (!a[i]) break; out[n - 1 - i] = a[i] - 1; }} return i;"),
        ("int", f"{FOR} {{ if (a[i] == b[99]) break; out[i] = a[i] - 1; }} return i;"),
        ("short", f"T p = 0; {FOR} {{ T c = a[i]; if (!c) break; out[i] = c + p; p = c; }} return i + p;"),
    ],
)
def test_overlapping_arguments(type, body):
    kernel = Kernel.of(body, type)
    assert "overlap checks" in kernel.remarks[0].message
    values = np.random.default_rng(0).integers(5, 60, 2000)
    values[[699, 799]] = 60
    for distance in [*range(-70, 70), -300, 300]:
        memory = placed(0, type, values + np.arange(2000) % 2 * 100)
        kernel.check(memory[600:], memory[700 + distance % 3 * 300 :], memory[600 + distance :], 290, 0)


def test_restrict_needs_no_checks():
    source = "void f(int *restrict d, int *s, int n) { for (int i = 0; i < n && s[i]; i++) d[i] = s[i]; }"
    _, [remark] = transformed(c_to_ir(source))
    assert remark.applied and "overlap" not in remark.message


def test_lanes_after_the_exit_may_be_poison():
    kernel = Kernel.of(f"{FOR} if (1u << a[i] > 100) break; return i;")
    assert "freeze <" in kernel.text
    for position in range(150):
        a = placed(0, "int", np.append(np.zeros(position), [9, *[77] * 100]))
        assert kernel.check(a, None, None, len(a), 0) == position


def test_a_bound_within_or_just_after_the_lead_in():
    kernel = Kernel.of(f"long s = 0; {FOR} {{ if (!a[i]) break; out[i] = 2; s += a[i]; }} return s;")
    for length in range(100):
        a, out = (placed(number, "int", np.ones(length)) for number in range(2))
        assert kernel.check(a, None, out, length, 0) == length


def test_an_empty_loop_reads_nothing():
    kernel = Kernel.of(f"{FOR} if (a[i] == *b) break; return i;")
    assert [kernel.check(None, None, None, n, 0) for n in (0, -5)] == [0, 0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"{FOR} if (((volatile T *)a)[i]) break;", "is volatile or atomic"),
        (f"{FOR} if (__atomic_load_n(a + i, __ATOMIC_RELAXED)) break;", "is volatile or atomic"),
        (f"{FOR} if (!a[i] || x / a[i] > 3) break;", "may trap"),
        (f"void g(void); {FOR} {{ if (!a[i]) break; g(); }}", "call to g at <source>:2"),
        (f"{FOR} if (b[a[i]]) break;", "constant step"),
        (f"{FOR} {{ if (!a[i]) break; out[a[i]]++; }}", "constant step"),
        (f"{FOR} {{ if (!a[i]) break; a[i + 1] = a[i] - 1; }}", "of a nearby iteration"),
        (f"int sum = 0; {FOR} if ((sum += a[i]) > x) break;", "an exit depends on `sum`"),
        (f"float sum = 0; {FOR} {{ if (!a[i]) break; sum += a[i]; }} *out = sum;", "`sum` is carried"),
        (f"{FOR} if (i * i > x) break;", "no exit depends on a stream"),
        ("for (; i < 30; i++) if (!a[i]) break;", "too soon"),
        (f"{FOR} if (a[20 * i]) break;", "would not be faster"),
        (f"{FOR} if (a[2000 * i]) break;", "moves by 8000 bytes"),
        (f'_Pragma("clang loop vectorize(disable)") {FOR} if (a[i]) break;', "pragma"),
    ],
)
@each_cpu
def test_reasons(body, reason, target):
    text = c_to_ir(source_of(f"{body} return i;"))
    result, [remark] = transformed(text, target)
    assert not remark.applied and reason in remark.message and remark.location.line == 2
    assert "early." not in result


@pytest.mark.parametrize("attribute", ["optsize", "minsize", "sanitize_address", "sanitize_thread"])
def test_marked_functions(attribute):
    text = c_to_ir(source_of("while (a[i]) i++; return i;"))
    text = native.read_text(text.replace("attributes #0 = {", f"attributes #0 = {{ {attribute}"), "marked.ll")
    result, [remark] = transformed(text)
    assert not remark.applied and "volatile" not in result


def test_a_counted_loop_gets_no_remark():
    assert (
        transformed(c_to_ir(source_of(f"{FOR} {{ if (i >= x) break; out[i] = a[i]; }} return i;")))[1] == []
    )


def test_a_loop_with_a_variable_step_gets_no_remark():
    assert transformed(c_to_ir(source_of("for (; i < n; i += x) out[i] = a[i]; return i;")))[1] == []


def test_the_remainder_of_vector_code_is_left_alone():
    body = f"""typedef T V __attribute__((vector_size(16)));
    for (; i + 4 <= n; i += 4) *(V *)(out + i) = *(V *)(a + i);
    {FOR} if (!a[i]) break; return i;"""
    _, [remark] = transformed(c_to_ir(source_of(body)))
    assert not remark.applied and "remainder" in remark.message


def test_an_object_that_ends_within_the_first_vector():
    fill = "T t[40]; for (int k = 0; k < 40; k++) t[k] = k == n ? 0 : k + 1;"
    kernel = Kernel.of(f"{fill} while (t[i] > x) i++; return i;", "signed char")
    assert [kernel.check(None, None, None, n, 0) for n in range(40)] == list(range(40))


def test_a_carried_value_that_fits_no_lane():
    choice = "if (a[i] == 1) { last = *(V *)&x; out[i] = 1; } else { last = other; out[i] = 2; }"
    start = "typedef char V __attribute__((vector_size(8))); V last = {}, other = *(V *)&n;"
    _, [remark] = transformed(c_to_ir(source_of(f"{start} for (; a[i]; i++) {choice} return last[1];")))
    assert not remark.applied


def test_loops_that_go_on_where_others_ended():
    scans = "".join(f"while (a[i] > {limit}) i++; i++;" for limit in range(6))
    kernel = Kernel.of(f"for (long k = 0; k < n; k++) {{ {scans} }} return i;", optimize=False)
    a = placed(0, "int", np.where(np.arange(1, 2401) % 200, 9, 0))
    assert len(kernel.remarks) == 6 and kernel.check(a, None, None, 2, 0) == len(a)


def test_a_pointer_that_follows_another():
    body = "T *p = a, *q = a + 1; for (; q != a + n && *p <= *q; p = q++); return q - a;"
    a = placed(0, "int", np.append(np.arange(500), 0))
    assert Kernel.of(body).check(a, None, None, len(a), 0) == 500


def test_a_second_run_changes_nothing():
    once, _ = transformed(c_to_ir(source_of("while (a[i] > x) i++; return i;")))
    twice, remarks = transformed(once)
    assert twice == once and not any(remark.applied for remark in remarks)


def test_a_loop_with_several_entries_and_back_edges():
    text = """
    define i64 @f(ptr %a, ptr %b, ptr %out, i64 %n, i64 %x) {
    entry:
      switch i64 %x, label %head [i64 1, label %other  i64 2, label %head  i64 3, label %end]
    other:
      br label %head
    head:
      %i = phi i64 [0, %entry], [0, %entry], [2, %other], [%next, %small], [%next, %large]
      %count = phi i64 [0, %entry], [0, %entry], [7, %other], [%count, %small], [%more, %large]
      %p = getelementptr i32, ptr %a, i64 %i
      %v = load i32, ptr %p
      %next = add i64 %i, 1
      %is_small = icmp slt i32 %v, 10
      br i1 %is_small, label %small, label %large
    small:
      switch i32 %v, label %head [i32 0, label %end  i32 -1, label %end]
    large:
      %more = add i64 %count, 1000
      br label %head
    end:
      %result = phi i64 [-1, %entry], [%count, %small], [%count, %small]
      ret i64 %result
    }
    """
    kernel = Kernel(load_text(text, "ll"))
    for length in range(3, 200, 7):
        a = placed(0, "int", np.append(np.arange(length) % 20 + 1, 0))
        for x in range(4):
            kernel.check(a, None, None, 0, x)


@pytest.mark.parametrize(
    "call",
    [
        "std::find(a, a + n, double(x))",
        "std::find_if(a, a + n, [=](double v) { return v < 0.5 + x; })",
        "std::mismatch(a, a + n, b).first",
    ],
)
def test_library_algorithms(call):
    header = 'extern "C" long f(double *a, double *b, double *, long n, long x)'
    source = f"#include <algorithm>\n{header} {{ return {call} - a; }}"
    kernel = Kernel(c_to_ir(source, "c++"), AVX512)
    for position in (0, 7, 70, 290, 700):
        a, b = (placed(number, "double", np.ones(701)) for number in range(2))
        a[position] = 0
        assert kernel.check(a, b, None, len(a), 0) == position


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (SSE2, r"pcmpeqb\s.*%xmm"),
        (AVX2, r"vpcmpeqb\s.*%ymm"),
        (AVX512, r"vpcmpeqb\s.*%zmm"),
        (NEON, r"cmeq\s.*\.16b"),
    ],
)
def test_the_width_follows_the_target(target, instruction):
    body = f"{FOR} {{ if (!a[i] || a[i] == (T)x) break; if (a[i] > 9) out[i] = a[i]; }} return i;"
    text, [remark] = transformed(c_to_ir(source_of(body, "signed char")), target)
    assert f"{target.vector_bits // 8} lanes" in remark.message
    portable = re.sub(r"^target .*\n", "", text, flags=re.M)
    assert re.search(instruction, native.emit_assembly(native.optimize(portable, target), target))


def test_on_by_default():
    program = ps.parse(source_of(f"{FOR} if (a[i] == x) break; return i;"), "c")
    assert "load volatile <" in str(program.optimize())
    a = np.arange(1000, dtype=np.int32)
    assert program.compile().f(a, a, a, len(a), 777) == 777
