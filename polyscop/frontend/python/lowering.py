"""Lower a function for one signature, and wrap it in an entry function that Python can call.

define void @smooth(ptr %out, i64 %out.shape0, ptr %x, i64 %x.shape0, ptr %frame)    the user's loops
define void @polyscop.enter(ptr %words, ptr %frame)    unpacks the words and catches exceptions
"""

from collections.abc import Hashable, Sequence

from polyscop import ir, native
from polyscop.frontend.python.calls import arguments, results
from polyscop.frontend.python.calls.calling import CHECKED_ENTRY, ENTRY, Lowered
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.frame import CONTEXT_WORD
from polyscop.frontend.python.core.notes import Findings, StartAgain
from polyscop.frontend.python.core.prover import Prover
from polyscop.frontend.python.core.source import Source
from polyscop.frontend.python.core.values import Unsupported
from polyscop.frontend.python.flow import sums
from polyscop.frontend.python.flow.foresight import foresee, needed_by
from polyscop.frontend.python.overflow import settling
from polyscop.frontend.python.primitives.windows import Fixed
from polyscop.frontend.python.syntax.statements import Statements
from polyscop.ir.edit import remove_unreachable_blocks
from polyscop.ir.effects import has_side_effects

_MAX_ATTEMPTS = 100
_JUMP_BUFFER = ir.ArrayType(64, ir.I64)  # More than a `jmp_buf` on any supported system.
_DATA_FIELD = object.__basicsize__  # In NumPy's ABI, an array's data pointer follows the object header.


def lower(
    source: Source, signature: dict[str, Hashable], refuted: frozenset[str] | None, fixed: Fixed = ()
) -> Lowered:
    """Lower a function for a signature, which has an entry from `classify` for each parameter.

    No guard in `refuted` is relied on, and none at all if it is None. The `fixed` words become constants.
    """
    findings, attempts = Findings(fixed_words=dict(fixed)), 0
    while (attempts := attempts + 1) <= _MAX_ATTEMPTS + len(findings.delegated):
        code = Emitter(source, Prover(refuted), findings)
        findings.is_settled = True
        global_types = [arguments.classify(array, [], []) for array in findings.global_arrays]
        try:
            decode = _attempt(code, source, signature, global_types)
        except StartAgain:
            continue
        except Unsupported as problem:
            raise code.place.error(problem) from None
        except RecursionError:
            raise code.place.error(Unsupported("this code is nested too deeply", "split it up")) from None
        if findings.is_settled:
            arguments.mark_unaliased(code)
            return Lowered(code, _finish(code, source), decode, global_types)
    raise code.place.error(Unsupported("the types of the variables in a loop keep changing"))


def _attempt(
    code: Emitter, source: Source, signature: dict[str, Hashable], global_types: Sequence[Hashable]
) -> results.Decoder:
    values = {name: arguments.receive(code, name, kind) for name, kind in signature.items()}
    for kind in global_types:
        arguments.receive(code, "global", kind)
    body = Statements(code, source, None)
    result = body.attempt(lambda: body.run(values))
    if not code.is_reachable:
        return lambda *_: None
    decode = results.send(code, result)
    code.insert(ir.Instruction("ret", ir.VOID))
    return decode


def _finish(code: Emitter, source: Source) -> str:
    kernel, module = code.function, code.module
    code.frame.pointer.attributes.append("noalias")
    kernel.arguments.extend([*code.interface.foreign_pointers.values(), code.frame.pointer])
    code.interface.word_kinds += ["pointer"] * len(code.interface.foreign_pointers)
    kernel.signature = ir.FunctionType(ir.VOID, tuple(argument.type for argument in kernel.arguments))
    kernel.suffix = f"!dbg {code.debug.subprogram(source)}"
    module.set_attributes(kernel, ["noinline", "nounwind"])
    _mark_natural_arguments(code)
    remove_unreachable_blocks(kernel)
    sums.drop_wide_copies(code)
    settling.drop_needless_probes(code)
    _remove_dead_values(kernel)
    settling.drop_probes_by_scanning(code)
    sums.form_reductions(code)
    foresight = foresee(code)
    _remove_dead_values(kernel)
    settling.turn_probes_into_tests(code, foresight.copies)
    for function in module.functions:
        _keep_stores_before_raising(function)
    bodies = {ENTRY: kernel, CHECKED_ENTRY: foresight.as_written}
    _keep_only(module, [_add_entry(name, f, code.interface.word_kinds) for name, f in bodies.items() if f])
    return native.canonicalize(native.read_text(ir.print_module(module), f"the IR for {kernel.name}"))


def _mark_natural_arguments(code: Emitter) -> None:
    """Tell LLVM which integers are not negative, so that it can test `0 <= i < n` with one comparison."""
    for number in code.interface.integer_arguments.values():
        condition = code.prover.condition(number.polynomial, [])
        if isinstance(number.value, ir.Argument) and (condition is True or condition in code.prover.guards):
            number.value.attributes += ["noundef", f"range(i64 0, {-(1 << 63)})"]


def _keep_stores_before_raising(function: ir.Function) -> None:
    """Put a fence before each raise, since LLVM drops a store that only a path to `unreachable` sees."""
    for call in function.instructions():
        if isinstance(call, ir.Call) and call.callee_name == "polyscop.raise":
            ir.Builder.before(call).fence()


def _remove_dead_values(function: ir.Function) -> None:
    """Remove unused values, including PHIs that only use each other, which LLVM's quick passes keep."""
    live = needed_by(filter(has_side_effects, function.instructions()))
    for instruction in function.instructions():
        if instruction not in live:
            instruction.erase()


def _add_entry(name: str, kernel: ir.Function, word_kinds: Sequence[str]) -> ir.Function:
    module = kernel.module
    entry = module.add_function(name, ir.FunctionType(ir.VOID, (ir.PTR, ir.PTR)), ["nounwind"])
    (words, frame), set_jump = entry.arguments, module.function("_setjmp")
    assert set_jump
    start, run, done = (entry.add_block(name) for name in ("entry", "run", "done"))
    builder = ir.Builder(start)
    context = builder.alloca(_JUMP_BUFFER, "context", 16)
    builder.store(context, builder.gep(ir.I64, frame, CONTEXT_WORD))
    builder.branch(builder.compare("eq", builder.call(set_jump, context), 0), run, done)
    builder.move_to_end(run)
    values: list[ir.Value] = []
    for position, (kind, parameter) in enumerate(zip(word_kinds, kernel.arguments, strict=False)):
        word = builder.gep(ir.I64, words, position)
        if kind == "array":
            values.append(builder.load(ir.PTR, builder.gep(ir.I8, builder.load(ir.PTR, word), _DATA_FIELD)))
        elif kind == "pointer":
            values.append(builder.load(ir.PTR, word))
        elif kind == "float":
            values.append(builder.cast("fptrunc", builder.load(ir.DOUBLE, word), parameter.type))
        else:
            values.append(builder.cast("trunc", builder.load(ir.I64, word), parameter.type))
        if kind == "shift":
            array = max(k for k in range(position) if word_kinds[k] == "array")
            values[array] = builder.gep(ir.I8, values[array], values[-1])
    builder.call(kernel, *values, frame)
    builder.jump(done)
    builder.move_to_end(done)
    builder.ret()
    return entry


def _keep_only(module: ir.Module, entries: list[ir.Function]) -> None:
    """Drop the functions that no entry reaches."""
    reached = list(entries)
    for function in reached:
        callees = (x for i in function.instructions() for x in i.operands if isinstance(x, ir.Function))
        reached += [callee for callee in dict.fromkeys(callees) if callee not in reached]
    module.globals = {text: function for text, function in module.globals.items() if function in reached}
