"""The variables of scalar evolution's polynomials, and the functions that build them simplified."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev.polynomial import Atom, Interval, Polynomial
from polyscop.ir import PointerType, Value


def type_range(bits: int, signed: bool) -> Interval:
    low = -(1 << (bits - 1)) if signed else 0
    return low, low + (1 << bits) - 1


def fits(polynomial: Polynomial, interval: Interval) -> bool:
    return interval[0] <= polynomial.interval[0] and polynomial.interval[1] <= interval[1]


class Unknown(Atom):
    """An IR value that we do not look into: an integer, read as signed, or a base pointer."""

    def __init__(self, value: Value, number: int, bits: int) -> None:
        self.value, self.key, self.interval = value, f"v{number:07}", type_range(bits, signed=True)

    def __str__(self) -> str:
        return self.value.name or self.key


class Address(Atom):
    """A base pointer as an integer. It is kept apart so that no sum turns into a pointer by accident."""

    def __init__(self, base: Unknown) -> None:
        self.value, self.key, self.interval = base.value, f"a{base.key}", base.interval

    def __str__(self) -> str:
        return f"address({self.value.name or self.key})"


class Iteration(Atom):
    """How often a loop has jumped back since it was entered. After the loop, the final count."""

    interval = type_range(63, signed=False)

    def __init__(self, loop: Loop, number: int) -> None:
        self.loop, self.key = loop, f"i{number:07}"

    def __str__(self) -> str:
        return f"#{self.loop.header.name or self.key}"


class Wrap(Atom):
    """The low `bits` bits of the operand, read as signed or unsigned."""

    def __init__(self, operand: Polynomial, bits: int, signed: bool) -> None:
        self.operand, self.operands, self.bits, self.signed = operand, (operand,), bits, signed
        self.key, self.interval = f"w{bits}{'us'[signed]}({operand.key})", type_range(bits, signed)

    def with_operands(self, operands: Sequence[Polynomial]) -> Polynomial:
        return wrap(operands[0], self.bits, self.signed)

    def describe(self, leaf: Callable[[Atom], str]) -> str:
        return f"{'int' if self.signed else 'uint'}{self.bits}({self.operand.describe(leaf)})"


class Extremum(Atom):
    """The "min" or "max" of the operands, each of which fits a signed integer of `bits` bits."""

    def __init__(self, kind: str, operands: Sequence[Polynomial], bits: int) -> None:
        self.kind, self.operands, self.bits = kind, tuple(operands), bits
        self.key = f"{kind}{bits}({','.join(operand.key for operand in operands)})"
        choose = min if kind == "min" else max
        low, high = type_range(bits, signed=True)
        lows, highs = zip(*(operand.interval for operand in operands), strict=True)
        self.interval = max(choose(lows), low), min(choose(highs), high)

    def with_operands(self, operands: Sequence[Polynomial]) -> Polynomial:
        return extremum(self.kind, operands, self.bits)

    def describe(self, leaf: Callable[[Atom], str]) -> str:
        return f"{self.kind}({', '.join(operand.describe(leaf) for operand in self.operands)})"


class Division(Atom):
    """A quotient or remainder by a constant above 1. The operand fits a signed integer of `bits` bits.

    "floordiv" and "mod" round down, as Python does; "div" and "rem" round towards zero, as C does.
    """

    def __init__(self, kind: str, operand: Polynomial, divisor: int, bits: int) -> None:
        self.kind, self.operand, self.operands, self.divisor = kind, operand, (operand,), divisor
        self.bits, self.key = bits, f"{kind}{bits}({operand.key},{divisor})"
        low, high = type_range(bits, signed=True)
        low, high = max(low, operand.interval[0]), min(high, operand.interval[1])
        if kind in ("mod", "rem"):
            self.interval = 0 if kind == "mod" else 1 - divisor, divisor - 1
        else:
            self.interval = _divided(kind, low, divisor), _divided(kind, high, divisor)

    def with_operands(self, operands: Sequence[Polynomial]) -> Polynomial:
        return divide(self.kind, operands[0], self.divisor, self.bits)

    def describe(self, leaf: Callable[[Atom], str]) -> str:
        return f"{self.kind}({self.operand.describe(leaf)}, {self.divisor})"


def modular(polynomial: Polynomial, bits: int) -> Polynomial:
    """The canonical polynomial with the same low `bits` bits: no wraps that wide, small coefficients."""

    def is_redundant(atom: Atom) -> bool:
        return isinstance(atom, Wrap) and atom.bits >= bits

    while any(map(is_redundant, polynomial.atoms)):
        polynomial = polynomial.map_atoms(lambda atom: atom.operands[0] if is_redundant(atom) else atom)
    half = 1 << (bits - 1)
    if all(-half <= coefficient < half for coefficient in polynomial.terms.values()):
        return polynomial
    return Polynomial((m, (c + half) % (2 * half) - half) for m, c in polynomial.terms.items())


def wrap(polynomial: Polynomial, bits: int, signed: bool) -> Polynomial:
    """What an integer of `bits` bits holds after `polynomial` is stored into it."""
    interval = type_range(bits, signed)
    reduced = modular(polynomial, bits)
    if reduced.constant is not None:
        return Polynomial.of((reduced.constant - interval[0]) % (1 << bits) + interval[0])
    for candidate in (reduced, polynomial):
        if fits(candidate, interval):
            return candidate
    return Polynomial.of(Wrap(reduced, bits, signed))


def _width(operands: Iterable[Polynomial], known: int | None) -> int:
    """The bits of a signed integer that holds each operand; `known` is a width that does."""
    needed = max(max(end, ~end).bit_length() + 1 for operand in operands for end in operand.interval)
    return min(needed, known or needed)


def extremum(kind: str, operands: Iterable[Polynomial], bits: int | None = None) -> Polynomial:
    """The minimum or maximum of `operands`, for the `kind` "min" or "max".

    `bits`, if given, is a signed width that is known to hold every operand.
    """
    flat: set[Polynomial] = set()
    for operand in operands:
        inner = operand.atom
        if isinstance(inner, Extremum) and inner.kind == kind:
            flat.update(inner.operands)
            bits = bits and max(bits, inner.bits)
        else:
            flat.add(operand)
    kept = sorted(flat)
    for operand in list(kept):
        gaps = ((operand - other if kind == "min" else other - operand) for other in kept if other != operand)
        if any(gap.interval[0] >= 0 for gap in gaps):
            kept.remove(operand)
    return kept[0] if len(kept) == 1 else Polynomial.of(Extremum(kind, kept, _width(kept, bits)))


def _divided(kind: str, value: int, divisor: int) -> int:
    quotient = -(-value // divisor) if value < 0 and kind in ("div", "rem") else value // divisor
    return value - quotient * divisor if kind in ("mod", "rem") else quotient


def divide(kind: str, operand: Polynomial, divisor: int, bits: int | None = None) -> Polynomial:
    """The quotient or remainder of `operand` by a positive `divisor`. See `Division` for the kinds."""
    is_remainder = kind in ("mod", "rem")
    if operand.constant is not None:
        return Polynomial.of(_divided(kind, operand.constant, divisor))
    if operand.common_factor % divisor == 0:
        return Polynomial(() if is_remainder else ((m, c // divisor) for m, c in operand.terms.items()))
    if operand.interval[0] >= 0:
        kind = "mod" if is_remainder else "floordiv"
    return Polynomial.of(Division(kind, operand, divisor, _width([operand], bits)))


def pointer_base(polynomial: Polynomial) -> Unknown | None:
    """The base pointer, if this is the evolution of a pointer. The rest is an offset in bytes."""
    bases = (a for a in polynomial.atoms if isinstance(a, Unknown) and isinstance(a.value.type, PointerType))
    return next(bases, None)


def as_integer(polynomial: Polynomial) -> Polynomial:
    """A pointer's evolution with its base as an `Address`; an integer's as it is."""
    base = pointer_base(polynomial)
    return polynomial if base is None else polynomial - base + Address(base)
