"""Take apart the pairs in which C and C++ hand complex numbers and other small structs around.

    %p = load <2 x float>, ptr %a               %x = load float, ptr %a
    %q = insertelement %p, %y, 1         =>
    %x = extractelement %q, 0

Vectors can then hold the first members of several pairs, and the second ones.
"""

from typing import cast

from polyscop.analysis.loops import Loop
from polyscop.ir import (
    DOUBLE,
    FLOAT,
    I8,
    Builder,
    ConstantInt,
    ExtractValue,
    InsertValue,
    Instruction,
    Load,
    Phi,
    Store,
    StructType,
    Type,
    Value,
    VectorType,
)
from polyscop.ir.edit import erase_if_dead
from polyscop.passes.normalize.copying import Outcome


def member_type(pair: Type) -> Type | None:
    """The type of both members, if this is a pair of floating-point numbers."""
    if isinstance(pair, VectorType) and pair.count == 2:
        members: tuple[Type, ...] = (pair.element, pair.element)
    else:
        members = pair.fields if isinstance(pair, StructType) and not pair.packed else ()
    return (
        members[0]
        if len(members) == 2 and members[0] == members[1] and members[0] in (FLOAT, DOUBLE)
        else None
    )


def position(instruction: Value) -> int | None:
    """Which member of a pair the instruction extracts or inserts; None for any other instruction."""
    if not isinstance(instruction, Instruction) or not instruction.operands:
        return None
    if member_type(instruction.operands[0].type) is None:
        return None
    if isinstance(instruction, ExtractValue | InsertValue):
        return instruction.path[0]
    index = instruction.operands[-1] if instruction.opcode in ("extractelement", "insertelement") else None
    return index.value if isinstance(index, ConstantInt) and index.value in (0, 1) else None


def pair_users(nest: Loop) -> list[Instruction]:
    """The instructions that extract from a pair or store one, where its members can be had singly."""
    users = (i for block in nest.blocks for i in block if isinstance(i, Store) or _is_extraction(i))
    return [user for user in users if _is_separable(user.operands[0], nest)]


def split_pairs(nest: Loop) -> Outcome:
    known: dict[tuple[Value, int], Value] = {}
    users = pair_users(nest)
    pairs = [user.operands[0] for user in users]
    for user, pair in zip(users, pairs, strict=True):
        for index in (0, 1) if isinstance(user, Store) else ():
            member, builder = _member(pair, index, nest, known), Builder.before(user)
            builder.store(member, *_place(builder, cast(Store, user), member.type, index))
    members: dict[Value, Value] = {
        u: _member(u.operands[0], position(u) or 0, nest, known) for u in users if _is_extraction(u)
    }
    for user in users:
        member = members.get(user, user)
        while member in members:  # What was inserted may itself have been extracted.
            member = members[member]
        user.replace_and_erase(member)
    erase_if_dead(pairs)
    return Outcome([nest.header], "pairs of numbers taken apart")


def _is_extraction(instruction: Instruction) -> bool:
    return instruction.opcode.startswith("extract") and position(instruction) is not None


def _is_insertion(value: Value) -> bool:
    return position(value) is not None and cast(Instruction, value).opcode.startswith("insert")


def _is_separable(pair: Value, nest: Loop) -> bool:
    is_source = isinstance(pair, Load | Phi) or _is_insertion(pair)
    return is_source and pair in nest and member_type(pair.type) is not None


def _member(pair: Value, index: int, nest: Loop, known: dict[tuple[Value, int], Value]) -> Value:
    """One member of `pair`, available wherever the pair is."""
    type = cast(Type, member_type(pair.type))
    if (pair, index) in known:
        return known[pair, index]
    if _is_insertion(pair):
        older, new = cast(Instruction, pair).operands[:2]
        return new if position(pair) == index else _member(older, index, nest, known)
    if isinstance(pair, Phi) and pair in nest:
        phi = known[pair, index] = Builder(pair.block).phi(type, name=pair.name)
        for source, value in pair.incoming:
            phi.add_incoming(source, _member(value, index, nest, known))
    elif isinstance(pair, Load) and pair in nest:
        builder = Builder.before(pair)
        known[pair, index] = builder.load(type, *_place(builder, pair, type, index))
    else:
        builder = Builder.before(_first_chance(pair, nest))
        is_vector = isinstance(pair.type, VectorType)
        known[pair, index] = (
            builder.extract_element(pair, index) if is_vector else builder.insert(ExtractValue(pair, [index]))
        )
    return known[pair, index]


def _first_chance(value: Value, nest: Loop) -> Instruction:
    """The instruction before which `value` is first at hand for `nest`."""
    return cast(Instruction, cast(Instruction, value).next) if value in nest else nest.entering[0].terminator


def _place(builder: Builder, access: Load | Store, type: Type, index: int) -> tuple[Value, int]:
    """The address of one member of the pair that `access` moves, and its alignment."""
    size = builder.module.layout.size(type)
    return builder.gep(I8, access.pointer, index * size, flags=["inbounds"]), min(access.align or 1, size)
