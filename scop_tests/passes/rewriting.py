"""Run passes on a function `@f` through the public API, and look at what is left."""

import polyscop as ps
from polyscop.ir import Constant


def rewritten(text, *passes):
    """The function after the passes, read back from verified text."""
    program = ps.parse(text, "ll", canonicalize=False).run_passes(*passes)
    return ps.parse(str(program), "ll", canonicalize=False).module.function("f")


def opcodes(function):
    return [instruction.opcode for instruction in function.instructions()]


def named(function, name):
    (found,) = (instruction for instruction in function.instructions() if instruction.name == name)
    return found


def spelled(value):
    return value.text if isinstance(value, Constant) else f"%{value.name}"


def returned(function):
    """What the first `ret` returns."""
    return next(i for i in function.instructions() if i.opcode == "ret").operands[0]
