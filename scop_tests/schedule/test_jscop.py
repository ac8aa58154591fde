"""Schedules to and from JSCoP, and files that are malformed or about another SCoP."""

import copy
import json
import random
import re

import islpy as isl
import pytest

import polyscop as ps
from scop_tests.schedule.kernels import (
    ACCUMULATED_PRODUCT,
    PRODUCT,
    STENCIL,
    TWO_PASSES,
    assert_same_results,
    load,
    start,
)


def order(schedule):
    times = schedule.tree.get_map().intersect_domain(schedule.tree.get_domain())
    return times.lex_lt_union_map(times)


def edited(body, key, text):
    document = load(body)[1].to_jscop()
    statement = document["statements"][0]
    statement[key] = text.replace("S[", f"{statement['name']}[") if isinstance(text, str) else text
    return document


@pytest.mark.parametrize("body", [PRODUCT, ACCUMULATED_PRODUCT])
def test_round_trip_through_a_file(body, tmp_path):
    schedule = start(body).interchange("j", "k").strip_mine("k", 4)
    path = tmp_path / "f.jscop"
    path.write_text(json.dumps(schedule.to_jscop()))
    again = ps.Schedule.from_jscop(load(body)[1], path)
    assert order(again).is_equal(order(schedule))
    assert_same_results(body, again)


def test_numbered_statements_and_parameters_are_matched():
    schedule = start(TWO_PASSES).distribute("i")
    text = re.sub(r"\bn\b", "p_0", json.dumps(schedule.to_jscop()))
    for number, statement in reversed(list(enumerate(schedule.scop.statements))):
        text = text.replace(statement.name, f"Stmt{number}")
    assert order(ps.Schedule.from_jscop(schedule.scop, json.loads(text))).is_equal(order(schedule))


def test_an_illegal_schedule_has_a_witness():
    with pytest.raises(ps.IllegalSchedule, match="would now run first"):
        ps.Schedule.from_jscop(load(STENCIL)[1], edited(STENCIL, "schedule", "{ S[i, j] -> [j, i] }"))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("schedule", None, 'needs "schedule"'),
        ("schedule", "{ S[i, j] -> [i * j] }", "not an isl Map"),
        ("schedule", "{ S[i, j] -> [i + 2^99999999, j] }", "cannot contain"),
        ("schedule", "{ S[i, j] -> [" + "99 * " * 50 + "i, j] }", "too large"),
        ("schedule", "{ S[i, j] -> [i, j" + ", 0" * 3000 + "] }", "too many dimensions"),
        ("schedule", "{ T[i, j] -> [i, j] }", "not about one statement"),
        ("schedule", "{ S[i, j] -> [" + "(" * 5000 + "i" + ")" * 5000 + "] }", "deeply nested"),
        ("schedule", "[n, m] -> { S[i, j] -> [i + m, j] }", "parameters"),
        ("domain", "[n] -> { S[i, j] : 0 <= i, j < n }", "its domain for"),
    ],
)
def test_malformed_and_mismatched_statements(key, value, message):
    with pytest.raises(ps.InputError, match=message):
        ps.Schedule.from_jscop(load(STENCIL)[1], edited(STENCIL, key, value))


def test_an_edited_access_is_not_silently_ignored():
    document = load(STENCIL)[1].to_jscop()
    statement = document["statements"][0]
    statement["accesses"][0]["relation"] = f"{{ {statement['name']}[i, j] -> MemRef_A[0, j] }}"
    with pytest.raises(ps.InputError, match="only schedules can be changed"):
        ps.Schedule.from_jscop(load(STENCIL)[1], document)


def test_a_file_for_another_scop():
    with pytest.raises(ps.InputError, match="are not those of the SCoP"):
        ps.Schedule.from_jscop(load(PRODUCT)[1], load(TWO_PASSES)[1].to_jscop())


@pytest.mark.parametrize("content", [None, b"", b"\xff\x00", b"[]", b"{}", b"[" * 100_000])
def test_files_that_are_not_jscop(content, tmp_path):
    path = tmp_path / "bad.jscop"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ps.InputError, match=r"bad\.jscop"):
        ps.Schedule.from_jscop(load(STENCIL)[1], path)


def mutated(rng, document):
    document = copy.deepcopy(document)
    statement = rng.choice(document["statements"])
    holder = rng.choice([document, statement, statement, statement, rng.choice(statement["accesses"])])
    key = rng.choice(sorted(holder))
    if isinstance(holder[key], str) and rng.random() < 0.85:
        words = re.findall(r"\w+|->|\S", holder[key])
        junk = [
            *words,
            "",
            "-",
            "i0 +",
            "2 *",
            "1/2",
            "NaN",
            "infty",
            "9" * 30,
            "[]",
            ";",
            "\0",
            "é",
            "[ i0 -> i1 ]",
        ]
        words[rng.randrange(len(words))] = rng.choice(junk)
        holder[key] = " ".join(words)
    else:
        holder[key] = rng.choice([None, 3, "", [], [[]], {}, "{ }", "{ [] }", "{ : false }", "{ [] -> [] }"])
    return document


def test_any_mutation_is_accepted_or_clearly_refused():
    rng, scop = random.Random(0), load(TWO_PASSES)[1]
    document, outcomes = scop.to_jscop(), set()
    for _ in range(400):
        try:
            outcomes.add(type(ps.Schedule.from_jscop(scop, mutated(rng, document))))
        except ps.PolyscopError as error:
            outcomes.add(type(error))
    assert outcomes == {ps.Schedule, ps.InputError, ps.IllegalSchedule}


def test_the_export_has_arrays_as_polly_has_them():
    def exported(parameters):
        loops = "for (long i = 0; i < 8; i++) for (long j = 0; j < 8; j++) A[i][j] = 0;"
        source = f"void f({parameters}) {{ {loops} }}"
        [scop] = ps.parse(source).scops()
        document = scop.to_jscop()
        relation = isl.Map(document["statements"][0]["accesses"][0]["relation"])
        relation = relation.intersect_domain(scop.statements[0].domain)
        return document["arrays"], relation.reset_tuple_id(isl.dim_type.in_)

    arrays, relation = exported("float A[][96]")
    assert arrays == [{"name": "MemRef_A", "sizes": ["*"], "type": "float"}]
    assert relation.is_equal(isl.Map("{ [i, j] -> MemRef_A[96i + j] : 0 <= i, j < 8 }"))
    arrays, relation = exported("long n, float A[n][n]")
    assert arrays == [] and relation.dim(isl.dim_type.out) == 2


def parameters_of(text):
    return text[1 : text.index("]")].split(", ")


@pytest.mark.parametrize(
    ("type", "loop", "expected"),
    [
        ("long", "for (T i = q; i < p; i++) A[i] = 0;", "q p"),
        ("int", "for (T i = p; q > i; i++) A[i + r] = 0;", "q p r"),
        ("int", "for (T i = 0; i < p - q; i++) A[i] = 0;", "q p"),
        ("long", "for (T i = 0; i < r; i++) A[i + p + 2 * q] = 0;", "r q p"),
        ("long", "for (T i = 0; i < r; i++) B[i + p][q] = 0;", "r q p"),
        ("int", "for (T i = 0; i < r; i++) A[i + p - q] = 0;", "r q p check_order_of_r_q_p"),
        ("long", "for (T i = 0; i < r; i++) A[i + q < p ? i + q : p] = 0;", "r p q check_order_of_r_p_q"),
        ("long", "for (T i = 0; i < 9; i++) if (B && i < p) A[i] = 0;", "B p"),
    ],
)
def test_the_export_has_parameters_in_the_order_of_polly(type, loop, expected):
    """Where that order cannot be known, the context has one too many, for which Polly refuses the file."""
    [scop] = ps.parse(f"typedef {type} T; void f(T p, T q, T r, float *A, float B[][9]) {{ {loop} }}").scops()
    document = scop.to_jscop()
    assert parameters_of(document["context"]) == expected.split()
    [statement] = document["statements"]
    for text in (statement["domain"], statement["schedule"], statement["accesses"][0]["relation"]):
        assert parameters_of(text) == expected.split()[: len(scop.parameters)]
    assert order(ps.Schedule.from_jscop(scop, document)).is_equal(order(ps.Schedule(scop)))


@pytest.mark.parametrize(("row", "sizes"), [("%i", ["*", "8"]), ("0", ["*"])])
def test_a_first_index_of_zero_hides_the_shape_from_polly(row, sizes):
    text = f"""define void @f(ptr %A) {{
    entry:
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %cell = getelementptr inbounds [8 x float], ptr %A, i64 {row}, i64 %i
      store float 0.0, ptr %cell
      %next = add nsw i64 %i, 1
      %more = icmp slt i64 %next, 8
      br i1 %more, label %loop, label %end
    end:
      ret void
    }}"""
    [scop] = ps.parse(text, "ll", canonicalize=False).scops()
    assert scop.to_jscop()["arrays"][0]["sizes"] == sizes


def test_a_file_from_version_0_1_1():
    """It has the parameters in another order."""
    loops = "for (long i = lo; i < hi; i++) for (long j = 0; j < 8; j++) A[i][j] = 1;"
    [scop] = ps.parse(f"void f(long lo, long hi, double A[restrict][64]) {{ {loops} }}").scops()
    start, most = "[hi, lo] -> { Stmt_for_body3[i0, i1]", 2**63 - 1
    statement = {
        "accesses": [{"kind": "write", "relation": start + " -> MemRef_A[64lo + 64i0 + i1] }"}],
        "domain": start + " : 0 <= i0 < hi - lo and 0 <= i1 <= 7 }",
        "name": "Stmt_for_body3",
        "schedule": start + " -> [i1, lo + i0] }",
    }
    document = {
        "arrays": [{"name": "MemRef_A", "sizes": ["*"], "type": "double"}],
        "context": f"[hi, lo] -> {{  : {~most} <= hi <= {most} and {~most} <= lo <= {most} }}",
        "name": "%for.cond---%for.end7",
        "statements": [statement],
    }
    assert parameters_of(scop.to_jscop()["context"]) == ["lo", "hi"]
    wanted = ps.Schedule(scop).interchange("i", "j")
    assert order(ps.Schedule.from_jscop(scop, document)).is_equal(order(wanted))
