"""Give the interior of an innermost loop a copy without the tests that only matter near its borders.

    for x in 0..w-1:                            x = 0, or all x if y = 0: as before
        if x >= 1 and y >= 1: S         =>      for x in 1..w-2: S; T
        if x <= w - 2: T                        x = w-1: as before

A zero-padded window leaves such tests, and they keep LLVM from vectorizing. A test belongs to the borders if
it is decided wherever all counters are well inside their bounds. The iterations keep their order.
"""

from collections.abc import Iterator
from dataclasses import replace

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.loops.affine import Tests, all_of, conjuncts, mentions, negation, slope, solve, where
from polyscop.loops.conversion import can_hold
from polyscop.loops.facts import follows, pruned
from polyscop.loops.ir import COLD, ForLoop, If, Node, Nodes, Run, descendants, looped, map_nodes

_MARGIN = 16  # Iterations from a bound.
_FEWEST_TESTS = 2  # On the loop's own counter. LLVM peels off one by itself.


def split_interiors(nodes: Nodes) -> Nodes:
    def change(node: Node, known: Tests) -> Nodes | None:
        if not isinstance(node, ForLoop) or not _is_plain(node):
            return None
        tests = conjuncts(_interior_tests(node, known))
        moving = [test for test in tests if mentions([test], [node.variable])]
        return _split(node, tests, known) if len(moving) >= _FEWEST_TESTS else None

    return map_nodes(nodes, change)


def _is_plain(loop: ForLoop) -> bool:
    """Whether this is an innermost loop with tests, and with no strips in it."""
    inner = list(descendants(loop.body))
    return (
        not (loop.hints.is_cold or loop.hints.threads or loop.hints.strips or loop.step > 1)
        and any(isinstance(node, If) and mentions(node.tests, [loop.variable]) for node in inner)
        and all(isinstance(node, If) or (isinstance(node, Run) and not node.points) for node in inner)
    )


def _interior_tests(loop: ForLoop, known: Tests) -> Iterator[Polynomial]:
    """What holds far from all bounds, and decides the tests in the loop."""
    deep = known + tuple(test - _MARGIN for test in loop.tests)
    if not can_hold(deep):
        return
    for test in known:
        deep += (test - _MARGIN,) if can_hold([*deep, test - _MARGIN]) else ()
    for node in (node for node in descendants(loop.body) if isinstance(node, If)):
        refuted = next((negation(test) for test in node.tests if follows(negation(test), deep)), None)
        decided = [test for test in node.tests if follows(test, deep)] if refuted is None else [refuted]
        yield from (test for test in conjuncts(decided) if slope(test, loop.variable) is not None)


def _split(loop: ForLoop, tests: Tests, known: Tests) -> Nodes:
    fixed = [test for test in tests if not mentions([test], [loop.variable])]
    lows, highs = solve(tests, loop.variable)
    end = loop.upper + 1
    first = where(all_of(fixed), extremum("min", [extremum("max", [loop.lower, *lows]), end]), end)
    last = extremum("min", [loop.upper, *highs])
    interior = replace(loop, lower=first, upper=last)
    before = replace(loop, upper=first - 1, hints=COLD)
    after = replace(loop, lower=extremum("max", [first, last + 1, loop.lower]), hints=COLD)
    return (before, *looped(interior, pruned(loop.body, known + loop.tests + tests)), after)
