"""Write a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from polyscop.support.errors import PolyscopError

FilePath = str | os.PathLike[str]


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Refuse, before any work is done, a file that has no folder or that is one of the inputs."""
    if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise PolyscopError(f"cannot write {path}: there is no such folder")
    for source in inputs:
        with suppress(OSError, ValueError):
            if os.path.samefile(path, source):
                raise PolyscopError(f"cannot write {path}: that would replace the input {source}")


def write_file(path: FilePath, content: str | bytes) -> None:
    """Replace `path` in one step, so that a failure leaves what was there."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        if _is_stream(path):
            with open(path, "ab") as stream:
                stream.write(data)
            return
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".polyscop-") as folder:
            draft = Path(folder, "output")
            draft.write_bytes(data)
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)
    except (OSError, ValueError) as error:
        raise PolyscopError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _is_stream(path: FilePath) -> bool:
    """A device, a pipe or an open descriptor cannot be replaced."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/"))
    return is_descriptor or (os.path.exists(path) and not os.path.isfile(path))
