import ctypes
import random

import pytest

from polyscop.analysis.loops import loop_forest
from polyscop.analysis.scev import Expander, Unknown, pointer_base, scalar_evolution
from polyscop.ir import Builder, Instruction, Store, print_module, read_module
from polyscop.native import read_text
from scop_tests.support import c_to_ir, raw_function


def analyse(source):
    function = read_module(c_to_ir(source)).function("f")
    return function, scalar_evolution(function)


def stored_address(source):
    function, evolution = analyse(source)
    [store] = [i for i in function.instructions() if isinstance(i, Store)]
    return evolution, evolution.signed(store.pointer)


def test_flat_subscript_is_a_polynomial():
    evolution, address = stored_address("""void f(int n, int m, double *A) {
        for (int i = 1; i < n; i++) for (int j = 0; j < m; j += 2) A[i*m + j] = 0; }""")
    outer, inner = evolution.loops.loops
    assert pointer_base(address).value.name == "A"
    assert str(evolution.recurrence(address, inner)[1]) == "16"
    assert str(address.split(evolution.iteration(outer))[1]) == "8*m"


def test_pointer_counter_carried_through_two_loops():
    evolution, address = stored_address("""void f(long n, float *p) {
        for (long i = 0; i < n; i++) for (int j = 0; j < 10; j++) *p++ = 0; }""")
    assert [str(address.split(evolution.iteration(loop))[1]) for loop in evolution.loops.loops] == ["40", "4"]


@pytest.mark.parametrize(("first", "is_known"), [(1, True), (0, False), (-3, False)])
def test_a_skipped_loop_joins_its_count_only_if_the_test_pins_the_counter(first, is_known):
    _, address = stored_address(f"""void g(void); void f(long n, double *A) {{
        for (long j = {first}; j < n; j++) {{ long k = 0; if (j > 1) k = j - 1, g(); A[k] = 0; }} }}""")
    assert str(address) == ("8*#for.cond + A" if is_known else "A + 8*k.0")


def test_narrow_counter_wraps():
    _, address = stored_address("void f(int n, char *A) { for (unsigned char i = 0; n--; i++) A[i] = 0; }")
    assert "uint8(" in str(address)


def test_long_chain_needs_no_recursion():
    body = "".join(f"%v{i + 1} = add i64 %v{i}, 1\n" for i in range(3000))
    text = read_text(f"define i64 @f(i64 %v0) {{\n{body} ret i64 %v3000 }}", "chain")
    function = read_module(text).function("f")
    assert str(scalar_evolution(function).modular(function.entry.terminator.operands[0])) == "v0 + 3000"


def result_from_its_evolution(text):
    """The same module, with `f` returning the expansion of what scalar evolution says it returns."""
    module = read_module(text)
    function = module.function("f")
    evolution = scalar_evolution(function)
    [ret] = [i for i in function.instructions() if i.opcode == "ret"]
    polynomial = evolution.at_scope(evolution.signed(ret.operands[0]), None)
    assert all(
        isinstance(leaf, Unknown) and not isinstance(leaf.value, Instruction) for leaf in polynomial.leaves
    )
    ret.set_operand(0, Expander(Builder.before(ret)).integer(polynomial, ret.operands[0].type))
    return print_module(module)


def assert_same_results(text, arguments):
    before = raw_function(text, "f", ctypes.c_int64)
    after = raw_function(result_from_its_evolution(text), "f", ctypes.c_int64)
    assert [after(*pair) for pair in arguments] == [before(*pair) for pair in arguments]


@pytest.mark.parametrize(
    "header",
    [
        "int i = a; i < b; i++",
        "int i = a; i <= b; i += 3",
        "long i = b; i >= a; i -= 2",
        "unsigned char i = a; i != (unsigned char)b; i++",
        "unsigned short i = a; i < (unsigned short)b; i++",
        "unsigned i = a & 63; i > (b & 7); i--",
        "int i = 0; i < a && i < b; i++",
    ],
)
def test_final_counts_match_execution(header):
    text = c_to_ir(f"long f(int a, int b) {{ long n = 0; for ({header}) n += 5; return n; }}")
    assert loop_forest(read_module(text).function("f")).loops
    assert_same_results(text, [(a, b) for a in (-7, 0, 1, 20) for b in (-9, 0, 1, 21)])


def random_straight_line(rng):
    lines, values = ["%x = trunc i64 %a to i16", "%y = trunc i64 %b to i16"], ["%x", "%y"]
    for number in range(5):
        left, right, name = rng.choice(values[-2:]), rng.choice(values), f"%v{number}"
        signed, divisor = rng.choice("su"), rng.choice([-3, 2, 7, -32768])
        lines += rng.choice(
            [
                [f"{name} = {rng.choice(['add', 'sub', 'mul'])} i16 {left}, {right}"],
                [f"{name} = {signed}{rng.choice(['div', 'rem'])} i16 {left}, {divisor}"],
                [f"{name} = {rng.choice(['shl', 'lshr', 'ashr'])} i16 {left}, {rng.choice([0, 3, 15])}"],
                [f"{name} = and i16 {left}, {rng.choice([7, 24, -16, 32767])}"],
                [f"{name} = xor i16 {left}, -1"],
                [f"{name} = call i16 @llvm.{signed}{rng.choice(['min', 'max'])}(i16 {left}, i16 {right})"],
                [f"{name} = call i16 @llvm.abs(i16 {left}, i1 false)"],
                [f"{name}t = trunc i16 {left} to i8", f"{name} = {rng.choice('sz')}ext i8 {name}t to i16"],
            ]
        )
        values.append(name)
    lines += [f"%r = {rng.choice('sz')}ext i16 {values[-1]} to i64", "ret i64 %r"]
    return read_text("define i64 @f(i64 %a, i64 %b) {\n" + "\n".join(lines) + "\n}", "random")


def test_random_arithmetic_matches_execution():
    rng = random.Random(1)
    edges = [0, 1, -1, 5, 255, -129, 32767, -32768, 12345]
    for _ in range(80):
        assert_same_results(random_straight_line(rng), [(a, b) for a in edges for b in edges])
