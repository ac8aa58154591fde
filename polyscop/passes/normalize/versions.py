"""Give a nest a version for each value of what is fixed while it runs, and decides how it runs.

    for i, k:                                          if (transposed) for i, k: s += a[k*n + i]
        s += transposed ? a[k*n + i] : a[i*n + k]  =>  else            for i, k: s += a[i*n + k]

A *flag* is a condition on values from before the nest, such as a mode or a null test. The nest is split at
one flag at a time, and value numbering drops the tests that this decides. A *stride* is such a value that a
bare counter is multiplied by, as in `y*stride + ky`. There is a version in which all strides are 1, and one
in which those of the loops over results are 2. For other values the nest stays as it was.

The tests move before the nest, where the source might not have reached them. So they consist only of
instructions that cannot trap, and their results are frozen.
"""

from collections.abc import Iterator
from functools import reduce
from typing import cast

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import Atom, Iteration, Polynomial, Unknown, scalar_evolution
from polyscop.ir import (
    FALSE,
    I1,
    TRUE,
    Argument,
    Binary,
    Block,
    Branch,
    Builder,
    Cast,
    Compare,
    Constant,
    ConstantInt,
    Instruction,
    IntType,
    Select,
    Store,
    Switch,
    Value,
    constant,
)
from polyscop.ir.edit import split_predecessors
from polyscop.ir.effects import is_speculatable
from polyscop.passes.merging import allow_poison
from polyscop.passes.normalize.copying import Outcome, copy_loop, values_in_slots

_DEEPEST_TEST = 6  # Instructions within each other.


def flags(nest: Loop) -> list[tuple[Instruction, Value]]:
    """The fixed conditions of branches, selects and switches in innermost loops, each after its user."""
    forest = loop_forest(nest.header.function)
    loops = (loop for loop in forest.loops if loop in nest and loop is not nest and not loop.children)
    users = (user for loop in loops for block in loop.blocks for user in block if _picks_work(user, loop))
    return [(user, part) for user in users for part in _fixed_parts(user.operands[0], nest)]


def split_at_flag(nest: Loop) -> Outcome:
    (user, flag), builder = flags(nest)[0], _dispatch(nest)
    is_switch = isinstance(user, Switch) and flag is user.value
    value = _hoisted(flag, nest, builder)
    known: dict[Value, Value] = {flag: cast(Switch, user).cases[0][0] if is_switch else TRUE}
    test = builder.compare("eq", value, known[flag]) if is_switch else value
    if isinstance(flag, Compare) and flag.predicate == "eq" and isinstance(flag.right, ConstantInt):
        known[flag.left] = flag.right
    version = _split(nest, builder, test if _is_defined(flag) else builder.freeze(test), known)
    if isinstance(user, Switch) and is_switch:
        _drop_first_case(user)
    else:
        _substitute(list(nest.blocks), {flag: FALSE})
    return Outcome([version, nest.header], "a version for each value of its fixed conditions")


def _picks_work(user: Instruction, loop: Loop) -> bool:
    """Whether it chooses between two ways within `loop`, or between two values that the loop computes."""
    if isinstance(user, Select):
        return user.condition.type == I1 and any(arm in loop for arm in user.operands[1:])
    return (
        isinstance(user, Branch | Switch)
        and len(user.block.successors) > 1
        and all(t in loop for t in user.targets)
    )


def _fixed_parts(test: Value, nest: Loop) -> list[Value]:
    """`test` if it is fixed, and else the fixed operands of an `and` or an `or`."""
    if _is_fixed(test, nest):
        return [] if isinstance(test, Constant) else [test]
    if isinstance(test, Binary | Select) and test.type == I1:
        return [part for operand in test.operands for part in _fixed_parts(operand, nest)]
    return []


def _is_fixed(value: Value, nest: Loop, depth: int = _DEEPEST_TEST) -> bool:
    if value not in nest:
        return True
    if not (depth and isinstance(value, Binary | Cast | Compare | Select) and is_speculatable(value)):
        return False
    return all(_is_fixed(operand, nest, depth - 1) for operand in value.operands)


def _is_defined(value: Value) -> bool:
    """Whether the value is plainly no poison. Unfrozen, a branch on it tells value numbering more."""
    if isinstance(value, Compare):
        return not value.flags and all(map(_is_defined, value.operands))
    return isinstance(value, ConstantInt) or (isinstance(value, Argument) and "noundef" in value.attributes)


def _hoisted(value: Value, nest: Loop, builder: Builder) -> Value:
    if not isinstance(value, Instruction) or value not in nest:
        return value
    copy = value.clone(lambda operand: _hoisted(operand, nest, builder))
    allow_poison(copy)
    return builder.insert(copy)


def _drop_first_case(switch: Switch) -> None:
    (_, target), *others = switch.cases
    for phi in target.phis:
        phi.remove_incoming(switch.block)
    Builder.before(switch).insert(
        Switch(switch.value, switch.default, others) if others else Branch(switch.default)
    )
    switch.erase()


def strides(nest: Loop) -> dict[Value, bool]:
    """Each stride, with whether a counter that it scales picks the element of a result."""
    evolution = scalar_evolution(nest.header.function)
    stores = (i for block in nest.blocks for i in block if isinstance(i, Store))
    results = {leaf for store in stores for leaf in evolution.signed(store.pointer).leaves}
    counts = (evolution.backedge_count(loop) for loop in evolution.loops.loops if loop in nest)
    lengths: set[Atom] = {leaf for count in counts if count for leaf in count.leaves}
    found: dict[Unknown, bool] = {}
    for factor, scaled in _products(nest):
        counter, *others = scaled.leaves
        if isinstance(counter, Iteration) and not others:
            found[factor] = found.get(factor, False) or counter in results
        else:  # What scales more than a counter is the length of a row.
            lengths.add(factor)
    return {factor.value: is_result for factor, is_result in found.items() if factor not in lengths}


def _products(nest: Loop) -> Iterator[tuple[Unknown, Polynomial]]:
    """The multiplications of a value from before `nest` by something that changes in it."""
    evolution = scalar_evolution(nest.header.function)
    for product in (
        i for block in nest.blocks for i in block if i.opcode == "mul" and isinstance(i.type, IntType)
    ):
        left, right = map(evolution.modular, product.operands)
        for factor, scaled in ((left.atom, right), (right.atom, left)):
            if isinstance(factor, Unknown) and factor.value not in nest and evolution.varies_in(scaled, nest):
                yield factor, scaled


def split_at_strides(nest: Loop) -> Outcome:
    found, header, versions = strides(nest), nest.header, []
    for step in (1, 2) if any(found.values()) else (1,):
        nest = cast(Loop, loop_forest(header.function).headed_by(header))
        builder = _dispatch(nest)
        known: dict[Value, Value] = {
            s: constant(s.type, step if is_result else 1) for s, is_result in found.items()
        }
        tests = (builder.compare("eq", builder.freeze(stride), value) for stride, value in known.items())
        versions.append(_split(nest, builder, reduce(lambda a, b: builder.binary("and", a, b), tests), known))
    return Outcome([*versions, header], f"versions for strides of {' and '.join('12'[: len(versions)])}")


def _dispatch(nest: Loop) -> Builder:
    """A builder at the end of a new block before the nest."""
    return Builder.before(split_predecessors(nest.header, nest.entering, "versions").terminator)


def _split(nest: Loop, builder: Builder, test: Value, known: dict[Value, Value]) -> Block:
    """Where `test` holds, run a copy of the nest with the `known` values as constants. Returns its header."""
    dispatch, header = builder.block, nest.header
    with values_in_slots(nest):
        copies = copy_loop(nest, list(nest.exit_edges))
        version = cast(Block, copies[header])
        builder.branch(test, version, header)
        dispatch.terminator.erase()
        for start in (
            version,
            header,
        ):  # A fence keeps the two out of one SCoP, where their shapes would clash.
            Builder.before(split_predecessors(start, [dispatch], "version").terminator).fence()
    blocks = [cast(Block, copies[block]) for block in nest.blocks]
    _substitute(blocks, {copies.get(value, value): new for value, new in known.items()})
    return version


def _substitute(blocks: list[Block], known: dict[Value, Value]) -> None:
    for user in (user for block in blocks for user in block):
        for value in known.keys() & set(user.operands):
            user.replace_operand(value, known[value])
