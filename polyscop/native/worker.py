"""The jobs that LLVM does for us, and the loop that serves them in a child process.

This file runs as a script (see `isolation`), and starts quickly because it imports nothing from polyscop.
Only `call` brings in more; the other jobs take and return built-in types.
"""

import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

Machine = tuple[str, str, str]  # Triple, CPU name and features.


def reprint(source: str | bytes) -> str:
    """Verify IR text or bitcode, and return the canonical text."""
    with _parsed(source) as module:
        return _printed(module)


def to_bitcode(text: str) -> bytes:
    with _parsed(text) as module:
        return module.as_bitcode()


def run_passes(text: str, names: Sequence[str], machine: Machine) -> str:
    """Run the passes that llvmlite knows as `add_<name>_pass`."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=0)
    with _parsed(text) as module, llvm.create_pass_builder(_target_machine(machine), tuning) as builder:
        manager = llvm.create_new_module_pass_manager()
        for name in names:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, builder)
        return _printed(module)


def run_o3(text: str, machine: Machine) -> str:
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    with _parsed(text) as module, llvm.create_pass_builder(_target_machine(machine), tuning) as builder:
        builder.getModulePassManager().run(module, builder)
        return _printed(module)


def to_object(text: str, machine: Machine) -> bytes:
    with _parsed(text) as module:
        return _target_machine(machine).emit_object(module)


def to_assembly(text: str, machine: Machine) -> str:
    with _parsed(text) as module:
        return _target_machine(machine).emit_assembly(module)


def data_layout(machine: Machine) -> str:
    return str(_target_machine(machine).target_data)


def call(
    function: Callable[..., Any], arguments: Sequence[object], depth: int
) -> tuple[Any, Exception | None]:
    """The result and the exception, of which one is None. Unpickling `function` has imported its module."""
    sys.setrecursionlimit(depth)
    try:
        return function(*arguments), None
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        return None, error


@contextmanager
def _parsed(source: str | bytes) -> Iterator[llvm.ModuleRef]:
    """A verified module in a context of its own, since a shared one renames struct types."""
    parse = llvm.parse_assembly if isinstance(source, str) else llvm.parse_bitcode
    with llvm.create_context() as context, parse(source, context) as module:
        module.verify()
        yield module


def _printed(module: llvm.ModuleRef) -> str:
    module.name = ""
    return str(module)


def _target_machine(machine: Machine) -> llvm.TargetMachine:
    triple, cpu, features = machine
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=3, reloc="pic", codemodel="default")


def when_orphaned(action: Callable[[], object]) -> None:
    """Do something once the parent process is gone, however it ended."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        action()

    threading.Thread(target=watch, daemon=True).start()


def _serve() -> None:
    """Answer each (job, arguments) on standard input with (result, error message), until it closes."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever LLVM prints must not land among the replies.
    when_orphaned(lambda: os._exit(1))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    llvm.set_option("", "-disable-auto-upgrade-debug-info")  # Or the parser aborts on invalid IR.
    # An inlined function's `restrict` holds for one call, but LLVM would rely on it across a loop of calls.
    llvm.set_option("", "-enable-noalias-to-md-conversion=false")
    while requests.peek(1):
        job, arguments = pickle.load(requests)
        try:
            reply = globals()[job](*arguments), ""
        except (RuntimeError, UnicodeError) as error:
            reply = None, str(error) or "LLVM gave no reason"
        pickle.dump(reply, replies)
        replies.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
