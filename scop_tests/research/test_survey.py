import csv
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import polyscop as ps
from polyscop.cli import main

GOOD = """int puts(const char *);
static void clear(int n, int *a) { for (int i = 0; i < n; i++) a[i] = 0; }
void f(int n, int *a) {
  for (int t = 0; t < n; t++) { clear(n, a); puts("x"); }
  for (int i = 1; i < n; i++) a[i] = a[i - 1] * 3;
  clear(n, a);
}
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "good.c").write_text(GOOD)
    (tmp_path / "broken.c").write_text("void f( {")
    return tmp_path


def assert_finds_each_loop_once(found):
    [broken] = [record for record in found if record.error]
    assert broken.file.endswith("broken.c") and "broken.c:1" in broken.error
    loops = sorted((r.line, r.depth, r.modelled, r.parallel) for r in found if not r.error)
    assert loops == [(2, 1, True, True), (4, 1, False, None), (5, 1, True, False)]


def test_a_folder(project):
    found = ps.survey(project)
    assert_finds_each_loop_once(found)
    [(reason, count)] = found.reasons
    assert count == 1 and f"1  {reason}" in str(found)


def test_a_dask_cluster(project):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as client:
        assert_finds_each_loop_once(ps.survey([project], executor=client.get_executor()))


def test_a_compilation_database_through_the_command_line(tmp_path, capsys):
    (tmp_path / "my include").mkdir()
    (tmp_path / "my include" / "k.h").write_text("typedef int real;")
    (tmp_path / "k.c").write_text('#include "k.h"\nvoid f(real *a) { for (int i = 0; i < N; i++) a[i] = 0; }')
    entry = {"directory": str(tmp_path), "file": "k.c", "command": "cc -I 'my include' -DN=8 -c k.c"}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    assert main(["survey", str(tmp_path / "compile_commands.json"), "-o", str(tmp_path / "out.csv")]) == 0
    [row] = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["line"], row["parallel"]) == ("2", "True")
    assert "1 modelled" in capsys.readouterr().out


def test_a_timeout_or_a_lost_worker_costs_one_record(project):
    assert ["timed out" in record.error for record in ps.survey(project, timeout=0.01)] == [True, True]

    class Flaky(ThreadPoolExecutor):
        def submit(self, task, unit, *rest):
            return super().submit((lambda *_: 1 / 0) if "broken" in unit.path else task, unit, *rest)

    with Flaky() as pool:
        assert sorted(bool(record.error) for record in ps.survey(project, executor=pool)) == [0, 0, 0, 1]


def test_csv_keeps_formulas_as_text(tmp_path):
    (tmp_path / "k.ll").write_text(
        'define void @"=1+1"(ptr %a) {\n br label %l\nl:\n store volatile i8 0, ptr %a\n br label %l\n}'
    )
    [row] = csv.DictReader(ps.survey(tmp_path).to_csv().splitlines())
    assert row["function"] == "'=1+1"


@pytest.mark.parametrize("text", ["", "{}", "[1]", '[{"file": "a.c"}]'])
def test_a_bad_database_is_named(tmp_path, text):
    (tmp_path / "compile_commands.json").write_text(text)
    with pytest.raises(ps.InputError):
        ps.survey(tmp_path / "compile_commands.json")
