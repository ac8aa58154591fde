"""Placeholders for tests of overflow.

    %sum = add i64 %a, %b
    call void @polyscop.probe.i64(i64 3, i1 %enabled, i64 %sum, i64 %a, i64 %b)

The number is an index into `OverflowNotes.probes`, so a copy of the call in another function works too.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.source import Place
from polyscop.frontend.python.core.values import Number

_PREFIX = "polyscop.probe."


@dataclass(frozen=True, slots=True)
class Probe:
    """An operation whose true result may not fit its type."""

    # "add", "sub", "mul", "shl" or "pow"; "sign" for an unsigned value taken as signed, and "constant" for a
    # constant that was cut to its low bits.
    operation: str
    is_signed: bool
    warn: Callable[[], None] | None  # Issues NumPy's warning. None for a Python int.
    place: Place


@dataclass(frozen=True, slots=True)
class Marker:
    """A probe at its place in a function."""

    probe: Probe
    call: ir.Instruction
    enabled: ir.Value
    result: ir.Value
    left: ir.Value
    right: ir.Value


def probe(
    code: Emitter, operation: str, result: Number, a: Number, b: Number, warn: Callable[[], None] | None
) -> None:
    if code.enabled is ir.FALSE:
        return
    operands = (ir.constant(ir.I64, len(code.overflow.probes)), code.enabled, result.value, a.value, b.value)
    signature = ir.FunctionType(ir.VOID, tuple(operand.type for operand in operands))
    callee = code.module.declare(f"{_PREFIX}{result.value.type}", signature)
    code.insert(ir.Call(signature, callee, operands))
    code.overflow.probes.append(Probe(operation, result.dtype.kind == "i", warn, code.place))


def is_marker(instruction: ir.Value) -> bool:
    return isinstance(instruction, ir.Call) and instruction.callee_name.startswith(_PREFIX)


def markers(code: Emitter, instructions: Iterable[ir.Instruction]) -> list[Marker]:
    found = []
    for call in instructions:
        if isinstance(call, ir.Call) and is_marker(call):
            index, *operands = call.arguments
            assert isinstance(index, ir.ConstantInt)
            found.append(Marker(code.overflow.probes[index.value], call, *operands))
    return found


def unite(code: Emitter, first: int, cases: set[ir.Value]) -> None:
    """Replace equal probes that were made under each of the conditions `cases`, of which one holds, by one.

    `first` is the number of probes that there were before the first case.
    """
    if len(cases) < 2 or len(code.overflow.probes) - first < len(cases):
        return
    new = set(map(id, code.overflow.probes[first:]))
    groups: dict[Hashable, list[Marker]] = defaultdict(list)
    for marker in markers(code, code.path.block):
        if id(marker.probe) in new:
            groups[marker.probe, marker.result, marker.left, marker.right].append(marker)
    for kept, *others in groups.values():
        if {marker.enabled for marker in (kept, *others)} == cases:
            kept.call.set_operand(kept.call.operands.index(kept.enabled), code.enabled)
            for marker in others:
                marker.call.erase()
