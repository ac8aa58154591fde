"""Generate code for a function, run it beside the original, and see which version ran."""

import ctypes
import re
from dataclasses import dataclass
from functools import cached_property

import islpy as isl
import numpy as np

from polyscop import native
from polyscop.codegen import generate
from polyscop.ir import I64, PTR, Builder, Constant, Twin, print_module, read_module
from polyscop.runtime import load_openmp
from polyscop.schedule import Schedule
from polyscop.schedule.marks import insert_mark
from polyscop.scop import find_scops
from scop_tests.support import PAGE, c_to_ir, fenced, raw_function

VERSIONS = ("polyscop.optimized", "polyscop.original")
COUNTERS = """
@entered = internal global [2 x i64] zeroinitializer
define i64 @take_count(i64 %version) {
  %cell = getelementptr i64, ptr @entered, i64 %version
  %count = load i64, ptr %cell
  store i64 0, ptr %cell
  ret i64 %count
}
"""
RESULTS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "double": ctypes.c_double, "float": ctypes.c_float}


@dataclass
class Generated:
    original: str
    text: str
    remarks: list
    result: type | None
    optimize: bool

    @cached_property
    def _before(self):
        return raw_function(self.original, "f", self.result)

    @cached_property
    def _after(self):
        return raw_function(self.text, "f", self.result, optimize=self.optimize)

    def run(self, *arguments):
        """Assert that both give the same bits. Returns how often the new and the original loops were entered.

        An argument `(array, offset)` points into an array, so that several may overlap.
        """
        expected, before = call_fenced(self._before, arguments)
        take_count = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(
            self._after.library.address("take_count")
        )
        for at_start in (False, True):
            result, after = call_fenced(self._after, arguments, at_start)
            counts = take_count(0), take_count(1)
            assert result == expected
            for old, new in zip(before, after, strict=True):
                np.testing.assert_array_equal(new, old)
        return counts


def call_fenced(function, arguments, at_start=False):
    """The result, and the arrays afterwards. Each ends, or starts, next to a page that faults."""
    copies = {}
    for array in (a[0] if isinstance(a, tuple) else a for a in arguments):
        if isinstance(array, np.ndarray) and id(array) not in copies:
            memory = fenced(len(copies), 1 << (array.nbytes // PAGE).bit_length())
            start = 0 if at_start else len(memory) - array.nbytes
            copies[id(array)] = np.ndarray(array.shape, array.dtype, memory, start)
            copies[id(array)][...] = array
    passed = [copies[id(a[0])][a[1] :] if isinstance(a, tuple) else copies.get(id(a), a) for a in arguments]
    return function(*passed), [copy.copy() for copy in copies.values()]


OPTIMIZED, FALLBACK = (1, 0), (0, 1)


def generated(source, schedule=Schedule, *, threads=1, target=None, optimize=False, granularity=None):
    """`source` is C or IR with a function `f`. `schedule` makes the Schedule of each of its SCoPs."""
    original = native.read_text(source, "test") if re.search(r"(?<!#)define ", source) else c_to_ir(source)
    old, new = read_module(original), read_module(original)
    twin = Twin(old.function("f"), new.function("f"))
    scops = find_scops(twin.source, granularity).scops
    assert scops
    untouched = print_module(old)
    remarks = generate([schedule(scop) for scop in scops], twin, target or native.Target.host(), threads)
    assert print_module(old) == untouched
    for block in twin.target.blocks:
        if block.name in VERSIONS:
            builder = Builder.before(block.first_non_phi)
            cell = builder.gep(I64, Constant.spelled(PTR, "@entered"), VERSIONS.index(block.name))
            builder.store(builder.binary("add", builder.load(I64, cell), 1), cell)
    text = native.read_text(print_module(new) + COUNTERS, "generated")
    if threads > 1:
        load_openmp()
    return Generated(original, text, remarks, RESULTS.get(str(twin.source.signature.result)), optimize)


def timed(times, marks):
    """Schedules with one band. `times` has a vector for each statement, in its counters i, j, k and l.

    `marks` gives the directives for each member of the band.
    """

    def schedule(scop):
        order, domain = isl.UnionMap("{}"), scop.schedule.get_domain()
        for statement, time in zip(scop.statements, times, strict=True):
            counters = ",".join("ijkl"[: len(statement.loops)])
            order = order.union(isl.UnionMap(f"{{ {statement.name}[{counters}] -> [{time}] }}"))
        band = isl.MultiUnionPwAff.from_union_map(order)
        node = isl.Schedule.from_domain(domain).insert_partial_schedule(band).get_root().child(0)
        depth = 0
        for member, directives in sorted(marks.items()):
            for directive in directives:
                node, depth = insert_mark(node, directive, member - depth), member
        return Schedule(scop, node.get_schedule())

    return schedule


def random(*shape, dtype=np.float64):
    values = np.random.default_rng(sum(shape)).uniform(1, 2, shape)
    return (values if np.issubdtype(dtype, np.floating) else values * 50 - 50).astype(dtype)
