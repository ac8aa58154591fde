"""Find the model that a stored schedule was written for, when it does not fit the SCoP that it is given.

    for (i...) for (j...) a[i][j] += 1;     with `double **a`

As one SCoP this has a statement `S[i, j]`. Its plain model, which knows nothing of tables, is the inner loop
alone, with `S[j]`. Both are right, so a schedule for either can be checked and compiled. Stored schedules
stay valid as the model learns more only if `find_scops(..., plain=True)` switches off what it has learnt.
"""

import re
from collections.abc import Collection, Iterable
from functools import cache

from polyscop.ir import Block
from polyscop.scop import Scop, find_scops

_STATEMENT = re.compile(r"\bStmt\w+")
_INLINED = re.compile(r"\.i\d*(?:\.|$)")  # LLVM's inliner adds this to the name of each block.


def names_in(text: str) -> set[str]:
    """The names of statements in an isl text."""
    return set(_STATEMENT.findall(text))


def other_models(scop: Scop, names: Collection[str]) -> list[Scop]:
    """The models that a schedule with these statements may be for, if it was offered for `scop`.

    They are plain models that share code with `scop`, or that have its position among the function's SCoPs.
    Only those count that have as many of the names as any model of the function has.
    """
    is_split = len({statement.blocks[0] for statement in scop.statements}) < len(scop.statements)
    search = cache(lambda granularity: find_scops(scop.function, granularity).scops)
    found: dict[Scop, bool] = {}  # With whether it can stand for `scop`.
    for granularity in [None] if is_split else [None, "bb"]:
        plain = find_scops(scop.function, granularity, plain=True).scops
        lists = [plain]
        if skipped := _unnamed_callees(plain, names):
            lists.append(find_scops(scop.function, granularity, plain=True, skipped=skipped).scops)
        for position, model in (pair for models in lists for pair in enumerate(models)):
            found[model] = not set(model.blocks).isdisjoint(scop.blocks) or (
                _shared(model, names) > 0
                and any(other.entry is scop.entry for other in search(granularity)[position : position + 1])
            )
    found[scop] = True
    most = max(_shared(model, names) for model in found)
    return [model for model, is_near in found.items() if is_near and _shared(model, names) == most]


def renumbered(text: str, scop: Scop) -> str:
    """`text` with the statements of `scop` in place of those whose names differ only in their numbers.

    The numbers count a function's values, so they vary with the compiler's headers. Their order does not.
    """
    ours, theirs = _by_stem(statement.name for statement in scop.statements), _by_stem(names_in(text))
    renaming = {
        old: new
        for stem, names in theirs.items()
        if len(names) == len(ours.get(stem, ()))
        for old, new in zip(names, ours[stem], strict=True)
    }

    def renamed(
        found: re.Match[str],
    ) -> str:  # A statement that a rewrite made begins with its origin's name.
        old = max((old for old in renaming if f"{found[0]}_".startswith(f"{old}_")), key=len, default="")
        return renaming.get(old, "") + found[0].removeprefix(old)

    return _STATEMENT.sub(renamed, text)


def _shared(scop: Scop, names: Collection[str]) -> int:
    return sum(statement.name in names for statement in scop.statements)


def _unnamed_callees(scops: Iterable[Scop], names: Collection[str]) -> set[Block]:
    """The blocks of the nests that were inlined into `scops`, and that hold none of the named statements."""
    statements = [statement for scop in scops for statement in scop.statements if statement.loops]
    nests = {s.loops[0] for s in statements} - {s.loops[0] for s in statements if s.name in names}
    return {block for nest in nests if _INLINED.search(nest.header.name or "") for block in nest.blocks}


def _by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    """Group the names that differ only in their numbers, in the order of those."""
    groups: dict[str, list[str]] = {}
    for name in sorted(
        names, key=lambda name: [(len(digits), digits) for digits in re.findall(r"\d+", name)]
    ):
        groups.setdefault(re.sub(r"\d+", "", name), []).append(name)
    return groups
