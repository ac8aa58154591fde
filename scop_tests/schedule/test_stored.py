"""Schedules that release 0.1.1 wrote, for code of which today's SCoPs are larger or more exact.

`stored_0_1_1.json` has that release's output for each SCoP of each kernel, with the last loop strip-mined.
It must never be written again.
"""

import copy
import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from polyscop.cli import main
from scop_tests.schedule.test_jscop import order

STORED = json.loads(Path(__file__).with_name("stored_0_1_1.json").read_text())


@cache
def load(kernel):
    return ps.parse("\n".join(STORED[kernel]["source"]))


def results(module, n):
    a, b, rows = np.random.default_rng(n).uniform(-1, 1, (3, n + 2, n + 2))
    table = np.array([row.ctypes.data for row in rows], np.uintp)
    module.f(n, a.ravel(), b.ravel(), table)
    return np.array([a, b, rows])


def reopened(kernel, read):
    """Offer each stored schedule to the SCoP that has its position, or else to the last."""
    scops = load(kernel).scops("f")
    return [read(scops[min(k, len(scops) - 1)], each) for k, each in enumerate(STORED[kernel]["schedules"])]


@pytest.mark.parametrize("kernel", STORED)
def test_both_formats_open_and_run(kernel):
    trees = reopened(kernel, lambda scop, stored: ps.Schedule(scop, stored["tree"]))
    files = reopened(kernel, lambda scop, stored: ps.Schedule.from_jscop(scop, stored["jscop"]))
    program = load(kernel)
    reference = program.compile(optimize=False)
    for schedules in (trees, files):
        for schedule, stored in zip(schedules, STORED[kernel]["schedules"], strict=True):
            assert schedule.to_jscop()["name"] == stored["jscop"]["name"]
            assert any(loop.endswith("_tile") for loop in schedule.loops)
        assert all(remark.applied for remark in program.apply(*schedules).remarks)
        compiled = program.compile(*schedules)
        for n in (0, 1, 6, 9):
            assert np.array_equal(results(compiled, n), results(reference, n))


@pytest.mark.parametrize("kernel", ["table", "complex"])
def test_the_command_line_finds_the_loops_of_each_file(kernel, tmp_path):
    (source := tmp_path / "f.c").write_text("\n".join(STORED[kernel]["source"]))
    arguments = ["opt", str(source), "-o", str(tmp_path / "f.ll")]
    for number, stored in enumerate(STORED[kernel]["schedules"]):
        (path := tmp_path / f"{number}.jscop").write_text(json.dumps(stored["jscop"]))
        arguments += ["--schedule", str(path)]
    assert main(arguments) == 0


def test_steps_can_follow_and_be_stored_again():
    [scop] = load("table").scops()
    schedule = ps.Schedule.from_jscop(scop, STORED["table"]["schedules"][1]["jscop"]).reverse("j_tile")
    assert str(ps.Schedule.from_script(scop, schedule.to_script())) == str(schedule)
    assert order(ps.Schedule.from_jscop(scop, schedule.to_jscop())).is_equal(order(schedule))


def test_a_tree_may_come_from_a_compiler_that_numbers_blocks_otherwise():
    [scop] = load("table").scops()
    tree = str(ps.Schedule(scop).reverse("j#2").tree)
    other = tree.replace("Stmt_for_body7", "Stmt_for_body9").replace("Stmt_for_body16", "Stmt_for_body18")
    assert other != tree and str(ps.Schedule(scop, other)) == str(ps.Schedule(scop, tree))


def test_wrong_files_are_still_refused():
    [scop] = load("table").scops()
    document = copy.deepcopy(STORED["table"]["schedules"][1]["jscop"])
    first = document["statements"][0]
    first["schedule"] = f"{{ {first['name']}[j] -> [9, j, 0, 0] }}"
    with pytest.raises(ps.IllegalSchedule, match="would now run first"):
        ps.Schedule.from_jscop(scop, document)
    del document["statements"][0]
    with pytest.raises(ps.PolyscopError):
        ps.Schedule.from_jscop(scop, document)
