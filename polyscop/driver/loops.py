"""Tell from clang's IR, before any pass has run, whether a file has a loop worth loading polyscop for.

This asks what `native.triage` asks, of other IR. Nothing has been inlined yet, so a loop counts
together with the functions that it calls. The loops of the C++ library's containers and algorithms do not
count, but for its searches: nearly every C++ file has some, and they gain nothing.
"""

import re
from collections.abc import Iterable, Iterator

from polyscop.support.flow_graph import (
    CALL,
    CALLEE,
    ELEMENT,
    FEW_EFFECTS,
    MATHEMATICS,
    NAME,
    blocks_of,
    loops_of,
)

_FUNCTION = re.compile(rf"^(?:define|declare) [^@\n]*@({NAME})\((.*)\n", re.M)
_GROUP = re.compile(r"^attributes (#\d+) = (.*)", re.M)
_VARIABLE = re.compile(rf"(%{NAME}) = alloca ")
_READ = re.compile(rf"(?: = load .*, ptr | call .*?)([%@]{NAME})")
_INTRICATE = re.compile(r" (?:f(?:add|sub|mul|div|cmp)|[su](?:div|rem)|select|switch|float|double)\b")
_LIBRARY = re.compile(r"_ZN?K?(?:St|Sa|9__gnu_cxx)(?!(?:3__1)?\d+_*find)")


def has_promising_loop(ir: str, threads: int = 1) -> bool:
    module = _Skimmed(ir)
    bodies = (body for name, body in module.bodies.items() if not _LIBRARY.match(name))
    for blocks in map(blocks_of, bodies):
        loops = loops_of(blocks)
        for header, loop in loops.items():
            code = "".join(module.with_callees(blocks[label] for label in loop))
            if code and len(loop & loops.keys()) > 1:
                return True
            if ELEMENT.search(code) and (threads > 1 or not _is_plain(code, blocks, header)):
                return True
    return False


def _is_plain(code: str, blocks: dict[str, str], header: str) -> bool:
    """Whether a single loop tests only local variables, at its top, and then moves or adds up integers.

    LLVM does all that can be done for it.
    """
    variables = _VARIABLE.findall(next(iter(blocks.values())))
    is_counted = "br i1 " in blocks[header] and set(_READ.findall(blocks[header])) <= set(variables)
    return is_counted and code.count("br i1 ") == 1 and not _INTRICATE.search(code)


class _Skimmed:
    """The functions of a module, as text."""

    def __init__(self, ir: str) -> None:
        headers = list(_FUNCTION.finditer(ir))
        self.bodies = {h[1]: ir[h.end() : ir.index("\n}\n", h.end())] for h in headers if h[2].endswith("{")}
        self._headers = {header[1]: header[2] for header in headers}
        self._groups = dict(_GROUP.findall(ir))

    def with_callees(self, pieces: Iterable[str]) -> list[str]:
        """Some code and the bodies of all that it calls; empty if one of those is not at hand."""
        code, seen = list(pieces), set()
        for piece in code:  # The list grows.
            for callee in self._callees(piece):
                if callee not in self.bodies:
                    return []
                if callee not in seen:
                    seen.add(callee)
                    code.append(self.bodies[callee])
        return code

    def _callees(self, code: str) -> Iterator[str]:
        """Those that may have effects and return. An indirect call has no name."""
        for call in (found[0] for found in CALL.finditer(code) if not MATHEMATICS.search(found[0])):
            callee = found[1] if (found := CALLEE.search(call)) else ""
            numbers = re.findall(r" (#\d+)", call + self._headers.get(callee, ""))
            attributes = " ".join(self._groups.get(number, "") for number in numbers)
            if not FEW_EFFECTS.search(attributes) and "noreturn" not in attributes:
                yield callee
