"""A folded constant has the bits that the same operation gives at run time."""

import itertools
import math

import numpy as np
import pytest

import polyscop as ps
from polyscop.ir import DOUBLE, FLOAT, Constant, ConstantFloat, IntType, Store, constant
from scop_tests.support import raw_function

REALS = (0.0, -0.0, 1.0, -2.5, 0.1, 3e38, 1e-40, math.inf)
PREDICATES = "oeq one olt oge ueq une ult uge ord uno".split()


def lines(type):
    """Each operation as its result type and its text, with `{a}` and `{b}` for the operands."""
    if isinstance(type, IntType):
        binary = "add sub mul and or xor".split()
        calls = {"smin": 2, "smax": 2, "umin": 2, "umax": 2, "ctpop": 1}
        casts = {"sitofp": "float", "uitofp": "double", "sext": "i64", "zext": "i64", "bitcast": "<2 x i16>"}
        compares = [f"icmp {predicate}" for predicate in ("eq", "slt", "sge", "ult", "ugt")]
    else:
        binary = "fadd fsub fmul fdiv frem".split()
        calls = {"fabs": 1, "sqrt": 1, "floor": 1, "ceil": 1, "copysign": 2}
        casts = {"fpext": "double", "bitcast": "i32"} if type == FLOAT else {"fptrunc": "float"}
        compares = [f"fcmp {predicate}" for predicate in PREDICATES]
    yield from ((type, f"{opcode} {type} {{a}}, {{b}}") for opcode in binary)
    yield from (("i1", f"{opcode} {type} {{a}}, {{b}}") for opcode in compares)
    yield from ((to, f"{opcode} {type} {{a}} to {to}") for opcode, to in casts.items())
    for name, count in calls.items():
        yield type, f"call {type} @llvm.{name}({', '.join([f'{type} {{a}}', f'{type} {{b}}'][:count])})"


def function_text(type, numbers):
    """`@f` stores each operation on each pair of numbers; a volatile load hides them from LLVM."""
    known, hidden = [], ["%slot = alloca i64"]
    texts = [constant(type, number).text for number in numbers]
    for n, text in enumerate(texts):
        hidden += [f"store volatile {type} {text}, ptr %slot", f"%n{n} = load volatile {type}, ptr %slot"]
    cases = list(itertools.product(lines(type), range(len(texts)), range(len(texts))))
    for n, ((result, line), a, b) in enumerate(cases):
        rest = f"\n%p{n} = getelementptr i64, ptr %p, i64 {n}\nstore {result} %r{n}, ptr %p{n}"
        known.append(f"%r{n} = {line.format(a=texts[a], b=texts[b])}{rest}")
        hidden.append(f"%r{n} = {line.format(a=f'%n{a}', b=f'%n{b}')}{rest}")
    return len(cases), *(
        "define void @f(ptr %p) {\n" + "\n".join(body) + "\nret void\n}" for body in (known, hidden)
    )


@pytest.mark.parametrize("type", [IntType(32), FLOAT, DOUBLE], ids=str)
def test_folds_match_the_processor(type):
    numbers = (0, 1, -1, 7, 2**24 + 1, -(2**31)) if isinstance(type, IntType) else REALS
    count, known, hidden = function_text(type, numbers)
    program = ps.parse(known, "ll", canonicalize=False).run_passes("gvn")
    stored = [i.value for i in program.module.function("f").instructions() if isinstance(i, Store)]
    is_folded = np.array([isinstance(value, Constant) for value in stored])
    assert is_folded.mean() > 0.7
    assert not any(isinstance(value, ConstantFloat) and math.isnan(value.value) for value in stored)
    actual, expected = np.zeros((2, count), np.uint64)
    raw_function(str(program), "f")(actual)
    raw_function(str(ps.parse(hidden, "ll", canonicalize=False)), "f")(expected)
    assert (actual == expected)[is_folded].all()
