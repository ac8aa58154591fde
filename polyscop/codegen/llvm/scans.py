"""Emit the search for the least and the greatest index in a table, on which a measured extent rests."""

from collections.abc import Sequence

from polyscop.analysis.scev import Polynomial
from polyscop.codegen.llvm.arithmetic import Code
from polyscop.codegen.llvm.memory import Memory
from polyscop.codegen.llvm.rows import counting
from polyscop.ir import IntType, Value, zero
from polyscop.loops.affine import ZERO, Variable, floor_divide
from polyscop.loops.ir import linear_index
from polyscop.loops.routine import Extent, Scan

_POSITION = Variable("scanned", 1 << 62)


def measure(code: Code, memory: Memory, extents: Sequence[Extent]) -> Value:
    """Define the variables of these extents. Returns whether their bounds hold."""
    measured = [(extent, extent.measurement) for extent in extents if extent.measurement]
    for scan in dict.fromkeys(scan for _, measurement in measured for scan in measurement.scans):
        _scan(code, memory, scan)
    return code.all_of(
        code.binary(
            "or", code.test(measurement.tests), code.binary("xor", code.test([extent.is_touched]), -1)
        )
        for extent, measurement in measured
    )


def _scan(code: Code, memory: Memory, scan: Scan) -> None:
    """If the table is not read, both results are 0."""
    table, type, sign = scan.table, scan.access.value.type, "us"[scan.signed]
    slots = {kind: code.alloca(type, kind) for kind in ("min", "max")}
    first, last = (linear_index(table.storage, end) for end in (table.first, table.last))

    def entry(position: Polynomial) -> Value:
        address = code.element(type, memory.base(table.storage), code.integer(first + position * scan.step))
        return code.freeze(code.load(type, address, 1))

    for slot in slots.values():
        code.store(zero(type), slot)
    with code.only_if(code.test([table.is_touched]), "scan"):
        start = entry(ZERO)
        for slot in slots.values():
            code.store(start, slot)
        with counting(code, _POSITION, ZERO, floor_divide(last - first, scan.step)):
            index = entry(Polynomial.of(_POSITION))
            for kind, slot in slots.items():
                code.store(code.intrinsic(sign + kind, type, code.load(type, slot), index), slot)
    for variable, slot in zip((scan.least, scan.greatest), slots.values(), strict=True):
        code.variables[variable] = code.resize(code.load(type, slot), IntType(128), scan.signed)
