"""isl's flow analysis can lose instances of a sink where strided writes meet."""

import islpy as isl

import polyscop as ps

SOURCE = """void f(long n, long m, long p, short *a) {
  for (long i = 0; i < m; i++) for (short j = 1; j + 1 < m; j++) {
    for (long k = 1; k < n && k < 9; k++) a[k*p + i] = 1;
    for (unsigned k = j; k < n; k += 3) {
      a[i*p + 2*k] = 3;
      if (j != 3) a[i*p + 2*k] = 2;
      a[i*p + 2*k + 1] = 4;
      if (j != j) a[j*p + k/2] = 6; else a[j*p + k + 2] = 5;
    } } }"""


def test_a_dependence_that_isl_loses_is_found():
    [scop] = ps.parse(SOURCE).scops()
    name = scop.statements[0].name
    with ps.work_budget(20):
        found = scop.dependences().waw.intersect_params(isl.Set("[m, n, p] -> { : m = 4 and n = 5 }"))
    assert not found.intersect(isl.UnionMap(f"{{ {name}[1,0,0] -> {name}[1,1,0] }}")).is_empty()
