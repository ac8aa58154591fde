"""Stages that an allocation, a helper function or a flat loop keeps apart still end up with rings."""

import re

import numpy as np
import pytest

import polyscop as ps
from polyscop.stages import join_stages

HEADER = """#include <stdlib.h>
#include <math.h>
#include <string.h>
#define FOR(i, from, to) for (int i = (from); i < (to); i++)
#define NEW (float *)calloc(h * w + 1, 4)
void look(void);
typedef struct { int h, w; float *data; } Image;
static Image image(int h, int w) { Image made = {h, w, NEW}; return made; }
static void across(int h, int w, const float *from, float *to) {
  FOR(y,0,h) FOR(x,1,w-1) to[y*w+x] = from[y*w+x-1] + from[y*w+x+1]; }
static void down(int h, int w, const float *from, float *to) {
  FOR(y,1,h-1) FOR(x,0,w) to[y*w+x] = from[(y-1)*w+x] - from[(y+1)*w+x]; }
"""
FIRST = "FOR(y,0,h) FOR(x,0,w) t[y*w+x] = a[y*w+x] + 1;"
LAST = "FOR(y,1,h) FOR(x,0,w) b[y*w+x] = u[(y-1)*w+x] * u[y*w+x];"

# Name: body, and the rows that are kept of each buffer.
CHAINS = {
    "helpers, a late allocation and an early release": (
        """float *t = NEW; if (!t) return -1; across(h, w, a, t);
           float *u = NEW; if (!u) { free(t); return -1; } down(h, w, t, u); free(t);
           if (w == 65) { free(u); return 2; }
           across(h, w, u, b); free(u); return 0;""",
        {"t": 3, "u": 1},
    ),
    "a flat loop with a sum": (
        f"""float *t = NEW, *u = NEW, s = 0; {FIRST} FOR(i,0,h*w) s += u[i] = t[i] * t[i]; {LAST}
            free(t); free(u); return s;""",
        {"t": 1, "u": 2},
    ),
    "flat loops alone": (
        """long n = h * w; float *t = NEW; for (long i = 0; i < n; i++) t[i] = a[i] + 1;
           for (long i = 0; i < n; i++) b[i] = t[i] * a[i]; free(t); return 0;""",
        {"t": 1},
    ),
    "neighbours in flat loops": (
        """int n = h * w; float *t = NEW; FOR(i,0,n-1) t[i] = a[i] * a[i + 1];
           FOR(i,1,n-1) b[i] += t[i] - t[i - 1]; free(t); return 0;""",
        {"t": 2},
    ),
    "a copy into aligned memory": (
        f"""float *u; if (h < 0 || posix_memalign((void **)&u, 64, 4L * h * w + 4)) return -1;
            memcpy(u, b, 4L * h * w); {LAST} free(u); return 0;""",
        {"u": 2},
    ),
    "sizes in a struct that is returned by value": (
        """Image t = image(h, w); across(h, w, a, t.data); down(t.h, t.w, t.data, b);
           free(t.data); return 0;""",
        {"made.data": 3},
    ),
    "vectors": (
        f"""std::vector<float> t(h * w); {FIRST} std::vector<float> u(h * w);
            int k = 0; for (float value : t) u[k++] = value * value; {LAST} return 0;""",
        {"t": 1, "u": 2},
    ),
}


def program_of(body):
    text = f"float f(int h, int w, float *a, float *b) {{ {body} }}"
    if "std::" in body:
        return ps.parse(f'#include <vector>\n{HEADER}extern "C" {text}', "c++")
    return ps.parse(HEADER + text)


@pytest.mark.parametrize("name", CHAINS)
def test_stages_are_joined(name):
    body, rows = CHAINS[name]
    program = program_of(body)
    rows = {} if "std::__1::vector" in program.text else rows  # libc++'s constructor hides the buffer.
    optimized = program.optimize(cpu="haswell")
    said = "\n".join(remark.message for remark in optimized.remarks)
    assert {
        array: int(count) for array, count in re.findall(r"(\S+) is not needed .* only (\d+)", said)
    } == rows
    functions = [each.compile(optimize=False).f for each in (program, optimized)]
    for h, w in [(200, 200), (70, 65), (1, 70), (0, 70), (5, 5), (-8, -9)]:
        a = np.random.default_rng(0).random(200 * 200, np.float32)
        wanted, got = np.ones((2, 200 * 200), np.float32)
        assert functions[0](h, w, a, wanted) == functions[1](h, w, a, got)
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("first", "gap"),
    [
        (FIRST, "look();"),
        (FIRST, "a[0] = 1;"),
        (FIRST, "u[0] = t[0];"),
        (FIRST, "if (w == 65) return t[0];"),
        (FIRST.replace("= a[", "= b[x] = a["), "if (w == 65) return 0;"),
        (FIRST.replace("a[y*w+x]", "sqrtf(a[y*w+x])"), "if (w == 65) return 0;"),
    ],
)
def test_a_stage_does_not_move_past_what_it_depends_on(first, gap):
    def moves(gap):
        said = []
        second = "FOR(y,0,h) FOR(x,0,w) u[y*w+x] += t[y*w+x];"
        body = f"float *t = NEW; {first} float *u = NEW; {gap} {second} {LAST}"
        program_of(f"{body} return 0;").run_passes(lambda f: said.extend(join_stages(f)))
        return any("moved" in words for _, words in said)

    assert moves("") and not moves(gap)


def test_stages_stay_apart_if_no_ring_comes_of_it():
    second = "FOR(i,0,h*w) u[i] = t[i] - t[h*w-1];"
    body = f"float *t = NEW; {FIRST} float *u = NEW; {second} look(); {LAST} return 0;"
    assert not any(
        "moved down" in remark.message for remark in program_of(body).optimize(cpu="haswell").remarks
    )


@pytest.mark.parametrize(("also", "moves"), [("", True), ("seen[y*w+x] =", False)])
def test_a_stage_that_others_see_does_not_move_past_a_new_that_may_throw(also, moves):
    source = f"""#define FOR(i, from, to) for (int i = (from); i < (to); i++)
    void f(int h, int w, long size, double *a, double *seen, double *out) {{
      double *t = new double[(long)h * w];
      FOR(y,0,h) FOR(x,0,w) {also} t[y*w+x] = a[y*w+x] * 2;
      double *u = new double[size];
      FOR(y,1,h-1) FOR(x,0,w) u[y*w+x] = t[y*w+x-w] + t[y*w+x+w];
      FOR(y,2,h-2) FOR(x,0,w) out[y*w+x] = u[y*w+x-w] + u[y*w+x+w];
      delete[] t; delete[] u; }}"""
    said = []
    ps.parse(source, "c++").run_passes(lambda f: said.extend(join_stages(f)))
    assert any("moved" in words for _, words in said) == moves
