import functools
import itertools
import random
from pathlib import Path

import islpy as isl
import pytest
import sympy

import polyscop as ps
from polyscop.scop.model import Origin

n, m, p = sympy.symbols("n m p")
KERNELS = sorted((Path(__file__).parents[2] / "benchmarks" / "kernels").glob("*.c"))


def fixed(points, values):
    for position, name in enumerate(points.get_var_names(isl.dim_type.param)):
        points = points.fix_val(isl.dim_type.param, position, values[name])
    return points.project_out(isl.dim_type.param, 0, points.dim(isl.dim_type.param))


def enumerated(points, values):
    found = []
    fixed(points, values).foreach_point(found.append)
    return len(found)


def assert_matches_enumeration(text, sizes=(-2, 0, 1, 2, 5, 11)):
    points, formula = isl.Set(text), ps.count(text)
    for pair in itertools.product(sizes, repeat=2):
        expected = enumerated(points, dict(zip("nm", pair, strict=True)))
        assert formula.subs(zip((n, m), pair, strict=True)) == expected, (text, pair, formula)


def test_a_triangle_has_a_closed_form():
    formula = ps.count("[n] -> { [i, j] : 0 <= j <= i < n }")
    assert formula == sympy.Piecewise((n * (n + 1) / 2, n >= 1), (0, True))


@pytest.mark.parametrize(
    "body",
    [
        "[i, j] : 0 <= i < n and i <= j < m",
        "[i, j] : 0 <= i < n and 0 <= j < i and i mod 3 = 1 and j mod 2 = 0",
        "[a, b, i, j] : 0 <= j <= i < n and 4a <= i < 4a + 4 and 4b <= j < 4b + 4",
        "[a, b] : exists i, j : 0 <= j <= i < n and 4a <= i < 4a + 4 and 3b <= j < 3b + 3",
        "[x] : exists i, j : x = 2i + 3j and 0 <= i < n and 0 <= j < m",
        "[i] : 0 <= i < n or 3 <= i < m",
        "[i] : n < i < n",
    ],
)
def test_hard_shapes(body):
    assert_matches_enumeration(f"[n, m] -> {{ {body} }}")


@pytest.mark.parametrize("seed", range(25))
def test_random_domains(seed):
    rng = random.Random(seed)
    names = "ijk"[: rng.randint(1, 3)]
    conditions = [f"{rng.randint(-1, 2)} <= {name} < {rng.choice(['n', 'm', '6'])}" for name in names]
    for _ in range(rng.randint(1, 2)):
        total = " + ".join(f"{rng.choice([-1, -1, 0, 0, 1, 1, 2])} * {name}" for name in names)
        conditions.append(
            rng.choice([f"{total} <= n", f"{total} >= m - 4", f"({total}) mod 2 = 1", f"{total} < 2"])
        )
    assert_matches_enumeration(
        f"[n, m] -> {{ [{', '.join(names)}] : {' and '.join(conditions)} }}", (0, 1, 4, 9)
    )


def test_measures_of_a_matrix_product():
    [scop] = ps.parse("""void f(int n, int m, int p, float C[n][m], float A[n][p], float B[p][m]) {
        for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) for (int k = 0; k < p; k++)
            C[i][j] += A[i][k] * B[k][j]; }""").scops()
    counts, sizes = ps.Counts(scop), {n: 2, m: 3, p: 5}
    measures = counts.instances, counts.operations, counts.loads, counts.stores, counts.footprint("B")
    assert [measure.subs(sizes) for measure in measures] == [30, 60, 90, 30, 15]
    assert counts.intensity.subs(sizes) == sympy.Rational(60, 4 * (6 + 10 + 15))
    assert counts.operations.subs({**sizes, p: -1}) == 0


def test_what_depends_on_the_data_raises():
    [scop] = ps.parse("""void f(int n, double *a, double *b, const int *at) {
        for (int i = 0; i < n; i++) if (a[i] > 0) a[i] *= b[at[i]]; }""").scops()
    counts = ps.Counts(scop)
    assert counts.footprint("a").subs(n, 7) == 7
    for question in (lambda: counts.operations, lambda: counts.stores, lambda: counts.footprint("b")):
        with pytest.raises(ps.NotCountable, match="depends on the data"):
            question()
    with pytest.raises(ps.NotCountable, match="unbounded"):
        ps.count("{ [i] : i > 0 }")


def assert_counts_match(scop):
    """Instances and footprints, at each size for which the model holds."""
    counts, checked = ps.Counts(scop), 0
    exact = [
        array
        for array in scop.arrays
        if array.origin is Origin.EXPLICIT
        and (own := [a for s in scop.statements for a in s.accesses if a.array is array])
        and all(access.exact and not access.conditional for access in own)
    ]
    footprints = {array: counts.footprint(array) for array in exact}
    for sizes in ([0], [1], [2], [5], [3, 4, 6], [6, 1, 3]):
        values = dict(zip((parameter.name for parameter in scop.parameters), itertools.cycle(sizes)))
        if not fixed(scop.assumed_context, values).is_empty():
            checked += 1
            at = dict(zip(counts.symbols.values(), values.values(), strict=True))
            assert counts.instances.subs(at) == sum(enumerated(s.domain, values) for s in scop.statements)
            for array, formula in footprints.items():
                parts = [
                    s.domain.apply(a.relation)
                    for s in scop.statements
                    for a in s.accesses
                    if a.array is array
                ]
                assert formula.subs(at) == enumerated(functools.reduce(isl.Set.union, parts), values)
    assert checked >= 2


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.stem)
def test_benchmark_kernels(path):
    scops = ps.load(path).scops()
    assert scops
    for scop in scops:
        assert_counts_match(scop)


def test_statements_by_name_and_wrong_arguments():
    program = ps.parse("void f(int n, int *a, int *b) { for (int i = 0; i < n; i++) a[i] = b[i] = i; }")
    [scop] = program.scops()
    assert ps.Counts(scop, scop.statements[0].name).instances.subs(n, 7) == 7
    assert ps.count("{ [i] -> [j] : 0 <= i < j < 4 }") == 6
    for wrong in (lambda: ps.Counts(program), lambda: ps.Counts(scop, "other"), lambda: ps.count(scop)):
        with pytest.raises(ps.PolyscopError):
            wrong()


def test_the_operations_in_a_call_are_not_taken_for_none():
    [scop] = ps.parse("""
        __attribute__((noinline, const)) double cube(double x) { return x * x * x; }
        void f(int n, double *a) { for (int i = 0; i < n; i++) a[i] = cube(a[i]); }
    """).scops()
    with pytest.raises(ps.NotCountable, match="call"):
        ps.Counts(scop).operations  # noqa: B018
