"""Make complex products and quotients straight-line code, with the functions of `passes.complex_parts`.

    %re = a*c - b*d;  %im = a*d + b*c                       %re = a*c - b*d;  %im = a*d + b*c
    if (isnan(%re) && isnan(%im))                   =>      %x = real(%re, %im, a, b, c, d)
        %re, %im = __muldc3(a, b, c, d)                     %y = imaginary(%re, %im, a, b, c, d)

Those functions hold the same test and the same call, so infinities come out as they did.
"""

from typing import cast

from polyscop.analysis.loops import Loop
from polyscop.ir import Block, Branch, Builder, Call, Compare, Function, Instruction, Value
from polyscop.ir.edit import erase_if_dead
from polyscop.ir.effects import is_complex_routine
from polyscop.passes.complex_parts import part_function
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.normalize.pairs import position


def complex_calls(nest: Loop) -> list[Call]:
    """The quotients in `nest`, and the products that have the usual tests before them."""
    calls = (i for block in nest.blocks for i in block if isinstance(i, Call) and is_complex_routine(i))
    plain = (call for call in calls if all(_is_part(user) for user in call.users))
    return [call for call in plain if call.callee_name.startswith("__div") or _formula(call)]


def straighten_complex(nest: Loop) -> Outcome:
    for call in complex_calls(nest):
        is_product = call.callee_name.startswith("__mul")
        head, formula = _formula(call) or (call.block, [])
        builder = Builder.before(head.terminator if is_product else call)
        functions = (part_function(cast(Function, call.callee), index) for index in (0, 1))
        parts = [builder.call(function, *formula, *call.arguments) for function in functions]
        for user in list(call.users):
            user.replace_and_erase(parts[position(user) or 0])
        if is_product:
            _bypass(head, call.block, parts)
        call.erase()
    return Outcome([nest.header], "complex arithmetic without branches")


def _is_part(user: Instruction) -> bool:
    return user.opcode.startswith("extract") and position(user) is not None


def _formula(call: Call) -> tuple[Block, list[Value]] | None:
    """The block that first tests the formula's results before this call, and those two results."""
    block, results = call.block, list[Value]()
    if len(block.successors) != 1 or any(
        i is not call and i not in call.users for i in block.instructions[:-1]
    ):
        return None
    [join] = block.successors
    for is_inner in (True, False):
        source, *others = block.predecessors
        branch = source.terminator
        test = branch.condition if isinstance(branch, Branch) and branch.targets == [block, join] else None
        if others or not (isinstance(test, Compare) and test.predicate == "uno" and test.left is test.right):
            return None
        if is_inner and source.instructions != [test, branch]:
            return None
        block, results = source, [test.left, *results]
    return (block, results) if _only_joins(join, block, call, results) else None


def _only_joins(join: Block, head: Block, call: Call, results: list[Value]) -> bool:
    """Whether each PHI of `join` picks between a part of the call and the same part of the formula."""
    for phi in join.phis:
        part = phi.value_from(call.block)
        usual = {value for source, value in phi.incoming if source is not call.block}
        if part not in call.users or usual != {results[position(part) or 0]}:
            return False
    return len(join.predecessors) == 3 and head in join.predecessors


def _bypass(head: Block, asking: Block, parts: list[Call]) -> None:
    [join], branch = asking.successors, head.terminator
    for phi in join.phis:
        phi.replace_and_erase(phi.value_from(asking))
    Builder.before(branch).jump(join)
    test = branch.operands[0]
    branch.erase()
    erase_if_dead([test, *parts])
