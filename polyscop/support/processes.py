"""Every child process of polyscop starts here.

A `Child` calls Python functions apart from this process, which so survives their crashes, leaks and hangs.
The function's exception is raised here, a crash becomes `ChildFailed`, and Ctrl-C ends the child at once.
A child ends when its parent does.

    Child(modules)            a new interpreter; functions, arguments and results must pickle
    call_in_fork(function)    a copy of this process, for one call that needs its memory
    map_in_forks(f, items)    several such copies, which share out a list of calls
    Service(modules)          a `Child` that all threads share, replaced before its leaks add up
    run_program(command)      another program, for its output
    call_program(command)     another program, for its status and its messages
"""

from __future__ import annotations

import atexit
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from polyscop.support import child as child_side
from polyscop.support.effort import budget_factor, call_with_budget

Item = TypeVar("Item")
Result = TypeVar("Result")

_CALLS_PER_CHILD = 1000
_SECONDS_PER_CHILD = 120.0  # Of work.
_POLL_MILLISECONDS = 100
_TICKET_BYTES = 4
_HOME = Path(__file__).absolute().parents[2]


class ChildFailed(Exception):
    """A child process ended without an answer. The message is its last line of output, or its status."""

    def __init__(self, status: int, output: str = "") -> None:
        super().__init__(output.strip().rpartition("\n")[2] or f"status {status}")
        self.status, self.output = status, output


class Child:
    """A new interpreter that makes calls for one thread at a time. Stop it, or use it in a `with`."""

    def __init__(self, modules: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        """The child imports `modules` while this process goes on.

        The packages around the first module stay empty there: their `__init__` does not run.
        """
        self.calls, self.seconds = 0, 0.0
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by `stop`)
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", child_side.__file__, str(os.getpid()), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "PYTHONPATH": _search_path(), **(environment or {})},
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def output(self) -> str:
        """What the child has printed since the latest call began."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def call(
        self, function: Callable[..., Result], *arguments: object, gives_up: Callable[[], bool] | None = None
    ) -> Result:
        """`function(*arguments)`. Raises `TimeoutError` once `gives_up`, which is asked often, says so."""
        function, arguments = call_with_budget, (budget_factor(), function, *arguments)
        request, start = pickle.dumps((function, arguments, sys.getrecursionlimit())), time.monotonic()
        if self.calls:  # Before that, the log may say why the child could not start.
            self._log.seek(0)
            self._log.truncate()
        try:
            with suppress(BrokenPipeError):
                self._process.stdin.write(request)
                self._process.stdin.flush()
            answer = _receive(self._process.stdout, gives_up)
        except BaseException:  # Ctrl-C, above all: the child is still busy with this call.
            self._kill()
            raise
        self.calls, self.seconds = self.calls + 1, self.seconds + time.monotonic() - start
        if answer is None:
            raise ChildFailed(self._process.wait(), self.output)
        return _unpacked(answer)

    def stop(self) -> None:
        """End the child and the programs that it has started."""
        self._kill()
        with suppress(BrokenPipeError), self._log, self._process:
            pass  # Leaving the block closes the files.

    def _kill(self) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError, PermissionError):  # It has ended by itself just now.
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Service:
    """Starts a `Child` when one is needed, and lends it to one thread at a time."""

    def __init__(self, *modules: str) -> None:
        self._modules, self._lock = modules, threading.Lock()
        self._child: Child | None = None
        self._inherited: list[Child | None] = []
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=self._disown)

    @contextmanager
    def child(self) -> Iterator[Child]:
        with self._lock:
            old = self._child
            if old and (
                old.calls >= _CALLS_PER_CHILD or old.seconds >= _SECONDS_PER_CHILD or not old.is_alive
            ):
                self.stop()
            self._child = self._child or Child(self._modules)
            yield self._child

    def start(self) -> None:
        """Have the child do its imports now, so that the first call need not wait for them."""
        if self._child is None:
            with self.child():
                pass

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def _disown(self) -> None:
        """After a fork, leave the parent's child and its buffered pipes untouched."""
        self._inherited.append(self._child)
        self._lock, self._child = threading.Lock(), None


def call_in_fork(function: Callable[[], Result]) -> Result:
    """Call `function` in a copy of this process. Only its result has to pickle."""
    with _forked(function) as result:
        return result()


def map_in_forks(function: Callable[[Item], Result], items: Sequence[Item], processes: int) -> list[Result]:
    """`function` of each item. This process and copies of it, `processes` in all, each take the next item.

    Only the results have to pickle. Any other effect of a call may be lost with its process.
    """
    with ExitStack() as resources:
        tickets = resources.enter_context(tempfile.TemporaryFile(buffering=0))  # Forks share its position.
        tickets.write(b"".join(index.to_bytes(_TICKET_BYTES) for index in range(len(items))))
        tickets.seek(0)

        def work() -> dict[int, Result]:
            indices = map(int.from_bytes, iter(lambda: tickets.read(_TICKET_BYTES), b""))
            return {index: function(items[index]) for index in indices}

        shares = [work]
        with suppress(OSError):  # The system allows no more processes.
            while len(shares) < min(processes, len(items)):
                shares.append(resources.enter_context(_forked(work)))
        results = {index: result for share in shares for index, result in share().items()}
    return [results[index] for index in range(len(items))]


def usable_cores() -> int:
    """How many processes may work at a time: `POLYSCOP_JOBS`, or else the cores that this one may use."""
    if (wanted := os.environ.get("POLYSCOP_JOBS", "")).isdecimal():
        return max(1, int(wanted))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _forked(function: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start `function` in a copy of this process that ends with the block. Yield a wait for its result."""
    parent, (reading, writing) = os.getpid(), os.pipe()
    with open(reading, "rb") as answers, open(writing, "wb") as replies:
        if (pid := os.fork()) == 0:
            try:
                child_side.when_orphaned(parent, lambda: os._exit(1))
                child_side.reply(replies, function, ())
            finally:
                os._exit(1)
        status = None

        def result() -> Result:
            nonlocal status
            if (answer := _receive(answers, None)) is None:
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                raise ChildFailed(status)
            return _unpacked(answer)

        try:
            replies.close()
            yield result
        finally:
            if status is None:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def run_program(
    command: Sequence[str],
    folder: str | None = None,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    """The standard output of a program. Raises `OSError`, or `ChildFailed` with its standard error."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=folder,
            env={**os.environ, **(environment or {})},
            timeout=timeout,
        )
    except subprocess.TimeoutExpired as error:
        raise TimeoutError(str(error)) from None
    if done.returncode:
        raise ChildFailed(done.returncode, done.stderr.decode(errors="replace"))
    return done.stdout.decode(errors="replace")


def call_program(
    command: Sequence[str],
    folder: str | None = None,
    environment: Mapping[str, str] | None = None,
    is_captured: bool = True,
    is_silent: bool = False,
) -> tuple[int, str]:
    """A program's status, as a shell gives it, and its standard error if that is captured. Raises `OSError`.

    It has the other files of this process, but for standard output if it `is_silent`. Bytes that are not
    UTF-8 are decoded as surrogates.
    """
    errors = subprocess.PIPE if is_captured else None
    done = subprocess.run(
        command,
        stdout=subprocess.DEVNULL if is_silent else None,
        stderr=errors,
        cwd=folder,
        env={**os.environ, **(environment or {})},
        close_fds=False,
    )
    status = done.returncode if done.returncode >= 0 else 128 - done.returncode
    return status, (done.stderr or b"").decode(errors="surrogateescape")


def _receive(answers: IO[bytes], gives_up: Callable[[], bool] | None) -> tuple[Any, Exception | None] | None:
    """The next answer, or None if the child has ended."""
    if gives_up:
        ready = select.poll()
        ready.register(answers, select.POLLIN)
        while not ready.poll(_POLL_MILLISECONDS):
            if gives_up():
                raise TimeoutError
    try:
        return pickle.load(answers)
    except (EOFError, pickle.UnpicklingError):
        return None


def _unpacked(answer: tuple[Result, Exception | None]) -> Result:
    result, error = answer
    if error is not None:
        raise error
    return result


def _search_path() -> str:
    """Ours, which may have named polyscop's folder relative to a working folder that was left since."""
    return os.pathsep.join(map(str, sys.path if str(_HOME) in sys.path else [_HOME, *sys.path]))
