"""Read a nest's settings before it, and test them there.

    for i:                                      mode = p->mode;  clears = beta == 0
        if (beta == 0) for j: c[i][j] = 0       for i:
        for j: s += p->mode ? x : y        =>       if (clears) for j: c[i][j] = 0
                                                    for j: s += mode ? x : y

A *setting* is a load from a fixed address that the nest does not write, and that a test or a stride
depends on. Once it is outside, the nest can get versions for its values, and a test of it is a parameter of
the model. A pilot finds the value, so nothing is read that the source would not read.
"""

from collections.abc import Iterator
from typing import cast

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Builder, Instruction, Load, Select, Value, zero
from polyscop.ir.edit import erase_if_dead, split_predecessors
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.normalize.pilots import Stop, can_run_ahead, needed_for, run_ahead
from polyscop.passes.normalize.versions import fixed_accesses, fixed_loads, hoisted, is_fixed

MAX_SETTINGS = 12


def has_settings(nest: Loop) -> bool:
    return bool(_next_setting(nest) or _float_tests(nest))


def hoist_settings(nest: Loop) -> Outcome:
    header = nest.header
    for _ in range(MAX_SETTINGS):
        if not (loads := _next_setting(nest)):
            break
        stops = [Stop(load.block, load.block.successors, load) for load in loads]
        value = run_ahead(nest, needed_for(nest, loads), stops, zero(loads[0].type))
        value.name = loads[0].name
        for load in loads:
            load.replace_and_erase(value)
        nest = cast(Loop, loop_forest(header.function).headed_by(header))
    tests = _float_tests(nest)
    builder = Builder.before(split_predecessors(header, nest.entering, "settings").terminator)
    for test in tests:
        test.replace_all_uses_with(builder.freeze(hoisted(test, nest, builder)))
    erase_if_dead(tests)
    return Outcome([header], "its settings are read once")


def _next_setting(nest: Loop) -> list[Load]:
    """The loads of one setting whose address is known before the nest. Empty if there is none."""
    places = ([each for each in same if isinstance(each, Load)] for same in fixed_accesses(nest))
    wanted = {load for value in _deciding(nest) for load in fixed_loads(value, nest)}
    return next((same for same in places if wanted & set(same) and _is_cheap(nest, same)), [])


def _deciding(nest: Loop) -> Iterator[Value]:
    """The conditions in `nest` that do not end a loop, and the factors of its integer products."""
    forest = loop_forest(nest.header.function)
    for block in nest.blocks:
        loop = cast(Loop, forest.innermost(block))
        if len(block.successors) > 1 and all(target in loop for target in block.successors):
            yield block.terminator.operands[0]
        for instruction in block:
            if isinstance(instruction, Select):
                yield instruction.condition
            elif instruction.opcode == "mul":
                yield from instruction.operands


def _is_cheap(nest: Loop, loads: list[Load]) -> bool:
    """Whether a pilot can reach the loads, and needs no array for that."""
    needed = needed_for(nest, loads)
    others = (instruction for instruction in needed if isinstance(instruction, Load))
    return all(fixed_loads(load, nest) for load in others) and can_run_ahead(nest, needed)


def _float_tests(nest: Loop) -> list[Instruction]:
    """The fixed comparisons of floats in outer loops. The model can only take their results as parameters."""
    forest = loop_forest(nest.header.function)
    blocks = (block for block in nest.blocks if cast(Loop, forest.innermost(block)).children)
    return [i for block in blocks for i in block if i.opcode == "fcmp" and is_fixed(i, nest)]
