"""Tie the values that enter and leave a span of text to the variables that hold them there.

In clang's own IR each variable is a stack slot, so it is plain which ones a span reads and writes. Calls are
put at its ends, and they survive the passes that turn variables into values:

    enter();                              enter()
    for (i = 0; i < m; i++)               %m.1 = input(%m)         m may have been computed from anything
      s += a[i];                 =>       seen(%a)                 a is still the function's argument
    leave();                              ...
    return s;                             output(%s.1); leave()    i is not needed afterwards

What is behind an `input` is hidden from the model, so the new loops depend on nothing but the span's text.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from polyscop.analysis.buffers import is_allocation
from polyscop.analysis.dominators import post_order
from polyscop.codegen.c.context import DeclaredMatrix
from polyscop.codegen.c.syntax import UNARY, Expr, pointer_to
from polyscop.codegen.c.typing import declared_type, holds
from polyscop.ir import (
    VOID,
    Alloca,
    Argument,
    Binary,
    Block,
    Builder,
    Call,
    ConstantInt,
    FloatType,
    Function,
    FunctionType,
    GetElementPtr,
    GlobalVariable,
    Instruction,
    IntType,
    Load,
    MetadataNode,
    Module,
    Phi,
    PointerType,
    Store,
    Type,
    Value,
)
from polyscop.ir.debug_types import dimensions, is_const, is_pointer, pointee
from polyscop.ir.debuginfo import subprogram, text_field, variables
from polyscop.ir.edit import values_from_outside
from polyscop.ir.effects import has_side_effects, may_read
from polyscop.ir.splitting import split_before
from polyscop.loops.recipes import CannotGenerate

ENTER, LEAVE = "polyscop_enter_", "polyscop_leave_"  # Each is followed by the span's number.
_OTHER_POINTER = (
    "(a pointer)"  # In the place of a type that we do not spell. It must be converted for any use.
)


@dataclass(frozen=True, slots=True)
class Crossing:
    """A variable, or its address, as C names it in front of a span."""

    expression: Expr
    array: DeclaredMatrix | None
    numbers: tuple[str, str] | None  # An expression for one number in it, and that number's type.


@dataclass
class SpanEnds:
    """The variables at the ends of one span, by the names of the functions that are called for them."""

    inputs: dict[str, Crossing] = field(default_factory=dict)
    seen: dict[str, Crossing] = field(default_factory=dict)
    outputs: dict[str, Crossing] = field(default_factory=dict)
    globals: dict[str, Crossing] = field(default_factory=dict)  # By their own names: those that C can name.


def blocks_between(enter: Call, leave: Call) -> list[Block]:
    """Cut the blocks after `enter` and before `leave`, and return those between, with the entry first."""
    assert enter.next is not None
    entry = split_before(enter.next, "polyscop.entered")
    end = split_before(leave, "polyscop.left")
    inside = post_order([entry], lambda block: [each for each in block.successors if each is not end])[::-1]
    sources = {source for block in (*inside[1:], end) for source in block.predecessors}
    if (
        enter.block in inside
        or any(b.terminator.opcode == "ret" for b in inside)
        or not sources <= set(inside)
    ):
        raise CannotGenerate("a jump leads into it or out of it")
    return inside


def add_crossings(enter: Call, leave: Call) -> SpanEnds:
    """Add the calls for a span's variables to clang's IR. Raises `CannotGenerate`."""
    function, ends = enter.function, SpanEnds()
    if "omp_outlined" in function.name:
        raise CannotGenerate("it is in an OpenMP region; read the file without -fopenmp")
    inside = blocks_between(enter, leave)
    first, last = Builder.before(enter.block.terminator), Builder.before(leave)
    first.debug_location, last.debug_location = enter.metadata.get("dbg"), leave.metadata.get("dbg")
    for size, name in _changed_row_sizes(inside).items():
        crossing = Crossing(Expr(f"(sizeof {name}[0] / sizeof {name}[0][0])", "unsigned long"), None, None)
        renewed = _call(first, ends.inputs, crossing, size, returns=True)
        for user in (user for user in size.users if user.block in inside):
            user.replace_operand(size, renewed)
    for slot in _slots_from_before(inside, leave):
        variable = variables(function)[slot]
        if not _is_promotable(slot):
            crossing = _address(function.module, variable.name, variable.type)
            for builder in (first, last):  # Both calls keep the variable's contents from crossing as values.
                _call(builder, ends.seen, crossing, slot)
            continue
        crossing = _value(function.module, variable.name, variable.type, slot.allocated_type)
        stores = [user for user in slot.users if isinstance(user, Store)]
        is_written = any(store.block in inside for store in stores)
        is_needed = not is_written or _is_live(slot, inside[0])
        if is_written and _is_live(slot, leave.block):
            _call(last, ends.outputs, crossing, last.load(slot.allocated_type, slot))
        if len(stores) == 1 and not is_written and _is_plain(stores[0].value):
            _call(first, ends.seen, crossing, first.load(slot.allocated_type, slot))
        elif is_needed and _may_be_set(stores, enter.block):
            first.store(
                _call(first, ends.inputs, crossing, first.load(slot.allocated_type, slot), True), slot
            )
    ends.globals = dict(_globals(function))
    return ends


def _call(
    builder: Builder, table: dict[str, Crossing], crossing: Crossing, value: Value, returns: bool = False
) -> Call:
    signature = FunctionType(value.type if returns else VOID, (value.type,))
    callee = builder.module.add_function("polyscop.crossing", signature, ["nounwind"])
    table[callee.name] = crossing
    return builder.call(callee, value)


def _changed_row_sizes(inside: list[Block]) -> dict[Instruction, str]:
    """The lengths of rows whose formula may have another value by now, each with a matrix that has them."""

    def is_stable(value: Value) -> bool:
        if isinstance(value, Load):
            slot = value.pointer
            is_variable = isinstance(slot, Alloca) and _is_promotable(slot)
            return is_variable and sum(isinstance(user, Store) for user in slot.users) == 1
        return not isinstance(value, Instruction) or (
            is_recomputable(value) and all(map(is_stable, value.operands))
        )

    function, found = inside[0].function, {}
    for address in (i for block in inside for i in block if isinstance(i, GetElementPtr)):
        slot = address.pointer.pointer if isinstance(address.pointer, Load) else address.pointer
        variable, rows = variables(function).get(slot), address.indices[0]
        if variable and isinstance(rows, Binary) and rows.opcode == "mul":
            module, size = function.module, rows.right
            sizes = (
                dimensions(module, pointee(module, variable.type))[0]
                or dimensions(module, variable.type)[0][1:]
            )
            if (
                sizes == [0]
                and isinstance(size, Instruction)
                and size.block not in inside
                and not is_stable(size)
            ):
                found[size] = variable.name
    return found


def _slots_from_before(inside: list[Block], leave: Call) -> list[Alloca]:
    """The variables from outside that the blocks name, those that gave sizes, and integer arguments."""
    function = leave.function
    records = (r for each in (*(i for block in inside for i in block), leave) for r in each.debug_records)
    own, named = {value for record in records for value in record.values}, variables(function)
    found = values_from_outside(inside)
    direct = [value for value in found if isinstance(value, Alloca) and value not in own]
    for value in found:
        if isinstance(value, Instruction) and not isinstance(value, Alloca):
            found += [operand for operand in value.operands if operand not in found]
    sizes = (each for each in function.arguments if isinstance(each.type, IntType))  # Steps may name them.
    found += [
        use.pointer
        for each in sizes
        for use in each.users
        if isinstance(use, Store) and use.pointer not in found
    ]
    if any(slot not in named and any(user.block not in inside for user in slot.users) for slot in direct):
        raise CannotGenerate("it uses a temporary of the code around it")
    names = [variable.name for variable in named.values()]
    slots = (value for value in found if isinstance(value, Alloca) and value in named and value not in own)
    return [slot for slot in slots if slot in direct or names.count(named[slot].name) == 1]


def _is_promotable(slot: Alloca) -> bool:
    """Whether the variable is a number or a pointer whose address is not taken."""
    type = slot.allocated_type
    return (
        isinstance(type, IntType | FloatType | PointerType)
        and not slot.operands
        and all(
            isinstance(user, Load | Store)
            and user.is_simple
            and user.accessed_type == type
            and slot not in user.operands[:-1]
            for user in slot.users
        )
    )


def _is_plain(value: Value) -> bool:
    """Whether the model gains from knowing this value of a variable, which has no other."""
    return isinstance(value, Argument | ConstantInt) or (isinstance(value, Call) and is_allocation(value))


def _is_live(slot: Alloca, start: Block) -> bool:
    """Whether the value that a variable has at the start of a block may be read."""
    firsts = {
        block: next(i for i in block if i in slot.uses) for block in {user.block for user in slot.users}
    }
    reached = post_order([start], lambda block: [] if block in firsts else block.successors)
    return any(isinstance(firsts.get(block), Load) for block in reached)


def _may_be_set(stores: Iterable[Store], end: Block) -> bool:
    return end in post_order([store.block for store in stores], lambda block: block.successors)


def _value(module: Module, name: str, declared: str, type: Type) -> Crossing:
    if is_pointer(module, declared):
        return _pointer(
            module, Expr(name, declared_type(module, declared) or _OTHER_POINTER), pointee(module, declared)
        )
    spelled = declared_type(module, declared)
    if spelled is None or not holds(spelled, type):
        raise CannotGenerate(f"the C back end does not know the type of {name}")
    return Crossing(Expr(name, spelled), None, (name, spelled))


def _address(module: Module, name: str, declared: str) -> Crossing:
    sizes, element = dimensions(module, declared)
    spelled = declared_type(module, element) if len(sizes) < 2 else None
    is_fixed = spelled and is_const(module, element) and not spelled.endswith("*")
    type = pointer_to("const " * bool(is_fixed) + spelled) if spelled else _OTHER_POINTER
    if not sizes:
        is_number = spelled and not spelled.endswith("*")
        return Crossing(
            Expr(f"&{name}", type, UNARY), None, (name, spelled) if spelled and is_number else None
        )
    return _pointer(module, Expr(name, type), declared, skipped=1)


def _pointer(module: Module, pointer: Expr, target: str, skipped: int = 0) -> Crossing:
    """`target` is the type that `pointer` points to, but for its first `skipped` dimensions."""
    sizes, element = dimensions(module, target)
    spelled, rows = declared_type(module, element), tuple(sizes[skipped:])
    if not spelled or spelled.endswith("*"):
        return Crossing(pointer, None, None)
    array = DeclaredMatrix(spelled, rows, is_const(module, element)) if rows else None
    return Crossing(pointer, array, (pointer.code + "[0]" * (1 + len(rows)), spelled))


def _globals(function: Function) -> Iterator[tuple[str, Crossing]]:
    """Those of the file and of `function` that no other variable of the function may hide."""
    module = function.module
    described = {
        variable.name: _description(module, variable)
        for variable in module.globals.values()
        if isinstance(variable, GlobalVariable)
    }
    own = {name: node for name, node in described.items() if _home(module, node) == subprogram(function)}
    hiding = [*(v.name for v in variables(function).values()), *(text_field(n, "name") for n in own.values())]
    for symbol, node in described.items():
        name = text_field(node, "name") or symbol
        is_visible = symbol in own or _home(module, node).kind != "DISubprogram"
        if is_visible and name.isidentifier() and hiding.count(name) == (symbol in own):
            if "type" in node.fields:
                yield symbol, _address(module, name, node.fields["type"])
            else:
                yield symbol, Crossing(Expr(f"&{name}", _OTHER_POINTER, UNARY), None, None)


def _description(module: Module, variable: GlobalVariable) -> MetadataNode:
    found = re.search(r"!dbg (!\d+)", variable.line)
    return module.node(module.node(found and found[1]).fields.get("var"))


def _home(module: Module, node: MetadataNode) -> MetadataNode:
    """The function or the file that a variable is declared in."""
    scope = module.node(node.fields.get("scope"))
    return _home(module, scope) if scope.kind.startswith("DILexicalBlock") else scope


def is_recomputable(value: Value) -> bool:
    """Whether an instruction that has run gives the same again, wherever its operands are at hand."""
    is_operation = isinstance(value, Instruction) and not isinstance(value, Phi | Alloca)
    return (
        isinstance(value, Instruction) and is_operation and not (may_read(value) or has_side_effects(value))
    )


def recompute_sizes(ends: SpanEnds, calls: list[Call], inside: list[Block]) -> None:
    """Let a span compute the sizes of arrays from its inputs, so that the model sees their relation.

    The IR has been canonicalized. `calls` are those at the span's start, which are followed by a jump.
    """
    seen = {call.arguments[0] for call in calls if call.callee_name in ends.seen}
    inputs = (call for call in calls if call.callee_name in ends.inputs and call.arguments[0] not in seen)
    inputs = (call for call in inputs if ends.inputs[call.callee_name].expression.code.isidentifier())
    renewed: dict[Value, Value] = {
        c.arguments[0]: c for c in inputs if isinstance(c.arguments[0], Instruction | Argument)
    }

    def renew(value: Value) -> Value:
        if value not in renewed and isinstance(value, Instruction) and is_recomputable(value):
            is_stale = any(renew(operand) is not operand for operand in value.operands)
            renewed[value] = (
                Builder.before(calls[0].block.terminator).insert(value.clone(renew)) if is_stale else value
            )
        return renewed.get(value, value)

    for value in values_from_outside(inside):
        for user in (user for user in value.users if user.block in inside):
            user.replace_operand(value, renew(value))
