"""Cut the blocks of a SCoP into pieces, each of which does one statement of the source or a part of one.

body:  %t = load a[i]          t = a[i];             A statement such as `s = 0` leaves no instruction.
       store %t, b[i]    =>    b[i] = t;             It gets an empty piece beside its neighbours in the
       br label %inner         s = 0;                source, or on the edge that stands for its arm.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.ir import Block, Instruction, Value
from polyscop.scop.model import Statement
from polyscop.scop.source.folded import FoldedIf, folded_if
from polyscop.scop.source.spots import SourceMap, Spot
from polyscop.scop.source.variables import Variable, Variables


class Border(Enum):
    BEFORE = auto()
    AFTER = auto()


@dataclass(frozen=True, slots=True)
class Arm:
    """One side of a folded `if`. `fork` is the empty piece that keeps the place of both in their block."""

    fork: Piece
    outcome: bool

    @property
    def when(self) -> tuple[Value, bool]:
        assert self.fork.folded is not None
        return self.fork.folded.test, self.outcome


# Where pieces run: in a block (the first, for a subregion), on an edge, in an arm, or at an end of the SCoP.
Site = Block | tuple[Block, Block] | Arm | Border


@dataclass(slots=True, eq=False)
class Piece:
    site: Site
    blocks: tuple[Block, ...]
    loops: tuple[Loop, ...]
    spots: list[Spot] = field(default_factory=list)  # Several only if their instructions cannot be parted.
    instructions: list[Instruction] = field(default_factory=list)
    exit: Block | None = None  # As for a `Statement`.
    assigns: dict[Variable, None] = field(default_factory=dict)
    folded: FoldedIf | None = None  # If it only stands for the two arms of that.

    @property
    def arms(self) -> list[Arm]:
        return [Arm(self, True), Arm(self, False)] if self.folded else []

    @property
    def is_compound(self) -> bool:
        return self.exit is not None or len(self.spots) > 1 or any(spot.is_compound for spot in self.spots)


class Pieces:
    """`at` has the pieces of each site, in order. Those of a statement's last piece are its assignments."""

    def __init__(self, source: SourceMap, variables: Variables, unfold: bool) -> None:
        self.source, self.variables, self.scop, self.outline = source, variables, source.scop, source.outline
        self.domain = cache(self._domain)
        self.at: dict[Site, list[Piece]] = {}
        heads = dict.fromkeys(statement.blocks[0] for statement in self.scop.statements)
        for head in heads:
            self.at[head] = self._cut([s for s in self.scop.statements if s.blocks[0] is head])
        self._own = self.by_spot()
        self._unplaced: list[tuple[Spot, Spot]] = []  # Assignments, each after the construct around it.
        for parent, number, spots in source.arms():
            for position, spot in enumerate(spots):
                if not source.is_open(spot) and (site := self._missing_site(parent, number, spots, position)):
                    self._insert(site, spot)
        for piece in self.in_order() if unfold else ():
            self._unfold(piece)
        for spot, own in self.by_spot().items():
            own[-1].assigns |= dict.fromkeys(self._assigned(spot))

    def _domain(self, site: Site) -> isl.Set | None:
        """None if it takes a parameter that the model lacks."""
        assert self.scop.domain_of is not None
        if isinstance(site, Border):
            return self.scop.domain_of(None, None)
        if isinstance(site, Arm):
            return self.scop.domain_of(site.fork.blocks[0], site.when)
        return self.scop.domain_of(*site) if isinstance(site, tuple) else self.scop.domain_of(site, None)

    def runs(self, site: Site) -> bool:
        domain = self.domain(site)
        return domain is None or not domain.is_empty()

    def edge(self, source: Block, target: Block) -> Site:
        """The site of what runs last before control goes from `source` to `target`."""
        head = self.outline.head(source)
        is_fork = len(self.outline.conditions[head]) > 1 and self.domain((head, target)) is not None
        return (head, target) if is_fork else head

    def earlier(self, piece: Piece) -> list[Piece]:
        """The pieces before `piece` at its site."""
        return self.at[piece.site][: self.at[piece.site].index(piece)]

    def before(self, site: Site) -> list[tuple[Site, list[Piece]]]:
        """The sites from which control comes to `site`, each with the pieces that have then run there."""
        if isinstance(site, Arm):
            return [(site.fork.site, self.earlier(site.fork))]
        if isinstance(site, tuple):
            return [(site[0], self.at.get(site[0], []))]
        block = self.scop.exit if isinstance(site, Border) else site
        ways = (self.edge(source, block) for source in block.predecessors if source in self.outline.live)
        sites = [*filter(self.runs, ways), *([Border.BEFORE] if site is self.scop.entry else [])]
        return [(each, self.at.get(each, [])) for each in sites]

    def new(self, site: Site, spots: Sequence[Spot] = ()) -> Piece:
        if isinstance(site, Border):
            return Piece(
                site, (self.scop.entry if site is Border.BEFORE else self.scop.exit,), (), list(spots)
            )
        block = site.fork.blocks[0] if isinstance(site, Arm) else site[0] if isinstance(site, tuple) else site
        return Piece(site, (block,), self.outline.loops_around(block), list(spots))

    def take_unplaced(self, variable: Variable, site: Site) -> list[Spot]:
        """The one assignment to `variable` under the branch at `site` that has no piece, if there is one."""
        around = self.source.path(site[0].terminator)[-1:] if isinstance(site, tuple) else []
        found = [
            each for each in self._unplaced if each[0] in around and self._assigned(each[1]) == [variable]
        ]
        if len(found) != 1:
            return []
        self._unplaced.remove(found[0])
        return [found[0][1]]

    def in_order(self) -> list[Piece]:
        sites = [Border.BEFORE, *self._sites_in(None), Border.AFTER]
        outer = (piece for site in sites for piece in self.at.get(site, ()))
        return [each for piece in outer for each in (piece, *(p for arm in piece.arms for p in self.at[arm]))]

    def by_spot(self) -> dict[Spot, list[Piece]]:
        found: dict[Spot, list[Piece]] = {}
        for piece in self.in_order():
            for spot in piece.spots:
                found.setdefault(spot, []).append(piece)
        return found

    def _sites_in(self, loop: Loop | None) -> Iterator[Site]:
        """The edge for an `else` comes just before its target, and any other just after its source."""
        nodes, late = self.outline.children(loop), list[tuple[Block, Block]]()
        for node in nodes:
            if isinstance(node, Loop):
                yield from self._sites_in(node)
                continue
            yield from (edge for edge in late if edge[1] is node)
            yield node
            for number, target in enumerate(self.outline.conditions[node]):
                if number and target in nodes[nodes.index(node) + 1 :]:
                    late.append((node, target))
                else:
                    yield node, target

    # Pieces with instructions.

    def _cut(self, statements: list[Statement]) -> list[Piece]:
        """The pieces for the IR level's statements that begin in one block."""
        head, last = statements[0].blocks[0], statements[-1]
        members = [i for block in last.blocks for i in block if i in self.source.members]
        spots = self._spots(members)
        if not any(spots.values()):
            own = (statement for statement in statements if statement.instructions)
            return [Piece(head, s.blocks, s.loops, [], list(s.instructions), s.exit) for s in own]
        pieces: list[Piece] = []
        for member in members:
            spot, is_inside = spots[member], member.block is not head or member.is_terminator
            earlier = [k for k, piece in enumerate(pieces) if spot in piece.spots or piece.exit]
            if not earlier and (spot or not pieces):
                pieces.append(self.new(head))
            for later in pieces[earlier[0] + 1 :] if earlier else ():
                pieces[earlier[0]].instructions += later.instructions
                pieces[earlier[0]].spots += later.spots
                pieces.remove(later)
            pieces[-1].instructions.append(member)
            pieces[-1].spots += [spot] if spot and spot not in pieces[-1].spots else []
            if is_inside:
                pieces[-1].blocks, pieces[-1].exit = last.blocks, last.exit
        for piece in pieces:
            piece.spots.sort(key=lambda spot: spot.order)
        return pieces

    def _spots(self, members: list[Instruction]) -> dict[Instruction, Spot | None]:
        """An instruction without a place belongs with its first user, and a final jump with what follows."""
        found: dict[Instruction, Spot | None] = {}
        following = None
        for member in reversed(members):
            users = (found[user] for user in reversed(found) if user in member.uses)
            spot = self.source.spot(member) or next(filter(None, users), None)
            found[member] = spot or (following if member.is_terminator else None)
            following = spot or following
        return found

    def _unfold(self, piece: Piece) -> None:
        """Give the statements of a folded `if` pieces of their own, if both its sides have exact domains."""
        if piece.exit or len(piece.spots) != 1 or not piece.spots[0].is_compound:
            return
        [spot], piece.folded = piece.spots, folded_if(piece.spots[0], piece.instructions)
        if piece.folded is None or any(self.domain(arm) is None or not self.runs(arm) for arm in piece.arms):
            piece.folded = None
            return
        piece.spots, piece.instructions = [Spot(spot.frame, spot.construct, is_header=True)], []
        for arm in piece.arms:
            side = piece.folded.sides[arm.outcome]
            self.at[arm] = [
                replace(self.new(arm, [each]), instructions=side.instructions) for each in side.spots
            ]

    # Pieces without.

    def _assigned(self, spot: Spot) -> list[Variable]:
        return [variable for variable, use in self.variables.uses(spot).items() if use.writes]

    def _insert(self, site: Site, spot: Spot) -> None:
        piece, pieces = self.new(site, [spot]), self.at.setdefault(site, [])
        later = (k for k, other in enumerate(pieces) if other.spots and other.spots[0].order > spot.order)
        pieces.insert(next(later, len(pieces)), piece)

    def _missing_site(self, parent: Spot, arm: int, spots: list[Spot], position: int) -> Site | None:
        """Where a statement ends, if it needs a piece there and has none."""
        spot = spots[position]
        own, is_simple = self._own.get(spot, []), not spot.is_compound
        if spot in self.source.loops or (own and is_simple and spot in self.source.branches):
            site = self._beyond_control(spot, is_after=True)
            is_wanted = spot not in self.source.loops or bool(self._assigned(spot))
            site = site if is_wanted and not any(self._is_past(piece, site) for piece in own) else None
        elif not own and spot not in self.source.left_out and self._assigned(spot):
            site = self._beside(spots[:position][::-1], is_after=True)
            site = site or self._beside(spots[position + 1 :], is_after=False)
            site = site or self._in_empty_arm(parent, arm, spots)
            self._unplaced += [(parent, spot)] if site is None else []
        else:
            return None
        return self._within_scop(site, spot)

    def _is_past(self, piece: Piece, site: Site | None) -> bool:
        return isinstance(site, Block) and self.outline.regions.dominators.dominates(site, piece.blocks[0])

    def _within_scop(self, site: Site | None, spot: Spot) -> Site | None:
        """A marked region has all the statements between its marks, even those that its blocks do not."""
        mark, line = self.scop.mark, spot.file.place(spot.construct.start)[0]
        is_marked = mark is not None and not spot.frame.call and mark.first_line < line < mark.last_line
        if site is None or (mark is not None and not spot.frame.call and not is_marked):
            return None
        block = site[0] if isinstance(site, tuple) else site
        if block not in self.outline.live:
            return (Border.AFTER if block is self.scop.exit else Border.BEFORE) if is_marked else None
        assert isinstance(block, Block)
        described = {loop.loop for loop in self.scop.loops}
        is_known = self.domain(site) is not None and described.issuperset(self.outline.loops_around(block))
        return site if is_known and self.outline.head(block) is block and self.runs(site) else None

    def _beside(self, neighbours: list[Spot], is_after: bool) -> Site | None:
        """The site just after, or just before, the nearest of `neighbours` that has left a trace."""
        for spot in neighbours:
            if spot in self.source.left_out or (is_after and spot.construct.jumps):
                return None
            if self.source.is_open(spot) or spot in self.source.loops:
                return self._beyond_control(spot, is_after)
            if own := self._own.get(spot):
                return self._beyond_pieces(spot, own, is_after)
            if spot.construct.jumps:
                return None
        return None

    def _beyond_pieces(self, spot: Spot, own: list[Piece], is_after: bool) -> Site | None:
        piece = own[-1 if is_after else 0]
        if spot in self.source.branches:
            site = self._beyond_control(spot, is_after)
            if not (is_after and self._is_past(piece, site)):
                return site
        if piece.spots[-1 if is_after else 0] != spot:
            return None
        if is_after and piece.exit and set(piece.exit.predecessors) <= set(piece.blocks):
            return piece.exit
        return piece.site

    def _beyond_control(self, spot: Spot, is_after: bool) -> Site | None:
        """The block just after, or just before, the loops or the affine branches of a statement."""
        if loops := self.source.loops.get(spot):
            outermost = [loop for loop in loops if loop.parent not in loops]
            blocks = [target for _, target in outermost[-1].exit_edges] if is_after else outermost[0].entering
            blocks = [
                b for b in dict.fromkeys(blocks) if b not in self.outline.regions.dead_ends or len(blocks) < 2
            ]
            return blocks[0] if len(blocks) == 1 else None
        if spot not in self.source.branches:
            return None
        first = self.source.branches[spot][0]
        return self._join(first) if is_after else first

    def _join(self, fork: Block) -> Block | None:
        """The first block after `fork` that runs whenever that does."""
        loops, domain = self.outline.loops_around(fork), self.domain(fork)
        nodes = self.outline.children(loops[-1] if loops else None)
        for node in nodes[nodes.index(fork) + 1 :]:
            other = self.domain(node) if isinstance(node, Block) and len(node.predecessors) > 1 else None
            if (
                isinstance(node, Block)
                and domain is not None
                and other is not None
                and other.is_equal(domain)
            ):
                return node
        return None if loops else self.scop.exit

    def _in_empty_arm(self, parent: Spot, arm: int, spots: list[Spot]) -> Site | None:
        """The site of a loop's body or of one side of an `if`, none of whose statements has left a trace."""
        if any(spot in self._own or self.source.is_open(spot) for spot in spots):
            return None
        if loops := self.source.loops.get(parent):
            return loops[0].latches[0] if arm == 0 and not any(s.construct.jumps for s in spots) else None
        forks = self.source.branches.get(parent, [])
        if len(forks) != 1 or len(forks[0].successors) != 2 or "case" in parent.construct.children[0].jumps:
            return None
        target = forks[0].successors[arm]
        others = [Spot(parent.frame, c) for child in parent.construct.children for c in child.walk()]
        tree = self.outline.regions.dominators
        traces = (piece.blocks[0] for spot in others for piece in self._own.get(spot, ()))
        is_inverted = any(tree.edge_dominates(forks[0], target, block) for block in traces)
        return forks[0], forks[0].successors[1 - arm] if is_inverted else target
