"""Addresses that are one-to-one but not affine: bands, groups within a row, and running positions."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.generating import FALLBACK, OPTIMIZED, generated, random
from scop_tests.scop.models import explicit, model, touches

FOR = "#define FOR(i, from, to) for (I i = from; i < to; i++)\n"


def test_a_band_is_an_array_of_its_diagonals():
    scop = model(
        f"""typedef int I;\n{FOR}void f(int n, int kl, int ku, int ld, double *a) {{
      FOR(j,0,n) FOR(i, (j > ku ? j - ku : 0), (j + kl < n ? j + kl + 1 : n)) a[j*ld + ku + i - j] *= 2; }}"""
    )
    assert all(loop.is_parallel and loop.exact for loop in scop.dependences().loops)
    assert ps.validate(scop, 5, 1, 2, 4, random(20)).instances == 16


@pytest.mark.parametrize("index", ["int", "unsigned long"])
@pytest.mark.parametrize("heads", ["heads", "2"])
def test_heads_are_a_dimension_if_they_divide_the_row(index, heads):
    source = f"""typedef {index} I;\n{FOR}void f(I n, I c, I heads, double *a) {{
      I size = c / {heads};
      FOR(t,0,n) FOR(h,0,{heads}) FOR(i,0,size) a[t*2*c + c + h*size + i] += a[t*2*c + h*size + i]; }}"""
    scop = model(source)
    assert all(loop.is_parallel and loop.exact for loop in scop.dependences().loops)
    assert any(each.description == f"c is a multiple of {heads}" for each in scop.assumptions)
    assert ps.validate(scop, 3, 6, 2, random(36)).instances == 18
    code = generated(source, lambda scop: ps.Schedule(scop).interchange("t", "i"))
    assert code.run(3, 6, 2, random(36)) == OPTIMIZED and code.run(3, 7, 2, random(42)) == FALLBACK


@pytest.mark.parametrize("index", ["int", "unsigned long"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("I k = 0; FOR(i,0,n) FOR(j,i,n) a[k++] += j; *end = k;", "[i, j] -> [i, i + j]"),
        ("double *p = a; FOR(i,0,n) FOR(j,0,i+1) *p++ += j; *end = p - a;", "[i, j] -> [i, j]"),
        ("I k = 0; FOR(i,0,n) { FOR(j,0,i+1) a[k + j] += j; k += i + 1; }", "[i, j] -> [i, j]"),
        ("FOR(i,0,n) FOR(j,0,i+1) a[i*(i + 1)/2 + j] += j;", "[i, j] -> [i, j]"),
    ],
    ids=["counter", "pointer", "start of the row", "closed form"],
)
def test_a_running_position_walks_a_triangle(index, body, expected):
    source = f"typedef {index} I;\n{FOR}void f(I n, double *a, long *end) {{ {body} }}"
    scop = model(source)
    assert all(touches(scop, access, expected) for access in explicit(scop, "a"))
    assert ps.validate(scop, 5, random(15), np.zeros(1, np.int64)).instances >= 15
    code = generated(source, lambda scop: ps.Schedule(scop).reverse("j"))
    for n in (0, 1, 6):
        assert code.run(n, random(21), np.zeros(1, np.int64)) == OPTIMIZED


def test_rows_that_may_be_empty_have_no_closed_form():
    scop = model(
        f"typedef int I;\n{FOR}void f(int n, int m, double *a) {{ FOR(i,0,n) FOR(j,i,m) *a++ = 0; }}"
    )
    assert scop.depth == 1


@pytest.mark.parametrize("index", ["int", "unsigned long"])
def test_rows_of_pixels_may_have_any_pitch_that_keeps_them_apart(index):
    source = f"""typedef {index} I;\n{FOR}void f(I h, I w, I channels, I pitch, double *a) {{
      FOR(y,0,h) FOR(x,0,w) FOR(c,0,channels)
        a[(y + 1)*pitch + x*channels + c] += a[y*pitch + x*channels + c]; }}"""
    scop = model(source)
    assert touches(scop, explicit(scop, "a")[-1], "[y, x, c] -> [y + 1, x, c]")
    assert [loop.is_parallel for loop in scop.dependences().loops] == [False, True, True]
    assert ps.validate(scop, 2, 2, 3, 7, random(20)).instances == 12
    code = generated(source, lambda scop: ps.Schedule(scop).interchange("y", "c"))
    assert code.run(2, 2, 3, 7, random(20)) == OPTIMIZED and code.run(2, 2, 3, 5, random(16)) == FALLBACK
