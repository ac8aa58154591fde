"""Turn probes into tests. A Python int raises at once. A NumPy scalar sets a flag, and the caller warns.

A flag is a value that the loops `or` their evidence into, so they keep their shape and gain one reduction.
"""

from collections.abc import Callable

from polyscop import ir
from polyscop.frontend.python.emitter import Emitter, Failure
from polyscop.frontend.python.overflow.evidence import evidence
from polyscop.frontend.python.overflow.probes import Marker, markers

_RAISE = "polyscop.raise"


def _too_large(*_: int) -> OverflowError:
    return OverflowError("the result does not fit in the 64 bits that a kernel has for a Python int")


def report_all(code: Emitter, function: ir.Function, stops: bool = False) -> None:
    """Replace the probes in a function whose last argument is the frame.

    With `stops`, the function returns as soon as it has a warning.
    """
    flags: dict[Callable[[], None], ir.Alloca] = {}
    found = markers(code, function.instructions())
    for marker, proof in [(marker, evidence(ir.Builder.before(marker.call), marker)) for marker in found]:
        build, warn = ir.Builder.before(marker.call), marker.probe.warn
        if warn is None:
            _raise(code, _leave_if(build, marker, proof), marker)
        elif stops:
            build = _leave_if(build, marker, proof)
            _note(code, build, warn, ir.TRUE)
            build.ret()
        else:
            if warn not in flags:
                flags[warn] = variable(function, proof.type)
            accumulate(build, flags[warn], "or", proof)
        marker.call.erase()
    for end in function.instructions() if flags else ():
        if end.opcode == "ret" or (isinstance(end, ir.Call) and end.callee_name == _RAISE):
            build = ir.Builder.before(end)
            for warn, flag in flags.items():
                _note(code, build, warn, build.compare("slt", read(build, flag), 0))


def variable(function: ir.Function, type: ir.Type) -> ir.Alloca:
    """A stack slot that starts at zero. It becomes PHIs when the function is canonicalized."""
    build = ir.Builder.before(function.entry.terminator)
    slot = build.alloca(type, "overflow")
    build.store(ir.zero(type), slot)
    return slot


def read(build: ir.Builder, slot: ir.Alloca) -> ir.Value:
    return build.load(slot.allocated_type, slot)


def accumulate(build: ir.Builder, slot: ir.Alloca, opcode: str, value: ir.Value) -> None:
    build.store(build.binary(opcode, read(build, slot), value, name="overflow"), slot)


def _leave_if(build: ir.Builder, marker: Marker, proof: ir.Value) -> ir.Builder:
    """Split the block at the probe, and give a builder for a new block that an overflow leads to."""
    block, function = marker.call.block, marker.call.function
    fails = build.compare("slt", proof, 0)
    failed, passed = function.add_block("raise"), function.add_block("checked")
    instructions = block.instructions
    for instruction in instructions[instructions.index(marker.call) :]:
        passed.insert(instruction)
    for phi in (phi for successor in passed.successors for phi in successor.phis):
        phi.replace_block(block, passed)
    build.move_to_end(block)
    build.branch(fails, failed, passed)
    build.move_to_end(failed)
    return build


def _raise(code: Emitter, build: ir.Builder, marker: Marker) -> None:
    code.failures.append(Failure(_too_large, marker.probe.place.in_user_code()[0].location))
    helper, zero = code.module.function(_RAISE), ir.zero(ir.I64)
    assert helper
    build.call(helper, build.function.arguments[-1], ir.constant(ir.I64, len(code.failures)), zero, zero)
    build.unreachable()


def _note(code: Emitter, build: ir.Builder, warn: Callable[[], None], is_due: ir.Value) -> None:
    if warn not in code.warnings:
        code.warnings[warn] = code.reserve_words(1)
    word = build.gep(ir.I64, build.function.arguments[-1], code.warnings[warn], flags=["inbounds"])
    build.store(build.binary("or", build.load(ir.I64, word), build.resize(is_due, ir.I64, False)), word)
