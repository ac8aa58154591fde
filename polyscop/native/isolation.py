"""Run LLVM in a child process, so that nothing it does can take the interpreter down.

LLVM aborts on corrupt bitcode, bad inline assembly, an unknown CPU and much else, cannot be interrupted,
keeps its options in globals that Numba shares, and leaks a little on every run. One long-lived child
answers all four: an abort becomes an exception with LLVM's last words, Ctrl-C kills the child, and the
child is replaced now and then. A request costs about 0.1 ms on top of the work itself.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from polyscop.native import worker
from polyscop.support.processes import ChildFailed, Service

Result = TypeVar("Result")

_ERROR_LINE = re.compile(
    r"^(?!warning|remark).*(?:\berror: |LLVM ERROR|Assertion `|UNREACHABLE|not a recognized proc).*$", re.M
)

llvm_service = Service(worker.__name__)


class LLVMError(Exception):
    """LLVM refused a job or died on it. Callers turn this into an error that says what was being done."""


def in_child(job: Callable[..., Result], *arguments: object) -> Result:
    """Call a function of `worker` in the child process."""
    with llvm_service.child() as child:
        try:
            result = child.call(job, *arguments)
        except ChildFailed as crash:
            raise LLVMError(_error_in(crash.output) or f"LLVM crashed (status {crash.status})") from None
        except (RuntimeError, UnicodeError) as error:
            raise LLVMError(str(error) or "LLVM gave no reason") from None
        if message := _error_in(child.output):  # Some errors are only printed.
            raise LLVMError(message)
    return result


def _error_in(output: str) -> str:
    found = _ERROR_LINE.search(output)
    return found[0].removeprefix("LLVM ERROR: ").removesuffix(" (ignoring processor)") if found else ""
