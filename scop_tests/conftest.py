import os
from pathlib import Path

import pytest

from polyscop import containment
from polyscop.native import target


def pytest_configure():
    """Hide the host's cache sizes, which sway the scheduler. Tests get the defaults of `Target`."""
    pytest.MonkeyPatch().setattr(target, "_CACHE_FOLDER", Path("/nonexistent"))
    os.environ["POLYSCOP_VERIFY"] = "1"  # LLVM verifies the IR after each pass.
    os.environ["POLYSCOP_NO_CACHE"] = "1"  # Tests patch the optimizer, and must leave the user's cache alone.
    os.environ["POLYSCOP_JOBS"] = "1"  # What a patched optimizer notes in a fork would be lost.


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """Turn the disk cache on, in an empty folder, for this test and the processes that it starts."""
    monkeypatch.delenv("POLYSCOP_NO_CACHE")
    monkeypatch.setenv("POLYSCOP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def in_this_process():
    """Tests patch the optimizer, which a child process would not see."""
    with containment.in_this_process():
        yield
