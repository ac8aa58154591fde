import json
import shutil

import pytest

from benchmarks import chart, table
from benchmarks.__main__ import main
from benchmarks.manifest import read_suite

needs_linker = pytest.mark.skipif(not shutil.which("cc"), reason="zig takes too long over its first link")

SOURCE = """
#include <unistd.h>
const int *find(int n, const int *a) { while (n-- && *a != WANTED) a++; return a; }
int unrepeatable(void) { return getpid(); }
void overflow(double *a) { a[0] /= a[1]; }
"""
MANIFEST = """
source = "k.c"
defines = { WANTED = "7" }
[kernels.find]
sizes = { n = [10, 20, 30, 40] }
arguments = "i32(n), planted(zeros(n, dtype=i32), n - 2, 7)"
returns = "pointer"
reference = { name = "numpy", python = "np.argmax(arguments[1])" }
[kernels.unrepeatable]
arguments = ""
returns = "i32"
[kernels.overflow]
arguments = "zeros(2)"
"""


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "k.c").write_text(SOURCE)
    (tmp_path / "manifest.toml").write_text(MANIFEST)
    return tmp_path


@needs_linker
def test_an_outside_suite_is_timed_checked_and_charted(suite, capsys):
    options = [str(suite), "-k", "find", "-s", "mini", "-p", "reference", "--budget", "0"]
    options += ["--cache", str(suite / "cache"), "--json", str(suite / "out.json")]
    for is_reused in (False, True):
        assert main(options) == 0
        assert ("earlier run" in capsys.readouterr().out) == is_reused
    results = json.loads((suite / "out.json").read_text())["results"]
    assert list(results["find"]) == ["clang", "polyscop", "numpy"]
    assert results["find"]["polyscop"]["exact"]
    assert [label.get_text() for label in chart.draw(results, "").axes[0].get_yticklabels()] == ["find"]


@needs_linker
def test_results_that_differ_or_prove_nothing_fail_the_run(suite, capsys):
    assert main([str(suite), "-k", "un*,overflow", "-p", "clang", "--budget", "0"]) == 1
    errors = capsys.readouterr().err
    assert "unrepeatable: results differ" in errors and "overflow: these inputs give inf" in errors


def test_the_better_polly_is_taken_kernel_by_kernel():
    def kernel(*seconds):
        names = ("clang", "polyscop", "polly", "polly-stripmine")
        cost = {"opt_seconds": 1, "opt_megabytes": 1}
        return {name: {"seconds": value, **cost} for name, value in zip(names, seconds, strict=True)}

    summary = table.summary(
        {"a": kernel(8, 1, 2, 8), "b": kernel(8, 4, 64, 32)}, ["polyscop", "polly", "polly-stripmine"]
    )
    assert "4.00x" in summary.splitlines()[0]
    assert "kernel by kernel: 4.00x on 2" in summary


def test_a_bad_manifest_is_explained(suite):
    (suite / "manifest.toml").write_text('[kernels.k]\narguments = ""\nsauce = "k.c"')
    with pytest.raises(SystemExit, match="sauce"):
        read_suite(suite, "mini")
