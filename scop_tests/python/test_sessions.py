"""Kernels that are defined in IPython's magics and at the prompt."""

import os
import subprocess
import sys

import pytest

CELL = """
import numpy as np, polyscop as ps
def helper(x):
    return np.abs(x) + {added}

@ps.jit
def kernel(a, i):
    return helper(a[i])

print("inside", kernel(np.ones(2), 0))
"""
IPYTHON = f"""
from IPython import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("from __future__ import annotations")
for added in (1, 2):
    shell.run_cell("%%time" + {CELL!r}.format(added=added))
    shell.run_cell("print('later', ps.jit(helper)(-5))")
shell.run_cell("%time double = ps.jit(lambda x: 2 * x)")
shell.run_cell_magic("time", "", "@ps.jit\\ndef bad(x):\\n    return {{x}}")
shell.run_cell("print('line', double(4)); bad(1)")
"""


def python(tmp_path, *arguments, **options):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "HOME": str(tmp_path)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, **options).stdout


def test_time_magics(tmp_path):
    pytest.importorskip("IPython")
    output = python(tmp_path, "-c", IPYTHON)
    for expected in (
        "inside 2.0",
        "later 6",
        "inside 3.0",
        "later 7",
        "line 8",
        ":3:12: a set is not supported",
    ):
        assert expected in output


def test_the_prompt(tmp_path):
    """Lines that are read from a pipe skip the history, so the session adds them as a terminal would."""
    pytest.importorskip("readline")
    session = f"""
import code, readline
console = code.InteractiveConsole()
for line in ({CELL.format(added=1)!r} + "double = ps.jit(lambda x: 2 * x)\\nprint(double(4))").splitlines():
    if line:
        readline.add_history(line)
    console.push(line)
"""
    assert python(tmp_path, "-c", session).split() == ["inside", "2.0", "8"]
