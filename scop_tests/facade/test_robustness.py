"""Mistakes, interruptions, threads and other processes."""

import multiprocessing
import pickle
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest

import polyscop as ps
from polyscop.analysis.scev import evolution
from polyscop.ir import body_reader
from polyscop.polyhedra.budget import budget

PRODUCT = """
    void product(int n, double *c, const double *a, const double *b) {
      for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
          for (int k = 0; k < n; k++)
            c[i * n + j] += a[i * n + k] * b[k * n + j];
    }
"""


@pytest.fixture(scope="module")
def text():
    return ps.parse(PRODUCT).text


@pytest.mark.parametrize(
    ("owner", "name", "count"),
    [(body_reader, "_read_instruction", 20), (evolution.ScalarEvolution, "_on_back_edge", 2)],
)
def test_a_program_is_whole_after_ctrl_c(text, monkeypatch, owner, name, count):
    program, original, calls = ps.Program(text), getattr(owner, name), iter(range(1, 10_000))

    def interrupted(*arguments):
        if next(calls) == count:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, name, interrupted)
    with pytest.raises(KeyboardInterrupt):
        program.scops()
    assert list(map(str, program.scops())) == list(map(str, ps.Program(text).scops()))
    assert all(user.parent for argument in program.module.functions[0].arguments for user in argument.users)


def test_threads_may_share_a_program():
    text = ps.parse("".join(PRODUCT.replace("product", f"f{k}") for k in range(60))).text
    for _ in range(3):
        program, barrier = ps.Program(text), threading.Barrier(4)

        def analyse(_, program=program, barrier=barrier):
            barrier.wait()
            [scop] = program.scops("f59")
            return program.module, scop, scop.dependences()

        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(analyse, range(4)))) == 1


def test_a_copy_of_a_program_takes_its_schedules(text):
    program = ps.Program(text)
    schedule = ps.Schedule(deepcopy(program.scops()[0])).tile(i=4, j=4)
    assert "polyscop.optimized" in str(deepcopy(program).apply(schedule))


def test_a_fork_during_an_analysis_can_analyse(text):
    entered = threading.Event()

    def analyse():
        with budget(1000, "waiting"):
            entered.set()
            time.sleep(0.3)

    threading.Thread(target=analyse).start()
    entered.wait()
    child = multiprocessing.get_context("fork").Process(target=ps.Program(text).scops, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_used_program_pickles_and_its_models_say_why_not(text):
    program = ps.Program(text)
    [scop] = program.scops()
    copy = pickle.loads(pickle.dumps(program.optimize()))
    a, c = np.ones((3, 3)), np.zeros((3, 3))
    copy.compile(optimize=False).product(3, c, a, a)
    assert (c == 3).all() and str(pickle.loads(pickle.dumps(program)).scops()[0]) == str(scop)
    with pytest.raises(ps.ArgumentError, match="to_json"):
        pickle.dumps(scop)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda _: ps.load(None),
        lambda _: ps.parse(b"int x;"),
        lambda _: ps.parse("int x;", None),
        lambda _: ps.parse("int x;", includes=None),
        lambda _: ps.parse("int x;", defines=["N=3"]),
        lambda _: ps.parse("int x;", defines={"": 1}),
        lambda _: ps.survey([3]),
        lambda _: ps.survey("k.c", executor=4),
        lambda _: ps.survey("k.c", timeout=None),
        lambda program: program.run_passes(["gvn"]),
        lambda program: program.scops(granularity=["bb"]),
        lambda program: program.compile(cpu=["haswell"]),
        lambda program: program.save(None),
        lambda program: ps.Schedule.from_jscop(program, {}),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(text, mistake):
    with pytest.raises(ps.ArgumentError, match=r"must be|needs"):
        mistake(ps.Program(text))


def test_more_threads_than_a_runtime_can_start_are_refused(text):
    with pytest.raises(ps.PolyscopError, match="from 1 to 1024"):
        ps.Program(text).compile(threads=1_000_000)


def test_types_that_are_too_deep_are_refused_every_time():
    types = "".join(f"%s{k + 1} = type {{ %s{k} }}\n" for k in range(2000))
    code = "define void @f(ptr %p) {\n %v = load %s2000, ptr %p\n ret void\n}"
    program = ps.parse(f"%s0 = type {{ i32 }}\n{types}{code}", "ll", canonicalize=False)
    for _ in range(2):
        with pytest.raises(ps.InputError, match="nested too deeply"):
            program.scops()


def test_another_calling_convention_is_refused():
    code = ps.parse("define win64cc i32 @f(i32 %x) {\n ret i32 %x\n}", "ll").compile()
    with pytest.raises(ps.CompileError, match="win64cc"):
        code.f(3)


@pytest.mark.parametrize("triple", ["x86_64-pc-windows-msvc", "x86_64-unknown-linux-gnux32"])
def test_ir_for_another_abi_is_not_relabelled(triple):
    program = ps.parse(f'target triple = "{triple}"\ndefine void @f() {{\n ret void\n}}', "ll")
    assert triple in program.optimize().text
    with pytest.raises(ps.CompileError, match="can be analysed, but not compiled"):
        program.compile()


def test_nested_unrolling_is_capped(text):
    program = ps.Program(text)
    schedule = ps.Schedule(*program.scops()).unroll("i", 64).unroll("j", 64).unroll("k", 64)
    applied = program.apply(schedule)
    assert applied.text.count("llvm.loop.unroll.count") == 1
    assert "256 copies" in applied.remarks[0].message


def test_a_fraction_in_a_schedule_is_refused(text):
    [scop] = ps.Program(text).scops()
    with pytest.raises(ps.IllegalSchedule, match="would never run"):
        ps.Schedule(scop, f"{{ {scop.statements[0].name}[i, j, k] -> [i/2, j, k] }}")


def test_ir_with_narrow_pointers_keeps_its_loops(text):
    narrow = re.sub(
        r"target datalayout = .*\n.*", 'target datalayout = "e-p:32:32"\ntarget triple = "i386-linux"', text
    )
    program = ps.parse(narrow, "ll", canonicalize=False)
    [remark] = program.apply(ps.Schedule(*program.scops())).remarks
    assert not remark.applied and "64-bit addresses" in remark.message


def test_a_comparison_with_many_divisions_is_not_modelled_exactly():
    def is_exact(divisors):
        total = " + ".join(f"(i + {d} * j) / {d + 1}u" for d in divisors)
        loops = "for (unsigned i = 0; i < 99; i++) for (unsigned j = 0; j < 99; j++)"
        scops = ps.parse(f"void f(int *a) {{ {loops} if ({total} < 50) a[j] = i; }}").scops()
        return any(len(scop.loops) == 2 and scop.dependences().exact for scop in scops)

    assert is_exact([2, 4]) and not is_exact([2, 4, 6, 10, 12, 16])
