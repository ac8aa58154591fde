"""Build the C that polyscop writes, through clang and the JIT, and call it."""

import copy
import re

import numpy as np

import polyscop as ps


class Built:
    """C output with a counter for how often new loops have run."""

    def __init__(self, text, **options):
        counted = re.sub(r"^( *done_?\d* = 1;)", r"\1 new_runs++;", str(text), flags=re.M)
        head = "static long new_runs; long count_new_runs(void) { return new_runs; }\n"
        self.module = ps.parse(head + counted, marks=False, **options).compile(optimize=False)

    @property
    def new_runs(self):
        return self.module.count_new_runs()


def assert_same(function, reference, *arguments):
    """Both get copies of the arguments, and must return and leave the same bits."""
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    assert repr(function(*ours)) == repr(reference(*theirs))
    for one, other in zip(ours, theirs, strict=True):
        assert np.asarray(one).tobytes() == np.asarray(other).tobytes()


def random(*shape, dtype=np.float64):
    rng = np.random.default_rng(sum(shape))
    return (rng.random(shape) * (1 if np.issubdtype(dtype, np.floating) else 200)).astype(dtype)
