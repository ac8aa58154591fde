"""Models that are stated in isl's notation and have no code."""

import json

import islpy as isl
import pytest
import sympy
from matplotlib import pyplot

import polyscop as ps
from polyscop.plot.sample import Sample

PRODUCT = {
    "domain": "[n] -> { Z[i, j] : 0 <= i, j < n; S[i, j, k] : 0 <= i, j, k < n }",
    "reads": "{ S[i, j, k] -> C[i, j]; S[i, j, k] -> A[i, k]; S[i, j, k] -> B[k, j] }",
    "writes": "{ Z[i, j] -> C[i, j]; S[i, j, k] -> C[i, j] }",
    "schedule": "{ Z[i, j] -> [i, j, 0]; S[i, j, k] -> [i, j, 1, k] }",
}
STENCIL = {
    "domain": "[n] -> { S[i, j] : 0 < i < n and 0 <= j < n }",
    "reads": "{ S[i, j] -> A[i - 1, j + 1] }",
    "writes": "{ S[i, j] -> A[i, j] }",
}


def stated(parts, **changes):
    return ps.Scop.from_isl(**parts | changes)


def verdicts(scop):
    return [(loop.name, loop.is_parallel) for loop in scop.dependences().loops]


def test_dependences_are_those_written_by_hand():
    scop = stated(PRODUCT)
    assert [statement.name for statement in scop.statements] == ["Z", "S"]
    assert [access.array.name for access in scop.statements[1].accesses] == ["C", "A", "B", "C"]
    flow = isl.UnionMap(
        "[n] -> { Z[i, j] -> S[i, j, 0] : 0 <= i, j < n;"
        " S[i, j, k] -> S[i, j, k + 1] : 0 <= i, j < n and 0 <= k < n - 1 }"
    )
    assert scop.dependences().raw.is_equal(flow)
    assert verdicts(scop) == [("i", True), ("j", True), ("k", False)]
    assert not scop.dependences().reductions  # The operator is not known.
    assert "S" in str(scop) and json.dumps([scop.to_json(), scop.dependences().to_json()])


def test_objects_and_trees_give_the_same_model():
    scop = stated(PRODUCT)
    accesses = [access for statement in scop.statements for access in statement.accesses]
    for order in (scop.schedule, str(scop.schedule), scop.schedule.get_map()):
        again = ps.Scop.from_isl(
            isl.UnionSet(PRODUCT["domain"]),
            isl.UnionMap(PRODUCT["reads"]),
            [access.relation for access in accesses if access.is_write],
            order,
        )
        assert again.dependences().all.is_equal(scop.dependences().all)
        assert str(ps.Schedule(again)) == str(ps.Schedule(scop))


@pytest.mark.parametrize(
    ("order", "kind", "vector", "expected"),
    [
        (None, "RAW", "(1, -1)", [("i", False), ("j", True)]),
        ("{ S[i, j] -> [j, i] }", "WAR", "(1, -1)", [("j", False), ("i", True)]),
        ("{ S[i, j] -> [n - i, j] }", "WAR", "(1, 1)", [("i", False), ("j", True)]),
        ("{ S[i, j] -> [i + j, i] }", "RAW", "(0, 1)", [("c0", True), ("i", False)]),
    ],
)
def test_the_schedule_decides_the_loops(order, kind, vector, expected):
    scop = stated(STENCIL, schedule=order)
    assert [(each.kind, each.vector) for each in scop.dependences().per_access] == [(kind, vector)]
    assert verdicts(scop) == expected
    assert scop.statements[0].domain.is_equal(isl.Set(STENCIL["domain"]))
    assert "S(" in ps.Schedule(scop).to_c()


@pytest.mark.parametrize(
    "order",
    [
        "{ Z[i, j] -> [i, j, 0, 0]; S[i, j, k] -> [i, j, k, 1] }",
        "{ Z[i, j] -> [i, j, i]; S[i, j, k] -> [i, j, i + k + 1] }",
    ],
)
def test_a_statement_leaves_a_loop_that_it_only_precedes(order):
    scop = stated(PRODUCT, schedule=order)
    assert [len(statement.loops) for statement in scop.statements] == [2, 3]
    assert scop.dependences().all.is_equal(stated(PRODUCT).dependences().all)


def test_strides_ranges_and_may_writes():
    scop = ps.Scop.from_isl(
        "[n] -> { S[i, 0] : 0 <= i < n and i mod 3 = 0; T[]; Never[i] : false }",
        reads="{ T[] -> A[x] : 0 <= x < n; S[i, j] -> A[i - 3] }",
        may_writes="{ S[i, j] -> A[i] }",
        schedule="{ S[i, j] -> [i]; T[] -> [n] }",
        context="{ : n > 5 }",
    )
    carried, last = scop.dependences().per_access
    assert (carried.vector, carried.exact, last.sink.name) == ("(1, 0)", False, "T")
    assert "i += 3" in ps.Schedule(scop).to_c()


def test_steps_are_checked_and_listed():
    scop = stated(STENCIL)
    with pytest.raises(ps.IllegalSchedule, match=r"\(i=2, j=0\) reads A\[1\]\[1\]"):
        ps.Schedule(scop).interchange("i", "j")
    tiled = ps.Schedule(scop).skew("j", "i").tile(i=8, j=8)
    assert "S(i, j - i)" in tiled.to_python()
    assert str(ps.Schedule.from_script(scop, tiled.to_script())) == str(tiled)
    times = ps.Schedule.from_jscop(scop, tiled.to_jscop()).tree.get_map()
    assert times.is_equal(tiled.tree.get_map().intersect_domain(times.domain()))


@pytest.mark.parametrize(
    "order", [PRODUCT["schedule"], "{ Z[i, j] -> [j, -i, 0]; S[i, j, k] -> [j, -i, 1, -k] }"]
)
def test_automatic_schedules(order):
    scop = stated(PRODUCT, schedule=order)
    chosen = ps.auto_schedule(scop, cpu="x86-64-v3", threads=2)
    assert {"vectorize", "parallelize"} <= {step.name for step in chosen.steps}
    assert str(ps.Schedule.from_script(scop, chosen.to_script())) == str(chosen)
    assert "S(" in str(ps.isl_schedule(scop))


def test_counts():
    counts, n = ps.Counts(stated(PRODUCT, context="[n] -> { : n > 0 }")), sympy.Symbol("n")
    assert sympy.expand(counts.instances) == n**3 + n**2
    assert (counts.loads, counts.footprint("B")) == (3 * n**3, n**2)
    with pytest.raises(ps.NotCountable, match="only a model"):
        _ = counts.operations


def test_the_first_iterations_are_counted_from_where_a_loop_starts():
    scop = ps.Scop.from_isl("{ S[i, j] : -3 <= i <= 3 and i <= j <= 9 }", schedule="{ S[i, j] -> [-i, j] }")
    shown = {point for _, point in Sample(scop, scop.statements, {}, size=4, first=2).points()}
    assert shown == {(3, 3), (3, 4), (2, 2), (2, 3)}


def test_pictures_and_displays():
    scop = stated(STENCIL, schedule="{ S[i, j] -> [-j, i] }")
    assert ps.plot.domain(scop, n=4).get_title()
    assert ps.plot.schedule(ps.Schedule(scop).tile(j=2), n=4).get_title()
    assert ps.plot.footprint(scop, "A", n=4).get_title()
    assert ps.plot.dependence_graph(scop).get_title()
    pyplot.close("all")
    for shown in (scop, scop.statements[0], scop.dependences(), ps.Schedule(scop)):
        assert "%" not in shown._repr_html_() + repr(shown)


def test_there_is_no_code():
    scop = stated(STENCIL)
    program = ps.parse("define void @f() { ret void }", "ll")
    for ask in (program.compile, ps.loop_ir, lambda _: ps.validate(scop, 3)):
        with pytest.raises(ps.PolyscopError, match=r"there is no code to \w+: model is only a model"):
            ask(ps.Schedule(scop))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"domain": "S[i] : 0 <= i < 4"}, "domain is not written like"),
        ({"domain": "{ S[i, j] : 0 <= i, j < n }"}, r"declare the parameters before the brace: \[n\]"),
        ({"domain": "{ S[i, j] : 0 <= i, j }"}, "which is infinite"),
        ({"domain": "{ [i] : 0 <= i < 4 }"}, "a statement is a name with indices"),
        ({"domain": "{ }"}, "domain is empty"),
        ({"domain": 3}, "domain must be isl text"),
        ({"reads": "{ S[i, j] -> A[i, j]; S[i, j] -> B[i * j] }"}, r"reads has 'S\[i, j\] -> B\[i \* j\]'"),
        ({"reads": "{ S[i, j] }"}, "not an isl map"),
        ({"reads": "{ S[i] -> A[i, i] }"}, r"but the statements are S\[i, j\]"),
        ({"reads": "{ S[i, j] -> A[i] }"}, "A has 1 subscript"),
        ({"writes": "{ S[i, j] -> [i] }"}, "an element is written like"),
        ({"schedule": "{ S[i, j] -> [i] }"}, r"one time to both S\[.*\] and S\[.*\], with n = "),
        ({"schedule": "{ S[i, j] -> [i, j] : j > 0 }"}, r"no time to S\[\d+, 0\]"),
        ({"schedule": "{ S[i, j] -> [i, j, t] }"}, "more than one time"),
        ({"schedule": "{ S[i, j] -> [floor(j/4), i, j] }"}, "more loops than it has dimensions"),
        ({"context": "{ : n < 0 < n }"}, "holds for no value"),
        ({"domain": "{ S[i, j] : 0 <= i, j < 4; T[] }"}, "needs a schedule"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ps.PolyscopError, match=message):
        stated(STENCIL, **changes)
