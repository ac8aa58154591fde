"""A SCoP with a legal order for its instances."""

from dataclasses import dataclass

import islpy as isl

from polyscop.schedule.legality import check
from polyscop.scop.model import Scop


@dataclass(frozen=True, eq=False, init=False)
class Schedule:
    scop: Scop
    tree: isl.Schedule

    def __init__(self, scop: Scop, tree: isl.Schedule | None = None, *, reassociate: bool = False) -> None:
        if tree is not None:
            check(scop, tree)
        vars(self).update(scop=scop, tree=scop.schedule if tree is None else tree)
