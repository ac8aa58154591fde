"""The source level of code as people write it, in each language, and where it cannot be recovered."""

import json
import shutil
from dataclasses import replace

import islpy as isl
import numpy as np
import pytest

import polyscop as ps
from polyscop.polyhedra.helpers import union
from polyscop.scop.facade import source_view
from scop_tests.fuzz import source_level as fuzz

C = """
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ADD(to, what) to += what
typedef struct { float x, y; } Point;
typedef struct { int rows, cols; double *data; } Matrix;
double total;
static inline double square(double v) { double w = v * v; return w; }
static inline double dot(int n, const double *a, const double *b) {
  double sum = 0;
  for (int k = 0; k < n; k++) sum += a[k] * b[k];
  return sum;
}
void solve(int n, int m, double x[n][m], double u[n][n]) {
  for (int c = 0; c < m; c++)
    for (int i = n - 1; i >= 0; i--) {
      double rest = x[i][c];
      for (int k = i + 1; k < n; k++) rest -= u[i][k] /* é */ * x[k][c];
      done: x[i][c] = rest;
    }
}
void line(int n, double *x) {
  for (int i = 0; i < n; i++) { double w = 0, t; t = x[i]; x[i] = square(t) + w; }
}
void macros(int n, double *x) {
  double s = 0; for (int i = 0; i < n; i++) { ADD(s, x[i]); x[i] = MAX(x[i], s); }
}
void fields(int n, Point *p) { for (int i = 1; i < n; i++) p[i].y += p[i - 1].x; }
void members(Matrix *a) {
  for (int i = 0; i < a->rows; i++) for (int j = 0; j < a->cols; j++) total += a->data[i * a->cols + j];
}
void table(int n, double **a) {
  for (int i = 1; i < n; i += 2) for (int j = n; j > i; j -= 3) a[i][j] = a[i - 1][j];
}
void helper(int n, double *x, double *y) {
  for (int i = 0; i < n; i++) { double t = dot(n, x + i * n, y); x[i * n] = t; }
}
void whiles(int n, double *x) {
  int i = n - 1;
  while (i > 0) { double *row = x + i * n; int j = 0; while (j < i) { row[j] += 1; j += 2; } i--; }
}
void data(int n, double *x) {
  double m = 0; for (int i = 0; i < n; i++) { if (x[i] > m) m = x[i]; x[i] = m; }
}
void arms(int n, double *x) {
  double s;
  for (int i = 0; i < n; i++) { if (i < 2) s = 1; else s *= x[i]; x[i] = i > 3 ? x[i - 1] : s; }
}
void folded(int n, double *x) {
  double s, t;
  for (int i = 0; i < n; i++)
    for (int k = 0; k < n; k++) { if (k == 0) s = 0; if (k < i) t = s * 2; else t = 1; s += t; x[i] = s; }
}
void shadow(int n, double *x) {
  for (int i = 0; i < n; i++) { double t = x[i]; x[i] = t * t; }
  for (int i = 0; i < n; i++) {
#if 0
    x[i] = 0;
#endif
    double t = 2; x[i] *= t;
  }
}
void pointers(int n, double *x) { for (double *p = x; p < x + n; p++) *p = 0; }
"""
# For each function: the text of each statement, then the references that it reads and those that it writes.
EXPECTED = {
    "solve": [
        "double rest = x[i][c] | x[i][c] | rest",
        "rest -= u[i][k] * x[k][c] | rest, u[i][k], x[k][c] | rest",
        "x[i][c] = rest | rest | x[i][c]",
    ],
    "line": ["double w = 0, t |  | w", "t = x[i] | x[i] | t", "x[i] = square(t) + w | t, w | x[i]"],
    "macros": ["ADD(s, x[i]) | s, x[i] | s", "x[i] = MAX(x[i], s) | x[i], s | x[i]"],
    "fields": ["p[i].y += p[i - 1].x | p[i].y, p[i - 1].x | p[i].y"],
    "members": ["total += a->data[i * a->cols + j] | total, a->data[i * a->cols + j] | total"],
    "table": ["a[i][j] = a[i - 1][j] | a[i - 1][j] | a[i][j]"],
    "helper": [
        "double sum = 0 |  | sum",
        "sum += a[k] * b[k] | sum, a[k], b[k] | sum",
        "double t = dot(n, x + i * n, y) | sum | t",
        "x[i * n] = t | t | x[i * n]",
    ],
    "whiles": ["double *row = x + i * n |  | row", "row[j] += 1 | row, row[j] | row[j]"],
    "data": ["if (x[i] > m) m = x[i] | x[i], m | m", "x[i] = m | m | x[i]"],
    "arms": ["s = 1 |  | s", "s *= x[i] | s, x[i] | s", "x[i] = i > 3 ? x[i - 1] : s | x[i - 1], s | x[i]"],
    "folded": [
        "s = 0 |  | s",
        "t = s * 2 | s | t",
        "t = 1 |  | t",
        "s += t | s, t | s",
        "x[i] = s | s | x[i]",
    ],
    "shadow": [
        "double t = x[i] | x[i] | t",
        "x[i] = t * t | t | x[i]",
        "double t = 2 |  | t",
        "x[i] *= t | x[i], t | x[i]",
    ],
}


@pytest.fixture(scope="module")
def program():
    return ps.parse(C)


def model(program, function=None):
    [scop] = program.scops(function, level="source")
    return scop


def summary(scop):
    def references(statement, is_write):
        return ", ".join(access.text for access in statement.accesses if access.is_write == is_write)

    return [f"{s.text} | {references(s, False)} | {references(s, True)}" for s in scop.statements]


def assert_relations(statement, domain, *elements):
    parameters = f"[{', '.join(statement.domain.get_var_names(isl.dim_type.param))}]"
    assert statement.domain.is_equal(isl.Set(f"{parameters} -> {{ {domain} }}"))
    assert domain.startswith(
        f"{statement.name}[{', '.join(statement.domain.get_var_names(isl.dim_type.set))}]"
    )
    for access, element in zip(statement.accesses, elements, strict=True):
        expected = isl.Map(f"{parameters} -> {{ {domain.partition(':')[0]} -> {element} }}")
        assert access.relation.intersect_domain(statement.domain) == expected.intersect_domain(
            statement.domain
        )


@pytest.mark.parametrize("function", EXPECTED)
def test_statements_and_references_are_as_written(program, function):
    scop = model(program, function)
    assert summary(scop) == EXPECTED[function] and not scop.notes
    if [argument.name for argument in scop.function.arguments] == ["n", "x"]:
        assert ps.validate(scop, 6, np.random.default_rng(0).random(36)).instances


def test_dimensions_and_elements_are_the_source_s(program):
    assert [s.name for s in model(program, "solve").statements] == ["S1", "S2", "done"]
    strided = "S1[i, j] : i > 0 and i < j <= n and i mod 2 = 1 and (n - j) mod 3 = 0"
    assert_relations(*model(program, "table").statements, strided, "a[i - 1, j]", "a[i, j]")
    assert_relations(
        *model(program, "fields").statements, "S1[i] : 0 < i < n", "p_y[i]", "p_x[i - 1]", "p_y[i]"
    )
    rows = "S2[i, j] : 0 <= j < i < n and j mod 2 = 0"
    assert_relations(model(program, "whiles").statements[1], rows, "row[]", "x[i, j]", "x[i, j]")
    assert [array.name for array in model(program, "members").arrays if not array.shape] == ["total"]
    assert [array.name for array in model(program, "shadow").arrays if not array.shape] == ["t", "t_2"]
    assert model(program, "data").statements[0].accesses[-1].kind.name == "MAY_WRITE"
    assert_relations(model(program, "folded").statements[2], "S3[i, k] : 0 <= i <= k < n", "t[]")
    assert model(program, "folded").dependences().loop("i").is_parallel
    pointers = model(program, "pointers")
    assert pointers.loops[0].name == "p_count" and "p_count counts the iterations" in pointers.notes[0]


def own_function(body, before=""):
    program = ps.parse(f"{before}\nvoid f(int n, int m, double *restrict x) {{ {body} }}")
    return program, model(program, "f")


def assert_runs_right(program, scop):
    """It is true of a run, and new code from it computes the same."""
    assert ps.validate(scop, 7, 3, np.arange(64.0)).instances
    ours, theirs = np.arange(64.0), np.arange(64.0)
    program.compile(ps.Schedule(scop)).f(7, 3, ours)
    program.compile(optimize=False).f(7, 3, theirs)
    assert np.array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("body", "domain", "element"),
    [
        ("for (int _i0 = 2; _i0 < n; _i0++) x[_i0] = 1;", "S1[_i0] : 2 <= _i0 < n", "x[_i0]"),
        ("for (int i = n; i-- > 0;) x[i] = i;", "S1[i] : 0 <= i < n", "x[i]"),
        ("int i = 0; while (i < n) { i += 2; x[i] = i; }", "S1[i] : 0 < i <= n + 1 and i mod 2 = 0", "x[i]"),
        ("int i = 0; while (i < n) x[++i] = 1;", "S1[i] : 0 < i <= n", "x[i]"),
        ("int i = 0; while (i < n) x[i++] = 1;", "S1[i] : 0 <= i < n", "x[i]"),
        ("for (int i = 0; i < n; i++) x[i + 1] = 1;", "S1[i] : 0 <= i < n", "x[i + 1]"),
        (
            "int i = 0; while (++i < n) for (int j = i; j-- > 0;) x[j] = i - j;",
            "S1[i, j] : 0 <= j < i < n",
            "x[j]",
        ),
    ],
)
def test_a_dimension_is_the_value_that_the_statements_see(body, domain, element):
    program, scop = own_function(body)
    assert_relations(*scop.statements, domain, element)
    assert "1) + 1" not in (listing := str(ps.Schedule(scop))) and f"{element} = " in listing
    assert not scop.notes
    assert_runs_right(program, scop)


def test_a_helper_s_accesses_have_the_caller_s_words():
    helper = "double gain = 2; static inline void put(double *to, double v) { *to = v * gain; }"
    _, scop = own_function("for (int i = 1; i < n; i++) put(&x[2*i], x[i]);", helper)
    assert summary(scop) == ["put(&x[2*i], x[i]) | gain, x[i] | x[2*i]"]
    assert [array.name for array in scop.arrays if not array.shape] == ["gain"]


def test_a_helper_that_falls_apart_at_its_branches_has_its_own_statements():
    helper = """static inline void cell(double *to, double l, double r, int i, int n) {
      if (i == 1) { l = r * 3; r = r + 1; to[30] = l; }
      if (i == n - 1) { r = l / 3; to[20] = r; }
      *to = l * r;
    }"""
    program, scop = own_function("for (int i = 1; i < n; i++) cell(&x[i], x[i - 1], x[i + 1], i, n);", helper)
    texts = [statement.text for statement in scop.statements[1:]]
    assert texts == ["l = r * 3", "r = r + 1", "to[30] = l", "r = l / 3", "to[20] = r", "*to = l * r"]
    assert not scop.notes
    assert_runs_right(program, scop)


def test_dependences_say_what_a_numbered_parameter_is():
    _, scop = own_function("for (int i = 1; i < n * m; i++) x[i] = x[i - 1];")
    assert str(scop.dependences()).startswith("note: p_0 stands for n*m.\n")


def test_buffers_that_alternate_print_as_formulas():
    program = ps.parse("""void f(int n, int m, double u[2][n]) {
      for (int t = 0; t < m; t++) for (int i = 0; i < n; i++) u[(t + 1) % 2][i] = u[t % 2][i]; }""")
    scop = model(program)
    assert "{ S1[t, i] -> u[t mod 2, i] }" in str(scop) and "u[(t + 1) mod 2, i]" in str(scop)
    assert "mod" not in str(scop.dependences())


def test_array_dependences_are_the_same_at_both_levels_but_within_one_instance():
    """The IR level has all of this in one statement, but for the last store."""
    _, scop = own_function(
        "for (int i = 1; i < n; i++) { x[i] += x[i - 1]; x[i] /= 3; x[i] = x[i] < 2 ? x[i + 1] : x[i]; }"
    )
    instances = scop.instance_map()
    owners = {theirs: s for s in scop.statements for a in s.accesses for theirs in a.counterparts}
    ours, below = (each.dependences(memory_based=True) for each in (scop, scop.at_level("ir")))

    def mapped(dependence):
        first, second = (instances.intersect_range(owners[a].domain) for a in dependence.accesses[0])
        return isl.UnionMap.from_map(dependence.relation).apply_domain(first).apply_range(second)

    within = instances.reverse().apply_range(instances)
    theirs = union(mapped(each) for each in below.per_access if each.arrays[0].shape)
    assert theirs.subtract(within) == ours.all.subtract(within) and not theirs.subtract(within).is_empty()


def test_each_level_leads_to_the_other(program):
    scop, [below] = model(program, "solve"), program.scops("solve")
    assert scop.at_level("ir") is below and below.at_level("source") is scop
    for statement in scop.statements:
        for part in (statement, *statement.accesses):
            assert scop.counterparts(part) and all(
                part in below.counterparts(x) for x in scop.counterparts(part)
            )
    ours, theirs = (
        union(d.relation for d in each.dependences().per_access if d.arrays[0].source_name == "x")
        for each in (scop, below)
    )
    assert not ours.is_empty()
    assert theirs.apply_domain(scop.instance_map()).apply_range(scop.instance_map()).is_equal(ours)
    with pytest.raises(ps.ArgumentError, match="not of the SCoP"):
        scop.counterparts(model(program, "line").statements[0])


def test_json_and_counts(program):
    scop = model(program, "solve")
    update = json.loads(json.dumps(scop.to_json()))["statements"][1]
    assert (
        isl.Set(update["domain"]) == scop.statements[1].domain and update["text"] == scop.statements[1].text
    )
    assert update["accesses"][1]["counterparts"][0]["statement"] in update["counterparts"]
    counts, below = ps.Counts(scop), ps.Counts(scop.at_level("ir"))
    assert (counts.operations, counts.footprint("u")) == (below.operations, below.footprint("u"))
    assert counts.instances.subs({"n": 4, "m": 2}) == 2 * (4 + 6 + 4)


def test_bad_levels_are_refused(program):
    with pytest.raises(ps.ArgumentError, match='"ir" or "source"'):
        program.scops(level="c")
    with pytest.raises(ps.ArgumentError, match="granularity"):
        program.scops(level="source", granularity="bb")


def test_a_marked_region_has_all_its_statements():
    text = "void f(int n, double *x) {\ndouble s = 3, t;\n#pragma scop\ns = 0; t = s;\n"
    text += "for (int i = 0; i < n; i++) s += x[i] * t;\nt = 1;\n#pragma endscop\nx[0] = s + t;\n}"
    scop = model(ps.parse(text))
    assert [statement.text for statement in scop.statements] == ["s = 0", "t = s", "s += x[i] * t", "t = 1"]
    assert ps.validate(scop, 3, np.ones(3)).instances == 6


def test_a_file_as_people_save_it(tmp_path):
    text = b"/* \xe9\xe9 */ void f(int n, double *x) {"
    text += b"for (int i = 1; i < n; i++) { double t = x[i-1]; x[i] = t; } }"
    (path := tmp_path / "a b.c").write_bytes(b"\xef\xbb\xbf" + text + b"\r\n")
    assert summary(model(ps.load(path))) == ["double t = x[i-1] | x[i-1] | t", "x[i] = t | t | x[i]"]


def test_ir_finds_its_source_only_while_that_is_unchanged(tmp_path):
    (path := tmp_path / "k.c").write_text(C)
    ps.load(path).save(tmp_path / "k.ll")
    assert summary(model(ps.load(tmp_path / "k.ll"), "solve")) == EXPECTED["solve"]
    path.write_text(C.replace("rest", "tser"))
    scop = model(ps.load(tmp_path / "k.ll"), "solve")
    assert "source text is not at hand" in scop.notes[0]
    assert scop.statements[1].text == "rest += -u[i][k] * x[k][c]"


def test_without_debug_info_the_model_is_still_true(program):
    scop = model(fuzz.stripped(program), "solve")
    assert len(scop.statements) == 3 and "no debug info" in scop.notes[0]
    assert ps.validate(scop, 4, 3, np.ones((4, 3)), np.ones((4, 4))).instances == 42


def test_validate_notices_a_wrong_variable_and_a_wrong_loop_value():
    arguments = 4, 3, np.ones((4, 3)), np.ones((4, 4))
    below = model(ps.parse(C), "solve").executable
    first, *others = below.statements
    unwritten = replace(first, accesses=tuple(access for access in first.accesses if not access.is_write))
    shifted = replace(below.loops[0], variable=below.loops[0].variable.add_constant_val(1))
    for change, fault in (
        ({"statements": (unwritten, *others)}, "latest value"),
        ({"loops": (shifted, *below.loops[1:])}, "c is 0"),
    ):
        with pytest.raises(ps.ModelMismatch, match=fault):
            ps.validate(source_view(replace(below, _source=None, **change)).scop, *arguments)


def test_cpp():
    scop = model(
        ps.parse(
            """struct Grid { int n; double *cells;
              double &operator()(int i, int j) { return cells[i * n + j]; } };
            inline void add(double &to, double what) { to += what; }
            void f(Grid &g, double *__restrict x) {
              for (int i = 0; i < g.n; ++i) {
                double s{0}; for (int j = 0; j < g.n; ++j) add(s, g(i, j)); x[i] = s;
              }
            }""",
            "c++",
        ),
        "f",
    )
    assert summary(scop) == ["double s{0} |  | s", "add(s, g(i, j)) | s, g(i, j) | s", "x[i] = s | s | x[i]"]


def test_a_python_kernel():
    @ps.jit
    def kernel(x, u):
        best = 0.0
        for i in range(len(x) - 1, -1, -1):
            rest = x[i]  # A comment.
            for k in range(i + 1, len(x), 2):
                rest -= u[i, k] * x[k]
            if rest > best:
                best = rest
            u[i, 1:] = rest * x[:-1]
        return best

    arguments = np.arange(5.0), np.ones((5, 5))
    scop = model(kernel.program(*arguments))
    assert summary(scop) == [
        "rest = x[i] | x[i] | rest",
        "rest -= u[i, k] * x[k] | rest, u[i, k], x[k] | rest",
        "if rest > best: best = rest | rest, best | best",
        "u[i, 1:] = rest * x[:-1] | rest, x[:-1] | u[i, 1:]",
    ]
    assert scop.statements[1].domain.get_var_names(isl.dim_type.set) == ["i", "k"]
    assert ps.validate(scop, *arguments).instances and not scop.notes


def test_a_python_kernel_s_strided_array_and_temporaries():
    @ps.jit
    def kernel(x, u):
        for _ in range(3):
            u[1:, :] = u[:-1, :] * 2
            for i in range(1, len(x)):
                x[i] += x[i - 1]

    arguments = np.arange(10.0)[::2], np.ones((5, 5))
    scop = model(kernel.program(*arguments))
    assert scop.statements[0].text == "temporary[axis0, axis1] = u[:-1, :] * 2.0"
    assert any(note.startswith("temporary: no variable of the source") for note in scop.notes)
    assert_relations(
        scop.statements[2], "S3[_, i] : 0 <= _ < 3 and 0 < i < x_shape0", "x[i]", "x[i - 1]", "x[i]"
    )
    assert ps.validate(scop, *arguments).instances


@pytest.mark.parametrize("view", ["b", "b.T", "b[::-1, ::2]", "b[:, ::-1].T"])
def test_python_s_subscripts_do_not_depend_on_the_layout(view):
    @ps.jit
    def kernel(a, last):
        for i in range(1, a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] = a[i - 1, j] + last[-1]

    arguments = eval(view, {"b": np.ones((4, 6))}), np.ones(3)
    scop = model(kernel.program(*arguments))
    assert all(text in str(scop) for text in ("-> a[i - 1, j]", "-> a[i, j]", "-> last[last_shape0 - 1]"))
    assert "a[i, j] = a[i - 1, j] + last[" in ps.Schedule(scop).to_python()
    assert ps.validate(scop, *arguments).instances


FREE = """subroutine f(n, a, b, y)
  integer :: n, i, j
  real(8) :: a(100, 0:49), b(:, :), y(-n:n), t
  do j = n, 1, -2
    t = y(-j)
    do i = 2, n
      a(i, j) = a(i-1, j) + & ! A comment.
         t * B(j, i)
    end do
  end do
end subroutine
"""
FIXED = """      SUBROUTINE F(N, A, LDA, Y)
      DOUBLE PRECISION A(LDA,*), Y(*)
C     A comment.
      DO 10 J = 1, N
      DO 10 I = 1, N
   10    Y(I) = Y(I) +
     $          A(I,J)
      END
"""


@pytest.mark.skipif(not (shutil.which("flang") or shutil.which("flang-22")), reason="needs flang")
def test_fortran_keeps_its_order_and_its_bounds(tmp_path):
    first, second = model(ps.parse(FREE, "fortran")).statements
    assert second.text == "a(i, j) = a(i-1, j) + t * B(j, i)"
    assert_relations(first, "S1[j] : 0 < j <= n and (n - j) mod 2 = 0", "y[-j]", "t[]")
    assert_relations(
        second,
        "S2[j, i] : 0 < j <= n and (n - j) mod 2 = 0 and 2 <= i <= n",
        "a[i - 1, j]",
        "t[]",
        "b[j, i]",
        "a[i, j]",
    )
    (tmp_path / "old.f").write_text(FIXED)
    assert_relations(
        *model(ps.load(tmp_path / "old.f")).statements, "L10[j, i] : 0 < i, j <= n", "y[i]", "a[i, j]", "y[i]"
    )


@pytest.mark.skipif(not (shutil.which("flang") or shutil.which("flang-22")), reason="needs flang")
@pytest.mark.parametrize(
    ("shape", "body", "domain", "elements", "assumed"),
    [
        ("0:", "do i = 1, n; a(i) = a(i-1)", "S1[i] : 0 < i <= n", ("a[i - 1]", "a[i]"), "ascending"),
        ("n, n", "do i = 2, n; a(i, 1) = a(i-1, 1)", "S1[i] : 2 <= i <= n", ("a[i - 1, 1]", "a[i, 1]"), ""),
        (
            "9, n",
            "do concurrent (j = 1:n, i = 2:n); a(i, j) = 1",
            "S1[j, i] : 0 < j <= n and 2 <= i <= n",
            ("a[i, j]",),
            "subscript 1 of a stays within its size, 9",
        ),
    ],
)
def test_fortran_keeps_its_ranks_and_its_variables(shape, body, domain, elements, assumed):
    source = f"subroutine f(n, a)\ninteger :: n, i, j\nreal(8) :: a({shape})\n{body}\nend do\nend\n"
    scop = model(ps.parse(source, "fortran"))
    assert_relations(*scop.statements, domain, *elements)
    assert f"{elements[-1]} = " in ps.Schedule(scop).to_python()
    assert not scop.notes and assumed in str(scop) and "a value from" not in str(scop)


@pytest.mark.parametrize("seed", [0, 1, 3, 9, 11, 22])
def test_random_kernels(seed):
    assert fuzz.check(seed) in (["as written"], ["no debug info"])


def test_a_variable_may_live_through_hundreds_of_blocks():
    body = " ".join(f"if (i > {k}) x[{k}] = 0;" for k in range(120))
    source = (
        f"void f(int n, double *x) {{ for (int i = 0; i < n; i++) {{ double t = x[i]; {body} x[i] = t; }} }}"
    )
    assert summary(model(ps.parse(source)))[-1] == "x[i] = t | t | x[i]"
