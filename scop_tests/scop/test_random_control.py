"""Whatever a model says of a random nest is what the nest does."""

import numpy as np

import polyscop as ps
from polyscop.verify.validation import ModelMismatch
from scop_tests.scop.models import numbers
from scop_tests.scop.random_control import SIZE, random_source


def validated_instances(seed):
    total = 0
    for scop in ps.parse(random_source(seed), "c").scops():
        for n, m, k in ((5, 4, -2), (1, 6, 3)):
            arrays = numbers(SIZE), numbers(SIZE), numbers(32, 32), np.array([3], np.int32)
            try:
                total += ps.validate(scop, n, m, k, *arrays).instances
            except ps.BudgetExceeded:
                break
            except ps.PolyscopError as error:
                if isinstance(error, ModelMismatch) or "nothing was checked" not in str(error):
                    raise
    return total


def test_models_agree_with_execution():
    assert sum(validated_instances(seed) > 0 for seed in range(12)) >= 8
