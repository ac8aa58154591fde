"""Compiled code means to a linker, a loader and an unwinder what the source says."""

import ctypes
import gc
import re
import subprocess
import sys

import numpy as np

import polyscop as ps
from polyscop import native
from scop_tests.native.linking import ObjectFile, Symbol, elf_only, linked, shared_library

PRODUCT = """void product(int n, double *c, const double *a, const double *b) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
    c[i * n + j] += a[i * n + k] * b[k * n + j];
}
"""
NOISY = """#include <unistd.h>
#define SAY(name, ...) __attribute__((__VA_ARGS__)) static void name(void) { write(1, #name, 1); }
SAY(c, constructor) SAY(b, constructor(2000)) SAY(d, constructor) SAY(a, constructor(300))
SAY(x, destructor) SAY(z, destructor(300)) SAY(w, destructor) SAY(y, destructor(2000))
"""


def object_of(program):
    return ObjectFile(native.emit_object(program.text, native.Target.host()))


def output_of(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@elf_only
def test_constructors_and_destructors_run_by_priority_under_lld(tmp_path):
    library = shared_library(tmp_path, ps.parse(NOISY).optimize())
    script = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1]); os.write(1, b'-')"
    assert output_of(script, library) == "abcd-wxyz"


@elf_only
def test_a_variable_that_two_objects_define_is_constructed_once(tmp_path):
    header = """extern "C" { extern volatile int made; }
        inline int shared = made = made + 1;
        template <int> struct Each { static inline int own = made = made + 10; };
    """
    first = header + 'volatile int made; extern "C" int f() { return shared + Each<0>::own; }'
    first += """extern "C" int __cxa_guard_acquire(long *) { return 1; }  // Only the linker is left to guard.
        extern "C" void __cxa_guard_release(long *) {}"""
    second = header + "static int plain = made = made + 100; int g() { return shared + Each<0>::own; }"
    programs = [ps.parse(source, "c++").optimize() for source in (first, second)]
    assert ctypes.c_int.in_dll(linked(tmp_path, *programs), "made").value == 111
    assert object_of(programs[0]).sections[".init_array"] == (14, 0x203)  # SHT_INIT_ARRAY, in a group.


@elf_only
def test_assembly_has_the_same_constructors():
    assembly = native.emit_assembly(ps.parse(NOISY).text, native.Target.host())
    assert {".init_array.300", ".fini_array"} <= set(re.findall(r"\.section\t([\w.]+)", assembly))
    assert "tors" not in "".join(re.findall(r"\.section\t.*", assembly))


def test_the_jit_runs_destructors_and_exit_handlers_when_code_is_dropped(capfd):
    source = NOISY + "#include <stdlib.h>\nSAY(v, used) int f(void) { return atexit(v); }"
    f = ps.parse(source).compile().f
    assert (f(), capfd.readouterr().out) == (0, "abcd")
    del f
    gc.collect()
    assert capfd.readouterr().out == "vwxyz"


def test_the_jit_runs_destructors_at_exit():
    script = "import os, sys, polyscop; kept = polyscop.parse(sys.argv[1]).compile(); os.write(1, b'-')"
    assert output_of(script, NOISY) == "abcd-wxyz"


@elf_only
def test_symbols_keep_their_binding_visibility_and_section():
    source = """#define A(...) __attribute__((__VA_ARGS__))
        A(weak) int soft(void) { return 1; }
        A(visibility("hidden")) int unseen(void) { return 2; }
        A(visibility("protected")) int bound(void) { return 3; }
        A(weak, alias("bound")) int other(void);
        A(used) static int kept(void) { return 4; }
        static int inlined(void) { return 5; }
        A(weak) extern int optional(void);
        A(used, section("table")) static const int entry = 6;
        _Thread_local int own = 7;
        int all(void) { return soft() + inlined() + kept() + own + (optional ? optional() : 0); }
        A(section(".text.fast"))
    """
    found = object_of(ps.parse(source + PRODUCT).optimize(threads=2))
    expected = {
        "soft": Symbol("function", "weak", "default", ".text"),
        "unseen": Symbol("function", "global", "hidden", ".text"),
        "bound": Symbol("function", "global", "protected", ".text"),
        "other": Symbol("function", "weak", "default", ".text"),
        "kept": Symbol("function", "local", "default", ".text"),
        "inlined": None,
        "optional": Symbol("", "weak", "default", ""),
        "entry": Symbol("object", "local", "default", "table"),
        "own": Symbol("tls", "global", "default", ".tdata"),
        "product": Symbol("function", "global", "default", ".text.fast"),
        "product.thread": Symbol("function", "local", "default", ".text.fast"),
    }
    assert {name: found.symbols.get(name) for name in expected} == expected
    assert found.sections[".note.GNU-stack"] == (1, 0)  # The stack is not executable.


def test_code_that_moves_to_threads_keeps_unwind_tables_and_stack_protection():
    text = re.sub(r"\b(?=uwtable)", "sspreq ", ps.parse(PRODUCT).text)
    program = ps.parse(text, "ll").optimize(threads=2)
    assembly = native.emit_assembly(program.text, native.Target.host())
    bodies = re.findall(r"(?ms)^_?product\.thread[.\d]*:.*?^\.?Lfunc_end", assembly)
    assert bodies and all(".cfi_startproc" in body and "stack_chk_fail" in body for body in bodies)


def test_a_function_marked_optnone_is_neither_changed_nor_left_out():
    source = """
        __attribute__((optnone)) static void wipe(char *p, int n) { for (int i = 0; i < n; i++) p[i] = 0; }
        void use(char *);
        void f(void) { char key[64]; use(key); wipe(key, 64); }"""
    program = ps.parse(source + "__attribute__((optnone)) " + PRODUCT)
    optimized = program.optimize()
    assert re.search(r"call .*@wipe\(", optimized.text)
    assert all(remark.location.function == "f" for remark in optimized.remarks if remark.applied)
    assert "optnone" in optimized.select("product")[0].attributes
    assert {loop.rejection.code for loop in program.explain()} == {"optnone"}
    a, c = np.ones((3, 3)), np.zeros((3, 3))
    program.compile().product(3, c, a, a)
    assert (c == 3).all()


def test_optnone_holds_when_every_function_has_it():
    assert "optnone" in ps.parse("__attribute__((optnone)) " + PRODUCT).select("product")[0].attributes
