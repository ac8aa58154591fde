"""Split a loop over all elements of an image into one over its rows and one within a row.

    for i in 0..h*w: b[i] = f(a[i])     =>      if 0 < h, w < 2^31:
                                                    for y in 0..h, x in 0..w: b[y*w + x] = f(a[y*w + x])
                                                else: the loop as it was

The row lengths are those with which other nests index the same buffers. If no nest has rows, they are made
up, so that stages can still take turns. A count that does not show its factors, like a vector's
`size()`, is guessed to be that of the whole buffer, which is then tested. The loop as it was stays behind a
marker by which the model assumes that it does not run.
"""

from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import cast

from polyscop.analysis.buffers import SIZE_ARGUMENTS, Buffer
from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.regions import RARE_PATH
from polyscop.analysis.scev import Address, Expander, Extremum, Polynomial, Unknown, divide, scalar_evolution
from polyscop.analysis.scev.atoms import as_integer
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import (
    I8,
    I32,
    I64,
    VOID,
    Alloca,
    Block,
    Builder,
    Call,
    Compare,
    Instruction,
    IntType,
    MemoryInstruction,
    Phi,
    Value,
    zero,
)
from polyscop.ir.edit import erase_if_dead, split_predecessors, uses_of
from polyscop.ir.effects import has_side_effects
from polyscop.passes.normalize.copying import copy_loop
from polyscop.passes.promotion import promote
from polyscop.schedule.flat_rows import SHORTEST_ROW
from polyscop.scop.construct.shapes import divided
from polyscop.scop.detect.references import is_obstacle
from polyscop.scop.source_names import without_wraps
from polyscop.stages.chains import large_buffers, loop_at

_MADE_UP_ROW = 512  # Elements.
_LEAST_TRIPS = 32  # In a row of unknown length, or of rows that are made up.
_NAMES = ("column", "row")


@dataclass(frozen=True, slots=True)
class _Shape:
    """The loops to make."""

    total: Polynomial
    sizes: list[Polynomial]  # Their trip counts, outermost first.
    is_ragged: bool  # Whether the last row may be cut short.

    def must_be_long(self, values: list[Value]) -> list[Value]:
        """Of the `values` of the sizes, the one below which the flat loop is faster, if any."""
        return values[:1] if self.is_ragged else [] if self.sizes[-1].constant else values[-1:]


def split_flat_loop(header: Block, first_stage: Block) -> bool:
    """Split the loop with this header if it is flat. Its sizes are worked out before `first_stage`."""
    loop = loop_at(header)
    if not (trips := _is_plain(loop) and _trips(loop)) or (shape := _shape(loop, trips[0])) is None:
        return False
    places = (around.entering[0] for around in loop_at(first_stage).nest if len(around.entering) == 1)
    above = (block for block in places if dominators(header.function).dominates(block, header))
    place = next((block for block in above if all(_is_ready(p, block) for p in (*trips, *shape.sizes))), None)
    if place is not None:
        _Splitter(loop, trips, shape, Builder.before(place.terminator)).split()
    return place is not None


def _is_plain(loop: Loop) -> bool:
    """Whether the loop has no other in it, leaves only by a test at its top, and hands on only its PHIs."""
    computed = (i for block in loop.blocks for i in block if i not in loop.header.phis)
    return (
        not loop.children
        and len(loop.entering) == len(loop.latches) == 1
        and [source for source, _ in loop.exit_edges] == [loop.header] != loop.latches
        and loop.header.terminator.opcode == "br"
        and all(user in loop for instruction in computed for user in instruction.users)
        and not any(has_side_effects(i) for i in loop.header if not i.is_terminator)
        and not any(is_obstacle(instruction) for block in loop.blocks for instruction in block)
    )


def _trips(loop: Loop) -> tuple[Polynomial, Polynomial] | None:
    """How often the loop runs, provided that the second value is zero: a pointer might step over its end."""
    evolution, test = scalar_evolution(loop.header.function), loop.header.terminator.operands[0]
    if (found := evolution.exit_count(loop, loop.header)) is None or found.exact:
        return (found.count, Polynomial()) if found else None
    if not (isinstance(test, Compare) and test.predicate in ("eq", "ne") and evolution.bits(test.left) == 64):
        return None
    gap = as_integer(evolution.signed(test.left)) - as_integer(evolution.signed(test.right))
    return found.count, gap.substitute({evolution.iteration(loop): found.count})


def _is_ready(polynomial: Polynomial, block: Block) -> bool:
    """Whether the value can be computed at the end of `block`."""
    tree = dominators(block.function)
    values = [leaf.value if isinstance(leaf, Unknown | Address) else None for leaf in polynomial.leaves]
    made = (value for value in values if isinstance(value, Instruction))
    return None not in values and all(not v.is_terminator and tree.dominates(v.block, block) for v in made)


def _shape(loop: Loop, count: Polynomial) -> _Shape | None:
    """None if `loop` does not run over a whole image."""
    found = [_rows(loop, buffer) for buffer in _connected_buffers(loop)]
    strides, whole = max(filter(None, found), key=lambda pair: len(pair[0]), default=(None, None))
    if strides is None:
        return None
    total = _unwrapped(count)
    if isinstance(total.atom, Extremum) and total.atom.kind == "max":
        total = max(total.atom.operands, key=lambda operand: operand.constant is None or operand.constant)
    strides = strides or [Polynomial.of(_MADE_UP_ROW)]
    is_unrelated = whole is not None and not total.leaves.keys() <= whole.leaves.keys()
    for guess in (total, whole) if whole and is_unrelated and strides[0].constant is None else (total,):
        ratios = [divided(outer, inner) for outer, inner in pairwise([guess, *strides, Polynomial.of(1)])]
        if not any(rest.terms for _, rest in ratios):
            return _Shape(guess, [size for size, _ in ratios], is_ragged=False)
    if (length := strides[0].constant) is None:
        return None
    return _Shape(total, [divide("floordiv", total + (length - 1), length), strides[0]], is_ragged=True)


def _unwrapped(polynomial: Polynomial) -> Polynomial:
    """What the value is if nothing in it overflows, even within a quotient or a maximum."""
    return without_wraps(polynomial).map_atoms(
        lambda atom: atom.with_operands(list(map(_unwrapped, atom.operands))) if atom.operands else atom
    )


def _rows(loop: Loop, buffer: Buffer) -> tuple[list[Polynomial], Polynomial | None] | None:
    """The elements in a plane and in a row of `buffer`, and in all of it. None if no loop walks along it."""
    steps = [_byte_steps(access, loop) for access in buffer.writes + buffer.reads]
    size = min((abs(step.constant) for own in steps for step in own if step.constant), default=0)
    if not size:
        return None
    whole = ([step // size for step in own if step.common_factor % size == 0] for own in steps)
    long = ([s for s in own if s.constant is None or s.constant >= SHORTEST_ROW] for own in whole)
    room = _bytes_in(buffer)
    return max(long, key=len), room // size if room and room.common_factor % size == 0 else None


def _byte_steps(access: Instruction, stage: Loop) -> list[Polynomial]:
    """How far each loop around `access` moves it, but for the loops around `stage`."""
    evolution, inner = scalar_evolution(access.function), loop_forest(access.function).innermost(access.block)
    if not isinstance(access, MemoryInstruction) or inner is None:
        return []
    address = without_wraps(evolution.signed(access.pointer))
    parts = (address.split(evolution.iteration(loop)) for loop in inner.nest if loop not in stage.nest[:-1])
    return [part[1] for part in parts if part and part[1].terms]


def _bytes_in(buffer: Buffer) -> Polynomial | None:
    """The likely size of a buffer on the heap."""
    if not isinstance(call := buffer.allocation, Call):
        return None
    position = SIZE_ARGUMENTS.get(call.callee_name)
    factors = call.arguments if position is None else [call.arguments[position]]
    return without_wraps(reduce(Polynomial.__mul__, map(scalar_evolution(call.function).signed, factors)))


def _connected_buffers(loop: Loop) -> list[Buffer]:
    """Those that `loop` touches, and those that other plain loops touch together with them."""
    forest, pending = loop_forest(loop.header.function), large_buffers(loop.header.function)
    loops, found = [loop], []
    for current in loops:
        for buffer in [b for b in pending if any(access in current for access in b.reads + b.writes)]:
            pending.remove(buffer)
            found.append(buffer)
            users = (forest.innermost(access.block) for access in buffer.reads + buffer.writes)
            loops += [user for user in users if user and user.parent is loop.parent]
    return found


class _Splitter:
    """Rewrites one loop. `code` is at the place where its sizes are worked out."""

    def __init__(
        self, loop: Loop, trips: tuple[Polynomial, Polynomial], shape: _Shape, code: Builder
    ) -> None:
        self.header, self.function, self.shape = loop.header, loop.header.function, shape
        evolution = scalar_evolution(self.function)
        counters = (phi for phi in loop.header.phis if has_evolution(phi))
        courses = ((phi, evolution.recurrence(evolution.modular(phi), loop)) for phi in counters)
        self.steps = {phi: step for phi, course in courses if course and (step := course[1].constant)}
        self.type = I32 if any(phi.type == I32 for phi in self.steps) else I64
        self.fits = code.freeze(self._test(code, *trips))
        self.sizes = [Expander(code).integer(size, self.type) for size in shape.sizes]
        self.total = Expander(code).integer(shape.total, self.type) if shape.is_ragged else None

    def _test(self, code: Builder, count: Polynomial, miss: Polynomial) -> Value:
        """Whether the new loops run `count` iterations in all, without overflow, and are worth it."""
        shape, expander = self.shape, Expander(code)
        sizes = [expander.integer(size, I64) for size in shape.sizes]
        product = reduce(partial(code.binary, "mul"), sizes)
        total = expander.integer(shape.total, I64) if shape.is_ragged else product
        limits = [(size, 1 << 62 // len(sizes)) for size in sizes]
        limits += [(number, 1 << self.type.bits - 2) for number in (*sizes, product, total)]
        tests = [code.compare("ult", number, limit) for number, limit in limits]
        tests += [code.compare("uge", size, _LEAST_TRIPS) for size in shape.must_be_long(sizes)]
        tests += [code.compare("eq", expander.integer(count, I64), total)]
        tests += [code.compare("eq", expander.integer(miss, I64), 0)] if miss.terms else []
        return reduce(partial(code.binary, "and"), tests)

    def split(self) -> None:
        header, loop = self.header, loop_at(self.header)
        [latch], [(_, after)] = loop.latches, loop.exit_edges
        choice, exit = split_predecessors(header, loop.entering), split_predecessors(after, [header])
        starts = {phi: phi.value_from(choice) for phi in self.steps}
        slots = {phi: _demote(phi, loop, choice) for phi in header.phis}
        code = self._keep_as_it_is(loop, choice, exit)
        marks = latch.terminator.metadata.pop("llvm.loop", None)
        position, again = self._nest(code, exit, marks)
        for phi, step in self.steps.items():
            code.store(_advanced(code, starts[phi], step, position), slots[phi])
        code.jump(header)
        latch.terminator.replace_operand(header, again)
        [stay] = [block for block in header.successors if block is not exit]
        header.terminator.erase()
        Builder(header).jump(stay)
        promote(self.function, list(slots.values()))
        erase_if_dead([instruction for block in loop.blocks for instruction in block])

    def _keep_as_it_is(self, loop: Loop, choice: Block, exit: Block) -> Builder:
        """Let `choice` go to a copy of the loop unless the sizes fit. Returns the place for when they do."""
        copy = cast(Block, copy_loop(loop, [(self.header, exit)])[self.header])
        copy.name = f"{copy.name}.flat"
        code, fitting = Builder(self.function.add_block("flat")), self.function.add_block()
        code.debug_location = self.header.terminator.metadata.get("dbg")
        code.intrinsic(RARE_PATH, VOID, overloads=[], attributes=[])
        code.jump(copy)
        choice.terminator.erase()
        Builder(choice).branch(self.fits, fitting, code.block)
        code.move_to_end(fitting)
        return code

    def _nest(self, code: Builder, exit: Block, marks: str | None) -> tuple[Value, Block]:
        """Emit the new loops, and leave `code` in their body.

        Returns the number of the iteration among all, and the block that goes on to the next.
        """
        name, position, flags = self.header.name, None, ("nuw", "nsw")
        self.header.name = f"{name}.body"
        for depth, size in enumerate(self.sizes):
            top, body, again = (self.function.add_block(n) for n in (name + ".row" * depth, "", ""))
            first = position and code.binary("mul", position, size, flags)
            entry = code.jump(top).block
            code.move_to_end(top)
            counter = code.phi(self.type, [(entry, zero(self.type))], _NAMES[len(self.sizes) - depth > 1])
            position = code.binary("add", first, counter, flags) if first else counter
            test = code.compare("slt", counter, size)
            if first and self.total:
                test = code.binary("and", test, code.compare("slt", position, self.total))
            code.branch(test, body, exit)
            code.move_to_end(again)
            counter.add_incoming(again, code.binary("add", counter, 1, flags))
            code.jump(top).metadata.update({"llvm.loop": marks} if marks else {})
            code.move_to_end(body)
            exit = again
        assert position is not None
        return position, exit


def _demote(phi: Phi, loop: Loop, entering: Block) -> Alloca:
    """Replace a PHI of the loop's header by a stack slot, which also has its value after the loop."""
    slot = Builder(entering).alloca(phi.type, phi.name)
    for user, position, place in uses_of(phi):
        if place not in loop:
            user.set_operand(position, Builder.before(place).load(phi.type, slot))
    for block in (entering, *loop.latches):
        Builder.before(block.terminator).store(phi.value_from(block), slot)
    phi.replace_and_erase(Builder.before(loop.header.first_non_phi).load(phi.type, slot))
    return slot


def _advanced(code: Builder, start: Value, step: int, count: Value) -> Value:
    """A counter or a pointer after `count` steps."""
    if not isinstance(start.type, IntType):
        distance = code.binary("mul", code.resize(count, I64), step, ["nsw"])
        return code.gep(I8, start, distance)
    distance = code.binary("mul", code.resize(count, start.type), step)
    return code.binary("add", distance, start)
