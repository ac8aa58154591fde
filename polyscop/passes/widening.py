"""Run several iterations of scalar code at once, one in each lane of a vector.

    %x = load float, ptr %p                 %x = load <4 x float>, ptr %first
    %y = fmul float %x, %scale      =>      %y = fmul <4 x float> %x, (%scale in every lane)
    %z = call float @expf(float %y)         four calls, one on each lane of %y

A value is uniform (one scalar serves all lanes), a vector, or a list of scalars, and is converted when
a user needs another form. Each lane gets the operation and flags of the original, so the same bits.
Whether the iterations may run together, and where their accesses lie, is for the caller to know.

Conversions are made once and reused, so each insertion point must be dominated by the earlier ones.
"""

from collections.abc import Callable, Sequence

from polyscop.ir import (
    DIVISIONS,
    I1,
    I8,
    I64,
    VOID,
    Binary,
    Builder,
    Call,
    Cast,
    Compare,
    ConstantAggregate,
    FloatType,
    GetElementPtr,
    Instruction,
    IntType,
    Load,
    MemoryInstruction,
    PointerType,
    Poison,
    Select,
    Store,
    Type,
    Value,
    VectorType,
    constant,
    mangle,
    zero,
)
from polyscop.ir.effects import has_side_effects, is_speculatable, sets_flag

_LANEWISE_INTRINSICS = frozenset(
    """abs smin smax umin umax ctpop ctlz cttz bswap bitreverse fshl fshr sadd.sat uadd.sat ssub.sat usub.sat
    fabs copysign sqrt fma fmuladd floor ceil trunc rint nearbyint round roundeven minnum maxnum minimum
    maximum minimumnum maximumnum is.fpclass""".split()
)
_LAST_ARGUMENT_IS_SCALAR = ("abs", "ctlz", "cttz", "is.fpclass")
_LOOP_METADATA = ("alias.scope", "noalias", "llvm.access.group")
_KEPT_METADATA = ("tbaa", *_LOOP_METADATA)
LARGEST_SHUFFLED_STRIDE = 4  # In elements. Beyond it, most of what a wide load brings is thrown away.


def is_lane_type(type: Type) -> bool:
    return isinstance(type, IntType | FloatType | PointerType)


def has_vector_form(instruction: Instruction) -> bool:
    """Whether one vector instruction does the work of all lanes. Loads and stores are not covered."""
    if not is_lane_type(instruction.type) or not all(is_lane_type(o.type) for o in instruction.operands):
        return False
    if isinstance(instruction, Call):
        return _intrinsic_name(instruction) in _LANEWISE_INTRINSICS
    lanewise = isinstance(instruction, Binary | Compare | Cast | Select | GetElementPtr)
    return lanewise or instruction.opcode in ("fneg", "freeze")


def can_be_masked(instruction: Instruction) -> bool:
    """Whether `Widener.widen` can keep this from doing harm in the lanes that are switched off."""
    is_division = instruction.opcode in DIVISIONS and has_vector_form(instruction)
    return is_speculatable(instruction) or is_division or sets_flag(instruction)


def _intrinsic_name(call: Call) -> str:
    """`uadd.sat` for `llvm.uadd.sat.i8`."""
    if not call.intrinsic or not call.arguments:
        return ""
    return call.callee_name.removeprefix("llvm.").removesuffix(f".{mangle(call.arguments[0].type)}")


class Widener:
    """Emits vector code through `builder`. A value not defined here is uniform, and mapped by `outside`.

    A mask is a vector of `i1`. A stride is the distance in bytes from one lane's address to the next.
    """

    def __init__(
        self, builder: Builder, lanes: int, outside: Callable[[Value], Value] = lambda value: value
    ) -> None:
        self.builder, self.lanes, self._outside = builder, lanes, outside
        self._uniform: dict[Value, Value] = {}
        self._vectors: dict[Value, Value] = {}
        self._scalars: dict[Value, dict[int, Value]] = {}
        self._splats: dict[Value, Value] = {}

    def copy(self) -> "Widener":
        """What is known so far, to go on with where later code does not dominate."""
        other = Widener(self.builder, self.lanes, self._outside)
        other._uniform, other._vectors, other._splats = map(
            dict, (self._uniform, self._vectors, self._splats)
        )
        other._scalars = {value: dict(scalars) for value, scalars in self._scalars.items()}
        return other

    def define_uniform(self, value: Value, scalar: Value) -> None:
        self._forget(value)
        self._uniform[value] = scalar

    def define_vector(self, value: Value, vector: Value) -> None:
        self._forget(value)
        self._vectors[value], self._scalars[value] = vector, {}

    def define_lanes(self, value: Value, scalars: Sequence[Value]) -> None:
        self._forget(value)
        self._scalars[value] = dict(enumerate(scalars))

    def define_linear(self, value: Value, first: Value, step: Value | int) -> None:
        """Define `value` to hold `first + k * step` in lane k. A pointer's step is in bytes."""
        self.define_vector(value, self.linear(first, step))
        self._scalars[value][0] = first

    def _forget(self, value: Value) -> None:
        self._uniform.pop(value, None)
        self._vectors.pop(value, None)
        self._scalars.pop(value, None)

    def is_uniform(self, value: Value) -> bool:
        return value not in self._scalars

    def lane(self, value: Value, index: int) -> Value:
        if self.is_uniform(value):
            return self._uniform.get(value) or self._outside(value)
        scalars = self._scalars[value]
        if index not in scalars:
            scalars[index] = self.builder.extract_element(self._vectors[value], index)
        return scalars[index]

    def vector(self, value: Value) -> Value:
        if self.is_uniform(value):
            return self.splat(self.lane(value, 0))
        if value not in self._vectors:
            vector: Value = Poison.get(self.vector_type(value.type))
            for index, scalar in self._scalars[value].items():
                vector = self.builder.insert_element(vector, scalar, index)
            self._vectors[value] = vector
        return self._vectors[value]

    def vector_type(self, type: Type) -> VectorType:
        return VectorType(self.lanes, type)

    def splat(self, scalar: Value) -> Value:
        if scalar not in self._splats:
            self._splats[scalar] = self.builder.splat(scalar, self.lanes)
        return self._splats[scalar]

    def linear(self, first: Value, step: Value | int) -> Value:
        """The vector of `first + k * step`."""
        is_pointer = isinstance(first.type, PointerType)
        type = step.type if isinstance(step, Value) else I64 if is_pointer else first.type
        numbers = [constant(type, k * (step if isinstance(step, int) else 1)) for k in range(self.lanes)]
        offsets: Value = ConstantAggregate.get(self.vector_type(type), numbers)
        if isinstance(step, Value):
            offsets = self.builder.binary("mul", offsets, self.splat(step))
        if is_pointer:
            return self.builder.gep(I8, first, offsets)
        return self.builder.binary("add", self.splat(first), offsets)

    def widen(self, instruction: Instruction, mask: Value | None = None) -> None:
        """Emit any instruction but a PHI or a terminator. With a mask, it must satisfy `can_be_masked`.

        A load or store goes to the addresses that its pointer has in each lane; where their stride is
        known, `load` and `store` do better.
        """
        if isinstance(instruction, Load):
            self.load(instruction, self.vector(instruction.pointer), None, mask)
        elif isinstance(instruction, Store):
            self.store(instruction, self.vector(instruction.pointer), None, mask)
        elif sets_flag(instruction):
            callee, word, condition = instruction.operands
            lanes = self.vector(condition)
            lanes = lanes if mask is None else self.builder.select(mask, lanes, zero(lanes.type))
            self._copy(instruction, [self.lane(callee, 0), self.lane(word, 0), self.any_lane(lanes)], VOID)
        elif mask is not None and not is_speculatable(instruction):
            assert can_be_masked(instruction)
            left, right = map(self.vector, instruction.operands)
            divisor = self.builder.select(mask, right, constant(right.type, 1))
            self.define_vector(instruction, self._copy(instruction, [left, divisor], right.type))
        elif all(map(self.is_uniform, instruction.operands)) and not has_side_effects(instruction):
            self.define_uniform(instruction, self.copy_for_lane(instruction, 0))
        elif has_vector_form(instruction):
            self.define_vector(instruction, self._vector_form(instruction))
        else:
            self.define_lanes(instruction, [self.copy_for_lane(instruction, k) for k in range(self.lanes)])

    def copy_for_lane(self, instruction: Instruction, index: int) -> Instruction:
        """Emit a scalar copy of `instruction` for the lane `index`.

        The copy drops the metadata about the original loop, whose iterations it may now mix.
        """
        copy = instruction.clone(lambda operand: self.lane(operand, index))
        copy.metadata = {key: node for key, node in copy.metadata.items() if key not in _LOOP_METADATA}
        return self.builder.insert(copy)

    def _copy(self, instruction: Instruction, operands: Sequence[Value], type: Type) -> Instruction:
        remaining = iter(operands)
        copy = instruction.clone(lambda _: next(remaining))
        copy.type = type
        return self.builder.insert(copy)

    def _vector_form(self, instruction: Instruction) -> Value:
        type = self.vector_type(instruction.type)
        if isinstance(instruction, Call):
            name = _intrinsic_name(instruction)
            arguments = [self.vector(argument) for argument in instruction.arguments]
            if name in _LAST_ARGUMENT_IS_SCALAR:
                arguments[-1] = instruction.arguments[-1]
            call = self.builder.intrinsic(name, type, *arguments)
            call.flags = instruction.flags
            return call
        # Addresses and the condition of a select may mix scalars with vectors.
        may_stay = len(instruction.operands) if isinstance(instruction, GetElementPtr) else 0
        may_stay += isinstance(instruction, Select)
        operands = [
            self.lane(operand, 0) if index < may_stay and self.is_uniform(operand) else self.vector(operand)
            for index, operand in enumerate(instruction.operands)
        ]
        return self._copy(instruction, operands, type)

    def load(self, load: Load, address: Value, stride: Value | int | None, mask: Value | None = None) -> None:
        """Emit `load` for all lanes, reading only their elements.

        `address` is lane 0's, or a vector of all addresses if `stride` is None.
        """
        if stride == 0 and mask is None:
            self.define_uniform(load, self._like(load, Load(load.type, address)))
        elif direction := self._direction(load, stride):
            start, type = self._lowest(address, stride), self.vector_type(load.type)
            if mask is None:
                vector: Value = self._like(load, Load(type, start))
            else:
                vector = self._masked("load", load, [start, self._ordered(mask, direction), zero(type)])
            self.define_vector(load, self._ordered(vector, direction))
        elif mask is None:
            pointers = self._lane_addresses(address, stride)
            self.define_lanes(load, [self._like(load, Load(load.type, pointer)) for pointer in pointers])
        else:
            addresses = address if stride is None else self.linear(address, stride)
            arguments = [addresses, mask, zero(self.vector_type(load.type))]
            self.define_vector(load, self._masked("gather", load, arguments))

    def load_span(self, load: Load, address: Value, stride: int, *, volatile: bool = False) -> None:
        """Like `load`, but free to read what lies between the lanes' elements, which short strides gain by.

        A read that may pass the end of its object is undefined unless it is `volatile`.
        """
        size, flags = self.builder.module.layout.size(load.type), ["volatile"] * volatile
        if not stride:
            self.define_uniform(load, self._plain(load, load.type, address, flags))
            return
        gap = abs(stride) // size
        if stride % size or not 0 < gap <= LARGEST_SHUFFLED_STRIDE or not self._direction(load, size):
            pointers = self._lane_addresses(address, stride)
            self.define_lanes(load, [self._plain(load, load.type, pointer, flags) for pointer in pointers])
            return
        # Whole vectors cover the span, and the last one steps back so as to end with the last element.
        lowest, type = self._lowest(address, stride), self.vector_type(load.type)
        last = (self.lanes - 1) * (gap - 1)
        starts = [min(part * self.lanes, last) for part in range(gap)]
        parts = [self._plain(load, type, self._offset(lowest, start * size), flags) for start in starts]
        vector = parts[0]
        if gap > 1:
            places = [divmod(k * gap, self.lanes)[0] for k in range(self.lanes)]
            picks = [part * self.lanes + k * gap - starts[part] for k, part in enumerate(places)]
            vector = self.builder.shuffle(self._concatenated(parts), picks)
        self.define_vector(load, self._ordered(vector, stride))

    def store(
        self, store: Store, address: Value, stride: Value | int | None, mask: Value | None = None
    ) -> None:
        """Emit `store` for all lanes; where they overlap, later lanes win. `address` is as for `load`."""
        if direction := self._direction(store, stride):
            start, vector = self._lowest(address, stride), self._ordered(self.vector(store.value), direction)
            if mask is None:
                self._like(store, Store(vector, start))
            else:
                self._masked("store", store, [vector, start, self._ordered(mask, direction)])
        elif mask is not None:
            addresses = address if stride is None else self.linear(address, stride)
            self._masked("scatter", store, [self.vector(store.value), addresses, mask])
        elif stride == 0:
            self._like(store, Store(self.lane(store.value, self.lanes - 1), address))
        else:
            for index, pointer in enumerate(self._lane_addresses(address, stride)):
                self._like(store, Store(self.lane(store.value, index), pointer))

    def any_lane(self, mask: Value) -> Value:
        return self.builder.intrinsic("vector.reduce.or", I1, mask)

    def _direction(self, access: MemoryInstruction, stride: Value | int | None) -> int:
        """1 or -1 if the lanes' elements lie in memory as those of a vector do, or in reverse; else 0."""
        layout, type = self.builder.module.layout, access.accessed_type
        is_packed = is_lane_type(type) and layout.bits(type) == 8 * layout.size(type)
        if not isinstance(stride, int) or not is_packed or abs(stride) != layout.size(type):
            return 0
        return 1 if stride > 0 else -1

    def _offset(self, address: Value, offset: int) -> Value:
        return self.builder.gep(I8, address, offset) if offset else address

    def _lowest(self, address: Value, stride: Value | int | None) -> Value:
        assert isinstance(stride, int)
        return self._offset(address, min(0, stride * (self.lanes - 1)))

    def _ordered(self, vector: Value, direction: int) -> Value:
        return vector if direction > 0 else self.builder.shuffle(vector, range(self.lanes - 1, -1, -1))

    def _concatenated(self, parts: list[Value]) -> Value:
        while len(parts) > 1:
            assert isinstance(parts[0].type, VectorType)
            both = range(2 * parts[0].type.count)
            padded = [*parts, Poison.get(parts[0].type)]
            parts = [self.builder.shuffle(padded[k], both, padded[k + 1]) for k in range(0, len(parts), 2)]
        return parts[0]

    def _lane_addresses(self, address: Value, stride: Value | int | None) -> list[Value]:
        if stride is None:
            return [self.builder.extract_element(address, k) for k in range(self.lanes)]
        if isinstance(stride, int):
            return [self._offset(address, k * stride) for k in range(self.lanes)]
        offsets = (self.builder.binary("mul", stride, k) for k in range(1, self.lanes))
        return [address, *(self.builder.gep(I8, address, offset) for offset in offsets)]

    def _alignment(self, access: MemoryInstruction) -> int:
        """An alignment that holds for every lane's address, even that of a lane which is masked off."""
        natural = self.builder.module.layout.alignment(access.accessed_type)
        return min(access.align or natural, natural)

    def _like(self, original: MemoryInstruction, access: MemoryInstruction) -> Value:
        access.align = self._alignment(original)
        access.metadata = {key: node for key, node in original.metadata.items() if key in _KEPT_METADATA}
        return self.builder.insert(access, original.name)

    def _plain(self, original: Load, type: Type, address: Value, flags: Sequence[str]) -> Value:
        """Emit a load without alignment or metadata, since it may read other objects than `original`."""
        return self.builder.insert(Load(type, address, 1, flags), original.name)

    def _masked(self, name: str, original: MemoryInstruction, arguments: Sequence[Value]) -> Value:
        reads, type = isinstance(original, Load), self.vector_type(original.accessed_type)
        position = 0 if reads else 1
        call = self.builder.intrinsic(
            f"masked.{name}",
            type if reads else VOID,
            *arguments,
            overloads=[type, arguments[position].type],
            attributes=("nounwind", "willreturn", "memory(read)" if reads else "memory(write)"),
        )
        alignment = f"align {self._alignment(original)}"
        call.argument_attributes = tuple(alignment * (k == position) for k in range(len(arguments)))
        return call
