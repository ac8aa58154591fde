"""Register tiles sum products of narrow integers two steps at a time."""

import numpy as np
import pytest

import polyscop as ps
from polyscop import native
from polyscop.loops.building import build_routine
from polyscop.loops.ir import ForLoop, descendants
from scop_tests.cpus import AVX2, each_cpu
from scop_tests.generating import OPTIMIZED, generated

TYPES = {"signed char": np.int8, "unsigned char": np.uint8, "short": np.int16, "unsigned short": np.uint16}


def source(body, a="short", b="short"):
    return f"""void f(int n, int m, int p, {a} a[n][p], {b} b[p][m], unsigned c[n][m], unsigned d[n][m]) {{
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) for (int k = 0; k < p; k++) {{ {body} }}
    }}"""


def tile(scop):
    return ps.Schedule(scop).vectorize("j", 8).unroll_and_jam("i", 2)


def is_paired(text):
    [scop] = ps.parse(text).scops()
    nodes = descendants(build_routine(tile(scop), AVX2, 1).nodes)
    return any(isinstance(node, ForLoop) and node.hints.pairs for node in nodes)


def agrees(text, a, b, target=AVX2):
    code, rng = generated(text, tile, target=target, optimize=True), np.random.default_rng(0)
    assert not code.remarks
    for n, m, p in [(2, 8, 1), (2, 8, 2), (5, 19, 7), (4, 16, 10), (1, 3, 5)]:
        left, right = (
            rng.choice([np.iinfo(TYPES[t]).min, np.iinfo(TYPES[t]).max, 3], shape).astype(TYPES[t])
            for t, shape in ((a, (n, p)), (b, (p, m)))
        )
        sums = rng.integers(0, 2**32, (2, n, m), np.uint32)
        assert code.run(n, m, p, left, right, *sums) == OPTIMIZED
    code.run(2, 8, 0, left, right, *np.ones((2, 2, 8), np.uint32))


@pytest.mark.parametrize(
    ("body", "a", "b", "pairs"),
    [
        ("c[i][j] += a[i][k] * b[k][j];", "short", "short", True),
        ("c[i][j] += a[i][k] * b[k][j];", "unsigned char", "signed char", True),
        ("c[i][j] += (a[i][k] - 128) * (b[k][j] + 5);", "unsigned char", "unsigned char", True),
        ("c[i][j] += (a[i][k] - b[k][j]) * (a[i][k] - b[k][j]);", "unsigned char", "signed char", True),
        ("c[i][j] += 300 * b[k][j];", "short", "short", True),
        ("c[i][j] += a[i][k] * b[k][j]; d[i][j] += b[k][j] * b[k][j];", "short", "short", True),
        ("c[i][j] += a[i][k] * b[k][j];", "unsigned short", "short", False),
        ("c[i][j] += (a[i][k] + 1) * b[k][j];", "short", "short", False),
        ("c[i][j] += a[i][k] * b[k][j]; d[i][j] ^= c[i][j];", "short", "short", False),
        ("c[i][j] = c[i][j] / 2 + a[i][k] * b[k][j];", "short", "short", False),
        ("c[i][j] += a[i][k] * (short)c[i][j];", "short", "short", False),
    ],
)
def test_only_plain_sums_of_narrow_products_are_paired(body, a, b, pairs):
    assert is_paired(source(body, a, b)) == pairs
    agrees(source(body, a, b), a, b)


@each_cpu
def test_edges_on_each_cpu(target):
    agrees(source("c[i][j] += a[i][k] * b[k][j];", "signed char"), "signed char", "short", target)


@pytest.mark.skipif(not native.Target.host().is_x86, reason="reads x86 assembly")
def test_the_automatic_tile_uses_the_instruction():
    text = """void f(int n, const signed char *a, const signed char *b, int *c) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {
        int s = 0;
        for (int k = 0; k < n; k++) s += a[i * n + k] * b[k * n + j];
        c[i * n + j] = s;
      }
    }"""
    assembly = native.emit_assembly(
        ps.parse(text).optimize(cpu="haswell").text, native.Target.named("haswell")
    )
    assert any(block.count("vpmaddwd") >= 8 and "vpmulld" not in block for block in assembly.split("\n.LBB"))
