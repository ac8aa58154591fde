"""A nest that a function repeats is optimized once, and gives the same bits in each place."""

import re

import numpy as np
import pytest

import polyscop as ps
from polyscop import native

PRODUCT = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) {}\n"
CHAIN = [
    "c[i][j] += a[i][k] * b[k][j];",
    "d[i][j] += b[i][k] * c[k][j];",
    "a[i][j] += c[i][k] * d[k][j];",
    "b[i][j] += d[i][k] * a[k][j];",
]


def program_of(bodies, between=""):
    arrays = ", ".join(f"double {name}[n][n]" for name in "abcd")
    return ps.parse(f"void f(int n, {arrays}) {{\n{between.join(map(PRODUCT.format, bodies))}}}")


def sharing(remarks):
    return [remark.location.line for remark in remarks if "shares the new loops" in remark.message]


@pytest.mark.parametrize("threads", [1, 2])
def test_repeats_keep_their_bits_at_all_sizes_and_with_overlap(threads):
    program = program_of([*CHAIN, "a[i][j] += b[i][k] * c[j][j];"], between="if (n != 70) ")
    optimized = program.optimize(cpu="x86-64", threads=threads)
    assert sharing(optimized.remarks) == [3, 4, 5]
    functions = [each.compile(optimize=False, cpu="x86-64").f for each in (program, optimized)]
    for n, order in [(0, range(4)), (1, range(4)), (70, range(4)), (131, range(4)), (67, (0, 1, 1, 2))]:
        results = [np.random.default_rng(n).random((4, n, n)) / 1000 for _ in functions]
        for function, arrays in zip(functions, results, strict=True):
            function(n, *(arrays[position] for position in order))
        assert results[0].tobytes() == results[1].tobytes()


def test_explain_reports_every_repeat():
    reports = [loop for loop in program_of(CHAIN).explain(cpu="x86-64") if loop.depth == 1]
    assert all(loop.modelled and loop.parallel for loop in reports)
    assert "that compute c" in reports[0].remarks[0].message
    assert sharing(remark for loop in reports for remark in loop.remarks) == [3, 4, 5]


def test_repeats_need_no_debug_information():
    text = re.sub(r", !(?:dbg|llvm\.loop) !\d+| !dbg !\d+|(?m:^    #dbg_.*\n)", "", program_of(CHAIN).text)
    assert len(sharing(ps.parse(text, "ll").optimize(cpu="x86-64").remarks)) == 3


@pytest.mark.parametrize(
    "bodies",
    [
        CHAIN[:3],
        [*CHAIN[:3], "b[i][j] += d[k][i] * a[k][j];"],
        [*CHAIN[:3], "b[i][j] += d[i][k] * d[k][j];"],
        [f"{name}[0][0] = {name}[0][0] * 2 + k;" for name in "abcd"],
    ],
    ids=["too few", "other subscripts", "other inputs", "no new loops"],
)
def test_other_nests_stay_where_they_are(bodies):
    program = program_of(bodies)
    result = program.run_passes("share-repeats", cpu="x86-64")
    assert not result.remarks
    assert native.read_text(result.text).count("\n") == program.text.count("\n")
    assert result.functions == ["f"]
