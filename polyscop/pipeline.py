"""The table of passes, the order in which they run by default, and the driver that runs them.

source -> LLVM IR -> canonicalize -> fold-phis, gvn, selects         before
       -> detect -> model -> dependences -> schedule -> generate     polyhedral
       -> vectorize-exits, nary-reassociate, gvn, lockstep, ...      after
       -> LLVM O3 -> object file or JIT
"""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from polyscop.analysis.loops import loop_forest
from polyscop.autoschedule import permit_reassociation
from polyscop.codegen import generate
from polyscop.ir import Block, Function, Module, Twin, print_module, read_module
from polyscop.ir.effects import FLAG
from polyscop.ir.instructions import DIVISIONS
from polyscop.ir.patches import Patch
from polyscop.native import Target, promising_functions, read_text
from polyscop.passes import fold_phis, form_selects, gather_flags, gvn, nary_reassociate, vectorize_exits
from polyscop.passes.divisions import hoist_divisions
from polyscop.passes.lockstep import lockstep
from polyscop.passes.multiply_add import pin_contraction
from polyscop.polyhedral import Goal, LoopModels, normalize_for_model, optimize_loops
from polyscop.repeats import share_repeats
from polyscop.schedule import Schedule
from polyscop.scop import find_scops
from polyscop.scop.detect.references import is_obstacle
from polyscop.support.diagnostics import CompileError, InputError, PolyscopError, Remark, expect
from polyscop.support.entry import entry_point, seldom_collecting
from polyscop.support.processes import ChildFailed, map_in_forks, usable_cores

MAX_THREADS = 1024  # OpenMP runtimes abort when they cannot start as many as they are asked for.
_SHORT_FUNCTION = 150  # Instructions.
_LEAST_SHARE_OF_LOOPS = 0.2
_OPTNONE = "kept as written: the function is marked optnone"


@dataclass(frozen=True)
class Options:
    """What the passes work for."""

    target: Target
    threads: int = 1
    reassociate: bool = False  # Whether floating-point reductions may be reordered.
    cpu: str | None = None  # The name by which the user asked for `target`.

    @staticmethod
    def of(cpu: str | None = None, threads: int = 1, reassociate: bool = False) -> "Options":
        """Check the options as a user gives them. Without `cpu`, the target is the host."""
        expect(cpu, str | None, "cpu", "a name")
        if not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
            raise PolyscopError(
                f"the number of threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}"
            )
        return Options(Target.named(cpu or "native"), int(threads), reassociate, cpu)


@dataclass
class PassState:
    """One function on its way through the passes, with what they have found out about it."""

    function: Function
    options: Options
    remarks: list[Remark] = field(default_factory=list)
    has_new_loops: bool = False
    findings: list[LoopModels] = field(default_factory=list)  # The polyhedral pass's models.
    shared_blocks: set[Block] = field(default_factory=set)  # Of the nests that calls have replaced.
    is_brief: bool = False  # Whether the costly passes are left out.

    @staticmethod
    def by_default(function: Function, options: Options) -> "PassState":
        """The state for the default passes, which are brief with a function that has little to gain."""
        is_brief = options.threads == 1 and not options.reassociate and _has_little_to_gain(function)
        return PassState(function, options, is_brief=is_brief)


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[PassState], list[Remark]]
    is_trusted: bool = True  # Otherwise the IR is always verified after it.
    is_costly: bool = False  # Whether it works on all of a function, however little of that is in loops.


UserPass = Callable[[Function], object]


def _has_little_to_gain(function: Function) -> bool:
    """Whether `function` is long, and its loops without obstacles are single ones and a small part of it.

    A loop that divides may be a nest in disguise.
    """
    if (size := len(function.instructions())) <= _SHORT_FUNCTION:
        return False
    bodies = {loop: [i for block in loop.blocks for i in block] for loop in loop_forest(function).loops}
    plain = {loop: body for loop, body in bodies.items() if not any(map(is_obstacle, body))}
    has_nest = any(loop.children or any(i.opcode in DIVISIONS for i in body) for loop, body in plain.items())
    return not has_nest and sum(map(len, plain.values())) < _LEAST_SHARE_OF_LOOPS * size


def _polyhedral(state: PassState) -> list[Remark]:
    options = state.options
    result = optimize_loops(state.function, Goal(options.target, options.threads, options.reassociate))
    state.findings = result.findings
    state.has_new_loops |= result.has_new_loops
    return result.remarks


def _share_repeats(state: PassState) -> list[Remark]:
    def optimize(shared: Function) -> list[Remark] | None:
        own = PassState(shared, state.options)
        own.remarks += _polyhedral(own)
        for each in AFTER if own.has_new_loops else ():
            own.remarks += each.run(own)
        return own.remarks if own.has_new_loops else None

    remarks, state.shared_blocks = share_repeats(state.function, optimize)
    return remarks


def _permit_reassociation(state: PassState) -> list[Remark]:
    return permit_reassociation(find_scops(state.function).scops) if state.options.reassociate else []


def _late_nary_reassociate(state: PassState) -> list[Remark]:
    """New loops gain nothing from this or from `late-gvn`, which would take longer than generating them."""
    return [] if state.has_new_loops else nary_reassociate(state.function, keep_flags=True)


def _late_gvn(state: PassState) -> list[Remark]:
    return [] if state.has_new_loops else gvn(state.function, new_recurrences=False)


def _lockstep(state: PassState) -> list[Remark]:
    """A nest that has new loops remains only as their fallback, which is not worth more code."""
    replaced = {
        remark.location for remark in state.remarks if remark.applied and remark.stage == "polyhedral"
    }
    remarks = lockstep(state.function, state.options.target, replaced if state.has_new_loops else ())
    for worker in _workers(state.function) if state.has_new_loops else ():
        remarks += lockstep(worker, state.options.target)
    return remarks


def _hoist_divisions(function: Function) -> list[Remark]:
    for each in (function, *_workers(function)):
        hoist_divisions(each)
    return []


def _workers(function: Function) -> list[Function]:
    """The functions into which its parallel loops were moved."""
    operands = dict.fromkeys(o for instruction in function.instructions() for o in instruction.operands)
    return [o for o in operands if isinstance(o, Function) and o.name.startswith(f"{function.name}.thread")]


# These make the model simpler or larger, and leave out each rewrite that would hide a loop's structure.
BEFORE = (
    Pass("pin-contraction", lambda state: pin_contraction(state.function)),
    Pass("early-fold-phis", lambda state: fold_phis(state.function, before_model=True)),
    Pass("early-gvn", lambda state: gvn(state.function, before_model=True), is_costly=True),
    Pass("selects", lambda state: form_selects(state.function)),
    Pass("permit-reassociation", _permit_reassociation),
)
# These write code that cannot be modelled, and leave out each rewrite that would hinder LLVM's O3.
AFTER = (
    Pass("late-vectorize-exits", lambda s: vectorize_exits(s.function, s.options.target, split=True)),
    Pass("late-nary-reassociate", _late_nary_reassociate, is_costly=True),
    Pass("late-gvn", _late_gvn, is_costly=True),
    Pass("lockstep", _lockstep),
    Pass("hoist-divisions", lambda state: _hoist_divisions(state.function)),
)
DEFAULT = (
    *BEFORE,
    Pass("share-repeats", _share_repeats),
    Pass("polyhedral", _polyhedral, is_costly=True),
    *AFTER,
)
_UNRESTRICTED = (
    Pass("fold-phis", lambda state: fold_phis(state.function)),
    Pass("gvn", lambda state: gvn(state.function)),
    Pass("normalize", lambda state: normalize_for_model(state.function)),
    Pass("nary-reassociate", lambda state: nary_reassociate(state.function)),
    Pass("vectorize-exits", lambda state: vectorize_exits(state.function, state.options.target)),
)
PASSES = {each.name: each for each in (*_UNRESTRICTED, *DEFAULT)}


def _look_up(wanted: str | UserPass) -> Pass:
    if callable(wanted):
        name = getattr(wanted, "__name__", type(wanted).__name__)
        return Pass(name, lambda state: _remarks_of(name, wanted(state.function)), is_trusted=False)
    if wanted not in PASSES:
        raise PolyscopError(f"there is no pass {wanted!r}; the passes are {', '.join(PASSES)}")
    return PASSES[wanted]


def _remarks_of(name: str, result: object) -> list[Remark]:
    """A user's pass returns or yields remarks. It may also return nothing, or whether it changed anything."""
    if result is None or isinstance(result, bool):
        return []
    remarks: list[Any] = list(result) if isinstance(result, Iterator | list | tuple) else [result]
    if not all(isinstance(remark, Remark) for remark in remarks):
        raise PolyscopError(f"the pass {name} must return remarks, a bool or nothing")
    return remarks


@entry_point
@seldom_collecting()
def run(
    text: str,
    file: str,
    wanted: Sequence[str | UserPass] | None,
    options: Options,
    print_after: Collection[str] = (),
    among: Collection[str] | None = None,
) -> tuple[str, list[Remark]]:
    """Run the `wanted` passes on a module, or for None the default ones. Return its new text and the remarks.

    The default passes run only on the functions that have a promising loop; see `native.triage`.
    `among` narrows those down, by their names as they are spelled.
    After each pass that `print_after` names, or after "all", the module is printed to standard error.
    """
    passes = DEFAULT if wanted is None else [_look_up(each) for each in wanted]
    names = dict.fromkeys(each.name for each in passes)
    if unknown := [name for name in print_after if name not in (*names, "all")]:
        raise PolyscopError(f"cannot print after {unknown[0]!r}; the passes that run are {', '.join(names)}")
    module = read_module(text, file)
    functions = module.functions
    if wanted is None:
        promising = {f"@{name}" for name in promising_functions(text) if among is None or name in among}
        functions = [function for function in functions if function.text in promising]
        # The address of a label is spelled outside its function, where a patch would not renumber it.
        if len(functions) > 1 and not print_after and promising.isdisjoint(module.taken_labels):
            remarks = _run_side_by_side(module, functions, options)
            return _finished(module), remarks
    start = PassState.by_default if wanted is None else PassState
    states = [start(function, options) for function in functions]
    for each in passes:
        run_pass(each, states)
        if each.name in print_after or "all" in print_after:
            print(f"; IR after {each.name}\n{print_module(module)}", file=sys.stderr)
    text = _finished(module) if wanted is None else print_module(module)
    return text, [remark for state in states for remark in state.remarks]


def _run_side_by_side(module: Module, functions: Sequence[Function], options: Options) -> list[Remark]:
    """Run the default passes on each function apart from the others, on all cores, the longest first."""

    def optimize(function: Function) -> list[Remark]:
        state = PassState.by_default(function, options)
        for each in DEFAULT:
            run_pass(each, [state])
        return state.remarks

    queue = sorted(functions, key=lambda function: -len(function.unparsed_body or ()))
    try:
        found = map_in_forks(lambda function: Patch.record(function, optimize), queue, usable_cores())
    except ChildFailed as crash:
        raise CompileError(f"the compiler's process failed: {crash}") from None
    results = dict(zip(queue, found, strict=True))
    for function in functions:
        results[function][0].apply(module)
    return [remark for function in functions for remark in results[function][1]]


def _finished(module: Module) -> str:
    """The text of a module whose loops will not be modelled again. It may have gained functions."""
    for function in module.functions if module.function(FLAG) else ():
        gather_flags(function)
    return print_module(module)


def run_pass(each: Pass, states: Sequence[PassState]) -> None:
    """Run one pass on functions of one module. With `POLYSCOP_VERIFY` set, LLVM then verifies the module."""
    for state in states:
        if state.is_brief and each.is_costly:
            continue
        if "optnone" not in state.function.attributes:
            state.remarks += each.run(state)
        elif each.name == "polyhedral":
            places = (loop.location for loop in loop_forest(state.function).top_level)
            state.remarks += [Remark(each.name, place, _OPTNONE, applied=False) for place in places]
    if states and (not each.is_trusted or os.environ.get("POLYSCOP_VERIFY")):
        _verify(states[0].function.module, each.name)


def _verify(module: Module, name: str) -> None:
    try:
        read_text(print_module(module), f"after {name}")
    except InputError as error:
        raise PolyscopError(f"the pass {name} left invalid IR: {error}") from None


@entry_point
def apply_schedules(
    text: str, file: str, schedules: Sequence[Schedule], options: Options
) -> tuple[str, list[Remark]]:
    """Like `run`, but only generate code. `text` is that of the module that the schedules' SCoPs are in."""
    module, remarks = read_module(text, file), []
    for source in dict.fromkeys(schedule.scop.function for schedule in schedules):
        own = [schedule for schedule in schedules if schedule.scop.function is source]
        blocks = [block for schedule in own for block in schedule.scop.blocks]
        if len(set(blocks)) < len(blocks):
            raise PolyscopError(f"two of the schedules are for the same loops of {source.name}")
        twin = Twin.into(source, module)
        remarks += generate(own, twin, options.target, options.threads)
        _hoist_divisions(twin.target)
    return _finished(module), remarks
