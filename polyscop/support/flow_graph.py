"""The blocks and loops of a function, found in its IR text, and patterns for what they hold.

This is for quick guesses about code that may never be parsed, and so imports nothing of polyscop.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

NAME = r'(?:[-\w$.]+|"[^"]*")'

_LABEL = re.compile(rf"\n({NAME}):")
JUMP = re.compile(rf"label %({NAME})")
CALL = re.compile(rf"^  (?:%{NAME} = )?(?:\w*tail )?(?:call|invoke|callbr) .*", re.M)
CALLEE = re.compile(rf"@({NAME})\(")
MATHEMATICS = re.compile(
    rf'@"?(?:llvm|polyscop)\.|@{NAME}\((?:double|float|half|x86_fp80|fp128) (?!.*\bptr\b)'
)
FEW_EFFECTS = re.compile(r"memory\((?!read\))")
# An address with an index that is no constant, or a step of a pointer. A struct's field has two constants.
ELEMENT = re.compile(r"getelementptr .*, (?:i\d+ %|ptr \S+ i\d+ -?\d+(?:, !|$))", re.M)


def blocks_of(body: str) -> dict[str, str]:
    """The text of each block by its label, with the entry first."""
    entry, *rest = _LABEL.split(f"\n{body}")
    return ({"": entry} if entry else {}) | dict(zip(rest[::2], rest[1::2], strict=True))


def loops_of(blocks: Mapping[str, str]) -> dict[str, set[str]]:
    """For each loop's header, the blocks that get to one of its back edges without passing through it."""
    successors = {label: JUMP.findall(code) for label, code in blocks.items()}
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
