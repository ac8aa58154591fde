import ctypes
import json
import shutil
import subprocess
import sys
from pathlib import Path

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from polyscop.cli import main

SOURCE = """#include "size.h"
void product(int n, double *c, const double *a, const double *b) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      double sum = START;
      for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
      c[i * n + j] = sum;
    }
}
void log_value(int);
void noisy(int *v) {
  for (int i = 0; i < SIZE; i++) log_value(v[i]);
}
void shift(int n, double a[n][n]) {
  for (int i = 1; i < n; i++)
    for (int j = 0; j < n - 1; j++) a[i][j] = a[i - 1][j + 1];
}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my headers").mkdir()
    Path("my headers/size.h").write_text("#define SIZE 10\n")
    Path("kernels.c").write_text(SOURCE)

    def command(name, *arguments, status=0):
        assert main([name, "kernels.c", "-I", "my headers", "-DSTART=0", *arguments]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return command


def test_scops_and_deps_as_text_and_json(run):
    assert "a[i, k]" in run("scops", "--function", "product")
    assert "MemRef_a[i0, i2]" in run("scops", "--function", "product", "--level", "ir")
    assert (
        json.loads(run("scops", "--format", "json", "--level", "source"))[0]["statements"][0]["name"] == "S1"
    )
    assert len(json.loads(run("scops", "--format", "json"))) == 2
    assert "loop i is sequential" in run("deps", "--function", "shift")
    [dependences] = json.loads(run("deps", "--function", "shift", "--format", "json"))
    assert isl.UnionMap(dependences["raw"]).is_single_valued()
    assert not isl.UnionMap(dependences["raw"]).is_empty()


def test_explain_covers_every_loop(run):
    loops = json.loads(run("explain", "--format", "json"))
    assert [(loop["name"], loop["location"]["line"], loop["parallel"]) for loop in loops] == [
        ("i", 3, True), ("j", 4, True), ("k", 6, False), ("i", 12, None), ("i", 15, False), ("j", 16, True),
    ]  # fmt: skip
    assert any(remark["applied"] for loop in loops[:3] for remark in loop["remarks"])
    text = run("explain", "--function", "noisy")
    assert "kernels.c:12" in text and "log_value" in text and "hint:" in text


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a linker")
def test_object_file_links_and_runs(run):
    run("opt", "-o", "kernels.o")
    Path("log.c").write_text("void log_value(int value) {}")
    subprocess.run(["cc", "-shared", "kernels.o", "log.c", "-o", "kernels.so"], check=True)
    library = ctypes.CDLL(str(Path("kernels.so").resolve()))
    a, b = np.random.default_rng(0).integers(0, 9, (2, 70, 70)).astype(float)
    c = np.empty_like(a)
    library.product(70, *(ctypes.c_void_p(array.ctypes.data) for array in (c, a, b)))
    assert np.array_equal(c, a @ b)


def test_passes_runs_those_and_nothing_else(run):
    Path("in.ll").write_text(
        "define i32 @f(i32 %x) {\n %slot = alloca i32\n call void @g(ptr %slot)\n br label %next\n"
        "next:\n %a = mul i32 %x, 3\n %b = mul i32 3, %x\n %c = udiv i32 %a, 7\n %d = add i32 %c, %b\n"
        " ret i32 %d\n}\ndeclare void @g(ptr)"
    )
    assert main(["opt", "in.ll", "--passes", "gvn", "-o", "out.ll"]) == 0
    text = Path("out.ll").read_text()
    assert text.count(" mul ") == 1 and "br label %next" in text


def test_a_jscop_schedule_is_applied_or_refused(run):
    document = json.loads(run("scops", "--function", "shift", "--format", "jscop"))
    [statement] = document["statements"]

    def schedule(times):
        statement["schedule"] = f"[n] -> {{ {statement['name']}[i, j] -> [{times}] }}"
        Path("s.jscop").write_text(json.dumps(document))
        return "--schedule", "s.jscop", "-o", "out.ll"

    run("opt", *schedule("i + j, i"))
    written = Path("out.ll").read_text()
    assert "polyscop." in written
    assert "line 16" in run("opt", *schedule("j, i"), status=1)
    assert Path("out.ll").read_text() == written


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scops", "--function", "nothing"], "product"),
        (["scops", "--format", "jscop"], "--function"),
        (["deps", "--index", "7"], "no SCoP 7"),
        (["opt", "-o", "out.txt"], ".ll"),
        (["opt", "-o", "missing/out.ll", "--passes", "gvn"], "cannot write"),
        (["opt", "-o", "out.o", "--passes", "licm"], "fold-phis"),
        (["opt", "-o", "out.o", "--threads", "0"], "threads"),
        (["opt", "-o", "out.o", "--cpu", "abacus"], "abacus"),
        (["opt", "-o", "out.o", "--schedule", "absent.jscop"], "absent.jscop"),
    ],
)
def test_bad_options_name_the_remedy(run, arguments, message):
    assert message in run(*arguments, status=1)
    assert not list(Path().glob("out.*"))


def test_import_is_light():
    code = "import sys, polyscop.cli; print({'sympy', 'matplotlib'} & set(sys.modules))"
    root = Path(ps.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "set()"
