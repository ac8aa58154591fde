"""Emit the test that rows lie apart: list their intervals of addresses, sort those, and sweep over them.

An interval is two words: its start, and twice its end plus 1 if it is written. The sort merges runs, which is
quick for rows that were allocated in turn.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from polyscop.analysis.scev import Polynomial
from polyscop.codegen.llvm.arithmetic import Code
from polyscop.codegen.llvm.memory import Memory
from polyscop.ir import I8, I64, PTR, Builder, Function, Module, Value, constant
from polyscop.ir.reader import read_function
from polyscop.loops.affine import Variable
from polyscop.loops.routine import Extent, RowCheck

_NAME = "polyscop.rows.apart"
_INTERVAL_BYTES = 16
_SWEEP = f"""define internal i1 @{_NAME}(ptr %first, ptr %last) {{
entry:
  %from = ptrtoint ptr %first to i64
  %to = ptrtoint ptr %last to i64
  %size = sub i64 %to, %from
  br label %pass
pass:
  %width = phi i64 [ 16, %entry ], [ %twice, %pair ]
  %source = phi ptr [ %first, %entry ], [ %target, %pair ]
  %target = phi ptr [ %last, %entry ], [ %source, %pair ]
  %twice = shl i64 %width, 1
  %unsorted = icmp ult i64 %width, %size
  br i1 %unsorted, label %pair, label %sweep
pair:
  %begin = phi i64 [ 0, %pass ], [ %end, %merge ]
  %half = add i64 %begin, %width
  %whole = add i64 %begin, %twice
  %has.half = icmp ult i64 %half, %size
  %middle = select i1 %has.half, i64 %half, i64 %size
  %has.whole = icmp ult i64 %whole, %size
  %end = select i1 %has.whole, i64 %whole, i64 %size
  %has.pair = icmp ult i64 %begin, %size
  br i1 %has.pair, label %merge, label %pass
merge:
  %out = phi i64 [ %begin, %pair ], [ %out.next, %move ]
  %left = phi i64 [ %begin, %pair ], [ %left.next, %move ]
  %right = phi i64 [ %middle, %pair ], [ %right.next, %move ]
  %left.at = getelementptr i8, ptr %source, i64 %left
  %right.at = getelementptr i8, ptr %source, i64 %right
  %has.more = icmp ult i64 %out, %end
  br i1 %has.more, label %pick, label %pair
pick:
  %has.left = icmp ult i64 %left, %middle
  %has.right = icmp ult i64 %right, %end
  %has.both = and i1 %has.left, %has.right
  br i1 %has.both, label %compare, label %move
compare:
  %left.start = load i64, ptr %left.at, align 8
  %right.start = load i64, ptr %right.at, align 8
  %in.order = icmp ule i64 %left.start, %right.start
  br label %move
move:
  %take.left = phi i1 [ %has.left, %pick ], [ %in.order, %compare ]
  %taken.at = select i1 %take.left, ptr %left.at, ptr %right.at
  %taken = load <2 x i64>, ptr %taken.at, align 8
  %out.at = getelementptr i8, ptr %target, i64 %out
  store <2 x i64> %taken, ptr %out.at, align 8
  %left.step = select i1 %take.left, i64 16, i64 0
  %right.step = sub i64 16, %left.step
  %left.next = add i64 %left, %left.step
  %right.next = add i64 %right, %right.step
  %out.next = add i64 %out, 16
  br label %merge
sweep:
  %at = phi i64 [ 0, %pass ], [ %at.next, %visit ]
  %touched = phi i64 [ 0, %pass ], [ %touched.next, %visit ]
  %written = phi i64 [ 0, %pass ], [ %written.next, %visit ]
  %is.done = icmp eq i64 %at, %size
  br i1 %is.done, label %exit, label %visit
visit:
  %start.at = getelementptr i8, ptr %source, i64 %at
  %start = load i64, ptr %start.at, align 8
  %word.at = getelementptr i8, ptr %start.at, i64 8
  %word = load i64, ptr %word.at, align 8
  %stop = lshr i64 %word, 1
  %writes = trunc i64 %word to i1
  %forbidden = select i1 %writes, i64 %touched, i64 %written
  %reaches.further = icmp ugt i64 %stop, %touched
  %touched.next = select i1 %reaches.further, i64 %stop, i64 %touched
  %written.next = select i1 %writes, i64 %stop, i64 %written
  %at.next = add i64 %at, 16
  %is.after = icmp uge i64 %start, %forbidden
  %is.sound = icmp ult i64 %start, %stop
  %is.apart = and i1 %is.after, %is.sound
  br i1 %is.apart, label %sweep, label %exit
exit:
  ret i1 %is.done
}}"""


_Span = tuple[Value, Value, int]  # The addresses of the first and the last element, and an element's size.


def rows_are_apart(code: Code, memory: Memory, check: RowCheck) -> Value:
    first, cursor = memory.base(check.buffer), code.alloca(PTR, "intervals.end")
    code.store(first, cursor)

    def add(start: Value, last: Value, size: int, is_written: bool) -> None:
        """An address with its top bit set gives an interval that ends too soon, which fails the test."""
        place, end = code.load(PTR, cursor), code.binary("add", last, size)
        code.store(start, place)
        code.store(code.binary("or", code.binary("shl", end, 1), int(is_written)), code.gep(I64, place, 1))
        code.store(code.gep(I8, place, _INTERVAL_BYTES), cursor)

    for extent, is_written in check.extents:
        count = extent.separate_rows(is_written)
        with ExitStack() as scopes:
            for row in extent.rows[:count]:
                scopes.enter_context(counting(code, *row))
            if extent.rows[count:]:
                own, *entries = _hulls(code, memory, extent, count)
                scopes.enter_context(code.only_if(code.compare("ne", own[0], -1), "row"))
            else:
                scopes.enter_context(code.only_if(code.test([extent.is_touched]), "row"))
                own, *entries = _spans(code, memory, extent)
            for entry in entries:
                add(*entry, False)
            add(*own, is_written)
    return code.call(_sweep(code.module), first, code.load(PTR, cursor))


def _spans(code: Code, memory: Memory, extent: Extent) -> list[_Span]:
    """What is touched of one row, and then each table entry that leads to it."""

    def number(address: Value) -> Value:
        return code.freeze(code.cast("ptrtoint", address, I64))

    storage, size = extent.storage, code.module.layout.size
    start, last = (number(memory.address(storage, end)) for end in (extent.first, extent.last))
    entries = ((number(address), type) for address, type in memory.row(storage, extent.first)[1])
    return [(start, last, size(storage.element_type)), *((at, at, size(type)) for at, type in entries)]


def _hulls(code: Code, memory: Memory, extent: Extent, count: int) -> list[_Span]:
    """Spans that cover the `_spans` of all rows that share their first `count` subscripts."""
    before, slots = code.block, []
    with ExitStack() as scopes:
        for row in extent.rows[count:]:
            scopes.enter_context(counting(code, *row))
        scopes.enter_context(code.only_if(code.test([extent.is_touched]), "row"))
        for start, last, size in _spans(code, memory, extent):
            low, high = code.alloca(I64, "lowest"), code.alloca(I64, "highest")
            for slot, kind, address, neutral in ((low, "umin", start, -1), (high, "umax", last, 0)):
                Builder.before(before.terminator).store(constant(I64, neutral), slot)
                code.store(code.intrinsic(kind, I64, code.load(I64, slot), address), slot)
            slots.append((low, high, size))
    return [(code.load(I64, low), code.load(I64, high), size) for low, high, size in slots]


@contextmanager
def counting(code: Code, variable: Variable, low: Polynomial, high: Polynomial) -> Iterator[None]:
    """What is emitted meanwhile runs for each value of `variable` from `low` to `high`."""
    header, body, after = map(code.new_block, ("rows", "rows.body", "rows.done"))
    first, last, before = code.integer(low), code.integer(high), code.block
    code.continue_in(header)
    counter = code.phi(I64, [(before, first)], variable.name)
    code.branch(code.compare("sle", counter, last), body, after)
    code.move_to_end(body)
    with code.scope():
        code.variables[variable] = counter
        yield
        counter.add_incoming(code.block, code.binary("add", counter, 1))
    code.jump(header)
    code.move_to_end(after)


def _sweep(module: Module) -> Function:
    if (function := module.function(_NAME)) is None:
        header, *lines = _SWEEP.split("\n")
        function = module.globals[f"@{_NAME}"] = read_function(module, header, iter(lines))
        module.set_attributes(function, ["noinline", "nounwind"])
    return function
