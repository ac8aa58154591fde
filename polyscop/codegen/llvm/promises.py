"""Every fact that new loops assert to LLVM, and why it holds.

LLVM takes these on trust, and the checker does not see them, so a false one is wrong code. With `ENABLED`
off none is made. If that changes a result, the fault is in this file; the fuzzer runs both ways.

    alias scopes         the run-time test has shown that the arrays lie apart
    parallel_accesses    the checker has shown that the loop's iterations do not conflict
    nsw on counters      each counts in a type that holds its bounds, with room for one more step
    alignment            that of the source's own access, or the least of those to its array
    lifetimes            a stack buffer is used only between the check and the end of the new loops
    unreachable          the run-time test has ruled out the branch

No address is `inbounds`, since the constant part of one is added last. Instructions that are copied from the
source keep their own flags, and the source's variables their lifetimes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from polyscop.analysis.scev import Polynomial
from polyscop.codegen.llvm.arithmetic import Code
from polyscop.ir import PTR, VOID, Block, Builder, Constant, MemoryInstruction, Value
from polyscop.ir.types import METADATA
from polyscop.loops.affine import ZERO, slope
from polyscop.loops.ir import ForLoop, Reference, Storage, descendants, linear_index, runs

ENABLED = True
_MOST_SCOPES = 64  # The metadata grows with the square of their number.


class Promises:
    """Makes the promises of one SCoP's new code."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.counter_flags = ["nsw"] if ENABLED else []
        self._scopes: dict[Storage, dict[str, str]] = {}
        self._access_group = ""  # Of the innermost loop, if its iterations are independent.

    def declare_disjoint(self, arrays: Sequence[Storage]) -> dict[str, str]:
        """From here on, nothing that is written through one of the storages is reached through another.

        Returns the metadata for a load from a table of rows, which none of them overwrites either.
        """
        module, arrays = self.code.module, arrays[:_MOST_SCOPES]
        if not ENABLED or (len(arrays) < 2 and not any(array.starts for array in arrays)):
            return {}
        self.code.fence()  # Or LLVM applies the scopes across two runs, between which buffers may be swapped.
        domain = module.add_metadata('distinct !{!self, !"polyscop"}')
        scopes = [module.add_metadata(f"distinct !{{!self, {domain}}}") for _ in arrays]
        for storage, scope in zip(arrays, scopes, strict=True):
            own = module.add_metadata(f"!{{{scope}}}")
            others = module.add_metadata(f"!{{{', '.join(other for other in scopes if other != scope)}}}")
            self._scopes[storage] = {"alias.scope": own, "noalias": others}
            marker = Constant.spelled(METADATA, own)
            self.code.intrinsic("experimental.noalias.scope.decl", VOID, marker, overloads=[], attributes=[])
        has_tables = any(array.starts for array in arrays)
        return {"noalias": module.add_metadata(f"!{{{', '.join(scopes)}}}")} if has_tables else {}

    def enter_loop(self, loop: ForLoop) -> list[str]:
        """The properties for the loop's metadata. They cover the accesses up to `leave_loop`."""
        is_innermost = not any(isinstance(node, ForLoop) for node in descendants(loop.body))
        if not (ENABLED and loop.hints.independent and is_innermost) or _invites_interleaving(loop):
            return []
        self._access_group = self.code.module.add_metadata("distinct !{}")
        return [f'!"llvm.loop.parallel_accesses", {self._access_group}']

    def leave_loop(self) -> None:
        self._access_group = ""

    def describe(
        self, access: MemoryInstruction, reference: Reference | None, original: MemoryInstruction | None
    ) -> None:
        """Give a new load or store its alignment and metadata. `original` is the one that it copies."""
        access.align = self.alignment(
            original.align if original else reference.storage.alignment if reference else None
        )
        access.metadata = dict(self._scopes.get(reference.storage, {})) if reference else {}
        if self._access_group:
            access.metadata["llvm.access.group"] = self._access_group

    def alignment(self, known: int | None) -> int | None:
        """None stands for the type's own."""
        return known if ENABLED else 1

    def limit_lifetimes(self, slots: Iterable[Value], start: Block) -> None:
        """Stack buffers live from `start` to here, so that the SCoPs of a function share their bytes."""
        for slot in slots if ENABLED else ():
            Builder(start, start.first).intrinsic(
                "lifetime.start", VOID, slot, overloads=[PTR], attributes=[]
            )
            self.code.intrinsic("lifetime.end", VOID, slot, overloads=[PTR], attributes=[])

    def ruled_out(self) -> Block:
        """The target for a branch that an assumption says is never taken."""
        builder = Builder(self.code.new_block("ruled.out"))
        if not ENABLED:
            builder.intrinsic("trap", VOID, overloads=[], attributes=[])
        return builder.unreachable().block


def _invites_interleaving(loop: ForLoop) -> bool:
    """Whether a written storage has a strided reference and another one.

    Told that a loop is parallel, LLVM also overlooks the dependences within one iteration, and moves
    strided accesses past others in order to join them.
    """

    def is_strided(reference: Reference) -> bool:
        steps = [slope(subscript, loop.variable) for subscript in reference.subscripts or ()]
        stride = (
            linear_index(reference.storage, [Polynomial.of(step or 0) for step in steps]) if steps else ZERO
        )
        changes_row = any(steps[: reference.storage.row_subscripts])
        return (
            reference.subscripts is None or None in steps or changes_row or stride.constant not in (-1, 0, 1)
        )

    found = [(run, reference) for run, _ in runs(loop.body) for reference in run.references]
    counts = Counter(reference.storage for run, reference in found for _ in range(run.copies))
    written = {reference.storage for _, reference in found if reference.writes}
    return any(r.storage in written and counts[r.storage] > 1 and is_strided(r) for _, r in found)
