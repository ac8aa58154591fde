"""Refuse arrays that overlap where the code was compiled on the ground that they cannot.

C lets a compiler assume that a `float` and an `int` never share memory. NumPy's views make that easy to
break, and the result would then depend on how the code was optimized.
"""

import ctypes
from itertools import combinations, product
from numbers import Number
from typing import Any

import numpy as np

from polyscop.analysis.alias_metadata import types_may_alias
from polyscop.ir import Function, PointerType
from polyscop.runtime.pointer_uses import PointerUses, pointer_uses
from polyscop.support.entry import entry_point


@entry_point
def pairs_apart_by_type(function: Function) -> list[tuple[int, int]]:
    """The positions of each two pointers that are accessed with incompatible types, one being written."""
    module = function.module
    uses = {k: pointer_uses(a) for k, a in enumerate(function.arguments) if isinstance(a.type, PointerType)}

    def may_be_one_object(first: str | None, second: str | None) -> bool:
        is_same_struct = module.node(first).elements[:1] == module.node(second).elements[:1]
        return is_same_struct or types_may_alias(module, first, second)

    def are_apart(one: PointerUses, other: PointerUses) -> bool:
        pairs = list(product(one.type_tags, other.type_tags))
        is_written = one.is_written or other.is_written
        return is_written and bool(pairs) and not any(may_be_one_object(*pair) for pair in pairs)

    return [(i, j) for i, j in combinations(uses, 2) if are_apart(uses[i], uses[j])]


def overlap(one: Any, other: Any) -> bool:
    """Whether two contiguous arguments share a byte. Nothing is known of a bare address."""
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        if any(
            value is None or isinstance(value, ctypes.c_void_p | Number | np.generic)
            for value in (one, other)
        ):
            return False
        one, other = np.asarray(memoryview(one)), np.asarray(memoryview(other))
    return np.may_share_memory(one, other)
