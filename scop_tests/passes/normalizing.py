"""Optimize a C function `f` for AVX2, and run it before and after."""

import ctypes

import numpy as np

import polyscop as ps
from polyscop import native, pipeline
from scop_tests.cpus import AVX2
from scop_tests.generating import call_fenced
from scop_tests.support import raw_function

FOR = "#define FOR(i, from, to) for (int i = from; i < to; i++)\n"


class Optimized:
    def __init__(self, source, language="c"):
        self.program = ps.parse(FOR + source, language)
        self.text, remarks = pipeline.run(self.program.text, "test", None, pipeline.Options(AVX2))
        self.said = "\n".join(r.message for r in remarks if r.stage == "polyhedral" and r.applied)
        self.versions = self.text.count("\npolyscop.optimized")
        texts = self.program.text, native.read_text(self.text, "optimized")
        self.functions = [raw_function(text, "f", ctypes.c_int64) for text in texts]

    def agrees(self, *arguments):
        before, after = (call_fenced(function, arguments) for function in self.functions)
        np.testing.assert_equal(after, before)
