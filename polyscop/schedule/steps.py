"""The steps that lead from one schedule to another. Each is recorded, so that it can be replayed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import islpy as isl

from polyscop.native import Target
from polyscop.polyhedra.budget import budget
from polyscop.schedule import borders, selection, storage, transforms
from polyscop.schedule.exact_reductions import has_only_exact_reductions
from polyscop.schedule.isl_text import read_over_parameters
from polyscop.schedule.layouts import with_layout
from polyscop.schedule.legality import CHECK_OPERATIONS
from polyscop.schedule.marks import SIZE_NAME, Directive, Jam, Parallel, Unroll, Vectorize
from polyscop.schedule.nest import Nest, Node, Path, leaves, walk
from polyscop.schedule.packs import packs_for
from polyscop.schedule.recomputing import recomputed
from polyscop.schedule.script import Step
from polyscop.schedule.state import State, first_legal
from polyscop.schedule.variants import Variants
from polyscop.scop.model import Assumption, Origin
from polyscop.support.diagnostics import BudgetExceeded, PolyscopError, expect
from polyscop.support.entry import entry_point

READ_OPERATIONS = 100_000  # For each statement.
MAX_AMOUNT = 1 << 20  # For tile sizes, shifts and skews.
MAX_COPIES = 64  # For unrolling and vector lanes.
MAX_CASES = 8
MAX_DEPTH = 64  # Of the loops that steps make.
MAX_NODES = 4096  # Loops and statements, with all their copies.


class Steps(State):
    """The part of `Schedule` that transforms it."""

    # Steps that change the order.

    def interchange(self, first: str, second: str) -> Self:
        """Swap two loops, one of which lies within the other."""
        targets = selection.nested(self._nest, first, second)
        step = Step("interchange", (first, second))
        return self._transformed(
            step, lambda nest: transforms.rewrite_bands(nest, targets, transforms.interchange)
        )

    def tile(self, sizes: Mapping[str, int | str] | None = None, /, **named: int | str) -> Self:
        """`tile(i=32, j=32)` or `tile({"j#2": 32})`. The new outer loops are `i_tile` and so on.

        A size that is a name, as in `tile(i="T")`, is read at run time: from the function's integer argument
        of that name, or else from a variable that `set_tile_sizes` of the compiled code sets.
        """
        if not isinstance(sizes, Mapping | None) or not (sizes := {**(sizes or {}), **named}):
            raise PolyscopError("give tile the size for each loop, as in tile(i=32, j=32)")
        targets = selection.nested(self._nest, *sizes)
        widths = [_tile_size(size) for size in sizes.values()]
        step = Step("tile", (dict(zip(sizes, widths, strict=True)),))
        return self._transformed(
            step, lambda nest: transforms.rewrite_bands(nest, targets, transforms.tile(widths))
        )

    def strip_mine(self, loop: str, size: int | str) -> Self:
        """Split a loop into `loop_tile`, over strips of `size` iterations, and the loop within a strip."""
        expect(loop, str, "a loop", "a label")
        return self.tile({loop: size})

    def skew(self, loop: str, by: str, factor: int = 1) -> Self:
        """Let `loop` run over `loop + factor * by`, each taken in the direction that it runs."""
        factor = _amount(factor, "a skew", -MAX_AMOUNT, MAX_AMOUNT)
        targets = selection.nested(self._nest, loop, by)
        step = Step("skew", (loop,), {"by": by, "factor": factor})
        return self._transformed(step, lambda nest: transforms.skew(nest, targets, factor))

    def shift(self, loop: str, iterations: int) -> Self:
        """Delay a loop, which matters once it is fused with another."""
        iterations = _amount(iterations, "a shift", -MAX_AMOUNT, MAX_AMOUNT)
        return self._each(
            Step("shift", (loop, iterations)), lambda path: [transforms.shifted(path[-1], iterations)]
        )

    def reverse(self, loop: str) -> Self:
        """Run a loop the other way."""
        return self._each(Step("reverse", (loop,)), lambda path: [transforms.reversed_loop(path[-1])])

    def fuse(self, loop: str, *others: str) -> Self:
        """Merge loops of one body into the first. `fuse("i")` takes all those called `i`."""
        around, loops = selection.siblings(self._nest, loop, *others)
        return self._transformed(
            Step("fuse", (loop, *others)), lambda nest: transforms.fuse(nest, around, loops)
        )

    def distribute(self, loop: str, after: str | None = None) -> Self:
        """Give each part of the body a loop of its own, or split once, after an inner loop or a statement."""
        place = None if after is None else self._part(after)
        step = Step("distribute", (loop,), {} if after is None else {"after": after})
        helpers = {statement.name for statement in self._draft.model.statements if statement.part_of}
        return self._each(step, lambda path: transforms.distributed(path[-1], place, helpers))

    def split(self, loop: str, at: int | str) -> Self:
        """Cut a loop's range in two, the second part starting where its variable reaches `at`.

        That is a number, or an affine formula in the parameters and the loops around it, such as "n - 1".
        """
        at = at if isinstance(at, str) else _amount(at, "the place to split at", -1 << 62, 1 << 62)
        step = Step("split", (loop,), {"at": at})
        return self._each(step, lambda path: transforms.split(self._draft.model, path, str(at)))

    # Steps that say how a loop is to run.

    def unroll(self, loop: str, factor: int = 4) -> Self:
        """Repeat a loop's body `factor` times."""
        factor = _amount(factor, "an unrolling factor", 1, MAX_COPIES)
        return self._direct(Step("unroll", (loop, factor)), Unroll(factor))

    def unroll_and_jam(self, loop: str, factor: int = 4) -> Self:
        """Unroll an outer loop and fuse the copies of the loops within it."""
        factor = _amount(factor, "an unrolling factor", 1, MAX_COPIES)
        return self._direct(Step("unroll_and_jam", (loop, factor)), Jam(factor))

    def vectorize(self, loop: str, lanes: int | None = None, vectors: int = 1) -> Self:
        """Run iterations as the lanes of `vectors` vectors. By default, lanes fill the host's registers."""
        lanes = _amount(self._natural_lanes() if lanes is None else lanes, "a vector's length", 2, MAX_COPIES)
        if lanes.bit_count() != 1:
            raise PolyscopError(f"a vector's length must be a power of two, not {lanes}")
        vectors = _amount(vectors, "the number of vectors", 1, MAX_COPIES)
        step = Step("vectorize", (loop,), {"lanes": lanes} | ({"vectors": vectors} if vectors > 1 else {}))
        return self._direct(step, Vectorize(lanes, vectors))

    def parallelize(self, loop: str) -> Self:
        """Share a loop's iterations among the threads that `compile` is given."""
        return self._direct(Step("parallelize", (loop,)), Parallel())

    @entry_point
    def pack(self, loop: str, array: str, statement: str | None = None, read: int | None = None) -> Self:
        """Before `loop`, copy what it reads of `array` into a buffer, in the order of reading.

        `statement` limits that to the reads in one statement, and `read` to its first, second... of `array`.
        """
        read = None if read is None else _amount(read, "the number of a read", 1, MAX_AMOUNT)
        named = {key: value for key, value in (("statement", statement), ("read", read)) if value is not None}
        packed_reads = dict(self._draft.packed_reads)

        def packed(path: Path, _: list[int]) -> list[Node]:
            for pack, access in packs_for(self._draft.model, path[-1], array, statement, read).items():
                path = (*path[:-1], transforms.directed(path, pack))
                packed_reads.update({} if access is None else {pack: access})
            return [path[-1]]

        nest = transforms.rewrite_loops(self._nest, selection.nested(self._nest, loop), packed)
        return self._after(Step("pack", (loop, array), named), order=nest, packed_reads=packed_reads)

    # Steps that rewrite the model.

    @entry_point
    def expand(self, *names: str) -> Self:
        """Give these scalars or scratch arrays, or else all scalars, storage of their own in each iteration.

        A scalar is recomputed if that is cheap, or moves into the array element that it ends up in, or
        else becomes a temporary array.
        """
        model = storage.expanded(self._draft.model, names, onto_arrays=True)
        return self._after(Step("expand", names), self._draft.rewritten(model))

    @entry_point
    def privatize(self, *names: str) -> Self:
        """Like `expand`, but a scalar never moves into an array of the source, which might hinder a step."""
        model = storage.expanded(self._draft.model, names, onto_arrays=False)
        return self._after(Step("privatize", names), self._draft.rewritten(model))

    @entry_point
    def localize(self, *names: str) -> Self:
        """Replace these arrays, or else all that die with the SCoP, by temporaries that can shrink.

        An array dies if the function has made it, shows it to nobody, and does not read it after the SCoP.
        """
        model = storage.localized(self._draft.model, names)
        return self._after(Step("localize", names), self._draft.rewritten(model))

    def contract(self, *names: str) -> Self:
        """Shrink these temporaries, or else all, to what the order needs: now, and after each later step."""
        temporaries = [array for array in self._draft.model.arrays if array.value is None]
        found = [array for name in names for array in storage.named(name, temporaries, "a temporary")]
        asked = self._draft.contracted
        contracted = asked.union(found) if names and asked is not None else None
        return self._after(Step("contract", names), contracted=contracted)

    @entry_point
    def recompute(self, array: str, at: str) -> Self:
        """Overlapped tiles: each iteration of the loop `at` computes for itself what it reads of `array`.

        The statements that wrote the array remain only if it is still needed elsewhere.
        """
        expect(at, str, "a loop", "a label")
        if self._is_source_level:
            raise PolyscopError('recompute adds dimensions to statements, so it needs a SCoP with level="ir"')
        draft = self._draft.rewritten(
            storage.expanded(storage.localized_if_dying(self._draft.model, array), (), True)
        )
        written = list(
            dict.fromkeys(a.array for s in draft.model.statements for a in s.accesses if a.is_write)
        )
        [target, *copies] = selection.nested(draft.nest, at)
        if copies:
            raise PolyscopError(f"there are several loops {at}; say which, as in {at}#1")
        found = storage.named(array, written, "an array that the loops write")
        model, nest = recomputed(draft.model, draft.nest, target.locate(draft.nest)[0], found)
        added = [each for each in model.arrays if each not in draft.model.arrays]
        contracted = None if draft.contracted is None else draft.contracted.union(added)
        step = Step("recompute", (array,), {"at": at})
        return self._after(step, draft, variants=Variants(model), order=nest, contracted=contracted)

    @entry_point
    def layout(self, array: str, places: str | None = None, padding: int = 0) -> Self:
        """Move a temporary's elements, as by "[y, x] -> [x, y]", or add `padding` elements to each row.

        An array that dies with the SCoP is first replaced by a temporary.
        """
        expect(places, str | None, "the layout", 'a map such as "[y, x] -> [x, y]"')
        padding = _amount(padding, "the padding", 0, MAX_AMOUNT)
        model, asked = storage.localized_if_dying(self._draft.model, array), self._draft.contracted
        for old in storage.named(array, [each for each in model.arrays if each.value is None], "a temporary"):
            before, model = model, with_layout(model, old, places, padding)
            asked = asked.union(set(model.arrays) - set(before.arrays)) if asked and old in asked else asked
        step = Step("layout", (array, *filter(None, [places])), {"padding": padding} if padding else {})
        return self._after(step, self._draft.rewritten(model), contracted=asked)

    @entry_point
    def split_borders(self, windows: bool = False) -> Self:
        """Give the borders of clamped or wrapped accesses statements of their own, beside the interior.

        With `windows`, a sum that reaches a border belongs to it as a whole.
        """
        draft = self._draft
        if (model := borders.split_borders(draft.model, bool(windows))) is draft.model:
            raise PolyscopError("no statement has a clamped or wrapped access whose borders can be split off")
        with budget(CHECK_OPERATIONS, "transforming loops"):
            order = model.schedule if draft.is_source_order else borders.with_borders(draft.nest, model)
        step = Step("split_borders", (), {"windows": True} if windows else {})
        return self._after(step, variants=Variants(model), order=order)

    @entry_point
    def guard(self, condition: str) -> Self:
        """Run the original loops unless the parameters meet `condition`, such as "n >= 16 and m >= 4"."""
        expect(condition, str, "a guard", 'a condition such as "n >= 16"')
        model, wanted = self._draft.model, "an affine condition"
        with budget(READ_OPERATIONS, "reading a guard"):
            holds = read_over_parameters(model, f": {condition}", isl.Set, wanted)
        guard = Assumption(
            "worthwhile", f"the new schedule pays at these sizes: {condition}", model.location, holds
        )
        return self._after(Step("guard", (condition,)), guards=(*self._draft.guards, guard))

    @entry_point
    def otherwise(self, other: Self | None = None) -> Self:
        """Keep this schedule for where its guard holds. Elsewhere run `other`, or start again."""
        expect(other, State | None, "the other case", "a Schedule")
        if not self._draft.guards:
            raise PolyscopError("otherwise() needs a guard before it, or what follows would never run")
        if len(self.cases) + len(other._earlier if other else ()) >= MAX_CASES:
            raise PolyscopError(f"a schedule can have at most {MAX_CASES} cases")
        last = other or self._restarted()
        is_same_code = set(last._draft.model.blocks) == set(self._draft.model.blocks)
        if last._draft.subject is not self._draft.subject or not is_same_code:
            raise PolyscopError("the cases of a schedule must be for the same SCoP")
        joined = last._with(last._draft, last._checks_each_step if other else self._checks_each_step)
        joined._earlier = (*self.checked().cases, *last._earlier)
        return joined

    @entry_point
    def allow_reassociation(self, exact: bool = False) -> Self:
        """Let later steps reorder the updates of reductions. With `exact`, only if no bit can change."""
        expect(exact, bool, "exact", "True or False")
        if exact and not has_only_exact_reductions(self._draft.model):
            raise PolyscopError("the reductions are not all integer minima, maxima or bitwise operations")
        return self._after(
            Step("allow_reassociation", (), {"exact": True} if exact else {}), reassociate=True
        )

    def legal_steps(self, loop: str) -> dict[str, Self]:
        """The steps that are legal at a loop, as the calls that take them, each with its result."""
        selection.nested(self._nest, loop)
        found = {}
        for name, arguments in selection.moves(self._nest, loop):
            try:
                result = getattr(self, name)(*arguments).checked()
            except BudgetExceeded:
                raise
            except PolyscopError:
                continue
            found[f"{name}({', '.join(map(repr, arguments))})"] = result
        return found

    def _direct(self, step: Step, directive: Directive) -> Self:
        return self._each(step, lambda path: [transforms.directed(path, directive)])

    def _each(self, step: Step, rewrite: Callable[[Path], Sequence[Node]]) -> Self:
        """Replace the loop that the step's first argument names, and its copies."""
        targets = selection.nested(self._nest, step.arguments[0])
        return self._transformed(
            step, lambda nest: [transforms.rewrite_loops(nest, targets, lambda p, _: rewrite(p))]
        )

    @entry_point
    def _transformed(self, step: Step, results: Callable[[Nest], Iterable[Nest]]) -> Self:
        """The first of a step's possible results that is legal; else the reason why the first is not."""
        with budget(CHECK_OPERATIONS, "transforming loops"):
            nests = list(results(self._nest))
        depths = [len(around) for around, _ in walk(nests[0])]
        if len(depths) > MAX_NODES or max(depths) > MAX_DEPTH:
            raise PolyscopError(f"a nest can have {MAX_NODES} loops and statements, and be {MAX_DEPTH} deep")
        if len(nests) == 1:
            return self._after(step, order=nests[0])
        return first_legal(partial(self._after, step, order=nest) for nest in nests)

    def _natural_lanes(self) -> int:
        model = self._draft.model
        sizes = (
            model.function.module.layout.size(a.element_type)
            for a in model.arrays
            if a.origin is Origin.EXPLICIT
        )
        return max(2, Target.host().vector_bits // 8 >> (max(sizes, default=8) - 1).bit_length())

    def _part(self, label: str) -> Node:
        """The last leaf of the statement with that name, or else the loop with that label."""
        found = [leaf for leaf in leaves(*self._nest) if leaf.name == label]
        return found[-1] if found else selection.only(self._nest, label)


def _tile_size(size: object) -> int | str:
    if isinstance(size, str) and SIZE_NAME.fullmatch(size):
        return size
    return _amount(size, "a tile size that is not a name", 1, MAX_AMOUNT)


def _amount(value: Any, what: str, low: int, high: int) -> int:
    with suppress(TypeError):
        if low <= (number := operator.index(value)) <= high:
            return number
    raise PolyscopError(f"{what} must be an integer from {low} to {high}, not {value!r}")
