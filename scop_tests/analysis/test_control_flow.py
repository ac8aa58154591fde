import random

from polyscop.analysis.dominators import dominators, post_dominators
from polyscop.analysis.loops import loop_forest
from polyscop.ir import I1, VOID, Builder, FunctionType, Module


def random_graph(rng):
    function = Module().add_function("f", FunctionType(VOID, (I1,)))
    blocks = [function.add_block(f"b{number}") for number in range(rng.randint(2, 9))]
    for block in blocks[:-1]:
        Builder(block).branch(function.arguments[0], rng.choice(blocks[1:]), rng.choice(blocks[1:]))
    Builder(blocks[-1]).ret()
    return function


def reachable(start, edges, without=None):
    seen, pending = set(), [start]
    while pending:
        block = pending.pop()
        if block not in seen and block is not without:
            seen.add(block)
            pending += getattr(block, edges)
    return seen


def test_trees_and_loops_match_their_definitions():
    rng = random.Random(0)
    for _ in range(300):
        function = random_graph(rng)
        for tree, root, edges in (
            (dominators(function), function.entry, "successors"),
            (post_dominators(function), function.blocks[-1], "predecessors"),
        ):
            for above in function.blocks:
                cut_off = reachable(root, edges) - reachable(root, edges, without=above)
                assert {block for block in function.blocks if tree.dominates(above, block)} == cut_off
        live = reachable(function.entry, "successors")
        for loop in loop_forest(function).loops:
            body = set().union(*(reachable(latch, "predecessors", loop.header) for latch in loop.latches))
            assert set(loop.blocks) == (body & live) | {loop.header}


def test_an_edge_edit_discards_the_tree():
    function = random_graph(random.Random(1))
    before = dominators(function)
    assert dominators(function) is before
    function.entry.terminator.set_operand(1, function.blocks[-1])
    assert dominators(function) is not before
