"""Make small random changes to generated loop IR, and see that the checker refuses each that does harm.

python -m scop_tests.fuzz.mutations --count 200
"""

import argparse
import faulthandler
import multiprocessing
import os
import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from unittest.mock import patch

import numpy as np

import polyscop as ps
from polyscop.autoschedule import choose_schedule
from polyscop.codegen import generator
from polyscop.ir import Twin, print_module, read_module
from polyscop.loops.building import build_routine
from polyscop.loops.ir import ForLoop, If, Run, descendants, map_nodes
from polyscop.native import Target, read_text
from polyscop.verify.checker import Unproven, check
from scop_tests.fuzz.guards import without_size_guards
from scop_tests.generating import call_fenced
from scop_tests.support import raw_function

HEAD = "#define FOR(i, from, to) for (int i = from; i < to; i++)\n"
HEAD += "void f(int n, double a[n][n], double b[n][n], double c[n][n])"
KERNELS = {
    "product": """FOR(i,0,n) FOR(j,0,n) {
        double s = 0; FOR(k,0,n) s += 3 * a[i][k] * b[k][j]; c[i][j] = s; }""",
    "triangle": "FOR(i,0,n) FOR(j,0,i+1) FOR(k,0,n) c[i][j] += a[i][k] * a[j][k];",
    "solver": "FOR(i,0,n) FOR(j,0,n) { FOR(k,0,i) c[i][j] -= a[i][k] * c[k][j] / 64; c[i][j] /= a[i][i]; }",
    "sweep": "FOR(i,1,n-1) FOR(j,1,n-1) a[i][j] = (a[i-1][j] + a[i][j-1] + a[i][j+1] + a[i+1][j]) / 5;",
    "filter": "FOR(i,0,n) FOR(j,2,n) a[i][j] = a[i][j-1] / 2 - a[i][j-2] / 3 + b[i][j];",
    "shortest": """FOR(i,0,n) FOR(j,0,n) FOR(k,0,n)
        if (a[i][k] * b[k][j] < c[i][j]) c[i][j] = a[i][k] * b[k][j];""",
    "steps": """FOR(t,0,40) { FOR(i,1,n-1) FOR(j,1,n-1) b[i][j] = a[i-1][j] / 2 + a[i+1][j+1] / 3;
                              FOR(i,1,n-1) FOR(j,1,n-1) a[i][j] = b[i+1][j] / 2 + b[i-1][j-1] / 3 + 1; }""",
    "scratch": """FOR(i,0,n) { FOR(j,0,n) { c[0][j] = 0; FOR(k,0,n) c[0][j] += a[i][k] * b[k][j]; }
                               FOR(j,0,n) a[i][j] = c[0][j]; }""",
}
SIZES = (1, 2, 3, 7, 8, 24, 25, 47, 101, 270)
SECONDS = 30  # A mutant that runs for longer is taken never to end.


@dataclass(frozen=True)
class Verdict:
    change: str
    is_refused: bool
    is_harmful: bool  # Whether it gave another result, crashed or could not be emitted.


@cache
def original(name, vector_bits):
    """The program, and the routine that the scheduler gives it. Small caches make for many tiles."""
    program = ps.parse(f"{HEAD} {{ {KERNELS[name]} }}")
    registers = 32 if vector_bits == 512 else 16
    target = replace(Target.host(), vector_bits=vector_bits, vector_registers=registers, l2_bytes=256 << 10)
    with without_size_guards():
        schedule = choose_schedule(*program.scops(), target).schedule
    return program, schedule, build_routine(schedule, target, 1)


def _nudged(polynomials, rng):
    position = rng.randrange(len(polynomials))
    changed = polynomials[position] + rng.choice((-1, 1))
    return (*polynomials[:position], changed, *polynomials[position + 1 :])


def _with_reference(run, rng):
    position = rng.choice([k for k, reference in enumerate(run.references) if reference.subscripts])
    references = list(run.references)
    references[position] = replace(
        references[position], subscripts=_nudged(references[position].subscripts, rng)
    )
    return replace(run, references=tuple(references))


def _swapped(nodes, rng):
    k = rng.randrange(len(nodes) - 1)
    return (*nodes[:k], nodes[k + 1], nodes[k], *nodes[k + 2 :])


def _changes(node, rng):
    """Each way to change a node, as a name and what takes its place."""
    yield "drop", ()
    yield "repeat", (node, node)
    if not isinstance(node, Run) and len(node.body) > 1:
        yield "swap", (replace(node, body=_swapped(node.body, rng)),)
    if isinstance(node, ForLoop):
        lower, upper = _nudged((node.lower, node.upper), rng)
        yield "bound", (replace(node, lower=lower, upper=upper),)
        yield "step", (replace(node, step=node.step + 1),)
    elif isinstance(node, If):
        yield "test", (replace(node, tests=_nudged(node.tests, rng)),)
        yield "unguard", node.body
    else:
        if any(reference.subscripts for reference in node.references):
            yield "subscript", (_with_reference(node, rng),)
        if node.iteration:
            yield "iteration", (replace(node, iteration=_nudged(node.iteration, rng)),)
        if node.mask:
            yield "mask", (replace(node, mask=rng.choice([(), _nudged(node.mask, rng)])),)
        if node.points and node.points[0].count > node.points[0].lanes:
            first, *others = node.points
            yield "tile", (replace(node, points=(replace(first, count=first.count - first.lanes), *others)),)


def mutant(routine, rng):
    victim = rng.choice(list(descendants(routine.nodes)))
    name, nodes = rng.choice(list(_changes(victim, rng)))
    return name, replace(
        routine, nodes=map_nodes(routine.nodes, lambda node, _: nodes if node is victim else None)
    )


def _compiled(program, schedule, routine):
    module = read_module(program.text)
    with (
        patch.object(generator, "build_routine", lambda *_: routine),
        patch.object(generator, "check", lambda *_, **__: None),
    ):
        generator.generate([schedule], Twin.into(schedule.scop.function, module), Target.host())
    return raw_function(read_text(print_module(module), "mutant"), "f", None, optimize=False)


@cache
def _reference(program):
    return raw_function(program.text, "f", None)


def _exit_if_different(before, after):
    faulthandler.disable()
    for n in SIZES:
        arguments = (n, *np.random.default_rng(n).uniform(1, 2, (3, n, n)))
        expected = call_fenced(before, arguments)[1]
        for at_start in (False, True):
            if not np.array_equal(expected, call_fenced(after, arguments, at_start)[1], equal_nan=True):
                os._exit(1)


def is_harmful(program, schedule, routine):
    functions = _reference(program), _compiled(program, schedule, routine)
    process = multiprocessing.get_context("fork").Process(target=_exit_if_different, args=functions)
    process.start()
    process.join(SECONDS)
    process.kill()
    process.join()
    return process.exitcode != 0


def judge(seed):
    rng = Random(seed)
    name = rng.choice(list(KERNELS))
    program, schedule, routine = original(name, rng.choice((256, 512)))
    change, routine = mutant(routine, rng)
    try:
        check(routine)
        is_refused = False
    except Unproven:
        is_refused = True
    return Verdict(f"{name}, {change}", is_refused, is_harmful(program, schedule, routine))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()
    counts = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        verdict = judge(seed)
        counts[verdict.is_harmful, verdict.is_refused] += 1
        if verdict.is_harmful and not verdict.is_refused:
            print(f"seed {seed}: the checker missed a harmful change: {verdict.change}", flush=True)
    for is_bad, kind in ((True, "changed a result or crashed"), (False, "showed no effect")):
        refused, passed = counts[is_bad, True], counts[is_bad, False]
        print(f"{refused + passed} {kind}, of which the checker refused {refused}")
    return int(counts[True, False] > 0)


if __name__ == "__main__":
    sys.exit(main())
