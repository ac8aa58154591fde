"""A fixed division under a condition keeps its meaning through LLVM's vectorizer."""

import numpy as np
import pytest

import polyscop as ps

SOURCE = """void f({0} i, {0} n, long m, int a[][m], int *restrict b, int *restrict c) {{
  for (long j = 0; j < m; j++) if (b[j]) c[j] = a[i {1} n][j]; }}"""


@pytest.mark.parametrize("type", ["int", "long", "unsigned long"])
@pytest.mark.parametrize("operator", ["%", "/"])
def test_every_lane_gets_the_quotient(type, operator):
    program = ps.parse(SOURCE.format(type, operator), "c")
    assert "freeze" in program.run_passes("hoist-divisions").text
    f, a = program.compile().f, np.arange(4 * 200, dtype=np.int32).reshape(4, 200)
    b, c = np.arange(200, dtype=np.int32) % 2, np.zeros(200, np.int32)
    f(7, 3, 200, a, b, c)
    assert (c == a[1 if operator == "%" else 2] * b).all()
    for i, n in [(7, 0), *[(-(2**31), -1)] * (type == "int")]:  # These would trap.
        for m in (0, 200):
            untouched = np.zeros(200, np.int32)
            f(i, n, m, a[:, :m], 0 * b, untouched)
            assert not untouched.any()
