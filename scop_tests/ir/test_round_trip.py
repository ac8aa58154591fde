import re

import pytest

from polyscop.frontend import load_text
from polyscop.ir import I32, Builder, Twin, print_function, print_module, read_module
from polyscop.ir.debuginfo import location, source_variable
from polyscop.ir.edit import remove_unreachable_blocks, split_predecessors
from polyscop.native import Target, optimize, read_text
from scop_tests.fuzz.generator import random_kernel
from scop_tests.support import c_to_ir

RARE = r"""
%pair = type <{ i8, [2 x <4 x float>] }>
%hidden = type opaque
$group = comdat any
@text = private unnamed_addr constant [5 x i8] c"a\22;!\00"
@"odd name" = thread_local(initialexec) addrspace(1) global %pair zeroinitializer, align 4
@0 = global ptr getelementptr inbounds (i8, ptr @text, i64 1)
@other = alias i8, ptr @text
@labels = constant [1 x ptr] [ptr blockaddress(@jump, %2)]
declare i32 @printf(ptr, ...)
declare i32 @personality(...)
define i32 @jump(ptr %0) {
  indirectbr ptr %0, [label %2]
2:
  ret i32 1
}
define internal range(i32 0, 9) i32 @"é"(ptr align 8 dereferenceable(4) %p, i32 %"a b", ...) comdat($group)
    personality ptr @personality {
  %slot = alloca %pair, i32 %"a b", align 16
  %old = atomicrmw volatile add ptr %p, i32 %"a b" syncscope("x") seq_cst, align 4
  %both = cmpxchg weak ptr %p, i32 %old, i32 1 acquire monotonic, align 4
  %won = extractvalue { i32, i1 } %both, 1
  %seen = load atomic volatile i32, ptr %p unordered, align 4, !range !0
  %next = va_arg ptr %p, double
  %nan = fadd nnan reassoc double %next, 0x7FF8000000000001
  %wide = fmul x86_fp80 0xK4000C000000000000000, undef
  %lanes = shufflevector <2 x i8> splat (i8 3), <2 x i8> poison, <3 x i32> <i32 0, i32 poison, i32 1>
  %put = insertvalue { i8, <3 x i8> } { i8 1, <3 x i8> zeroinitializer }, <3 x i8> %lanes, 1
  %asm = tail call i32 asm sideeffect "nop", "=r,0"(i32 %seen)
  call void @llvm.assume(i1 true) [ "align"(ptr %p, i64 8) ]
  fence release
  switch i32 %asm, label %done [ i32 -1, label %call
                                 i32 2, label %call ]
call:
  %r = invoke i32 (ptr, ...) @printf(ptr noundef @text, double %nan) cold to label %done unwind label %pad
pad:
  %caught = landingpad { ptr, i32 } cleanup catch ptr @0 filter [1 x ptr] [ptr @text]
  resume { ptr, i32 } %caught
done:
  %result = phi i32 [ %r, %call ], [ ptrtoint (ptr @other to i32), %0 ]
  ret i32 %result
}
!0 = !{i32 0, i32 5}
"""


def canonical(text):
    """Without the comments that list predecessors, whose order follows LLVM's use lists."""
    return re.sub(r" *; preds.*", "", read_text(text, "test"))


def assert_nothing_is_lost(text):
    module = read_module(read_text(text, "test"))
    assert all(function.instructions() for function in module.functions)
    assert canonical(print_module(module)) == canonical(text)


def test_rare_instructions_and_spellings():
    assert_nothing_is_lost(RARE)


@pytest.mark.parametrize("seed", range(6))
def test_random_modules_before_and_after_o3(seed):
    text = load_text(random_kernel(seed).source, "c")
    assert_nothing_is_lost(text)
    assert_nothing_is_lost(optimize(text, Target.host()))


def test_operands_of_rare_instructions_are_tracked():
    function = read_module(read_text(RARE, "test")).function("é")
    users = {user.opcode for user in function.arguments[0].users}
    assert users == {"atomicrmw", "cmpxchg", "load", "va_arg", "call"}


def test_block_address_follows_renumbering():
    module = read_module(read_text(RARE, "test"))
    Builder.before(module.function("jump").entry.terminator).alloca(I32)
    assert "blockaddress(@jump, %3)" in read_text(print_module(module), "test")


LOOP = "int f(int n) {\n int sum = 0;\n for (int i = 0; i < n; i++)\n  sum += i * n;\n return sum; }"


def test_names_and_lines_come_from_debug_info():
    function = read_module(c_to_ir(LOOP)).function("f")
    [product] = [i for i in function.instructions() if i.opcode == "mul"]
    assert [source_variable(function, operand) for operand in product.operands] == ["i", "n"]
    assert location(product).line == 4


def test_edits_keep_the_function_valid_and_its_snapshot_unchanged():
    module = read_module(c_to_ir(LOOP))
    function = module.function("f")
    twin, before = Twin.snapshot(function), print_function(function)
    [product] = [i for i in twin.source.instructions() if i.opcode == "mul"]
    header = twin[product.operands[0].block]
    split_predecessors(header, header.predecessors, "merge")
    Builder(function.add_block("dead")).unreachable()
    assert remove_unreachable_blocks(function) == 1
    assert "merge:" in read_text(print_module(module), "test")
    assert print_function(twin.source) == before
