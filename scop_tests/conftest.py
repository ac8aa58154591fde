import math

import pytest

from polyscop import containment


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """Tests patch the optimizer, which a child process would not see."""
    monkeypatch.setattr(containment, "SECONDS_IN_PROCESS", math.inf)
