"""Passes on the IR of one function."""

from polyscop.passes.exits import vectorize_exits
from polyscop.passes.flags import gather_flags
from polyscop.passes.phi_folding import fold_phis
from polyscop.passes.reassociation import nary_reassociate
from polyscop.passes.selects import form_selects
from polyscop.passes.value_numbering import CongruenceClass, congruence_classes, gvn

__all__ = [
    "CongruenceClass",
    "congruence_classes",
    "fold_phis",
    "form_selects",
    "gather_flags",
    "gvn",
    "nary_reassociate",
    "vectorize_exits",
]
