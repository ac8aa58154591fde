"""Run LLVM in a child process, so that nothing it does can take the interpreter down.

LLVM aborts on corrupt bitcode, bad inline assembly, an unknown CPU and much else, cannot be interrupted,
keeps its options in globals that Numba shares, and leaks a little on every run. One long-lived child
answers all four: an abort becomes an exception with LLVM's last words, Ctrl-C kills the child, and the
child is replaced now and then. A request costs about 0.1 ms on top of the work itself.
"""

import atexit
import contextlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from polyscop.native import worker
from polyscop.support.diagnostics import CompileError

Result = TypeVar("Result")

_JOBS_PER_CHILD = 1000
_HOME = Path(__file__).absolute().parents[2]
_ERROR_LINE = re.compile(
    r"^(?!warning|remark).*(?:\berror: |LLVM ERROR|Assertion `|UNREACHABLE|not a recognized proc).*$", re.M
)


class LLVMError(Exception):
    """LLVM refused a job or died on it. Callers turn this into an error that says what was being done."""


def in_child(job: Callable[..., Result], *arguments: object) -> Result:
    """Call a function of `worker` in the child process."""
    return _connection.call(job.__name__, arguments)


def call_in_child(function: Callable[..., Result], *arguments: object) -> Result:
    """Call any function that pickles in the child process, and raise what it raises."""
    try:
        result, error = in_child(worker.call, function, arguments, sys.getrecursionlimit())
    except LLVMError as crash:
        raise CompileError(f"the compiler's process failed: {crash}") from None
    if error is not None:
        raise error
    return result


def _search_path() -> list[str]:
    """Ours, which may have named polyscop's folder relative to a working folder that was left since."""
    return list(map(str, sys.path if str(_HOME) in sys.path else [_HOME, *sys.path]))


class _Child:
    def __init__(self) -> None:
        self.jobs = 0
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by `stop`)
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(_search_path())},
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, job: str, arguments: tuple[object, ...]) -> tuple[Any, str]:
        """Return the result and an error message, of which one is empty."""
        self.jobs += 1
        self._log.seek(0)
        self._log.truncate()
        try:
            pickle.dump((job, arguments), self._process.stdin)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            return None, self._logged_error() or f"LLVM crashed (status {status})"
        return result, error or self._logged_error()

    def _logged_error(self) -> str:
        self._log.seek(0)
        found = _ERROR_LINE.search(self._log.read().decode(errors="replace"))
        return found[0].removeprefix("LLVM ERROR: ").removesuffix(" (ignoring processor)") if found else ""

    def stop(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._log, self._process:
            pass  # Leaving the block closes the files and reaps the process.


class _Connection:
    """Starts a child when one is needed, and lets one thread at a time talk to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: _Child | None = None
        self._inherited: list[_Child | None] = []

    def call(self, job: str, arguments: tuple[object, ...]) -> Any:
        with self._lock:
            if self._child and (self._child.jobs >= _JOBS_PER_CHILD or not self._child.is_alive()):
                self.close()
            self._child = self._child or _Child()
            try:
                result, error = self._child.ask(job, arguments)
            except BaseException:  # Ctrl-C, above all: the child is still busy with this job.
                self.close()
                raise
        if error:
            raise LLVMError(error)
        return result

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def disown(self) -> None:
        """After a fork, leave the parent's child and its buffered pipes untouched."""
        self._inherited.append(self._child)
        self._lock, self._child = threading.Lock(), None


_connection = _Connection()
atexit.register(_connection.close)
os.register_at_fork(after_in_child=_connection.disown)
