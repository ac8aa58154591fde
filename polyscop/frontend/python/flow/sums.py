"""Rewrites of a lowered function that turn conditional sums into reductions, which can be vectorized.

    s = 0.0                         loop:  %s = phi float [0.0, %before], [%s.next, %join]
    for x in float32s:       =>     join:  %term = phi float [%x, %then], [-0.0, %loop]
        if x > 0:                          %s.next = fadd reassoc nsz float %s, %term
            s += x                  exit:  %s.wide = fpext float %s to double

`s` is a Python float until the first addition, so `merging` gives it a second copy as a double, and flags for
its type. The copy is made only where it is used, and the flags become reductions by `and` and `or`. The
addition moves and gets its flags only under `reassociate`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.analysis.dominators import DominatorTree, dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import Number, Object, members

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_STARTS = [(start, start) for start in (0, 1, -1, np.inf, -np.inf)]  # As bounds.
_FLAGS = frozenset(("reassoc", "nsz"))


def noted(code: Emitter, value: Object) -> Object:
    """Note the flags of a value that is made of new PHIs, and whether its double is exact as a float32."""
    code.ranges.type_flags.update((flag, None) for flag, _ in members(value) if isinstance(flag, ir.Phi))
    numbers = [member for _, member in members(value) if isinstance(member, Number)]
    casts = numbers[0].casts if numbers else {}
    if (
        _SINGLE in casts
        and _DOUBLE in casts
        and all(x.dtype == _SINGLE or x.bounds in _STARTS for x in numbers)
    ):
        code.ranges.narrow_copies[casts[_DOUBLE].value] = casts[_SINGLE].value
    return value


def drop_wide_copies(code: Emitter) -> None:
    """Widen a float32 at each use, in place of a PHI that carries the same number as a double."""
    for wide, narrow in code.ranges.narrow_copies.items():
        for user in dict.fromkeys(wide.users):
            if not isinstance(user, ir.Phi):
                user.replace_operand(wide, ir.Builder.before(user).cast("fpext", narrow, wide.type))


def form_reductions(code: Emitter) -> None:
    loops, tree = loop_forest(code.function).loops, dominators(code.function)
    headers = {loop.header for loop in loops}
    for flag in code.ranges.type_flags:  # Inner joins come first.
        if flag.parent and flag.block not in headers and any(flag in loop for loop in loops):
            _accumulate_flag(flag, tree)
    for loop in (loop for loop in loops if loop.header in code.ranges.reordered_loops):
        for total in (phi for phi in loop.header.phis if isinstance(phi.type, ir.FloatType)):
            steps = _steps(total, loop)
            for addition in (step for step in steps if isinstance(step, ir.Binary)):
                addition.flags |= _FLAGS
            joins = [step for step in steps if isinstance(step, ir.Phi) and step.block not in headers]
            while moved := [join for join in joins if join.parent and _add_after(join)]:
                joins = [join for join in joins if join not in moved]


def _accumulate_flag(join: ir.Phi, tree: DominatorTree) -> None:
    """`phi(flag, true)` becomes `flag or phi(false, true)`, and likewise for `and`."""
    constants = {value for value in join.operands if isinstance(value, ir.Constant)}
    bases = set(join.operands) - constants
    base = bases.pop() if len(constants) == len(bases) == 1 else None
    if isinstance(base, ir.Instruction) and tree.dominates(base.block, join.block):
        is_set = ir.TRUE in constants
        neutral = ir.FALSE if is_set else ir.TRUE
        terms = [value if value in constants else neutral for value in join.operands]
        _replace(join, "or" if is_set else "and", base, terms)


def _add_after(join: ir.Phi) -> bool:
    """`phi(s + x, s)` becomes `s + phi(x, -0.0)`. Return whether the PHI has that form."""
    for base in dict.fromkeys(x for value in join.operands for x in (value, *getattr(value, "operands", ()))):
        terms = [_term(value, base) for value in join.operands]
        if all(terms):
            _replace(join, "fadd", base, terms, _FLAGS)
            return True
    return False


def _term(value: ir.Value, base: ir.Value) -> Any:
    """What `value` adds to `base`, or None."""
    if value is base:
        return ir.constant(base.type, -0.0)
    if isinstance(value, ir.Binary) and value.opcode == "fadd" and base in value.operands:
        return value.right if value.left is base else value.left
    return None


def _replace(
    join: ir.Phi, opcode: str, base: ir.Value, terms: Sequence[ir.Value], flags: Iterable[str] = ()
) -> None:
    build = ir.Builder.before(join.block.first_non_phi)
    build.debug_location = join.blocks[0].terminator.metadata.get("dbg")  # It belongs to the `if`.
    term = build.phi(join.type, zip(join.blocks, terms, strict=True))
    join.replace_and_erase(build.binary(opcode, base, term, flags, join.name))


def _steps(total: ir.Phi, loop: Loop) -> list[ir.Instruction]:
    """The additions, PHIs and selects of a sum; none if the loop does anything else with it."""
    chain: list[ir.Instruction] = [total]
    for value in chain:
        chain += [user for user in dict.fromkeys(value.users) if user in loop and user not in chain]
    for step in (step for step in chain if not isinstance(step, ir.Phi | ir.Select)):
        is_partial = [operand in chain for operand in step.operands]
        if (
            step.opcode not in ("fadd", "fsub")
            or all(is_partial)
            or (step.opcode == "fsub" and is_partial[1])
        ):
            return []
    return chain
