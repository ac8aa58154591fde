"""Divide one polynomial by another."""

from polyscop.analysis.scev.polynomial import Monomial, Polynomial


def term_order(term: Monomial) -> tuple[int, Monomial]:
    return len(term), term[::-1]


def leading_term(polynomial: Polynomial) -> tuple[Monomial, int]:
    return max(polynomial.terms.items(), key=lambda item: term_order(item[0]))


def divided(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Quotient and remainder. Each coefficient of the remainder is as near to zero as it can be."""
    lead, scale = leading_term(divisor)
    if scale < 0:
        opposite, rest_of_it = divided(dividend, -divisor)
        return -opposite, rest_of_it
    if not all(any(atom in term for term in dividend.terms) for atom in lead):
        return Polynomial(), dividend
    quotient, remainder, left = [], [], dict(dividend.terms)
    while left:
        term = max(left, key=term_order)
        coefficient = left[term]
        rest = list(term)
        for atom in lead:
            if atom in rest:
                rest.remove(atom)
        times = (2 * abs(coefficient) + scale - 1) // (2 * scale) * (1 if coefficient > 0 else -1)
        if coefficient and times and len(rest) + len(lead) == len(term):
            quotient.append((tuple(rest), times))
            for factors, factor in divisor.terms.items():
                product = tuple(sorted((*rest, *factors)))
                left[product] = left.get(product, 0) - times * factor
        remainder.append((term, left.pop(term)))
    return Polynomial(quotient), Polynomial(remainder)


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """The quotient, if there is no remainder."""
    quotient, remainder = divided(dividend, divisor)
    return None if remainder.terms else quotient
