"""What a statement computes, apart from addresses, and what that costs on a typical out-of-order core."""

from dataclasses import dataclass

from polyscop.ir import DIVISIONS, I64, Call, Constant, FloatType, Instruction, Load, Phi, Store, Value
from polyscop.ir.effects import is_square_root
from polyscop.passes.complex_parts import product_part
from polyscop.passes.widening import has_vector_form
from polyscop.scop.model import MemoryAccess, Origin, Statement


@dataclass(frozen=True, slots=True)
class Price:
    """The throughput and latency of one kind of operation."""

    cycles: float  # Between the starts of two independent operations.
    latency: float  # Until a dependent one can start.


_FREE = Price(0.0, 0.0)
_INTEGER = Price(0.25, 1.0)
_TEST = Price(0.25, 0.0)  # For a branch that is all but never taken.
_PRODUCT = Price(1.0, 3.0)
_FLOAT = Price(0.5, 4.5)
_SUM = Price(0.5, 3.0)
_DIVISION = Price(5.0, 14.0)
_ROOT = Price(8.0, 20.0)
_CALL = Price(25.0, 40.0)


@dataclass(frozen=True, slots=True)
class CostedOperation:
    """One instruction of a statement, as the cost model sees it."""

    timing: Price
    has_vector_form: bool
    delays: dict[MemoryAccess, float]  # The reads that it depends on, and how long after each it is done.
    is_long_product: bool  # Of 64-bit integers, which most vector units put together from 32-bit ones.


def operations_of(statement: Statement) -> list[CostedOperation]:
    """The operations that the statement's stored values and branches need, in order."""
    reads = {access.value: access for access in statement.accesses if not access.is_write}
    needed = _needed(statement)
    delays: dict[Value, dict[MemoryAccess, float]] = {value: {read: 0.0} for value, read in reads.items()}
    operations = []
    for instruction in statement.instructions:
        if instruction not in needed or instruction in reads:
            continue
        timing = _timing(instruction)
        merged = delays[instruction] = {}
        for operand in instruction.operands:
            for read, delay in delays.get(operand, {}).items():
                merged[read] = max(merged.get(read, 0.0), delay + timing.latency)
        is_long_product = instruction.opcode == "mul" and instruction.type == I64
        operations.append(CostedOperation(timing, _widens(instruction), merged, is_long_product))
    return operations


def _needed(statement: Statement) -> set[Value]:
    own = set(statement.instructions)
    pending: list[Value] = [i for i in statement.instructions if i.is_terminator]
    for access in statement.accesses:
        if access.is_write and isinstance(access.value, Store) and access.origin is Origin.EXPLICIT:
            pending.append(access.value.operands[0])
        elif access.is_write:
            pending += access.stored_values
    needed: set[Value] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, Instruction) and value in own and value not in needed:
            needed.add(value)
            pending += () if isinstance(value, Load) else value.operands
    return needed


def _widens(instruction: Instruction) -> bool:
    if instruction.opcode in DIVISIONS:
        return not isinstance(instruction.operands[1], Instruction)
    is_special = is_square_root(instruction) or product_part(instruction) is not None
    is_control = isinstance(instruction, Phi | Load) or instruction.is_terminator
    return is_special or is_control or has_vector_form(instruction)


def _timing(instruction: Instruction) -> Price:
    if isinstance(instruction, Load) or instruction.opcode in ("fneg", "bitcast", "freeze"):
        return _FREE  # An invariant load is done once; a negation is folded into its user.
    if product_part(instruction) is not None:
        return _TEST
    if isinstance(instruction, Call) and not has_vector_form(instruction):
        return _ROOT if instruction.callee_name in ("sqrt", "sqrtf") else _CALL
    if isinstance(instruction, Call) and instruction.callee_name.startswith("llvm.sqrt"):
        return _ROOT
    if instruction.opcode in DIVISIONS and isinstance(instruction.operands[1], Constant):
        return _PRODUCT
    if instruction.opcode in ("fadd", "fsub"):
        return _SUM
    if instruction.opcode in ("fdiv", "frem", *DIVISIONS):
        return _DIVISION
    if instruction.opcode in ("select", "phi"):
        return _INTEGER  # With its comparison it often becomes one minimum or maximum.
    if instruction.opcode == "mul":
        return _PRODUCT
    return _FLOAT if isinstance(instruction.type, FloatType) else _INTEGER
