"""Run a kernel before and after the pass, on memory that has an unmapped page on either side."""

import ctypes

import numpy as np

from polyscop import native
from polyscop.ir import print_module, read_module
from polyscop.passes import vectorize_exits
from scop_tests.support import c_to_ir, fenced

HOST = native.Target.host()
TYPES = {
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned": np.uint32,
    "long": np.int64,
    "float": np.float32,
    "double": np.float64,
}
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64)


def source_of(body, type="int"):
    return f"typedef {type} T;\nlong f(T *a, T *b, T *out, long n, long x) {{ long i = 0; {body} }}"


def transformed(text, target=HOST, split=False):
    """The verified result of the pass, and its remarks."""
    module = read_module(text)
    remarks = [remark for each in module.functions for remark in vectorize_exits(each, target, split=split)]
    return native.read_text(print_module(module), "result.ll"), remarks


class Kernel:
    """`long f(a, b, out, n, x)` as it was and as the pass leaves it; the pass must apply."""

    def __init__(self, text, target=HOST, optimize=True):
        self.text, self.remarks = transformed(text, target, split=optimize)
        assert self.remarks and all(remark.applied for remark in self.remarks), self.remarks
        vector = native.optimize(self.text, HOST) if optimize else self.text
        self._libraries = native.Library(text, HOST), native.Library(vector, HOST)
        self.scalar, self.vector = (_SIGNATURE(library.address("f")) for library in self._libraries)

    @staticmethod
    def of(body, type="int", **options):
        return Kernel(c_to_ir(source_of(body, type)), **options)

    def check(self, a, b, out, n, x):
        """Both versions must return and store the same. Returns the result."""
        arrays = [array for array in (a, b, out) if array is not None]
        arguments = [array if array is None else array.ctypes.data for array in (a, b, out)]
        before = [array.copy() for array in arrays]
        expected = self.scalar(*arguments, n, x), [array.tobytes() for array in arrays]
        for array, contents in zip(arrays, before, strict=True):
            array[:] = contents
        found = self.vector(*arguments, n, x), [array.tobytes() for array in arrays]
        assert found[0] == expected[0], (n, x, len(a))
        assert found[1] == expected[1], (n, x, len(a))
        return found[0]


def placed(number, type, contents, gap=0, at_start=False):
    """A copy of `contents` that ends `gap` elements before a fence, or starts so many after one."""
    memory = fenced(number).view(TYPES[type])
    start = gap if at_start else len(memory) - gap - len(contents)
    array = memory[start : start + len(contents)]
    array[:] = contents
    return array
