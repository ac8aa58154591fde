"""Write a file whole or not at all."""

import os
import tempfile
from pathlib import Path

from polyscop.diagnostics import PolyscopError


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace `path` in one step, so that a failure leaves what was there."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # A device or a pipe cannot be replaced.
            target.write_bytes(data)
            return
        target = target.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".polyscop-") as folder:
            draft = Path(folder, "output")
            draft.write_bytes(data)
            draft.replace(target)
    except OSError as error:
        raise PolyscopError(f"cannot write {path}: {error.strerror}") from None
