"""Share a loop's iterations among threads, through the GOMP interface that all OpenMP runtimes offer.

    for (i = 0; i < n; i++)            GOMP_parallel(body, &captured, threads, 0)
        S(i);                    =>    body: for (each worker that the runtime deals to this thread)
                                                 for (i in the chunks of worker) S(i);

The loop is emitted in place and then moved into a function. A runtime may start fewer threads than asked,
hence the loop over workers. When there is little work, the caller runs that function itself.
`omp_get_thread_num` is of no use here: programs that also build without OpenMP define their own.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from polyscop.codegen.llvm.blocks import Workshop
from polyscop.codegen.llvm.thread_state import reporting_errno
from polyscop.ir import (
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Alloca,
    Block,
    Builder,
    Function,
    FunctionType,
    Instruction,
    StructType,
    Value,
    constant,
    zero,
)
from polyscop.ir.debuginfo import describe_outlined
from polyscop.ir.edit import values_from_outside
from polyscop.loops.affine import Variable
from polyscop.loops.ir import Team

# The attributes, by their first letters, that hold for code moved out of a function: its CPU, unwind tables,
# stack protection, sanitizers and the like.
_INHERITED = (
    *(
        '"',
        "uwtable",
        "ssp",
        "nossp",
        "safestack",
        "shadowcallstack",
        "sanitize_",
        "noredzone",
        "vscale_range",
    ),
    *("noimplicitfloat", "null_pointer_is_valid", "speculative_load_hardening", "fn_ret_thunk_extern"),
)


@contextmanager
def on_threads(shop: Workshop, team: Team, worker: Variable, errno: Value | None) -> Iterator[None]:
    """What is emitted meanwhile runs once for each value of `worker`, on a team of threads."""
    code, memory, threads = shop.code, shop.memory, team.workers
    is_large = code.test(team.worthwhile)
    before, blocks, slots, bases = (
        code.block,
        len(code.function.blocks),
        len(memory.slots),
        dict(memory.bases),
    )
    code.move_to_end(code.new_block("thread"))
    with code.scope(), reporting_errno(code, errno), _each_worker(shop, threads, is_large) as number:
        memory.enter_thread(code.select(is_large, number, constant(I64, 0)))
        code.variables[worker] = number
        yield
    code.ret()
    memory.bases = bases
    code.move_to_end(before)
    body, captured = _outline(code, code.function.blocks[blocks:], memory.slots[slots:])
    del memory.slots[slots:]
    with code.only_if(is_large, "parallel"):
        code.call_library("GOMP_parallel", VOID, body, captured, constant(I32, threads), constant(I32, 0))
    with code.only_if(code.binary("xor", is_large, -1), "serial"):
        code.call(body, captured)


@contextmanager
def _each_worker(shop: Workshop, threads: int, in_team: Value) -> Iterator[Value]:
    """A loop over the workers that fall to this thread; outside a team, over all of them."""
    code, count = shop.code, constant(I64, threads)
    following, end = code.alloca(I64, "worker.next"), code.alloca(I64, "worker.end")
    shop.memory.slots += [following, end]

    def take_range(condition: Value, function: str, *arguments: Value) -> None:
        with code.only_if(condition, "deal"):
            is_dealt = code.call_library(function, I1, *arguments, following, end)
            code.store(code.select(is_dealt, code.load(I64, following), count), following)

    code.store(zero(I64), following)
    code.store(count, end)
    take_range(in_team, "GOMP_loop_static_start", zero(I64), count, constant(I64, 1), zero(I64))
    header, body, done = (code.new_block(name) for name in ("worker", "worker.body", "thread.done"))
    code.continue_in(header)
    number = code.load(I64, following, name="worker")
    code.branch(code.compare("slt", number, count), body, done)
    code.move_to_end(body)
    with code.scope():
        yield number
        after = code.binary("add", number, 1)
        code.store(after, following)
        is_last = code.compare("eq", after, code.load(I64, end))
        take_range(code.binary("and", in_team, is_last), "GOMP_loop_static_next")
    code.jump(header)
    code.move_to_end(done)
    with code.only_if(in_team, "dealt"):
        code.call_library("GOMP_loop_end_nowait", VOID)


def _outline(caller: Builder, blocks: Sequence[Block], slots: Sequence[Alloca]) -> tuple[Function, Value]:
    """Move the last blocks, and their stack slots, to a new function. Returns it and its argument."""
    home = caller.function
    attributes = ["noinline", "nounwind", *(text for text in home.attributes if text.startswith(_INHERITED))]
    body = caller.module.add_function(f"{home.name}.thread", FunctionType(VOID, (PTR,)), attributes)
    body.prefix = "internal"
    body.suffix += "".join(re.findall(r' section "[^"]*"', f" {home.suffix}"))
    entry = Builder(body.add_block("entry"))
    for slot in slots:
        entry.insert(slot)
    home.blocks, body.blocks = home.blocks[: -len(blocks)], [entry.block, *blocks]
    for block in blocks:
        block.function = body
    instructions, inputs = body.instructions(), values_from_outside(body.blocks)
    record = StructType(tuple(value.type for value in inputs))
    captured = caller.alloca(record, "captured")
    renamed: dict[Value, Value] = {}
    for position, value in enumerate(inputs):
        field = 0, constant(I32, position)
        caller.store(value, caller.gep(record, captured, *field))
        renamed[value] = entry.load(value.type, entry.gep(record, body.arguments[0], *field), name=value.name)
    entry.jump(blocks[0])
    for instruction in instructions:
        instruction.map_operands(lambda value: renamed.get(value, value))
        if _has_location(instruction):
            del instruction.metadata["llvm.loop"]
    if caller.debug_location:
        describe_outlined(body, home)
    return body, captured


def _has_location(instruction: Instruction) -> bool:
    module = instruction.function.module
    elements = module.node(instruction.metadata.get("llvm.loop")).elements
    return any(module.node(element).kind == "DILocation" for element in elements)
