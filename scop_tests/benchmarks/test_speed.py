"""The speed fuzzer's kernels stay within their arrays, and it notices a wrong result."""

from random import Random

import numpy as np
import pytest

import polyscop as ps
from benchmarks.speed.kernels import FAMILIES, kernel_for
from benchmarks.speed.measuring import ResultsDiffer, Stopwatch, build_program
from benchmarks.speed.shapes import MOST_ELEMENTS, elements, shapes_for
from scop_tests.generating import call_fenced
from scop_tests.support import raw_function


@pytest.mark.parametrize("seed", range(0, 3 * len(FAMILIES), 5))
def test_a_kernel_touches_only_the_elements_that_it_declares(seed):
    kernel = kernel_for(seed)
    assert all(
        elements(kernel.nest, sizes) <= MOST_ELEMENTS for _, sizes in shapes_for(kernel.nest, Random(0))
    )
    function, sizes = raw_function(ps.parse(kernel.source, "c").text, "f"), {"n": 9, "m": 7, "p": 5}
    rng = np.random.default_rng(seed)
    length = elements(kernel.nest, sizes) + 16
    arrays = [
        rng.integers(1, 8, length).astype(type) for type in (kernel.element, kernel.element, kernel.result)
    ]
    _, after = call_fenced(function, [*sizes.values(), *arrays])  # A stray access would end the process.
    assert any((new != old).any() for new, old in zip(after, arrays, strict=True))


def test_builds_that_disagree_are_not_timed(tmp_path):
    kernel, sizes = kernel_for(0), {"n": 5, "m": 6, "p": 7}
    sources = {"right": kernel.source, "wrong": kernel.source.replace("+=", "-=")}
    right, wrong = (
        build_program(ps.parse(text, "c"), tmp_path / f"{name}.so") for name, text in sources.items()
    )
    stopwatch = Stopwatch(tmp_path)
    assert all(seconds > 0 for seconds in stopwatch.times(kernel, [right, right], sizes, 0))
    with pytest.raises(ResultsDiffer):
        stopwatch.times(kernel, [right, wrong], sizes, 0)
