"""Write the instructions of a kernel's function, along one path of control at a time."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from polyscop import ir, native
from polyscop.frontend.python.core.debug import DebugInfo
from polyscop.frontend.python.core.source import Place, Source
from polyscop.frontend.python.core.values import Fact, Number, Object


@dataclass(slots=True)
class Path:
    """A point that control reaches, with its variables and facts. Its block has no terminator yet."""

    block: ir.Block
    variables: dict[str, Object]
    facts: tuple[Fact, ...]


@cache
def _support_text() -> str:
    return native.read_text(files(__package__).joinpath("support.ll").read_text())


def _symbol(source: Source) -> str:
    """The function's own name, unless LLVM could take it for the C library's function of that name."""
    name = source.code.co_name.strip("<>")
    return f"{name}.kernel" if hasattr(ctypes.CDLL(None), name) else name


class InstructionWriter:
    """Appends instructions to the present path, each with the debug location of the present place."""

    def __init__(self, source: Source) -> None:
        self.module = ir.read_module(_support_text())
        self.debug = DebugInfo(self.module, source)
        self.function = self.module.add_function(_symbol(source), ir.FunctionType(ir.VOID, ()))
        self.place = Place(source, None)
        self.size = 0  # In instructions.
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
        """Make `place` the present place. An exception leaves it set, so that the error can name it."""
        outer, self.place = self.place, place
        yield
        self.place = outer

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
        """End the present path with a jump to `target`."""
        branch = self.insert(ir.Branch(target))
        self.leave()
        return branch

    def fork(self, condition: Number, names: Sequence[str]) -> tuple[Path | None, Path | None]:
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
        """Emit into the entry block, for values of the arguments alone that several paths need."""
        path, entry = self.leave(), self.function.entry
        onward = entry.terminator
        entry.remove(onward)
        records, self._records = self._records, []
        self.enter(Path(entry, {}, ()))
        yield
        entry.insert(onward)
        self._records = records
        self.enter(path)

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

    def end_scop(self) -> None:
        """Emit a fence, which no SCoP can hold. It costs no instruction."""
        ir.Builder(self.path.block).fence()

    def name(self, value: ir.Value, name: str) -> None:
        """Give a value the name of the first variable that holds it."""
        if not isinstance(value, ir.Constant) and value not in self._named:
            self._named.add(value)
            value.name = name
            self._records.append(self.debug.record(name, value, self.place))


def _like(model: ir.Value, value: ir.Value | float) -> ir.Value:
    return value if isinstance(value, ir.Value) else ir.constant(model.type, value)
