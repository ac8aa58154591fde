"""In an executable model, each read of a variable finds the SSA value that it stands for.

The IR level has a cell for each value, which needs no proof. A variable holds many values in turn. A forward
analysis over the control flow finds those that each cell surely holds: the one last written to it, until its
block runs again, and each PHI that takes a held value on the edge that was followed.
"""

from collections import defaultdict
from itertools import groupby

from polyscop.ir import Block, Instruction, Select, Undef, Value
from polyscop.scop import Scop
from polyscop.scop.model import Array, Origin, Statement
from polyscop.verify.checker.claims import require

Held = frozenset[tuple[Array, Value]]


def check_variables(scop: Scop) -> None:
    if scop.level == "executable":
        _HeldValues(scop).check()


class _HeldValues:
    def __init__(self, scop: Scop) -> None:
        assert scop.outline is not None
        self.scop, self.outline = scop, scop.outline
        self.cells = [array for array in scop.arrays if array.variable]
        self.sites: dict[tuple[Block, Block | None], list[Statement]] = defaultdict(list)
        for statement in scop.statements:
            self.sites[statement.blocks[0], statement.edge].append(statement)
        self.wrong: list[Statement] = []

    def check(self) -> None:
        scop = self.scop
        loops = self.outline.loops_around(scop.entry)
        first = [statement for statement in self.sites[scop.entry, None] if loops and not statement.loops]
        self.sites[scop.entry, None] = [s for s in self.sites[scop.entry, None] if s not in first]
        before = self._through(first, frozenset(), None)
        outside = (
            self._over_edge(before, b, scop.entry) for b in scop.entry.predecessors if b not in scop.blocks
        )
        filled = {(cell, cell.value) for cell in self.cells if cell.origin is Origin.PHI and cell.value}
        states = {scop.entry: frozenset.intersection(*outside) | filled}
        pending = [scop.entry]
        while pending:
            head = pending.pop()
            for target, held in self._leaving(head, states[head]):
                if target not in states or not states[target] <= held:
                    states[target] = states.get(target, held) & held
                    pending.append(target)
        require(
            not self.wrong, f"{self.wrong[0].name if self.wrong else ''} may read a stale value of a variable"
        )

    def _leaving(self, head: Block, held: Held) -> list[tuple[Block, Held]]:
        """What is held at the start of each block that follows the statements of `head`."""
        if head is self.scop.exit:
            self._through(self.sites[head, None], held, None)
            return []
        assert self.scop.domain_of is not None
        found = []
        for target in self.outline.conditions[head]:
            is_fork = len(self.outline.conditions[head]) > 1
            if (
                taken := self.scop.domain_of(head, target if is_fork else None)
            ) is None or not taken.is_empty():
                for last in (
                    b for b in target.predecessors if b in self.outline.live and self.outline.head(b) is head
                ):
                    after = self._through([*self.sites[head, None], *self.sites[head, target]], held, last)
                    found.append((target, self._over_edge(after, last, target)))
        return found

    def _through(self, statements: list[Statement], held: Held, last: Block | None) -> Held:
        """`last` is the block from which a subregion among the statements is left."""
        for test, run in groupby(statements, key=lambda statement: statement.when and statement.when[0]):
            own = list(run)
            held = self._straight(own, held, last) if test is None else self._folded(own, test, held)
        return held

    def _folded(self, statements: list[Statement], test: Value, held: Held) -> Held:
        """The two sides of an `if` that has become selects. Those are to them what PHIs are to branches."""
        yes, no = (
            self._straight([s for s in statements if s.when == (test, way)], held, None)
            for way in (True, False)
        )
        selects = (user for user in test.users if isinstance(user, Select) and user.condition is test)
        here = [select for select in selects if select.block is statements[0].blocks[0]]
        chosen = (
            (c, s)
            for c in self.cells
            for s in here
            if _holds(yes, c, s.if_true) and _holds(no, c, s.if_false)
        )
        return (yes & no).union(chosen)

    def _straight(self, statements: list[Statement], held: Held, last: Block | None) -> Held:
        for statement in statements:
            accesses = [access for access in statement.accesses if access.array.variable]
            reads = (a for a in accesses if not a.is_write and not isinstance(a.value, Undef))
            self.wrong += [statement for read in reads if (read.array, read.value) not in held]
            written = {
                a.array: dict(a.incoming).get(last or statement.blocks[0], a.value)
                for a in accesses
                if a.is_write
            }
            held = frozenset(pair for pair in held if pair[0] not in written) | frozenset(written.items())
        return held

    def _over_edge(self, held: Held, source: Block, target: Block) -> Held:
        brought = ((phi, phi.value_from(source)) for phi in target.phis)
        phis = {(c, phi) for phi, v in brought for c in self.cells if _holds(held, c, v)}
        renewed = (isinstance(v, Instruction) and self.outline.head(v.block) is target for _, v in held)
        return frozenset(pair for pair, is_stale in zip(held, renewed, strict=True) if not is_stale) | phis


def _holds(held: Held, cell: Array, value: Value) -> bool:
    return (cell, value) in held or isinstance(value, Undef)
