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

from collections.abc import Hashable, Iterator
from functools import reduce
from typing import TypeGuard, cast

from polyscop.analysis.dominators import post_dominators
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
    FloatType,
    GetElementPtr,
    Instruction,
    IntType,
    Load,
    Select,
    Store,
    Switch,
    Value,
    constant,
)
from polyscop.ir.edit import split_predecessors
from polyscop.ir.effects import is_speculatable
from polyscop.passes.lockstep.counted import operation_key
from polyscop.passes.merging import allow_poison
from polyscop.passes.normalize.copying import Copies, Outcome, copy_loop, values_in_slots

_DEEPEST_TEST = 6  # Instructions within each other.


def flags(nest: Loop) -> list[tuple[Instruction, Value]]:
    """The fixed conditions of branches, selects and switches that are worth versions, each after its user.

    Those are the ones in innermost loops, and the ones that choose a value for an inner loop.
    """
    forest = loop_forest(nest.header.function)
    places = ((block, cast(Loop, forest.innermost(block))) for block in nest.blocks)
    users = (
        user
        for block, loop in places
        for user in block
        if _picks_work(user, loop) and (not loop.children or _feeds_inner_loop(user, loop))
    )
    return [(user, part) for user in users for part in _fixed_parts(user.operands[0], nest)]


def split_at_flag(nest: Loop) -> Outcome:
    (user, flag), builder = flags(nest)[0], _dispatch(nest)
    is_switch = isinstance(user, Switch) and flag is user.value
    value = hoisted(flag, nest, builder)
    equals = [flag] if is_switch else _repeats(flag, nest)
    known: dict[Value, Value] = dict.fromkeys(equals, cast(Switch, user).cases[0][0] if is_switch else TRUE)
    test = builder.compare("eq", value, known[flag]) if is_switch else value
    if isinstance(flag, Compare) and flag.predicate == "eq" and isinstance(flag.right, ConstantInt):
        known[flag.left] = flag.right
    version = _split(nest, builder, test if _is_defined(flag) else builder.freeze(test), known)
    if isinstance(user, Switch) and is_switch:
        _drop_first_case(user)
    else:
        _substitute(list(nest.blocks), dict.fromkeys(equals, FALSE))
    return Outcome([version, nest.header], "a version for each value of its fixed conditions")


def _repeats(flag: Value, nest: Loop) -> list[Value]:
    """`flag`, and the conditions in `nest` that are computed in the same way from the same values."""

    def key(value: Value) -> Hashable:
        if (value is flag or value in nest) and _is_plain(value):
            return value.flags, operation_key(value, map(key, value.operands))
        return value

    tests = (i for block in nest.blocks for i in block if i.type == I1 and is_fixed(i, nest))
    return [flag, *(test for test in tests if key(test) == key(flag))]


def _picks_work(user: Instruction, loop: Loop) -> bool:
    """Whether it chooses between two ways within `loop`, or between two values that the loop computes."""
    if isinstance(user, Select):
        return user.condition.type == I1 and any(arm in loop for arm in user.operands[1:])
    return (
        isinstance(user, Branch | Switch)
        and len(user.block.successors) > 1
        and all(t in loop for t in user.targets)
    )


def _feeds_inner_loop(user: Instruction, loop: Loop) -> bool:
    """Whether what it chooses, or something that is computed from that, is used in a loop inside `loop`.

    A test of whether such a loop runs does not count, since the model takes that as it is. A choice between
    two loops that compute one value does.
    """
    tree, values = post_dominators(user.function), [user]
    if user.is_terminator:
        join = tree.parent.get(user.block)
        guarded = sum(user.block in tree.frontiers.get(child.entering[0], ()) for child in loop.children)
        phis = join.phis if join and join in loop else []
        if guarded > 1 and any(isinstance(phi.type, FloatType) for phi in phis):
            return True
        values = [] if guarded else [*phis]
    for _ in range(_DEEPEST_TEST):
        values = [*dict.fromkeys(later for value in values for later in value.users if later in loop)]
        if any(value in child for value in values for child in loop.children):
            return True
        values = [value for value in values if value not in loop.header.phis]
    return False


def _fixed_parts(test: Value, nest: Loop) -> list[Value]:
    """`test` if it is fixed, and else the fixed operands of an `and` or an `or`."""
    if is_fixed(test, nest):
        return [] if isinstance(test, Constant) else [test]
    if isinstance(test, Binary | Select) and test.type == I1:
        return [part for operand in test.operands for part in _fixed_parts(operand, nest)]
    return []


def is_fixed(value: Value, nest: Loop, depth: int = _DEEPEST_TEST) -> bool:
    """Whether `value` can be computed before `nest`, without a load or a risk."""
    return value not in nest or (
        depth > 0 and _is_plain(value) and all(is_fixed(each, nest, depth - 1) for each in value.operands)
    )


def fixed_loads(value: Value, nest: Loop, depth: int = _DEEPEST_TEST) -> list[Load]:
    """The loads that alone keep `value` from being fixed, and that would be fixed but for their memory."""
    if is_fixed(value, nest) or not depth or not (_is_plain(value) or isinstance(value, Load)):
        return []
    open = [operand for operand in value.operands if not is_fixed(operand, nest)]
    found = [fixed_loads(operand, nest, depth - 1) for operand in open]
    is_partial = value.type == I1 and isinstance(value, Binary | Select)  # As for `_fixed_parts`.
    if not all(found) and not is_partial:
        return []
    return [load for loads in found for load in loads] + ([value] if isinstance(value, Load) else [])


def fixed_accesses(nest: Loop) -> list[list[Load | Store]]:
    """The loads and stores in `nest` whose address is fixed, grouped by that address and their type."""
    evolution = scalar_evolution(nest.header.function)
    places: dict[object, list[Load | Store]] = {}
    for access in (i for block in nest.blocks for i in block if isinstance(i, Load | Store)):
        if is_fixed(access.pointer, nest):
            places.setdefault((evolution.signed(access.pointer), access.accessed_type), []).append(access)
    return list(places.values())


def _is_plain(value: Value) -> TypeGuard[Instruction]:
    return isinstance(value, Binary | Cast | Compare | Select | GetElementPtr) and is_speculatable(value)


def _is_defined(value: Value) -> bool:
    """Whether the value is plainly no poison. Unfrozen, a branch on it tells value numbering more."""
    if isinstance(value, Instruction) and value.opcode == "freeze":
        return True
    if isinstance(value, Compare):
        return not value.flags and all(map(_is_defined, value.operands))
    return isinstance(value, ConstantInt) or (isinstance(value, Argument) and "noundef" in value.attributes)


def hoisted(value: Value, nest: Loop, builder: Builder) -> Value:
    """A copy, through `builder`, of the fixed `value`."""
    if not isinstance(value, Instruction) or value not in nest:
        return value
    copy = value.clone(lambda operand: hoisted(operand, nest, builder))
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
    lengths: set[Atom] = {leaf for count in counts if count for leaf in _unscaled(count)}
    values = [leaf.value for leaf in lengths if isinstance(leaf, Unknown)]
    for quotient in (v for v in values if isinstance(v, Binary) and v.opcode in ("sdiv", "udiv")):
        lengths.update(evolution.modular(quotient.left).leaves)  # `(height - window) / stride + 1`
    tests = (i for block in nest.blocks for i in block if isinstance(i, Compare) and i.opcode == "icmp")
    limits = (side for test in tests if any(x in nest for x in test.operands) for side in test.operands)
    lengths.update(
        evolution.unknown(side) for side in limits if isinstance(side.type, IntType)
    )  # `y < height`
    found: dict[Unknown, bool] = {}
    for factor, scaled in _products(nest):
        counter, *others = scaled.leaves
        if isinstance(counter, Iteration) and not others:
            found[factor] = found.get(factor, False) or counter in results
        else:  # What scales more than a counter is the length of a row.
            lengths.add(factor)
    return {factor.value: is_result for factor, is_result in found.items() if factor not in lengths}


def _unscaled(count: Polynomial) -> set[Atom]:
    """The leaves of a trip count, but for those that scale a counter, as where a border cuts a window."""
    parts = [count, *(operand for atom in count.walk() for operand in atom.operands)]
    terms = (term for part in parts for term in part.terms)
    return set(count.leaves).difference(*(t for t in terms if any(isinstance(atom, Iteration) for atom in t)))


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
    found = strides(nest)
    steps = (1, 2) if any(found.values()) else (1,)
    cases = [{stride: step if is_result else 1 for stride, is_result in found.items()} for step in steps]
    return Outcome(split_at_values(nest, cases), f"versions for strides of {' and '.join(map(str, steps))}")


def split_at_values(nest: Loop, cases: list[dict[Value, int]]) -> list[Block]:
    """Make a version for each case, in which those integers have those values. Returns all nests' headers."""
    header, versions = nest.header, []
    for case in cases:
        nest = cast(Loop, loop_forest(header.function).headed_by(header))
        builder = _dispatch(nest)
        known: dict[Value, Value] = {value: constant(value.type, number) for value, number in case.items()}
        tests = (builder.compare("eq", builder.freeze(value), number) for value, number in known.items())
        versions.append(_split(nest, builder, reduce(lambda a, b: builder.binary("and", a, b), tests), known))
    return [*versions, header]


def _dispatch(nest: Loop) -> Builder:
    """A builder at the end of a new block before the nest."""
    return Builder.before(split_predecessors(nest.header, nest.entering, "versions").terminator)


def split_at(nest: Loop, test: Value) -> Copies:
    """Where `test`, a value from before the nest, holds, run a copy of the nest."""
    return _copy_under(nest, _dispatch(nest), test)


def _split(nest: Loop, builder: Builder, test: Value, known: dict[Value, Value]) -> Block:
    """Where `test` holds, run a copy of the nest with the `known` values as constants. Returns its header."""
    copies = _copy_under(nest, builder, test)
    blocks = [cast(Block, copies[block]) for block in nest.blocks]
    _substitute(blocks, {copies.get(value, value): new for value, new in known.items()})
    return cast(Block, copies[nest.header])


def _copy_under(nest: Loop, builder: Builder, test: Value) -> Copies:
    dispatch, header = builder.block, nest.header
    with values_in_slots(nest):
        copies = copy_loop(nest, list(nest.exit_edges))
        version = cast(Block, copies[header])
        builder.branch(test, version, header)
        dispatch.terminator.erase()
        # A fence keeps the two out of one SCoP, where their shapes would clash.
        for start in (version, header):
            Builder.before(split_predecessors(start, [dispatch], "version").terminator).fence()
    return copies


def _substitute(blocks: list[Block], known: dict[Value, Value]) -> None:
    for user in (user for block in blocks for user in block):
        for value in known.keys() & set(user.operands):
            user.replace_operand(value, known[value])
