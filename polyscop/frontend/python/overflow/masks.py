"""Find the Python ints that may wrap, because only their low 64 bits are ever used.

    h = h * 31 + c          may wrap
    return h & 0xFFFF       the same 16 bits as from the true value

The low bits of a sum, difference, product, power, left shift or bitwise operation depend only on the low bits
of its operands. A mask is an `and` with a value that is true and not negative. Any other use needs the true
value.
"""

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.flow.foresight import needed_by
from polyscop.frontend.python.primitives.integers import POWER
from polyscop.frontend.python.primitives.probes import Marker, is_marker
from polyscop.ir.effects import has_side_effects


def harmless(code: Emitter, markers: list[Marker]) -> list[Marker]:
    """The probes on Python ints whose true values nothing needs."""
    pending = [marker for marker in markers if marker.probe.warn is None]
    wrapping = _wrapping(code, [marker.result for marker in pending])
    roots = [x for x in code.function.instructions() if has_side_effects(x) and not is_marker(x)]
    roots += [marker.call for marker in markers if marker.probe.warn]
    whole = list(code.overflow.whole)
    while True:  # A test that stays needs true operands, and a true condition.
        live = needed_by([*roots, *(x for x in whole if isinstance(x, ir.Instruction))])
        used = [x for user in live for x in user.operands if x not in _low_bits_of(user)]
        needed = _needed(wrapping, [*whole, *used])
        kept = [marker for marker in pending if marker.result in needed]
        if not kept:
            return pending
        roots += [marker.call for marker in kept]
        pending = [marker for marker in pending if marker.result not in needed]


def _low_bits_of(user: ir.Instruction) -> list[ir.Value]:
    """The operands whose higher bits, if they had any, would not change the low 64 bits of the result."""
    if user.type != ir.I64:
        return []
    if user.opcode in ("add", "sub", "mul", "and", "or", "xor", "phi"):
        return user.operands
    if isinstance(user, ir.Select):
        return [user.if_true, user.if_false]
    if isinstance(user, ir.Call):
        return user.arguments[:1] if user.callee_name == POWER else []
    return user.operands[:1] if user.opcode == "shl" else []


def _wrapping(code: Emitter, results: list[ir.Value]) -> set[ir.Value]:
    """The values that could differ from the true ones if these results did."""
    found, pending = set(results), list(results)
    while pending:
        value = pending.pop()
        for user in value.users:
            if user not in found and value in _low_bits_of(user) and set(_masks(code, user)) <= found:
                found.add(user)
                pending.append(user)
    return found


def _masks(code: Emitter, user: ir.Instruction) -> list[ir.Value]:
    constants = [x for x in user.operands if isinstance(x, ir.ConstantInt) and x.value >= 0]
    return [*constants, *code.overflow.masks.get(user, ())] if user.opcode == "and" else []


def _needed(wrapping: set[ir.Value], values: list[ir.Value]) -> set[ir.Value]:
    """Of the values that could wrap, those that must be true for `values` to be."""
    found = wrapping.intersection(values)
    pending = list(found)
    while pending:
        value = pending.pop()
        sources = _low_bits_of(value) if isinstance(value, ir.Instruction) else []
        pending += (new := wrapping.intersection(sources) - found)
        found |= new
    return found
