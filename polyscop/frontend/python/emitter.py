"""The function under construction: instructions, paths through it, checks and what is known on the way."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from importlib.resources import files
from typing import Any

from polyscop import ir, native
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.debug import DebugInfo
from polyscop.frontend.python.prover import Prover
from polyscop.frontend.python.source import Place, Source
from polyscop.frontend.python.values import Array, Bounds, Fact, Limit, Object, Scalar, overlap
from polyscop.frontend.python.watching import Watch
from polyscop.support.diagnostics import Location

# The frame starts with a failure's number and two values for its message. Then come these two pointers.
CONTEXT_WORD, CALLBACK_WORD = 3, 4

Drift = tuple[Polynomial, Polynomial]  # The least and the greatest change in a value. Zero is between them.


@dataclass(slots=True)
class Path:
    """A point that control reaches. Its block has no terminator yet."""

    block: ir.Block
    variables: dict[str, Object]
    facts: tuple[Fact, ...]


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception that a kernel may raise. `make` takes the two numbers noted with it."""

    make: Callable[[int, int], BaseException]
    location: Location


@dataclass
class Findings:
    """What one attempt at lowering a kernel leaves for the next."""

    forms: dict[Hashable, Any] = field(default_factory=dict)  # Of each variable that a loop carries.
    sources: dict[Any, Source] = field(default_factory=dict)
    global_arrays: list[Any] = field(default_factory=list)
    positive_words: set[int] = field(default_factory=set)  # Float arguments that guards should bound.
    is_settled: bool = False


@cache
def _support_text() -> str:
    return native.read_text(files(__package__).joinpath("support.ll").read_text())


def _symbol(source: Source) -> str:
    """The function's own name, unless LLVM could take it for the C library's function of that name."""
    name = source.code.co_name.strip("<>")
    return f"{name}.kernel" if hasattr(ctypes.CDLL(None), name) else name


class Emitter:
    def __init__(self, source: Source, prover: Prover, findings: Findings) -> None:
        self.prover, self.findings = prover, findings
        self.module = ir.read_module(_support_text())
        self.debug = DebugInfo(self.module, source)
        self.function = self.module.add_function(_symbol(source), ir.FunctionType(ir.VOID, ()))
        self.frame = ir.Argument(ir.PTR, "frame")
        self.frame_words = CALLBACK_WORD + 1
        self.place = Place(source, None)
        self.size = 0  # In instructions.
        self.failures: list[Failure] = []
        self.float_checks: list[ir.Instruction] = []  # See `foresight`.
        self.jobs: list[Callable[[Any, Any], None]] = []  # What the kernel asks NumPy to do.
        self.word_kinds: list[str] = []  # How each parameter is passed; see `arguments`.
        self.word_names: list[str] = []
        self.integer_arguments: dict[str, Scalar] = {}  # By the key of their symbol.
        self.arrays: list[Array] = []  # The arguments, then the globals.
        self.arrays_are_dense: list[bool] = []  # For each of those: whether it is contiguous.
        self.local_arrays: list[Any] = []
        self.foreign_pointers: dict[int, ir.Argument] = {}  # By address. They become the last parameters.
        self.pool_slots: list[int] = []
        self.written: dict[Hashable, None] = {}  # The origins of the arrays that are stored to.
        self.watched: dict[Hashable, Watch] = {}  # Globals, which may change later.
        self.terms: dict[ir.Value, list[tuple[ir.Value, Bounds]]] = {}  # A sum is an operand plus this much.
        self.drifts: dict[ir.Value, Drift] = {}  # Of the PHIs of finished loops; see `accumulators`.
        # The next nine are for `overflow`.
        self.probes: list[Any] = []
        self.whole: set[ir.Value] = (
            set()
        )  # Ints whose true values were needed, even if no instruction shows it.
        self.true_ints: set[ir.Value] = set()  # Results that are never used if they have wrapped.
        self.masks: dict[ir.Value, list[ir.Value]] = {}  # The operands of an `and` that are not negative.
        self.numbers: dict[ir.Value, Scalar] = {}  # The integers that were given symbols.
        self.ceilings: dict[ir.Value, tuple[ir.Value, bool]] = {}  # A larger value, and whether it is signed.
        self.trips: dict[ir.Block, Polynomial | tuple[ir.Value, ir.Value]] = {}  # At most, or a range's ends.
        self.spreads: dict[ir.Value, set[ir.Block]] = {}  # Loops in which a store never repeats an element.
        self.warnings: dict[Callable[[], None], int] = {}  # With the frame word that calls for each.
        self.loops: list[Any] = []  # Those that are open, outermost first.
        self.enabled: ir.Value = ir.TRUE  # Checks count only where this holds.
        self._sites: Counter[Hashable] = Counter()
        self._named: set[ir.Value] = set()
        self._records: list[ir.DebugRecord] = []
        self._computed: dict[Hashable, ir.Value] = {}
        self._builder = ir.Builder(self.function.add_block("entry"))
        self._path: Path | None = None
        start = self.function.add_block("start")
        self._builder.jump(start)
        self.enter(Path(start, {}, ()))

    # Places and paths.

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """An exception leaves the place as it is, so that it can be reported."""
        outer, self.place = self.place, place
        yield
        self.place = outer

    def site(self) -> Hashable:
        """A new name for something made at this place, the same in each attempt."""
        chain = tuple(place.node for place in self.place.chain())
        self._sites[chain] += 1
        return chain, self._sites[chain]

    @property
    def is_reachable(self) -> bool:
        return self._path is not None

    @property
    def path(self) -> Path:
        assert self._path is not None
        return self._path

    def enter(self, path: Path | None) -> None:
        self._path = path
        self._computed.clear()

    def leave(self) -> Path | None:
        path, self._path = self._path, None
        return path

    def jump(self, target: ir.Block) -> ir.Instruction:
        """End the present path."""
        branch = self.insert(ir.Branch(target))
        self.leave()
        return branch

    def fork(self, condition: Scalar, names: Sequence[str]) -> tuple[Path | None, Path | None]:
        """End the present path with a branch, and give the paths on which a bool is true and false."""
        if isinstance(condition.value, ir.ConstantInt):
            return (self.leave(), None) if condition.value.value else (None, self.leave())
        path = self.path
        blocks = [self.function.add_block(name) for name in names]
        self.insert(ir.Branch(condition.value, *blocks))
        self.leave()
        return (
            Path(blocks[0], dict(path.variables), path.facts + condition.if_true),
            Path(blocks[1], dict(path.variables), path.facts + condition.if_false),
        )

    @contextmanager
    def in_entry_block(self) -> Iterator[None]:
        """For values that depend on arguments alone and are needed on several paths."""
        path, entry = self.leave(), self.function.entry
        onward = entry.terminator
        entry.remove(onward)
        records, self._records = self._records, []
        self.enter(Path(entry, {}, ()))
        yield
        entry.insert(onward)
        self._records = records
        self.enter(path)

    # Knowledge.

    @property
    def inequalities(self) -> list[Polynomial]:
        return [fact for fact in self.path.facts if isinstance(fact, Polynomial)]

    def proves(self, *claims: Polynomial) -> bool:
        """Whether none of the polynomials can be negative here, whatever the arguments."""
        return all(self.prover.condition(claim, self.inequalities) is True for claim in claims)

    def assume(self, *claims: Polynomial) -> bool:
        """Like `proves`, but guards on the arguments may be added to make it so."""
        return self.prover.guard(*(self.prover.condition(claim, self.inequalities) for claim in claims))

    def assume_equal(self, first: Polynomial, second: Polynomial) -> bool:
        return first == second or self.assume(first - second, second - first)

    def learn(self, *facts: Fact) -> None:
        if self.enabled is ir.TRUE:
            self.path.facts += facts

    def bounds(self, number: Scalar) -> Bounds:
        known = (f.bounds for f in self.path.facts if isinstance(f, Limit) and f.value is number.value)
        return reduce(overlap, known, number.bounds)

    # Instructions. Equal computations on one path share a value.

    def insert(self, instruction: Any, name: str = "") -> Any:
        self.size += 1
        self._builder.move_to_end(self.path.block)
        self._builder.debug_location = self.debug.location(self.place)
        instruction.debug_records, self._records = tuple(self._records), []
        return self._builder.insert(instruction, name)

    def _pure(self, make: Callable[..., ir.Instruction], *arguments: Any) -> ir.Value:
        key = (make, arguments)
        if key not in self._computed:
            self._computed[key] = self.insert(make(*arguments))
        return self._computed[key]

    def binary(self, opcode: str, left: ir.Value, right: ir.Value | float, *flags: str) -> ir.Value:
        return self._pure(ir.Binary, opcode, left, _like(left, right), flags)

    def negate_float(self, value: ir.Value) -> ir.Value:
        return self._pure(ir.Instruction, "fneg", value.type, (value,))

    def compare(self, predicate: str, left: ir.Value, right: ir.Value | float) -> ir.Value:
        opcode = "fcmp" if isinstance(left.type, ir.FloatType) else "icmp"
        return self._pure(ir.Compare, opcode, predicate, left, _like(left, right))

    def cast(self, opcode: str, value: ir.Value, type: ir.Type) -> ir.Value:
        return value if value.type == type else self._pure(ir.Cast, opcode, value, type)

    def offset(self, type: ir.Type, pointer: ir.Value, distance: ir.Value, *flags: str) -> ir.Value:
        return self._pure(ir.GetElementPtr, type, pointer, (distance,), flags)

    def select(self, condition: ir.Value, if_true: ir.Value | float, if_false: ir.Value) -> ir.Value:
        if_true = _like(if_false, if_true)
        if condition is ir.TRUE or if_true is if_false:
            return if_true
        if condition is ir.FALSE:
            return if_false
        if if_true is ir.TRUE and if_false is ir.FALSE:
            return condition
        return self._pure(ir.Select, condition, if_true, if_false)

    def both(self, first: ir.Value, second: ir.Value) -> ir.Value:
        return self.select(first, second, ir.FALSE)

    def either(self, first: ir.Value, second: ir.Value) -> ir.Value:
        return self.select(first, ir.TRUE, second)

    def inverse(self, condition: ir.Value) -> ir.Value:
        return self.select(condition, ir.FALSE, ir.TRUE)

    def call(self, name: str, *arguments: ir.Value, attributes: Sequence[str] = ir.PURE) -> ir.Value:
        """Call a function without effects. If it is new, its result has the type of its first argument."""
        signature = ir.FunctionType(arguments[0].type, tuple(argument.type for argument in arguments))
        callee = self.module.declare(name, signature, attributes)
        return self._pure(ir.Call, callee.signature, callee, arguments)

    def intrinsic(self, name: str, *arguments: ir.Value) -> ir.Value:
        return self.call(f"llvm.{name}.{ir.mangle(arguments[0].type)}", *arguments)

    def call_helper(self, name: str, *arguments: ir.Value) -> ir.Value:
        """Call a function of support.ll."""
        helper = self.module.function(name)
        assert helper is not None
        return self.insert(ir.Call(helper.signature, helper, arguments))

    def name(self, value: ir.Value, name: str) -> None:
        """Note the user's first name for a value."""
        if not isinstance(value, ir.Constant) and value not in self._named:
            self._named.add(value)
            value.name = name
            self._records.append(self.debug.record(name, value, self.place))

    # The interface with the caller.

    def add_parameter(self, type: ir.Type, name: str, word_kind: str) -> ir.Argument:
        self.function.arguments.append(ir.Argument(type, name))
        self.word_kinds.append(word_kind)
        self.word_names.append(name)
        return self.function.arguments[-1]

    def foreign_pointer(self, address: int, name: str) -> ir.Argument:
        """An address in NumPy or CPython. It is passed in, so that the IR is the same in every process."""
        return self.foreign_pointers.setdefault(address, ir.Argument(ir.PTR, name))

    def reserve_words(self, count: int) -> int:
        self.frame_words += count
        return self.frame_words - count

    def frame_word(self, index: ir.Value | int) -> ir.Value:
        position = ir.constant(ir.I64, index) if isinstance(index, int) else index
        return self.offset(ir.I64, self.frame, position, "inbounds")

    # Exceptions.

    def check(self, fails: ir.Value, error: type[Exception], message: str, *details: ir.Value) -> None:
        """Raise `error` if `fails` is true. Up to two i64 details fill the braces in the message."""
        fails = self.both(self.enabled, fails)
        if fails is ir.FALSE:
            return
        path = self.path
        failed, passed = self.function.add_block("raise"), self.function.add_block("checked")
        self.insert(ir.Branch(fails, failed, passed))
        path.block = failed
        self.fail(lambda *numbers: error(message.format(*numbers)), *details)
        path.block, self._path = passed, path

    def check_float(self, fails: ir.Value, error: type[Exception], message: str) -> None:
        """A check that protects no memory: without it, a float would be infinite or NaN."""
        block = self.path.block
        self.check(fails, error, message)
        if block.is_terminated:
            self.float_checks.append(block.terminator)

    def fail(self, make: Callable[..., BaseException], *details: ir.Value) -> None:
        """End the present path by raising the exception that `make` gives for the details."""
        self.failures.append(Failure(make, self.place.in_user_code()[0].location))
        number = ir.constant(ir.I64, len(self.failures))
        self.call_helper("polyscop.raise", self.frame, number, *(*details, *[ir.zero(ir.I64)] * 2)[:2])
        self.insert(ir.Instruction("unreachable", ir.VOID))
        self.leave()

    @contextmanager
    def only_if(self, condition: ir.Value) -> Iterator[None]:
        """For code without effects whose results matter only if the condition holds."""
        outer, self.enabled = self.enabled, self.both(self.enabled, condition)
        yield
        self.enabled = outer


def _like(model: ir.Value, value: ir.Value | float) -> ir.Value:
    return value if isinstance(value, ir.Value) else ir.constant(model.type, value)
