"""A SCoP with a legal order for its instances, and the steps that lead from one such order to another.

    Schedule(scop).interchange("j", "k").tile(i=32, k=32)

Each step is recorded, and checked: first against the SCoP as it is and then with its scalars forwarded,
mapped onto arrays or expanded. So a scalar that is only a temporary never makes a step illegal. People,
scripts and the automatic scheduler all call the same methods.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import islpy as isl

from polyscop.native import Target
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import union
from polyscop.schedule import borders, selection, source_level, storage, transforms
from polyscop.schedule.draft import Draft, check_draft
from polyscop.schedule.exact_reductions import has_only_exact_reductions
from polyscop.schedule.flat import check_names, from_map
from polyscop.schedule.isl_text import read_isl, read_over_parameters
from polyscop.schedule.jscop_reader import JscopSource, jscop_document, read_schedule, statement_names
from polyscop.schedule.layouts import with_layout
from polyscop.schedule.legality import CHECK_OPERATIONS, check, instances, without_illegal_marks
from polyscop.schedule.listing import listing
from polyscop.schedule.localizing import FILL
from polyscop.schedule.marks import SIZE_NAME, Directive, Jam, Parallel, Unroll, Vectorize
from polyscop.schedule.nest import Nest, Node, Path, from_tree, leaves, paths, restrict, to_tree, walk
from polyscop.schedule.openscop import at_level_of, scattering
from polyscop.schedule.other_models import names_in, other_models, renumbered
from polyscop.schedule.packs import packs_for
from polyscop.schedule.placement import from_placements
from polyscop.schedule.recomputing import recomputed
from polyscop.schedule.replay import replay
from polyscop.schedule.rings import with_folded_subscripts
from polyscop.schedule.scalars.work_arrays import FINAL_COPY
from polyscop.schedule.script import Script, Step, read_script, write_script
from polyscop.schedule.variants import Variants
from polyscop.schedule.witness import IllegalSchedule
from polyscop.scop import Scop
from polyscop.scop.exchange.jscop import to_jscop
from polyscop.scop.exchange.openscop_reader import OpenScopSource, one_model
from polyscop.scop.exchange.openscop_writer import to_openscop
from polyscop.scop.facade import source_view
from polyscop.scop.model import Assumption, Origin
from polyscop.support.diagnostics import BudgetExceeded, InputError, PolyscopError, expect
from polyscop.support.entry import entry_point

READ_OPERATIONS = 100_000  # For each statement.
MAX_AMOUNT = 1 << 20  # For tile sizes, shifts and skews.
MAX_COPIES = 64  # For unrolling and vector lanes.
MAX_CASES = 8
MAX_DEPTH = 64  # Of the loops that steps make.
MAX_NODES = 4096  # Loops and statements, with all their copies.

Order: TypeAlias = isl.Schedule | isl.UnionMap | isl.Map | str


class Schedule:
    """Steps name loops by their variables; `j#2` is the second `j` in `loops` and `j@7` the one on line 7."""

    @entry_point
    def __init__(self, scop: Scop, tree: Order | None = None, *, reassociate: bool = False) -> None:
        """`tree` is a schedule tree, a map from instances to times, or the isl text of either."""
        if not isinstance(scop, Scop):
            raise PolyscopError(f"a Schedule is made from one Scop, not from a {type(scop).__name__}")
        model = scop.executable or scop
        self._draft = Draft(scop, Variants(model), model.schedule)
        self._earlier: tuple[Schedule, ...] = ()  # The cases before this one.
        self._checks_each_step = True
        self._result: tuple[Scop, isl.Schedule] | None = None  # Once the draft is checked.
        start = self.allow_reassociation() if reassociate else self
        start = start if tree is None or tree is scop.schedule else start.order(tree)
        self._draft, self._result = start._draft, start._result

    # What it is.

    @property
    def scop(self) -> Scop:
        """The SCoP that `tree` orders: the given one, or that with its storage rewritten and its guards."""
        scop, _ = self._checked()
        if not self._is_source_level:
            return scop
        shown, guards = source_view(self._draft.model).scop, self._draft.guards
        return replace(shown, assumptions=shown.assumptions + guards) if guards else shown

    @property
    @entry_point
    def tree(self) -> isl.Schedule:
        _, tree = self._checked()
        if not self._is_source_level:
            return tree
        return self.scop.schedule if self._draft.is_source_order else to_tree(self.nest)

    @property
    def executable(self) -> Schedule:
        """The schedule that code is generated from: this one, unless it is of the source level."""
        if (subject := self._draft.subject.executable) is None:
            return self
        schedule = self._with(replace(self._draft, subject=subject), self._checks_each_step)
        schedule._result = self._checked()
        schedule._earlier = tuple(case.executable for case in self._earlier)
        return schedule

    @property
    def reassociate(self) -> bool:
        """Whether a reduction's updates may change their order, and so its rounding."""
        return self._draft.reassociate

    @property
    def steps(self) -> tuple[Step, ...]:
        """Those that led here from the source order."""
        earlier = (step for case in self._earlier for step in (*case.steps, Step("otherwise")))
        return (*earlier, *self._draft.steps)

    @property
    def cases(self) -> tuple[Schedule, ...]:
        """The schedules that `otherwise` has joined, each on its own. All else here is about the last one."""
        last = self._with(self._draft, self._checks_each_step)
        last._earlier = ()
        return (*self._earlier, last)

    @property
    def loops(self) -> list[str]:
        """A label for each loop, in the order of the printed nest."""
        return list(selection.labels(self._nest).values())

    @property
    @entry_point
    def nest(self) -> Nest:
        """The loops as a tree, around the instances of `scop`. Before a check, around all that steps see."""
        if self._is_source_level:
            with budget(CHECK_OPERATIONS, "reading a schedule"):
                return source_level.lifted(source_view(self._draft.model), self._nest)
        return restrict(self._nest, self.scop) if self._checks_each_step else self._nest

    @property
    def is_parallel(self) -> bool:
        """Whether any loop, of any case, is to be shared among threads."""
        return any(Parallel() in path[-1].directives for case in self.cases for path in paths(case._nest))

    def granted(self) -> tuple[isl.Schedule, list[str]]:
        """`tree` with only legal marks, for code generation, and a remark on each that was left out."""
        if self._draft.has_unchecked_marks:
            return without_illegal_marks(self.scop, self.tree, self.reassociate)
        return self.tree, []

    # Steps that change the order.

    @entry_point
    def order(self, order: Order, *others: str) -> Schedule:
        """Replace all loops and their directives: by an isl tree or map, or by placements."""
        if others or not isinstance(order, str) or "{" not in order:
            return self._order(order, *others)

        def take(start: Schedule, is_first_try: bool) -> Schedule:
            keeps_names = is_first_try or "domain:" not in order
            return start._order(order if keeps_names else renumbered(order, start._draft.model))

        return self._in_any_model(names_in(order), take)

    def _order(self, order: Order, *others: str) -> Schedule:
        model = self._draft.model
        with budget(READ_OPERATIONS * (len(model.statements) + 1), "reading a schedule"):
            if others or (isinstance(order, str) and "{" not in order and "->" in order):
                for text in (order, *others):
                    expect(text, str, "each placement", "a string")
                nest = self._read(
                    " ".join((order, *others)), lambda shown: from_placements(shown, (order, *others))
                )
                return self._after(Step("order", (order, *others)), order=nest)
            given = (
                read_isl(order, (isl.UnionMap, isl.Schedule), "the schedule")
                if isinstance(order, str)
                else order
            )
        if not isinstance(given, isl.Schedule | isl.UnionMap | isl.Map):
            raise PolyscopError(f"a schedule is an isl tree or map, not a {type(given).__name__}")
        given, text = given if isinstance(given, isl.Schedule) else union([given]), str(order)
        named = (given.get_domain() if isinstance(given, isl.Schedule) else given.domain()).universe()
        fitting = [r for r in self._readings(text) if named.is_subset(instances(r._draft.model).universe())]
        return _first_legal(partial(reading._ordered, given, text) for reading in fitting or [self])

    def interchange(self, first: str, second: str) -> Schedule:
        """Swap two loops, one of which lies within the other."""
        targets = selection.nested(self._nest, first, second)
        step = Step("interchange", (first, second))
        return self._transformed(
            step, lambda nest: transforms.rewrite_bands(nest, targets, transforms.interchange)
        )

    def tile(self, sizes: Mapping[str, int | str] | None = None, /, **named: int | str) -> Schedule:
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

    def strip_mine(self, loop: str, size: int | str) -> Schedule:
        """Split a loop into `loop_tile`, over strips of `size` iterations, and the loop within a strip."""
        expect(loop, str, "a loop", "a label")
        return self.tile({loop: size})

    def skew(self, loop: str, by: str, factor: int = 1) -> Schedule:
        """Let `loop` run over `loop + factor * by`, each taken in the direction that it runs."""
        factor = _amount(factor, "a skew", -MAX_AMOUNT, MAX_AMOUNT)
        targets = selection.nested(self._nest, loop, by)
        step = Step("skew", (loop,), {"by": by, "factor": factor})
        return self._transformed(step, lambda nest: transforms.skew(nest, targets, factor))

    def shift(self, loop: str, iterations: int) -> Schedule:
        """Delay a loop, which matters once it is fused with another."""
        iterations = _amount(iterations, "a shift", -MAX_AMOUNT, MAX_AMOUNT)
        return self._each(
            Step("shift", (loop, iterations)), lambda path: [transforms.shifted(path[-1], iterations)]
        )

    def reverse(self, loop: str) -> Schedule:
        """Run a loop the other way."""
        return self._each(Step("reverse", (loop,)), lambda path: [transforms.reversed_loop(path[-1])])

    def fuse(self, loop: str, *others: str) -> Schedule:
        """Merge loops of one body into the first. `fuse("i")` takes all those called `i`."""
        around, loops = selection.siblings(self._nest, loop, *others)
        return self._transformed(
            Step("fuse", (loop, *others)), lambda nest: transforms.fuse(nest, around, loops)
        )

    def distribute(self, loop: str, after: str | None = None) -> Schedule:
        """Give each part of the body a loop of its own, or split once, after an inner loop or a statement."""
        place = None if after is None else self._part(after)
        step = Step("distribute", (loop,), {} if after is None else {"after": after})
        helpers = {statement.name for statement in self._draft.model.statements if statement.part_of}
        return self._each(step, lambda path: transforms.distributed(path[-1], place, helpers))

    def split(self, loop: str, at: int | str) -> Schedule:
        """Cut a loop's range in two, the second part starting where its variable reaches `at`.

        That is a number, or an affine formula in the parameters and the loops around it, such as "n - 1".
        """
        at = at if isinstance(at, str) else _amount(at, "the place to split at", -1 << 62, 1 << 62)
        step = Step("split", (loop,), {"at": at})
        return self._each(step, lambda path: transforms.split(self._draft.model, path, str(at)))

    # Steps that say how a loop is to run.

    def unroll(self, loop: str, factor: int = 4) -> Schedule:
        """Repeat a loop's body `factor` times."""
        factor = _amount(factor, "an unrolling factor", 1, MAX_COPIES)
        return self._direct(Step("unroll", (loop, factor)), Unroll(factor))

    def unroll_and_jam(self, loop: str, factor: int = 4) -> Schedule:
        """Unroll an outer loop and fuse the copies of the loops within it."""
        factor = _amount(factor, "an unrolling factor", 1, MAX_COPIES)
        return self._direct(Step("unroll_and_jam", (loop, factor)), Jam(factor))

    def vectorize(self, loop: str, lanes: int | None = None, vectors: int = 1) -> Schedule:
        """Run iterations as the lanes of `vectors` vectors. By default, lanes fill the host's registers."""
        lanes = _amount(self._natural_lanes() if lanes is None else lanes, "a vector's length", 2, MAX_COPIES)
        if lanes.bit_count() != 1:
            raise PolyscopError(f"a vector's length must be a power of two, not {lanes}")
        vectors = _amount(vectors, "the number of vectors", 1, MAX_COPIES)
        step = Step("vectorize", (loop,), {"lanes": lanes} | ({"vectors": vectors} if vectors > 1 else {}))
        return self._direct(step, Vectorize(lanes, vectors))

    def parallelize(self, loop: str) -> Schedule:
        """Share a loop's iterations among the threads that `compile` is given."""
        return self._direct(Step("parallelize", (loop,)), Parallel())

    @entry_point
    def pack(self, loop: str, array: str, statement: str | None = None, read: int | None = None) -> Schedule:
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
    def expand(self, *names: str) -> Schedule:
        """Give these scalars or scratch arrays, or else all scalars, storage of their own in each iteration.

        A scalar is recomputed if that is cheap, or moves into the array element that it ends up in, or
        else becomes a temporary array.
        """
        model = storage.expanded(self._draft.model, names, onto_arrays=True)
        return self._after(Step("expand", names), self._draft.rewritten(model))

    @entry_point
    def privatize(self, *names: str) -> Schedule:
        """Like `expand`, but a scalar never moves into an array of the source, which might hinder a step."""
        model = storage.expanded(self._draft.model, names, onto_arrays=False)
        return self._after(Step("privatize", names), self._draft.rewritten(model))

    @entry_point
    def localize(self, *names: str) -> Schedule:
        """Replace these arrays, or else all that die with the SCoP, by temporaries that can shrink.

        An array dies if the function has made it, shows it to nobody, and does not read it after the SCoP.
        """
        model = storage.localized(self._draft.model, names)
        return self._after(Step("localize", names), self._draft.rewritten(model))

    def contract(self, *names: str) -> Schedule:
        """Shrink these temporaries, or else all, to what the order needs: now, and after each later step."""
        temporaries = [array for array in self._draft.model.arrays if array.value is None]
        found = [array for name in names for array in storage.named(name, temporaries, "a temporary")]
        asked = self._draft.contracted
        contracted = asked.union(found) if names and asked is not None else None
        return self._after(Step("contract", names), contracted=contracted)

    @entry_point
    def recompute(self, array: str, at: str) -> Schedule:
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
    def layout(self, array: str, places: str | None = None, padding: int = 0) -> Schedule:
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
    def split_borders(self) -> Schedule:
        """Give the borders of clamped or wrapped accesses statements of their own, beside the interior."""
        draft = self._draft
        if (model := borders.split_borders(draft.model)) is draft.model:
            raise PolyscopError("no statement has a clamped or wrapped access whose borders can be split off")
        with budget(CHECK_OPERATIONS, "transforming loops"):
            order = model.schedule if draft.is_source_order else borders.with_borders(draft.nest, model)
        return self._after(Step("split_borders"), variants=Variants(model), order=order)

    @entry_point
    def guard(self, condition: str) -> Schedule:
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
    def otherwise(self, other: Schedule | None = None) -> Schedule:
        """Keep this schedule for where its guard holds. Elsewhere run `other`, or start again."""
        expect(other, Schedule | None, "the other case", "a Schedule")
        if not self._draft.guards:
            raise PolyscopError("otherwise() needs a guard before it, or what follows would never run")
        if len(self.cases) + len(other._earlier if other else ()) >= MAX_CASES:
            raise PolyscopError(f"a schedule can have at most {MAX_CASES} cases")
        last = other or Schedule(self._draft.subject)
        is_same_code = set(last._draft.model.blocks) == set(self._draft.model.blocks)
        if last._draft.subject is not self._draft.subject or not is_same_code:
            raise PolyscopError("the cases of a schedule must be for the same SCoP")
        joined = last._with(last._draft, last._checks_each_step if other else self._checks_each_step)
        joined._earlier = (*self.checked().cases, *last._earlier)
        return joined

    @entry_point
    def allow_reassociation(self, exact: bool = False) -> Schedule:
        """Let later steps reorder the updates of reductions. With `exact`, only if no bit can change."""
        expect(exact, bool, "exact", "True or False")
        if exact and not has_only_exact_reductions(self._draft.model):
            raise PolyscopError("the reductions are not all integer minima, maxima or bitwise operations")
        return self._after(
            Step("allow_reassociation", (), {"exact": True} if exact else {}), reassociate=True
        )

    def legal_steps(self, loop: str) -> dict[str, Schedule]:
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

    # Many steps at once.

    def unchecked(self) -> Schedule:
        """The same schedule, but later steps are checked together: by `checked`, or when it is used."""
        return self._with(self._draft, checks_each_step=False)

    def checked(self) -> Schedule:
        """The same schedule, with each later step checked. Raises `IllegalSchedule` if it is not legal."""
        self._checked()
        return self._with(self._draft, checks_each_step=True)

    def at_source_level(self, scop: Scop) -> Schedule:
        """The same steps for the source-level `scop`, if this is a schedule of its executable model."""

        def taken(with_helpers: bool) -> Schedule:
            schedule = Schedule(scop).unchecked()
            for step in self.steps:
                arguments = step.arguments
                if step.name == "order":
                    arguments = source_level.lifted_placements(schedule._draft.model, arguments, with_helpers)
                schedule = getattr(schedule, step.name)(*arguments, **step.named)
            return schedule.checked()

        with suppress(PolyscopError):
            return taken(with_helpers=False)
        return taken(with_helpers=True)

    # Reading and writing.

    @staticmethod
    @entry_point
    def from_script(scop: Scop, text: str | Script) -> Schedule:
        """Take the steps of a script, as `to_script` writes it. An error names the line at fault."""
        expect(text, str | Script, "a script", "its text")
        start = Schedule(scop)
        script = read_script(text) if isinstance(text, str) else text
        start = Schedule(scop.at_level(script.level)) if script.level else start
        if mismatch := script.mismatch(scop):
            raise InputError(mismatch)
        return replay(start, script)

    @entry_point
    def to_script(self) -> str:
        """The steps as text, one a line, to store or to edit."""
        return write_script(self._draft.subject, self.steps)

    @staticmethod
    @entry_point
    def from_jscop(scop: Scop, source: JscopSource, *, reassociate: bool = False) -> Schedule:
        """Read the schedule from a JSCoP file, or from its parsed JSON."""
        expect(scop, Scop, "the subject of a Schedule", "one Scop")
        name, document = jscop_document(source)
        return Schedule(scop, reassociate=reassociate)._in_any_model(
            set(statement_names(document)), lambda start, _: start._from_jscop(document, name)
        )

    def _from_jscop(self, document: Any, name: str) -> Schedule:
        attempts, mismatches = [], []
        for reading in self._readings(" ".join(statement_names(document))):
            try:
                times = read_schedule(reading._shown, document, name)
                attempts.append(partial(reading._ordered, times, str(times)))
            except InputError as mismatch:
                mismatches.append(mismatch)
        if not attempts:
            raise mismatches[0]
        return _first_legal(attempts)

    def to_jscop(self) -> dict[str, Any]:
        """The JSCoP form, which has no place for unrolling, vectors or threads."""
        subject, model = self._draft.subject, self._shown
        subject = subject if subject.source is model.source else model.source
        known = {statement.name for statement in subject.statements}
        return to_jscop(subject if all(s.name in known for s in model.statements) else model, self.tree)

    @staticmethod
    @entry_point
    def from_openscop(
        scop: Scop, source: OpenScopSource, index: int | None = None, *, reassociate: bool = False
    ) -> Schedule:
        """Read the scattering of an OpenScop file, or of its text. `index` picks one of several SCoPs."""
        expect(scop, Scop, "the subject of a Schedule", "one Scop")
        model = one_model(source, index)
        scop = at_level_of(scop, model)
        return Schedule(scop, reassociate=reassociate).order(scattering(scop, model))

    def to_openscop(self) -> str:
        """The model under this order in OpenScop, which has no place for unrolling, vectors or threads."""
        subject, known = self._draft.subject, {statement.name for statement in self._draft.subject.statements}
        model = subject if all(statement.name in known for statement in self.scop.statements) else self.scop
        return to_openscop(model, self.tree, subject.bodies)

    def to_c(self) -> str:
        """The loop nest as pseudocode in the style of C. `polyscop.c_function` gives C that builds."""
        return self._listing(python=False)

    def to_python(self) -> str:
        return self._listing(python=True)

    def __str__(self) -> str:
        return self.to_c()

    def __repr__(self) -> str:
        return f"<Schedule for {self._draft.model.location}: {', '.join(self.loops)}>"

    @property
    def _nest(self) -> Nest:
        return self._draft.nest

    @property
    def _is_source_level(self) -> bool:
        return self._draft.subject.executable is not None

    @property
    def _shown(self) -> Scop:
        """The model after the steps so far, in the terms of the one that the user gave."""
        return source_view(self._draft.model).scop if self._is_source_level else self._draft.model

    def _read(self, text: str, read: Callable[[Scop], Nest]) -> Nest:
        """The nest that `read` makes of an order with this `text`, which is in the user's terms."""
        if not self._is_source_level:
            return read(self._draft.model)
        view = source_level.view_for(self._draft.model, text)
        return source_level.lowered(view, read(view.scop))

    @entry_point
    def _checked(self) -> tuple[Scop, isl.Schedule]:
        if self._result is None:
            try:
                self._result = check_draft(self._draft)
            except IllegalSchedule as refusal:
                if not self._is_source_level:
                    raise
                with budget(CHECK_OPERATIONS, "checking a schedule"):
                    refusal = source_level.lifted_refusal(source_view(self._draft.model), self._nest, refusal)
                raise refusal from None
        return self._result

    def _with(self, draft: Draft, checks_each_step: bool) -> Schedule:
        schedule = Schedule(draft.subject)
        schedule._draft, schedule._checks_each_step = draft, checks_each_step
        schedule._result = self._result if draft is self._draft else None
        schedule._earlier = self._earlier
        return schedule

    def _after(self, step: Step, draft: Draft | None = None, **changes: Any) -> Schedule:
        """The schedule that `step` leads to by making these changes to the draft."""
        draft = replace(draft or self._draft, steps=(*self._draft.steps, step), **changes)
        schedule = self._with(draft, self._checks_each_step)
        if self._checks_each_step:
            schedule._checked()
        return schedule

    def _direct(self, step: Step, directive: Directive) -> Schedule:
        return self._each(step, lambda path: [transforms.directed(path, directive)])

    def _each(self, step: Step, rewrite: Callable[[Path], Sequence[Node]]) -> Schedule:
        """Replace the loop that the step's first argument names, and its copies."""
        targets = selection.nested(self._nest, step.arguments[0])
        return self._transformed(
            step, lambda nest: [transforms.rewrite_loops(nest, targets, lambda p, _: rewrite(p))]
        )

    @entry_point
    def _transformed(self, step: Step, results: Callable[[Nest], Iterable[Nest]]) -> Schedule:
        """The first of a step's possible results that is legal; else the reason why the first is not."""
        with budget(CHECK_OPERATIONS, "transforming loops"):
            nests = list(results(self._nest))
        depths = [len(around) for around, _ in walk(nests[0])]
        if len(depths) > MAX_NODES or max(depths) > MAX_DEPTH:
            raise PolyscopError(f"a nest can have {MAX_NODES} loops and statements, and be {MAX_DEPTH} deep")
        if len(nests) == 1:
            return self._after(step, order=nests[0])
        return _first_legal(partial(self._after, step, order=nest) for nest in nests)

    def _ordered(self, given: isl.Schedule | isl.UnionMap, text: str) -> Schedule:
        """Take a tree or a map. It is checked at once, since steps rely on each instance being there."""
        model = self._draft.model
        with budget(READ_OPERATIONS * (len(model.statements) + 1), "reading a schedule"):
            if isinstance(given, isl.Schedule):
                check_names(self._shown, given.get_domain(), given.get_domain().get_space())
                order = self._read("", partial(from_tree, tree=given)) if self._is_source_level else given
            else:
                order = self._read(text, partial(from_map, times=given))
        return _first_legal([partial(self._after, Step("order", (text,)), order=order)])

    def _in_any_model(self, names: set[str], take: Callable[[Schedule, bool], Schedule]) -> Schedule:
        """Let `take` apply an order with these statements: here, or else to another model of the same code.

        Its second argument says whether this is the first try.
        """
        draft = self._draft
        try:
            return take(self, True)
        except (InputError, IllegalSchedule) as error:
            is_settled = draft.model is not draft.subject or draft.guards or self._earlier
            if not names or _breaks_dependence(error) or is_settled:
                raise
            for model in other_models(draft.subject, names):
                other = replace(draft, variants=Variants(model), order=model.schedule)
                try:
                    return take(self._with(other, self._checks_each_step), False)
                except (InputError, IllegalSchedule) as refusal:
                    if _breaks_dependence(refusal):
                        raise refusal from None
            raise

    def _readings(self, text: str) -> Iterator[Schedule]:
        """This schedule, and its rewrites if `text` names statements that only those have.

        That is so for the tree or JSCoP of an automatic schedule, which do not say which steps made them.
        """
        yield self
        if not any(part in text for part in (borders.BORDER, FINAL_COPY, FILL)):
            return
        draft = self._draft
        start = self._with(replace(draft, order=draft.model.schedule), checks_each_step=False)
        rewrites = [start, start.expand()]
        if scratch := storage.scratch_labels(draft.model):
            rewrites += [private := start.privatize(*scratch), private.expand()]
        if FILL in text:
            with suppress(PolyscopError):
                rewrites.append(start.localize().expand())
        for rewrite in list(rewrites):
            if borders.split_borders(rewrite._draft.model) is not rewrite._draft.model:
                rewrites.append(rewrite.split_borders())
        for rewrite in rewrites[2:]:
            yield rewrite._with(rewrite.contract()._draft, self._checks_each_step)

    @entry_point
    def _listing(self, python: bool) -> str:
        (scop, _), variants = self._checked(), self._draft.variants
        if scop.level != "ir":
            scop = source_level.for_listing(scop)
        elif scop.statements is variants.original.statements:  # Prefer one scalar for each source variable.
            with suppress(IllegalSchedule, BudgetExceeded):
                check(variants.tidy, self.tree, reassociate=self.reassociate)
                scop = replace(variants.tidy, assumptions=scop.assumptions)
        return listing(with_folded_subscripts(scop), restrict(self._nest, scop), python)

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


def _first_legal(attempts: Iterable[Callable[[], Schedule]]) -> Schedule:
    """The result of the first attempt that is legal; else raise the refusal of the first."""
    refusals = []
    for attempt in attempts:
        try:
            schedule = attempt()
            schedule._checked()
            return schedule
        except IllegalSchedule as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _breaks_dependence(error: PolyscopError) -> bool:
    """Whether the order was refused although it fits the model."""
    return isinstance(error, IllegalSchedule) and error.witness is not None


def _tile_size(size: object) -> int | str:
    if isinstance(size, str) and SIZE_NAME.fullmatch(size):
        return size
    return _amount(size, "a tile size that is not a name", 1, MAX_AMOUNT)


def _amount(value: Any, what: str, low: int, high: int) -> int:
    with suppress(TypeError):
        if low <= (number := operator.index(value)) <= high:
            return number
    raise PolyscopError(f"{what} must be an integer from {low} to {high}, not {value!r}")
