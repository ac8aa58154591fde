import ctypes
import re

import numpy as np
import pytest

from polyscop import native
from polyscop.ir import Alloca, Call, read_module
from scop_tests.support import c_to_ir, raw_function


def callees(text, name):
    instructions = read_module(text).function(name).instructions()
    return [i.callee_name for i in instructions if isinstance(i, Call) and not i.intrinsic]


def test_unoptimized_ir_becomes_ssa_with_a_split_entry():
    text = native.canonicalize(
        native.read_text("""
        define internal i32 @next(i32 %0) #0 {
          %2 = add i32 %0, 1
          ret i32 %2
        }
        define i32 @f(i32 %0, ptr %1) #0 {
          %3 = alloca i32
          %4 = alloca [9 x i32]
          store i32 0, ptr %3
          br label %5
        5:
          %6 = load i32, ptr %3
          %7 = call i32 @next(i32 %6)
          store i32 %7, ptr %3
          %8 = getelementptr i32, ptr %4, i32 %6
          store i32 %7, ptr %8
          %9 = icmp slt i32 %7, %0
          br i1 %9, label %5, label %10
        10:
          %11 = load i32, ptr %8
          ret i32 %11
        }
        attributes #0 = { noinline optnone }
        """)
    )
    entry = read_module(text).function("f").entry
    assert [type(instruction) for instruction in entry][:-1] == [Alloca]
    assert entry.successors[0].name == "entry.split"
    assert callees(text, "f") == []
    assert raw_function(text, "f", ctypes.c_int)(5, 0) == 5


def test_small_helpers_are_inlined_unless_they_must_not_be():
    text = c_to_ir("""
        static int square(int x) { return x * x; }
        static int dot(int n, int *a) { int s = 0; while (n--) s += square(a[n]); return s; }
        __attribute__((noinline)) static int kept(int x) { return x; }
        __attribute__((weak)) int replaceable(int x) { return x; }
        int factorial(int n) { return n ? n * factorial(n - 1) : 1; }
        void fill(int n, int *a) { while (n--) a[n] = 2; }
        int f(int n, int *a) {
          int s = kept(1) + replaceable(2) + factorial(3);
          fill(n, a);
          for (int i = 0; i < n; i++) s += dot(i, a);
          return s;
        }""")
    assert callees(text, "f") == ["kept", "replaceable", "factorial", "fill"]
    assert "alwaysinline" not in text and "polyscop" not in re.sub(r'"[^"]*/[^"]*"', "", text)
    assert raw_function(text, "f", ctypes.c_int)(3, np.zeros(3, np.int32)) == 9 + 12
    assert raw_function(text, "square", ctypes.c_int)(7) == 49


def test_inlining_does_not_grow_exponentially():
    chain = "".join(f"int f{n + 1}(int x) {{ return f{n}(x) ^ f{n}(x + 1); }}\n" for n in range(40))
    functions = read_module(c_to_ir("int f0(int x) { return x * x; }\n" + chain)).functions
    assert max(len(function.instructions()) for function in functions) < 200


def test_a_vector_subscript_becomes_an_address():
    source = """#include <vector>
    extern "C" void f(std::vector<double> &v) { for (std::size_t i = 0; i < v.size(); i++) v[i] *= 2; }"""
    assert callees(c_to_ir(source, "c++"), "f") == []


def test_nested_loops_keep_their_own_headers_and_stores_their_own_arrays():
    text = c_to_ir("""
        void f(int n, int *a, int *b) {
          int i = 0, j = 0;
          do { do { if (a[j]) a[j] = i; else b[j] = i; } while (++j % 4); } while (++i < n);
        }""")
    headers = [block for block in read_module(text).function("f").blocks if block.name.startswith("do.body")]
    assert [len(header.predecessors) for header in headers] == [2, 2]
    assert not re.search(r"= (phi|select i1 \S+) ptr", text)


@pytest.mark.parametrize("triple", ["riscv64-unknown-elf", "nvptx64-nvidia-cuda", "novel-a-b"])
def test_ir_for_another_target_keeps_its_target(triple):
    text = native.canonicalize(
        native.read_text(f"""target triple = "{triple}"
        define i32 @f(i32 %x) "target-cpu"="exotic" "target-features"="+wings" {{
          %slot = alloca i32
          store i32 %x, ptr %slot
          %y = load i32, ptr %slot
          ret i32 %y
        }}""")
    )
    assert triple in text and '"target-cpu"="exotic"' in text and "alloca" not in text


def test_ir_without_a_layout_is_laid_out_as_on_the_host():
    text = native.read_text("""define i64 @f(ptr %p) {
          %copy = alloca {i32, i64}
          call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr %p, i64 16, i1 false)
          %field = getelementptr {i32, i64}, ptr %copy, i32 0, i32 1
          %x = load i64, ptr %field
          ret i64 %x
        }""")
    assert raw_function(native.canonicalize(text), "f", ctypes.c_int64)(np.array([1, 2])) == 2
