import pytest

from polyscop.verify.checker import check
from scop_tests.fuzz.mutations import KERNELS, is_harmful, judge, original


@pytest.mark.parametrize("name", KERNELS)
def test_unchanged_loops_pass_and_do_no_harm(name):
    program, schedule, routine = original(name, 256)
    check(routine)
    assert not is_harmful(program, schedule, routine)


def test_every_harmful_mutation_is_refused():
    harmful = [verdict for verdict in map(judge, range(24)) if verdict.is_harmful]
    assert len(harmful) >= 12
    assert [verdict.change for verdict in harmful if not verdict.is_refused] == []
