import re
from unittest.mock import patch

import polyscop as ps
from polyscop.codegen.llvm import promises
from polyscop.loops.building import build_routine
from polyscop.loops.printer import routine_text
from scop_tests.cpus import AVX2
from scop_tests.generating import OPTIMIZED, generated, random

SOURCE = """void f(int n, double *y, double a[n][n], double *x) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) y[i] += a[j][i] * x[j];
}"""


def test_the_text_shows_tests_registers_masks_and_threads():
    schedule = ps.Schedule(*ps.parse(SOURCE).scops()).vectorize("i", 4).parallelize("i")
    text = routine_text(build_routine(schedule, AVX2, 2))
    for line in (
        r"require MemRef_y apart from MemRef_a",
        r"registers double MemRef_y.held\[4\]",
        r"for c.0 in 0 \.\. floordiv\(n - 1, 4\) on 2 threads in 2 chunks:.*",
        r" +MemRef_y.held\[point.0\] <- MemRef_y\[4\*c.0 \+ point.0\]  for point.0 < 4 in vectors of 4",
        r" +Stmt_\w+\(4\*c.0 \+ point.0, c.1\): .* <- .* where 4\*c.0 \+ point.0 \+ 1 <= n",
    ):
        assert re.search(f"^{line}$", text, re.MULTILINE), line
    assert "threads" not in ps.loop_ir(schedule) and "on 3 threads" in ps.loop_ir(schedule, threads=3)


def test_without_promises_new_code_asserts_nothing():
    def new_code():
        code = generated(SOURCE, lambda scop: ps.Schedule(scop).interchange("i", "j"))
        assert code.run(9, random(9), random(9, 9), random(10)) == OPTIMIZED
        return code.text[code.text.index("polyscop.optimized:") : code.text.index("\n}\n")]

    facts = ("!noalias", "!alias.scope", "!llvm.access.group", " nsw ", "load double, ptr %\\S+ align 8")
    promised = new_code()
    with patch.object(promises, "ENABLED", False):
        plain = new_code()
    assert [fact for fact in facts if re.search(fact, promised) and not re.search(fact, plain)] == list(facts)
