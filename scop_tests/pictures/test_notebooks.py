"""Each notebook runs in a real kernel, and shows what its stored outputs show."""

import json
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]


def kinds_of_output(notebook):
    """For each code cell. A display that fails raises nothing, but loses its HTML."""
    return [
        {kind for output in cell.outputs for kind in output.get("data", [output.output_type])}
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    stored = kinds_of_output(notebook)
    assert any(stored) and not any("error" in kinds for kinds in stored)
    assert not re.search(r"""[\s"'(<]/\w+/\w+""", json.dumps(notebook))

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    for fresh, old in zip(kinds_of_output(notebook), stored, strict=True):
        assert fresh >= old
