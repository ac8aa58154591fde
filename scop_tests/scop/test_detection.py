"""SCoPs are maximal, and each loop outside them has a reason at the right line."""

import islpy as isl
import pytest

from polyscop.ir import print_function
from polyscop.scop import find_scops, limits
from scop_tests.scop.models import detection, model, program

LOOP = "for (int i = 0; i < n; i++)"
REJECTED = [  # The culprit is on line 3.
    ("unknown-call", "the call to g", f"{LOOP}\n g();"),
    ("ordered-access", "a is volatile", f"{LOOP}\n ((volatile int *)a)[i] = 0;"),
    ("stack-allocation", "stack memory", f"{LOOP}\n {{ int t[n]; t[a[i]] = 1; a[i] = t[0]; }}"),
    ("data-dependent-exit", "read from a", f"{LOOP} {{ a[i]++;\n if (a[i + 1] < 0) break; }}"),
    ("data-dependent-exit", "depends on i", "\nfor (int i = 1; i < n; i *= 2) a[i] = 0;"),
    ("data-dependent-exit", "depends on x", "\nfor (float x = 1; x < n; x *= 2) a[0]++;"),
    ("non-affine-bound", "i*i", "\nfor (int i = 0; i * i < n; i++) a[i] = 0;"),
    ("data-dependent-call", "the call to abort", f"{LOOP} {{ if (a[i]++ < 0)\n abort(); }}"),
    ("variant-base", "read from rows", f"{LOOP}\n {{ int *row = rows[i]; row[0] = 0; rows[i + 1] = row; }}"),
    ("unbounded-loop", "never end", "\nfor (unsigned char i = 0; i != 3; i += 2) a[0]++;"),
    ("unbounded-loop", "never end", "\nfor (;;) a[0]++;"),
    ("no-effect", "computes nothing", f"\n{LOOP};"),
]


def function(body):
    return f"void g(void), abort(void); void f(int n, int *a, int **rows) {{\n{body} }}"


@pytest.mark.parametrize(("code", "words", "body"), REJECTED)
def test_rejection(code, words, body):
    found = detection(function(body))
    [rejection] = found.rejections.values()
    assert not found.scops
    assert (
        (rejection.code, rejection.location.line) == (code, 3)
        and words in rejection.message
        and rejection.hint
    )


def test_a_jump_into_a_loop_spoils_the_nest_around_it():
    body = f"{LOOP} {{ int j = 0; if (i & 1) goto in; for (; j < n; j++) {{ a[j]++; in: a[j + 1] *= 3; }} }}"
    assert [rejection.code for rejection in detection(function(body)).rejections.values()] == ["irreducible"]


def names(found):
    return [[loop.name for loop in scop.loops] for scop in found.scops]


def test_nests_are_joined_up_to_what_cannot_be_modelled():
    loops = [f"for (int {name} = 0; {name} < n; {name}++) a[{name}] += 1;" for name in "ijklm"]
    body = f"{loops[0]} {loops[1]} g(); {loops[2]} n = a[3]; {loops[3]} {loops[4]}"
    assert names(detection(function(body))) == [["i", "j"], ["k"], ["l", "m"]]


def test_an_approximate_nest_stands_alone():
    found = detection(function(f"{LOOP} a[i] = 0; for (int j = 0; j < n; j++) a[a[j]]++; {LOOP} a[i] *= 2;"))
    assert names(found) == [["i"], ["j"], ["i"]]


def test_loops_in_a_main_loop_and_before_exit_are_found():
    assert names(detection(function(f"for (;;) {{ g(); {LOOP} a[i]++; }}"))) == [["i"]]
    assert names(detection(function(f"{LOOP} a[i]++; abort();"))) == [["i"]]


def test_a_long_function_gives_several_scops():
    found = detection(function(f"{LOOP} a[i] += 1;" * (limits.MAX_JOINED_LOOPS + 3)))
    assert [len(scop.loops) for scop in found.scops] == [limits.MAX_JOINED_LOOPS, 3] and not found.rejections


def test_a_deep_nest_keeps_its_inner_loops():
    found = detection(function(LOOP * (limits.MAX_DEPTH + 1) + "a[i]++;"))
    assert [scop.depth for scop in found.scops] == [limits.MAX_DEPTH]
    assert [rejection.code for rejection in found.rejections.values()] == ["too-large"]


def test_a_spent_budget_is_a_rejection(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPERATIONS", 50)
    found = detection(function(f"{LOOP} a[i]++;"))
    assert not found.scops and [rejection.code for rejection in found.rejections.values()] == [
        "budget-exceeded"
    ]


def test_detection_edits_nothing():
    [checked] = program(function(f"{LOOP} if (a[i]) a[i + 1] = 0;")).select("f")
    assert checked.blocks
    before = print_function(checked)
    assert find_scops(checked).scops and print_function(checked) == before


def test_awkward_names_are_distinct_and_can_be_read_back():
    scop = model("""void f(int min, int mod, int Floor, int i0, int größe, int grosse, int 幅,
        double *é, double *e) {
        for (int i = min + Floor; i < mod + i0 + 幅; i++) é[i + größe] = e[i + grosse]; }""")
    named = [item.name for item in (*scop.parameters, *scop.arrays)]
    assert len(set(named)) == len(named) == 9
    assert {parameter.source_name for parameter in scop.parameters} >= {"min", "größe", "幅"}
    [statement] = scop.statements
    assert isl.Set(str(statement.domain)).is_equal(statement.domain)
    assert all(isl.Map(str(access.relation)).is_equal(access.relation) for access in statement.accesses)


def test_text_shows_the_shape_and_what_is_assumed():
    text = str(
        model("""void f(int n, int m, int pitch, float *a, float *b) {
        for (int i = 0; i < n; i++) for (int j = 1; j < m; j++) a[i * pitch + j] = b[j]; }""")
    )
    for part in (
        "float MemRef_a[*][pitch];",
        "a does not overlap b",
        "pitch >= m",
        "j = i1 + 1",
        "MustWriteAccess",
    ):
        assert part in text
