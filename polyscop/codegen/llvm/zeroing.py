"""Leave the zeroing of a buffer to the original loops, when the new ones never look at the buffer.

    t = calloc(n, 4)                    t = malloc(n * 4)
    if (checks) new loops       =>      if (checks) new loops, with a ring for t
    else original loops                 else memset(t, 0, n * 4); original loops

The same goes for a `memset` and for the loop that fills a vector. Memory that nothing touches costs nothing,
whereas zeroing it may take longer than all of the new loops.
"""

from polyscop.analysis.buffers import SIZE_ARGUMENTS, Buffer
from polyscop.codegen.llvm.versioning import Site
from polyscop.ir import (
    FALSE,
    I8,
    I64,
    PTR,
    VOID,
    Alloca,
    Builder,
    Call,
    FunctionType,
    Instruction,
    Phi,
    Store,
    Twin,
    Value,
    constant,
    zero,
)
from polyscop.ir.splitting import split_before
from polyscop.scop import Scop
from polyscop.scop.dying import death_of

_LARGEST_RECYCLED = 32 << 20  # Larger blocks come straight from the system, and `calloc` need not zero them.


def defer_zeroing(scop: Scop, site: Site, twin: Twin) -> None:
    """Do so for each array that temporaries have replaced in `scop`, if only the SCoP reads its buffer."""
    inside = set(scop.blocks)
    for array in dict.fromkeys(array.replaces for array in scop.arrays if array.replaces):
        death = death_of(scop, array)
        if not (death and death.starts_as_zeros and array.value) or death.runs_again:
            continue
        buffer = death.buffer
        zeroing = [write for write in buffer.writes if write.block not in inside]
        reads = (read for read in buffer.reads if read.block not in inside)
        comes_first = buffer.reached_from(scop.exit).isdisjoint(zeroing)
        if (
            comes_first
            and _is_start(array.value, buffer)
            and all(_only_feeds(read, zeroing) for read in reads)
        ):
            assert isinstance(buffer.allocation, Instruction)
            _defer(twin[buffer.allocation], [twin[write] for write in zeroing], twin[array.value], site)


def _is_start(pointer: Value, buffer: Buffer) -> bool:
    """Whether `pointer` is null or the first byte of `buffer`, which the function itself has made."""
    choices = pointer.operands if isinstance(pointer, Phi) else [pointer]
    return isinstance(buffer.allocation, Instruction) and {*choices} <= {buffer.allocation, zero(PTR)}


def _only_feeds(read: Instruction, writes: list[Instruction]) -> bool:
    return all(isinstance(user, Store) and user in writes for user in read.users) and read.opcode == "load"


def _defer(allocation: Instruction, zeroing: list[Instruction], start: Value, site: Site) -> None:
    is_calloc = isinstance(allocation, Call) and allocation.callee_name == "calloc"
    if bool(zeroing) == is_calloc or (is_calloc and allocation.opcode != "call"):
        return
    code = Builder.before(allocation)
    slot = code.alloca(I64, "to.zero")
    if isinstance(allocation, Call) and is_calloc:
        made = _prefer_malloc(allocation, slot)
        start = made if start is allocation else start
    else:
        code.store(_size(code, allocation), slot)
    for write in zeroing:
        write.erase()
    code = Builder.before(site.original.terminator)
    size = code.select(code.compare("eq", start, zero(PTR)), zero(I64), code.load(I64, slot))
    code.intrinsic("memset", VOID, start, zero(I8), size, FALSE, overloads=[PTR, I64], attributes=[])


def _size(code: Builder, allocation: Instruction) -> Value:
    """In bytes."""
    if isinstance(allocation, Call):
        return code.resize(allocation.arguments[SIZE_ARGUMENTS[allocation.callee_name]], I64, signed=False)
    if isinstance(call := allocation.previous, Call) and not isinstance(allocation, Alloca):
        return code.resize(call.arguments[2], I64, signed=False)  # Of `posix_memalign`.
    assert isinstance(allocation, Alloca)
    count = code.resize(allocation.operands[0], I64, signed=False) if allocation.operands else None
    size = constant(I64, code.module.layout.size(allocation.allocated_type))
    return code.binary("mul", size, count) if count else size


def _prefer_malloc(calloc: Call, slot: Alloca) -> Value:
    """Call `malloc` instead, unless the block is very large. `slot` gets the bytes that are left to zero."""
    assert calloc.next is not None
    before, after = calloc.block, split_before(calloc.next)
    zeroed, plain = split_before(calloc), calloc.function.add_block("not.zeroed")
    code = Builder.before(before.terminator)
    count, each = (code.resize(argument, I64, signed=False) for argument in calloc.arguments)
    size = code.binary("mul", count, each)
    tests = [code.compare("ule", number, _LARGEST_RECYCLED) for number in (count, each, size)]
    is_small = code.binary("and", code.binary("and", tests[0], tests[1]), tests[2])
    code.store(code.select(is_small, size, zero(I64)), slot)
    before.terminator.erase()
    code.move_to_end(before)
    code.branch(is_small, plain, zeroed)
    code.move_to_end(plain)
    signature = FunctionType(PTR, (I64,))
    malloc = code.insert(Call(signature, code.module.declare("malloc", signature, ["nounwind"]), [size]))
    code.jump(after)
    made = Builder(after).phi(PTR, name=calloc.name)
    calloc.replace_all_uses_with(made)
    made.add_incoming(zeroed, calloc)
    made.add_incoming(plain, malloc)
    return made
