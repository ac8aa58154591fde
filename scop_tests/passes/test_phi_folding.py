"""PHI folding: which operations move below a PHI, and where they end up."""

import ctypes

import numpy as np
import pytest

import polyscop as ps
from polyscop.ir.debuginfo import location
from scop_tests.passes.rewriting import named, opcodes, returned, rewritten, spelled
from scop_tests.support import raw_function


def folded(left, right, type="i32", second="%b", after=""):
    """The arms define %a and %b, and the result is their PHI. `;` separates lines."""
    body = f"""br i1 %c, label %left, label %right; left:; {left}; br label %join; right:; {right};
        br label %join; join:; %r = phi {type} [%a, %left], [{second}, %right]; {after}; ret {type} %r"""
    header = f"define {type} @f(i1 %c, i32 %x, i32 %y, i8 %s, i8 %t, ptr %p, ptr %q) {{\n"
    return rewritten(header + body.replace(";", "\n") + "\n}", "fold-phis")


FOLDED = [
    ("i32", "%a = add nsw nuw i32 %x, 4", "%b = add nsw i32 %y, 4", {"nsw"}),
    ("i32", "%a = mul i32 %x, %y", "%b = mul nsw i32 3, %x", set()),
    ("i32", "%a = sub i32 %x, %y", "%b = sub i32 %x, %y", set()),
    ("i1", "%a = icmp samesign ult i32 %x, 4", "%b = icmp ult i32 %y, 4", set()),
    ("i32", "%a = zext nneg i8 %s to i32", "%b = zext nneg i8 %t to i32", {"nneg"}),
    ("ptr", "%a = getelementptr i8, ptr %p, i32 %x", "%b = getelementptr inbounds i8, ptr %p, i32 %y", set()),
    ("ptr", "%a = getelementptr inbounds i8, ptr %p, i8 1",
     "%b = getelementptr nusw i8, ptr %q, i8 1", {"nusw"}),
    ("i32", "store i32 0, ptr %q; %a = load i32, ptr %p", "%b = load i32, ptr %q", set()),
]  # fmt: skip
KEPT = [
    ("i32", "%a = add i32 %x, 1", "%b = add i32 %y, 2"),
    ("i32", "%a = add i32 %x, 1", "%b = sub i32 %y, 1"),
    ("i32", "%a = udiv i32 %x, 3", "%b = udiv i32 %x, 5"),
    ("i32", "%a = add i32 %x, 1; store i32 %a, ptr %p", "%b = add i32 %y, 1"),
    ("i1", "%a = icmp ult i32 %x, 4", "%b = icmp slt i32 %y, 4"),
    ("i64", "%a = zext i8 %s to i64", "%b = zext i32 %x to i64"),
    ("ptr", "%a = getelementptr {i8, i8}, ptr %p, i8 0, i32 0",
     "%b = getelementptr {i8, i8}, ptr %p, i8 0, i32 1"),
    ("i32", "%a = load i32, ptr %p; store i32 0, ptr %q", "%b = load i32, ptr %q"),
    ("i32", "%a = load volatile i32, ptr %p", "%b = load volatile i32, ptr %q"),
]  # fmt: skip


@pytest.mark.parametrize(("type", "left", "right", "flags"), FOLDED)
def test_folded(type, left, right, flags):
    function = folded(left, right, type)
    result = returned(function)
    assert result.opcode == right.split()[2] and result.flags == flags
    assert opcodes(function).count(result.opcode) == 1


@pytest.mark.parametrize(("type", "left", "right"), KEPT)
def test_kept(type, left, right):
    assert returned(folded(left, right, type)).opcode == "phi"


def test_a_load_keeps_the_least_alignment_and_common_metadata():
    result = returned(
        folded("%a = load i32, ptr %p, align 8, !range !{i32 0, i32 2}", "%b = load i32, ptr %q, align 2")
    )
    assert (result.opcode, result.align, result.metadata) == ("load", 2, {})


def test_extensions_mix_with_constants_that_fit():
    result = returned(folded("%a = zext nneg i8 %s to i32", "", second="200"))
    assert [spelled(value) for value in result.operands[0].operands] == ["%s", "-56"] and not result.flags
    assert returned(folded("%a = zext i8 %s to i32", "", second="256")).opcode == "phi"


@pytest.mark.parametrize(
    ("rest", "home"), [("br label %end", "next"), ("br i1 %c, label %next, label %end", "join")]
)
def test_the_result_sinks_to_its_user_but_not_into_a_loop(rest, home):
    after = f"br label %next; next:; store i32 %r, ptr %p; {rest}; end:; ret i32 0; unused:"
    text = f"""define i32 @f(i1 %c, i32 %x, i32 %y, ptr %p) {{; br i1 %c, label %left, label %right;
        left:; %a = add i32 %x, 1; br label %join; right:; %b = add i32 %y, 1; br label %join;
        join:; %r = phi i32 [%a, %left], [%b, %right]; {after}; unreachable }}"""
    assert named(rewritten(text.replace(";", "\n"), "fold-phis"), "r").block.name == home


COMPARE = """
define i32 @f(ptr %p, i32 %c) {
entry:
  %b0 = load i8, ptr %p
  %z0 = zext i8 %b0 to i32
  %o0 = or i32 %c, %z0
  %empty = icmp eq i8 %b0, 0
  br i1 %empty, label %ended, label %head
head:
  %i = phi i64 [0, %entry], [%next, %latch]
  %carried = phi i32 [%o0, %entry], [%o1, %latch]
  %next = add i64 %i, 1
  %full = icmp eq i64 %next, 4
  br i1 %full, label %stopped, label %latch
latch:
  %g = getelementptr i8, ptr %p, i64 %next
  %b1 = load i8, ptr %g
  %z1 = zext i8 %b1 to i32
  %o1 = or i32 %c, %z1
  %last = icmp slt i8 %b1, 1
  br i1 %last, label %ended, label %head
stopped:
  %negated = sub i32 0, %carried
  ret i32 %negated
ended:
  %final = phi i32 [%o0, %entry], [%o1, %latch]
  ret i32 %final
}"""


def test_inputs_shared_by_two_phis_end_up_in_the_exits():
    function = rewritten(COMPARE, "fold-phis")
    homes = [(i.block.name, i.opcode) for i in function.instructions() if i.opcode in ("zext", "or")]
    assert homes == [("stopped", "zext"), ("stopped", "or"), ("ended", "zext"), ("ended", "or")]
    result = str(ps.parse(COMPARE, "ll", canonicalize=False).run_passes("fold-phis"))
    before, after = (raw_function(text, "f", ctypes.c_int32) for text in (COMPARE, result))
    for data in (b"\0", b"ab\xf0", b"abcdef"):
        assert after(np.frombuffer(data, np.uint8), 256) == before(np.frombuffer(data, np.uint8), 256)


def test_more_phis_than_inputs_would_grow_the_code():
    twins = "%r2 = phi i32 [%a, %left], [%b, %right]; %r3 = phi i32 [%a, %left], [%b, %right]"
    assert returned(folded("%a = add i32 %x, 1", "%b = add i32 %y, 1", after=twins)).opcode == "phi"


@pytest.mark.parametrize(("gap", "line"), [(" ", "2"), ("\n", "0")])
def test_locations_are_merged(gap, line):
    source = f"int g(), h();\nint f(int c) {{ int r; if (c) r = g() * 3;{gap}else r = h() * 3; return r; }}"
    function = rewritten(str(ps.parse(source, "c")), "fold-phis")
    result = returned(function)
    assert result.opcode == "mul" and location(result).file
    assert function.module.node(result.metadata["dbg"]).fields["line"] == line
