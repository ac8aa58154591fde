"""The run-time tests that arrays lie apart, on integers so wide that nothing wraps.

ps_span A_span = ps_elements(A, 8, 0, n * n - 1);
if (!ps_apart(A_span, B_span)) break;
"""

from collections.abc import Callable, Sequence

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.codegen.c.arithmetic import holding_type
from polyscop.codegen.c.loops import for_loop
from polyscop.codegen.c.memory import CMemory
from polyscop.codegen.c.syntax import (
    SUM,
    Expr,
    binary,
    block,
    cast,
    choice,
    conditional,
    conjunction,
    negated,
    pointed_at,
    variable_line,
)
from polyscop.codegen.c.typing import c_type
from polyscop.ir import PTR
from polyscop.loops.affine import ZERO, Variable
from polyscop.loops.ir import ForLoop
from polyscop.loops.routine import Extent, Routine, RowCheck, Scan
from polyscop.scop.detect.row_starts import table_entries

Rows = Sequence[tuple[Variable, Polynomial, Polynomial]]


def require(condition: Expr) -> list[str]:
    """Leave the new code, and so run the original, unless `condition` holds."""
    return ["break;"] if condition.number == 0 else conditional(negated(condition), ["break;"])


class OverlapTests:
    """Writes the overlap tests of one routine."""

    def __init__(self, memory: CMemory, routine: Routine) -> None:
        self.memory, self.routine = memory, routine
        self.context, self.arithmetic = memory.context, memory.arithmetic
        self._span_type = f"{self.context.prelude.prefix}span"
        self._nothing = Expr(f"{self.context.prelude.prefix}nothing", self._span_type)
        self._spans: dict[Extent, Expr] = {}

    def lines(self) -> list[str]:
        """Tables are scanned only once the other pairs have passed."""
        pairs = self.routine.disjoint
        measured = [pair for pair in pairs if any(extent.measurement for extent in pair)]
        lines = self._apart([pair for pair in pairs if pair not in measured]) + self._measure()
        return (
            lines + self._apart(measured) + (self._rows_apart(self.routine.rows) if self.routine.rows else [])
        )

    def _apart(self, pairs: Sequence[tuple[Extent, Extent]]) -> list[str]:
        lines: list[str] = []
        for extent in dict.fromkeys(extent for pair in pairs for extent in pair if extent not in self._spans):
            span, is_touched = self._own_span(extent), self.arithmetic.test([extent.is_touched])
            name = self.context.new_variable(f"{self.memory.stem(extent.storage)}_span", self._span_type)
            lines.append(
                variable_line(name, span if is_touched.number else choice(is_touched, span, self._nothing))
            )
            self._spans[extent] = name
        tests = (self.context.helper("apart", *(self._spans[e] for e in pair), type="int") for pair in pairs)
        return lines + require(conjunction(tests))

    def _span(self, base: Expr, size: int, first: object, last: object) -> Expr:
        return self.context.helper("elements", base, size, first, last, type=self._span_type)

    def _own_span(self, extent: Extent) -> Expr:
        storage, count = extent.storage, extent.storage.row_subscripts
        ends = (self.memory.index(storage.shape[count:], end[count:]) for end in (extent.first, extent.last))
        return self._span(
            self.memory.row(storage, extent.first)[0], self.context.size(storage.element_type), *ends
        )

    def _measure(self) -> list[str]:
        measured = [(extent, extent.measurement) for extent in self.routine.extents if extent.measurement]
        scans = dict.fromkeys(scan for _, measurement in measured for scan in measurement.scans)
        lines = [line for scan in scans for line in self._scan(scan)]
        for extent, measurement in measured:
            is_touched, is_sound = (
                self.arithmetic.test([extent.is_touched]),
                self.arithmetic.test(measurement.tests),
            )
            lines += require(
                is_sound
                if is_touched.number or is_sound.number
                else binary(negated(is_touched), "||", is_sound)
            )
        return lines

    def _scan(self, scan: Scan) -> list[str]:
        """If the table is not read, both results are 0."""
        context, table, type = self.context, scan.table.storage, scan.access.value.type
        first, last = (self.memory.index(table.shape, end) for end in (scan.table.first, scan.table.last))
        wide = holding_type(Polynomial.of(scan.least))
        least, greatest = (
            context.new_variable(f"{self.memory.stem(table)}_{end}", wide) for end in ("least", "greatest")
        )
        context.variables |= {scan.least: least, scan.greatest: greatest}
        with self.memory.scope():
            at = context.new_variable("at", "long")
            start = cast(self.memory.bases[table], f"const {self.memory.types[table]} *")
            entry = cast(pointed_at(binary(start, "+", at)), c_type(type, not scan.signed))
            body = conditional(
                Expr(f"{at} == {first.within(SUM)} || {entry} < {least}", "int"), [f"{least} = {entry};"]
            )
            body += conditional(
                Expr(f"{at} == {first.within(SUM)} || {entry} > {greatest}", "int"),
                [f"{greatest} = {entry};"],
            )
            loop = block(f"for (long {at} = {first}; {at} <= {last.within(SUM)}; {at} += {scan.step})", body)
        is_touched = self.arithmetic.test([scan.table.is_touched])
        return [
            variable_line(least, 0),
            variable_line(greatest, 0),
            *(loop if is_touched.number else conditional(is_touched, loop)),
        ]

    def _rows_apart(self, check: RowCheck) -> list[str]:
        """List the spans of all rows and of the table entries that lead to them, and sort those."""
        context = self.context
        spans, count = (
            context.new_variable("spans", f"{self._span_type} *"),
            context.new_variable("count", "long"),
        )
        buffer = self.memory.allocation([extremum("max", [check.buffer.shape[0], ZERO])], f"sizeof *{spans}")
        lines = [variable_line(spans, buffer), *require(spans), variable_line(count, 0)]
        for extent, is_written in check.extents:
            lines += self._list(extent, is_written, f"{spans}[{count}++]")
        result = context.new_variable("rows_are_apart", "int")
        lines.append(variable_line(result, context.helper("all_apart", spans, count, type="int")))
        return [*lines, f"{context.helper('release', spans, type='void')};", *require(result)]

    def _list(self, extent: Extent, is_written: bool, slot: str) -> list[str]:
        separate = extent.separate_rows(is_written)

        def listed(spans: Sequence[Expr]) -> list[str]:
            own = self.context.helper("written", spans[0], type="") if is_written else spans[0]
            return [f"{slot} = {span};" for span in (own, *spans[1:])]

        def one_by_one() -> list[str]:
            return conditional(self.arithmetic.test([extent.is_touched]), listed(self._row_spans(extent)))

        def as_hulls() -> list[str]:
            hulls: list[Expr] = []

            def widen() -> list[str]:
                spans = self._row_spans(extent)
                hulls.extend(Expr(f"{self.context.prelude.prefix}hulls[{k}]", "") for k in range(len(spans)))
                joined = (
                    self.context.helper("hull", *pair, type="") for pair in zip(hulls, spans, strict=True)
                )
                lines = [f"{hull} = {value};" for hull, value in zip(hulls, joined, strict=True)]
                return conditional(self.arithmetic.test([extent.is_touched]), lines)

            loops = self._for_rows(extent.rows[separate:], widen)
            start = f"{self._span_type} {self.context.prelude.prefix}hulls[{len(hulls)}] = {{0}};"
            return block("", [start, *loops, *conditional(Expr(f"{hulls[0]}.end", "int"), listed(hulls))])

        return self._for_rows(extent.rows[:separate], as_hulls if extent.rows[separate:] else one_by_one)

    def _row_spans(self, extent: Extent) -> list[Expr]:
        """What is touched of one row, and then each table entry that leads to it."""
        starts = extent.storage.starts
        spans = [
            self._span(entry, self.context.size(PTR), 0, 0)
            for entry in self.memory.row(extent.storage, extent.first)[1]
        ]
        for offset in starts.offsets(extent.first) if starts else ():
            spans += [
                self._span(self.arithmetic.value(e.address, PTR), e.bits // 8, 0, 0)
                for e in table_entries(offset)
            ]
        return [self._own_span(extent), *spans]

    def _for_rows(self, rows: Rows, body: Callable[[], list[str]]) -> list[str]:
        if not rows:
            return body()
        return for_loop(self.memory, ForLoop(*rows[0], 1, ()), "row", lambda: self._for_rows(rows[1:], body))
