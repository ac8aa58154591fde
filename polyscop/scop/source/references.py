"""Match a statement's loads and stores with the references in its text."""

from __future__ import annotations

import re
from collections.abc import Sequence

import islpy as isl

from polyscop.ir import Instruction, MemoryInstruction
from polyscop.scop.kinds import Origin
from polyscop.scop.model import Array, MemoryAccess
from polyscop.scop.source.arrays import parts_of_element
from polyscop.scop.source.spots import SourceMap, Spot
from polyscop.scop.source.syntax import Mention


def reference_texts(
    source: SourceMap, spots: Sequence[Spot], accesses: Sequence[MemoryAccess]
) -> dict[MemoryAccess, str]:
    """The text of each access that can be told: by its column, or else by its array's name."""
    if not spots:
        return {}
    matcher = _ReferenceMatcher(source, spots)
    texts = {a: text for a in accesses if (text := matcher.by_column(a) or matcher.by_address(a))}
    texts = {
        a: text
        for a, text in texts.items()
        if all(
            _same(a, b)
            for b in texts
            if texts[b] == text and a.exact and b.exact and matcher.is_ambiguous(a, b)
        )
    }
    for array, is_write in dict.fromkeys((a.array, a.is_write) for a in accesses if a not in texts):
        own = [access for access in accesses if access.array is array and access.is_write == is_write]
        texts = matcher.by_name(own) | texts
    return texts


def _root(array: Array) -> str:
    return re.sub(r"^\W*(\w*).*", r"\1", array.source_name)


def _same(first: MemoryAccess, second: MemoryAccess) -> bool:
    """Whether two accesses are to one element of the source, if only to the two parts of a complex number."""
    if first.array is not second.array or not (first.exact and second.exact):
        return False
    assert isinstance(first.value, Instruction)
    rank, parts = len(first.array.shape), parts_of_element(first.value.function, first.array)
    outer = "".join(f"e{k}, " for k in range(rank - 1))
    whole = isl.Map(f"{{ {first.array.name}[{outer}e] -> [{outer}floor(e/{parts})] }}")
    return bool(first.relation.apply_range(whole).is_equal(second.relation.apply_range(whole)))


class _ReferenceMatcher:
    def __init__(self, source: SourceMap, spots: Sequence[Spot]) -> None:
        self.source, self.frame, self.file = source, spots[0].frame, spots[0].file
        mentions = (mention for spot in spots if spot.frame == self.frame for mention in spot.mentions)
        self.mentions = sorted(mentions, key=lambda mention: mention.end)  # As they are evaluated.
        self.arrays = {_root(array) for array in source.scop.arrays if array.origin is Origin.EXPLICIT}

    def _text(self, mention: Mention) -> str:
        return self.file.excerpt(mention.start, mention.end)

    def is_ambiguous(self, first: MemoryAccess, second: MemoryAccess) -> bool:
        """Whether two accesses have one place, as all those of a macro or of an array expression may."""
        return self._offsets(first)[-1:] == self._offsets(second)[-1:]

    def _offsets(self, access: MemoryAccess) -> list[int]:
        """Those of the access and of its address, unless it is inside a call."""
        instruction = access.value
        if not isinstance(instruction, MemoryInstruction):
            return []
        if [frame for frame, _ in self.source.positions(instruction.metadata.get("dbg"))][-1:] != [
            self.frame
        ]:
            return []
        found = (
            self.source.position(i) for i in (instruction, instruction.pointer) if isinstance(i, Instruction)
        )
        return [position[1] for position in found if position and position[0] == self.frame]

    def _is_at(self, mention: Mention, offset: int) -> bool:
        """Whether `offset` is in the mention, or at the operator that assigns to it."""
        is_operator = (
            mention.writes and offset >= mention.end and not self.file.text[mention.end : offset].strip()
        )
        return mention.start <= offset < mention.end or is_operator

    def by_column(self, access: MemoryAccess) -> str:
        name = _root(access.array)
        fitting = [m for m in self.mentions if m.name == name or not (m.is_bare or m.name in self.arrays)]
        offsets = [] if self.file.language == "fortran" else self._offsets(access)
        around = [m for offset in offsets for m in fitting if self._is_at(m, offset)]
        agreeing = [m for m in around if (m.writes if access.is_write else m.reads)]
        in_macro = [m for m in around if self.file.language == "c" and access.is_write]
        for mention in sorted([*agreeing, *in_macro], key=lambda mention: mention.is_call):
            inner = (m for m in self.mentions if mention.start < m.start < mention.end and m.name == name)
            if not mention.is_call or all(m.is_bare for m in inner):
                return self._text(mention)
        return ""

    def by_address(self, access: MemoryAccess) -> str:
        """For an access in a helper, through an argument such as `&a[i]`."""
        pointer = access.value.pointer if isinstance(access.value, MemoryInstruction) else None
        places = (
            self.source.positions(pointer.metadata.get("dbg")) if isinstance(pointer, Instruction) else ()
        )
        if self.file.language != "c" or not places or places[-1][0] != self.frame:
            return ""
        taken = (
            mention
            for mention in self.mentions
            if mention.name == _root(access.array) and mention.start <= (places[-1][1] or 0) < mention.end
            if self.file.text[: mention.start].rstrip().endswith("&")
        )
        return next(map(self._text, taken), "")

    def by_name(self, accesses: list[MemoryAccess]) -> dict[MemoryAccess, str]:
        """For all reads, or all writes, of one array. Outside C, no macro changes their order."""
        name, is_write = _root(accesses[0].array), accesses[0].is_write
        named = [m for m in self.mentions if m.name == name and (m.writes if is_write else m.reads)]
        if self.file.language == "c":  # A bare pointer is only being handed to a function.
            named = [mention for mention in named if not mention.is_bare]
        texts = {self._text(mention).replace(" ", "").lower(): self._text(mention) for mention in named}
        firsts = {a: next((b for b in accesses if _same(a, b)), a) for a in accesses}
        distinct = list(dict.fromkeys(firsts.values()))
        is_complex = parts_of_element(self.source.scop.function, accesses[0].array) > 1
        if len(texts) == 1 and (is_complex or not any(access.exact for access in accesses)):
            return dict.fromkeys(accesses, *texts.values())
        if len(texts) != len(distinct) or (len(texts) > 1 and self.file.language == "c"):
            return {}
        return {access: list(texts.values())[distinct.index(first)] for access, first in firsts.items()}
