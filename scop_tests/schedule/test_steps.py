"""Manual steps: what they produce, what they refuse, and how they say so."""

import pickle

import islpy as isl
import pytest

import polyscop as ps
from scop_tests.schedule.kernels import (
    ACCUMULATED_PRODUCT,
    DOWNWARD,
    PRODUCT,
    SCALED_PRODUCT,
    SOLVER,
    STENCIL,
    TWO_PASSES,
    assert_same_results,
    load,
    start,
)


def refusal(step, *arguments, **named):
    with pytest.raises(ps.IllegalSchedule) as caught:
        step(*arguments, **named)
    return caught.value


@pytest.mark.parametrize("body", [PRODUCT, SCALED_PRODUCT, ACCUMULATED_PRODUCT])
def test_interchange_and_tile_a_product(body):
    schedule = start(body).interchange("j", "k").tile(i=4, k=4)
    assert "i_tile k_tile i k j" in " ".join(label.split("#")[0] for label in schedule.loops)
    assert_same_results(body, schedule)


@pytest.mark.parametrize(
    ("body", "steps", "loops"),
    [
        (STENCIL, lambda s: s.skew("j", by="i").interchange("i", "j").parallelize("j"), "j i"),
        (STENCIL, lambda s: s.skew("j", "i").tile(i=2, j=3), "i_tile j_tile i j"),
        (STENCIL, lambda s: s.reverse("j").interchange("j", "i"), "j i"),
        (STENCIL, lambda s: s.skew("i", by="j", factor=-1).parallelize("j"), "i j"),
        (STENCIL, lambda s: s.strip_mine("j", 8).strip_mine("j", 2).unroll("j", 2), "i j_tile j_tile2 j"),
        (SOLVER, lambda s: s.interchange("j", "k"), "i k j"),
        (TWO_PASSES, lambda s: s.shift("j#2", 1).fuse("j"), "i j"),
        (TWO_PASSES, lambda s: s.distribute("i").interchange("i#2", "j@6"), "i#1 j#1 j#2 i#2"),
        (TWO_PASSES, lambda s: s.distribute("i", after="j#1").fuse("i#1", "i#2"), "i j#1 j#2"),
        (TWO_PASSES, lambda s: s.tile({"i": 2, "j#2": 4}), "i#1 j#1 i_tile j_tile i#2 j#2"),
        (DOWNWARD, lambda s: s.interchange("i", "j").tile(i=2, j=2), "j_tile i_tile j i"),
        (PRODUCT, lambda s: s.vectorize("j").unroll_and_jam("i", 2), "i j k"),
        (PRODUCT, lambda s: s.unroll_and_jam("j", 2).vectorize("j", 4), "i j k"),
        (ACCUMULATED_PRODUCT, lambda s: s.parallelize("i").vectorize("j", 4), "i j k"),
    ],
)
def test_steps_keep_the_results(body, steps, loops):
    schedule = steps(start(body))
    assert schedule.loops == loops.split()
    assert_same_results(body, schedule)


def test_a_schedule_never_changes():
    schedule = start(PRODUCT)
    before = str(schedule)
    assert str(schedule.interchange("i", "k")) != before
    assert str(schedule) == before
    with pytest.raises(AttributeError):
        schedule.tree = None


def test_listings():
    schedule = start(STENCIL).reverse("j").parallelize("j")
    assert schedule.to_c().split("\n")[1:] == [
        "for (long i = 1; i < n; i++) {",
        "    for (long j = n - 2; j >= 0; j--) {  // parallel",
        "        A[i][j] = A[i - 1][j + 1] + A[i][j];",
        "    }",
        "}",
    ]
    assert "    for j in range(n - 2, -1, -1):  # parallel" in schedule.to_python()
    assert "s += A[i][k] * B[k][j];" in str(start(ACCUMULATED_PRODUCT))


def test_a_witness_speaks_in_the_users_terms():
    error = refusal(start(STENCIL).interchange, "i", "j")
    assert str(error) == (
        "(i=2, j=0) reads A[1][1] on line 5, which (i=1, j=1) writes on line 5; "
        "it would now run first (with n=3)"
    )
    assert (error.witness.kind, error.witness.element, error.witness.exact) == ("RAW", (1, 1), True)
    assert error.witness.sink.variables == (("i", 2), ("j", 0))


@pytest.mark.parametrize(
    ("body", "step", "consequence"),
    [
        (STENCIL, lambda s: s.tile(i=2, j=2), "run first"),
        (STENCIL, lambda s: s.reverse("i"), "run first"),
        (STENCIL, lambda s: s.parallelize("i"), "in parallel"),
        (STENCIL, lambda s: s.unroll_and_jam("i", 2), "run first"),
        (
            STENCIL,
            lambda s: s.parallelize("j").skew("j", "i").interchange("i", "j").reverse("i").reverse("j"),
            "",
        ),
        (PRODUCT, lambda s: s.vectorize("k"), "lanes of one vector"),
        (ACCUMULATED_PRODUCT, lambda s: s.reverse("k"), "run first"),
        (TWO_PASSES, lambda s: s.fuse("j", "j"), "run first"),
    ],
)
def test_illegal_steps(body, step, consequence):
    error = refusal(step, start(body))
    assert error.witness is not None and consequence in str(error)


def test_fusion_must_not_overwrite_what_the_first_loop_still_reads():
    body = """
    for (long i = 0; i < n; i++) B[1][i] = A[1][i] - A[1][0];
    for (long i = 0; i < n; i++) A[1][i] = 1;"""
    assert "(i=0) overwrites A[1][0] on line 4, which (i=1) reads on line 3" in str(
        refusal(start(body).fuse, "i")
    )


def test_a_witness_names_a_scalar_and_not_the_element_that_could_hold_it():
    error = refusal(start(ACCUMULATED_PRODUCT).reverse, "k")
    assert str(error).startswith("(i=0, j=0, k=1) reads s on line 7, which (i=0, j=0, k=0) writes on line 7")


def test_a_scalar_gets_a_temporary_where_its_final_element_would_be_in_the_way():
    body = """
    for (long i = 0; i < n; i++)
      for (long j = 0; j < n; j++) {
        double s = 0;
        for (long k = 0; k < n; k++) s += A[i][k] * B[k][j];
        C[i][0] = s;
      }"""
    assert_same_results(body, start(body).interchange("j", "k"))


def test_witnesses_where_dependences_have_many_pieces():
    body = """
    for (long k = 0; k < n; k++)
      for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++) A[i][j] += A[i][k] * A[k][j];"""
    steps = start(body).legal_steps("j")
    assert "interchange('j', 'i')" in steps and "interchange('j', 'k')" not in steps


def test_an_indirect_subscript_is_named():
    [scop] = ps.parse(
        "void f(int a[restrict][9], const int *restrict from) {"
        "for (int r = 1; r < 9; r++) for (int c = 0; c < 8; c++) a[r][c] = a[from[r]][c + 1]; }"
    ).scops()
    schedule = ps.Schedule(scop)
    errors = [refusal(schedule.interchange, "r", "c"), refusal(schedule.tile, r=4, c=4)]
    for error in [*errors, refusal(schedule.parallelize, "r")]:
        assert "may read" in str(error) and "a[from[r]][c + 1]" in str(error)
        assert not error.witness.exact


def test_reassociation_frees_the_order_of_updates_but_not_threads():
    schedule = ps.Schedule(load(SCALED_PRODUCT)[1], reassociate=True)
    assert "k--" in str(schedule.reverse("k"))
    assert "in parallel" in str(refusal(schedule.parallelize, "k"))
    assert "lanes" in str(refusal(schedule.reverse("k").vectorize, "k"))
    assert_same_results(PRODUCT, ps.Schedule(load(PRODUCT)[1], reassociate=True).interchange("i", "k"))


def test_legal_steps():
    steps = start(STENCIL).legal_steps("j")
    assert {"reverse('j')", "parallelize('j')", "skew('j', 'i')"} <= steps.keys()
    assert "interchange('j', 'i')" not in steps and "distribute('j')" not in steps
    assert "interchange('j', 'i')" in steps["skew('j', 'i')"].legal_steps("j")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s.reverse("j"), r"j#1 \(line 4\); or j#2 \(line 6\)"),
        (lambda s: s.reverse("q"), "no loop 'q'; the loops are i, j#1 to j#2"),
        (lambda s: s.interchange("j#1", "j#2"), "lie within each other"),
        (lambda s: s.interchange("i", "i"), "lie within each other"),
        (lambda s: s.fuse("i", "j#1"), "side by side"),
        (lambda s: s.reverse("j#1").fuse("j"), "opposite directions"),
        (lambda s: s.distribute("j#1"), "nothing to distribute"),
        (lambda s: s.distribute("i", after="j#2"), "not between two parts"),
        (lambda s: s.tile(), "size for each loop"),
        (lambda s: s.tile(i=0), "integer from 1"),
        (lambda s: s.tile(i=2.5), "integer from 1"),
        (lambda s: s.unroll("i", 10**9), "integer from 1"),
        (lambda s: s.vectorize("i", 3), "power of two"),
        (lambda s: s.vectorize("i").vectorize("j#1"), "is vectorized"),
        (lambda s: ps.Schedule([s.scop]), "one Scop"),
        (lambda s: ps.Schedule(s.scop, "{ oops"), "not an isl UnionMap or Schedule"),
    ],
)
def test_bad_requests(step, message):
    with pytest.raises(ps.PolyscopError, match=message):
        step(start(TWO_PASSES))


def mapped(body, text):
    scop = load(body)[1]
    return ps.Schedule(scop, isl.UnionMap(text.replace("S[", f"{scop.statements[0].name}[")))


def test_from_a_map_or_a_tree():
    schedule = mapped(PRODUCT, "{ S[i, j, k] -> [floor(j / 2), k, i, j] }")
    assert schedule.loops == ["j_tile", "k", "i", "j"]
    assert_same_results(PRODUCT, schedule.interchange("k", "i"))
    again = ps.Schedule(load(PRODUCT)[1], str(schedule.tree))
    assert str(again) == str(schedule)


def test_a_tree_for_rewritten_scalars_fits_the_original_scop():
    schedule = start(ACCUMULATED_PRODUCT).interchange("j", "k")
    assert str(ps.Schedule(load(ACCUMULATED_PRODUCT)[1], schedule.tree)) == str(schedule)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{ S[i, j, k] -> [i, j, k] : j != 1 }", r"\(i=0, j=1, k=0\) .* would never run"),
        ("{ }", "would never run"),
        ("{ S[i, j, k] -> [i, k] }", "at the same time"),
        ("{ S[i, j, k] -> [i, j, k, t] : 0 <= t <= 1 }", "more than once"),
        ("{ S[i, j, k] -> [i, j, -k] }", "run first"),
        ("{ S[i, j] -> [i, j] }", "has no statement"),
        ("[m] -> { S[i, j, k] -> [i + m, j, k] }", "no parameter m"),
    ],
)
def test_bad_maps(text, message):
    with pytest.raises(ps.IllegalSchedule, match=message):
        mapped(PRODUCT, text)


def test_bad_trees():
    scop = load(TWO_PASSES)[1]
    first, second = (isl.Schedule.from_domain(statement.domain) for statement in scop.statements)
    assert "at the same time" in str(refusal(ps.Schedule, scop, first.sequence(second)))
    first, second = (scop.schedule.intersect_domain(statement.domain) for statement in scop.statements)
    assert "would never run" in str(refusal(ps.Schedule, scop, first))
    assert "would now run first" in str(refusal(ps.Schedule, scop, second.sequence(first)))
    assert "either might run first" in str(refusal(ps.Schedule, scop, first.set(second)))
    assert ps.Schedule(scop, first.sequence(second)).loops == ["i#1", "j#1", "i#2", "j#2"]


def test_steps_can_follow_the_automatic_scheduler():
    schedule = ps.auto_schedule(load(PRODUCT)[1])
    assert len(schedule.loops) > 3 and "vectorize" in str(schedule)
    assert_same_results(PRODUCT, schedule.shift(schedule.loops[0], 1))


def test_an_automatic_schedule_exports_for_the_scop_that_it_was_asked_about():
    scop = load(ACCUMULATED_PRODUCT)[1]
    schedule = ps.auto_schedule(scop)
    assert schedule.scop is not scop
    assert ps.Schedule.from_jscop(scop, schedule.to_jscop()).loops == schedule.loops


def test_a_refusal_can_come_from_another_process():
    [scop] = ps.parse("void f(int n, int *a) { for (int i = 1; i < n; i++) a[i] = a[i - 1]; }").scops()
    with pytest.raises(ps.IllegalSchedule) as caught:
        ps.Schedule(scop).reverse("i")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_fusion_keeps_what_was_asked_of_each_loop():
    [scop] = ps.parse("""void f(int n, int *a, int *b) {
      for (int i = 0; i < n; i++) a[i] = i;
      for (int j = 0; j < n; j++) b[j] = j;
    }""").scops()
    assert "// parallel, unroll 2" in str(ps.Schedule(scop).unroll("i", 2).parallelize("j").fuse("i", "j"))


def test_a_parallel_loop_without_threads_gives_a_warning():
    program = ps.parse("void f(int n, int *a) { for (int i = 0; i < n; i++) a[i] = i; }")
    with pytest.warns(UserWarning, match="one thread"):
        program.compile(ps.Schedule(*program.scops()).parallelize("i"))
