"""Arrays that die with their SCoP: which ones do, the rings that replace them, and the proof of those."""

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from polyscop.autoschedule import choose_schedule
from polyscop.schedule import localizing, rings
from polyscop.schedule.localizing import dying_arrays
from scop_tests.cpus import AVX2
from scop_tests.generating import FALLBACK, OPTIMIZED, generated

HEADER = """#include <stdlib.h>
#include <string.h>
#define FOR(i, from, to) for (int i = (from); i < (to); i++)
void look(void *);
"""
ACROSS = "FOR(y,0,h) FOR(x,1,w-1) t[y*w+x] = a[y*w+x-1] + a[y*w+x+1];"
DOWN = "FOR(y,1,h-1) FOR(x,1,w-1) b[y*w+x] = t[(y-1)*w+x] - t[(y+1)*w+x];"
WIDE = DOWN.replace("FOR(x,1,w-1)", "FOR(x,0,w)")
MALLOC, CALLOC = "float *t = malloc(4L * h * w + 4);", "float *t = calloc(h * w + 1, 4);"

# Name: body, and the periods of each temporary.
PIPELINES = {
    "malloc": (f"{MALLOC} if (!t) return; {ACROSS} {DOWN} free(t);", [(3, None)]),
    "stack": (f"float t[h * w + 1]; {ACROSS} {DOWN}", [(3, None)]),
    "borders from calloc": (f"{CALLOC} {ACROSS} {WIDE} free(t);", [(3, None)]),
    "borders from memset": (f"{MALLOC} memset(t, 0, 4L * h * w); {ACROSS} {WIDE} free(t);", [(3, None)]),
    "skipped stores": (
        f"{CALLOC} FOR(y,0,h) FOR(x,0,w) if (a[y*w+x] > .5f) t[y*w+x] = a[y*w+x]; {WIDE} free(t);",
        [(3, None)],
    ),
    "clamped rows": (
        f"{MALLOC} {ACROSS} FOR(y,0,h) FOR(x,1,w-1) b[y*w+x] = t[(y ? y-1 : 0)*w+x] - t[y*w+x]; free(t);",
        [(2, None)],
    ),
    "columns first": (
        f"{MALLOC} {ACROSS} FOR(x,1,w-1) FOR(y,1,h) b[y*w+x] = t[(y-1)*w+x] - t[y*w+x]; free(t);",
        [(2, None)],
    ),
    "every other row": (
        f"{MALLOC} {ACROSS} FOR(y,0,h/2) FOR(x,1,w-1) b[y*w+x] = t[2*y*w+x] - t[(2*y+1)*w+x]; free(t);",
        [(2, None)],
    ),
    "used twice": (
        f"{MALLOC} {ACROSS} {DOWN} {ACROSS.replace('a[', 'b[')} {DOWN.replace('b[', 'a[')} free(t);",
        [(3, None), (3, None)],
    ),
    "refilled in a loop": (
        f"{CALLOC} FOR(k,0,2) {{ {ACROSS} {WIDE.replace('= t', '+= t')} }} free(t);",
        [(1, 3, None)],
    ),
    "two images in one buffer": (
        """float *t = malloc(8L * h * w + 4), *u = t + h * w;
           FOR(y,0,h) FOR(x,0,w) t[y*w+x] = a[y*w+x] + 1, u[y*w+x] = a[y*w+x] * 3;
           FOR(y,1,h) FOR(x,0,w) b[y*w+x] = t[(y-1)*w+x] * t[y*w+x] - u[y*w+x]; free(t);""",
        [(2, None), (1, None)],
    ),
    "rows that wrap around": (
        f"""{MALLOC} {ACROSS} FOR(y,0,h) FOR(x,1,w-1) b[y*w+x] = t[(y+h-1)%h*w+x] - t[(y+1)%h*w+x];
            free(t);""",
        [(3, None)],
    ),
    "borders and corners set by hand": (
        f"""if (h < 2 || w < 3) return; {MALLOC} {ACROSS} FOR(y,1,h-1) t[y*w] = t[y*w+1], t[y*w+w-1] = 2;
            t[0] = t[w-1] = 3; t[(h-1)*w] = t[(h-1)*w+w-1] = 4; {WIDE} free(t);""",
        [(3, None)],
    ),
    "constant rows": (
        """float *t = malloc(256L * h + 4); FOR(y,0,h) FOR(x,0,64) t[y*64+x] = a[y] * x;
           FOR(y,1,h) FOR(x,0,64) b[x] += t[(y-1)*64+x] * t[y*64+x]; free(t);""",
        [(2, None)],
    ),
}


def source(body):
    return f"{HEADER}void f(int h, int w, float *a, float *b) {{ {body} }}"


def scop_of(body):
    return ps.parse(source(body)).scops()[-1]


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_keeps_only_its_live_rows(name):
    body, periods = PIPELINES[name]

    def chosen(scop):
        schedule = choose_schedule(scop, AVX2).schedule
        assert [array.periods for array in schedule.scop.arrays if array.replaces] == periods
        return ps.Schedule.from_script(scop, schedule.to_script())

    code = generated(source(body), chosen, target=AVX2)
    assert not code.remarks
    a, b = np.random.default_rng(0).random((2, 70 * 70), np.float32)
    assert code.run(70, 70, a, b) == OPTIMIZED
    for h, w in [(0, 70), (1, 70), (2, 70), (3, 70), (70, 0), (9, 2), (9, 9)]:
        code.run(h, w, a, b)


def test_a_window_of_any_height_has_a_ring_while_it_fits():
    window = "FOR(y,0,h-r) FOR(x,1,w-1) FOR(k,0,r+1) b[y*w+x] += t[(y+k)*w+x];"
    text = source(f"{MALLOC} {ACROSS} {window} free(t);").replace("int w,", "int w, int r,")

    def chosen(scop):
        schedule = choose_schedule(scop, AVX2).schedule
        assert any(array.periods and array.ring_when is not None for array in schedule.scop.arrays)
        return schedule

    code = generated(text, chosen, target=AVX2)
    a, b = np.random.default_rng(0).random((2, 200 * 70), np.float32)
    for height in (0, 2, 62, 63, 64, 65, 127, 128, 129):
        assert code.run(200, 70, height, a, b) == OPTIMIZED


def test_the_original_loops_still_get_their_zeros():
    body = f"{MALLOC} memset(t, 1, 4L * h * w); b[0] = t[h]; free(t);"
    for zeroed in ("borders from calloc", "borders from memset"):
        text = source(f'{{ {body} }} __asm__ volatile(""); {PIPELINES[zeroed][0]}')
        code = generated(text, lambda scop: choose_schedule(scop, AVX2).schedule, target=AVX2)
        assert "to.zero" in code.text
        a = np.random.default_rng(0).random(70 * 71, np.float32)
        assert code.run(70, 70, a, (a, 3)) == FALLBACK


@pytest.mark.parametrize(
    "body",
    [
        f"{MALLOC} {ACROSS} {DOWN} look(0); b[0] = t[w + 1]; free(t);",
        f"{MALLOC} {ACROSS} {DOWN} look(t); free(t);",
        f"{MALLOC} *(float **)b = t; {ACROSS} {DOWN}",
        f"{MALLOC} look((void *)((long)t + 1)); {ACROSS} {DOWN}",
        f"static float t[10000]; {ACROSS} {DOWN}",
        f"{CALLOC} FOR(k,0,9) {{ look(0); {DOWN} {ACROSS} }} free(t);",
        f"{CALLOC} FOR(k,0,9) {{ look(0); {ACROSS} {WIDE} h--; }} free(t);",
        f"float *old = a; FOR(k,0,9) {{ {MALLOC} b[0] = old[w + 1]; look(0); {ACROSS} {DOWN} old = t; }}",
    ],
)
def test_an_array_that_may_be_read_later_does_not_die(body):
    assert not dying_arrays(scop_of(body))
    with pytest.raises(ps.PolyscopError, match="no array dies"):
        ps.Schedule(scop_of(body)).localize()


def test_an_array_dies_in_each_step_of_a_loop_that_is_not_modelled():
    assert dying_arrays(scop_of(f"{CALLOC} FOR(k,0,9) {{ look(0); {ACROSS} {WIDE} }} free(t);"))


def test_other_first_contents_than_zeros_stay_where_they_are():
    scop = scop_of(f"{MALLOC} memset(t, 1, 4L * h * w); {ACROSS} {WIDE} free(t);")
    with pytest.raises(ps.PolyscopError, match="put in t before"):
        ps.Schedule(scop).localize("t")
    assert not any(array.replaces for array in ps.auto_schedule(scop, cpu="haswell").scop.arrays)


def test_a_ring_follows_the_order():
    def periods(schedule):
        return next(array.periods for array in schedule.scop.arrays if array.replaces)

    local = ps.Schedule(scop_of(PIPELINES["malloc"][0])).localize("t").contract()
    fused = local.shift("y#2", 1).fuse("y")
    assert (periods(local), periods(fused)) == ((), (3, None))
    assert periods(local.shift("y#2", 4).fuse("y")) == (6, None)
    assert "t[y % 3][x] =" in fused.to_c()


def test_a_schedule_with_fills_is_printed_and_read_back():
    scop = scop_of(PIPELINES["borders from calloc"][0])
    schedule = ps.auto_schedule(scop, cpu="haswell")
    assert "t[y % 3, 0] = 0.0" in schedule.to_python() and "__fill_" in str(schedule.scop)
    assert schedule.scop.to_json()
    for again in (ps.Schedule(scop, schedule.tree), ps.Schedule.from_jscop(scop, schedule.to_jscop())):
        assert any(array.periods for array in again.scop.arrays)


def test_explain_tells_of_the_ring():
    report = str(ps.parse(source(PIPELINES["malloc"][0])).explain(cpu="haswell"))
    assert "t is not needed after the loops: only 3 rows of it kept" in report


def test_a_python_kernel_keeps_few_rows_of_its_own_arrays():
    @ps.jit
    def sharpen(u):
        across = np.zeros(u.shape)
        across[:, 1:-1] = u[:, :-2] + u[:, 2:]
        down = across[:-2] + across[2:]
        return u[1:-1] * 3 - down

    u = np.random.default_rng(0).random((90, 80))
    report = str(sharpen.program(u).explain(cpu="haswell"))
    assert "across is not needed" in report and "down is not needed" in report
    np.testing.assert_array_equal(sharpen(u), sharpen.py_func(u))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ((rings, "_period", lambda *_: 2), "has to follow"),
        ((rings, "_size", lambda ring, k: ring.shape[k] if k else isl.PwAff("{ [(2)] }")), "too small"),
        ((localizing, "_fills", lambda *_: ()), "another value"),
    ],
)
def test_the_checker_refuses_a_short_ring_and_missing_zeros(monkeypatch, fault, words):
    program = ps.parse(source(PIPELINES["borders from calloc"][0]))
    monkeypatch.setattr(*fault)
    remarks = program.apply(ps.auto_schedule(program.scops()[0], cpu="haswell")).remarks
    assert any("checker" in remark.message and words in remark.message for remark in remarks)


def test_the_checker_refuses_to_drop_an_array_that_lives_on():
    program = ps.parse(source(f"{MALLOC} {ACROSS} {DOWN} look(t);"))
    [scop] = program.scops()
    local = localizing.localize(scop, [array for array in scop.arrays if array.source_name == "t"])
    assert any("another value" in remark.message for remark in program.apply(ps.Schedule(local)).remarks)
