"""The runner of child processes."""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from polyscop.support import processes
from polyscop.support.processes import Child, ChildFailed, Service, call_in_fork, run_program

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def has_ended(pid):
    """Waits for that. An orphan may stay listed, but then as a zombie."""
    if not Path("/proc/self/stat").exists():
        pytest.skip("reads Linux's table of processes")
    for _ in range(300):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.1)
    return False


def test_results_exceptions_and_output_come_back():
    with Child(["math"]) as child:
        assert child.call(divmod, 7, 2) == (3, 1)
        with pytest.raises(ZeroDivisionError):
            child.call(divmod, 7, 0)
        assert (child.call(os.write, 1, b"noise"), child.output) == (5, "noise")
        with pytest.raises(RuntimeError, match="Odd: local"):
            child.call(exec, "class Odd(Exception): pass\nraise Odd('local')", {})
        with pytest.raises(ChildFailed, match="last words") as failure:
            child.call(exec, "import os; os.write(2, b'first\\nlast words\\n'); os._exit(3)", {})
        assert failure.value.status == 3


def test_a_child_that_cannot_start_says_why():
    with Child(["no_such_module"]) as child, pytest.raises(ChildFailed, match="no_such_module"):
        child.call(len, bytes(1 << 20))


def test_giving_up_ends_the_child_and_its_programs():
    with Child(["math"]) as child:
        program = child.call(eval, "__import__('subprocess').Popen(['sleep', '600']).pid", {})
        with pytest.raises(TimeoutError):
            child.call(time.sleep, 600, gives_up=lambda: True)
        assert not child.is_alive and has_ended(program)


def test_a_busy_child_ends_with_its_parent():
    script = """import os, time
from polyscop.support.processes import Child
child = Child(["math"])
print(child.call(os.getpid), flush=True)
child.call(time.sleep, 600, gives_up=lambda: os._exit(0))"""
    assert has_ended(int(run_program([sys.executable, "-c", script])))


@pytest.mark.parametrize(
    ("limit", "value", "children"), [("_CALLS_PER_CHILD", 2, 2), ("_SECONDS_PER_CHILD", 1e-9, 4)]
)
def test_a_shared_child_is_replaced_before_its_leaks_add_up(monkeypatch, limit, value, children):
    monkeypatch.setattr(processes, limit, value)
    service, used = Service("math"), set()
    for _ in range(4):
        with service.child() as child:
            child.call(os.getpid)
            used.add(child)
    assert (len(used), sum(child.is_alive for child in used)) == (children, 1)
    service.stop()


def test_a_fork_sees_our_memory_and_changes_none_of_it():
    items = [1, 2]
    assert call_in_fork(lambda: items.pop()) == 2 and items == [1, 2]
    with pytest.raises(KeyError):
        call_in_fork(lambda: {}["long" * 100_000])
    with pytest.raises(ChildFailed, match="status -9"):
        call_in_fork(lambda: signal.raise_signal(signal.SIGKILL))


def test_validate_works_in_a_process_of_a_pool():
    [scop] = ps.parse("void f(int n, int *a) { for (int i = 0; i < n; i++) a[i] = i; }").scops()
    arguments = scop, 3, np.zeros(3, np.int32)
    daemon = multiprocessing.get_context("fork").Process(target=ps.validate, args=arguments, daemon=True)
    daemon.start()
    daemon.join()
    assert daemon.exitcode == 0
