"""Turn the branches on data in a dynamic-programming table into selects.

    if (a[i] == b[j]) t[i][j] = t[i-1][j-1] + 1;       d = t[i-1][j-1] + 1;  u = t[i-1][j];
    else              t[i][j] = t[i-1][j];        =>   t[i][j] = a[i] == b[j] ? d : u;

Each element that is stored must be stored on every path. A load that only some paths do must be harmless on
the others: an object has no holes, so all is readable between a base pointer and an element that is
accessed from it in any case.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from itertools import combinations

from polyscop.analysis.alias import Alias, MemoryLocation, alias_analysis
from polyscop.analysis.dominators import dominators, post_dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import Polynomial, Unknown, pointer_base, scalar_evolution
from polyscop.analysis.scev.signs import SignProver
from polyscop.ir import (
    FALSE,
    TRUE,
    Block,
    Branch,
    Builder,
    GetElementPtr,
    Instruction,
    Load,
    MemoryInstruction,
    Phi,
    Store,
    Value,
)
from polyscop.ir.edit import erase_if_dead, merge_blocks, remove_unreachable_blocks
from polyscop.ir.effects import is_marker, is_speculatable
from polyscop.passes.lockstep.counted import operation_key
from polyscop.passes.merging import allow_poison, merge_into
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.sweeps import sweeps_in

MAX_INSTRUCTIONS = 200  # Between a branch and the place where its paths meet.


class Fork:
    """The blocks from `head` up to `join`, where all its paths meet."""

    def __init__(self, loop: Loop, head: Block, join: Block) -> None:
        self.loop, self.head, self.join = loop, head, join
        inside = self._reached([head], ()) | {head}
        self.blocks = [block for block in loop.blocks if block in inside]
        self.instructions = [instruction for block in self.blocks for instruction in block]
        self.accesses = [i for i in self.instructions if isinstance(i, MemoryInstruction)]
        self._keys: dict[Value, Hashable] = {}
        self.cells: dict[Hashable, list[Store]] = {}  # In the order of their last stores.
        for store in (access for access in self.accesses if isinstance(access, Store)):
            self.cells[self.place(store)] = [*self.cells.pop(self.place(store), ()), store]

    def _reached(self, starts: Sequence[Block], avoided: Sequence[Block]) -> set[Block]:
        """The blocks before the join that can run after one of `starts`, and before all of `avoided`."""
        found: set[Block] = set()
        pending = list(starts)
        while pending:
            fresh = [b for b in pending.pop().successors if b not in (self.join, *avoided, *found)]
            found.update(fresh)
            pending += [block for block in fresh if block in self.loop]
        return found

    def place(self, access: MemoryInstruction) -> Hashable:
        return self._key(access.pointer), access.accessed_type

    def _key(self, value: Value) -> Hashable:
        """Equal for equal computations. A load that follows a store to its place is like no other."""
        if value not in self._keys:
            is_plain = (
                isinstance(value, Instruction) and value in self.instructions and not isinstance(value, Phi)
            )
            self._keys[value] = value
            if isinstance(value, Instruction) and is_plain and not self.is_reload(value):
                self._keys[value] = value.flags, operation_key(value, map(self._key, value.operands))
        return self._keys[value]

    def is_reload(self, load: Instruction) -> bool:
        stores = (access for access in self.accesses if isinstance(access, Store))
        return isinstance(load, Load) and any(
            self._precedes(store, load) and self.place(store) == self.place(load) for store in stores
        )

    def _precedes(self, first: Instruction, second: Instruction) -> bool:
        if first.block is second.block:
            return first.comes_before(second)
        return second.block in self._reached([first.block], ())

    def _is_certain(self, access: MemoryInstruction) -> bool:
        """Whether every path has such an access to the same place."""
        alike = (
            a for a in self.accesses if a.opcode == access.opcode and self.place(a) == self.place(access)
        )
        blocks = [each.block for each in alike]
        others = self._reached([self.head], blocks) | {self.head}
        return self.head in blocks or not any(self.join in block.successors for block in others)

    def can_be_flattened(self) -> bool:
        tree = dominators(self.head.function)
        own = [i for i in self.instructions if not isinstance(i, Phi | Branch | MemoryInstruction)]
        stores = [access for access in self.accesses if isinstance(access, Store)]
        return (
            len(self.instructions) <= MAX_INSTRUCTIONS
            and all(b in self.loop and b is not self.loop.header for b in self._reached([self.head], ()))
            and all(tree.dominates(self.head, block) for block in self.blocks)
            and all(is_speculatable(i) or (is_marker(i) and i.block is self.head) for i in own)
            and not any(is_marker(i) and any(self._precedes(s, i) for s in stores) for i in own)
            and all(access.is_simple for access in self.accesses)
            and all(map(self._is_certain, stores))
            and all(self._keep_order(*pair) for pair in combinations(self.cells.values(), 2))
            and all(self._can_go_first(load, stores) for load in self.accesses if isinstance(load, Load))
        )

    def _keep_order(self, earlier: list[Store], later: list[Store]) -> bool:
        is_ordered = not any(self._precedes(second, first) for first in earlier for second in later)
        return is_ordered or self._are_apart(earlier[0], later[0])

    def _can_go_first(self, load: Load, stores: list[Store]) -> bool:
        """Whether `load` may run on all paths and before all stores, or can take a stored value instead."""
        before = [store for store in stores if self._precedes(store, load)]
        own = [store for store in before if self.place(store) == self.place(load)]
        if not all(store in own or self._are_apart(store, load) for store in before):
            return False
        if own:
            return any(dominators(load.function).is_available(store, load) for store in own)
        certain = [access for access in self.accesses if self._is_certain(access)]
        return any(self.place(a) == self.place(load) or self._lies_below(load, a) for a in certain)

    def _offset(self, access: MemoryInstruction) -> Polynomial:
        """The address, in which equal loads such as those of a vector's base have one name."""
        evolution = scalar_evolution(access.function)
        address = evolution.modular(access.pointer)
        leaves = (leaf for leaf in address.leaves if isinstance(leaf, Unknown))
        return address.substitute(
            {leaf: Polynomial.of(evolution.unknown(self._first(leaf.value))) for leaf in leaves}
        )

    def _first(self, value: Value) -> Value:
        return next((each for each in self.instructions if self._key(each) == self._key(value)), value)

    def _room(self, lower: MemoryInstruction, upper: MemoryInstruction) -> bool:
        """Whether `lower` ends before `upper` starts."""
        size = lower.function.module.layout.store_size(lower.accessed_type)
        gap = self._offset(upper) - self._offset(lower) - size
        return pointer_base(gap) is None and SignProver(self.head).is_natural(gap)

    def _are_apart(self, one: MemoryInstruction, other: MemoryInstruction) -> bool:
        places = MemoryLocation.of(one), MemoryLocation.of(other)
        is_apart = alias_analysis(one.function).alias(*places, same_iteration=True) is Alias.NO
        return is_apart or self._room(one, other) or self._room(other, one)

    def _lies_below(self, load: Load, certain: MemoryInstruction) -> bool:
        pointer, base = certain.pointer, pointer_base(self._offset(certain))
        while isinstance(pointer, GetElementPtr) and "inbounds" in pointer.flags:
            pointer = pointer.pointer
        if base is None or base.value is not self._first(pointer) or not self._room(load, certain):
            return False
        return SignProver(self.head).is_natural(self._offset(load) - base)


def _follows_data(head: Block, loop: Loop) -> bool:
    pending: list[Value] = [head.terminator]
    seen: set[Value] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, Instruction) and value in loop and value not in seen:
            seen.add(value)
            pending += value.operands
    return any(isinstance(value, Load) for value in seen)


def forks(nest: Loop) -> Iterator[Fork]:
    """The forks on data in the sweeps of `nest` that can be flattened, outer ones first."""
    for loop in sweeps_in(nest):
        for head in loop.blocks:
            join = post_dominators(head.function).parent.get(head)
            is_inner = (
                join is not None
                and join is not loop.header
                and all(b in loop for b in (join, *head.successors))
            )
            if join and is_inner and len(head.successors) == 2 and _follows_data(head, loop):
                fork = Fork(loop, head, join)
                if all(isinstance(b.terminator, Branch) for b in fork.blocks) and fork.can_be_flattened():
                    yield fork


def has_forks(nest: Loop) -> bool:
    return any(forks(nest))


def flatten_forks(nest: Loop) -> Outcome:
    header, function = nest.header, nest.header.function
    while (current := loop_forest(function).headed_by(header)) and (fork := next(forks(current), None)):
        _Flattener(fork).flatten()
        remove_unreachable_blocks(function)
        merge_blocks(function)
    return Outcome([header], "its branches on data became selects")


class _Flattener:
    """Moves all the instructions of a fork into its head, with the stores last."""

    def __init__(self, fork: Fork) -> None:
        self.fork, self.build = fork, Builder.before(fork.head.terminator)
        self._places = {access: fork.place(access) for access in fork.accesses}
        self._edges: dict[tuple[Block, Block], Value] = {}  # The condition under which each is taken.
        self._stored: dict[Hashable, Value] = {}
        self._loaded: dict[Hashable, Load] = {}
        self._reloads = set(filter(fork.is_reload, fork.accesses))

    def flatten(self) -> None:
        fork, branch = self.fork, self.fork.head.terminator
        for block in fork.blocks:
            self._block(block)
        for place, (*others, last) in fork.cells.items():
            last.set_operand(0, self._stored[place])
            last.move_before(branch)
            for store in others:
                merge_into(last, store)
                store.erase()
        for phi in fork.join.phis:
            merged = self._merged(phi)
            for block in [block for block in phi.blocks if block in fork.blocks]:
                phi.remove_incoming(block)
            phi.add_incoming(fork.head, merged)
        self.build.jump(fork.join)
        for block in fork.blocks:
            block.terminator.erase()
            if block is not fork.head:
                Builder(block).unreachable()
        erase_if_dead(fork.head.instructions)

    def _block(self, block: Block) -> None:
        build, is_head = self.build, block is self.fork.head
        ways = [condition for (_, target), condition in self._edges.items() if target is block]
        runs = reduce(lambda a, b: build.select(a, TRUE, b), ways) if ways else TRUE
        for instruction in block.instructions[:-1]:
            if isinstance(instruction, MemoryInstruction):
                self._access(instruction, runs)
            elif isinstance(instruction, Phi) and not is_head:
                instruction.replace_and_erase(self._merged(instruction))
            elif not is_head:
                allow_poison(instruction)
                instruction.move_before(self.fork.head.terminator)
        targets = block.successors
        tests: list[Value] = [TRUE]
        if len(targets) == 2:
            tests = [block.terminator.operands[0], build.binary("xor", block.terminator.operands[0], -1)]
        for target, test in zip(targets, tests, strict=True):
            self._edges[block, target] = (
                test if runs is TRUE else runs if test is TRUE else build.select(runs, test, FALSE)
            )

    def _access(self, access: MemoryInstruction, runs: Value) -> None:
        place = self._places[access]
        if isinstance(access, Store):
            old = self._stored.get(place)
            self._stored[place] = (
                access.value if old is None or runs is TRUE else self.build.select(runs, access.value, old)
            )
        elif access in self._reloads:
            access.replace_and_erase(self._stored[place])
        elif place in self._loaded:
            merge_into(self._loaded[place], access)
            access.replace_and_erase(self._loaded[place])
        else:
            assert isinstance(access, Load)
            self._loaded[place] = access
            if access.block is not self.fork.head:
                access.metadata = {
                    key: node for key, node in access.metadata.items() if key in ("dbg", "tbaa")
                }
                access.move_before(self.fork.head.terminator)

    def _merged(self, phi: Phi) -> Value:
        (_, merged), *others = (pair for pair in phi.incoming if pair[0] in self.fork.blocks)
        for source, value in others:
            merged = self.build.select(self._edges[source, phi.block], value, merged)
        return merged
