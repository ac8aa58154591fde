"""The files that commands read and write, standard output among them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import polyscop as ps
from polyscop.cli import main

SOURCE = """void product(int n, double *a) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i] *= a[j];
}"""


@pytest.fixture(scope="module")
def text():
    return ps.parse(SOURCE).text


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.c").write_text(SOURCE)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [("survey", "k.c", "-o", "k.c"), ("survey", ".", "-o", "k.c"), ("opt", "k.c", "-o", "link.ll")],
)
def test_no_command_replaces_its_source(folder, capsys, command):
    Path("link.ll").symlink_to("k.c")
    assert main(command) == 1
    assert "cannot write" in capsys.readouterr().err and Path("k.c").read_text() == SOURCE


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
    Path("k.c").write_text(SOURCE.replace("product", "größe"))
    assert "gr\\xf6\\xdfe" in polyscop("scops", "k.c", stdout=subprocess.PIPE).stdout
    with open("/dev/full", "w") as full:
        done = polyscop("scops", "k.c", stdout=full)
    assert (done.returncode, done.stderr) == (1, "polyscop: [Errno 28] No space left on device\n")


def test_a_survey_tells_apart_sources_of_one_name(folder, text):
    for name in "ab":
        moved = text.replace('directory: "', f'directory: "/{name}').replace("<source>", "util.c")
        Path(f"{name}.ll").write_text(moved)
    assert len(ps.survey(["a.ll", "b.ll"])) == 4


def test_a_survey_takes_options_as_load_does(folder):
    Path("inc").mkdir()
    Path("inc/body.h").write_text(f"#if FAST == 1\n{SOURCE}\n#endif\n")
    Path("k.c").write_text("#include <body.h>\n")
    assert len(ps.survey("k.c", includes="inc", defines={"FAST": True})) == 2
