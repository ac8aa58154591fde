import base64
import os
import subprocess
import sys
from xml.etree import ElementTree

import polyscop as ps
from polyscop.cli import main
from polyscop.report import render
from scop_tests.pictures.kernels import BARE_IR, HOSTILE, SOURCE, Page, program


def test_the_page_is_complete_and_self_contained(tmp_path):
    (tmp_path / "<i>.c").write_text(SOURCE)
    assert main(["report", str(tmp_path / "<i>.c"), "-o", str(tmp_path / "out.html")]) == 0
    html = (tmp_path / "out.html").read_text("utf-8")
    page = Page(html)
    for words in (HOSTILE, "<i>.c", "the call to log_value", "MemRef_A", "carries RAW on A", "j_tile"):
        assert words in page.text
    assert not page.all("script") and not page.all("link") and "url(" not in html
    assert [link["href"] for link in page.all("a")] == [f"#{part['id']}" for part in page.all("section")]
    assert len(page.all("img")) == 2 * len(program().scops()) + len(program().functions)
    for image in page.all("img"):
        kind, data = image["src"].split(",")
        assert kind == "data:image/svg+xml;base64" and image["alt"]
        assert ElementTree.fromstring(base64.b64decode(data)).tag.endswith("svg")


def test_bare_ir_gives_the_same_page_whatever_the_hash_seed(tmp_path):
    (tmp_path / "fill.ll").write_text(BARE_IR)
    command = [sys.executable, "-m", "polyscop", "report", tmp_path / "fill.ll", "-o", tmp_path / "out.html"]
    subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": "7"}, check=True)
    html = render(ps.load(tmp_path / "fill.ll"))
    assert (tmp_path / "out.html").read_text("utf-8") == html
    page = Page(html)
    assert "store i64 %i" in page.text and len(page.all("img")) == 3 and not page.all("script")


def test_without_matplotlib_the_page_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    page = Page(render(program(), "shift"))
    assert "Pictures need matplotlib" in page.text and "Chosen schedule" in page.text
    assert not page.all("img")


def test_a_program_without_loops():
    assert "No loops" in render(ps.parse("int one(void) { return 1; }"))


def test_bad_input_leaves_the_output_alone(tmp_path, capsys):
    source, output = tmp_path / "broken.c", tmp_path / "out.html"
    source.write_text("void f( {")
    output.write_text("earlier")
    assert main(["report", str(source), "-o", str(output)]) == 1
    assert main(["report", str(source), "-o", str(source)]) == 1
    assert "must end in .html" in capsys.readouterr().err
    assert (output.read_text(), source.read_text()) == ("earlier", "void f( {")
