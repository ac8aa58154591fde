"""The tests of a zero-padded window stay out of the loop over the interior."""

import numpy as np

import polyscop as ps
from polyscop.loops.building import build_routine
from polyscop.loops.ir import ForLoop, If, descendants
from scop_tests.cpus import AVX2
from scop_tests.generating import OPTIMIZED, generated

PADDED = """void f(int h, int w, float a[h][w], float b[h][w]) {
  for (int y = 0; y < h; y++)
    for (int x = 0; x < w; x++) {
      if (x > 1) b[y][x] += a[y][x - 2]; else b[y][x] *= 2;
      if (y > 0 && x + 1 < w) b[y][x] -= a[y - 1][x + 1];
      if (y + 1 < h) b[y][x] *= a[y + 1][x];
    }
}"""


def test_the_interior_has_no_tests():
    [scop] = ps.parse(PADDED).scops()
    loops = [
        n for n in descendants(build_routine(ps.Schedule(scop), AVX2, 1).nodes) if isinstance(n, ForLoop)
    ]
    [interior] = [loop for loop in loops[1:] if not loop.hints.is_cold]
    assert len(loops) == 4 and not any(isinstance(node, If) for node in descendants(interior.body))


def test_each_iteration_still_runs_once():
    code = generated(PADDED)
    assert not code.remarks
    for h, w in [(1, 1), (1, 9), (2, 2), (3, 3), (3, 4), (9, 1), (5, 40)]:
        assert code.run(h, w, *np.random.default_rng(0).random((2, h, w), np.float32)) == OPTIMIZED


def test_a_padded_stencil_gets_new_loops_for_its_interior():
    def said(source):
        return [
            r.message for r in ps.parse(source).optimize(cpu="haswell").remarks if r.stage == "polyhedral"
        ]

    stencil = """void f(int h, int w, float a[h][w], float b[h][w]) {
      for (int y = 0; y < h; y++)
        for (int x = 0; x < w; x++) b[y][x] = (x > 0 ? a[y][x - 1] : 0) + (x < w - 1 ? a[y][x + 1] : 0);
    }"""
    assert "the interior runs without" in said(stencil)[0]
    assert "the interior" not in said(stencil.replace("x > 0", "x > y"))[0]
