"""Turn probes into tests. A Python int raises at once. A NumPy scalar sets a flag, and the caller warns.

The call that sets a flag has no place in the model (see `passes.flags`), so loops keep their dependences.
"""

from collections.abc import Callable

from polyscop import ir
from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.frame import Failure
from polyscop.frontend.python.flow.foresight import needed_by
from polyscop.frontend.python.overflow.evidence import evidence
from polyscop.frontend.python.primitives.probes import Marker, markers
from polyscop.ir.effects import FLAG

Warn = Callable[[], None]


def _too_large(*_: int) -> OverflowError:
    return OverflowError("the result does not fit in the 64 bits that a kernel has for a Python int")


def report_all(code: Emitter, function: ir.Function, stops: bool = False) -> None:
    """Replace the probes in a function whose last argument is the frame.

    With `stops`, the function returns as soon as it has a warning.
    """
    found = markers(code, function.instructions())
    proofs = {marker: evidence(ir.Builder.before(marker.call), marker) for marker in found}
    flags = _Flags(code, function)
    for marker in sorted(found, key=lambda marker: marker.probe.warn is not None):  # Exits come first.
        build, warn = ir.Builder.before(marker.call), marker.probe.warn
        if warn is None:
            location = marker.probe.place.in_user_code()[0].location
            code.raise_at(_leave_if(build, marker, proofs[marker]), Failure(_too_large, location))
        elif stops:
            flags.set(_leave_if(build, marker, proofs[marker]), warn, ir.TRUE)
            build.ret()
        else:
            flags.add(marker, warn, proofs[marker])
        marker.call.erase()


class _Flags:
    """The words of the frame that tell the caller to warn."""

    def __init__(self, code: Emitter, function: ir.Function) -> None:
        self._code, self._function = code, function
        self._gathered: dict[tuple[Warn, Loop], ir.Alloca] = {}

    def set(self, build: ir.Builder, warn: Warn, proof: ir.Value) -> None:
        code, setter = self._code, self._code.module.function(FLAG)
        assert setter
        if warn not in code.frame.warnings:
            code.frame.warnings[warn] = code.frame.reserve_words(1)
        entry = ir.Builder.before(self._function.entry.terminator)
        word = entry.gep(ir.I64, self._function.arguments[-1], code.frame.warnings[warn], name="overflow")
        build.call(setter, word, proof if proof.type == ir.I1 else build.compare("slt", proof, 0))

    def add(self, marker: Marker, warn: Warn, proof: ir.Value) -> None:
        """Set the flag for `warn` if `proof` shows an overflow.

        In a branch or in a loop with early exits, the proofs are gathered first and the flag is set later.
        A call there would keep the branch from becoming a select, or the loop from being vectorized.
        """
        build, block = ir.Builder.before(marker.call), marker.call.block
        loop = loop_forest(self._function).innermost(block)
        is_counted = loop is not None and len(loop.exit_edges) == 1 and not leaves_early(self._code, loop)
        is_always_run = loop is not None and dominators(self._function).dominates(block, loop.latches[0])
        stores = any(isinstance(x, ir.Store) and not isinstance(x.pointer, ir.Alloca) for x in block)
        if loop is None or (is_counted and (is_always_run or stores)):
            self.set(build, warn, proof)
            return
        if (warn, loop) not in self._gathered:
            slot = self._gathered[warn, loop] = variable(self._function, proof.type)
            if is_counted:  # Each iteration starts afresh and sets the flag, so nothing is carried.
                ir.Builder.before(loop.header.first_non_phi).store(ir.zero(proof.type), slot)
            for end in map(
                ir.Builder.before, [loop.latches[0].terminator] if is_counted else self._ends(loop)
            ):
                self.set(end, warn, read(end, slot))
        accumulate(build, self._gathered[warn, loop], "or", proof)

    def _ends(self, loop: Loop) -> list[ir.Instruction]:
        return [target.first_non_phi for target in dict.fromkeys(target for _, target in loop.exit_edges)]


def leaves_early(code: Emitter, loop: Loop) -> bool:
    """Whether the data can end the loop."""
    checks = {check.branch for check in code.movable_checks}
    exits = [block.terminator for block, _ in loop.exit_edges if block.terminator not in checks]
    return any(isinstance(x, ir.Load) and x in loop for x in needed_by(exits))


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
