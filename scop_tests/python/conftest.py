import pytest

from polyscop import pipeline


@pytest.fixture
def llvm_alone(monkeypatch):
    """Much quicker, for tests that are about the front end."""
    monkeypatch.setattr(pipeline, "DEFAULT", [])
