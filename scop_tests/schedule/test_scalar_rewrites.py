import numpy as np
import pytest

import polyscop as ps
from polyscop.schedule import Schedule
from polyscop.schedule.scalars import contract_temporaries, remove_scalar_dependences
from polyscop.schedule.scalars.cleanup import remove_dead_code
from polyscop.scop.model import Origin
from scop_tests.generating import FALLBACK, OPTIMIZED, generated, random

NEST = """double f(int n, double C[n][n], double A[n][n]) {{
  double s = 1;
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {{ {} }}
  return {};
}}"""
SUM = "for (int k = 0; k < n; k++) s += A[i][k] * A[k][j];"


def written_arrays(scop):
    arrays = dict.fromkeys(a.array for s in scop.statements for a in s.accesses if a.is_write)
    return sorted(
        "scalar" if a.origin is not Origin.EXPLICIT else a.source_name if a.value else f"{len(a.shape)}-D"
        for a in arrays
    )


@pytest.mark.parametrize(
    ("body", "result", "expected"),
    [
        (f"s = 0; {SUM} C[i][j] = s;", "0", ["C"]),
        (f"s = C[i][j]; {SUM} C[i][j] = s / 2;", "0", ["C"]),
        (f"s = 0; {SUM} C[i][j] += s;", "0", ["2-D", "C"]),
        ("s = 0; for (int k = 0; k < n; k++) s += C[i][k]; C[i][j] = s / n;", "0", ["2-D", "C"]),
        ("s = 2 * A[i][j]; for (int k = 0; k < n; k++) C[i][k] += s;", "0", ["C"]),
        ("s = C[i][j]; for (int k = 0; k < n; k++) C[i][k] += s / 9;", "0", ["2-D", "C"]),
        (f"{SUM} C[i][j] = s;", "s", ["C", "scalar", "scalar"]),  # One is filled, one is returned.
    ],
    ids=["mapped", "in place", "old value needed", "row is read", "forwarded", "load overwritten", "carried"],
)
def test_rewrite_fires_and_keeps_the_bits(body, result, expected):
    program = ps.parse(NEST.format(body, result))
    [scop] = program.scops()
    rewritten = remove_scalar_dependences(scop)
    assert written_arrays(rewritten) == expected
    before, after = program.compile(optimize=False).f, program.compile(Schedule(rewritten)).f
    for n in (0, 1, 7):
        ours, theirs = (np.random.default_rng(n).random((2, n, n)) for _ in range(2))
        assert after(n, *ours) == before(n, *theirs)
        assert np.array_equal(ours, theirs)


def test_a_value_that_is_copied_in_vain_is_still_there_for_its_other_users():
    body = """double y, z;
    if (i < j) { z = A[i][j] / 3; y = C[i][j] / 5; } else { y = C[i][j] / 7; z = A[i][j] / 9; }
    C[i][j] = z;
    if (i >= j) { y = z; A[j][i] = 0; }
    A[i][j] = y;"""
    program = ps.parse(NEST.format(body, "0"))
    rewritten = remove_scalar_dependences(*program.scops())
    assert "scalar" not in written_arrays(rewritten)
    ours, theirs = (np.random.default_rng(0).random((2, 7, 7)) for _ in range(2))
    program.compile(Schedule(rewritten)).f(7, *ours)
    program.compile(optimize=False).f(7, *theirs)
    assert np.array_equal(ours, theirs)


def test_the_original_order_needs_no_dimension_of_a_temporary():
    [scop] = ps.parse(NEST.format(f"s = 0; {SUM} C[i][j] += s;", "0")).scops()
    expanded = remove_scalar_dependences(scop)
    assert written_arrays(contract_temporaries(expanded, expanded.schedule)) == ["0-D", "C"]


def test_a_store_that_was_dropped_still_counts_for_the_overlap_check():
    source = """void f(int n, double *c, double *d) {
      for (int i = 0; i < n; i++) { double saved = c[i]; d[i] = 0; c[i] = saved; } }"""

    def without_the_store(scop):
        rewritten = remove_dead_code(scop)
        assert written_arrays(rewritten) == ["d"]
        return Schedule(rewritten)

    code, c = generated(source, without_the_store), random(9)
    assert code.run(9, c, random(9)) == OPTIMIZED
    assert code.run(9, c, c) == FALLBACK
