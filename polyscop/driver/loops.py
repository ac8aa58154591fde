"""Tell from clang's IR, before any pass has run, which functions have a loop worth polyscop's time.

This asks what `native.triage` asks, of other IR. Nothing has been inlined yet, so a loop counts
together with the functions that it calls. The loops of the C++ library's containers and algorithms do not
count, but for its searches: nearly every C++ file has some, and they gain nothing.

Nearly every long file has promising loops too, mostly brief walks over strings and records. So there a loop
must also look like a *kernel*: a nest that counts through arrays of numbers, a search or extremum over
numbers in a short function, or a loop over data in floating point.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from polyscop.support.flow_graph import (
    CALL,
    CALLEE,
    ELEMENT,
    FEW_EFFECTS,
    JUMP,
    MATHEMATICS,
    NAME,
    blocks_of,
    loops_of,
)

_FUNCTION = re.compile(rf"\n(?:define|declare) [^@\n]*@({NAME})\((.*)")
_GROUP = re.compile(r"\nattributes (#\d+) = (.*)")
_SEARCHES = "find|adjacent_find|mismatch|equal(?!_range)|is_sorted|m(?:in|ax)_element"
_LIBRARY = re.compile(rf"_ZN?K?(?:St|Sa|9__gnu_cxx)(?!(?:3__1)?\d+_*(?:{_SEARCHES}))")
# Splicing copies a function's labels and metadata, and these refer to the originals: a table of labels, and
# a test for a type that has no name outside the file (control-flow integrity, whole-program vtables).
_OWNER_OF_LABEL = re.compile(rf"blockaddress\(@({NAME}),")
_TEST_FOR_LOCAL_TYPE = re.compile(r"@llvm\.(?:public\.)?type\..*, metadata !\d")

_SHORT_FILE = 1000  # Lines of IR, which come from about 150 of source.
_SHORT_FUNCTION, _SHORT_LOOP = 100, 50
_LONGEST_SEARCH = 500  # In floating point, with the functions that it calls.
_NUMBERS = re.compile(
    r"getelementptr [a-z ]*(?:\[\d+ x )*(?:i\d+|half|float|double)\]*, (?:.*i\d+ %|ptr \S+ i\d+ -?1\b)"
)
_FLOATING = re.compile(r"= f(?:add|sub|mul|div|cmp) |@llvm\.fmuladd")
# An element in floating point, or such a field.
_FLOATS = re.compile(
    r"getelementptr (?:[a-z ]*(?:\[\d+ x )*|.*\n.*(?:load|store) )(?:half|float|double|x86_fp80|fp128)\b"
)
_CHOICE = re.compile(r"br i1 |= select |@(?:llvm\.)?(?:[fsu]?(?:min|max))")
_DIVISION = re.compile(r"= [su](?:div|rem) ")
# A test against a bound or an iterator. One against null walks a list.
_BOUND = re.compile(r"= icmp (?:[su][lg][te] |ne ptr \S+ (?!null))|@_ZN")
_UPPER_BOUND = re.compile(r"= icmp [su]l[te] ")
_SHIFT = re.compile(r"= [al]shr ")
_TESTS_DATA = re.compile(rf"{ELEMENT.pattern}|(%{NAME}) = (?:load|call) .*\n.* = load \w+, ptr \1,", re.M)
_BUFFER = re.compile(r"@free\(|@_Zd[la]Pv|D2Ev\(|= alloca (?:.*, i\d+ %|\[\d{3})")


def functions_to_optimize(ir: str, has_threads: bool) -> list[str]:
    """The functions that polyscop should look at, by their names as they are spelled.

    In a short file these are all or none. In a long one they are those with a kernel, and those in which
    kernels might be fused around a buffer.
    """
    if _TEST_FOR_LOCAL_TYPE.search(ir):
        return []
    module = _Skimmed(ir)
    own = {name: body for name, body in module.bodies.items() if not _LIBRARY.match(name)}
    is_long = sum(body.count("\n") for body in own.values()) > _SHORT_FILE

    def has_work(body: str) -> bool:
        loops = list(_promising_loops(body, module))
        may_fuse = len(loops) > 1 and _BUFFER.search(body)
        return any(
            has_threads or ((may_fuse or _may_gain(loop)) and (not is_long or _is_kernel(loop, body)))
            for loop in loops
        )

    found = {name for name, body in own.items() if has_work(body)}

    def is_wanted(name: str, body: str) -> bool:
        stages = sum(callee in found for callee in CALLEE.findall(body))
        has_stages = stages > 1 and name != "main" and _BUFFER.search(body)  # As in `native.inlining`.
        return bool(name in found or not is_long or has_stages)

    fixed = set(_OWNER_OF_LABEL.findall(ir))
    movable = (item for item in module.bodies.items() if item[0] not in fixed)
    return [name for name, body in movable if is_wanted(name, body)] if found else []


class _LoopText(NamedTuple):
    own: str
    whole: str  # With the functions that it calls.
    tests: list[str]  # The blocks that can leave it.
    inner_tests: list[list[str]]  # The same for each loop in it.


def _promising_loops(body: str, module: "_Skimmed") -> Iterator[_LoopText]:
    loops = loops_of(blocks := blocks_of(body))
    tests = {
        header: [blocks[label] for label in loop if not loop.issuperset(JUMP.findall(blocks[label]))]
        for header, loop in loops.items()
    }
    for header, loop in loops.items():
        own = "\n".join(blocks[label] for label in sorted(loop))
        whole = "\n".join(module.with_callees([own]))
        inner = [tests[other] for other in loop & loops.keys() - {header}]
        if whole and (inner or ELEMENT.search(whole)):
            yield _LoopText(own, whole, tests[header], inner)


def _may_gain(loop: _LoopText) -> bool:
    """A single loop gains only if data decides something in it, or if it is a nest in disguise."""
    divides = _DIVISION.search(loop.whole) or (_SHIFT.search(loop.own) and _is_counted(loop.tests))
    return bool(loop.inner_tests or _has_choice(loop) or divides)


def _is_kernel(loop: _LoopText, function: str) -> bool:
    """Whether a loop that may gain looks like one in which a program spends its time."""
    is_counted = _is_counted(loop.tests)
    may_compute = _FLOATING.search(loop.whole) and (is_counted or loop.whole.count("\n") <= _LONGEST_SEARCH)
    if may_compute and ((is_counted and loop.inner_tests) or _FLOATS.search(loop.whole)):
        return True
    if not _NUMBERS.search(loop.whole):
        return False
    if loop.inner_tests:
        return is_counted and any(map(_is_counted, loop.inner_tests))
    if len(_DIVISION.findall(loop.own)) > 1:  # A loop that counts down to zero may be writing digits.
        return is_counted and bool(_UPPER_BOUND.search(loop.tests[0]))
    is_plain = loop.whole == loop.own or "@_ZN" in loop.own  # C++ reaches elements through calls.
    is_short = loop.own.count("\n") <= _SHORT_LOOP and function.count("\n") <= _SHORT_FUNCTION
    return is_plain and is_short and _has_choice(loop)


def _has_choice(loop: _LoopText) -> bool:
    return len(_CHOICE.findall(loop.whole)) > 1 or any(map(_TESTS_DATA.search, loop.tests))


def _is_counted(tests: list[str]) -> bool:
    return len(tests) == 1 and bool(_BOUND.search(tests[0])) and not _TESTS_DATA.search(tests[0])


class _Skimmed:
    """The functions of a module, as text."""

    def __init__(self, ir: str) -> None:
        headers = list(_FUNCTION.finditer(ir))
        self.bodies = {
            h[1]: ir[h.end() + 1 : ir.index("\n}\n", h.end())] for h in headers if h[2].endswith("{")
        }
        self._headers = {header[1]: header[2] for header in headers}
        self._groups = dict(_GROUP.findall(ir))
        self._callees = cache(lambda code: list(self._find_callees(code)))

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

    def _find_callees(self, code: str) -> Iterator[str]:
        """Those that may have effects and return. An indirect call has no name."""
        for call in CALL.findall(code):
            callee = found[1] if (found := CALLEE.search(call)) else ""
            if callee not in self.bodies and MATHEMATICS.search(call):
                continue
            numbers = re.findall(r" (#\d+)", call + self._headers.get(callee, ""))
            attributes = " ".join(self._groups.get(number, "") for number in numbers)
            if not FEW_EFFECTS.search(attributes) and "noreturn" not in attributes:
                yield callee
