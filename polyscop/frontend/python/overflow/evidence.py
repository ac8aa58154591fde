"""The exact test of whether a probed operation overflowed, in instructions that have vector forms."""

from polyscop import ir
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.scev.atoms import type_range
from polyscop.frontend.python.flow.foresight import needed_by
from polyscop.frontend.python.primitives.probes import Marker

POWER_OVERFLOWS = "polyscop.power_overflows"


def evidence(build: ir.Builder, marker: Marker) -> ir.Value:
    """A value of the operation's type whose highest bit says that it overflowed."""
    found = _evidence(build, marker)
    found = build.cast("sext", found, marker.result.type)
    return found if marker.enabled is ir.TRUE else build.select(marker.enabled, found, ir.zero(found.type))


def _evidence(build: ir.Builder, marker: Marker) -> ir.Value:
    operation, is_signed = marker.probe.operation, marker.probe.is_signed
    a, b = marker.left, marker.right
    if operation == "sign":
        return a
    if operation == "pow":
        helper = build.module.function(POWER_OVERFLOWS)
        assert helper
        return build.call(helper, a, b)
    if operation == "shl":
        count = build.intrinsic("umin", b.type, b, ir.constant(b.type, 63))
        back = build.binary("ashr", marker.result, count)
        return build.compare("ne", back, a)
    if isinstance(a, ir.ConstantInt) and operation != "sub":
        a, b = b, a
    if isinstance(b, ir.ConstantInt):
        return _with_constant(build, operation, a, b.value if is_signed else b.unsigned, is_signed)
    if operation == "mul":
        return _of_product(build, marker)
    result = build.binary(operation, a, b)
    if not is_signed:
        return build.compare("ult", *((result, a) if operation == "add" else (a, b)))
    other = build.binary("xor", b, result if operation == "add" else a)
    return build.binary("and", build.binary("xor", a, result), other)


def _with_constant(build: ir.Builder, operation: str, a: ir.Value, b: int, is_signed: bool) -> ir.Value:
    """Whether `a` is outside the range for which the result fits."""
    assert isinstance(a.type, ir.IntType)
    least, most = type_range(a.type.bits, is_signed)
    if operation != "mul":
        low, high = (end - b if operation == "add" else end + b for end in (least, most))
    elif b:
        first, last = (least, most) if b > 0 else (most, least)
        low, high = -(-first // b), last // b
    else:
        return ir.FALSE
    sign = "s" if is_signed else "u"
    tests = [build.compare(sign + "lt", a, low)] if low > least else []
    tests += [build.compare(sign + "gt", a, high)] if high < most else []
    return build.binary("or", tests[0], tests[1]) if len(tests) == 2 else next(iter(tests), ir.FALSE)


def _of_product(build: ir.Builder, marker: Marker) -> ir.Value:
    type, is_signed = marker.result.type, marker.probe.is_signed
    values = (marker.left, marker.right, marker.result)
    assert isinstance(type, ir.IntType)
    if type.bits < 64 or not _may_be_vectorized(marker):
        a, b, result = (build.resize(x, ir.IntType(2 * type.bits), is_signed) for x in values)
        return build.compare("ne", build.binary("mul", a, b), result)
    # No vector has the high half of such a product. Wrapping is off by 2**64, and rounding by far less.
    a, b, result = (build.cast("sitofp" if is_signed else "uitofp", x, ir.DOUBLE) for x in values)
    error = build.intrinsic("fabs", ir.DOUBLE, build.binary("fsub", build.binary("fmul", a, b), result))
    return build.compare("ogt", error, ir.constant(ir.DOUBLE, 2.0**62))


def _may_be_vectorized(marker: Marker) -> bool:
    """Whether the operation is in a loop, and does not depend on its own last result."""
    operands = [x for x in (marker.left, marker.right) if isinstance(x, ir.Instruction)]
    is_in_loop = loop_forest(marker.call.function).innermost(marker.call.block) is not None
    return is_in_loop and marker.result not in needed_by(operands)
