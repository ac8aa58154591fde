"""Turn a polynomial back into instructions."""

from collections.abc import Callable
from functools import reduce

from polyscop.analysis.scev.atoms import Address, Division, Extremum, Unknown, Wrap, pointer_base
from polyscop.analysis.scev.operations import IntegerOperation, SignChoice
from polyscop.analysis.scev.polynomial import Atom, Polynomial
from polyscop.ir import DIVISIONS, I8, SHIFTS, Builder, IntType, Value, constant


def _own_value(leaf: Atom) -> Value:
    assert isinstance(leaf, Unknown | Address), f"{leaf} needs a value from the caller"
    return leaf.value


def _machine_type(bits: int) -> IntType:
    return IntType(max(32, 1 << (bits - 1).bit_length()))


class Expander:
    """Emits the instructions that compute polynomials.

    They carry no flags and cannot trap, so they may run anywhere that the polynomials' leaves exist.

    `leaf` gives the value of an `Unknown` or an `Iteration` (a signed integer of any width), or
    the pointer of an `Address`.
    """

    def __init__(self, builder: Builder, leaf: Callable[[Atom], Value] = _own_value) -> None:
        self.builder, self.leaf = builder, leaf

    def pointer(self, polynomial: Polynomial) -> Value:
        base = pointer_base(polynomial)
        assert base is not None
        pointer, offset = self.leaf(base), polynomial - base
        if offset.constant == 0:
            return pointer
        index_type = self.builder.module.layout.index_type(pointer.type)
        return self.builder.gep(I8, pointer, self.integer(offset, index_type))

    def integer(self, polynomial: Polynomial, type: IntType) -> Value:
        """Emit the value of `polynomial`, truncated to `type`."""
        build = self.builder
        atoms = {atom: self._atom(atom, type) for atom in polynomial.atoms}
        total: Value | None = None
        for monomial, coefficient in polynomial.terms.items():
            if monomial:
                term = reduce(lambda a, b: build.binary("mul", a, b), (atoms[atom] for atom in monomial))
                term = build.binary("mul", term, coefficient)
                total = term if total is None else build.binary("add", total, term)
        offset = constant(type, polynomial.terms.get((), 0))
        return offset if total is None else build.binary("add", total, offset)

    def _atom(self, atom: Atom, type: IntType) -> Value:
        build = self.builder
        if isinstance(atom, Wrap):
            return build.resize(self.integer(atom.operand, IntType(atom.bits)), type, atom.signed)
        if isinstance(atom, Extremum):
            wide = _machine_type(atom.bits)
            operands = (self.integer(operand, wide) for operand in atom.operands)
            return build.resize(
                reduce(lambda a, b: build.intrinsic(f"s{atom.kind}", wide, a, b), operands), type
            )
        if isinstance(atom, Division):
            return self._division(atom, type)
        if isinstance(atom, IntegerOperation):
            return build.resize(self._operation(atom), type)
        if isinstance(atom, SignChoice):
            test, if_negative, otherwise = atom.operands
            wide = _machine_type(max(max(end, ~end).bit_length() + 1 for end in test.interval))
            is_negative = build.compare("slt", self.integer(test, wide), 0)
            return build.select(is_negative, self.integer(if_negative, type), self.integer(otherwise, type))
        value = self.leaf(atom)
        if isinstance(atom, Address):
            value = build.cast("ptrtoint", value, build.module.layout.index_type(value.type))
        return build.resize(value, type)

    def _operation(self, atom: IntegerOperation) -> Value:
        """Emit a division, shift or bitwise operation.

        Operands for which it would trap or give poison are replaced by harmless ones.
        """
        build, type = self.builder, IntType(atom.bits)
        left, right = (self.integer(operand, type) for operand in atom.operands)
        if atom.opcode in SHIFTS:
            right = build.intrinsic("umin", type, right, constant(type, atom.bits - 1))
        elif atom.opcode in DIVISIONS:
            left, right = build.freeze(left), build.freeze(right)
            traps = build.compare("eq", right, 0)
            if atom.opcode[0] == "s":
                extremes = build.compare("eq", left, atom.interval[0]), build.compare("eq", right, -1)
                traps = build.binary("or", traps, build.binary("and", *extremes))
            right = build.select(traps, constant(type, 1), right)
        return build.binary(atom.opcode, left, right)

    def _division(self, atom: Division, type: IntType) -> Value:
        build, divisor = self.builder, atom.divisor
        is_unsigned = atom.operand.interval[0] >= 0
        wide = _machine_type(max(atom.bits, divisor.bit_length() + 1) - is_unsigned)
        value = self.integer(atom.operand, wide)
        is_remainder = atom.kind in ("mod", "rem")
        if is_unsigned or atom.kind in ("div", "rem"):
            opcode = "su"[is_unsigned] + ("rem" if is_remainder else "div")
            return build.resize(build.binary(opcode, value, divisor), type, signed=not is_unsigned)
        if divisor.bit_count() == 1:
            quotient = build.binary("ashr", value, divisor.bit_length() - 1)
        else:  # For a negative x, floor(x / d) is ~(~x / d).
            sign = build.binary("ashr", value, wide.bits - 1)
            quotient = build.binary(
                "xor", build.binary("udiv", build.binary("xor", value, sign), divisor), sign
            )
        if is_remainder:
            return build.resize(build.binary("sub", value, build.binary("mul", quotient, divisor)), type)
        return build.resize(quotient, type)
