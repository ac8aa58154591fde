"""Have clang read a file again, with calls at the ends of some spans of its text."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyscop import native, pipeline
from polyscop.analysis.loops import loop_forest
from polyscop.frontend.clang import preprocessed
from polyscop.frontend.loading import ir_of
from polyscop.frontend.rereading import Reading
from polyscop.frontend.translation import Translation
from polyscop.ir import Call, Function, Module, print_module, read_module
from polyscop.loops.recipes import CannotGenerate
from polyscop.native import outline
from polyscop.pipeline import Options
from polyscop.splicing.crossings import ENTER, LEAVE, SpanEnds, add_crossings, blocks_between, recompute_sizes
from polyscop.splicing.macros import PROBE_MACROS, Macros, MacroUse, probes
from polyscop.splicing.patches import IsolatedSpan
from polyscop.splicing.spans import CSource, TextSpan
from polyscop.support.diagnostics import InputError, Location

# What may differ between two readings of a function that means the same.
_INCIDENTAL = re.compile(
    rf"^.*(?:#dbg_|@llvm\.lifetime|@{ENTER}|@{LEAVE}).*\n|,? ![\w.]+ !\d+| #\d+| *; preds.*", re.M
)


@dataclass(frozen=True, slots=True)
class SourceNest:
    """The text of one or more nests in a row, and the place of the first."""

    span: TextSpan
    location: Location


Isolation = tuple[SourceNest, IsolatedSpan | CannotGenerate]


class SpanReader:
    """Reads edited copies of one file, under the options that it was loaded with."""

    def __init__(self, reading: Reading, source: CSource, options: Options) -> None:
        self.reading, self.source, self.options = reading, source, options

    def prepare(self, functions: Sequence[Function]) -> None:
        """Run the passes that come before the model in the pipeline."""
        states = [pipeline.PassState(function, self.options) for function in functions]
        for each in pipeline.BEFORE:
            pipeline.run_pass(each, states)

    def error_in(self, text: str) -> str:
        """Clang's first complaint about a version of the file; empty if it compiles."""
        try:
            ir_of(self._translation(text), self.reading.target)
        except InputError as error:
            return _first_error(error)
        return ""

    def macros(self, uses: Mapping[SourceNest, list[MacroUse]]) -> Macros:
        edits = {nest.span: (probes(number, own), "") for number, (nest, own) in enumerate(uses.items())}
        translation = self._translation(self.source.with_insertions(PROBE_MACROS, edits))
        return Macros(
            preprocessed(replace(translation, options=("-dD", *translation.options)), self.reading.target)
        )

    def isolated(self, nests: Sequence[SourceNest], is_automatic: bool) -> Iterator[Isolation]:
        """The IR of each nest, ready for the model, or the reason why there is none."""
        numbered = dict(enumerate(nests))
        try:
            text = self._with_calls(numbered)
        except CannotGenerate as reason:
            for nest in nests:
                yield from self.isolated([nest], is_automatic) if len(nests) > 1 else [(nest, reason)]
            return
        while numbered:
            module = read_module(text, self.reading.name)
            batch = _outer_first(module, numbered)
            yield from self._isolate(module, {number: numbered.pop(number) for number in batch}, is_automatic)

    def _translation(self, text: str) -> Translation:
        own = self.reading.translation
        beside = (f"-iquote{os.path.dirname(own.file) or '.'}",) if own.file else ()
        name = own.name.replace("\\", "\\\\").replace('"', '\\"')
        unicode = text.encode("latin-1").decode("utf-8-sig", errors="replace")
        return replace(own, file="", text=f'#line 1 "{name}"\n{unicode}', options=(*beside, *own.options))

    def _with_calls(self, nests: Mapping[int, SourceNest]) -> str:
        """Clang's IR. The calls are on lines of their own, so that all else stays in its place."""
        edits = {}
        for number, nest in nests.items():
            (first, indent), (last, length) = map(self.source.position, (nest.span.start, nest.span.end))
            before, after = self._outside(nest, first, -1), self._outside(nest, last, +1)
            edits[nest.span] = (
                f"\n#line {before}\n{{ {ENTER}{number}();\n#line {first}\n{' ' * indent}",
                f"\n#line {after}\n{LEAVE}{number}(); }}\n#line {last}\n{' ' * length}",
            )
        head = "".join(f"void {ENTER}{number}(void), {LEAVE}{number}(void);" for number in nests)
        try:
            texts = self.source.text, self.source.with_insertions(f"{head}\n#line 1\n", edits)
            plain, marked = (ir_of(self._translation(text), self.reading.target) for text in texts)
        except InputError as error:
            raise CannotGenerate(f"its text cannot be put in braces: {_first_error(error)}") from None
        if _bodies(plain) != _bodies(marked):
            raise CannotGenerate("its text would mean something else in braces")
        return marked

    def _outside(self, nest: SourceNest, line: int, direction: int) -> int:
        """The line for a call, which must not count as a part of a marked region."""
        marks = (m for m in self.reading.preparation.marks if m.holds(nest.location.file, line))
        return next((max(1, m.first_line) if direction < 0 else m.last_line for m in marks), line)

    def _isolate(
        self, module: Module, nests: Mapping[int, SourceNest], is_automatic: bool
    ) -> Iterator[Isolation]:
        calls, ends = _markers(module), dict[int, SpanEnds]()
        for number, nest in nests.items():
            try:
                ends[number] = add_crossings(*_pair(calls, number))
            except CannotGenerate as reason:
                yield nest, reason
        _keep_only(calls, ends)
        text = self.reading.preparation.applied_to(native.read_text(print_module(module)), self.reading.name)
        calls = _markers(read_module(text, self.reading.name))
        self.prepare(list(dict.fromkeys(call.function for call in calls.values())) if is_automatic else [])
        spans: dict[int, IsolatedSpan] = {}
        for number in ends:
            try:
                spans[number] = _isolated_span(ends[number], *_pair(calls, number))
            except CannotGenerate as reason:
                yield nests[number], reason
        yield from ((nests[number], span) for number, span in spans.items())


def _first_error(error: InputError) -> str:
    lines = str(error).splitlines()
    return next((line.partition("error: ")[2] for line in lines if "error: " in line), lines[0])


def _bodies(text: str) -> dict[str, str]:
    return {function.name: _INCIDENTAL.sub("", function.body) for function in outline.definitions(text)}


def _markers(module: Module) -> dict[str, Call]:
    calls = (i for function in module.functions for i in function.instructions() if isinstance(i, Call))
    return {call.callee_name: call for call in calls if call.callee_name.startswith((ENTER, LEAVE))}


def _pair(calls: Mapping[str, Call], number: int) -> tuple[Call, Call]:
    if f"{ENTER}{number}" not in calls or f"{LEAVE}{number}" not in calls:
        raise CannotGenerate("control never comes to its end")
    return calls[f"{ENTER}{number}"], calls[f"{LEAVE}{number}"]


def _outer_first(module: Module, nests: Mapping[int, SourceNest]) -> list[int]:
    """The nests of functions that no loop of another's function calls. The others must be inlined there."""
    calls = _markers(module)
    homes = {number: calls[f"{ENTER}{number}"].function for number in nests if f"{ENTER}{number}" in calls}
    called = [
        i.callee
        for function in dict.fromkeys(homes.values())
        for loop in loop_forest(function).top_level
        for block in loop.blocks
        for i in block
        if isinstance(i, Call)
    ]
    for callee in (callee for callee in called if isinstance(callee, Function)):
        called += {i.callee for i in callee.instructions() if isinstance(i, Call)}.difference(called)
    return [number for number in nests if homes.get(number) not in called] or list(nests)


def _keep_only(calls: Mapping[str, Call], ends: Mapping[int, SpanEnds]) -> None:
    """Erase the calls of other spans, and see to it that the remaining ones are not copied by inlining."""
    for name, call in calls.items():
        if int(name.rpartition("_")[2]) not in ends:
            call.erase()
        else:
            kept = (a for a in call.function.attributes if a not in ("alwaysinline", "noinline"))
            call.function.module.set_attributes(call.function, [*kept, "noinline"])


def _isolated_span(ends: SpanEnds, enter: Call, leave: Call) -> IsolatedSpan:
    def crossing(end: Call) -> list[Call]:
        names = ends.inputs | ends.seen | ends.outputs
        return [i for i in end.block if isinstance(i, Call) and i.callee_name in names]

    entering, leaving = crossing(enter), crossing(leave)
    inside = blocks_between([enter, *entering][-1], [*leaving, leave][0])
    recompute_sizes(ends, entering, inside)
    return IsolatedSpan(ends, entering, inside, leaving)
