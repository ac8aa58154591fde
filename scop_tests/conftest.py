import os
from pathlib import Path

import pytest

from polyscop import containment
from polyscop.native import target


def pytest_configure():
    """Hide the host's cache sizes, which sway the scheduler. Tests get the defaults of `Target`."""
    pytest.MonkeyPatch().setattr(target, "_CACHE_FOLDER", Path("/nonexistent"))
    os.environ["POLYSCOP_VERIFY"] = "1"  # LLVM verifies the IR after each pass.


@pytest.fixture(autouse=True)
def in_this_process():
    """Tests patch the optimizer, which a child process would not see."""
    with containment.in_this_process():
        yield
