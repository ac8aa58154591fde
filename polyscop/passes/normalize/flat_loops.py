"""Turn a loop whose counter is taken apart by `/` and `%` into a nest, with a loop for each part.

    for (p = 0; p < n*m; p++)                  for (i = 0; i < n; i++)
        b[(p % m)*n + p / m] = a[p];      =>       for (j = 0; j < m; j++) b[j*n + i] = a[i*m + j];

The counter is a number in a mixed radix. Each quotient or remainder is a *field* of it: its digits between
two weights. The weights must divide each other, and each ratio is the length of one loop. A test before the
nest finds all lengths positive and their product equal to the old trip count. Otherwise the old loop runs.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import cast

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import (
    Atom,
    Expander,
    Extremum,
    Iteration,
    Polynomial,
    ScalarEvolution,
    Wrap,
    modular,
    scalar_evolution,
)
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.analysis.scev.quotients import exact_quotient
from polyscop.ir import (
    DIVISIONS,
    I8,
    I64,
    VOID,
    Block,
    Branch,
    Builder,
    Instruction,
    IntType,
    Phi,
    Type,
    Value,
    constant,
)
from polyscop.ir.debuginfo import give_name, variables
from polyscop.ir.effects import has_side_effects
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.normalize.versions import split_at

_LEAST_CONSTANT = 4  # A smaller constant divisor picks a buffer or a channel, which the model handles.
_WIDE = IntType(128)
_ONE = Polynomial.of(1)

_Field = tuple[Polynomial, Polynomial | None]  # `counter % high / low`; without `high`, all upper digits.


@dataclass(frozen=True)
class FlatLoop:
    loop: Loop
    trips: Polynomial
    weights: list[Polynomial]  # Of the digits, from 1 upwards.
    lengths: list[Polynomial]  # Of their loops. The last is missing if only a division at run time finds it.
    fields: dict[Instruction, _Field]
    steps: dict[Phi, Polynomial]  # Of those PHIs of the header that move evenly.


def flat_loops(nest: Loop) -> list[FlatLoop]:
    if not any(instruction.opcode in DIVISIONS for block in nest.blocks for instruction in block):
        return []
    evolution = scalar_evolution(nest.header.function)
    return [
        found for loop in evolution.loops.loops if loop in nest and (found := _flat(evolution, loop, nest))
    ]


def _flat(evolution: ScalarEvolution, loop: Loop, nest: Loop) -> FlatLoop | None:
    trips = _trips(evolution, loop)
    if trips is None or not _is_fixed(evolution, trips, nest):
        return None
    weights, fields = _fields(evolution, loop, nest)
    lengths = list(filter(None, (exact_quotient(high, low) for low, high in pairwise(weights))))
    top = exact_quotient(modular(trips, _bits(fields)), weights[-1])
    if top == _ONE and lengths:  # As in `p / w % h` for `p < w*h`.
        whole, top = weights.pop(), lengths.pop()
        fields = {
            i: (low, None if high == whole else high) for i, (low, high) in fields.items() if low != whole
        }
    if not _is_worth_nesting(loop, weights[-1], fields, is_whole=top is not None):
        return None
    moving = (
        (phi, evolution.recurrence(evolution.modular(phi), loop))
        for phi in loop.header.phis
        if has_evolution(phi)
    )
    steps = {phi: parts[1] for phi, parts in moving if parts and _is_fixed(evolution, parts[1], nest)}
    return FlatLoop(loop, trips, weights, [*lengths, top] if top else lengths, fields, steps)


def _is_worth_nesting(
    loop: Loop, weight: Polynomial, fields: dict[Instruction, _Field], is_whole: bool
) -> bool:
    """`weight` is the largest, and `is_whole` says that the trip count is plainly a multiple of it.

    A lone remainder is more often a periodic border. Divisions by constants cost little.
    """
    has_quotient = any(division.opcode.endswith("div") for division in fields)
    if weight.constant is None:
        return is_whole or has_quotient
    return is_whole and has_quotient and bool(loop.children) and weight.constant >= _LEAST_CONSTANT


def _trips(evolution: ScalarEvolution, loop: Loop) -> Polynomial | None:
    """How often the body runs, wherever that is more than once. The loop must have its one test at an end."""
    count, exiting = evolution.backedge_count(loop), [block for block, _ in loop.exit_edges]
    if count is None or len(loop.latches) != 1:
        return None
    if isinstance(atom := count.atom, Extremum) and atom.kind == "max":
        others = [operand for operand in atom.operands if operand.constant != 0]
        count = others[0] if len(others) == 1 else count
    if exiting == loop.latches:
        return count + 1
    is_plain = exiting == [loop.header] and not any(map(has_side_effects, loop.header.instructions[:-1]))
    return count if is_plain else None


def _is_fixed(evolution: ScalarEvolution, value: Polynomial, nest: Loop) -> bool:
    return not evolution.varies_in(value, nest) and not any(isinstance(x, Iteration) for x in value.leaves)


def _bits(fields: dict[Instruction, _Field]) -> int:
    return min((cast(IntType, division.type).bits for division in fields), default=64)


def _fields(
    evolution: ScalarEvolution, loop: Loop, nest: Loop
) -> tuple[list[Polynomial], dict[Instruction, _Field]]:
    """The weights, and the divisions that give a field between two of them."""
    known: dict[Polynomial, _Field] = {Polynomial.of(evolution.iteration(loop)): (_ONE, None)}
    weights, fields = [_ONE], {}
    body = (
        block for block in loop.blocks if block is not loop.header or loop.exit_edges[0][0] in loop.latches
    )
    for division in (i for block in body for i in block if i.opcode in DIVISIONS):
        if not (isinstance(division.type, IntType) and division.type.bits <= I64.bits):
            continue
        dividend, divisor = map(evolution.modular, division.operands)
        if dividend not in known or not _is_fixed(evolution, divisor, nest) or divisor.interval[1] < 2:
            continue
        low, high = known[dividend]
        weight = low * divisor
        is_within = high is None or exact_quotient(high, weight)
        if is_within and all(exact_quotient(weight, w) or exact_quotient(w, weight) for w in weights):
            if weight not in weights:
                weights.insert(sum(exact_quotient(weight, w) is not None for w in weights), weight)
            result, is_quotient = evolution.modular(division), division.opcode.endswith("div")
            fields[division] = known[result] = (weight, high) if is_quotient else (low, weight)
            known |= {dividend - result * divisor: (low, weight)} if is_quotient else {}
    return weights, fields


def nest_flat_loops(nest: Loop) -> Outcome:
    flats, builder = flat_loops(nest), Builder.before(nest.entering[0].terminator)
    tests = [test for flat in flats for test in _tests(flat, builder)]
    holds = builder.freeze(reduce(lambda a, b: builder.binary("and", a, b), tests))
    header = cast(Block, split_at(nest, holds)[nest.header])
    for flat in flat_loops(cast(Loop, loop_forest(header.function).headed_by(header))):
        outermost = _Nesting(flat).build()
        header = outermost if flat.loop.header is header else header
    may_fail = any(len(flat.lengths) < len(flat.weights) for flat in flats)
    words = "a loop for each part of the counter that it takes apart with / and %"
    return Outcome([header, nest.header] if may_fail else [header], words)


def _lengths(flat: FlatLoop, builder: Builder) -> list[Value]:
    """The length of each loop, from the innermost outwards."""
    expander = Expander(builder)
    lengths = [expander.integer(length, I64) for length in flat.lengths]
    if len(lengths) < len(flat.weights):
        trips, weight = (builder.freeze(expander.integer(p, I64)) for p in (flat.trips, flat.weights[-1]))
        lengths.append(
            builder.binary("udiv", trips, builder.intrinsic("umax", I64, weight, constant(I64, 1)))
        )
    return lengths


def _tests(flat: FlatLoop, builder: Builder) -> list[Value]:
    """If these hold, no weight and no field overflows the narrowest division."""
    tests, total = [], cast(Value, constant(_WIDE, 1))
    for length in _lengths(flat, builder):
        total = builder.binary("mul", total, builder.resize(length, _WIDE))
        tests += [
            builder.compare("sgt", length, 0),
            builder.compare("ult", total, 1 << (_bits(flat.fields) - 1)),
        ]
    return [*tests, builder.compare("eq", total, Expander(builder).integer(flat.trips, _WIDE))]


def _formula(flat: FlatLoop, position: int) -> str:
    """A digit in the source's names, as in `p / width % height`."""
    names = variables(flat.loop.header.function)

    def name(leaf: Atom) -> str:
        value = getattr(leaf, "value", None)
        return names[value].name if value in names else "size"

    def factor(polynomial: Polynomial) -> str:
        while any(isinstance(atom, Wrap) for atom in polynomial.atoms):
            polynomial = polynomial.map_atoms(lambda atom: atom.operand if isinstance(atom, Wrap) else atom)
        text = polynomial.describe(name)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    counter = next((names[phi].name for phi in flat.steps if phi in names), "count")
    quotient = f" / {factor(flat.weights[position])}" if position else ""
    return (
        counter + quotient + (f" % {factor(flat.lengths[position])}" if flat.weights[position + 1 :] else "")
    )


class _Nesting:
    """Keeps a flat loop for its lowest digit, and puts a loop for each further digit around it."""

    def __init__(self, flat: FlatLoop) -> None:
        self.flat, self.header, [self.latch] = flat, flat.loop.header, flat.loop.latches
        [self.before] = flat.loop.entering
        [(self.exiting, self.after)] = flat.loop.exit_edges
        self.lengths = _lengths(flat, builder := Builder.before(self.before.terminator))
        for length in self.lengths[1:]:  # Their loops are tested at the end.
            builder.intrinsic("assume", VOID, builder.compare("sgt", length, 0), overloads=[], attributes=[])
        self.digits: list[Phi] = []

    def build(self) -> Block:
        """Returns the header of the outermost loop."""
        starts = {phi: phi.value_from(self.before) for phi in self.flat.steps}
        self._count_lowest_digit()
        ends = {
            phi: phi.value_from(self.latch) if self.exiting is self.latch else phi
            for phi in self.header.phis
            if phi not in starts and phi not in self.digits
        }
        header, exiting = self.header, self.exiting
        for length in self.lengths[1:]:
            header, exiting, ends = self._surround(header, exiting, ends, length)
        self._name_digits()
        for division, field in self.flat.fields.items():
            division.replace_and_erase(self._field(Builder.before(division), field, division.type))
        for phi, start in starts.items():
            phi.replace_and_erase(self._moved(phi, start))
        return header

    def _count_lowest_digit(self) -> None:
        digit = Builder(self.header).phi(I64, [(self.before, constant(I64, 0))], "part")
        following = Builder.before(self.latch.terminator).binary("add", digit, 1, ["nsw"])
        digit.add_incoming(self.latch, following)
        branch = cast(Branch, self.exiting.terminator)
        predicate = "sge" if branch.targets[0] is self.after else "slt"
        tested = following if self.exiting is self.latch else digit
        branch.set_operand(0, Builder.before(branch).compare(predicate, tested, self.lengths[0]))
        self.digits.append(digit)

    def _surround(
        self, inner: Block, exiting: Block, ends: dict[Phi, Value], length: Value
    ) -> tuple[Block, Block, dict[Phi, Value]]:
        """Put a loop around the one that `inner` heads. `ends` has the last value of each PHI to carry."""
        header, latch = (inner.function.add_block(block.name) for block in (self.header, self.latch))
        head, tail = Builder(header), Builder(latch)
        head.debug_location = tail.debug_location = self.exiting.terminator.metadata.get("dbg")
        carried = {}
        for phi in inner.phis:
            start = phi.value_from(self.before)
            if phi in ends:
                start = head.phi(phi.type, [(self.before, start), (latch, ends[phi])], phi.name)
                carried[start] = ends[phi]
            phi.remove_incoming(self.before)
            phi.add_incoming(header, start)
        self.digits.append(digit := head.phi(I64, [(self.before, constant(I64, 0))], "part"))
        head.jump(inner)
        digit.add_incoming(latch, following := tail.binary("add", digit, 1, ["nsw"]))
        back_edge = tail.branch(tail.compare("slt", following, length), header, self.after)
        back_edge.metadata |= self.latch.terminator.metadata  # So that remarks are about the user's loop.
        self.before.terminator.replace_operand(inner, header)
        exiting.terminator.replace_operand(self.after, latch)
        for phi in self.after.phis:
            phi.add_incoming(latch, phi.value_from(exiting))
            phi.remove_incoming(exiting)
        return header, latch, carried

    def _name_digits(self) -> None:
        """A digit gets the name of the variable that the source keeps it in, or else its formula: `p % m`."""
        names = variables(self.header.function)
        for position, digit in enumerate(self.digits):
            give_name(digit, _formula(self.flat, position))
        for division, field in self.flat.fields.items():
            low, high = self._positions(field)
            if high == low + 1 and division in names:
                give_name(self.digits[low], names[division].name)

    def _positions(self, field: _Field) -> tuple[int, int]:
        low, high = (
            len(self.digits) if weight is None else self.flat.weights.index(weight) for weight in field
        )
        return low, high

    def _field(self, builder: Builder, field: _Field, type: Type) -> Value:
        low, high = self._positions(field)
        value: Value = self.digits[high - 1] if low < high else constant(I64, 0)
        for position in reversed(range(low, high - 1)):
            value = builder.binary("mul", value, self.lengths[position], ["nsw"])
            value = builder.binary("add", value, self.digits[position], ["nsw"])
        narrow = builder.resize(value, type)
        if (
            isinstance(narrow, Instruction)
            and narrow.opcode == "trunc"
            and cast(IntType, type).bits >= _bits(self.flat.fields)
        ):
            narrow.flags = frozenset({"nsw", "nuw"})
        return narrow

    def _moved(self, phi: Phi, start: Value) -> Value:
        """The value of a PHI that takes the same step in each iteration of the flat loop."""
        builder, step = Builder.before(self.header.first_non_phi), self.flat.steps[phi]
        type = phi.type if isinstance(phi.type, IntType) else I64
        distance = builder.binary(
            "mul", self._field(builder, (_ONE, None), type), Expander(builder).integer(step, type)
        )
        return (
            builder.binary("add", distance, start)
            if isinstance(phi.type, IntType)
            else builder.gep(I8, start, distance)
        )
