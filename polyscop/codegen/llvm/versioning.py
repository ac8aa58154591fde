"""Put the new code beside the original loops, and let the code after them use the values of either.

                      polyscop.check
                       /          \\
        polyscop.optimized      polyscop.original
                 ...                 the SCoP's blocks
                       \\          /
                      polyscop.merge

A value that escapes from a SCoP travels through a stack slot, which both versions write.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from polyscop.analysis.dominators import DominatorTree, dominators
from polyscop.analysis.loops import Loop
from polyscop.ir import I64, Alloca, Block, Builder, Instruction, Phi, Twin, Value, constant
from polyscop.ir.edit import split_predecessors, uses_of
from polyscop.scop import Scop


@dataclass(frozen=True, slots=True)
class Site:
    """Blocks of the target function. At first, `check` just jumps to `original`."""

    blocks: frozenset[Block]  # The SCoP's own.
    check: Block
    fallback: Block  # Where a failed check leads: `original`, or the check of the schedule's next case.
    original: Block
    leave: Block  # Where the original's ways out meet; it jumps to `merge`.
    merge: Block
    exit_phis: tuple[Phi, ...]  # In `merge`, one for each PHI of the SCoP's exit.


def make_room(scops: Sequence[Scop], twin: Twin) -> list[Site]:
    """All exits are split first, since the exit of one SCoP may be the entry of another."""
    insides = [frozenset(twin[block] for block in scop.blocks) for scop in scops]
    ends = []
    for scop, inside in zip(scops, insides, strict=True):
        exit = twin[scop.exit]
        leave = split_predecessors(exit, [b for b in exit.predecessors if b in inside], "polyscop.leave")
        merge = split_predecessors(exit, [leave], "polyscop.merge")
        ends.append((leave, merge, tuple(_merged(phi, leave, merge) for phi in exit.phis)))
    sites = []
    for scop, inside, end in zip(scops, insides, ends, strict=True):
        entry = twin[scop.entry]
        check = split_predecessors(
            entry, [b for b in entry.predecessors if b not in inside], "polyscop.check"
        )
        original = split_predecessors(entry, [check], "polyscop.original")
        sites.append(Site(inside, check, original, original, *end))
    return sites


def in_a_row(site: Site, count: int) -> list[Site]:
    """`site` for each of several versions, whose checks are tried one after another."""
    checks = [site.check]
    for _ in range(count - 1):
        checks.append(split_predecessors(site.original, checks[-1:], "polyscop.check"))
    return [replace(site, check=one, fallback=other) for one, other in pairwise([*checks, site.original])]


def _merged(phi: Phi, leave: Block, merge: Block) -> Phi:
    merged = Builder(merge).phi(phi.type, [(leave, phi.value_from(merge))], phi.name)
    phi.set_operand(phi.blocks.index(merge), merged)
    return merged


def add_counter(loop: Loop, twin: Twin, sites: Sequence[Site]) -> Value:
    """A PHI that counts the iterations of a loop that is in no SCoP, though its header may be."""
    header = twin[loop.header]
    header = next((site.check for site in sites if header in site.blocks), header)
    tree, builder = dominators(twin.target), Builder.before(header.first_non_phi)
    counter = builder.phi(I64, name="polyscop.iteration")
    following = builder.binary("add", counter, 1)
    for source in header.predecessors:
        for _ in range(source.terminator.targets.count(header)):
            counter.add_incoming(source, following if tree.dominates(header, source) else constant(I64, 0))
    return counter


def reload_outside(value: Instruction, slot: Alloca, site: Site, tree: DominatorTree) -> None:
    """Have the original store `value` in `slot` too, and all code after the SCoP take it from there."""
    uses = [
        use for use in uses_of(value) if use[2].block not in site.blocks and use[2].block is not site.leave
    ]
    following = value.block.first_non_phi if isinstance(value, Phi) else value.next
    assert following is not None
    Builder.before(following).store(value, slot)
    merged = Builder.before(site.merge.first_non_phi).load(value.type, slot, name=value.name)
    for user, position, place in uses:
        block = place.block
        if tree.dominates(site.merge, block):
            user.set_operand(position, merged)
        else:
            builder = Builder.before(place)
            same_edge = isinstance(user, Phi) and user.blocks.index(block) < position
            earlier = user.value_from(block) if isinstance(user, Phi) and same_edge else None
            user.set_operand(position, earlier or builder.load(value.type, slot, name=value.name))
