"""Arrays get their true shapes, and accesses the elements that they touch."""

import numpy as np
import pytest

import polyscop as ps
from polyscop.scop.kinds import AccessKind
from scop_tests.generating import generated
from scop_tests.scop.models import (
    explicit,
    holds_for,
    kinds,
    model,
    numbers,
    program,
    shape,
    touches,
)

NEST = "for ({0} i = 1; i < n; i++) for ({0} j = 0; j < m; j++)"
WRITES = [  # Declaration, element, inner sizes, subscripts for the counters i - 1 and j.
    ("double a[n][m]", "a[i][j]", ["m"], "[i + 1, j]"),
    ("double a[n][m]", "a[2][j]", ["m"], "[2, j]"),
    ("double (*a)[16]", "a[i - 1][j + 9]", ["16"], "[i, j + 9]"),
    ("double (*a)[16]", "a[j][15 - j]", ["16"], "[j, 15 - j]"),
    ("double *a", "a[i * m + j]", ["m"], "[i + 1, j]"),
    ("double *a", "a[i * m + m - 1 - j]", ["m"], "[i + 1, m - 1 - j]"),
    ("double *a", "a[i * (m + 2) + j + 1]", ["m + 2"], "[i + 1, j + 1]"),
    ("double *a", "a[(j * n + i) * m + j]", ["n", "m"], "[j, i + 1, j]"),
    ("double *a", "a[i * m + j - 1]", ["m"], "[i + 1, j - 1] : j > 0; [i, 0] -> [i, m - 1]"),
    ("double *a", "a[i * m + (j + 1) % m]", ["m"], "[i + 1, j + 1] : j + 1 < m; [i, m - 1] -> [i + 1, 0]"),
    ("double *a", "a[i * m + (j ? j - 1 : 0)]", ["m"], "[i + 1, j - 1] : j > 0; [i, 0] -> [i + 1, 0]"),
]


@pytest.mark.parametrize("index", ["int", "unsigned long"])
@pytest.mark.parametrize(("declaration", "element", "sizes", "subscripts"), WRITES)
def test_shape(index, declaration, element, sizes, subscripts):
    scop = model(f"void f({index} n, {index} m, {declaration}) {{ {NEST.format(index)} {element} = 1; }}")
    [write] = explicit(scop, "a")
    assert shape(scop, "a") == sizes
    assert write.kind is AccessKind.MUST_WRITE and touches(scop, write, f"[i, j] -> {subscripts}")
    assert ps.validate(scop, 4, 5, numbers(160)).instances == 15


def test_rows_must_not_overlap():
    scop = model("""void f(long h, long w, long pitch, int *a) {
        for (long r = 1; r < h; r++)
            for (long c = 0; c < w; c++) a[r * pitch + c] += a[(r - 1) * pitch + c]; }""")
    assert kinds(scop) == {"shape"} and scop.assumed_context.n_basic_set() == 1
    assert holds_for(scop, h=3, w=4, pitch=4) and not holds_for(scop, h=3, w=4, pitch=3)
    assert [found.distance for found in scop.dependences().per_statement if found.kind == "RAW"] == [(1, 0)]


def test_a_32_bit_unsigned_index_is_assumed_to_fit():
    scop = model(
        f"void f(unsigned n, unsigned m, float *a) {{ {NEST.format('unsigned')} a[i * m + j] = 1; }}"
    )
    [product] = [parameter.name for parameter in scop.parameters if parameter.source_name == "n*m"]
    assert holds_for(scop, n=1 << 20, m=1 << 12, **{product: 1 << 32})
    assert not holds_for(scop, n=1 << 20, m=1 << 13, **{product: 1 << 33})


def test_a_triangle_does_not_skew_the_shape():
    scop = model("""void f(int n, double *a) {
        for (int i = 0; i < n; i++) {
            a[i * n + i] = 1; for (int j = i + 1; j < n; j += 2) a[i * n + j] = 0; } }""")
    assert shape(scop, "a") == ["n"]


def test_a_loop_over_the_whole_array_is_not_forced_into_one_row():
    source = f"""void f(int n, int m, int total, double *a) {{
        for (int i = 0; i < total; i++) a[i] = 0; {NEST.format("int")} a[i * m + j] += 1; }}"""
    flat, rows = program(source).scops()
    assert (shape(flat, "a"), shape(rows, "a")) == ([], ["m"]) and not kinds(flat) | kinds(rows)


def test_subscripts_that_leave_a_declared_shape_get_a_flat_array():
    scop = model("void f(double (*a)[4]) { for (int i = 0; i < 64; i++) (*a)[i] = a[1][i]; }")
    assert shape(scop, "a") == []


def test_shapes_from_byte_offsets_and_pointer_counters():
    scop = model("""define void @f(ptr %a) {
    entry:
      br label %rows
    rows:
      %row = phi ptr [ %a, %entry ], [ %below, %next ]
      %i = phi i64 [ 0, %entry ], [ %i1, %next ]
      %end = getelementptr inbounds i8, ptr %row, i64 40
      br label %cells
    cells:
      %p = phi ptr [ %row, %rows ], [ %p1, %cells ]
      store float 0.0, ptr %p
      %p1 = getelementptr inbounds i8, ptr %p, i64 4
      %more = icmp ne ptr %p1, %end
      br i1 %more, label %cells, label %next
    next:
      %below = getelementptr inbounds i8, ptr %row, i64 48
      %i1 = add nsw i64 %i, 1
      %again = icmp slt i64 %i1, 5
      br i1 %again, label %rows, label %done
    done:
      ret void
    }""")
    assert shape(scop, "a") == ["12"] and touches(scop, explicit(scop, "a")[0], "[i, j] -> [i, j]")
    assert ps.validate(scop, numbers(60, dtype=np.float32)).instances == 50


def test_fields_and_mixed_sizes():
    scop = model("""struct P { float x; int pad; double y; };
        void f(int n, struct P *p) { for (int i = 0; i < n; i++) p[i].y = p[i].x; }""")
    read, write = explicit(scop, "p")
    assert touches(scop, read, "[i] -> [4i]") and touches(scop, write, "[i] -> [k] : 4i + 2 <= k < 4i + 4")


def test_memory_intrinsics_touch_whole_rows():
    scop = model("""void f(long n, long m, double *a, double *b) {
        for (long i = 0; i < n; i++) {
            __builtin_memcpy(a + i * m, b + i * m, m * sizeof *a);
            for (long j = 0; j < m; j++) a[i * m + j] += b[i * m + j];
        } }""")
    assert touches(scop, explicit(scop, "a")[0], "[i] -> [i, k] : 0 <= k < m")
    assert ps.validate(scop, 3, 4, numbers(12), numbers(12)).dependences


def test_an_indirect_row_keeps_its_column():
    scop = model("""void f(int g[restrict][8], const int *restrict row) {
        for (int y = 1; y < 8; y++) for (int x = 0; x < 7; x++) g[row[y]][x + 1] = x; }""")
    [write] = explicit(scop, "g")
    assert write.kind is AccessKind.MAY_WRITE and "read from row" in write.reason.message
    assert touches(scop, write, "[y, x] -> [any, x + 1]")
    assert ps.validate(scop, np.zeros((8, 8), np.int32), np.arange(8, dtype=np.int32) // 2).instances == 49


@pytest.mark.parametrize(
    ("key", "elements"), [("int", "[any, c] : 0 <= c < 256"), ("unsigned char", "[i, 0:255]")]
)
def test_an_indirect_column_may_reach_other_rows_unless_its_type_is_narrow(key, elements):
    scop = model(
        f"void f(int n, int h[restrict][256], {key} *k) {{ for (int i = 0; i < n; i++) h[i][k[i]] = 1; }}"
    )
    assert touches(scop, explicit(scop, "h")[0], f"[i] -> {elements}")


def test_a_ring_buffer_is_not_assumed_to_go_round_once():
    scop = model("void f(int n, int k, double *a) { for (int i = 0; i < n; i++) a[i % k] = i; }")
    assert not explicit(scop, "a")[0].exact and not kinds(scop)


@pytest.mark.parametrize(("first", "second", "subscripts"), [(0, 1, "[i, j]"), (2, 5, "[j, i]")])
def test_strides_in_bytes(first, second, subscripts):
    """Adjacent strides are a buffer's, in row-major order; those three apart are Fortran's."""
    scop = model(f"""void f(long n, char *restrict a, long *restrict s) {{
        for (long i = 0; i < n; i++) for (long j = 0; j < n; j++)
            *(double *)(a + i * s[{first}] + j * s[{second}]) = 1; }}""")
    assert touches(scop, explicit(scop, "a")[0], f"[i, j] -> {subscripts}")
    assert ps.validate(scop, 3, numbers(128, dtype=np.int8), np.array([32, 8, 8, 0, 0, 32])).instances == 9


@pytest.mark.parametrize(
    ("index", "sizes"),
    [
        ("(i * m + j) * 3 + 2", ["m", "3"]),
        ("2 * i * m + j] + a[(2 * i + 1) * m + j", ["m"]),
        ("i * (m + 1) + j - i", ["m"]),
    ],
)
def test_a_flat_index_has_the_strides_that_it_is_written_with(index, sizes):
    scop = model(f"""void f(int n, int m, double *out, double *a) {{
        for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) out[j] += a[{index}]; }}""")
    assert shape(scop, "a") == sizes
    assert ps.validate(scop, 3, 4, np.ones(4), np.ones(40)).instances == 12


def test_a_band_matrix():
    scop = model("""void f(int n, int k, double *y, double *a) { for (int i = 0; i < n; i++)
        for (int j = i < k ? 0 : i - k; j <= i + k; j++) y[i] += a[i * (2 * k + 1) + j - i + k]; }""")
    assert ps.validate(scop, 9, 2, np.ones(9), np.ones(45)).instances


def test_a_shape_that_suits_each_access_but_not_all_is_given_up():
    scop = model("""void f(int n, int m, double *a) { for (int i = 0; i < n; i++) {
        if (a[i] == 0) continue;
        for (int j = 0; j < m; j++) a[n + i * m + j] += a[i]; } }""")
    assert scop.loops[0].name == "i" and shape(scop, "a") == []


@pytest.mark.parametrize("start", [0, 1, 9, 20])
def test_a_matrix_within_a_buffer(start):
    source = """void f(int n, int m, int pitch, int start, double *a) { for (int i = 1; i < n; i++)
        for (int j = 0; j < m; j++) a[start + i * pitch + j] += a[start + (i - 1) * pitch + j]; }"""
    scop = model(source)
    assert {found.distance for found in scop.dependences().per_access if found.carrier} == {(1, 0)}
    assert ps.validate(scop, 4, 3, 4, start, np.ones(40)).instances == 9
    assert generated(source).run(4, 3, 4, start, numbers(40)) == (1, 0)


def test_a_struct_that_is_passed_by_value():
    scop = model("""typedef struct { int rows, cols; double *data; } M; void f(M a) {
        for (int i = 0; i < a.rows; i++) for (int j = 0; j < a.cols; j++) a.data[i * a.cols + j] = 0; }""")
    assert [parameter.source_name for parameter in scop.parameters] == ["a.rows", "a.cols"]
    assert shape(scop, "a.data") == ["a_cols"] and not scop.assumptions


def test_an_unsigned_index_under_a_condition():
    scop = model("""void f(unsigned n, unsigned m, int *a) { for (unsigned i = 0; i < n; i++)
        for (unsigned j = 0; j < n; j++) if (i - j < m) a[j * n + i] = 1; }""")
    assert ps.validate(scop, 5, 2, np.zeros(25, np.int32)).instances == 9


@pytest.mark.parametrize("size", [3, 5, 6, 7, 12])
def test_elements_whose_size_no_integer_has(size):
    source = f"""typedef struct __attribute__((packed)) {{ __int128 value : {8 * size}; }} Sample;
    void f(int n, Sample *a) {{ for (int i = 0; i < n; i++) a[i].value /= 3; }}"""
    samples = np.random.default_rng(size).integers(0, 256, 9 * size, np.uint8)
    assert generated(source).run(9, samples) == (1, 0)
