"""Run the blocks of a loop's body for all lanes of a round.

Every block runs, under a mask of the lanes that reach it, and PHIs become selects. A divergent inner loop
repeats until no lane is left in it, and each lane keeps the values of its own last iteration:

    while (x > 1) {           do { n_kept = on ? n : n_kept;
        x = f(x);       =>         on = on && x > 1;
        n++;                       x = f(x);  n++;
    }                         } while (any(on));

Lanes that are off compute on, but they load nothing, store nothing and cannot trap. A lane that is about
to report an error ends the round, and the original loop reports it.
"""

from collections.abc import Sequence
from functools import partial, reduce

from polyscop.analysis.loops import Loop
from polyscop.ir import (
    DIVISIONS,
    DOUBLE,
    FALSE,
    I64,
    Alloca,
    Binary,
    Block,
    Call,
    Instruction,
    Load,
    Phi,
    Poison,
    Store,
    Value,
    constant,
)
from polyscop.ir.effects import is_speculatable, is_square_root
from polyscop.passes.exits.copies import add_hints
from polyscop.passes.lockstep.cost import break_even, divides_in_doubles
from polyscop.passes.lockstep.counted import exits_of, is_constant_query, is_failure
from polyscop.passes.lockstep.lanes import Lanes, Round
from polyscop.passes.lockstep.memory import RoundMemory
from polyscop.passes.lockstep.overlap import Overlaps
from polyscop.passes.merging import allow_poison
from polyscop.passes.widening import Widener

Edge = tuple[Block, Block]


class MaskedRun:
    """Emits a `VectorBody`. The PHIs of its header must be defined in `round` first."""

    def __init__(self, round: Round, overlaps: Overlaps) -> None:
        self.round, self.frame, self.build = round, round.frame, round.build
        self.body, self.counted = overlaps.body, overlaps.counted
        self.memory = RoundMemory(round, overlaps)
        self.edges: dict[Edge, Lanes] = {}  # The lanes that take each.
        self.balance = self.frame.slot(constant(I64, 0))  # Negative if too many lanes have been idle.
        self._masks: dict[Block, Lanes] = {}
        self._exits: dict[Loop, tuple[Block, list[Widener]]] = {}  # Where a uniform loop goes on, with what.

    def emit(self, loop: Loop, mask: Lanes, blocks: Sequence[Block] | None = None) -> None:
        """Emit one iteration of `loop`, or those of its blocks that are among `blocks`."""
        self._masks[loop.header] = mask
        for block in self.body.blocks if blocks is None else blocks:
            owner = self.counted.forest.innermost(block)
            if owner is loop and block in self.body.rare:
                self._rare_block(block)
            elif owner is loop:
                self._block(block, loop)
            elif owner and owner.parent is loop and owner.header is block:
                self._inner_loop(owner)

    def _rare_block(self, block: Block) -> None:
        self.frame.give_up_if(self.round.any(self._mask_of(block)))
        for instruction in block.instructions[:-1]:
            self.round.define_uniform(instruction, Poison.get(instruction.type))
        self._masks[block] = self.edges[block, block.successors[0]] = self.round.nowhere

    def _block(self, block: Block, loop: Loop) -> None:
        if block is not loop.header:
            self._masks[block] = self._mask_of(block)
            for phi in (phi for phi in block.phis if phi in self.body.needed):
                if phi in self.body.varying:
                    self.round.define(phi, self.join(phi, [self.round.of(v) for v in phi.operands]))
                else:
                    self.round.define_uniform(phi, self.round.scalar(phi.operands[0]))
        for instruction in block.instructions[len(block.phis) : -1]:
            if instruction in self.body.needed and instruction not in self.body.given:
                self._instruction(instruction, self._masks[block])
        self._branch(block, loop)

    def _mask_of(self, block: Block) -> Lanes:
        above = self.counted.dominators.parent[block]
        while above is not None and self.counted.forest.innermost(above) is not self._owner(block):
            above = self.counted.dominators.parent[above]
        if above is not None and self.body.always_follows(above, block):
            return self._masks[above]
        masks = (self.edges[source, block] for source in block.predecessors)
        return reduce(lambda a, b: self.round.combine("or", a, b), masks)

    def _owner(self, block: Block) -> Loop | None:
        return self.counted.forest.innermost(block)

    def join(self, phi: Phi, brought: Sequence[Lanes]) -> Lanes:
        """For each lane, that of `brought` which belongs to the edge of `phi` that the lane took."""
        joined = brought[0]
        for source, lanes in zip(phi.blocks[1:], brought[1:], strict=True):
            joined = self.round.select(self.edges[source, phi.block], lanes, joined)
        return joined

    def _branch(self, block: Block, loop: Loop) -> None:
        round, branch, mask = self.round, block.terminator, self._masks[block]
        targets = block.successors
        if len(targets) == 1 or branch not in self.body.needed:
            self.edges.update(((block, target), mask) for target in targets)
        elif any(map(is_failure, targets)):
            condition = round.of(branch.operands[0])
            round.give_up_if(
                mask,
                condition if is_failure(targets[0]) else round.combine("xor", condition, round.everywhere),
            )
            self.edges.update(((block, target), mask) for target in targets)
        elif loop not in self.body.divergent and not all(target in loop for target in targets):
            self._uniform_exit(block, loop)
        else:
            taken = self.edges[block, targets[0]] = round.both(mask, round.of(branch.operands[0]))
            self.edges[block, targets[1]] = round.combine("xor", mask, taken)

    def _uniform_exit(self, block: Block, loop: Loop) -> None:
        """A real branch. It is also taken if no lane is on, since the test may then be meaningless."""
        round, mask = self.round, self._masks[block]
        stays = round.scalar(block.terminator.operands[0])
        if block.successors[0] not in loop:
            stays = self.build.binary("xor", stays, -1)
        leaves = self.build.binary("xor", self.build.select(round.any(mask), stays, FALSE), -1)
        self._exits[loop] = self.frame.new_block("left"), [part.copy() for part in round.parts]
        self.frame.leave_if(leaves, self._exits[loop][0])
        self.edges.update(((block, target), mask) for target in block.successors)

    def _instruction(self, instruction: Instruction, mask: Lanes) -> None:
        round, build = self.round, self.build
        build.debug_location = instruction.metadata.get("dbg", build.debug_location)
        if isinstance(instruction, Load):
            self.memory.load(instruction, mask)
        elif is_constant_query(instruction):
            round.define_uniform(instruction, FALSE)
        elif isinstance(instruction, Store):
            self.memory.store(instruction, mask)
        elif isinstance(instruction, Call) and is_square_root(instruction):
            self._square_root(instruction, mask)
        elif isinstance(instruction, Binary) and any(
            instruction in t.links for t in self.body.totals.values()
        ):
            # Without its flags, since a lane's share may overflow where the total does not.
            round.define(instruction, round.combine(instruction.opcode, *map(round.of, instruction.operands)))
        elif instruction.opcode in DIVISIONS and instruction not in self.body.varying:
            left, right = map(round.scalar, instruction.operands)
            right = build.select(round.any(mask), right, constant(right.type, 1))
            round.define_uniform(instruction, build.binary(instruction.opcode, left, right))
        elif divides_in_doubles(instruction):
            round.define(
                instruction,
                list(map(partial(self._divide, instruction.opcode), *map(round.of, instruction.operands))),
            )
        elif instruction not in self.body.varying and is_speculatable(instruction):
            copy = instruction.clone(round.scalar)
            allow_poison(copy)  # It also runs when no lane is on.
            round.define_uniform(instruction, build.insert(copy))
        else:
            for part, lanes in zip(round.parts, mask, strict=True):
                part.widen(instruction, lanes)

    def _divide(self, opcode: str, left: Value, right: Value) -> Value:
        build, sign = self.build, opcode[0]
        numbers = [build.cast(f"{sign}itofp", side, side.type.with_scalar(DOUBLE)) for side in (left, right)]
        quotient = build.cast(f"fpto{sign}i", build.binary("fdiv", numbers[0], numbers[1]), left.type)
        return (
            quotient
            if opcode.endswith("div")
            else build.binary("sub", left, build.binary("mul", quotient, right))
        )

    def _square_root(self, call: Call, mask: Lanes) -> None:
        """A negative number would set `errno`, which is left to the original loop."""
        round, build, [argument] = self.round, self.build, call.arguments
        lanes = round.of(argument)
        round.give_up_if(mask, [build.compare("olt", vector, 0) for vector in lanes])
        if call in self.body.varying:
            round.define(call, [build.intrinsic("sqrt", vector.type, vector) for vector in lanes])
        else:
            round.define_uniform(call, build.intrinsic("sqrt", call.type, round.scalar(argument)))

    def _inner_loop(self, loop: Loop) -> None:
        [before] = loop.entering
        mask = self.edges[before, loop.header]
        phis = [phi for phi in loop.header.phis if phi in self.body.needed]
        starts = (
            self.round.zeros(phi.type) if phi in self.body.totals else self._passed(phi, before)
            for phi in phis
        )
        carried = dict(zip(phis, map(self.round.slots, starts), strict=True))
        self.memory.open(loop)
        if loop in self.body.divergent:
            self._divergent_loop(loop, mask, carried)
        else:
            self._uniform_loop(loop, mask, carried)

    def _uniform_loop(self, loop: Loop, mask: Lanes, carried: dict[Phi, list[Alloca]]) -> None:
        header, step = self._open(loop, carried)
        self.emit(loop, mask)
        self._close(loop, carried, step)
        add_hints(self.build.jump(header))
        after, self.round.parts = self._exits[loop]
        self.build.move_to_end(after)

    def _divergent_loop(self, loop: Loop, entering: Lanes, carried: dict[Phi, list[Alloca]]) -> None:
        round, exits = self.round, exits_of(loop)
        active = round.slots(round.packed(entering))
        kept = {value: round.slots(round.zeros(value.type)) for value in self.body.results_of(loop)}
        taken = {edge: round.slots(round.packed(round.nowhere)) for edge in exits[1:]}
        header, step = self._open(loop, carried)
        mask = round.unpacked(round.get(active))
        round.occupied += [mask] * (entering in round.occupied)
        self.emit(loop, mask)
        for value, slots in kept.items():
            round.set(slots, round.select(mask, round.of(value), round.get(slots)))
        for edge, slots in taken.items():
            round.set(
                slots, round.packed(round.combine("or", round.unpacked(round.get(slots)), self.edges[edge]))
            )
        staying = self.edges[loop.latches[0], loop.header]
        self._close(loop, carried, step)
        round.set(active, round.packed(staying))
        busy = round.busy_positions(staying)
        surplus = self.build.binary("sub", busy, break_even(self.body, round.shape))
        self.build.store(self.build.binary("add", self.frame.get(self.balance), surplus), self.balance)
        self.frame.repeat_if(self.build.compare("ne", busy, 0), header)
        for value, slots in kept.items():
            round.define(value, round.get(slots))
        for edge, slots in taken.items():
            self.edges[edge] = round.unpacked(round.get(slots))
            entering = round.combine("xor", entering, self.edges[edge])
        self.edges[exits[0]] = entering

    def _passed(self, phi: Phi, source: Block) -> list[Value]:
        value = phi.value_from(source)
        return self.round.of(value) if phi in self.body.varying else [self.round.scalar(value)]

    def _open(self, loop: Loop, carried: dict[Phi, list[Alloca]]) -> tuple[Block, Alloca]:
        """Start the header. Returns it, and the slot that counts the iterations."""
        step = self.frame.slot(constant(I64, 0))
        header = self.frame.enter("inner")
        self.memory.steps[loop] = self.frame.get(step)
        for phi, slots in carried.items():
            if phi in self.body.varying:
                self.round.define(phi, self.round.get(slots))
            else:
                self.round.define_uniform(phi, self.frame.get(slots[0]))
        return header, step

    def _close(self, loop: Loop, carried: dict[Phi, list[Alloca]], step: Alloca) -> None:
        """A lane that has left stops multiplying, or it might go on to slow subnormal numbers."""
        round, [latch] = self.round, loop.latches
        for phi, slots in carried.items():
            lanes, update = self._passed(phi, latch), phi.value_from(latch)
            decays = isinstance(update, Instruction) and update.opcode in ("fmul", "fdiv")
            if decays and loop in self.body.divergent and phi in self.body.varying:
                lanes = round.select(self.edges[latch, loop.header], lanes, round.get(slots))
            round.set(slots, lanes)
        self.build.store(self.build.binary("add", self.memory.steps[loop], 1), step)
