"""Decide what becomes of each probe. The package's docstring lists the ways."""

from polyscop import ir
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev.atoms import type_range
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import formula
from polyscop.frontend.python.core.values import Unsupported
from polyscop.frontend.python.flow.foresight import needed_by
from polyscop.frontend.python.overflow import masks
from polyscop.frontend.python.overflow.magnitudes import Magnitudes
from polyscop.frontend.python.overflow.replay import can_replay, replay
from polyscop.frontend.python.overflow.reports import leaves_early, report_all
from polyscop.frontend.python.primitives.probes import Marker, markers

_SMALL_SIZE = 16  # A guard on sizes that fails even for this one is not worth a variant.
_DEEPEST_STREAM = 2  # A deeper nest reuses its data, so that a scan costs it less than a replay's estimates.
_SCANNED_PER_ITERATION, _ALWAYS_SCANNED = 16, 1 << 14  # Elements.


def drop_needless_probes(code: Emitter) -> None:
    """Drop the probes that masks, or guards on sizes, make needless."""
    if not code.overflow.probes:
        return
    for marker in masks.harmless(code, _remaining(code)):
        marker.call.erase()
    remaining = _remaining(code)
    for marker in (marker for marker in remaining if marker.probe.operation == "constant"):
        hint = "mask the result with `& (2**64 - 1)`, or work in np.uint64 or in floats"
        raise marker.probe.place.error(Unsupported("this constant does not fit in 64 bits with a sign", hint))
    code.overflow.true_ints = {x.result for x in remaining if x.probe.warn is None and x.enabled is ir.TRUE}
    _drop_bounded(code, remaining, Magnitudes(code, may_scan=False))


def drop_probes_by_scanning(code: Emitter) -> None:
    """Drop the probes in loops that guards on the elements of arrays make needless, where that pays."""
    if not code.overflow.probes or not code.prover.may_guard:
        return
    forest, chosen = loop_forest(code.function), []
    for top in forest.top_level:
        depth = max(loop.depth for loop in forest.loops if loop in top)
        if depth > _DEEPEST_STREAM or not can_replay(code, top):
            for marker in markers(code, (x for block in top.blocks for x in block)):
                loop = forest.innermost(marker.call.block)
                chosen += [marker] if loop and not leaves_early(code, loop) else []  # It may read little.
    _drop_bounded(code, chosen, Magnitudes(code, may_scan=True))


def turn_probes_into_tests(code: Emitter, copies: list[ir.Function]) -> None:
    """Replace the probes that are left, in the kernel and in its copies, by tests."""
    if not code.overflow.probes:
        return
    for header in [top.header for top in loop_forest(code.function).top_level if can_replay(code, top)]:
        replay(code, header)
    for function in (code.function, *copies):
        report_all(code, function)


def _remaining(code: Emitter) -> list[Marker]:
    return markers(code, code.function.instructions())


def _is_summed(marker: Marker, loop: Loop) -> bool:
    """Whether the operation is a step of a reduction over the loop, which testing it would serialize."""
    operands = [x for x in (marker.left, marker.right) if isinstance(x, ir.Instruction)]
    counters = set(loop.header.phis)
    carried = [phi for phi in counters.intersection(needed_by(operands)) if marker.result in needed_by([phi])]
    fixed = [x for x in operands if isinstance(x, ir.Load) and counters.isdisjoint(needed_by([x]))]
    return bool(carried) or any(x in loop and _is_stored(marker.result, x.pointer) for x in fixed)


def _is_scattered(marker: Marker) -> bool:
    """Whether the operation updates an element that data picks, as in a histogram, whose bins are few."""
    places = [x.pointer for x in (marker.left, marker.right) if isinstance(x, ir.Load)]
    updated = [x for x in places if isinstance(x, ir.Instruction) and _is_stored(marker.result, x)]
    return any(isinstance(x, ir.Load) for x in needed_by(updated))


def _is_stored(value: ir.Value, pointer: ir.Value) -> bool:
    return any(isinstance(user, ir.Store) and user.pointer is pointer for user in value.users)


def _drop_bounded(code: Emitter, probed: list[Marker], magnitudes: Magnitudes) -> None:
    accepted: list[tuple[Polynomial, int]] = []
    for marker in reversed(probed):  # The guard for a result mostly covers its operands.
        probe, type = marker.probe, marker.result.type
        assert isinstance(type, ir.IntType)
        if probe.operation == "sub" and not probe.is_signed:
            continue
        if probe.operation == "sign":
            size = magnitudes.of(marker.left, False)
        else:
            size = magnitudes.of_result(probe.operation, marker.left, marker.right, probe.is_signed)
        most = type_range(type.bits, probe.is_signed)[1]
        if size.interval[1] > most and not any(_implies(*guard, size, most) for guard in accepted):
            if not code.prover.guard(_guard(code, marker, size, most, magnitudes)):
                continue
            accepted.append((size, most))
        marker.call.erase()


def _implies(size: Polynomial, most: int, other: Polynomial, other_most: int) -> bool:
    return most <= other_most and all(coefficient > 0 for coefficient in (size - other).terms.values())


def _guard(code: Emitter, marker: Marker, size: Polynomial, most: int, magnitudes: Magnitudes) -> str | bool:
    """The guard that `size` is at most `most`, or False if few calls would pass it."""
    text = f"{formula(size)[1:-1]} <= {most}"
    scanned = sorted({number for name, number in magnitudes.scans.items() if name in text})
    typical = 1 if scanned else _SMALL_SIZE
    if sum(coefficient * typical ** len(monomial) for monomial, coefficient in size.terms.items()) > most:
        return False
    if marker.probe.warn and "**" in text:
        return False  # What grows so fast in NumPy's types is mostly meant to wrap.
    if not scanned:
        return " and ".join([text, *magnitudes.conditions])
    loop, work = loop_forest(marker.call.function).innermost(marker.call.block), Polynomial.of(1)
    assert loop
    is_reused = all(len(code.interface.arrays[number].axes) < loop.depth for number in scanned)
    if marker.probe.warn and not (is_reused or _is_summed(marker, loop) or _is_scattered(marker)):
        return False  # A flag costs less than another pass over the data.
    for around in loop.nest:
        work *= magnitudes.trips(around) or 1
    affordable = formula(work * _SCANNED_PER_ITERATION + _ALWAYS_SCANNED)[1:-1]
    elements = " + ".join(f"a[{number}].size" for number in scanned)
    return " and ".join([f"{elements} <= {affordable}", text, *magnitudes.conditions])
