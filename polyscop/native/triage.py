"""Tell from a module's text which functions have a loop that polyscop might improve.

Most functions of a real program have none. They go straight to LLVM, and are not even parsed. A loop is
*promising* if it calls nothing but mathematics, and either holds another loop or walks through an array:

    for (i = 0; i < n; i++) if (a[i] == key) break;      promising
    for (p = list; p; p = p->next) count++;              no array
    for (i = 0; i < n; i++) release(a[i]);               no pass can see through the call

A wrong guess costs time at compiling or at running, but never changes a result.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from polyscop.native import outline
from polyscop.native.outline import NAME

_LABEL = re.compile(rf"^({NAME}):", re.M)
_JUMP = re.compile(rf"label %({NAME})")
_CALL = re.compile(rf"^  (?:%{NAME} = )?(?:\w*tail )?(?:call|invoke|callbr) .*", re.M)
_CALLEE = re.compile(rf"@({NAME})\(")
_GROUP = re.compile(r" (#\d+)")
_MATHEMATICS = re.compile(
    rf'@"?(?:llvm|polyscop)\.|@{NAME}\((?:double|float|half|x86_fp80|fp128) (?!.*\bptr\b)'
)
_FEW_EFFECTS = re.compile(r"memory\((?!read\))")
# An address with an index that is no constant, or a step of a pointer. A struct's field has two constants.
_ELEMENT = re.compile(r"getelementptr .*, (?:i\d+ %|ptr \S+ i\d+ -?\d+(?:, !|$))", re.M)


def promising_functions(text: str) -> list[str]:
    """The functions of a canonical module that have a promising loop, by their names as they are spelled."""
    groups, functions = outline.attribute_groups(text), outline.definitions(text)
    headers = outline.declarations(text) | {function.name: function.header for function in functions}

    def is_opaque(call: str) -> bool:
        if _MATHEMATICS.search(call):
            return False
        header = headers.get(callee[1], "") if (callee := _CALLEE.search(call)) else ""
        return not any(_FEW_EFFECTS.search(groups.get(group, "")) for group in _GROUP.findall(call + header))

    def is_promising(body: str) -> bool:
        loops = _loops(blocks := _blocks(body))
        return any(
            (len(loop & loops.keys()) > 1 or any(_ELEMENT.search(blocks[label]) for label in loop))
            and not any(is_opaque(call) for label in loop for call in _CALL.findall(blocks[label]))
            for loop in loops.values()
        )

    return [function.name for function in functions if is_promising(function.body)]


def _blocks(body: str) -> dict[str, str]:
    """The text of each block by its label, with the entry first."""
    entry, *rest = _LABEL.split(body)
    return ({"": entry} if entry else {}) | dict(zip(rest[::2], rest[1::2], strict=True))


def _loops(blocks: Mapping[str, str]) -> dict[str, set[str]]:
    """For each loop's header, the blocks that get to one of its back edges without passing through it."""
    successors = {label: _JUMP.findall(code) for label, code in blocks.items()}
    predecessors = defaultdict(list)
    for label, targets in successors.items():
        for target in targets:
            predecessors[target].append(label)
    loops: dict[str, set[str]] = {}
    for latch, header in _back_edges(successors):
        loop, pending = loops.setdefault(header, {header}), [latch]
        while pending:
            if (label := pending.pop()) not in loop:
                loop.add(label)
                pending += predecessors[label]
    return loops


def _back_edges(successors: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
    """The edges by which a depth-first search from the first block returns to its own path."""
    entry = next(iter(successors))
    path, seen = {entry: iter(successors[entry])}, {entry}
    while path:
        source = next(reversed(path))
        target = next(path[source], None)
        if target is None:
            path.popitem()
        elif target in path:
            yield source, target
        elif target not in seen:
            seen.add(target)
            path[target] = iter(successors.get(target, ()))
