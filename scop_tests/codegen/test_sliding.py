"""Stencils keep the vectors that they have loaded, and jam rows that share them."""

import pytest

import polyscop as ps
from polyscop.loops.building import build_routine
from polyscop.loops.ir import ForLoop, descendants, runs
from scop_tests.cpus import AVX2, AVX512
from scop_tests.generating import OPTIMIZED, generated, random

BOX = " + ".join(f"a[y + {dy}][x + {dx}]" for dy in range(5) for dx in (0, 2, 4))


def source(body):
    return f"""void f(int h, int w, double a[h + 4][w + 4], double b[h + 4][w + 4]) {{
      for (int y = 0; y < h; y++) for (int x = 0; x < w; x++) {body};
    }}"""


def sliding_rows(text, target):
    """For each loop that slides, how many rows it computes."""
    [scop] = ps.parse(text).scops()
    nodes = descendants(build_routine(ps.Schedule(scop), target, 1).nodes)
    return [runs(n.body)[0][0].copies for n in nodes if isinstance(n, ForLoop) and n.hints.slides]


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("b[y][x] = a[y][x] - a[y][x + 1] * a[y][x + 4]", [1]),
        (f"b[y][x] = {BOX}", [4, 1]),
        (f"b[y + 1][x] = b[y][x] + {BOX}", [1]),  # A row needs the one before.
        ("b[y][x] = a[y][x] + a[y + 1][x]", []),
        ("b[y][x + 1] = b[y][x] + a[y][x] * a[y][x + 1]", []),
    ],
)
def test_rows_slide_and_read_nothing_more(body, rows, target):
    assert sliding_rows(source(body), target) == rows
    code = generated(source(body), target=target)
    assert not code.remarks
    for h, w in [(1, 1), (4, 4), (3, 8), (9, 7), (5, 16), (8, 37)]:
        assert code.run(h, w, random(h + 4, w + 4), random(h + 4, w + 4) / 2) == OPTIMIZED
    code.run(3, 0, random(7, 4), random(7, 4))
