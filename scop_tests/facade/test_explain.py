import polyscop as ps
from polyscop.report import render


def test_a_scop_whose_loop_holds_no_statement():
    program = ps.parse("""void f(int n, int *a) {
        if (n > 3) { int i; for (i = 0; i < n; i++); a[0] = i; } }""")
    [scop] = program.scops()
    assert not scop.loops
    [report] = program.explain()
    assert not report.modelled and report.location.line == 2
    assert report.rejection.message in render(program)
