"""The checker refuses a routine that starts from other values than its model does."""

from dataclasses import replace

import islpy as isl
import pytest

import polyscop as ps
from polyscop.analysis.scev import Polynomial
from polyscop.loops.building import build_routine
from polyscop.verify.checker import Unproven, check
from scop_tests.cpus import AVX2

SOURCE = """void f(int n, int *m, double *a, double *b) {
  for (int i = 0; i < n; i++) for (int j = 0; j < *m; j++) a[i * n + j] += b[j * n + i]; }"""


def _longer_rows(routine):
    array, storage = next((a, s) for a, s in routine.storages.items() if len(s.shape) == 2)
    longer = replace(storage, shape=(storage.shape[0], storage.shape[1] + 1))
    return replace(routine, storages={**routine.storages, array: longer})


def _narrowed(routine):
    scop = routine.scop
    small = replace(scop, context=scop.context.intersect(isl.Set("[n] -> { : n <= 4 }")), _source=scop)
    return build_routine(ps.Schedule(small), AVX2, 1)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (
            lambda r: replace(
                r, parameters=dict(zip(r.parameters, reversed(r.parameters.values()), strict=True))
            ),
            "another value",
        ),
        (
            lambda r: replace(r, hoisted=tuple((load, Polynomial.of(-1)) for load, _ in r.hoisted)),
            "is not read",
        ),
        (_longer_rows, "another shape"),
        (_narrowed, "only for some values"),
    ],
)
def test_damage_is_refused(damage, words):
    [scop] = ps.parse(SOURCE).scops()
    routine = build_routine(ps.Schedule(scop), AVX2, 1)
    check(routine)
    with pytest.raises(Unproven, match=words):
        check(damage(routine))
