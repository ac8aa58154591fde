"""The Python examples of each page run, in order, as a reader would type them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), flags=re.M | re.S))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [name for name, code in PAGES.items() if code])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (tmp_path / "example.py").write_text(PAGES[page], "utf-8")
    run = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_readme_shows_what_its_first_example_prints(capsys):
    text = (ROOT / "README.md").read_text("utf-8")
    code, shown = (
        re.search(rf"^```{kind}\n(.*?)^```", text, flags=re.M | re.S)[1] for kind in ("python", "text")
    )
    exec(code, {})
    assert capsys.readouterr().out == shown and max(map(len, shown.splitlines())) <= 90
