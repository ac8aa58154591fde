"""Where a pointer comes from: the objects it may point into, and its offset from a base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polyscop.ir import (
    COMMUTATIVE,
    I64,
    Alloca,
    Argument,
    Binary,
    Call,
    ConstantExpr,
    ConstantInt,
    DataLayout,
    Function,
    GetElementPtr,
    GlobalVariable,
    Instruction,
    IntType,
    Load,
    Phi,
    PointerType,
    Select,
    Store,
    StructType,
    Type,
    Value,
    is_sized,
    member_type,
)
from polyscop.ir.effects import call_attributes

_ALLOCATORS = frozenset("malloc calloc aligned_alloc strdup strndup".split())
_SAME_OBJECT = ("getelementptr", "bitcast", "addrspacecast", "freeze")
_INDEX_DEPTH = 8  # How many operations of a subscript are looked through.

Term = tuple[Value, str]  # An integer, and how it reaches the width of an offset: "sext", "zext" or "".
_MAX_TERMS = 16
_NOTHING_KNOWN: Mapping[Value, Any] = {}


@dataclass(frozen=True, slots=True)
class LinearAddress:
    """`base + offset + sum(scale * term)` in bytes, modulo the size of the address space."""

    base: Value
    offset: int
    terms: dict[Term, int]


def _sources(pointer: Value) -> list[Value]:
    """The pointers that this one is computed from; none if it is an object or of unknown origin."""
    if isinstance(pointer, Phi):
        return list(pointer.operands)
    if isinstance(pointer, Select):
        return [pointer.if_true, pointer.if_false]
    if isinstance(pointer, Instruction | ConstantExpr) and pointer.opcode in _SAME_OBJECT:
        return [pointer.operands[0]]
    return []


def underlying_objects(pointer: Value, known: Mapping[Value, list[Value]] = _NOTHING_KNOWN) -> list[Value]:
    """The arguments, globals, allocas, loads and calls that `pointer` may be derived from."""
    objects, seen, pending = [], {pointer}, [pointer]
    while pending:
        value = pending.pop()
        sources = [] if value in known else _sources(value)
        if not sources:
            objects += known.get(value, [value])
        for source in reversed(sources):
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return list(dict.fromkeys(objects))


def is_local_object(value: Value) -> bool:
    """Whether only pointers derived from `value` reach its memory: a stack slot, new memory, `restrict`."""
    if isinstance(value, Argument):
        return any(word == "noalias" or word.startswith("byval") for word in value.attributes)
    if isinstance(value, Call) and isinstance(value.callee, Function):
        is_library = value.callee.is_declaration and "nobuiltin" not in call_attributes(value)
        promises = f"{value.prefix} {value.callee.prefix}".split()
        return "noalias" in promises or (is_library and value.callee_name in _ALLOCATORS)
    return isinstance(value, Alloca)


def is_identified_object(value: Value) -> bool:
    """Whether `value` is an object that overlaps no other identified one."""
    return not value.is_alias if isinstance(value, GlobalVariable) else is_local_object(value)


def argument_attributes(call: Call, index: int) -> list[str]:
    """What the call and the callee promise about one argument."""
    declared = call.callee.parameters if isinstance(call.callee, Function) else []
    own = call.argument_attributes[index].split()
    return own + declared[index].attributes if index < len(declared) else own


def escapes(local: Value) -> bool:
    """Whether a pointer derived from a local object may be stored, converted or kept by a callee."""
    seen, pending = {local}, [local]
    while pending:
        pointer = pending.pop()
        for user in pointer.uses:
            if pointer not in _sources(user):
                if _keeps(user, pointer):
                    return True
            elif user not in seen:
                seen.add(user)
                pending.append(user)
    return False


def _keeps(user: Instruction, pointer: Value) -> bool:
    if isinstance(user, Load | Store):
        return "volatile" in user.flags or (isinstance(user, Store) and user.value is pointer)
    if isinstance(user, Call):
        harmless = sum(
            argument is pointer and "captures(none)" in argument_attributes(user, index)
            for index, argument in enumerate(user.arguments)
        )
        return harmless < pointer.uses[user]
    return user.opcode not in ("icmp", "ret")


def decompose(
    pointer: Value, layout: DataLayout, known: Mapping[Value, LinearAddress] = _NOTHING_KNOWN
) -> LinearAddress:
    """Split `pointer` into a base and offsets, by looking through a chain of `getelementptr`s.

    Stop at a pointer whose address is `known`.
    """
    offset, bits = 0, layout.index_type(pointer.type.scalar).bits
    terms: dict[Term, int] = {}
    seen = set()  # Unreachable code may define a pointer by itself.
    while pointer not in seen and pointer not in known and (steps := _steps(pointer, layout)) is not None:
        seen.add(pointer)
        for index, scale in steps:
            term, factor, addend = _linear(index, bits)
            offset += scale * addend
            if term is not None:
                terms[term] = terms.get(term, 0) + scale * factor
        pointer = _sources(pointer)[0]
    if (rest := known.get(pointer)) is not None and len(rest.terms) < _MAX_TERMS:
        pointer, offset = rest.base, offset + rest.offset
        terms |= {term: terms.get(term, 0) + scale for term, scale in rest.terms.items()}
    offset = ConstantInt.get(IntType(bits), offset).value
    return LinearAddress(pointer, offset, {term: scale for term, scale in terms.items() if scale})


def _steps(pointer: Value, layout: DataLayout) -> list[tuple[Value, int]] | None:
    """The `index_steps` of a scalar `getelementptr`; None for any other value."""
    if not isinstance(pointer, GetElementPtr | ConstantExpr) or pointer.opcode != "getelementptr":
        return None
    type: Type | None = pointer.source_type
    if type is None or not is_sized(type) or not isinstance(pointer.type, PointerType):
        return None
    return index_steps(type, pointer.operands[1:], layout)


def index_steps(type: Type, indices: Sequence[Value], layout: DataLayout) -> list[tuple[Value, int]]:
    """Each index into a sized type, with the bytes it counts in. A field gives its offset and 1."""
    steps: list[tuple[Value, int]] = []
    for index in indices:
        if steps and isinstance(type, StructType):
            assert isinstance(index, ConstantInt)
            steps.append((ConstantInt.get(I64, layout.field_offset(type, index.value)), 1))
            type = type.fields[index.value]
        else:
            type = member_type(type, 0) if steps else type
            steps.append((index, layout.size(type)))
    return steps


def _linear(index: Value, bits: int) -> tuple[Term | None, int, int]:
    """Write `index`, extended or truncated to `bits` bits, as `factor * term + addend`."""
    assert isinstance(index.type, IntType)
    extension, factor, addend = "sext" if index.type.bits < bits else "", 1, 0
    if isinstance(index, ConstantInt):
        return None, 0, index.value
    for _ in range(_INDEX_DEPTH):
        if not isinstance(index, Instruction):
            break
        kind = "sext" if index.opcode == "zext" and "nneg" in index.flags else index.opcode
        if kind == "zext" or (kind == "sext" and extension != "zext"):
            extension, index = kind, index.operands[0]
        elif step := _affine_step(index, extension):
            index, factor, addend = step[0], factor * step[1], addend + factor * step[2]
        else:
            break
    return (index, extension), factor, addend


def _affine_step(operation: Instruction, extension: str) -> tuple[Value, int, int] | None:
    """(operand, factor, addend) if the operation is that function of an operand, also once extended."""
    if not isinstance(operation, Binary):
        return None
    left, right = operation.operands
    if isinstance(left, ConstantInt) and operation.opcode in COMMUTATIVE:
        left, right = right, left
    if not isinstance(right, ConstantInt):
        return None
    number = right.unsigned if extension == "zext" else right.value
    if operation.opcode == "or" and "disjoint" in operation.flags:
        return left, 1, number
    if extension and {"sext": "nsw", "zext": "nuw"}[extension] not in operation.flags:
        return None
    if operation.opcode == "shl":
        return (left, 1 << right.unsigned, 0) if right.unsigned < right.type.bits else None
    return {"add": (left, 1, number), "sub": (left, 1, -number), "mul": (left, number, 0)}.get(
        operation.opcode
    )
