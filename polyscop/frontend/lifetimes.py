"""Let large variables of disjoint scopes share their stack space, as they do under clang.

LLVM shares the space of variables whose lifetime markers do not overlap. Clang's own markers would turn each
`break` and each loop's exit into a switch on a variable, so the source is read without them. If a function
has several large variables, a second reading with markers tells which of them are never alive together.
Markers for only those then go into the first reading, with no change to its control flow:

    { double a[N]; ... }          start a; ...
    { double b[N]; ... }    =>    end a; start b; ...
    return;                       end a; end b; return
"""

import re
from collections.abc import Callable, Iterable

from polyscop.analysis.dominators import post_order
from polyscop.analysis.lifetimes import lifetime_event, markers, precedes_uses, real_uses, variable_sizes
from polyscop.ir import (
    PTR,
    VOID,
    Alloca,
    Block,
    Builder,
    Function,
    Instruction,
    print_module,
    read_module,
)
from polyscop.native import outline, read_text

LEAST_BYTES = 256  # Smaller variables may become SSA values, and matter little to the size of a frame.
_MOST_VARIABLES = 100  # Of one function. The number of markers grows with its square.
_AGGREGATE = re.compile(r" = alloca [\[%{<]")
_UNSUITABLE = re.compile(r" musttail call |@llvm\.coro\.")

Overlaps = dict[Alloca, set[Alloca]]  # For each variable, those that may be alive when it is.


def with_lifetimes(text: str, read_with_markers: Callable[[], str]) -> str:
    """`text`, which clang made without markers, with those that let variables share their space."""
    names = [
        outline.unquote(function.name)
        for function in outline.definitions(text)
        if len(_AGGREGATE.findall(function.body)) > 1 and not _UNSUITABLE.search(function.body)
    ]
    if not names:
        return text
    module = read_module(text)
    functions = [f for f in module.functions if f.name in names and len(_large_variables(f)) > 1]
    if not functions:
        return text
    marked = {function.name: function for function in read_module(read_with_markers()).functions}
    changed = [_add_markers(f, marked[f.name]) for f in functions if f.name in marked]
    return read_text(print_module(module)) if any(changed) else text


def _large_variables(function: Function) -> dict[Alloca, int]:
    return {variable: size for variable, size in variable_sizes(function).items() if size >= LEAST_BYTES}


def _add_markers(function: Function, marked: Function) -> bool:
    """Returns whether `function` got any. Both readings list the same variables in the same order."""
    ours, theirs = _large_variables(function), _large_variables(marked)
    if [str(v.allocated_type) for v in ours] != [str(v.allocated_type) for v in theirs]:
        return False
    own, overlaps = dict(zip(theirs, ours, strict=True)), _overlaps(marked, list(theirs))
    largest = sorted(overlaps, key=theirs.__getitem__, reverse=True)[:_MOST_VARIABLES]
    starts = {v: start for v in largest if (start := _start(own[v], v))}
    starts = {v: start for v, start in starts.items() if not overlaps[v] >= set(starts)}
    after = {v: set(_reachable([start.block])) for v, start in starts.items()}
    returns = [block.terminator for block in function.blocks if block.terminator.opcode in ("ret", "resume")]
    for variable, start in starts.items():
        for other in starts:
            if other not in overlaps[variable] and start.block in after[other]:
                _mark("end", own[other], start)
        _mark("start", own[variable], start)
    for variable in starts:
        for end in (end for end in returns if end.block in after[variable]):
            _mark("end", own[variable], end)
    return bool(starts)


def _mark(event: str, variable: Alloca, place: Instruction) -> None:
    Builder.before(place).intrinsic(f"lifetime.{event}", VOID, variable, overloads=[PTR], attributes=[])


def _overlaps(marked: Function, variables: list[Alloca]) -> Overlaps:
    """For those of `variables` that have markers. Each overlaps itself."""
    overlaps = {v: {v} for v in variables if markers(v, "start")}
    alive_before: dict[Block, set[Alloca]] = {marked.entry: set()}
    pending = [marked.entry]
    while pending:
        block = pending.pop()
        alive = set(alive_before[block])
        for marker in filter(lifetime_event, block):
            variable = marker.operands[1]
            if not isinstance(variable, Alloca) or variable not in overlaps:
                continue
            if lifetime_event(marker) == "end":
                alive.discard(variable)
                continue
            alive.add(variable)
            for other in alive:
                overlaps[variable].add(other)
                overlaps[other].add(variable)
        for successor in block.successors:
            if successor not in alive_before or not alive <= alive_before[successor]:
                alive_before[successor] = alive | alive_before.get(successor, set())
                pending.append(successor)
    return overlaps


def _start(variable: Alloca, twin: Alloca) -> Instruction | None:
    """The instruction before which a variable comes to life. `twin` is that variable in the other reading.

    It is the declaration. A temporary has none; its first use will do, if that runs once in a lifetime.
    """
    for instruction in variable.function.instructions():
        for record in instruction.debug_records:
            if "declare" in record.pieces[0] and record.values == (variable,):
                return instruction if precedes_uses(instruction, variable) else None
    first = _first_use(twin)
    if first is None:
        return None
    started = {marker.block for marker in markers(twin, "start")}
    repeats = first.block in _reachable(first.block.successors, avoiding=started)
    return None if repeats else _first_use(variable)


def _first_use(variable: Alloca) -> Instruction | None:
    uses = (use for use in real_uses(variable) if use.opcode != "phi")
    return next((use for use in uses if precedes_uses(use, variable)), None)


def _reachable(roots: Iterable[Block], avoiding: Iterable[Block] = ()) -> list[Block]:
    barred = set(avoiding)

    def allowed(blocks: Iterable[Block]) -> list[Block]:
        return [block for block in blocks if block not in barred]

    return post_order(allowed(roots), lambda block: allowed(block.successors))
