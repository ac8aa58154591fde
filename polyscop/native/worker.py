"""The jobs that LLVM does for us in a child process (see `isolation`).

That process starts quickly because this module imports nothing from polyscop. The jobs take and return
built-in types.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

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


@contextmanager
def _parsed(source: str | bytes) -> Iterator[llvm.ModuleRef]:
    """A verified module in a context of its own, since a shared one renames struct types."""
    _set_up()
    parse = llvm.parse_assembly if isinstance(source, str) else llvm.parse_bitcode
    with llvm.create_context() as context, parse(source, context) as module:
        module.verify()
        yield module


def _printed(module: llvm.ModuleRef) -> str:
    module.name = ""
    return str(module)


def _target_machine(machine: Machine) -> llvm.TargetMachine:
    _set_up()
    triple, cpu, features = machine
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=3, reloc="pic", codemodel="default")


@cache
def _set_up() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    llvm.set_option("", "-disable-auto-upgrade-debug-info")  # Or the parser aborts on invalid IR.
    # An inlined function's `restrict` holds for one call, but LLVM would rely on it across a loop of calls.
    llvm.set_option("", "-enable-noalias-to-md-conversion=false")
