"""Run `long f(T *a, T *b, T *out, long n, long m)` before and after the pass, next to unmapped pages."""

import ctypes

import numpy as np

from polyscop import native
from polyscop.ir import print_module, read_module
from polyscop.passes import form_selects, gvn
from polyscop.passes.lockstep import lockstep
from scop_tests.cpus import AVX512
from scop_tests.passes.exits.harness import HOST, TYPES
from scop_tests.support import c_to_ir, fenced

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64)


def transformed(body, type="float", target=AVX512):
    """The IR before and after, and the remarks."""
    text = c_to_ir(f"typedef {type} T;\nlong f(T *a, T *b, T *out, long n, long m) {{ {body} return 0; }}")
    module = read_module(text)
    function = module.function("f")
    gvn(function, before_model=True)
    form_selects(function)
    remarks = lockstep(function, target)
    return text, native.read_text(print_module(module), "result.ll"), remarks


def at_page_end(number, values):
    """A copy of `values` after which nothing can be read."""
    memory = fenced(number)
    copy = memory[len(memory) - values.nbytes :].view(values.dtype)
    copy[:] = values
    return copy


class Pair:
    """A kernel as it was and as the pass leaves it; the pass must apply."""

    def __init__(self, body, type="float", target=AVX512):
        before, after, self.remarks = transformed(body, type, target)
        assert any(remark.applied for remark in self.remarks), self.remarks
        self.dtype = TYPES[type]
        self._libraries = native.Library(before, HOST), native.Library(native.optimize(after, HOST), HOST)
        self._versions = [_SIGNATURE(library.address("f")) for library in self._libraries]

    def check(self, a, b, n, m=0, out=None):
        """`out` is fresh memory, or what a function of the copies of `a` and `b` gives."""
        outcomes = []
        for version in self._versions:
            arrays = [at_page_end(k, np.asarray(v, self.dtype)) for k, v in enumerate((a, b, np.zeros(n)))]
            arrays[2] = out(*arrays[:2]) if out else arrays[2]
            result = version(*(array.ctypes.data for array in arrays), n, m)
            outcomes.append((result, [array.tobytes() for array in arrays]))
        assert outcomes[0] == outcomes[1]
