"""Random nests under random directives, legal or not, must compute what the original does."""

from dataclasses import replace
from random import Random

import islpy as isl
import numpy as np
import pytest

from polyscop.native import Target
from polyscop.schedule import Schedule
from polyscop.schedule.marks import Jam, Pack, Parallel, Unroll, Vectorize, insert_mark
from scop_tests.generating import generated, random

SIZE = 64


def _subscript(rng, counters, usual):
    if rng.random() < 0.7:
        return f"{usual} + {rng.choice([2, 2, 2, 1, 3])}"
    one, other = rng.choice(counters), rng.choice(counters)
    return rng.choice(
        [one, f"{one} + {other}", f"30 - {one}", f"{one} / 2", f"2 * {one}", f"{one} < 3 ? 3 : {one}", "3"]
    )


def _element(rng, counters, arrays):
    usual = rng.sample(counters, 2) if len(counters) > 1 else counters * 2
    usual = sorted(usual) if rng.random() < 0.7 else usual
    return (
        f"{rng.choice(arrays)}[{_subscript(rng, counters, usual[0])}][{_subscript(rng, counters, usual[1])}]"
    )


def _statement(rng, counters):
    target = _element(rng, counters[:2], "aab")
    left, right = (_element(rng, counters, "abccc") for _ in range(2))
    if rng.random() < 0.3:  # A recurrence.
        target = f"a[{counters[0]} + 2][{counters[-1]} + 2]"
        left = f"a[{counters[0]} + {rng.choice([1, 2, 2])}][{counters[-1]} + 1]"
    text = f"{target} = {target} * 3 + (({left} + n) ^ {right}) + {rng.choice(counters)};"
    guards = [
        f"{right} > {target}",
        f"{left} % 3",
        f"{counters[0]} != {counters[-1]}",
        f"{counters[-1]} % 2",
        f"{counters[-1]} > 4",
    ]
    return f"if ({rng.choice(guards)}) {text}" if rng.random() < 0.3 else text


def _nest(rng, counters, depth):
    name = "ijk"[len(counters)]
    start, end = rng.choice(["0", "0", "1", *counters]), rng.choice(["n", "n", "m", "3", *counters])
    inside = [*counters, name]
    body = [_nest(rng, inside, depth) if len(inside) < depth else _statement(rng, inside)]
    if rng.random() < 0.3:
        body.insert(rng.randrange(2), _statement(rng, inside))
    step = rng.choice([1] * 7 + [2])
    return f"for (int {name} = {start}; {name} < {end}; {name} += {step}) {{\n{' '.join(body)}\n}}"


def _with_directives(rng, scop):
    def mark(node):
        if node.get_type() != isl.schedule_node_type.band:
            return node
        strips = [Jam(rng.choice([2, 3])), Vectorize(rng.choice([2, 4]), rng.choice([1, 2]))]
        chosen = [rng.choice([*strips, *strips, Unroll(2)])] * (rng.random() < 0.8)
        chosen += [extra for extra in (Parallel(), Pack("MemRef_c"), Pack("MemRef_a")) if rng.random() < 0.15]
        is_tiled = rng.random() < 0.25
        if is_tiled:
            size = isl.MultiVal.zero(node.band_get_space()).set_val(0, rng.choice([2, 4, 8]))
            node = node.band_tile(size).child(0)
        for directive in chosen:
            node = insert_mark(node, directive).parent()
        return node.parent() if is_tiled else node

    return Schedule(scop, scop.schedule.map_schedule_node_bottom_up(mark))


def check_nest(seed):
    rng = Random(seed)
    arrays = ", ".join(f"unsigned {name}[restrict][{SIZE}]" for name in "abc")
    nest = _nest(rng, [], rng.choice([2, 3, 3]))
    source = f"void f(int n, int m, {arrays}) {{\nfor (int i = 0; i < 2; i++) a[0][i]++;\n{nest}\n}}"
    target = replace(Target.host(), vector_bits=rng.choice([256, 512]))
    code = generated(source, lambda scop: _with_directives(rng, scop), target=target, threads=2)
    for n, m in [(1, 2), (5, 3), (8, 16), (19, 13), (29, 29)]:
        data = [random(SIZE + k, SIZE, dtype=np.uint32) for k in range(3)]
        optimized, fallback = code.run(n, m, *data)
        assert optimized and not fallback, source


@pytest.mark.parametrize("seed", range(25))
def test_random_nest(seed):
    check_nest(seed)
