"""Fortran to IR, through flang.

flang        runs the compiler's front end
modules      finds the sources of the modules that a file uses
descriptors  makes the bounds and strides of arrays plain values
"""

from polyscop.frontend.fortran.flang import flang_ir

__all__ = ["flang_ir"]
