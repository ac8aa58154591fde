"""Directives to the code generator, carried by the mark nodes of a schedule tree.

    mark "pack MemRef_B"            copy what the loops below read of B, in the order that they read it
      mark "vectorize 4 3"          for (j = 0; j < n; j += 12)
        band j                        for (i = 0; i < m; i += 4)
          mark "jam 4"                  load a 4 x 12 tile of C into twelve vector registers
            band i                      for (k = 0; k < p; k++)
              band k                      twelve multiply-adds
                C[i,j] += ...           store the tile

A directive for a loop applies to the first member of the band below its mark; marks may be stacked.
In a tree that is given by hand they are requests: one that could change a result is left out of the code,
with a remark. Elements that a loop keeps updating stay in registers
without any directive.
"""

import re
from dataclasses import astuple, dataclass, fields
from typing import ClassVar, get_args

import islpy as isl

SIZE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


@dataclass(frozen=True, slots=True)
class Jam:
    """Run strips of `copies` iterations together: every statement below is repeated for each of them.

    The loop is strip-mined at multiples of `copies`, and the loop within the strip sinks below all
    others. So no dependence within a strip may point backwards in the loops and sequences below.
    """

    copies: int
    lanes: ClassVar[int] = 1

    @property
    def width(self) -> int:
        return self.copies


@dataclass(frozen=True, slots=True)
class Vectorize:
    """Like `Jam`, with strips of `copies` vectors of `lanes` iterations. One loop of a nest can have it.

    The loop need not be innermost, nor parallel: a dependence between two lanes only has to point
    strictly forwards in the loops and sequences below.
    """

    lanes: int
    copies: int = 1

    @property
    def width(self) -> int:
        """The iterations in one strip."""
        return self.lanes * self.copies


@dataclass(frozen=True, slots=True)
class Unroll:
    """Repeat the loop's body `copies` times, in the same order."""

    copies: int


@dataclass(frozen=True, slots=True)
class Parallel:
    """Share the iterations among threads, if there are several. The loop must carry no dependence."""


@dataclass(frozen=True, slots=True)
class Pack:
    """Before the subtree runs, copy what it reads of an array into a buffer, in the order of its loops.

    Each read gets a buffer with one dimension for every loop below the mark that its subscripts use,
    and the lanes or copies of a strip last. `access` picks one read, as an index into the accesses of
    `statement`; by default all are packed. Reads of elements that the subtree writes stay as they are.
    """

    array: str
    statement: str = ""
    access: int = -1


@dataclass(frozen=True, slots=True)
class Tiles:
    """Run the loop over tiles of `size` iterations, which is the name of a number given at run time.

    The loops below order the instances within a tile, so they must keep every dependence that reaches this
    loop, whatever its distance. One iteration advances the loop's time by `scale`.
    """

    size: str
    scale: int = 1

    @property
    def parameter(self) -> str:
        """The name of the size in isl objects and in the loop IR."""
        return f"{self.size}__size"


Directive = Jam | Vectorize | Unroll | Parallel | Pack | Tiles
_KINDS: dict[str, type] = {kind.__name__.lower(): kind for kind in get_args(Directive)}


def mark_name(directive: Directive) -> str:
    words = astuple(directive)
    if isinstance(directive, Pack) and not directive.statement:
        words = words[:1]
    return " ".join([type(directive).__name__.lower(), *map(str, words)])


def parse_mark(name: str) -> Directive | None:
    """The directive that a mark's name spells, or None for any other mark."""
    kind, *words = name.split(" ")
    try:
        types = (int if field.type is int else str for field in fields(_KINDS[kind]))
        values = [convert(word) for convert, word in zip(types, words, strict=False)]
        if kind == "tiles" and not (SIZE_NAME.fullmatch(words[0]) and int(words[1]) > 0):
            return None
        return _KINDS[kind](*values) if len(values) == len(words) else None
    except (LookupError, TypeError, ValueError):
        return None


def directive_at(node: isl.ScheduleNode) -> Directive | None:
    is_mark = node.get_type() == isl.schedule_node_type.mark
    return parse_mark(node.mark_get_id().get_name()) if is_mark else None


def insert_mark(node: isl.ScheduleNode, directive: Directive, member: int = 0) -> isl.ScheduleNode:
    """Put a directive above `node`, or above that member of a band, which is split there.

    Returns the node below the new mark.
    """
    if member:
        node = node.band_split(member).child(0)
    return node.insert_mark(isl.Id(mark_name(directive))).child(0)
