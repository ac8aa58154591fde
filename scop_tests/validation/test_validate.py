"""Right models pass `validate`, and each kind of wrong model fails it."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import islpy as isl
import numpy as np
import pytest

import benchmarks
import polyscop as ps
from benchmarks.inputs import make_arguments
from benchmarks.manifest import read_suite
from polyscop.scop.model import AccessKind, Origin

SOURCE = """
void f(int n, int m, double *a, double *b, const int *row) {
  for (int i = 1; i < n; i++) {
    double s = 0;
    for (int j = 0; j < m; j++) {
      s += a[(i - 1) * m + j];
      if (s > 2) a[i * m + j] = b[row[j]];
    }
    b[i] = s;
  }
}"""


@cache
def model():
    [scop] = ps.parse(SOURCE).scops()
    return scop


def arguments():
    return 5, 4, np.linspace(0, 2, 20), np.ones(5), np.array([3, 0, 4, 1], np.int32)


def with_access(wanted, change):
    """The model with its first wanted access changed, or removed if `change` gives None."""
    scop = model()
    old = next(access for statement in scop.statements for access in statement.accesses if wanted(access))

    def edited(statement):
        accesses = (change(access) if access is old else access for access in statement.accesses)
        return replace(statement, accesses=tuple(filter(None, accesses)))

    return replace(scop, statements=tuple(map(edited, scop.statements)))


def with_last_domain(change):
    *others, last = model().statements
    return replace(model(), statements=(*others, replace(last, domain=change(last.domain))))


def reads_a(access):
    return access.array.source_name == "a" and not access.is_write


def moved(access, text):
    return access.relation.apply_range(isl.Map(text.replace("A", access.array.name)))


def backwards():
    band = model().schedule.get_root().child(0)
    return replace(
        model(), schedule=band.insert_partial_schedule(band.band_get_partial_schedule().neg()).get_schedule()
    )


def test_a_right_model_passes_and_leaves_the_arguments_alone():
    given = arguments()
    result = ps.validate(model(), *given)
    assert result.runs == 1 and result.instances >= 20 and result.dependences > 0
    assert all(np.array_equal(used, fresh) for used, fresh in zip(given, arguments(), strict=True))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: with_last_domain(lambda d: d.upper_bound_val(isl.dim_type.set, 0, 2)), "not in the domain"),
        (lambda: with_last_domain(lambda d: d.union(d.universe(d.space))), "never ran"),
        (lambda: with_access(reads_a, lambda a: None), "no access for a read"),
        (
            lambda: with_access(
                reads_a, lambda a: replace(a, relation=moved(a, "{ A[i, j] -> A[i, j + 1] }"))
            ),
            "did read",
        ),
        (
            lambda: with_access(reads_a, lambda a: replace(a, relation=moved(a, "{ A[i, j] -> A[i, 0:j] }"))),
            "did not read",
        ),
        (
            lambda: with_access(
                lambda a: a.kind is AccessKind.MAY_WRITE, lambda a: replace(a, kind=AccessKind.MUST_WRITE)
            ),
            "did not write",
        ),
        (
            lambda: with_access(lambda a: a.origin is Origin.PHI and a.is_write, lambda a: None),
            "latest value",
        ),
        (
            lambda: with_access(lambda a: a.origin is Origin.SCALAR and not a.is_write, lambda a: None),
            "without",
        ),
        (backwards, "the schedule does not say so"),
        (lambda: replace(model(), context=isl.Set("[n] -> { : n > 9 }")), "context rules out"),
    ],
)
def test_a_wrong_model_fails(wrong, message):
    with pytest.raises(ps.ModelMismatch, match=message):
        ps.validate(wrong(), *arguments())


def test_a_missing_dependence_fails():
    scop = replace(model())
    scop.dependences().war = isl.UnionMap("{ }")
    with pytest.raises(ps.ModelMismatch, match="lacks the WAR dependence"):
        ps.validate(scop, *arguments())


def test_overlap_breaks_an_assumption_and_without_that_the_model():
    [scop] = ps.parse("void f(int *a, int *b) { for (int i = 0; i < 4; i++) b[i] = a[i]; }").scops()
    a = np.ones(5, np.int32)
    with pytest.raises(ps.PolyscopError, match=r"nothing was checked.*overlap"):
        ps.validate(scop, a, a[1:])
    with pytest.raises(ps.ModelMismatch, match="lacks"):
        ps.validate(replace(scop, alias_groups=()), a, a[1:])


def test_bad_arguments_and_crashes_are_errors():
    n, m, a, b, row = arguments()
    with pytest.raises(ps.ArgumentError, match="dtype"):
        ps.validate(model(), n, m, a, b, a)
    with pytest.raises(ps.ArgumentError, match="too small"):
        ps.validate(model(), n, m, a[:10], b, row)
    [scop] = ps.parse(
        "void _exit(int); void f(int *a) { for (int i = 0; i < 4; i++) a[i] = 0; _exit(3); }"
    ).scops()
    with pytest.raises(ps.PolyscopError, match="crashed or exited"):
        ps.validate(scop, row)


def test_a_long_trace_is_refused(monkeypatch):
    monkeypatch.setattr("polyscop.verify.validation.tracing.MAX_EVENTS", 50)
    with pytest.raises(ps.PolyscopError, match="smaller sizes"):
        ps.validate(model(), *arguments())


def test_each_run_of_a_scop_in_a_loop_is_checked():
    [scop] = ps.parse(
        "int rand(void); void f(long *size, int *restrict a) {"
        "for (int t = 0; t < 3; t++) { rand(); for (long i = t; i < *size; i++) a[i] += a[t]; } }"
    ).scops()
    assert ps.validate(scop, np.array([5]), np.ones(5, np.int32)).runs == 3


KERNELS = read_suite(Path(benchmarks.__file__).parent / "kernels", "mini")


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_benchmark_kernels(kernel):
    sizes = {name: min(size, 7 - position) for position, (name, size) in enumerate(kernel.sizes.items())}
    scops = ps.load(kernel.path, defines=kernel.defines).scops(kernel.function)
    assert scops
    for scop in scops:
        assert ps.validate(scop, *make_arguments(kernel.arguments, sizes)).accesses > 0


def test_a_write_to_a_hoisted_load_of_another_array_breaks_an_assumption():
    [scop] = ps.parse("void f(int n, int *a, int *s) { for (int i = 0; i < *s; i++) a[i] = n; }").scops()
    a = np.full(4, 4, np.int32)
    assert scop.invariant_loads and ps.validate(scop, 4, a, a.copy()).runs == 1
    with pytest.raises(ps.PolyscopError, match=r"nothing was checked.*do not overlap, but they do"):
        ps.validate(scop, 4, a, a[2:])
