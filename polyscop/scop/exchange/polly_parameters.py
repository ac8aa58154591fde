"""The order that Polly gives to a SCoP's parameters. It binds those of an imported file by position.

    for (i = lo; i < hi; i++) a[i + k] = 0;         [lo, hi, k]

Polly numbers a parameter when it first meets it: in the branch conditions, block by block and left
operand first, and then in each access, its array's sizes before its subscripts. Within one sum it follows
the order of the terms in LLVM's scalar evolution. That order cannot be foreseen for a sum that LLVM may
or may not split when it widens it, such as a subscript in `int`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from fractions import Fraction

import islpy as isl

from polyscop.analysis.scev import Address, Atom, Iteration, Polynomial, Unknown
from polyscop.analysis.scev.atoms import as_integer
from polyscop.ir import Argument, Branch, Switch
from polyscop.scop.detect.conditions import comparisons, edge_conditions
from polyscop.scop.model import Array, MemoryAccess, Model
from polyscop.scop.source_names import loop_variable

_ADDRESS_BITS = 64
_COUNTER, _PRODUCT, _OPERATION, _VARIABLE = range(4)  # The kinds of term, in their order.


def parameters_in_polly_order(scop: Model, flat: Collection[Array]) -> tuple[list[str], bool]:
    """The names of all parameters, and whether their order is certain.

    `flat` has the arrays whose fixed shape Polly does not see.
    """
    sums = [(side, max(map(_bits, side.leaves), default=0)) for side in _tested(scop)]
    accesses = (access for statement in scop.statements for access in statement.accesses)
    sums += [found for access in accesses for found in _indexed(scop, access, access.array in flat)]
    names: list[str] = []
    is_certain = True
    for total, width in sums:
        new = [name for name in dict.fromkeys(_parameters_of(scop, total)) if name not in names]
        is_certain &= len(new) < 2 or all(_is_plain(atom, width) for atom in total.atoms)
        names += new
    rest = [parameter.name for parameter in scop.parameters if parameter.name not in names]
    return names + rest, is_certain and (not rest or len(scop.parameters) == 1)


def _is_plain(atom: Atom, width: int) -> bool:
    """Whether `atom` is a counter or an argument that enters a sum of `width` bits without a cast."""
    is_argument = isinstance(atom, Unknown | Address) and isinstance(atom.value, Argument)
    return (is_argument or isinstance(atom, Iteration)) and _bits(atom) == width


def _tested(scop: Model) -> Iterator[Polynomial]:
    """The operands of the comparisons that shape the domains."""
    hidden = {block for statement in scop.statements if statement.exit for block in statement.blocks}
    for block in scop.blocks:
        if block not in hidden and isinstance(block.terminator, Branch | Switch):
            for condition in edge_conditions(scop.values, block).values():
                for test in comparisons(condition):
                    yield from map(as_integer, test.written or (test.left, test.right))


def _indexed(scop: Model, access: MemoryAccess, is_flat: bool) -> Iterator[tuple[Polynomial, int]]:
    """The parameters' share of each size and subscript, with its width; that is 0 if it is no plain sum.

    A flat address starts with its smallest stride.
    """
    sizes = [size for size in access.array.shape if size is not None]
    element = access.relation.lexmin_pw_multi_aff() if access.exact else None
    subscripts = [element.get_at(k) for k in range(len(access.array.shape))] if element else []
    for part in (*sizes, *(subscripts[::-1] if is_flat else subscripts)):
        pieces, total = [piece for _, piece in part.get_pieces()], Polynomial()
        is_sum = len(pieces) == 1 and not pieces[0].dim(isl.dim_type.div)
        for parameter in scop.parameters:
            position = part.get_space().find_dim_by_name(isl.dim_type.param, parameter.name)
            if position >= 0 and part.involves_dims(isl.dim_type.param, position, 1):
                factor = pieces[0].get_coefficient_val(isl.dim_type.param, position) if is_sum else 1
                total += parameter.value * Fraction(str(factor)).numerator
        yield total, _ADDRESS_BITS if is_sum else 0


def _parameters_of(scop: Model, polynomial: Polynomial) -> Iterator[str]:
    names = {parameter.value: parameter.name for parameter in scop.parameters}
    for term in sorted(polynomial.terms, key=lambda term: _rank(term, polynomial.terms[term])):
        if (whole := Polynomial([(term, 1)])) in names:
            yield names[whole]
        elif len(term) > 1:
            yield from (name for atom in term for name in _parameters_of(scop, Polynomial.of(atom)))
        elif term:
            yield from (name for operand in term[0].operands for name in _parameters_of(scop, operand))


def _rank(term: tuple[Atom, ...], coefficient: int) -> tuple[int, ...]:
    """Where a term stands in a sum. Products go by their factors, and constants compare as unsigned."""
    if not term:
        return ()
    if isinstance(term[0], Iteration):
        return _COUNTER, -term[0].loop.depth
    if coefficient != 1 or len(term) > 1:
        return _PRODUCT, len(term) + (coefficient != 1), coefficient % (1 << _ADDRESS_BITS)
    return (_OPERATION if term[0].operands else _VARIABLE,)


def _bits(leaf: Atom) -> int:
    """The width of the variable that `leaf` stands for."""
    if isinstance(leaf, Iteration):
        variable = loop_variable(leaf.loop)
        return getattr(variable and variable.type, "bits", _ADDRESS_BITS)
    return (leaf.interval[1] - leaf.interval[0]).bit_length()
