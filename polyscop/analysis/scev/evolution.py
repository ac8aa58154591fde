"""The evolution of each value of a function, worked out on demand."""

from __future__ import annotations

from polyscop.analysis.cache import analysis
from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev.atoms import Address, Iteration, Unknown, extremum, modular, pointer_base
from polyscop.analysis.scev.bounded import bounded_step
from polyscop.analysis.scev.exits import ExitCount, exit_count
from polyscop.analysis.scev.joins import common_value, comparison_on_edge
from polyscop.analysis.scev.polynomial import Atom, Polynomial
from polyscop.analysis.scev.rules import Readings, apply_rule, inputs, readings, wrapped, wrapped_pointer
from polyscop.ir import Block, Branch, ConstantInt, Function, Instruction, IntType, Phi, PointerType, Value

MAX_KEY_LENGTH = 600  # A value with a longer polynomial, about 50 terms, becomes a variable itself.
MAX_JOINED_VALUES = 4  # The inputs of a PHI that are compared with each other.
MAX_OPEN_PHIS = 12  # How many counters may wait for each other's steps at one time.


def has_evolution(value: Value) -> bool:
    """Whether scalar evolution describes values of this type: integers and pointers."""
    return isinstance(value.type, IntType | PointerType)


class ScalarEvolution:
    """The integer and pointer values of one function as polynomials.

    Polynomials of different functions cannot be mixed.
    """

    def __init__(self, function: Function, within: Loop | None = None, plain: bool = False) -> None:
        """With `within`, the PHIs outside that loop are unknown, which keeps the work local.

        A `plain` one learns that a step does not wrap only from its flags.
        """
        self._plain = plain
        self.layout = function.module.layout
        self.loops = loop_forest(function)
        self.dominators = dominators(function)
        blocks = list(within.blocks) if within else function.blocks
        self._within = within
        values = [*function.arguments, *blocks, *(instruction for block in blocks for instruction in block)]
        self._numbers = {value: number for number, value in enumerate(values)}
        self._known: dict[Value, Readings] = {}
        self._counts: dict[Loop, Polynomial | None] = {}
        self._open_phis: list[list[Value]] = []  # For each, the values that were worked out meanwhile.

    def signed(self, value: Value) -> Polynomial:
        """The polynomial of `value`: an integer read as signed, or a base pointer plus a byte offset."""
        return self.readings(value).signed

    def unsigned(self, value: Value) -> Polynomial:
        return self.readings(value).unsigned

    def modular(self, value: Value) -> Polynomial:
        """The polynomial of `value` without its wraps, for matching.

        Values with the same one have the same bits.
        """
        return modular(self.signed(value), self.bits(value))

    def bits(self, value: Value) -> int:
        type = value.type
        return type.bits if isinstance(type, IntType) else self.layout.index_type(type).bits

    def unknown(self, value: Value) -> Unknown:
        return Unknown(value, self._numbers.setdefault(value, len(self._numbers)), self.bits(value))

    def iteration(self, loop: Loop) -> Iteration:
        return Iteration(loop, self._numbers[loop.header])

    def varies_in(self, polynomial: Polynomial, loop: Loop) -> bool:
        """Whether the value may differ between two iterations of `loop`."""
        return any(
            (leaf.loop if isinstance(leaf, Iteration) else leaf.value) in loop
            for leaf in polynomial.leaves
            if isinstance(leaf, Iteration | Unknown | Address)
        )

    def recurrence(self, polynomial: Polynomial, loop: Loop) -> tuple[Polynomial, Polynomial] | None:
        """The start and the step, if the value changes by the same amount in each iteration of `loop`."""
        parts = polynomial.split(self.iteration(loop))
        return None if parts is None or any(self.varies_in(part, loop) for part in parts) else parts

    def exit_count(self, loop: Loop, exiting: Block) -> ExitCount | None:
        """How often `loop` jumps back before it leaves from `exiting`, if no other exit comes first."""
        return exit_count(self, loop, exiting)

    def backedge_count(self, loop: Loop) -> Polynomial | None:
        """Exactly how often `loop` jumps back, or None."""
        if loop in self._counts:
            return self._counts[loop]
        exits = [self.exit_count(loop, block) for block in dict.fromkeys(b for b, _ in loop.exit_edges)]
        counts = [found.count for found in exits if found and found.exact]
        count = extremum("min", counts) if exits and len(counts) == len(exits) else None
        if not self._open_phis:
            self._counts[loop] = count
        return count

    def at_scope(self, polynomial: Polynomial, scope: Loop | None) -> Polynomial:
        """The value as seen from `scope`: loops that have ended by then get their final counts, if known."""
        while len(polynomial.key) <= MAX_KEY_LENGTH:
            finals: dict[Atom, Polynomial] = {}
            for leaf in polynomial.leaves:
                if isinstance(leaf, Iteration) and scope not in leaf.loop:
                    count = self.backedge_count(leaf.loop)
                    finals |= {leaf: count} if count else {}
            if not finals:
                break
            polynomial = polynomial.substitute(finals)
        return polynomial

    def readings(self, value: Value) -> Readings:
        try:
            return self._known.get(value) or self._work_out(value)
        except BaseException:  # After Ctrl-C, what is known may rest on a PHI that was still open.
            self._known.clear()
            self._open_phis.clear()
            raise

    def _work_out(self, value: Value) -> Readings:
        pending = [value]
        while pending:
            current = pending[-1]
            if current in self._known:
                pending.pop()
                continue
            needed = self._inputs(current)
            if missing := [operand for operand in needed if operand not in self._known]:
                pending += missing
                continue
            found = self._evaluate(current, [self._known[operand] for operand in needed])
            if found is None or max(len(reading.key) for reading in found) > MAX_KEY_LENGTH:
                found = self._opaque(current)
            self._known[current] = found
            if self._open_phis:
                self._open_phis[-1].append(current)
        return self._known[value]

    def _opaque(self, value: Value) -> Readings:
        itself = Polynomial.of(self.unknown(value))
        return (
            readings(self.bits(value), itself)
            if isinstance(value.type, IntType)
            else Readings(itself, itself)
        )

    def _inputs(self, value: Value) -> list[Value]:
        """The values whose evolutions that of `value` needs.

        They never form a cycle, since back edges are left out.
        """
        if isinstance(value, Instruction) and value.block not in self.dominators:
            return []
        if not isinstance(value, Phi):
            return list(inputs(value))
        if self._within and value not in self._within:
            return []
        index, loop = self.dominators.index, self.loops.headed_by(value.block)
        entries = [(b, v) for b, v in value.incoming if b in index and (loop is None or b not in loop)]
        is_forward = all(index[block] < index[value.block] for block, _ in entries)
        sources = list(dict.fromkeys(source for _, source in entries))
        if not is_forward or len(sources) > (1 if loop else MAX_JOINED_VALUES):
            return []
        tested = [side for block, _ in entries for side in comparison_on_edge(block, value.block)[1]]
        return sources if len(sources) == 1 else sources + tested

    def _evaluate(self, value: Value, operands: list[Readings]) -> Readings | None:
        if isinstance(value, ConstantInt):
            return Readings(Polynomial.of(value.value), Polynomial.of(value.unsigned))
        if not operands:
            return None
        if not self._plain and (step := bounded_step(value, self.dominators)):
            return readings(self.bits(value), unsigned=operands[0].unsigned + step)
        if not isinstance(value, Phi):
            return apply_rule(value, operands, self.layout)
        loop = self.loops.headed_by(value.block)
        if loop is not None:
            return self._counter(value, loop, operands[0])
        incoming = [(block, source) for block, source in value.incoming if block in self.dominators]
        return common_value(self, value, incoming)

    def _counter(self, phi: Phi, loop: Loop, start: Readings) -> Readings | None:
        """The evolution of a header PHI that changes by a loop-invariant step; None if it does not."""
        if len(self._open_phis) >= MAX_OPEN_PHIS:
            return None
        before = self._opaque(phi)
        after = self._in_terms_of(phi, loop)
        if after is None:
            return None
        bits, count = self.bits(phi), self.iteration(loop)
        steps = [later - earlier for later, earlier in zip(after, before, strict=True)]
        signed, unsigned = (
            None if self.varies_in(step, loop) else first + step * count
            for first, step in zip(start, steps, strict=True)
        )
        is_pointer = isinstance(phi.type, PointerType)
        if signed or unsigned:
            return Readings(signed, signed) if signed and is_pointer else readings(bits, signed, unsigned)
        if not self.varies_in(step := modular(steps[0], bits), loop):
            total = start.signed + step * count
            return Readings(*[wrapped_pointer(total, bits)] * 2) if is_pointer else wrapped(bits, total)
        return self._lagging(loop, start, after, bits)

    def _lagging(self, loop: Loop, start: Readings, after: Readings, bits: int) -> Readings | None:
        """The evolution of a PHI that holds what a counter held one iteration earlier; None if it does not.

        `start` is its first value, and `after` the one from the back edge.
        """
        signed, unsigned = (
            later - parts[1]
            if (parts := self.recurrence(later, loop)) and parts[0] - parts[1] == first
            else None
            for first, later in zip(start, after, strict=True)
        )
        if signed and pointer_base(signed):
            return Readings(signed, signed)
        return readings(bits, signed, unsigned) if signed or unsigned else None

    def _on_back_edge(self, phi: Phi, loop: Loop, latch: Block) -> Readings:
        """The evolution of the value that `phi` gets from `latch`.

        That value may use the latch's own test, as Rust's `i += (i < n) as usize` does.
        """
        branch = latch.terminator
        known: dict[Atom, Polynomial] = {}
        if isinstance(branch, Branch) and branch.condition is not None and len(latch.successors) == 2:
            known[self.unknown(branch.condition)] = Polynomial.of(-int(branch.targets[0] is loop.header))
        found = self.readings(phi.value_from(latch))
        return Readings(*(self.at_scope(reading.substitute(known), loop) for reading in found))

    def _in_terms_of(self, phi: Phi, loop: Loop) -> Readings | None:
        """The value that `phi` gets from the back edges, with `phi` itself as an unknown.

        The cached results that mention this unknown are dropped afterwards.
        """
        self._known[phi] = self._opaque(phi)
        self._open_phis.append([])
        results = {self._on_back_edge(phi, loop, latch) for latch in loop.latches}
        variables = self.unknown(phi), Address(self.unknown(phi))
        for value in [*self._open_phis.pop(), phi]:
            if any(v in reading.leaves for reading in self._known[value] for v in variables):
                del self._known[value]
            elif self._open_phis:
                self._open_phis[-1].append(value)
        return results.pop() if len(results) == 1 else None


@analysis
def scalar_evolution(function: Function) -> ScalarEvolution:
    return ScalarEvolution(function)


@analysis
def plain_evolution(function: Function) -> ScalarEvolution:
    return ScalarEvolution(function, plain=True)
