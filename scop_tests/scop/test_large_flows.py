"""The flow analysis for large SCoPs agrees with isl's, and keeps wide stencils within the default budget."""

import random

import numpy as np
import pytest

import polyscop as ps
from polyscop.scop.dependences import flow
from polyscop.scop.kinds import AccessKind


def random_model(seed):
    pick = random.Random(seed).choice
    conditions = ["true", "true", "i mod 2 = 0", "(i = 0 or j = 0 or j = n - 1)", "j <= i", "i != j"]
    subscripts = ["i", "j", "j + 1", "0", "i mod 2", "n - 1 - j"]
    places = ["[0, i, 0, j, 0]", "[0, i, 0, j, 1]", "[0, i, 1, -j, 0]", "[1, j, 0, i, 0]"]

    def accesses(count):
        elements = ("s[]", f"A[{pick(subscripts)}, {pick(subscripts)}]", f"B[{pick(subscripts)}]")
        return [f"{{ S{pick(range(4))}[i, j] -> {pick(elements)} }}" for _ in range(count)]

    return ps.Scop.from_isl(
        [f"[n] -> {{ S{k}[i, j] : 0 <= i, j < n and {pick(conditions)} }}" for k in range(4)],
        reads=accesses(3),
        writes=accesses(4),
        may_writes=accesses(seed % 2),
        schedule=[f"{{ S{k}[i, j] -> {place} }}" for k, place in enumerate(places)],
    )


@pytest.mark.parametrize("seed", range(12))
def test_both_analyses_agree(seed, monkeypatch):
    def flows(most):
        monkeypatch.setattr(flow, "_MOST_PAIRS_FOR_ISL", most)
        return flow.flows(scop, lambda access: access.kind is AccessKind.MUST_WRITE and seed % 6 > 0)

    scop = random_model(seed)
    ours, theirs = flows(-1), flows(1 << 30)
    assert all(ours[kind].is_equal(theirs[kind]) for kind in flow.KINDS)


def test_a_lattice_with_walls():
    moves = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
    loads = "".join(f"double f{k} = g[t % 2][y + {y}][x + {x}][{k}];" for k, (y, x) in enumerate(moves))
    wall = "".join(f"g[(t + 1) % 2][y][x][{k}] = f{8 - k};" for k in range(9))
    fluid = "".join(f"g[(t + 1) % 2][y][x][{k}] = f{k} + f4;" for k in range(9))
    [scop] = ps.parse(f"""void f(double g[2][7][7][9]) {{
      for (int t = 0; t < 4; t++) for (int y = 1; y < 6; y++) for (int x = 1; x < 6; x++) {{
        {loads}
        if (y == 1 || y == 5 || x == 1 || x == 5) {{ {wall} }} else {{ {fluid} }} }} }}""").scops()
    assert flow.is_large(scop)
    assert [loop.is_parallel for loop in scop.dependences().loops] == [False, True, True]
    assert ps.validate(scop, np.ones((2, 7, 7, 9))).dependences


def test_two_buffers_keep_their_shape_if_a_subscript_runs_into_the_next_row():
    [scop] = ps.parse("""void f(int u[2][7][6]) {
      for (int t = 1; t < 5; t++) for (int i = 1; i < 6; i++) for (int j = 0; j < 6; j++)
        u[t % 2][i][j] = u[(t - 1) % 2][i][j + 1] + u[(t - 1) % 2][i - 1][j]; }""").scops()
    assert len(scop.arrays[0].shape) == 3
    assert ps.validate(scop, np.ones((2, 7, 6), np.int32)).dependences
