"""Mistakes, interruptions, threads and other processes."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from polyscop.analysis.scev import evolution
from polyscop.cli import main
from polyscop.ir import body_reader
from polyscop.scop.budget import budget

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


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.c").write_text(PRODUCT)
    return tmp_path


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


def test_threads_may_share_a_program(text):
    program, interval = ps.Program(text), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(lambda _: [s.dependences().to_json() for s in program.scops()], range(4))
    finally:
        sys.setswitchinterval(interval)
    assert list(answers) == [[ps.Program(text).scops()[0].dependences().to_json()]] * 4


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


def test_a_sum_moved_into_an_unaligned_element_stays_unaligned():
    program = ps.parse("""
        typedef float four __attribute__((vector_size(16)));
        typedef four loose __attribute__((aligned(4)));
        void sums(int n, float *c, const float *a) {
          for (int j = 0; j < n; j++) {
            four sum = {0};
            for (int k = 0; k < n; k++) sum += ((const loose *)a)[k * n + j];
            ((loose *)c)[j] = sum;
          }
        }
    """)
    assert "reordered to k, j" in str(program.explain())
    n = 600
    a, c = np.ones(4 * n * n + 1, np.float32)[1:], np.zeros(4 * n + 1, np.float32)[1:]
    program.compile().sums(n, c, a)
    assert (c == n).all()


@pytest.mark.parametrize(
    "command",
    [("survey", "k.c", "-o", "k.c"), ("survey", ".", "-o", "k.c"), ("opt", "k.c", "-o", "link.ll")],
)
def test_no_command_replaces_its_source(folder, capsys, command):
    Path("link.ll").symlink_to("k.c")
    assert main(command) == 1
    assert "cannot write" in capsys.readouterr().err and Path("k.c").read_text() == PRODUCT


def test_a_replaced_file_keeps_its_permissions(folder, text):
    Path("k.ll").touch(0o600)
    ps.Program(text).save("k.ll")
    assert Path("k.ll").stat().st_mode & 0o777 == 0o600 and Path("k.ll").read_text() == text


@pytest.mark.skipif(not shutil.which("cc"), reason="this needs an assembler")
def test_assembly_suits_the_system_assembler(folder):
    assert main(["opt", "k.c", "--passes", "gvn", "-o", "k.s"]) == 0
    subprocess.run(["cc", "-c", "k.s"], check=True)
    assert b"product" in Path("k.o").read_bytes()


def polyscop(*arguments, **options):
    environment = {**os.environ, "PYTHONPATH": str(Path(ps.__file__).parents[1]), "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "polyscop", *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, env=environment, **options)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this needs Linux")
def test_trouble_with_standard_output_gives_no_traceback(folder):
    Path("k.c").write_text(PRODUCT.replace("product", "größe"))
    assert "gr\\xf6\\xdfe" in polyscop("scops", "k.c", stdout=subprocess.PIPE).stdout
    with open("/dev/full", "w") as full:
        done = polyscop("scops", "k.c", stdout=full)
    assert (done.returncode, done.stderr) == (1, "polyscop: [Errno 28] No space left on device\n")


def test_a_survey_tells_apart_sources_of_one_name(folder, text):
    for name in "ab":
        moved = text.replace('directory: "', f'directory: "/{name}').replace("<source>", "util.c")
        Path(f"{name}.ll").write_text(moved)
    assert len(ps.survey(["a.ll", "b.ll"])) == 6


def test_a_survey_takes_options_as_load_does(folder):
    Path("inc").mkdir()
    Path("inc/body.h").write_text(f"#if FAST == 1\n{PRODUCT}\n#endif\n")
    Path("k.c").write_text("#include <body.h>\n")
    assert len(ps.survey("k.c", includes="inc", defines={"FAST": True})) == 3
