"""What one iteration hands to the next, other than counters.

- A *lagging* value, `previous = a[i]`, is computed again from the iteration before: as `a[i - 1]`.
- A *reduction*, `sum += a[i]`, combines terms by an operation for which their order does not matter.
- A *latest* value, `if (a[i] == x) found = i`, is that of the last iteration which assigns it.

No condition, term or stored value may depend on the last two kinds; `plan` checks that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from polyscop.analysis.pointers import underlying_objects
from polyscop.analysis.scev.atoms import type_range
from polyscop.ir import (
    EXTREMA,
    FALSE,
    I1,
    I8,
    I32,
    TRUE,
    Binary,
    Branch,
    Builder,
    Call,
    Cast,
    Compare,
    ConstantInt,
    IntType,
    Phi,
    PointerType,
    Select,
    Value,
    constant,
)
from polyscop.ir.debuginfo import source_variable, variables
from polyscop.passes.exits.body import Body, Stream
from polyscop.passes.exits.narrowing import hull, signedness
from polyscop.passes.exits.recurrences import LinearValue
from polyscop.passes.exits.shape import Unsuitable

_ARITHMETIC = ("add", "mul", "and", "or", "xor")


@dataclass(frozen=True, slots=True)
class Term:
    operation: str
    value: Value
    when: Value = TRUE


@dataclass(frozen=True, slots=True)
class CarriedReduction:
    """A PHI that each iteration combines with `term`. A narrower term is extended first."""

    phi: Phi
    operation: str
    term: Value
    signed: bool
    wide_operation: str  # On the PHI's type. A signed maximum of zero-extended terms is unsigned on those.
    shift: int = 0  # The term counts in units of 2 to this power.

    @property
    def identity(self) -> Value:
        assert isinstance(self.term.type, IntType)
        return _identity(self.operation, self.term.type)


@dataclass(frozen=True, slots=True)
class Latest:
    phi: Phi
    when: Value
    value: Value


def _identity(operation: str, type: IntType) -> Value:
    if operation in EXTREMA:
        return constant(type, type_range(type.bits, operation[0] == "s")[operation.endswith("min")])
    return constant(type, {"mul": 1, "and": -1}.get(operation, 0))


def variable_name(phi: Phi) -> str:
    """For messages. A name in the IR counts only without debug info, and one of a library never."""
    name = source_variable(phi.function, phi)
    if name.startswith("__") or (variables(phi.function) and phi not in variables(phi.function)):
        name = ""
    return f"`{name}`" if name else "a value"


def resolve_lagging(body: Body) -> dict[Phi, Value]:
    """Replace each PHI that only repeats a value of the previous iteration by an expression for that value.

    Return the expressions by PHI.
    """
    build, counters = body.build, body.recurrences.counters
    carried = {phi for phi in body.updates if phi not in counters}
    earlier: dict[Value, Value] = {
        phi: build.gep(I8, phi, -step)
        if isinstance(phi.type, PointerType)
        else build.binary("sub", phi, step)
        for phi, step in counters.items()
    }
    lagging, flags = {}, _flags(body)
    for phi, update in body.updates.items():
        update = build.substitute(update, flags)
        inputs = build.inputs([update])
        streams = [stream for stream in body.streams if stream.old in inputs]
        if phi in carried and carried.isdisjoint(inputs) and all(s.is_always_touched for s in streams):
            earlier |= {s.old: _one_behind(body, s).old for s in streams if s.old not in earlier}
            lagging[phi] = build.substitute(update, earlier)
    replacements: dict[Value, Value] = dict(lagging.items())
    body.rewrite(lambda value: build.substitute(value, replacements))
    return lagging


def _flags(body: Body) -> dict[Value, Value]:
    """The PHIs whose value the exit tests fix in each iteration that goes on, as in `while (!found)`."""
    known: dict[Value, Value] = {}
    for block, _ in body.loop.exit_edges:
        if block in body.recurrences.every_iteration and isinstance(block.terminator, Branch):
            for test, result in body.recurrences.exit_tests(block)[0]:
                if isinstance(test, Compare) and test.predicate == ("eq" if result else "ne"):
                    known |= {test.left: test.right} if isinstance(test.right, ConstantInt) else {}
                elif isinstance(test, Cast) and test.opcode == "trunc" and _is_zero_or_one(test.value):
                    known[test.value] = constant(test.value.type, result)
                else:
                    known[test] = TRUE if result else FALSE
    return {value: number for value, number in known.items() if value in body.updates}


def _is_zero_or_one(value: Value) -> bool:
    return all(
        (isinstance(source, ConstantInt) and source.unsigned < 2)
        or (isinstance(source, Cast) and source.opcode == "zext" and source.value.type == I1)
        for source in underlying_objects(value)  # This looks through PHIs and selects of any type.
    )


def _one_behind(body: Body, stream: Stream) -> Stream:
    start, step = stream.address.start, stream.address.step
    behind = body.new_stream(LinearValue(start - step, step), stream.old)
    behind.accesses = [access for access in stream.accesses if access not in stream.stores]
    behind.read_when, behind.is_always_touched, behind.lags = TRUE, True, True
    return behind


def classify(body: Body, phi: Phi, most_terms: int) -> Sequence[CarriedReduction | Latest]:
    """Describe the carried `phi` as reductions or as the latest of some values, or raise `Unsuitable`.

    `most_terms` is how many iterations may add to one lane before that is added to the PHI.
    """
    terms = _terms(body, phi) if isinstance(phi.type, IntType) else None
    if terms and len({term.operation for term in terms}) == 1:
        return _in_halves(body, phi, terms, most_terms) or [_reduction(body, phi, terms, most_terms)]
    if latest := _latest(body, phi):
        return [latest]
    raise Unsuitable(
        f"{variable_name(phi)} is carried between iterations and is no counter or integer reduction"
    )


def _terms(body: Body, phi: Phi) -> tuple[Term, ...] | None:
    """The terms that an iteration combines with `phi`; None unless each step uses the running value once."""
    build = body.build
    known: dict[Value, tuple[Term, ...]] = {phi: ()}
    for step in build.needed_for([body.updates[phi]]):
        operation, operands = _combination(step)
        running = [operand for operand in operands if operand in known]
        if operation == "sub" and running == operands[:1]:
            known[step] = *known[operands[0]], Term("add", build.binary("mul", operands[1], -1))
        elif operation in (*_ARITHMETIC, *EXTREMA) and len(running) == 1:
            known[step] = *known[running[0]], Term(operation, operands[operands[0] in known])
        elif isinstance(step, Select) and step.if_true in known and step.if_false in known:
            left, right = known[step.if_true], known[step.if_false]
            shared = next((n for n, (a, b) in enumerate(zip(left, right, strict=False)) if a != b), None)
            shared = min(len(left), len(right)) if shared is None else shared
            known[step] = left[:shared] + tuple(
                Term(term.operation, term.value, build.both(when, term.when))
                for when, rest in ((step.condition, left), (build.negate(step.condition), right))
                for term in rest[shared:]
            )
    return known.get(body.updates[phi])


def _combination(step: Value) -> tuple[str, list[Value]]:
    """The operation of `step` and its two operands. `a < b ? a : b` counts as a minimum."""
    if isinstance(step, Binary):
        return step.opcode, step.operands
    if isinstance(step, Call):
        return step.intrinsic, step.arguments
    if isinstance(step, Select):
        return step.extremum, step.operands[1:]
    return "", []


def _in_halves(body: Body, phi: Phi, terms: tuple[Term, ...], most_terms: int) -> list[CarriedReduction]:
    """Sum 32-bit terms into 64 bits as two sums of their halves, which need no wider lanes."""
    build, narrower, [term, *others] = body.build, body.narrower, terms
    if others or term.operation != "add" or 32 not in narrower.widths_below(phi):
        return []
    low, high = narrower.interval(term.value)
    signed = signedness((low, high), 32)
    if signed is None or signedness((low * most_terms, high * most_terms), 32) is not None:
        return []
    value = build.select(term.when, narrower.compact(term.value, 32), constant(I32, 0))
    upper = build.binary("ashr" if signed else "lshr", value, 16)
    lower = build.binary("and", value, 0xFFFF)
    return [
        CarriedReduction(phi, "add", half, True, "add", shift) for half, shift in ((lower, 0), (upper, 16))
    ]


def _reduction(body: Body, phi: Phi, terms: tuple[Term, ...], most_terms: int) -> CarriedReduction:
    """Join the terms into one, in the narrowest type in which a lane can accumulate them."""
    build, narrower, operation = body.build, body.narrower, terms[0].operation
    assert isinstance(phi.type, IntType)
    low, high = hull(*(narrower.interval(term.value) for term in terms))
    if operation == "add":
        low, high = min(low, 0) * most_terms * len(terms), max(high, 0) * most_terms * len(terms)
    # The identity of a narrow type is no identity of the wide one, except for these operations.
    can_narrow = operation in ("add", "or", "xor") or (operation != "mul" and terms[0].when is TRUE)
    widths = [bits for bits in narrower.widths_below(phi) if signedness((low, high), bits) is not None]
    type = IntType(widths[0]) if widths and can_narrow else phi.type
    signed = bool(signedness((low, high), type.bits))
    if operation in EXTREMA and not signed:
        operation = f"u{operation[1:]}"
    identity = _identity(operation, type)
    total, *rest = (build.select(t.when, narrower.compact(t.value, type.bits), identity) for t in terms)
    for value in rest:
        total = combine(build, operation, total, value)
    return CarriedReduction(phi, operation, total, signed, terms[0].operation)


def combine(build: Builder, operation: str, left: Value, right: Value) -> Value:
    if operation in EXTREMA:
        return build.intrinsic(operation, left.type, left, right)
    return build.binary(operation, left, right)


def _latest(body: Body, phi: Phi) -> Latest | None:
    build = body.build
    known: dict[Value, tuple[Value, Value | None]] = {phi: (FALSE, None)}
    for step in build.needed_for([body.updates[phi]]):
        if isinstance(step, Select) and (step.if_true in known or step.if_false in known):
            (when, value), (other_when, other) = (known.get(arm, (TRUE, arm)) for arm in step.operands[1:])
            merged = build.select(step.condition, value, other) if value and other else value or other
            known[step] = build.select(step.condition, when, other_when), merged
    when, value = known.get(body.updates[phi], (FALSE, None))
    return None if value is None else Latest(phi, when, value)
