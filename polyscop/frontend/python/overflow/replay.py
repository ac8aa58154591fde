"""Test a sum for overflow after its loop, so that the loop stays a reduction and reads its data only once.

    for x in a:                 for x in a:
        s += x          =>          s += x; seen |= magnitude(x); count += 1
        test for overflow       if |first s| + seen * count may not fit:
                                    run the loop again, with its tests and without its stores

Nothing in the loop may store a probed value or branch on one, and the loop must read the same data twice.
Then the second run raises or warns just if the tests would have, and before anything else sees the sum.
"""

from functools import partial, reduce

from polyscop import ir
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev.atoms import type_range
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.flow.foresight import is_repeatable, needed_by, unwritten_arrays
from polyscop.frontend.python.overflow.evidence import evidence
from polyscop.frontend.python.overflow.reports import accumulate, read, report_all, variable
from polyscop.frontend.python.primitives.probes import Marker, is_marker, markers
from polyscop.ir.edit import split_predecessors
from polyscop.ir.effects import has_side_effects, may_write

_MARGIN = 1 - 2.0**-40  # For the rounding of the estimates.


def can_replay(code: Emitter, loop: Loop) -> bool:
    """Whether the loop has a probed sum, and all of its probes can wait until it ends."""
    body = [instruction for block in loop.blocks for instruction in block]
    probed = markers(code, body)
    steps = {step for chain in _sums(loop).values() for step in chain}
    if not any(_is_step(marker, steps) for marker in probed):
        return False
    effects = [x for x in body if has_side_effects(x) and not is_marker(x)]
    seen = _needed_within(loop, effects)
    if any(marker.result in seen for marker in probed):
        return False
    deciding = _needed_within(loop, [x for x in body if x.is_terminator or is_marker(x)])
    if not any(map(may_write, effects)):
        return True
    unchanging = unwritten_arrays(code)
    return all(is_marker(x) or is_repeatable(x, unchanging) for x in deciding)


def replay(code: Emitter, header: ir.Block) -> None:
    """Move the probes of a loop for which `can_replay` holds to a second run."""
    forest = loop_forest(code.function)
    loop = forest.headed_by(header)
    assert loop
    probed = markers(code, (x for block in loop.blocks for x in block))
    again, inputs = _second_run(code, loop)
    estimates = _Estimates(loop, probed)
    for marker in probed:
        marker.call.erase()
    for source, target in list(loop.exit_edges):
        onward = split_predecessors(target, [source], "summed")
        test = split_predecessors(onward, [source], "sum.test")
        doubtful = code.function.add_block("sum.again")
        test.terminator.erase()
        build = ir.Builder(test)
        build.debug_location = source.terminator.metadata.get("dbg")
        build.branch(estimates.is_doubtful(build), doubtful, onward)
        build.move_to_end(doubtful)
        build.call(again, *inputs)
        build.jump(onward)


def _needed_within(loop: Loop, roots: list[ir.Instruction]) -> set[ir.Instruction]:
    return {instruction for instruction in needed_by(roots) if instruction in loop}


def _is_step(marker: Marker, steps: set[ir.Instruction]) -> bool:
    is_sum = marker.probe.operation == "add" or (marker.probe.operation == "sub" and marker.probe.is_signed)
    step = marker.result
    return (
        is_sum
        and isinstance(step, ir.Binary)
        and step in steps
        and step.operands == [marker.left, marker.right]
    )


def _sums(loop: Loop) -> dict[ir.Phi, set[ir.Instruction]]:
    """The header's PHIs that only gain or lose terms, each with the values that it runs through."""
    sums = {}
    for phi in (phi for phi in loop.header.phis if isinstance(phi.type, ir.IntType)):
        chain: set[ir.Instruction] = {phi}
        pending: list[ir.Instruction] = [phi]
        feeding = _needed_within(loop, [phi])
        while pending:
            users = [user for user in pending.pop().users if user in feeding and user not in chain]
            chain.update(users)
            pending += users
        if phi.value_from(loop.latches[0]) in chain and all(_only_adds(x, chain) for x in chain - {phi}):
            sums[phi] = chain
    return sums


def _only_adds(link: ir.Instruction, chain: set[ir.Instruction]) -> bool:
    running = [operand in chain for operand in link.operands]
    if link.opcode in ("add", "sub"):
        return running == [True, False] or (running == [False, True] and link.opcode == "add")
    return (
        all(running) if link.opcode == "phi" else link.opcode == "select" and running == [False, True, True]
    )


class _Estimates:
    """Adds code to a loop that bounds its terms, so that most overflows can be ruled out after it."""

    def __init__(self, loop: Loop, probed: list[Marker]) -> None:
        self._loop, self._function = loop, loop.header.function
        self._flags: list[ir.Alloca] = []
        self._products: list[tuple[Marker, ir.Alloca, ir.Alloca]] = []
        self._sums: list[tuple[Marker, ir.Value, list[tuple[ir.Alloca, ir.Alloca]]]] = []
        for phi, chain in _sums(loop).items():
            steps = [marker for marker in probed if _is_step(marker, chain)]
            is_unsigned = any(not marker.probe.is_signed for marker in steps)
            if is_unsigned and (
                any(x.probe.is_signed for x in steps) or any(x.opcode == "sub" for x in chain)
            ):
                continue
            if steps:
                links = [x for block in loop.blocks for x in block if x in chain and isinstance(x, ir.Binary)]
                terms = [self._observe_term(link, chain, not is_unsigned) for link in links]
                self._sums.append((steps[0], phi.value_from(loop.entering[0]), terms))
                probed = [marker for marker in probed if marker not in steps]
        for marker in probed:
            build, is_signed = ir.Builder.before(marker.call), marker.probe.is_signed
            if marker.probe.operation == "mul":
                left, right = (self._observe(build, x, is_signed) for x in (marker.left, marker.right))
                self._products.append((marker, left, right))
            else:
                self._flags.append(variable(self._function, marker.result.type))
                accumulate(build, self._flags[-1], "or", evidence(build, marker))

    def _observe(self, build: ir.Builder, value: ir.Value, is_signed: bool) -> ir.Alloca:
        slot = variable(self._function, value.type)
        accumulate(build, slot, "or", _magnitude(build, value, is_signed))
        return slot

    def _observe_term(self, link: ir.Instruction, chain: set, is_signed: bool) -> tuple[ir.Alloca, ir.Alloca]:
        """The terms' magnitude, and a count that is at most one less than their number."""
        is_outermost = not any(link in inner for inner in self._loop.children)
        place = self._loop.latches[0].terminator if is_outermost else link  # There it is a plain counter.
        count = variable(self._function, ir.I64)
        accumulate(ir.Builder.before(place), count, "add", ir.constant(ir.I64, 1))
        return self._observe(
            ir.Builder.before(link), link.operands[link.operands[0] in chain], is_signed
        ), count

    def is_doubtful(self, build: ir.Builder) -> ir.Value:
        def real(slot: ir.Alloca) -> ir.Value:
            return build.cast("uitofp", read(build, slot), ir.DOUBLE)

        def exceeds(marker: Marker, estimate: ir.Value) -> ir.Value:
            assert isinstance(marker.result.type, ir.IntType)
            most = type_range(marker.result.type.bits, marker.probe.is_signed)[1]
            return build.compare("ogt", estimate, ir.constant(ir.DOUBLE, most * _MARGIN))

        doubts = [build.compare("slt", read(build, flag), 0) for flag in self._flags]
        doubts += [exceeds(marker, build.binary("fmul", real(a), real(b))) for marker, a, b in self._products]
        for marker, first, terms in self._sums:
            total = build.cast("uitofp", _magnitude(build, first, marker.probe.is_signed), ir.DOUBLE)
            for seen, count in terms:
                times = build.binary("fadd", real(count), ir.constant(ir.DOUBLE, 1.0))
                total = build.binary("fadd", total, build.binary("fmul", real(seen), times))
            doubts.append(exceeds(marker, total))
        return reduce(partial(build.binary, "or"), doubts)


def _magnitude(build: ir.Builder, value: ir.Value, is_signed: bool) -> ir.Value:
    """An unsigned number that is no less than the absolute value, and stays so under `or`."""
    if is_signed and value.type == ir.I64:  # Few CPUs have `abs` for such lanes.
        return build.binary("xor", value, build.binary("add", value, value))
    return build.intrinsic("abs", value.type, value, ir.FALSE) if is_signed else value


def _second_run(code: Emitter, loop: Loop) -> tuple[ir.Function, list[ir.Value]]:
    """A function that runs the loop's tests, and the values to call it with."""
    body = [instruction for block in loop.blocks for instruction in block]
    deciding = _needed_within(loop, [x for x in body if x.is_terminator or is_marker(x)])
    kept = [instruction for instruction in body if instruction in deciding]
    operands = dict.fromkeys(x for user in kept for x in user.operands)
    outside = [x for x in operands if isinstance(x, ir.Argument | ir.Instruction) and x not in loop]
    inputs: list[ir.Value] = [*(x for x in outside if x is not code.frame.pointer), code.frame.pointer]
    signature = ir.FunctionType(ir.VOID, tuple(value.type for value in inputs))
    function = code.module.add_function("polyscop.again", signature, ["noinline", "nounwind", "cold"])
    entry, done = function.add_block("entry"), function.add_block("done")
    copies: dict[ir.Value, ir.Value] = dict(zip(inputs, function.arguments, strict=True))
    blocks = {block: function.add_block(block.name) for block in loop.blocks}
    copies |= {loop.entering[0]: entry, **{target: done for _, target in loop.exit_edges}}
    copies.update(blocks.items())
    for instruction in kept:
        copies[instruction] = clone = blocks[instruction.block].insert(instruction.clone())
        clone.metadata = {}
    for clone in function.instructions():
        clone.map_operands(lambda value: copies.get(value, value))
    ir.Builder(entry).jump(blocks[loop.header])
    ir.Builder(done).ret()
    report_all(code, function, stops=all(marker.probe.warn for marker in markers(code, kept)))
    return function, inputs
