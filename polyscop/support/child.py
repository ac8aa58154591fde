"""The child's side of `processes`: answer each pickled call with its result or its exception.

This file runs as a script, and imports only the standard library so that it starts quickly.
"""

import importlib
import importlib.util
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import IO


def reply(replies: IO[bytes], function: Callable[..., object], arguments: Sequence[object]) -> None:
    """Make the call, and write its result and its exception, of which one is None."""
    try:
        data = pickle.dumps((function(*arguments), None))
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        try:
            data = pickle.dumps((None, error))
            pickle.loads(data)
        except Exception:
            data = pickle.dumps((None, RuntimeError("".join(traceback.format_exception(error)))))
    replies.write(data)
    replies.flush()


def when_orphaned(parent: int, action: Callable[[], object]) -> None:
    """Do something once the parent process is gone, however it ended."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        action()

    threading.Thread(target=watch, daemon=True).start()


def _import_alone(name: str) -> None:
    """Import a module without running the `__init__` of its packages, which would import much else."""
    parts = name.split(".")
    for package in (".".join(parts[:length]) for length in range(1, len(parts))):
        spec = importlib.util.find_spec(package)
        assert spec is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
    importlib.import_module(name)


def _serve(parent: int, modules: Sequence[str]) -> None:
    """Answer the calls on standard input until that closes."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a job prints must not land among the replies.
    when_orphaned(parent, lambda: os.killpg(0, signal.SIGKILL))  # This process group is its own.
    _import_alone(modules[0])
    for name in modules[1:]:
        importlib.import_module(name)
    while requests.peek(1):
        function, arguments, depth = pickle.load(requests)
        sys.setrecursionlimit(depth)
        reply(replies, function, arguments)
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2:])
