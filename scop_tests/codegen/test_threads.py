"""What a loop must not lose when it moves to other threads."""

import os
import subprocess
import sys

import numpy as np
import pytest

import polyscop as ps
from polyscop.ir.debuginfo import location
from polyscop.schedule import Schedule
from scop_tests.generating import OPTIMIZED, generated

THREAD_LOCAL = """
@a = thread_local{model} global [100000 x i64] zeroinitializer
define void @f(i64 %offset) {{
entry:
  %before = getelementptr inbounds i64, ptr @a, i64 %offset
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %p = getelementptr inbounds i64, ptr {base}, i64 %i
  store i64 %i, ptr %p
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, 90000
  br i1 %more, label %loop, label %done
done:
  ret void
}}"""


def _parallel(scop):
    schedule = Schedule(scop)
    return schedule.parallelize(schedule.loops[0])


def test_debug_locations_survive():
    program = ps.parse("""static double twice(double x) {
      return x + x;
    }
    void f(int n, double *a) {
      for (int i = 0; i < n; i++)
        a[i] = twice(a[i]);
    }""")
    [scop] = program.scops()
    body = program.apply(_parallel(scop), threads=2).module.function("f.thread")
    lines = {i.opcode: location(i).line for i in body.instructions() if i.opcode in ("fadd", "store")}
    assert lines == {"fadd": 2, "store": 6}


@pytest.mark.parametrize("function", ["sqrt", "log"])
def test_errno_reaches_the_caller(function):
    source = f"""#include <errno.h>
    #include <math.h>
    int f(int n, double *a) {{
      errno = 77;
      for (int i = 0; i < n; i++) a[i] = {function}(a[i]);
      return errno;
    }}"""
    code = generated(source, _parallel, threads=2, optimize=True)
    assert "@GOMP_parallel" in code.text
    for n in (5, 50_000):
        a = np.ones(n)
        assert code.run(n, a) == OPTIMIZED
        a[-1] = -1
        assert code.run(n, a) == OPTIMIZED


@pytest.mark.parametrize("model", ["", "(initialexec)"])
@pytest.mark.parametrize("base", ["@a", "%before", "getelementptr (i8, ptr @a, i64 8)"])
def test_a_thread_local_array_stays_on_the_calling_thread(base, model):
    program = ps.parse(THREAD_LOCAL.format(base=base, model=model), "ll", canonicalize=False)
    [scop] = program.scops()
    result = program.apply(_parallel(scop), threads=2)
    assert "GOMP" not in str(result) and "thread-local" in result.remarks[0].message


@pytest.mark.parametrize("team", [1, 2, 3])
def test_a_team_smaller_than_asked_does_all_the_work(team):
    script = """if True:
    import numpy as np, polyscop as ps
    program = ps.parse("void f(int n, long *a) { for (int i = 0; i < n; i++) a[i] += i; }", "c")
    schedule = ps.Schedule(program.scops()[0])
    threaded = program.apply(schedule.parallelize(schedule.loops[0]), threads=5)
    assert "@GOMP_parallel" in str(threaded)
    a = np.zeros(100_003, np.int64)
    threaded.compile(optimize=False).f(len(a), a)
    assert (a == np.arange(len(a))).all()"""
    subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "OMP_THREAD_LIMIT": str(team)}, check=True
    )
