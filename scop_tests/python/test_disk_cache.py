"""A kernel is loaded from the disk cache when all that it reads is the same, and only then."""

import enum
import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import bits

SCRIPT = """
import math
import numpy as np
import polyscop as ps

class TooLarge(Exception):
    pass

@ps.jit("f8(f8)")
def half(x):
    return x / 2

def helper(x, by=BY):
    return half(x) + by

def make(offset):
    @ps.jit
    def kernel(a, i, function=math.sqrt):
        if a[i] > 50:
            raise TooLarge("too large")
        other[0] += 1
        total = offset + settings.parts[1] + table[0]
        return function(a[i]) * helper(SCALE), total, np.exp(a[a > 0]), np.cov(a, a), a.astype(KIND)
    return kernel

kernel = make(OFFSET)
"""
DEFAULTS = """
import numpy as np, types
BY, SCALE, OFFSET, KIND = 1, 0.0, 3, np.float32
table, other, settings = np.ones(2), np.ones(2), types.SimpleNamespace(parts=(0, 4))
"""


@pytest.fixture
def lowerings(monkeypatch, cache_folder):
    """Grows by one whenever a kernel is lowered."""
    module, seen = importlib.import_module("polyscop.jit"), []
    lower = module.lower
    monkeypatch.setattr(module, "lower", lambda *arguments: seen.append(1) or lower(*arguments))
    return seen


def run(file, change=""):
    """Run the script in new globals, as another process would, and compare with the interpreter."""
    results = []
    for pick in (lambda kernel: kernel, lambda kernel: kernel.py_func):
        scope = {"__name__": "script"}
        exec(DEFAULTS + change, scope)
        exec(compile(file.read_text(), file, "exec"), scope)
        scope["half"] = pick(scope["half"])
        kernel = pick(scope["kernel"])
        results.append(bits(kernel(np.array([4.0, 99.0]), 0)))
        with pytest.raises(scope["TooLarge"]):
            kernel(np.array([4.0, 99.0]), 1)
    assert results[0] == results[1]


def test_only_a_change_makes_a_kernel_be_lowered_again(tmp_path, lowerings):
    (file := tmp_path / "script.py").write_text(SCRIPT)
    changes = ["", "SCALE = -0.0", "SCALE = 0", "BY = 2", "OFFSET = 3.0", "KIND = int", "other = table"]
    for change in [*changes, "settings.parts = 0, 5", "table = np.ones(2, np.int8)"]:
        lowerings.clear()
        run(file, change)
        run(file, f"table[0] = 7; {change}")
        assert len(lowerings) == 1, change
    for old, new in [
        ("x / 2", "x / 4"),
        ("+ by", "- by"),
        ("+ offset", "- offset"),
        ("math.sqrt", "math.log"),
    ]:
        file.write_text(SCRIPT.replace(old, new))
        run(file)


def test_a_function_argument_is_part_of_the_entry(lowerings):
    def apply(function, x):
        return function(x), function

    def adding(k):
        return lambda x: x + k

    for k, count in [(1, 1), (2, 2), (1, 2), (2, 2)]:
        function = adding(k)
        assert ps.jit(apply)(function, 10) == (10 + k, function) and len(lowerings) == count


def test_methods_of_different_ufuncs_and_values_of_enums_keep_entries_apart(cache_folder):
    def apply(method, a):
        return method(a, a)

    def scaled(factor):
        Scale = enum.Enum("Scale", {"BY": factor})
        return ps.jit(lambda x: x * Scale.BY.value)

    a = np.arange(3.0)
    for ufunc in (np.add, np.multiply):
        assert np.array_equal(ps.jit(apply)(ufunc.outer, a), ufunc.outer(a, a))
    assert [scaled(factor)(5) for factor in (2, 3)] == [10, 15]


def test_options_keep_entries_apart_and_cache_false_keeps_none(lowerings):
    def divide(a, b):
        return a / b

    assert ps.jit(divide, error_model="numpy")(1.0, 0.0) == np.inf
    with pytest.raises(ZeroDivisionError):
        ps.jit(divide)(1.0, 0.0)
    lowerings.clear()
    assert [ps.jit(divide, cache=False)(1, 2) for _ in range(2)] == [0.5, 0.5] and len(lowerings) == 2


def test_a_second_process_compiles_nothing(tmp_path, cache_folder):
    (file := tmp_path / "script.py").write_text(
        "import subprocess, sys, numpy as np, polyscop as ps\n"
        "if sys.argv[1:]: subprocess.Popen = None\n"
        "@ps.jit(threads=2)\n"
        "def kernel(a, shift):\n"
        "    out = np.empty(len(a), np.uint8)\n"
        "    for i in range(len(a)):\n"
        "        out[i] = a[i + shift] + a[i]\n"
        "    return out\n"
        "print(kernel(np.arange(200, dtype=np.uint8), -1)[-1], kernel.programs[0].guards)\n"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.run(
            [sys.executable, file, *extra], env=environment, capture_output=True, text=True, check=True
        )
        for extra in ([], ["again"])
    )
    assert first.stdout.startswith("141 ") and "script.py:7: RuntimeWarning" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, first.stderr)
