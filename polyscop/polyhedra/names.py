"""Names that isl can print and read back, each different from all others in its SCoP."""

import re
import unicodedata

_KEYWORDS = frozenset(
    "and or not implies min max mod floor ceil floord ceild exists true false infty infinity nan rat".split()
)
_DIMENSION = re.compile(r"[ioec]\d+")  # What isl calls counters, subscripts, existentials and AST loops.


class IslNames:
    def __init__(self, are_tuples: bool = False) -> None:
        """The names of tuples and of their dimensions, unlike parameters, may look like isl's own."""
        self._taken: set[str] = set()
        self._are_tuples = are_tuples

    def fresh(self, wanted: str) -> str:
        """`wanted` in ASCII letters, digits and underscores, with a number after it if it is taken."""
        letters = (c for c in unicodedata.normalize("NFKD", wanted) if not unicodedata.combining(c))
        stem = re.sub(r"\W", "_", "".join(map(_spelled, letters)).replace("->", "_"), flags=re.ASCII)
        if not stem or stem[0].isdigit():
            stem = f"_{stem}"
        if stem.lower() in _KEYWORDS or (_DIMENSION.fullmatch(stem) and not self._are_tuples):
            stem += "_"
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name


def _spelled(letter: str) -> str:
    if letter.isascii():
        return letter
    words = unicodedata.name(letter, "").lower().split()
    return words[-1] if words[:1] == ["greek"] else f"u{ord(letter):04x}"
