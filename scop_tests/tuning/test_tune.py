"""`tune`. Where the outcome matters, the candidates are replaced by code whose speed is beyond doubt."""

import ctypes
import pickle
from collections import namedtuple
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import polyscop as ps
from polyscop.native import Target
from polyscop.native.library import Image
from polyscop.pipeline import Options
from polyscop.tuning import compiling, session
from polyscop.tuning.copies import Copies, agree
from polyscop.tuning.proposals import Proposals
from polyscop.tuning.sizes import sizes_in, variations
from scop_tests.support import c_to_ir

HEAD = "int usleep(int); void sums(int n, double a[n][n], double *s)"
LOOPS = "for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) s[j] += a[i][j];"


@pytest.fixture(scope="module")
def program():
    return ps.parse(f"{HEAD} {{ {LOOPS} }}")


@pytest.fixture
def arguments():
    return 20, np.random.default_rng(0).random((20, 20)), np.zeros(20)


class Substituting(Executor):
    """Answers each job with code that first does something else. The plans are named after what they do."""

    def __init__(self, original, automatic, *plans):
        self.bodies, self.plans = {compiling.original: original, compiling.automatic: automatic}, plans

    def submit(self, _, job, subject, arguments, limit):
        future = Future()
        if job is compiling.plans:
            future.set_result([[self.script(number) for number in range(len(self.plans))]])
            return future
        body = self.bodies[job] if job in self.bodies else self.plans[int(arguments[0][0].split("#")[1])]
        if isinstance(body, Exception):
            future.set_exception(body)
        else:
            future.set_result(Image.of(c_to_ir(f"{HEAD} {{ {body}; {LOOPS} }}"), Target.host()))
        return future

    @staticmethod
    def script(number):
        return f'polyscop schedule 1\nscop("sums")\ninterchange("j", "i")  #{number}\n'


@pytest.fixture
def substituted(program, arguments, monkeypatch):
    monkeypatch.setattr(session, "_MOST_ROUNDS", 3)
    return lambda *bodies: ps.tune(
        program, "sums", *arguments, executor=Substituting(*bodies), progress=False
    )


def test_a_candidate_that_fails_costs_only_its_own_trial(substituted, arguments, tmp_path):
    slow, before = "usleep(30000)", arguments[1].copy()
    faults = {
        "*(volatile int *)8 = 0": "it crashed",
        "usleep(100000000)": "it was stopped",
        "s[0] += 1e-9": "its results differ",
        "a[0][0] = 0": "its results differ",
        TimeoutError(): "compiling it took too long",
        RuntimeError("no worker"): "no worker",
    }
    tuning = substituted(slow, slow, *faults, "")
    for trial, words in zip(tuning.trials[2:-1], faults.values(), strict=True):
        assert trial.seconds is None and words in trial.error and words in str(tuning)
    assert tuning.best is tuning.trials[-1] and tuning.best.rounds == tuning.automatic.rounds == 3
    assert np.array_equal(arguments[1], before) and not arguments[2].any()

    [path] = tuning.save(tmp_path / "best.txt")
    assert ps.Schedule.from_script(tuning.program.scops()[0], path.read_text()).loops == ["i", "j"]
    tuning.compile().sums(*arguments)
    assert np.array_equal(arguments[2], before.sum(0))
    assert len(ps.plot.trials(tuning).patches) == 3


def test_the_automatic_choice_stays_unless_it_is_beaten(substituted):
    tuning = substituted("usleep(30000)", "", "usleep(30000)")
    assert tuning.best is tuning.automatic and tuning.gain == 1 and tuning.schedules == ()
    with pytest.raises(ps.PolyscopError, match="no schedule is as fast as the automatic code"):
        tuning.to_script()


def test_the_original_can_win(substituted):
    tuning = substituted("", "usleep(30000)", "usleep(30000)")
    assert tuning.best is tuning.original
    [remark] = tuning.program.apply(*tuning.schedules).remarks
    assert "the loops stay as they were" in remark.message


def test_a_call_that_is_wrong_in_itself_is_an_error(program, substituted, arguments):
    with pytest.raises(ps.PolyscopError, match="sums fails as it is on these arguments: it crashed"):
        substituted("*(volatile int *)8 = 0", "")
    with pytest.raises(ps.ArgumentError, match="a is too small"):
        ps.tune(program, "sums", 21, *arguments[1:], executor=Substituting("", ""), progress=False)
    for settings in ({"seconds": 0}, {"seconds": float("nan")}, {"jobs": 0}, {"executor": 2}):
        with pytest.raises(ps.ArgumentError, match=next(iter(settings))):
            ps.tune(program, "sums", *arguments, **settings)
    with pytest.raises(ps.ArgumentError, match="name the function"):
        ps.tune(program, *arguments)


@ps.jit
def column_sums(a, s):
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            s[j] += a[i, j]
    return s[0], s * 2


def test_a_kernel_on_a_pool_of_processes(arguments, capsys):
    _, a, s = arguments
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        tuning = ps.tune(column_sums, a, s, seconds=3, executor=pool, jobs=1)
    assert not s.any() and not any(trial.error for trial in tuning.trials)
    assert tuning.best.seconds <= tuning.automatic.seconds and "tuning" in capsys.readouterr().err
    assert tuning.compile().column_sums(a, s)[0] == a.sum(0)[0]


def test_plans_and_their_variations_compile(program):
    options = Options.of("x86-64")
    subject = compiling.Subject("test", pickle.dumps(program), ("sums",), options)
    [scripts] = compiling.plans(subject)
    assert scripts[0] == ps.auto_schedule(program.scops()[0], cpu="x86-64").to_script()
    assert len(set(scripts)) == len(scripts) > 2
    varied = next(script for each in scripts for _, _, script in variations(each))
    assert all("sums" in compiling.scripted(subject, (script,)).functions for script in (scripts[1], varied))


def test_a_variation_changes_one_size_and_keeps_tiles_whole():
    script = """polyscop schedule 1\nscop("f")
    order("S[i, j] -> [floor(j/96), floor((2t + i)/32), i, j] : i >= 32*floor((2t + i)/32) + 31")
    vectorize("j", lanes=8, vectors=3)
    guard("n >= 16")"""
    sizes = {"vectors j": 3, "tile j": 96, "tile 2t + i": 32, "lanes j": 8}
    found = {(knob.name, size): text for knob, size, text in variations(script)}
    assert sizes_in(script) == sizes and len(found) == 8
    assert sizes_in(found["tile j", 48]) == sizes | {"tile j": 48}
    assert sizes_in(found["lanes j", 16]) == sizes | {"lanes j": 16}
    assert "i >= 64*floor((2t + i)/64) + 63" in found["tile 2t + i", 64]
    assert sizes_in(next(variations(script.replace("96", "72")))[2])["tile j"] == 64
    assert not any("guard" in text for text in found.values())


def test_the_automatic_plan_is_also_tried_without_its_guard():
    plain = 'polyscop schedule 1\nscop("f")\ninterchange("j", "i")\n'
    offered = Proposals([[plain + 'guard("n >= 16")\n']]).take(5)
    assert [each.name for each in offered] == ["plan 1", "plan 1, no guard"]
    assert offered[1].scripts == (plain,)


def test_copies_reach_into_named_tuples_and_keep_the_end_of_a_string():
    state = namedtuple("State", "cells steps")(np.zeros(4), 3)
    copies = Copies([state, b"abc"])
    copied, text = copies.arguments
    ctypes.memset(text.ctypes.data + 3, 1, 1)
    copies.reset()
    assert type(copied) is type(state) and not np.shares_memory(copied.cells, state.cells)
    assert ctypes.string_at(text.ctypes.data) == b"abc"


def test_copies_keep_overlaps_and_layouts_and_spare_a_shared_file(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=(6, 6))
    text, address = b"abc", ctypes.c_void_p(8)
    copies = Copies([mapped, (mapped.T[::-2], 3), text, address])
    copies.reset()
    whole, (view, number), read_only, same = copies.arguments
    view[:] = 1
    assert whole.sum() == 18 and not mapped.any() and view.strides == mapped.T[::-2].strides
    assert (number, read_only.tobytes(), read_only.flags.writeable, same) == (3, text, False, address)
    copies.reset()
    assert not whole.any()


@pytest.mark.parametrize(
    ("other", "exactly", "nearly"),
    [([0.0, -np.nan, 1], True, True), ([-0.0, np.nan, 1], False, True), ([0, np.nan, 1.01], False, False)],
)
def test_results_agree_in_their_bits(other, exactly, nearly):
    results = [np.array([0.0, np.nan, 1])], [np.array(other)]
    assert (agree(*results, may_round=False), agree(*results, may_round=True)) == (exactly, nearly)
