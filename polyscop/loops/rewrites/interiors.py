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
from polyscop.loops.ir import COLD, ForLoop, Hints, If, Node, Nodes, Run, descendants, looped, map_nodes

_MARGIN = 16  # Iterations from a bound.
_FEWEST_TESTS = 2  # On the loop's own counter. LLVM peels off one by itself.


def split_interiors(nodes: Nodes) -> Nodes:
    def change(node: Node, known: Tests) -> Nodes | None:
        if not isinstance(node, ForLoop) or not _is_plain(node):
            return None
        tests = conjuncts(_interior_tests(node, known))
        moving = [test for test in tests if mentions([test], [node.variable])]
        if len(moving) >= _FEWEST_TESTS:
            return _split(node, tests, known, COLD)
        tests = _range_tests(node)
        return _split(node, tests, known, node.hints) if tests else None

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


def _range_tests(loop: ForLoop) -> Tests:
    """The loop's only test, if that bounds the counter on both sides, as a padding of unknown width does."""
    branch, *others = (node for node in descendants(loop.body) if isinstance(node, If))
    tests = conjuncts(branch.tests)
    if others or any(slope(test, loop.variable) is None for test in tests):
        return ()
    lows, highs = solve(tests, loop.variable)
    return (
        tests
        if lows and highs and all(map(can_hold, ([high - low - 1] for low in lows for high in highs)))
        else ()
    )


def _split(loop: ForLoop, tests: Tests, known: Tests, outside: Hints) -> Nodes:
    fixed = [test for test in tests if not mentions([test], [loop.variable])]
    lows, highs = solve(tests, loop.variable)
    end = loop.upper + 1
    first = where(all_of(fixed), extremum("min", [extremum("max", [loop.lower, *lows]), end]), end)
    last = extremum("min", [loop.upper, *highs])
    interior = replace(loop, lower=first, upper=last)
    before = replace(loop, upper=first - 1, hints=outside)
    after = replace(loop, lower=extremum("max", [first, last + 1, loop.lower]), hints=outside)
    return (before, *looped(interior, pruned(loop.body, known + loop.tests + tests)), after)
