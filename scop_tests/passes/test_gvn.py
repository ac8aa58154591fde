"""Global value numbering: what it finds, and what it must leave."""

import ctypes
import sys

import numpy as np
import pytest

import polyscop as ps
from benchmarks.pass_scaling import STEPS, function_text
from polyscop.ir import print_module, read_module
from polyscop.passes import congruence_classes, fold_phis, gvn, nary_reassociate
from scop_tests.passes.rewriting import named, opcodes, returned, rewritten, spelled
from scop_tests.support import c_to_ir, raw_function

PRELUDE = """
@table = constant { i8, [2 x i16] } { i8 1, [2 x i16] [i16 2, i16 3] }
@variable = global i32 5
declare void @anything()
declare void @use(i32)
declare void @log(ptr)
declare i32 @setjmp(ptr) returns_twice
declare i32 @pure(i32) memory(none)
declare i32 @peek(ptr) memory(argmem: read)
declare noalias ptr @calloc(i64, i64) allockind("alloc,zeroed")
"""
ARGUMENTS = "i32 %x, i32 %y, i32 noundef %z, i1 %c, ptr %p, ptr %q, double %d, <2 x i32> %v"


def numbered(body, type="i32"):
    """`;` separates lines, and the result is %r."""
    lines = body.replace(";", "\n")
    return rewritten(f"{PRELUDE} define {type} @f({ARGUMENTS}) {{\nentry:\n{lines}\nret {type} %r\n}}", "gvn")


def diamond(left, right, join, condition="%c"):
    arms = f"a:; {left}; br label %j; b:; {right}; br label %j"
    return f"br i1 {condition}, label %a, label %b; {arms}; j:; {join}"


def guarded(test, then):
    return (
        f"%t = {test}; br i1 %t, label %yes, label %no; no:; call void @anything(); unreachable; yes:; {then}"
    )


SIMPLIFIED = [
    ("i32", "%a = sdiv i32 -7, 2; %r = mul i32 %a, 5", "-15"),
    ("i32", "%r = shl i32 %x, 32", "poison"),
    ("i32", "%a = add i32 %x, %y; %b = add i32 %y, %x; %r = xor i32 %a, %b", "0"),
    ("i32", "%a = add i32 %x, %y; %r = sub i32 %a, %y", "%x"),
    ("i32", "%a = add i32 %x, 3; %b = sub i32 %x, 4; %r = sub i32 %a, %b", "7"),
    ("i32", "%a = or i32 %x, %y; %r = and i32 %x, %a", "%x"),
    ("i32", "%a = shl i32 %x, 8; %r = and i32 %a, 255", "0"),
    ("i32", "%a = sext i32 %x to i64; %r = trunc i64 %a to i32", "%x"),
    ("i32", "%t = icmp eq i32 %x, %y; %r = select i1 %t, i32 %x, i32 %y", "%y"),
    ("i32", "%r = call i32 @llvm.umin.i32(i32 -1, i32 %x)", "%x"),
    ("i32", "%r = freeze i32 %z", "%z"),
    ("i32", "%r = bitcast float 1.0 to i32", "1065353216"),
    ("i32", "%a = insertelement <2 x i32> %v, i32 %x, i64 1; %r = extractelement <2 x i32> %a, i64 1", "%x"),
    ("i32", "%a = insertvalue {i32, i32} poison, i32 %y, 1; %r = extractvalue {i32, i32} %a, 1", "%y"),
    ("<2 x i32>", "%r = mul <2 x i32> splat (i32 1), %v", "%v"),
    ("<2 x i32>", "%r = add <2 x i32> <i32 1, i32 2>, splat (i32 1)", "<i32 2, i32 3>"),
    ("i1", "%a = icmp slt i32 %x, %y; %b = icmp sgt i32 %y, %x; %r = xor i1 %a, %b", "false"),
    ("i1", "%a = zext i1 %c to i32; %r = icmp ne i32 %a, 0", "%c"),
    ("i1", "%a = urem i32 %x, 10; %r = icmp ult i32 %a, 10", "true"),
    ("i1", "%a = icmp slt i32 %x, 3; %b = icmp sgt i32 %x, 5; %r = and i1 %a, %b", "false"),
    ("i1", "%r = fcmp olt double %d, %d", "false"),
    ("double", "%a = fmul double 1.0, %d; %r = fadd double %a, -0.0", "%d"),
    # Memory.
    ("i32", "store i32 %x, ptr %p; %r = load i32, ptr %p", "%x"),
    ("i32", "store float 1.0, ptr %p; %r = load i32, ptr %p", "1065353216"),
    ("i8", "store i32 258, ptr %p; %g = getelementptr i8, ptr %p, i64 1; %r = load i8, ptr %g", "1"),
    ("i16", "%g = getelementptr i16, ptr @table, i64 2; call void @anything(); %r = load i16, ptr %g", "3"),
    ("i32", "%s = alloca i32; call void @anything(); %r = load i32, ptr %s", "undef"),
    ("i32", "%m = call ptr @calloc(i64 1, i64 4); %r = load i32, ptr %m", "0"),
    ("i16", "call void @llvm.memset.p0.i64(ptr %p, i8 1, i64 2, i1 false); %r = load i16, ptr %p", "257"),
    ("i8", "call void @llvm.memcpy.p0.p0.i64(ptr %p, ptr @table, i64 6, i1 0); %r = load i8, ptr %p", "1"),
    ("i32", diamond("store i32 %x, ptr %p", "store i32 %x, ptr %p", "%r = load i32, ptr %p"), "%x"),
    ("i32", "%a = call i32 @pure(i32 %x); call void @anything(); %b = call i32 @pure(i32 %x);"
     "%r = sub i32 %a, %b", "0"),
    ("i32", "%s = alloca i32; %a = call i32 @peek(ptr %p); store i32 1, ptr %s; %b = call i32 @peek(ptr %p);"
     "%r = sub i32 %a, %b", "0"),
    # Conditions.
    ("i32", guarded("icmp eq i32 %x, 5", "%r = add i32 %x, 1"), "6"),
    ("i32", guarded("icmp eq i32 %x, %y", "%r = sub i32 %x, %y"), "0"),
    ("i1", guarded("icmp slt i32 %x, %y", "%r = icmp sge i32 %y, %x"), "true"),
    ("i1", guarded("icmp ult i32 %x, 10", "%r = icmp sgt i32 %x, 20"), "false"),
    ("i1", guarded("fcmp olt double %d, 1.0", "%r = fcmp uge double %d, 1.0"), "false"),
    ("i1", guarded("icmp ne ptr %p, null", "%r = icmp eq ptr null, %p"), "false"),
    ("i32", "%e = icmp eq i32 %x, 2;" + guarded("select i1 %c, i1 %e, i1 false", "%r = mul i32 %x, %x"), "4"),
    ("i32", "%t = icmp eq i32 %x, 2; call void @llvm.assume(i1 %t); %r = mul i32 %x, %x", "4"),
    ("i32", "switch i32 %x, label %no [i32 3, label %yes]; no:; unreachable; yes:; %r = add i32 %x, 1", "4"),
    # PHIs.
    ("i32", diamond("", "", "%r = phi i32 [%x, %a], [%y, %b]", condition="true"), "%x"),
    ("i32", diamond("", "", "%r = phi i32 [%x, %a], [poison, %b]"), "%x"),
    ("i32", diamond("", "", "%r = phi i32 [%z, %a], [undef, %b]"), "%z"),
    ("i32", "%t = icmp eq i32 %x, 0;" + diamond("", "", "%r = phi i32 [0, %a], [%x, %b]", "%t"), "%x"),
]  # fmt: skip

KEPT = [
    ("double", "%r = fadd double %d, 0.0"),
    ("double", "%r = fdiv double 0.0, 0.0"),
    ("i1", "%r = fcmp oeq double %d, %d"),
    ("i32", "%a = freeze i32 %x; %b = freeze i32 %x; %r = sub i32 %a, %b"),
    ("i32", "store i32 %x, ptr %p; store i32 %y, ptr %q; %r = load i32, ptr %p"),
    ("i32", "store i32 %x, ptr %p; %r = load volatile i32, ptr %p"),
    ("double", "store double 1.0, ptr %p; call void @log(ptr %p); %r = load double, ptr %p"),
    ("i32", "%m = call ptr @calloc(i64 1, i64 4); call i32 @setjmp(ptr %p); %r = load i32, ptr %m"),
    ("i32", "store i16 1, ptr %p; %r = load i32, ptr %p"),
    ("i32", "%r = load i32, ptr @variable"),
    ("i32", "call void @llvm.memset.p0.i64(ptr %p, i8 1, i64 3, i1 false); %r = load i32, ptr %p"),
    ("i32", "%a = call i32 @peek(ptr %p); store i32 1, ptr %q; %b = call i32 @peek(ptr %p);"
     "%r = sub i32 %a, %b"),
    ("i1", guarded("icmp slt i32 %x, %y", "%r = icmp ult i32 %x, %y")),
    ("double", guarded("fcmp oeq double %d, 0.0", "%r = fdiv double 1.0, %d")),
    ("i32", "store i32 1, ptr %p;" + guarded("icmp eq ptr %p, %q", "%r = load i32, ptr %q")),
    ("i32", "switch i32 %x, label %j [i32 3, label %j]; j:; %r = add i32 %x, 1"),
    ("i32", diamond("", "", "%r = phi i32 [%x, %a], [undef, %b]")),  # %x may be poison.
    ("i32", diamond("%s = add i32 %x, 1", "", "%r = phi i32 [%s, %a], [poison, %b]")),
]  # fmt: skip


@pytest.mark.parametrize(("type", "body", "expected"), SIMPLIFIED)
def test_simplified(type, body, expected):
    assert spelled(returned(numbered(body, type))) == expected


@pytest.mark.parametrize(("type", "body"), KEPT)
def test_kept(type, body):
    assert spelled(returned(numbered(body, type))) == "%r"


def test_a_call_that_writes_only_state_of_the_target_stays():
    assert "call" in opcodes(
        numbered("call void @anything() nounwind willreturn memory(target_mem0: write); %r = add i32 %x, 1")
    )


def test_redundant_stores_go():
    function = numbered(
        "%r = load i32, ptr %p; store i32 %r, ptr %p; store i32 %x, ptr %q; store i32 %x, ptr %q"
    )
    assert opcodes(function) == ["load", "store", "ret"]


def test_a_store_that_changes_the_type_of_memory_back_is_not_redundant():
    source = "void f(void *p, void *q) { *(int *)p = 1; *(float *)q = 2; *(int *)p = 1; }"
    assert opcodes(rewritten(c_to_ir(source), "gvn")).count("store") == 3


def test_the_survivor_keeps_common_flags_and_nothing_relies_on_the_others():
    function = numbered(
        "%a = mul nuw nsw i32 %x, 5; call void @use(i32 %a); %b = mul nsw i32 %x, 5; %r = udiv i32 %b, 5"
    )
    assert named(function, "a").flags == {"nsw"}
    assert named(function, "r").operands[0] is named(function, "a")


def test_flags_are_dropped_behind_a_phi_that_stands_in():
    arm = "%s{0} = add nsw i32 %x, %y; %m{0} = mul i32 %s{0}, 3"
    join = "%m = phi i32 [%m1, %a], [%m2, %b]; %s = add i32 %x, %y; %r = mul i32 %s, 3"
    function = numbered(diamond(arm.format(1), arm.format(2), join))
    assert spelled(returned(function)) == "%m"
    assert not named(function, "s1").flags and not named(function, "s2").flags


def test_flags_stay_where_nothing_merges():
    arms = "%s = add nsw i32 %x, 1; call void @use(i32 %s)", "%t = add i32 %x, 1; call void @use(i32 %t)"
    assert named(numbered(diamond(*arms, "%r = add i32 %y, 1")), "s").flags == {"nsw"}


def test_metadata_is_intersected():
    text = """define i8 @f(ptr %p) {
        %a = load i8, ptr %p, !range !{i8 0, i8 2}, !noundef !{}
        %b = load i8, ptr %p, !noundef !{}
        %r = add i8 %a, %b
        ret i8 %r }"""
    assert list(named(rewritten(text, "gvn"), "a").metadata) == ["noundef"]


TWO_COUNTERS = "long f(long n) { long i = 0, j = 0; while (i < n) i++, j++; return j; }"


def test_counters_that_advance_together_merge():
    assert opcodes(rewritten(c_to_ir(TWO_COUNTERS), "gvn")).count("phi") == 1


def test_classes_can_be_inspected_without_a_change():
    module = read_module(c_to_ir(TWO_COUNTERS))
    function = module.function("f")
    function.instructions()
    before = print_module(module)
    classes = congruence_classes(function)
    assert [[member.opcode for member in found.members] for found in classes] == [["phi"] * 2, ["add"] * 2]
    assert str(classes[1]) == "%inc = %inc1"
    assert print_module(module) == before


def test_an_edge_that_only_itself_could_make_reachable_is_dead():
    source = "void g(void); int f(int n) { int k = 1; while (n--) if (k != 1) g(), k = 2; return k; }"
    function = rewritten(c_to_ir(source), "gvn")
    assert spelled(returned(function)) == "1" and "call" not in opcodes(function)


def test_an_operation_on_a_phi_becomes_a_phi():
    left = "%s = add nsw i32 %x, 1; call void @use(i32 %s)"
    function = numbered(diamond(left, "", "%m = phi i32 [%x, %a], [7, %b]; %r = add i32 %m, 1"))
    assert sorted(map(spelled, returned(function).operands)) == ["%s", "8"]
    assert not named(function, "s").flags


def test_a_load_becomes_a_phi_of_what_each_arm_knows():
    left = "%s = load i32, ptr %p; call void @use(i32 %s) memory(none)"
    function = numbered(diamond(left, "store i32 %y, ptr %p", "%r = load i32, ptr %p"))
    assert sorted(map(spelled, returned(function).operands)) == ["%s", "%y"]


def test_a_counter_one_ahead_is_found_to_be_the_other_plus_one():
    source = "long f(long n) { long s = 0; for (long i = 0, j = 1; j < n; j++) s ^= ++i - j; return s; }"
    assert spelled(returned(rewritten(c_to_ir(source), "gvn"))) == "0"


def test_phi_of_ops_ends_on_a_walk_that_looks_ahead():
    source = "long f(long n) { long p = 1; while (p * 5 * 5 * 5 < n) p *= 5; return p * 5 * 5; }"
    program = ps.parse(source, "c").run_passes("gvn")
    assert opcodes(program.module.function("f")).count("mul") <= 3
    assert [program.compile(optimize=False).f(n) for n in (0, 126, 4000)] == [25, 125, 3125]


def test_a_load_is_not_carried_past_a_store_of_the_previous_iteration():
    source = """long f(long *a, long n) {
        long s = 0; for (long i = 0; i < n; i++) { a[i + 1] = s + 1; s += a[i]; } return s; }"""
    texts = c_to_ir(source), str(ps.parse(source, "c").run_passes("gvn"))
    before, after = (raw_function(text, "f", ctypes.c_int64)(np.arange(9), 8) for text in texts)
    assert before == after


def test_exception_edges_stay_valid():
    source = """int g(int); extern "C" int f(int x, int *p) {
        int r = *p; try { r += g(x + 1) + g(x + 1); } catch (...) { r = x + 1; } return r + (x + 1); }"""
    text = c_to_ir(source, "c++")
    function = rewritten(text, "fold-phis", "gvn", "nary-reassociate")
    assert opcodes(function).count("invoke") == 2
    assert opcodes(function).count("add") < opcodes(read_module(text).function("f")).count("add")


def test_remarks_say_what_changed_and_nothing_else():
    function = read_module(c_to_ir(TWO_COUNTERS)).function("f")
    assert [remark.message for remark in gvn(function)] == ["redundant instructions removed: 2"]
    assert gvn(function) == []


@pytest.mark.parametrize("shape", STEPS)
def test_long_functions_need_no_deep_recursion(shape):
    function = read_module(function_text(shape, 3000)).function("f")
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200)
    try:
        remarks = fold_phis(function) + nary_reassociate(function) + gvn(function)
    finally:
        sys.setrecursionlimit(limit)
    assert remarks
