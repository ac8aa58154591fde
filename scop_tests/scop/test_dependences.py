"""Dependence relations and the questions that can be asked about them."""

import json
import pickle

import islpy as isl
import pytest

import polyscop as ps

STENCIL = """
void f(long n, double A[n][n]) {
  for (long i = 1; i < n; i++)
    for (long j = 0; j < n - 1; j++)
      A[i][j] = A[i - 1][j + 1];
}"""

PRODUCT = """
void f(int n, double A[n][n], double B[n][n], double C[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      double s = 0;
      for (int k = 0; k < n; k++) s += A[i][k] * B[k][j];
      C[i][j] = s;
    }
}"""


def scop_of(source):
    [scop] = ps.parse(source).scops()
    return scop


def over_one_loop(body, declarations="", result="0"):
    return scop_of(
        "double fmax(double, double);"
        "double f(long n, double *restrict a, int *restrict v, double *restrict out, int *restrict count) {"
        f"{declarations}; for (long i = 0; i < n; i++) {{ {body} }} return {result}; }}"
    )


def is_relation(scop, relation, text):
    """`S` in the text stands for the SCoP's only statement."""
    [statement] = scop.statements
    wanted = isl.UnionMap(text.replace("S[", f"{statement.name}["))
    context = scop.assumed_context
    return relation.intersect_params(context).is_equal(wanted.intersect_params(context))


def test_flow_anti_and_output_dependences():
    scop = over_one_loop("a[i] = a[i - 2] + a[i + 1];")
    found = scop.dependences()
    assert is_relation(scop, found.raw, "[n] -> { S[i] -> S[i + 2] : 0 <= i < n - 2 }")
    assert is_relation(scop, found.war, "[n] -> { S[i] -> S[i + 1] : 0 <= i < n - 1 }")
    assert found.waw.is_empty()
    assert found.exact
    assert scop.dependences() is found
    assert str(found).split("\n")[::2] == [f"\t{kind} dependences:" for kind in ("RAW", "WAR", "WAW")]


def test_memory_based_dependences_reach_past_later_writes():
    scop = over_one_loop("out[0] = a[i];")
    assert is_relation(scop, scop.dependences().waw, "[n] -> { S[i] -> S[i + 1] : 0 <= i < n - 1 }")
    every = scop.dependences(memory_based=True)
    assert is_relation(scop, every.waw, "[n] -> { S[i] -> S[j] : 0 <= i < j < n }")
    assert [(d.distance, d.direction) for d in every.per_statement] == [((None,), ("<",))]


def test_distance_direction_and_carrier():
    found = scop_of(STENCIL).dependences()
    [dependence] = found.per_access
    assert (dependence.kind, dependence.distance, dependence.direction) == ("RAW", (1, -1), ("<", ">"))
    assert (dependence.carrier.name, dependence.carrier.location.line) == ("i", 3)
    assert [(loop.name, loop.is_parallel) for loop in found.loops] == [("i", False), ("j", True)]
    assert found.loop("i").obstacles == (dependence,)
    assert dependence.headline.endswith("carried by i, distance (1, -1)")


@pytest.mark.parametrize(
    ("loops", "read", "distance"),
    [
        ("for (long i = 1; i < n; i++) for (long j = i; j < n; j++)", "A[i - 1][j]", (1, 0)),
        ("for (long i = n - 2; i >= 0; i--) for (long j = 0; j < n - 1; j++)", "A[i + 1][j + 1]", (1, -1)),
        ("for (long i = 0; i < n; i++) for (long j = 6; j < n; j += 3)", "A[i][j - 6]", (0, 2)),
    ],
)
def test_distances_are_in_steps_of_the_source_variables(loops, read, distance):
    scop = scop_of(f"void f(long n, double A[n][n]) {{ {loops} A[i][j] = {read}; }}")
    assert [dependence.distance for dependence in scop.dependences().per_access] == [distance]


def test_accesses_merge_into_statements():
    found = over_one_loop("a[i] = a[i - 1] + a[i - 3];").dependences()
    assert sorted(dependence.distance for dependence in found.per_access) == [(1,), (3,)]
    [merged] = found.per_statement
    assert len(merged.accesses) == 2
    assert merged.relation.is_equal(isl.Map.from_union_map(found.raw))


def test_a_scalar_accumulator_is_private_outside_its_reduction():
    i, j, k = scop_of(PRODUCT).dependences().loops
    assert i.is_parallel and j.is_parallel and j.private == ("s",)
    assert not k.is_parallel and k.is_parallel_but_for_reductions
    assert str(k).endswith("loop k is parallel but for a reduction (+ into s)")


def test_an_indirect_subscript_is_approximate_and_never_independent():
    found = over_one_loop("a[i] = a[v[i]] + 1;").dependences()
    assert not found.exact
    assert not found.loop("i").is_parallel and not found.loop("i").exact
    assert "may carry" in found.loop("i").verdict


def test_loops_of_one_name_are_told_apart():
    found = scop_of(
        "void f(long n, int *a) {\nfor (long j = 0; j < n; j++) a[j] = 0;\n"
        "for (long j = 0; j < n; j++) a[j + 1] = a[j]; }"
    ).dependences()
    assert found.loop("j#1").is_parallel and not found.loop("j@3").is_parallel
    with pytest.raises(ps.PolyscopError, match="2 loops are called j"):
        found.loop("j")
    with pytest.raises(ps.PolyscopError, match="no loop 'k'"):
        found.loop("k")


@pytest.mark.parametrize(
    ("type", "update", "operator"),
    [
        ("double", "S += a[i];", "+"),
        ("double", "S -= a[i] * a[i];", "+"),
        ("double", "S = a[i] * S;", "*"),
        ("double", "S = fmax(S, a[i]);", "max"),
        ("double", "if (a[i] < S) S = a[i];", "min"),
        ("double", "S = S > a[i] ? S : a[i];", "max"),
        ("double", "if (v[i]) S += a[i];", "+"),
        ("int", "S &= v[i];", "and"),
        ("int", "S |= v[i];", "or"),
        ("int", "S ^= v[i];", "xor"),
        ("int", "if (v[i] > S) S = v[i];", "max"),
        ("double", "S = a[i] - S;", None),
        ("double", "S = S * 2 + a[i];", None),
        ("double", "S += S;", None),
        ("double", "S /= a[i];", None),
        ("double", "S += a[i]; a[i] = S;", None),
        ("double", "if (S < 9) S += a[i];", None),
        ("double", "if (a[i] < S) S = a[i + 1];", None),
        ("int", "if (v[i] > S) { S = v[i]; a[0] = i; }", None),
        ("int", "S = v[i] ? S + 1 : 0;", None),
        ("int", "int x = v[i]; v[i] = 0; if (x > S) S = v[i];", None),
        ("int", "int old = S; if (v[i] > S) S = v[i]; if (a[i] > old) S = a[i];", None),
    ],
)
@pytest.mark.parametrize("in_memory", [False, True])
def test_reductions(type, update, operator, in_memory):
    cell = {"double": "out[0]", "int": "count[0]"}[type] if in_memory else "s"
    found = over_one_loop(update.replace("S", cell), f"{type} s = 1", "s").dependences()
    [loop] = found.loops
    assert not loop.is_parallel
    assert loop.is_parallel_but_for_reductions == (operator is not None)
    if operator:
        assert [(r.operator, r.name) for r in found.reductions] == [(operator, cell.removesuffix("[0]"))]
        assert not found.reduction.is_empty() and found.reduction.is_subset(found.all)


def test_signed_and_unsigned_maxima_do_not_commute():
    found = over_one_loop(
        "if (v[i] > *count) *count = v[i]; if (i > 2 && (unsigned)v[i] > (unsigned)*count) *count = v[i];"
    ).dependences()
    assert not found.loop("i").is_parallel_but_for_reductions
    assert not found.without_reductions.is_empty()


def test_a_counter_is_no_reduction():
    assert not over_one_loop("s += 2; a[i] = 0;", "long s = 0", "s").dependences().reductions


def test_a_histogram_is_a_reduction():
    assert over_one_loop("count[v[i]] += 1;").dependences().loop("i").is_parallel_but_for_reductions


def test_what_reads_a_reduction_waits_for_every_update():
    scop = scop_of(
        "void f(int *a, int *restrict s) { for (long i = 0; i < 9; i++) *s += a[i];"
        "for (long i = 0; i < 2; i++) a[9 + i] = *s; }"
    )
    update, use = (statement.name for statement in scop.statements)
    assert scop.dependences().without_reductions.is_equal(isl.UnionMap(f"{{ {update}[0:8] -> {use}[0:1] }}"))


def test_a_hard_problem_raises_and_never_gives_part_of_an_answer(monkeypatch):
    scop = scop_of(STENCIL)
    with monkeypatch.context() as patch:
        patch.setattr("polyscop.scop.dependences.queries.FLOW_OPERATIONS", 100)
        with pytest.raises(ps.BudgetExceeded, match="dependences"):
            scop.dependences()
    assert not scop.dependences(memory_based=True).raw.is_empty()


def test_json_and_isl_objects_survive_a_round_trip():
    scop = scop_of(PRODUCT)
    model, found = (json.loads(json.dumps(item.to_json())) for item in (scop, scop.dependences()))
    assert pickle.loads(pickle.dumps(scop.to_json())) == model
    assert isl.UnionMap(found["raw"]).is_equal(scop.dependences().raw)
    assert [(loop["name"], loop["parallel"]) for loop in found["loops"]] == [("i", 1), ("j", 1), ("k", 0)]
    assert all(found["dependences"][k]["carrier"]["name"] == "k" for k in found["loops"][2]["carries"])
    assert [a["kind"] for a in model["assumptions"]] == [a.kind for a in scop.assumptions]
    for statement, data in zip(scop.statements, model["statements"], strict=True):
        assert isl.Set(data["domain"]).is_equal(statement.domain)
        for access, entry in zip(statement.accesses, data["accesses"], strict=True):
            assert isl.Map(entry["relation"]).is_equal(pickle.loads(pickle.dumps(access.relation)))
    assert pickle.loads(pickle.dumps(scop.schedule)).get_map().is_equal(scop.schedule.get_map())
