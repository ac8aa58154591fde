import ctypes
import gc
import math
import mmap
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from polyscop import native
from polyscop.native import Target
from polyscop.support.diagnostics import CompileError
from scop_tests.support import c_to_ir, raw_function

HOST = Target.host()
SCALE = "void f(long n, float *restrict a, float *b) { for (long i = 0; i < n; i++) a[i] += 3 * b[i]; }"
x86_only = pytest.mark.skipif(not HOST.is_x86, reason="names x86 CPUs or instructions")


@x86_only
@pytest.mark.parametrize(
    ("cpu", "bits", "registers", "has_fma", "instruction"),
    [
        ("x86-64", 128, 16, False, "mulps\t%xmm"),
        ("sandybridge", 256, 16, False, "%ymm"),
        ("haswell", 256, 16, True, "vfmadd"),
        ("icelake-server", 512, 32, True, "%zmm"),
    ],
)
def test_code_is_vectorized_at_the_full_width_of_the_named_cpu(cpu, bits, registers, has_fma, instruction):
    target = Target.named(cpu)
    assert (target.vector_bits, target.vector_registers, target.has_fma) == (bits, registers, has_fma)
    text = native.optimize(c_to_ir(SCALE), target)
    assert f"<{bits // 32} x float>" in text
    assert "fmuladd" not in text and ("llvm.fma." in text) == has_fma
    assert instruction in native.emit_assembly(text, target)


@pytest.mark.parametrize("cpu", ["no-such-cpu", "", "help", 'a" "b'])
def test_an_unknown_cpu_is_an_error(cpu):
    with pytest.raises(CompileError, match="unknown CPU"):
        Target.named(cpu)


def test_cache_sizes_are_read_from_the_system(tmp_path, monkeypatch):
    caches = [("Data", 1, "48K"), ("Instruction", 1, "16K"), ("Unified", 2, "2M"), ("Unified", 3, "?")]
    for index, facts in enumerate(caches):
        (folder := tmp_path / f"index{index}").mkdir()
        for name, fact in zip(("type", "level", "size", "coherency_line_size"), (*facts, 128), strict=True):
            (folder / name).write_text(f"{fact}\n")
    monkeypatch.setattr(native.target, "_CACHE_FOLDER", tmp_path)
    found = native.target._with_host_caches(HOST)
    assert (found.l1_bytes, found.l2_bytes, found.cache_line) == (48 << 10, 2 << 20, 128)
    assert found.l3_bytes == HOST.l3_bytes


@x86_only
def test_the_environment_can_name_a_lesser_host(monkeypatch):
    read_again = Target.host.__wrapped__
    assert Target.named("native") == read_again()
    monkeypatch.setenv("POLYSCOP_CPU", "x86-64")
    assert (read_again().vector_bits, read_again().has_fma) == (128, False)
    monkeypatch.setenv("POLYSCOP_CPU", "abacus")
    with pytest.raises(CompileError, match="unknown CPU 'abacus'"):
        read_again()


@x86_only
def test_code_for_a_wider_cpu_is_not_loaded(monkeypatch):
    monkeypatch.setattr(Target, "host", lambda: Target.named("x86-64-v3"))
    with pytest.raises(CompileError, match="does not have"):
        native.Library(c_to_ir(SCALE), Target.named("skylake-avx512"))


def test_a_multiply_add_rounds_alike_whether_or_not_it_is_folded():
    text = c_to_ir("""
        double variable(double x, double c) { return x * x + c; }
        double folded(double c) { double x = 1 + 0x1p-30; return x * x + c; }""")
    x = 1 + 2**-30
    expected = 2**-29 + (2**-60 if HOST.has_fma else 0)
    assert raw_function(text, "variable", ctypes.c_double, optimize=True)(x, -1.0) == expected
    assert raw_function(text, "folded", ctypes.c_double, optimize=True)(-1.0) == expected


def test_the_usual_libraries_are_linked():
    text = c_to_ir("""#include <complex.h>
        #include <math.h>
        double f(long a, long b, double x) {
          double complex z = x + x * I;
          return (long)(((__int128)a << 64) / b >> 64) + cbrt(x) + cimag(z * z);
        }""")
    assert raw_function(text, "f", ctypes.c_double)(12, 4, 8.0) == 3 + math.cbrt(8) + 128


def test_only_functions_that_reach_a_missing_symbol_are_refused():
    source = """int absent(void); extern int absent_data;
        __attribute__((noinline)) static int helper(void) { return absent() + absent_data; }
        int main(void) { return helper(); }
        int kernel(void) { return 42; }"""
    assert raw_function(c_to_ir(source), "kernel", ctypes.c_int)() == 42
    with pytest.raises(CompileError, match=r"main needs .*: absent, absent_data"):
        raw_function(c_to_ir(source), "main")()


def test_cpp_globals_are_constructed_and_destroyed():
    source = """
        struct Global { int *alive = new int(5), *log = nullptr; ~Global() { *log = 9; delete alive; } };
        Global global;
        extern "C" int f(int *log) {
          global.log = log;
          try { throw *global.alive; } catch (int x) { return x; }
        }
    """
    log = np.zeros(1, np.int32)
    f = raw_function(c_to_ir(source, "c++"), "f", ctypes.c_int)
    assert f(log) == 5
    del f
    gc.collect()
    assert log[0] == 9


def test_thread_local_variables_are_refused_only_where_they_are_used():
    text = c_to_ir("_Thread_local int count; int next(void) { return ++count; } int one(void) { return 1; }")
    assert raw_function(text, "one", ctypes.c_int)() == 1
    with pytest.raises(CompileError, match="thread-local"):
        raw_function(text, "next")()


@x86_only
def test_inline_assembly_runs_and_bad_assembly_is_an_error():
    source = 'int f(int x) { __asm__("%s %%0" : "+r"(x)); return x; }'
    assert raw_function(c_to_ir(source % "incl"), "f", ctypes.c_int, optimize=True)(1) == 2
    with pytest.raises(CompileError, match="frobnicate"):
        raw_function(c_to_ir(source % "frobnicate"), "f")


@x86_only
def test_a_function_with_intrinsics_keeps_its_features():
    source = """__attribute__((target("sse4.2")))
        unsigned f(unsigned x) { return __builtin_ia32_crc32si(0, x); }"""
    target = Target.named("x86-64")
    assert "crc32l" in native.emit_assembly(native.optimize(c_to_ir(source), target), target)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('target triple = "riscv64-unknown-elf"', "is for riscv64"),
        ("define i32 @f() {\n %x = call i32 @llvm.amdgcn.workitem.id.x()\n ret i32 %x\n}", "amdgcn"),
    ],
)
def test_foreign_ir_is_not_compiled(text, message):
    with pytest.raises(CompileError, match=message):
        native.emit_object(text, HOST)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a system linker")
def test_an_object_links_into_a_shared_library(tmp_path):
    text = "@g = dso_local global i32 6\ndefine dso_local i32 @f() {\n %x = load i32, ptr @g\n ret i32 %x\n}"
    (tmp_path / "f.o").write_bytes(native.emit_object(text, HOST))
    subprocess.run(["cc", "-shared", "f.o", "-o", "f.so"], cwd=tmp_path, check=True)
    assert ctypes.CDLL(str(tmp_path / "f.so")).f() == 6


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's memory statistics")
def test_dropped_libraries_give_their_memory_back():
    text = c_to_ir("char big[1 << 22]; void f(void) { __builtin_memset(big, 1, sizeof big); }")

    def resident_after(compiles):
        for _ in range(compiles):
            raw_function(text, "f")()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    before = resident_after(3)
    assert resident_after(40) - before < 20 << 20


def test_foreign_ir_is_optimized_for_its_own_target():
    text = 'target triple = "riscv64-unknown-elf"\ndefine i32 @f() {\n %x = add i32 1, 2\n ret i32 %x\n}'
    optimized = native.optimize(text, HOST)
    assert "riscv64" in optimized and "ret i32 3" in optimized


def test_a_warning_that_mentions_an_error_is_not_one():
    text = c_to_ir("""#line 1 "error.c"
        void f(int n, void (*g)(void)) {
          #pragma clang loop vectorize(enable)
          while (n--) g();
        }""")
    assert "@f(" in native.optimize(text, HOST)


@pytest.mark.skipif("-xop" not in HOST.features or not HOST.has_fma, reason="this needs a CPU without XOP")
def test_code_for_another_vendor_uses_only_what_this_cpu_has():
    source = """
        void turn(int n, unsigned *a, double *x) {
          for (int i = 0; i < n; i++) { a[i] = a[i] << 3 | a[i] >> 29; x[i] = x[i] * x[i] + 1; }
        }
    """
    a, x = np.full(64, 1 << 31, np.uint32), np.full(64, 2.0)
    program = ps.parse(source)
    assert "vprot" in native.emit_assembly(program.optimize(cpu="bdver2").text, Target.named("bdver2"))
    program.compile(cpu="bdver2").turn(64, a, x)
    assert set(a) == {4} and set(x) == {5}
