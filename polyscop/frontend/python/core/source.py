"""A function's syntax tree, and places in it."""

from __future__ import annotations

import ast
import inspect
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from polyscop.frontend.python.core.finding import code_objects, lines_of
from polyscop.frontend.python.core.liveness import live_at_loops
from polyscop.frontend.python.core.numba_types import Declaration
from polyscop.frontend.python.core.values import Unsupported
from polyscop.frontend.python.core.watching import LookAtGlobal, LookInClosure, Watch
from polyscop.support.diagnostics import CompileError, Location

Definition = ast.FunctionDef | ast.Lambda


class KernelError(CompileError):
    """A Python function cannot be compiled. `location` points at the reason."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.location = location


class Inlinable:
    """The base class of kernels: callables that behave as their `py_func` does, so that it may be inlined."""

    py_func: Any

    @property
    def source(self) -> Source:
        raise NotImplementedError


def python_function(item: Any) -> FunctionType | None:
    """The plain function that `item` is, or that it wraps if it is a kernel; otherwise None.

    The `py_func` of any other wrapper may behave differently from the wrapper.
    """
    if isinstance(item, Inlinable):
        return item.py_func
    return item if isinstance(item, FunctionType) else None


def unwrapping_hint(item: Any) -> str:
    """What to do about a callable, such as Numba's, that `python_function` does not see through."""
    if isinstance(item, MethodType) or not hasattr(item, "py_func"):
        return ""
    return (
        "it may compute in other types than its Python function does; "
        "if those are right, decorate that with ps.jit or use its .py_func"
    )


class Dialect(NamedTuple):
    """Where a kernel's decorator asks for something else than the interpreter does."""

    declarations: tuple[Declaration, ...] = ()
    divides_as_numpy: bool = False  # Whether `x / 0` on Python's numbers is infinite rather than an error.
    reassociates: bool = False
    prefers_libm: bool = False  # Whether `np.exp` and the like, on numbers, may round as libm does.


_PLAIN_PYTHON = Dialect()


class Source:
    """The text of a function as it was when this object was made."""

    def __init__(self, function: FunctionType, dialect: Dialect = _PLAIN_PYTHON) -> None:
        self.function, self.dialect = function, dialect
        self.code = function.__code__
        self.file = self.code.co_filename
        self._lines = lines_of(function)

    @property
    def text(self) -> str:
        """That of the whole file or cell."""
        return "".join(self._lines)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    @cached_property
    def tree(self) -> Definition:
        name = self.function.__name__
        if self.code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            raise Unsupported(f"{name} is a generator or coroutine, which a kernel cannot be")
        text = self.text
        if text and _is_compiled_plainly(self.function) and self.code not in code_objects(text):
            raise Unsupported(
                f"the file of {name} has been edited since it was imported", "reload its module"
            )
        found = [node for node in _definitions(text) if _defines(node, self.code)]
        if not found:
            hint = (
                "define it in a file, in a notebook, or at the prompt of IPython or of Python 3.13 or later"
            )
            raise Unsupported(f"the source of {name} cannot be found", hint)
        return max(found, key=lambda node: node.col_offset)  # The innermost of nested lambdas.

    @cached_property
    def body(self) -> list[ast.stmt]:
        body = self.tree.body
        return body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]

    @cached_property
    def live_at_loops(self) -> dict[ast.AST, frozenset[str]]:
        return live_at_loops(self.body)

    @cached_property
    def locals(self) -> frozenset[str]:
        return frozenset(self.code.co_varnames + self.code.co_cellvars)

    def watch(self, name: str) -> Watch:
        """A quick way to see whether a free or global name has been bound to something else."""
        if name in self.code.co_freevars:
            return Watch(self.function, LookInClosure(self.code.co_freevars.index(name)))
        return Watch(self.function, LookAtGlobal(name))

    def look_up(self, name: str) -> Any:
        """The present value of a free, global or built-in name. Raises KeyError or ValueError."""
        return self.watch(name).look(self.function)

    def line(self, number: int) -> str:
        return self._lines[number - 1].rstrip() if 0 < number <= len(self._lines) else ""


@dataclass(frozen=True, slots=True)
class Place:
    """A node of a function, and the call through which that function is being inlined."""

    source: Source
    node: Any
    caller: Place | None = None

    @property
    def location(self) -> Location:
        source = self.source
        if self.node is None:
            return Location(source.file, source.code.co_firstlineno, 0, source.code.co_name)
        before = source.line(self.node.lineno).encode()[: self.node.col_offset].decode(errors="replace")
        return Location(source.file, self.node.lineno, len(before) + 1, source.code.co_name)

    def chain(self) -> list[Place]:
        """This place and its callers, from the inside out."""
        places = [self]
        while places[-1].caller:
            places.append(places[-1].caller)
        return places

    def in_user_code(self) -> list[Place]:
        """The chain without the library functions that are themselves written in Python."""
        own = __name__.removesuffix("core.source")
        return [place for place in self.chain() if not str(place.source.function.__module__).startswith(own)]

    def error(self, problem: Unsupported) -> KernelError:
        place, *callers = self.in_user_code()
        location = place.location
        lines = [f"{location}: {problem}"]
        if text := place.source.line(location.line):
            indent = len(text) - len(text.lstrip())
            lines += [f"    {text[indent:]}", f"    {'^':>{max(1, location.column - indent)}}"]
        lines += [f"  called from {where}" for where in dict.fromkeys(caller.location for caller in callers)]
        if problem.hint:
            lines.append(f"  hint: {problem.hint}")
        return KernelError("\n".join(lines), location)


def _is_compiled_plainly(function: FunctionType) -> bool:
    """Whether compiling its file must give its code again. Notebooks and import hooks rewrite the code."""
    loader = function.__globals__.get("__loader__")
    return type(loader) is SourceFileLoader and loader.path == function.__code__.co_filename


@lru_cache(16)
def _definitions(text: str) -> list[Definition]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    except SyntaxError:
        return []


def _defines(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
        return node.name == code.co_name and first_line == code.co_firstlineno
    # Several lambdas may share a line; the right one spans the positions of the code's instructions.
    starts = [(line, start) for line, _, start, end in code.co_positions() if line and end]
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    is_candidate = code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    return is_candidate and all(first <= start < last for start in starts)
