"""One instruction as a C expression with the same bits. Loads, stores, PHIs and branches are not here.

fmuladd a, b, c         ps_fma(a, b, c)
fadd (fmul a, b), c     ps_rounded(a * b) + c
add i32 a, b            (unsigned)a + (unsigned)b, since only `add nsw` may use C's signed addition
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from polyscop.analysis.scev.operations import SYMBOLS
from polyscop.codegen.c.context import CContext
from polyscop.codegen.c.syntax import (
    Expr,
    binary,
    call,
    cast,
    choice,
    declarator,
    literal,
    negated,
    pointer_to,
    unary,
)
from polyscop.codegen.c.typing import BYTES, c_type, converted, innermost, is_unsigned
from polyscop.ir import (
    EXTREMA,
    FALSE,
    I1,
    I32,
    SHIFTS,
    TRUE,
    VOID,
    Binary,
    Call,
    Cast,
    Compare,
    ConstantExpr,
    ConstantInt,
    FloatType,
    Function,
    GetElementPtr,
    Instruction,
    IntType,
    PointerType,
    Select,
    StructType,
    Type,
    Value,
    member_type,
)
from polyscop.ir.effects import has_side_effects, is_libm_call, is_speculatable
from polyscop.loops.recipes import CannotGenerate

OPERATORS = SYMBOLS | {"add": "+", "sub": "-", "mul": "*", "fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/"}
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
WRAPPING = ("add", "sub", "mul", "shl")
_MATH = """fabs copysign sqrt fma floor ceil trunc rint nearbyint round roundeven lround llround lrint llrint
    sin cos tan asin acos atan atan2 sinh cosh tanh exp exp2 exp10 log log2 log10 pow powi ldexp"""
_BUILTINS = {name: name for name in _MATH.split()} | {"minnum": "fmin", "maxnum": "fmax"}
_BIT_COUNTS = {"ctpop": "popcount", "ctlz": "clz", "cttz": "ctz"}
_CLASSES: dict[int | None, str] = {3: "isnan", 516: "isinf", 504: "isfinite", 264: "isnormal"}
_FIRST_ARGUMENT = ("expect", "threadlocal")
_LIBRARY = ("malloc", "calloc", "free", "abort", "memset", "memcpy", "memmove")


def is_fusable(instruction: Instruction) -> bool:
    """Whether this is a product that a C compiler might fuse into a sum of its own accord."""
    if instruction.opcode not in ("fmul", "fneg"):
        return False
    is_product = instruction.opcode == "fmul" or getattr(instruction.operands[0], "opcode", "") == "fmul"
    return is_product and any(_adds(user, instruction) for user in instruction.users)


def _adds(user: Instruction, term: Value) -> bool:
    is_fused = isinstance(user, Call) and user.intrinsic == "fmuladd"
    return user.operands[3] is term if is_fused else user.opcode in ("fadd", "fsub")


def needs_unsigned(opcode: str) -> bool | None:
    """Whether an operation or a predicate reads its operands as unsigned; None if that is all the same."""
    if opcode in ("sub", "shl") or not re.match("[us]|lshr|ashr", opcode):
        return None
    return opcode[0] in "ul"


class COperations:
    """Writes instructions, given the expressions of their operands."""

    def __init__(self, context: CContext) -> None:
        self.context = context
        self._speculated: dict[Instruction, bool] = {}

    def expression(self, instruction: Instruction, operands: Sequence[Expr]) -> Expr:
        """The operands of a call are its arguments."""
        if isinstance(instruction, Call):
            return self._call(instruction, operands)
        if isinstance(instruction.type, FloatType) and (instruction.opcode in (*OPERATORS, "fneg", "frem")):
            return self.floating(instruction, operands, operands[0].type)
        if isinstance(instruction, Binary):
            return self._integer(instruction, *operands)
        if isinstance(instruction, Compare):
            return _comparison(instruction, *operands)
        if isinstance(instruction, Cast):
            return self._conversion(instruction.opcode, operands[0], instruction.value.type, instruction.type)
        if isinstance(instruction, Select):
            return _selection(instruction, *operands)
        if isinstance(instruction, GetElementPtr):
            return self.address(instruction.source_type, instruction.operands, operands)
        if instruction.opcode == "freeze":
            return operands[0]
        raise CannotGenerate(f"the C back end cannot write the instruction `{instruction.opcode}`")

    def constant_expression(self, value: ConstantExpr, operands: Sequence[Expr]) -> Expr:
        if value.source_type is not None:
            return self.address(value.source_type, value.operands, operands)
        if value.opcode in ("ptrtoint", "inttoptr"):
            return self._conversion(value.opcode, operands[0], value.operands[0].type, value.type)
        raise CannotGenerate(f"the C back end cannot spell the constant {value.text}")

    def floating(self, instruction: Instruction, operands: Sequence[Expr], type: str) -> Expr:
        """Floating-point arithmetic, on numbers or on vectors of the C type `type`."""
        if instruction.opcode == "frem":
            return call(f"__builtin_fmod{_suffix(instruction.type)}", operands, type)
        if instruction.opcode == "fneg":
            result = unary("-", operands[0])
        else:
            result = binary(operands[0], OPERATORS[instruction.opcode], operands[1], type)
        return self.context.helper("rounded", result, type=type) if is_fusable(instruction) else result

    def address(self, stepped: Type, values: Sequence[Value], operands: Sequence[Expr]) -> Expr:
        """A `getelementptr`, which counts in numbers where it steps through arrays of them, else in bytes."""
        size, element, pointer = self.context.size, innermost(stepped), operands[0]
        is_plain = isinstance(element, IntType | FloatType | PointerType)
        if is_plain and not (pointer.type.endswith("*") and _points_to(pointer.type, element)):
            pointer = cast(pointer, pointer_to(self.context.access_type(element, None)))
        pointer, unit = (pointer, size(element)) if is_plain else (cast(pointer, BYTES), 1)
        has_offset = pointer.parts is not None and pointer.parts[1] == "+"
        pointer, terms = (
            (pointer.parts[0], [pointer.parts[2]]) if pointer.parts and has_offset else (pointer, [])
        )
        for position, (value, index) in enumerate(zip(values[1:], operands[1:], strict=True)):
            if position and isinstance(stepped, StructType) and isinstance(value, ConstantInt):
                terms.append(
                    literal(self.context.function.module.layout.field_offset(stepped, value.value), "long")
                )
                stepped = member_type(stepped, value.value)
                continue
            stepped = member_type(stepped, 0) if position else stepped
            index, scale = converted(converted(index, c_type(value.type)), "long"), size(stepped) // unit
            if index.number is not None:
                terms.append(literal(index.number * scale, "long"))
            else:
                terms.append(index if scale == 1 else binary(index, "*", literal(scale)))
        terms = [term for term in terms if term.number != 0]
        return binary(pointer, "+", reduce(lambda a, b: binary(a, "+", b), terms)) if terms else pointer

    def _is_speculated(self, instruction: Instruction) -> bool:
        """Whether only selects take the result, so that the source may have computed it under a condition."""

        def ignores(user: Instruction) -> bool:
            if isinstance(user, Select) and user.condition is not instruction:
                return True
            return is_speculatable(user) and self._is_speculated(user)

        if instruction not in self._speculated:
            self._speculated[instruction] = all(map(ignores, instruction.users))
        return self._speculated[instruction]

    def _integer(self, instruction: Binary, left: Expr, right: Expr) -> Expr:
        opcode, type = instruction.opcode, instruction.type
        if type == I1:
            return _logic(instruction, left, right)
        assert isinstance(type, IntType)
        unsigned = needs_unsigned(opcode)
        if opcode in WRAPPING:
            unsigned = opcode == "shl" or "nsw" not in instruction.flags or self._is_speculated(instruction)
        elif unsigned is None:
            unsigned = is_unsigned(left if left.number is None else right)
        if (
            opcode == "add"
            and isinstance(instruction.right, ConstantInt)
            and -128 < instruction.right.value < 0
        ):
            opcode, right = "sub", literal(-instruction.right.value)
        own, promoted = c_type(type, unsigned), c_type(type if type.bits >= 32 else I32, unsigned)
        left, right = converted(converted(left, own), promoted), converted(right, own)
        if opcode in SHIFTS and right.number is None and self._is_speculated(instruction):
            right = binary(right, "&", literal(type.bits - 1))
        if opcode == "xor" and instruction.right is ConstantInt.get(type, -1):
            return cast(unary("~", left), own)
        return cast(
            unary("-", cast(right, promoted))
            if opcode == "sub" and left.number == 0
            else binary(left, OPERATORS[opcode], right),
            own,
        )

    def _conversion(self, opcode: str, operand: Expr, source: Type, type: Type) -> Expr:
        if opcode == "bitcast":
            return self.context.helper("bits", c_type(type), c_type(source), operand, type=c_type(type))
        if type == I1:
            return binary(converted(operand, "int"), "&", literal(1))
        if source == I1:
            return converted(unary("-", operand) if opcode[0] == "s" else operand, c_type(type))
        if opcode in ("zext", "uitofp", "inttoptr", "sext", "sitofp"):
            operand = converted(operand, c_type(source, unsigned=opcode[0] != "s"))
        if opcode in ("ptrtoint", "inttoptr"):
            operand = cast(operand, "unsigned long")
        return converted(
            operand, c_type(type, opcode == "fptoui" or (opcode == "trunc" and is_unsigned(operand)))
        )

    def _call(self, instruction: Call, arguments: Sequence[Expr]) -> Expr:
        name, type = instruction.intrinsic or instruction.callee_name, instruction.type
        result = "void" if type == VOID else c_type(type)
        if instruction.intrinsic in _FIRST_ARGUMENT:
            return arguments[0]
        if name == "fmuladd" and result != "long double":
            return self.context.helper(f"fma{_suffix(type)}", *arguments, type=result)
        if name == "fmuladd":
            return binary(binary(arguments[0], "*", arguments[1]), "+", arguments[2])
        arguments = [
            cast(text, "void *")
            if isinstance(value.type, PointerType)
            else converted(text, c_type(value.type))
            for value, text in zip(instruction.arguments, arguments, strict=True)
        ]
        if instruction.intrinsic in _BUILTINS:
            return call(
                f"__builtin_{_BUILTINS[name]}{_suffix(instruction.arguments[0].type)}", arguments, result
            )
        if is_libm_call(instruction) or (name in _LIBRARY and instruction.callee.is_declaration):
            return call(f"__builtin_{name}", arguments[:3], "void *" if result == BYTES else result)
        if instruction.intrinsic == "stacksave":
            raise CannotGenerate("it declares an array of variable length")
        if instruction.intrinsic:
            return _intrinsic(instruction, arguments)
        return self._other_call(instruction, arguments, result)

    def _other_call(self, instruction: Call, arguments: Sequence[Expr], result: str) -> Expr:
        """A function of the user's. In a file of its own, only one that is pure and defined elsewhere."""
        callee = instruction.callee
        is_named = isinstance(callee, Function) and callee.name.isidentifier()
        if not is_named or (
            self.context.is_standalone and (has_side_effects(instruction) or not callee.is_declaration)
        ):
            raise CannotGenerate(f"it calls {instruction.callee_name or 'through a pointer'}")
        if self.context.is_standalone:
            listed = ", ".join(argument.type for argument in arguments) or "void"
            self.context.prelude.prototypes[f"{declarator(result, callee.name)}({listed});"] = None
        called = call(callee.name, arguments, result)
        return called if isinstance(instruction.type, FloatType) else cast(replace(called, type=""), result)


def _points_to(pointer: str, element: Type) -> bool:
    spelled = pointer.removeprefix("const ").removesuffix("*").rstrip()
    return spelled in (c_type(element), c_type(element, unsigned=True))


def _suffix(type: Type) -> str:
    return {"float": "f", "double": ""}.get(c_type(type), "l")


def _logic(instruction: Binary, left: Expr, right: Expr) -> Expr:
    if instruction.opcode == "xor" and instruction.right is TRUE:
        return negated(left)
    if instruction.opcode in ("xor", "add", "sub"):
        return binary(left, "^", right)
    if instruction.opcode in ("and", "or"):
        return binary(left, "&&" if instruction.opcode == "and" else "||", right)
    raise CannotGenerate(f"the C back end cannot write `{instruction.opcode}` on truth values")


def _comparison(instruction: Compare, left: Expr, right: Expr) -> Expr:
    predicate, type = instruction.predicate, instruction.left.type
    if instruction.opcode == "fcmp":
        return _floating_comparison(predicate, left, right)
    unsigned = needs_unsigned(predicate)
    if isinstance(type, PointerType):
        common = "unsigned long" if unsigned is not False else "long"
    elif type == I1 and unsigned is None:
        return negated(differ) if (differ := binary(left, "^", right)) and predicate == "eq" else differ
    elif type == I1:
        raise CannotGenerate("the C back end cannot order truth values")
    else:
        common = c_type(type, is_unsigned(left) if unsigned is None else unsigned)
    return binary(converted(left, common), RELATIONS[predicate[-2:]], converted(right, common))


def _floating_comparison(predicate: str, left: Expr, right: Expr) -> Expr:
    """C's operators are false for a NaN, but for `!=`."""
    if predicate in ("true", "false"):
        return literal(int(predicate == "true"))
    builtins = {"uno": "isunordered", "one": "islessgreater"}
    if predicate in builtins:
        return call(f"__builtin_{builtins[predicate]}", (left, right), "int")
    if opposite := opposite_order(predicate):
        return unary("!", _floating_comparison(opposite, left, right))
    return binary(left, RELATIONS[predicate[1:]], right)


def opposite_order(predicate: str) -> str | None:
    """For a predicate that C has no operator for, the one that it negates."""
    return {"ord": "uno", "ueq": "one", "ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt"}.get(predicate)


def _selection(instruction: Select, condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    if instruction.if_false is FALSE:
        return binary(condition, "&&", if_true)
    if instruction.if_true is TRUE:
        return binary(condition, "||", if_false)
    type = (
        if_true.type
        if if_true.type == if_false.type
        else c_type(instruction.type, is_unsigned(if_true) or is_unsigned(if_false))
    )
    type = BYTES if isinstance(instruction.type, PointerType) else type
    return choice(condition, converted(if_true, type), converted(if_false, type))


def _intrinsic(instruction: Call, arguments: Sequence[Expr]) -> Expr:
    """The intrinsics on integers. Their arguments are signed, and may be evaluated twice."""
    name, type = instruction.intrinsic, instruction.type
    if arguments and isinstance(type, IntType) and 8 <= type.bits <= 64:
        first = arguments[0]
        unsigned = converted(first, c_type(type, unsigned=True))
        if name in EXTREMA:
            left, right = (converted(each, c_type(type, name[0] == "u")) for each in arguments)
            return choice(binary(left, "<" if name.endswith("min") else ">", right), left, right)
        if name == "abs":
            return choice(
                binary(first, "<", literal(0)),
                cast(unary("-", replace(unsigned, type="")), unsigned.type),
                unsigned,
            )
        if name == "bswap":
            return cast(call(f"__builtin_bswap{type.bits}", [unsigned], ""), unsigned.type)
        if name in _BIT_COUNTS and type.bits >= 32:
            count = call(f"__builtin_{_BIT_COUNTS[name]}{'l' * (type.bits == 64)}", [unsigned], "int")
            count = (
                count
                if name == "ctpop"
                else choice(binary(first, "!=", literal(0)), count, literal(type.bits))
            )
            return cast(count, c_type(type))
    if instruction.callee_name.startswith("llvm.is.fpclass") and arguments[1].number in _CLASSES:
        test = call(f"__builtin_{_CLASSES[arguments[1].number]}", arguments[:1], "int")
        return binary(test, "!=", literal(0))
    raise CannotGenerate(f"the C back end cannot write {instruction.callee_name}")
