"""Only functions with a promising loop are optimized, and how many run at a time changes nothing."""

import os
import sys
import time

import numpy as np
import pytest

import polyscop as ps
from polyscop import native
from polyscop.ir import VOID, Builder, Call, FunctionType, print_module, read_module
from polyscop.ir.patches import Patch
from polyscop.support.processes import ChildFailed, map_in_forks, run_program

LOOPS = """
#include <math.h>
struct node { struct node *next; int key; };
void release(int);
int straight(int *a, int i) { return a[i] + a[i]; }
int list(struct node *p) { int sum = 0; for (; p; p = p->next) sum += p->key; return sum; }
void calls(int n, int *a) { for (int i = 0; i < n; i++) release(a[i]); }
int jumps(int *a, int i) { goto b; a: return a[i]; b: release(i); if (i) goto a; return 0; }
int search(int n, int *a) { for (int i = 0; i < n; i++) if (!a[i]) { release(i); return i; } return -1; }
char *scan(char *s) { while (*s) s++; return s; }
void roots(int n, double *a) { for (int i = 0; i < n; i++) a[i] = pow(a[i], 1.5); }
void inner(int n, int *a) { for (int t = 0; t < n; t++) { release(t); for (int i = 0; i < n; i++) a[i]++; } }
long steps(long n) { long s = 0;
  while (--n) for (long x = n; x > 1; s++) x = x & 1 ? 3 * x + 1 : x / 2; return s; }
"""
KERNELS = """
void columns(int n, double a[n][n]) { for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i][j] += i; }
int find(int n, int *a) { for (int i = 0; i < n; i++) if (a[i] == 7) return i; return -1; }
#define WAVES(name, step) void name(int n, double _Complex a[n][n], double _Complex b[n][n]) { \\
  for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i][j] = a[i][j] * b[i][j] + step; }
WAVES(up, 1)
WAVES(down, -1)
"""


def test_which_functions_are_promising():
    assert native.promising_functions(ps.parse(LOOPS).text) == ["search", "scan", "roots", "inner", "steps"]


def test_other_functions_go_straight_to_llvm():
    program = ps.parse("int f(int *a, int i) { return a[i] + a[i]; }")
    assert program.run_passes("gvn").remarks
    assert not program.optimize().remarks


def test_the_number_of_processes_changes_nothing(monkeypatch):
    program, results = ps.parse(KERNELS), []
    for jobs in ("1", "3"):
        monkeypatch.setenv("POLYSCOP_JOBS", jobs)
        results.append(program.optimize(cpu="x86-64"))
    assert results[0].text == results[1].text
    assert results[0].remarks == results[1].remarks
    changed = {r.location.function for r in results[1].remarks if r.applied and r.stage != "gvn"}
    assert changed == set(program.functions)
    outputs = []
    for module in (results[1].compile(optimize=False), program.compile(optimize=False)):
        real, waves = np.arange(90_000.0), np.arange(180_000.0).view(complex)
        module.columns(300, real)
        module.up(300, waves, waves[::-1].copy())
        module.down(300, waves, waves[::-1].copy())
        outputs.append((real.tobytes(), waves.tobytes(), module.find(500, np.arange(500, 0, -1, np.int32))))
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(("attributes", "helpers"), [(("cold", "cold"), 1), (("cold", "noinline"), 2)])
def test_patches_share_a_helper_only_if_it_is_the_same(attributes, helpers):
    module = read_module(native.read_text("define void @f() { ret void }\ndefine void @g() { ret void }"))
    before, wanted = print_module(module), dict(zip("fg", attributes, strict=True))

    def edit(function):
        helper = module.add_function("helper", FunctionType(VOID, ()), [wanted[function.name]])
        Builder(helper.add_block()).insert(function.entry.terminator.clone(lambda value: value))
        call = Builder.before(function.entry.terminator).insert(Call(helper.signature, helper, []))
        call.metadata["note"] = module.add_metadata(f'!{{!"{function.name} !0"}}')

    patches = [Patch.record(function, edit)[0] for function in module.functions]
    assert print_module(module) == before
    for patch in patches:
        patch.apply(module)
    module = read_module(native.read_text(print_module(module)))
    assert len(module.functions) == 2 + helpers
    for name, attribute in wanted.items():
        call = module.function(name).entry.first
        assert call.callee.attributes == (attribute,)
        assert module.metadata[call.metadata["note"]] == f'!{{!"{name} !0"}}'


def test_forks_share_the_work_and_keep_its_order():
    results = map_in_forks(lambda item: (time.sleep(0.02), item, os.getpid()), range(20), 2)
    assert [item for _, item, _ in results] == list(range(20))
    assert len({process for _, _, process in results}) == 2


@pytest.mark.parametrize(
    ("fail", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(3), ChildFailed)]
)
def test_a_failure_in_a_fork_is_raised(fail, error):
    parent = os.getpid()
    with pytest.raises(error):
        map_in_forks(lambda _: time.sleep(0.02) if os.getpid() == parent else fail(), range(20), 2)


def test_the_command_line_loads_no_numpy_and_the_package_loads_on_demand():
    script = """
import sys, polyscop
assert "islpy" not in sys.modules
import polyscop.cli
assert "numpy" not in sys.modules
import polyscop.survey.records
print(callable(polyscop.survey), callable(polyscop.jit), "parse" in dir(polyscop), hasattr(polyscop, "no"))
"""
    assert run_program([sys.executable, "-c", script]).split() == ["True", "True", "True", "False"]
