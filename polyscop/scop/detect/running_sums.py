"""Give a closed form to a position that runs through a packed triangle.

    for (i = 0; i < n; i++)
        for (j = i + 1; j < n; j++) a[k++] = 0;       k at the start of row i  ->  (n - 1)*i - i*(i - 1)/2

Each iteration adds an amount that changes evenly with the loop's counter, so the sum is quadratic in it.
"""

from __future__ import annotations

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Atom, Extremum, Polynomial, ScalarEvolution, divide, modular, wrap
from polyscop.ir import Binary, Cast, GetElementPtr, IntType, Phi, Value


def running_sum(evolution: ScalarEvolution, phi: Phi, loop: Loop) -> Polynomial | None:
    """The value of a PHI in the header of `loop`, if it serves for addresses and its step is affine."""
    if not (len(loop.latches) == len(loop.entering) == 1 and _leads_to_address(phi)):
        return None
    counter, bits = evolution.iteration(loop), evolution.bits(phi)
    after = evolution.at_scope(evolution.signed(phi.value_from(loop.latches[0])), loop)
    may_wrap = isinstance(phi.type, IntType) and modular(after, bits) != after
    step = (modular(after, bits) if may_wrap else after) - evolution.unknown(phi)
    parts = evolution.recurrence(step.map_atoms(lambda atom: _trips(evolution, loop, atom)), loop)
    if parts is None or not parts[1].constant:
        return None
    steps_so_far = divide("floordiv", Polynomial.of(counter) * counter - counter, 2)
    total = evolution.signed(phi.value_from(loop.entering[0])) + parts[0] * counter + parts[1] * steps_so_far
    return wrap(total, bits, signed=True) if may_wrap else total


def _leads_to_address(phi: Phi) -> bool:
    reached: dict[Value, None] = {phi: None}
    pending: list[Value] = [phi]
    while pending:
        for user in pending.pop().users:
            if isinstance(user, GetElementPtr):
                return True
            if isinstance(user, Binary | Cast | Phi) and user not in reached:
                reached[user] = None
                pending.append(user)
    return False


def _trips(evolution: ScalarEvolution, loop: Loop, atom: Atom) -> Polynomial | Atom:
    """`x` for an inner loop's count `max(0, x)`, if no iteration of `loop` makes that negative."""
    trips, count = _clamped(atom), evolution.backedge_count(loop)
    parts = trips and evolution.recurrence(trips, loop)
    if not (trips and parts and parts[1].constant and count):
        return atom
    last = (_clamped(count.atom) or count) - 1
    least = parts[0] + parts[1] * (last if parts[1].constant < 0 else 0)
    return trips if least.interval[0] >= 0 else atom


def _clamped(atom: Atom | None) -> Polynomial | None:
    """The `x` of `max(0, x)`."""
    if not (isinstance(atom, Extremum) and atom.kind == "max" and len(atom.operands) == 2):
        return None
    others = [operand for operand in atom.operands if operand.constant != 0]
    return others[0] if len(others) == 1 else None
