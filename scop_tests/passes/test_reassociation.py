"""N-ary reassociation: which value is reused, and with which flags."""

import pytest

from polyscop import native
from polyscop.ir import read_module
from polyscop.passes import nary_reassociate
from scop_tests.passes.rewriting import named, opcodes, returned, rewritten, spelled


def text_of(first, rest, type="i32"):
    """`first` defines %seen, which is used, and `rest` defines the result %r. `;` separates lines."""
    body = f"{first}; store {type} %seen, ptr %p; {rest}; ret {type} %r".replace(";", "\n")
    return f"define {type} @f(i32 %a, i32 %b, i32 %c, i32 %d, ptr %p) {{\n{body}\n}}"


def regrouped(first, rest, type="i32"):
    return rewritten(text_of(first, rest, type), "nary-reassociate")


def reuses(function):
    return named(function, "seen") in returned(function).operands


def operation(name, result, left, right):
    if name in ("add", "mul"):
        return f"%{result} = {name} i32 %{left}, %{right}"
    return f"%{result} = call i32 @llvm.{name}.i32(i32 %{left}, i32 %{right})"


def address(result, index, extension="sext"):
    return (
        f"%{result}.i = {extension} i32 %{index} to i64;"
        f"%{result} = getelementptr inbounds [4 x float], ptr %p, i64 %{result}.i, i64 1"
    )


@pytest.mark.parametrize("name", ["add", "mul", "smin", "smax", "umin", "umax"])
@pytest.mark.parametrize(("inner", "outer"), [("ab", ("t", "c")), ("ba", ("c", "t"))])
def test_a_dominating_value_is_reused(name, inner, outer):
    rest = f"{operation(name, 't', *inner)}; {operation(name, 'r', *outer)}"
    function = regrouped(operation(name, "seen", "c", "a"), rest)
    assert [spelled(value) for value in returned(function).operands[-2:]] == ["%seen", "%b"]
    assert len(function.instructions()) == 4


def test_a_minimum_may_be_spelled_with_a_select():
    def minimum(result, left, right):
        test = f"%{result}.c = icmp sgt i32 %{left}, %{right}"
        return f"{test}; %{result} = select i1 %{result}.c, i32 %{right}, i32 %{left}"

    function = regrouped(minimum("seen", "a", "c"), f"{minimum('t', 'a', 'b')}; {minimum('r', 't', 'c')}")
    assert reuses(function) and opcodes(function).count("icmp") == 1


def test_values_match_by_evolution_rather_than_by_spelling():
    first = "%two = shl i32 %a, 1; %seen = add i32 %two, %c"
    assert reuses(regrouped(first, "%aa = add i32 %a, %a; %t = add i32 %aa, %b; %r = add i32 %t, %c"))


def test_one_rewrite_leads_to_the_next():
    first = "%ac = add i32 %a, %c; %seen = add i32 %ac, %d; store i32 %ac, ptr %p"
    assert reuses(regrouped(first, "%t = add i32 %a, %b; %u = add i32 %t, %c; %r = add i32 %u, %d"))


def test_an_inner_operation_with_another_user_is_left():
    rest = "%t = add i32 %a, %b; store i32 %t, ptr %p; %r = add i32 %t, %c"
    assert not reuses(regrouped("%seen = add i32 %a, %c", rest))


def test_a_value_on_another_path_is_not_reused():
    first = "%k = icmp eq i32 %d, 0; br i1 %k, label %one, label %both; one:; %seen = add i32 %a, %c"
    assert not reuses(regrouped(first, "br label %both; both:; %t = add i32 %a, %b; %r = add i32 %t, %c"))


@pytest.mark.parametrize(
    ("flag", "extension", "splits"),
    [("nsw", "sext", True), ("", "sext", False), ("nuw", "sext", False), ("nuw", "zext", True)],
)
def test_an_index_is_split_only_if_its_sum_cannot_wrap(flag, extension, splits):
    rest = f"%t = add {flag} i32 %a, %b; {address('r', 't', extension)}"
    function = regrouped(address("seen", "a", extension), rest, "ptr")
    assert reuses(function) == splits
    assert str(returned(function).source_type) == "[4 x float]"
    assert not splits or not named(function, "seen").flags


def test_a_reused_value_loses_its_flags():
    function = regrouped("%seen = add nsw i32 %a, %c", "%t = add nsw i32 %a, %b; %r = add nsw i32 %t, %c")
    assert reuses(function) and not named(function, "seen").flags and not returned(function).flags


def test_a_value_with_an_input_of_its_own_is_not_reused():
    first = "%ad = add i32 %a, %d; %cd = sub i32 %c, %d; %seen = add i32 %ad, %cd"
    assert not reuses(regrouped(first, "%t = add i32 %a, %b; %r = add i32 %t, %c"))


def test_a_flag_that_the_match_rests_on_is_not_dropped():
    first = f"%one = add nsw i32 %a, 1; {address('seen', 'one')}"
    rest = "%w = sext i32 %a to i64; %x = add i64 %w, 1; %y = sext i32 %b to i64; %t = add i64 %x, %y;"
    function = regrouped(first, rest + "%r = getelementptr [4 x float], ptr %p, i64 %t, i64 1", "ptr")
    assert not reuses(function) and named(function, "one").flags == {"nsw"}


def test_an_identity_operand_does_not_loop():
    first = "%seen = call i32 @llvm.umin.i32(i32 %a, i32 %b)"
    rest = "%t = call i32 @llvm.umax.i32(i32 %a, i32 0); %r = call i32 @llvm.umax.i32(i32 %t, i32 %seen)"
    assert opcodes(regrouped(first, rest)).count("call") == 2


@pytest.mark.parametrize("is_dereferenced", [False, True])
def test_keeping_flags_allows_only_a_value_known_to_be_no_poison(is_dereferenced):
    proof = "%g = getelementptr i8, ptr %p, i32 %seen; store i8 0, ptr %g;" if is_dereferenced else ""
    text = text_of("%seen = add nsw i32 %a, %c", proof + "%t = add nsw i32 %a, %b; %r = add nsw i32 %t, %c")
    function = read_module(native.read_text(text, "test")).function("f")
    assert bool(nary_reassociate(function, keep_flags=True)) == reuses(function) == is_dereferenced
    assert named(function, "seen").flags == returned(function).flags == {"nsw"}
