import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from polyscop import polyhedral
from polyscop.codegen import generator
from polyscop.scop import Detection, find_scops
from polyscop.scop.dependences import queries as dependences
from scop_tests.fuzz.differential import check
from scop_tests.fuzz.kinds import KINDS

BATCH = 30


@pytest.mark.parametrize("first", range(0, 4 * BATCH, BATCH))
def test_random_kernels_keep_their_bits(first):
    outcomes = [check(seed) for seed in range(first, first + BATCH)]
    assert [(outcome.seed, outcome.failure) for outcome in outcomes if outcome.failure] == []
    assert [refusal for outcome in outcomes for refusal in outcome.refusals] == []
    assert sum(outcome.validated for outcome in outcomes) >= BATCH // 2
    changed = Counter(stage for outcome in outcomes for stage in outcome.stages)
    assert changed["polyhedral"] >= BATCH // 4


def first_difference(monkeypatch):
    """With the checker off. With it on, the same kernel keeps its loops and its results."""
    with monkeypatch.context() as patch:
        patch.setattr(generator, "check", lambda *_, **__: None)
        outcomes = (check(seed, validate=False) for seed in range(4 * BATCH))
        wrong = next(outcome for outcome in outcomes if outcome.failure.startswith("results differ"))
    checked = check(wrong.seed, validate=False)
    assert checked.refusals and not checked.failure
    return wrong.failure


def test_the_fuzzer_notices_a_missing_overlap_check(monkeypatch):
    def without_alias_groups(*arguments, **options):
        found = find_scops(*arguments, **options)
        return Detection(tuple(replace(scop, alias_groups=()) for scop in found.scops), found.rejections)

    monkeypatch.setattr(polyhedral, "find_scops", without_alias_groups)
    assert first_difference(monkeypatch).endswith("overlapping arrays")


def test_the_fuzzer_notices_a_missing_legality_check(monkeypatch):
    """With no dependences to keep, every schedule passes the check."""
    flows = dependences.flows
    monkeypatch.setattr(
        dependences, "flows", lambda *arguments: {k: v.subtract(v) for k, v in flows(*arguments).items()}
    )
    assert first_difference(monkeypatch).endswith("apart")


def test_the_output_is_the_same_under_any_hash_seed():
    code = """
import polyscop as ps
from scop_tests.fuzz.generator import random_kernel
for seed in range(8):
    program = ps.parse(random_kernel(seed).source)
    print(program.optimize(), *(f"{scop}{scop.dependences()}" for scop in program.scops()))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        for seed in ("1", "2")
    )
    assert first == second


@pytest.mark.parametrize("kind", KINDS)
def test_each_further_kind_keeps_its_bits(kind):
    outcomes = [check(seed, kind=kind) for seed in range(6)]
    assert not [(o.seed, o.failure, o.refusals) for o in outcomes if o.failure or o.refusals]
    assert any(outcome.stages for outcome in outcomes)


@pytest.mark.parametrize(
    ("seed", "kind"),
    [(210091, "temporaries"), (210248, "gathers")],
    ids=["two pipelines that share a flat loop", "two local arrays with separate lifetimes"],
)
def test_rare_kernels(seed, kind):
    outcome = check(seed, kind=kind)
    assert "polyhedral" in outcome.stages and not outcome.failure
