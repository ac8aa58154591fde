"""Write a C file anew, with new loops in front of some of its nests and all else as it was."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import islpy as isl

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.marked import Mark
from polyscop.autoschedule import choose_schedule
from polyscop.codegen.c.prelude import Prelude
from polyscop.codegen.c.syntax import INDENT, Identifiers, indented, wrapped
from polyscop.codegen.generator import checked_routine, may_round
from polyscop.frontend.rereading import Reading
from polyscop.frontend.source_text import SourceText
from polyscop.frontend.translation import Translation
from polyscop.ir import read_module
from polyscop.ir.effects import errno_codes
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Routine
from polyscop.pipeline import Options
from polyscop.schedule import Schedule
from polyscop.schedule.script import read_script
from polyscop.scop import Scop, find_scops
from polyscop.splicing.macros import macro_uses, without_macros
from polyscop.splicing.patches import IsolatedSpan, PatchWriter
from polyscop.splicing.reading import SourceNest, SpanReader
from polyscop.splicing.spans import NAME, CSource, TextSpan
from polyscop.support.diagnostics import (
    BudgetExceeded,
    InputError,
    Location,
    PolyscopError,
    Rejection,
    Remark,
)
from polyscop.support.output import write_file

STAGE = "c"  # Of the remarks on nests that cannot be written as C.
_ONE_THREAD = "the schedule's parallel loops run on one thread, as no number of threads is given"


@dataclass(frozen=True)
class CFile:
    """A C file with new loops; `str` gives its text. Bytes that are not UTF-8 are there as surrogates."""

    text: str = field(repr=False)
    remarks: tuple[Remark, ...]

    def __str__(self) -> str:
        return self.text

    def save(self, path: str | os.PathLike[str]) -> None:
        write_file(path, self.text.encode(errors="surrogateescape"))


def splice(
    name: str,
    reading: Reading | None,
    source: SourceText | None,
    options: Options,
    schedules: Sequence[Schedule],
    marks: Sequence[Mark] | None,
    unmodelled: Sequence[Rejection],
) -> CFile:
    """Without `schedules`, each nest is tried that lies within `marks`, or for None anywhere.

    `unmodelled` are the reasons why marked regions are no SCoPs, and so not among `marks`.
    """
    if reading is None or source is None or reading.translation.language != "c":
        raise PolyscopError(
            f"{name}: only a program that was loaded from C can be written as C\n"
            "  hint: polyscop.c_function(schedule) writes one schedule of any program as a C function"
        )
    reading = replace(reading, preparation=replace(reading.preparation, canonicalize=True))
    splicer = _Splicer(reading, CSource(_bytes_of(reading.translation, source), name), options)
    for reason in unmodelled:
        splicer.keep(reason.location, reason.message)
    if schedules:
        splicer.follow(schedules)
    else:
        splicer.choose(marks)
    text = splicer.finished().encode("latin-1").decode(errors="surrogateescape")
    text = reading.preparation.fragment.for_readers(text) if reading.preparation.fragment else text
    return CFile(text, tuple(dict.fromkeys(splicer.remarks)))


def _bytes_of(translation: Translation, source: SourceText) -> bytes:
    """What the compiler has read: for a fragment, that is with a function around it."""
    if not translation.file:
        return translation.text.encode(errors="surrogateescape")
    path = Path(translation.folder, translation.file)
    with suppress(OSError):
        if path.read_text("utf-8-sig", errors="replace") == source.text:
            return path.read_bytes()
    raise InputError(f"{translation.file} has changed since it was loaded; load it again")


class _Splicer:
    def __init__(self, reading: Reading, source: CSource, options: Options) -> None:
        self.reading, self.source, self.options = reading, source, options
        self.reader = SpanReader(reading, source, options)
        self.prelude = Prelude(NAME.findall(source.text))
        self.remarks: list[Remark] = []
        self._patches: dict[SourceNest, tuple[str, str]] = {}  # What goes before and after each nest.
        self._said: dict[SourceNest, list[Remark]] = {}
        self._given_macros: set[str] = set()

    def follow(self, schedules: Sequence[Schedule]) -> None:
        given: dict[SourceNest, Schedule] = {}
        for schedule in schedules:
            with self._attempt(schedule.scop.location):
                nest = SourceNest(self._whole_span(schedule.executable.scop), schedule.scop.location)
                if any(nest.span.overlaps(other.span) for other in given):
                    raise PolyscopError(f"two of the schedules are for the loops at {nest.location}")
                given[nest] = schedule
                if schedule.is_parallel and self.options.threads == 1:
                    self.remarks.append(Remark("polyhedral", nest.location, _ONE_THREAD, applied=False))
        self._patch(list(given), lambda nest, span: (_replayed(given[nest], span), []), is_automatic=False)

    def choose(self, marks: Sequence[Mark] | None) -> None:
        """A SCoP that stays as it is may be approximate, and hide exact ones. They get a second round."""
        functions = [
            f for f in read_module(self.reading.text, self.reading.name).functions if loop_forest(f).loops
        ]
        self.reader.prepare(functions)
        tried: list[SourceNest] = []
        for approximate in (True, False):
            scops = (s for f in functions for s in find_scops(f, None, approximate, alternatives=False).scops)
            nests: list[SourceNest] = []
            for nest in (nest for scop in scops for nest in self._nests(scop, marks)):
                is_taken = any(nest.span.overlaps(other.span) for other in (*nests, *self._patches))
                nests += [] if is_taken or any(nest.span == other.span for other in tried) else [nest]
            self._patch(nests, self._chosen, is_automatic=True)
            tried += nests
            functions = [
                f
                for f in functions
                if any(n.location.function == f.name for n in nests if n not in self._patches)
            ]

    def finished(self) -> str:
        """The text with all patches that compile."""
        if self.reader.error_in(self._text(self._patches)):
            for nest, patch in list(self._patches.items()):
                if error := self.reader.error_in(self._text({nest: patch})):
                    del self._patches[nest]
                    self.keep(nest.location, f"the new loops do not compile in its place: {error}")
        self.remarks += [remark for nest in self._patches for remark in self._said[nest]]
        self.remarks.sort(key=lambda remark: (remark.location.file, remark.location.line))
        return self._text(self._patches)

    def keep(self, place: Location, reason: object) -> None:
        self.remarks.append(
            Remark(STAGE, replace(place, block=""), f"kept as written: {reason}", applied=False)
        )

    @contextmanager
    def _attempt(self, place: Location) -> Iterator[None]:
        try:
            yield
        except (BudgetExceeded, CannotGenerate, isl.Error) as reason:
            self.keep(place, reason)

    def _whole_span(self, scop: Scop) -> TextSpan:
        if scop.mark and not scop.mark.is_implicit:
            return self.source.between_lines(scop.mark.file, scop.mark.first_line, scop.mark.last_line)
        first, *others = self.source.joined([self.source.loop_span(loop) for loop in _outermost(scop)])
        if others:
            raise CannotGenerate(
                "its nests are not statements of one block, or a declaration lies between them"
            )
        return self.source.extended(first, [statement.location for statement in scop.source.statements])

    def _nests(self, scop: Scop, marks: Sequence[Mark] | None) -> Iterator[SourceNest]:
        """The parts of a SCoP's text that might gain."""

        def mark_of(loop: Loop) -> Mark | None:
            return next((m for m in marks or () if m.holds(loop.location.file, loop.location.line)), None)

        for _, group in groupby(_outermost(scop, lambda loop: marks is None or bool(mark_of(loop))), mark_of):
            loops = list(group)
            if self.options.threads == 1 and not any(loop.children for loop in loops):
                continue
            places: dict[TextSpan, Location] = {}
            for loop in loops:
                with self._attempt(loop.location):
                    places.setdefault(self.source.loop_span(loop), loop.location)
            starts = {span.start: place for span, place in places.items()}
            yield from (SourceNest(span, starts[span.start]) for span in self.source.joined(list(places)))

    def _chosen(self, nest: SourceNest, span: IsolatedSpan) -> tuple[Schedule | None, list[Remark]]:
        options = self.options
        decision = choose_schedule(span.scop(), options.target, options.threads, options.reassociate)
        return decision.schedule, decision.remarks

    def _patch(
        self,
        nests: list[SourceNest],
        schedule_for: Callable[[SourceNest, IsolatedSpan], tuple[Schedule | None, list[Remark]]],
        is_automatic: bool,
    ) -> None:
        if not nests:
            return
        uses = {nest: macro_uses(self.source, nest.span) for nest in nests}
        macros = self.reader.macros(uses)
        self._given_macros = macros.given
        for nest, span in self.reader.isolated(nests, is_automatic):
            with self._attempt(nest.location):
                if isinstance(span, CannotGenerate):
                    raise span
                schedule, remarks = schedule_for(nest, span)
                if schedule is None:
                    self.remarks += remarks
                    continue
                routine = self._routine(schedule)
                done = Identifiers([*NAME.findall(self.source.code), *macros.all_words]).fresh("done")
                writer = PatchWriter(span, routine, self.prelude, [*macros.words, done])
                can_vary = bool(macros.own or re.search(r"^\s*#\s*if", self.source.uncommented, re.M))
                expansions = macros.expansions(nests.index(nest), uses[nest])
                lines = writer.patch(done, expansions, can_vary, macros.own)
                self._patches[nest] = self._around(nest.span, lines, done)
                refusals = (Remark("polyhedral", nest.location, words, False) for words in routine.refusals)
                self._said[nest] = [*remarks, *refusals]

    def _routine(self, schedule: Schedule) -> Routine:
        options = self.options
        routine = checked_routine(
            schedule, options.target, options.threads, options.reassociate or may_round(schedule)
        )
        codes = {code for s in routine.scop.statements for i in s.instructions for code in errno_codes(i)}
        if len(codes) > (options.threads == 1) and re.search(r"\berrno\b", self.source.code):
            raise CannotGenerate("new loops in C might leave another code in errno, which the file reads")
        return routine

    def _around(self, span: TextSpan, lines: list[str], done: str) -> tuple[str, str]:
        """The text before and after a span. The first starts in its column, and ends in that column again."""
        before = self.source.text[span.start - self.source.position(span.start)[1] : span.start]
        margin = before[: len(before) - len(before.lstrip(" \t"))]
        if any("#pragma GCC unroll" in line for line in lines):
            lines = [f"{self.prelude.prefix}begin_tiles", *lines, f"{self.prelude.prefix}end_tiles"]
        head = [
            "/* polyscop: new loops, and then the original ones for when a test fails. */",
            *lines,
            f"if (!{done}) {{",
        ]
        body = ["{", *wrapped(indented(head, margin + INDENT)), margin]
        texts = (self.source.newline.join(own) for own in (body, ["", f"{margin}{INDENT}}}", f"{margin}}}"]))
        opening, closing = (text.encode().decode("latin-1") for text in texts)
        return opening, closing

    def _text(self, patches: Mapping[SourceNest, tuple[str, str]]) -> str:
        if not patches:
            return self.source.text
        code = "".join(opening for opening, _ in patches.values())
        is_unknown = "#pragma omp" in code or re.search(r"#\s*pragma\s+scop\b", self.source.uncommented)
        words, _ = self.prelude.words_for(code)
        lines = ['#pragma GCC diagnostic ignored "-Wunknown-pragmas"'] if is_unknown else []
        lines += without_macros(words & self._given_macros, self.prelude.text_for(code).splitlines())
        head = "".join(f"{line}\n" for line in lines)
        head = f"/* polyscop: what the new loops in this file need. */\n{head}\n" if head else ""
        return self.source.with_insertions(
            head.replace("\n", self.source.newline), {n.span: p for n, p in patches.items()}
        )


def _outermost(scop: Scop, is_wanted: Callable[[Loop], bool] = lambda _: True) -> list[Loop]:
    inside = set(scop.blocks)
    loops = [loop for loop in loop_forest(scop.function).loops if loop.header in inside and is_wanted(loop)]
    return [loop for loop in loops if loop.parent not in loops]


def _replayed(schedule: Schedule, span: IsolatedSpan) -> Schedule:
    """The same steps, on the span's own SCoP. They do not say how that was cut into statements."""
    script = replace(read_script(schedule.to_script()), function=None, entry=None)
    wanted = [statement.name for statement in schedule.scop.source.statements]
    scops = [span.scop(granularity, schedule.executable.scop.mark) for granularity in (None, "bb")]
    try:
        return Schedule.from_script(
            next((s for s in scops if [x.name for x in s.statements] == wanted), scops[0]), script
        )
    except PolyscopError as error:
        raise CannotGenerate(f"the schedule does not fit its text, taken on its own: {error}") from None
