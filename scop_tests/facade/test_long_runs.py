"""A process leaves islpy's leak to its child."""

import ctypes
import gc
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from polyscop import containment

TRANSPOSE = """
    void transpose(int n, double *a, const double *b) {
      for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
          a[j * n + i] = b[i * n + j];
    }
"""


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def heap_bytes():
    gc.collect()
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("this needs glibc")
    mallinfo.restype = MallocInfo
    return mallinfo().in_use


@pytest.fixture
def in_this_process():
    """Unlike all other tests, these run as a user's program does."""


def test_the_child_gives_the_same_code_and_remarks(monkeypatch):
    program = ps.parse(TRANSPOSE)
    with containment.in_this_process():
        here, report = program.optimize(), program.explain()
    monkeypatch.setattr(ps.pipeline, "DEFAULT", [])  # So that it cannot have run here.
    apart = program.optimize()
    assert any(remark.stage == "polyhedral" and remark.applied for remark in apart.remarks)
    assert (apart.text, apart.remarks, program.explain()) == (here.text, here.remarks, report)


def test_a_users_pass_need_not_pickle():
    seen = []
    ps.parse(TRANSPOSE).run_passes("gvn", lambda function: seen.append(function.name))
    assert seen == ["transpose"]


def test_a_lost_child_costs_one_error():
    with pytest.raises(ps.CompileError, match="process failed: status -9"):
        containment.contained(signal.raise_signal, signal.SIGKILL)
    assert containment.contained(os.getpid) != os.getpid()


def test_errors_and_size_checks_come_back():
    program = ps.parse(TRANSPOSE)
    with pytest.raises(ps.PolyscopError, match="there is no pass 'licm'"):
        program.run_passes("licm")
    with pytest.raises(ps.ArgumentError, match="a is too small: it has 8 elements, and 9 are accessed"):
        program.compile().transpose(3, np.zeros(8), np.zeros(9))


def test_compiling_explaining_and_calling_do_not_grow_the_heap():
    text, b = ps.parse(TRANSPOSE).text, np.arange(9.0)

    def use():
        a = np.zeros(9)
        ps.Program(text).compile().transpose(3, a, b)
        assert a[1] == 3 and len(ps.Program(text).explain()) == 2

    for _ in range(3):
        use()
    before = heap_bytes()
    for _ in range(10):
        use()
    assert heap_bytes() - before < 50_000  # In this process it would be megabytes.


def test_a_threaded_kernel_compiles_in_the_child():
    @ps.jit(threads=2)
    def product(c, a):
        for i in range(len(c)):
            for j in range(len(c)):
                for k in range(len(c)):
                    c[i, j] += a[i, k] * a[k, j]

    a, c = np.arange(10_000.0).reshape(100, 100), np.zeros((100, 100))
    product(c, a)
    assert (c == a @ a).all() and "@GOMP_parallel" in str(product.programs[0].optimize(threads=2))
    with pytest.raises(ps.ArgumentError, match="send the kernel"):
        pickle.dumps(product.programs[0])


def test_a_new_child_finds_polyscop_after_a_change_of_folder(monkeypatch, tmp_path):
    program, home = ps.parse(TRANSPOSE), Path(ps.__file__).parents[1]
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if Path(entry).absolute() != home])
    monkeypatch.chdir(tmp_path)
    containment._service.stop()
    assert containment.contained(eval, "__import__('polyscop').__file__", {}) == ps.__file__
    assert program.optimize().remarks
