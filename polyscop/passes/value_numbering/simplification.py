"""Reduce an expression to a constant or to a value that exists already. No rule makes new code."""

from collections.abc import Callable, Iterable

from polyscop.ir import (
    EXTREMA,
    I1,
    Alloca,
    Argument,
    Constant,
    ConstantZero,
    Function,
    GlobalVariable,
    IntType,
    PointerType,
    Poison,
    Type,
    Value,
    VectorType,
    constant,
    member_type,
)
from polyscop.passes.value_numbering import arithmetic
from polyscop.passes.value_numbering.bits import known_bits, packed_field, possible_numbers
from polyscop.passes.value_numbering.expressions import (
    Definitions,
    Expression,
    integer,
    lanes,
    operands_if,
    width,
)
from polyscop.passes.value_numbering.folding import aggregate, fold, member
from polyscop.passes.value_numbering.relations import Relation, decide

_CHAIN_LIMIT = 16  # How many insertions an extraction looks through.
_INVERSE_CASTS = {
    "trunc": ("zext", "sext"),
    "fptrunc": ("fpext",),
    "bitcast": ("bitcast",),
    "fneg": ("fneg",),
}
_SPREAD_POISON = {
    *arithmetic.INTEGER_OPCODES,
    *arithmetic.REAL_OPCODES,
    *_INVERSE_CASTS,
    *"icmp fcmp zext sext fpext getelementptr extractelement".split(),
}


def simplify(expression: Expression, define: Definitions) -> Value | None:
    """The constant or existing value that `expression` equals, if a rule finds one.

    A symmetric operation must have any constant operand second.
    """
    opcode, type, operands = expression[:3]
    if isinstance(type, VectorType) and type.scalable:
        return None
    constants = [operand for operand in operands if isinstance(operand, Constant)]
    if opcode in _SPREAD_POISON and any(isinstance(operand, Poison) for operand in constants):
        return Poison.get(type)
    if len(constants) == len(operands) and (folded := fold(expression)):
        return folded
    rule = _RULES.get(opcode)
    return None if rule is None else rule(expression, define)


def implied(expression: Expression, facts: Iterable[Relation], define: Definitions) -> Value | None:
    """The result of a comparison, if the operands' ranges and the `facts` decide it."""
    left, right = expression.operands
    numbers = None if integer(right) is None else possible_numbers(left, define)
    answer = decide(Relation(expression.opcode, expression.detail, left, right), facts, numbers)
    return None if answer is None else constant(expression.type, answer)


def _compare(expression: Expression, define: Definitions) -> Value | None:
    left, right = expression.operands
    predicate = expression.detail
    if predicate in ("eq", "ne") and (number := integer(right)) is not None:
        if left.type.scalar == I1 and bool(number) == (predicate == "eq"):
            return left
        widened = operands_if("zext", left, define)
        if widened and widened[0].type.scalar == I1 and number == int(predicate == "eq"):
            return widened[0]
        bits = known_bits(left, define)
        if bits.surely & ~number or number % (1 << width(left.type)) & ~bits.maybe:
            return constant(expression.type, predicate == "ne")
    facts = [Relation("icmp", "ne", left, right)] if _are_different_addresses(left, right) else []
    return implied(expression, facts, define)


def _are_different_addresses(left: Value, right: Value) -> bool:
    if left.type != PointerType():  # In other address spaces an object may lie at null.
        return False
    if isinstance(left, ConstantZero):
        left, right = right, left
    if not isinstance(right, ConstantZero):
        return False
    if isinstance(left, GlobalVariable):
        return not left.is_alias and "extern_weak" not in left.keywords
    if isinstance(left, Function):
        return "extern_weak" not in left.prefix
    return isinstance(left, Alloca) or (isinstance(left, Argument) and "nonnull" in left.attributes)


def _select(expression: Expression, define: Definitions) -> Value | None:
    condition, if_true, if_false = expression.operands
    if (known := integer(condition)) is not None:
        return if_true if known else if_false
    if if_true is if_false or isinstance(if_false, Poison):
        return if_true
    if isinstance(if_true, Poison):
        return if_false
    if condition.type == expression.type:
        gives_true = if_true is condition or integer(if_true) == -1
        if gives_true and (if_false is condition or integer(if_false) == 0):
            return condition
    test = define(condition)
    is_equality = test is not None and test.opcode == "icmp" and test.detail in ("eq", "ne")
    # Equal pointers are not interchangeable: they may belong to different objects.
    if test and is_equality and {*test.operands} == {if_true, if_false} and _is_integer(expression.type):
        return if_false if test.detail == "eq" else if_true
    return None


def _is_integer(type: Type) -> bool:
    return isinstance(type.scalar, IntType)


def _undo(expression: Expression, define: Definitions) -> Value | None:
    """The original value, if `expression` is a cast or negation that undoes the one before it."""
    (operand,) = expression.operands
    if expression.opcode == "bitcast" and operand.type == expression.type:
        return operand
    inner = define(operand)
    if inner is None or inner.opcode not in _INVERSE_CASTS[expression.opcode]:
        return None
    return inner.operands[0] if inner.operands[0].type == expression.type else None


def _truncate(expression: Expression, define: Definitions) -> Value | None:
    if (original := _undo(expression, define)) or not isinstance(expression.type, IntType):
        return original
    return packed_field(expression.operands[0], 0, expression.type, define)


def _widen_again(expression: Expression, define: Definitions) -> Value | None:
    """The original value, if `expression` extends a truncation that cut off only zeros."""
    (narrow,) = expression.operands
    wide = operands_if("trunc", narrow, define)
    if not wide or wide[0].type != expression.type:
        return None
    room = width(narrow.type) - (expression.opcode == "sext")
    return None if known_bits(wide[0], define).maybe >> room else wide[0]


def _element_pointer(expression: Expression, _: Definitions) -> Value | None:
    pointer, *indices = expression.operands
    return pointer if pointer.type == expression.type and all(integer(i) == 0 for i in indices) else None


def _extract_element(expression: Expression, define: Definitions) -> Value | None:
    vector, index = expression.operands
    lane = integer(index)
    for _ in range(_CHAIN_LIMIT):
        inner = define(vector)
        if inner is not None and inner.opcode == "insertelement" and inner.operands[2] is index:
            return inner.operands[1]
        assert isinstance(vector.type, VectorType)
        if lane is None or not 0 <= lane < vector.type.count:
            return None
        if inner is None:
            return member(vector, lane, expression.type)
        if inner.opcode == "insertelement" and (written := integer(inner.operands[2])) is not None:
            if written == lane:
                return inner.operands[1]
            vector = inner.operands[0] if written >= 0 else vector
        elif inner.opcode == "shufflevector" and (source := _shuffled_from(inner, lane)):
            vector, lane = source
            index = constant(IntType(64), lane)
        else:
            return None
    return None


def _shuffled_from(shuffle: Expression, lane: int) -> tuple[Value, int] | None:
    """The operand and its lane that end up in `lane`."""
    mask, source = lanes(shuffle.operands[2]), shuffle.operands[0].type
    chosen = integer(mask[lane]) if mask else None
    assert isinstance(source, VectorType)
    return None if chosen is None else (shuffle.operands[chosen // source.count], chosen % source.count)


def _insert_element(expression: Expression, define: Definitions) -> Value | None:
    vector, value, index = expression.operands
    if operands_if("extractelement", value, define) == (vector, index):
        return vector
    type, lane = expression.type, integer(index)
    assert isinstance(type, VectorType)
    if not isinstance(value, Constant) or lane is None or not 0 <= lane < type.count:
        return None
    return aggregate(type, [value if n == lane else member(vector, n, value.type) for n in range(type.count)])


def _shuffle(expression: Expression, _: Definitions) -> Value | None:
    type = expression.type
    assert isinstance(type, VectorType)
    sources = [found for lane in range(type.count) if (found := _shuffled_from(expression, lane))]
    if len(sources) < type.count:
        return None
    first = sources[0][0]
    if first.type == type and sources == [(first, lane) for lane in range(type.count)]:
        return first
    return aggregate(type, [member(vector, lane, type.element) for vector, lane in sources])


def _extract_value(expression: Expression, define: Definitions) -> Value | None:
    whole: Value | None = expression.operands[0]
    path = expression.detail
    for _ in range(_CHAIN_LIMIT):
        inner = None if whole is None else define(whole)
        if inner is None or inner.opcode != "insertvalue":
            break
        if inner.detail == path:
            return inner.operands[1]
        if all(a == b for a, b in zip(inner.detail, path, strict=False)):  # One lies within the other.
            return None
        whole = inner.operands[0]
    for index in path:
        whole = whole and member(whole, index, member_type(whole.type, index))
    return whole


_RULES: dict[str, Callable[[Expression, Definitions], Value | None]] = {
    **dict.fromkeys(arithmetic.INTEGER_OPCODES, arithmetic.simplify_integer),
    **dict.fromkeys(arithmetic.REAL_OPCODES, arithmetic.simplify_real),
    **dict.fromkeys(EXTREMA, arithmetic.simplify_extremum),
    **dict.fromkeys(("icmp", "fcmp"), _compare),
    **dict.fromkeys(_INVERSE_CASTS, _undo),
    **dict.fromkeys(("zext", "sext"), _widen_again),
    "trunc": _truncate,
    "select": _select,
    "getelementptr": _element_pointer,
    "extractelement": _extract_element,
    "insertelement": _insert_element,
    "shufflevector": _shuffle,
    "extractvalue": _extract_value,
}
