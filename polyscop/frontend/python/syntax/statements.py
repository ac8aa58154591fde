"""Lower the statements of one function. The functions that it calls are inlined."""

import ast
import inspect
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from polyscop.frontend.python.arrays import elementwise, indexing, masks
from polyscop.frontend.python.arrays.elementwise import in_memory
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.liveness import assigned
from polyscop.frontend.python.core.source import Place, Source, python_function, unwrapping_hint
from polyscop.frontend.python.core.values import (
    NONE,
    ONE,
    ZERO,
    ArrayView,
    Elementwise,
    Items,
    Number,
    Object,
    Range,
    Static,
    UnrolledItems,
    Unsupported,
    constant,
    describe,
    is_array,
    members,
    static,
)
from polyscop.frontend.python.core.watching import Watch
from polyscop.frontend.python.core.writer import Path
from polyscop.frontend.python.flow.loops import LoopBuilder, counted
from polyscop.frontend.python.flow.merging import merge
from polyscop.frontend.python.library import catalog, declared, prelude, ufuncs
from polyscop.frontend.python.library.iteration import items_of
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.syntax.expressions import RESULT, Expressions, lift, unsupported_syntax

_MAX_CALL_DEPTH = 24
_MAX_INSTRUCTIONS = 100_000


def _keyword_default(name: str, function: Any) -> Any:
    return (function.__kwdefaults__ or {}).get(name, inspect.Parameter.empty)


def _needs_numpys_iterator(base: ArrayView, exponent: Object) -> bool:
    """Whether `base **= exponent` is left to NumPy, whose direction through an array affects the rounding."""
    is_inexact = base.dtype.kind == "f" and not ufuncs.exact_power(exponent)
    return is_inexact and (is_array(exponent) or not geometry.is_dense(base))


class Statements(Expressions):
    def __init__(self, code: Emitter, source: Source, caller: Place | None) -> None:
        super().__init__(code, source, caller)
        self._returns: list[Path | None] = []
        self._result_type: Any = None  # As the function's signature declares it.
        self._exits: list[tuple[list[Path | None], list[Path | None]]] = []  # Breaks and continues, by loop.

    def run(self, arguments: dict[str, Object]) -> Object:
        """Lower the whole function and return its result. Raises PathEnded if it never returns."""
        code = self.code
        outer, code.path.variables = code.path.variables, {}
        with code.at(Place(self.source, None, self.caller)):
            body = self.source.body
            kinds, self._result_type = declared.best_fit(
                self.source.dialect.declarations, [*arguments.values()]
            )
            for (name, value), kind in zip(arguments.items(), kinds, strict=True):
                self._bind(name, declared.converted(code, value, kind))
            self._block(body)
            if code.is_reachable:
                self._return(NONE)
        result = self.join(self._returns, "return")
        code.path.variables = outer
        return result

    def _block(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            if self.code.is_reachable:
                with self.code.at(self.place(statement)):
                    self.attempt(partial(self._execute, statement))
                    self.code.size += 1  # Unrolled loops take time even if they need no instruction.
                    if self.code.size > _MAX_INSTRUCTIONS:
                        raise Unsupported(f"the kernel needs more than {_MAX_INSTRUCTIONS} instructions")

    def _execute(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.stored(value)
            case ast.Assign(targets, value):
                is_direct = len(targets) == 1 and not self.may_store(targets[0])
                result = self.evaluate(value) if is_direct else self.stored(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value):
                if value:
                    self.assign(target, self.stored(value))
            case ast.AugAssign(target, op, value):
                self._update(target, op, value)
            case ast.If(test, then, otherwise):
                paths = zip(self.branch(test, "if.then", "if.else"), (then, otherwise), strict=True)
                self.code.enter(merge(self.code, [self._follow(*pair) for pair in paths], "if.end"))
            case ast.For():
                self._for(node)
            case ast.While():
                self._while(node)
            case ast.Break() | ast.Continue():
                self._exits[-1][isinstance(node, ast.Continue)].append(self.code.leave())
            case ast.Return(value):
                self._return(self.stored(value) if value else NONE)
            case ast.Raise(error, None) if error:
                self._raise(error)
            case ast.Assert(test, message):
                self._assert(test, message)
            case ast.Pass():
                pass
            case _:
                raise unsupported_syntax(node)

    def _follow(self, path: Path | None, body: Sequence[ast.stmt]) -> Path | None:
        self.code.enter(path)
        self._block(body)
        return self.code.leave()

    def _return(self, value: Object) -> None:
        if isinstance(value, Items):
            raise Unsupported("an iterator cannot be returned")
        self.code.path.variables = {RESULT: declared.converted(self.code, value, self._result_type)}
        self._returns.append(self.code.leave())

    def _raise(self, node: ast.expr) -> None:
        call = node if isinstance(node, ast.Call) and not node.keywords else ast.Call(node, [], [])
        kind = static(self.evaluate(call.func), "an exception")
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise Unsupported("only exception classes can be raised")
        self._fail(kind, call.args)

    def _fail(self, kind: type[BaseException], arguments: Sequence[ast.expr]) -> None:
        known = static(tuple(self.operands(arguments)), "an exception's argument")
        self.code.fail(lambda *_: kind(*known))

    def _assert(self, test: ast.expr, message: ast.expr | None) -> None:
        if __debug__:
            passed, failed = self.branch(test, "checked", "raise")
            self.code.enter(failed)
            if failed:
                self.attempt(partial(self._fail, AssertionError, [message] if message else []))
            self.code.enter(passed)

    # Assignment.

    def assign(self, target: ast.expr, value: Object) -> None:
        with self.code.at(self.place(target)):
            match target:
                case ast.Name(name):
                    if any(
                        isinstance(item, Items | UnrolledItems)
                        for item in [value, *(value if isinstance(value, tuple) else ())]
                    ):
                        raise Unsupported("an iterator cannot be kept in a variable", "loop over it directly")
                    self._bind(name, in_memory(self.code, value))
                case ast.Tuple(targets) | ast.List(targets):
                    for pair in zip(targets, self._parts(value, len(targets)), strict=True):
                        self.assign(*pair)
                case ast.Subscript(owner, index):
                    self._store(self._target(owner), self.evaluate(index), value)
                case _:
                    raise Unsupported("a kernel can assign only to variables and to parts of arrays")

    def _bind(self, name: str, value: Object) -> None:
        self.code.path.variables[name] = value
        for _, member in members(value):
            if isinstance(member, ArrayView | Number):
                self.code.name(member.pointer if isinstance(member, ArrayView) else member.value, name)

    def _parts(self, value: Object, count: int) -> Sequence[Object]:
        code = self.code
        if isinstance(value, tuple):
            if len(value) != count:
                raise Unsupported(f"{describe(value)} cannot be unpacked into {count} targets")
            return value
        items = items_of(code, value)
        if not code.assume_equal(items.length.polynomial, constant(count).polynomial):
            differs = integers.compare(code, operator.ne, items.length, constant(count)).value
            code.check(differs, ValueError, f"cannot unpack {{}} values into {count}", items.length.value)
        return [items.item(constant(position)) for position in range(count)]

    def _target(self, node: ast.expr) -> ArrayView:
        array = self.stored(node)
        if not isinstance(array, ArrayView):
            raise Unsupported(f"a kernel cannot assign to a part of {describe(array)}")
        return array

    def _store(self, array: ArrayView, index: Object, value: Object) -> None:
        indexing.require_writable(self.code, array)
        if is_array(index) and index.dtype.kind == "b" and not is_array(value):
            masks.assign(self.code, array, index, value)
            return
        part = indexing.view(self.code, array, index)
        if isinstance(value, tuple):
            value = self.call(np.array, [value, Static(array.dtype)], {})
        elementwise.assign(self.code, part, value)

    def _update(self, target: ast.expr, op: ast.operator, node: ast.expr) -> None:
        code = self.code
        if isinstance(target, ast.Subscript):
            with code.at(self.place(target)):
                part = indexing.view(code, self._target(target.value), self.evaluate(target.slice))
                old = part if part.axes else geometry.load(code, part)
        else:
            part = old = self.evaluate(target)
        if len(members(old)) > 1 and any(is_array(member) for _, member in members(old)):
            raise Unsupported(f"{describe(old)} cannot be updated")
        operand = self.evaluate(node)
        if isinstance(op, ast.Pow) and isinstance(old, ArrayView) and _needs_numpys_iterator(old, operand):
            callbacks.update(code, operator.ipow, old, in_memory(code, operand))
            return
        new = self.operate(op, old, operand)
        if isinstance(old, ArrayView):
            if not isinstance(new, ArrayView | Elementwise) or len(new.shape) > len(old.shape):
                raise Unsupported(f"{describe(old)} cannot be updated with {describe(new)}")
            if not np.can_cast(new.dtype, old.dtype, "same_kind"):
                raise Unsupported(f"NumPy does not cast {new.dtype} to {old.dtype} in an update")
        if isinstance(part, ArrayView):
            elementwise.assign(code, part, new)
        else:
            self.assign(target, new)

    # Loops.

    def _open(self, node: ast.For | ast.While, keyword: str) -> LoopBuilder:
        live, variables = self.source.live_at_loops[node], self.code.path.variables
        changing = assigned(node.target if isinstance(node, ast.For) else node.test, *node.body)
        for name in changing:
            if name not in live:
                variables.pop(name, None)
        loop = LoopBuilder(self.code, keyword, [name for name in changing if name in live])
        self._exits.append((loop.breaks, loop.continues))
        return loop

    def _finish(self, node: ast.For | ast.While, keyword: str) -> None:
        breaks, _ = self._exits.pop()
        self._block(node.orelse)
        self.code.enter(merge(self.code, [self.code.leave(), *breaks], f"{keyword}.exit"))

    def _while(self, node: ast.While) -> None:
        loop = self._open(node, "while")
        body, loop.exit = self.branch(node.test, "while.body", "while.end")
        self.code.enter(body)
        self._block(node.body)
        loop.close()
        self._finish(node, "while")

    def _for(self, node: ast.For) -> None:
        code, iterable = self.code, self.literal(node.iter)
        if isinstance(iterable, tuple):
            self._unroll(node, iterable)
            return
        with code.at(self.place(node.iter)):
            if span := iterable if isinstance(iterable, Range) else getattr(iterable, "span", None):
                span, item = counted(code, span)
            else:
                items = items_of(code, iterable)
                span, item = Range(ZERO, items.length, ONE), items.item
        loop = self._open(node, "for")
        counter = loop.count(span)
        self.attempt(lambda: self.assign(node.target, item(counter)))
        code.name(counter.value, f"{'_'.join(assigned(node.target))}_index")
        self._block(node.body)
        loop.close()
        self._finish(node, "for")

    def _unroll(self, node: ast.For, items: tuple[Object, ...]) -> None:
        code = self.code
        breaks: list[Path | None] = []
        for item in items:
            self._exits.append((breaks, []))
            if code.is_reachable:
                self.attempt(partial(self.assign, node.target, item))
            self._block(node.body)
            code.enter(merge(code, [code.leave(), *self._exits.pop()[1]], "for.inc"))
        self._exits.append((breaks, []))
        self._finish(node, "for")

    # Calls.

    def call(self, function: Any, positional: list[Object], named: dict[str, Object]) -> Object:
        if (function is min or function is max) and len(positional) == 1 and not named:
            function, positional = prelude.builtin_extreme, [Static(function), *positional]
        if implementation := catalog.implementation_of(function):
            return catalog.call(self.code, function, implementation, positional, named)
        name = catalog.name_of(function)
        if catalog.is_known(function):
            source = self._source_of(catalog.WRITTEN_IN_PYTHON[function])
        elif (plain := python_function(function)) and name[:3] != "np.":
            self._watch_function(plain)
            # A kernel has its text from when it was defined.
            source = self._source_of(plain) if function is plain else function.source
        else:
            raise Unsupported(f"{name} is not supported in a kernel", unwrapping_hint(function))
        if len(self.code.place.chain()) > _MAX_CALL_DEPTH:
            raise Unsupported("recursion is not supported in a kernel", "write a loop")
        arguments = self._arguments(name, source.function, positional, named)
        return Statements(self.code, source, self.code.place).run(arguments)

    def _watch_function(self, function: Any) -> None:
        """Watch an inlined function's code and defaults, which reloading its module may replace."""
        for attribute in ("__code__", "__defaults__"):
            self._watch((function, attribute), Watch(function, operator.attrgetter(attribute)))
        for name in function.__kwdefaults__ or ():
            self._watch((function, "default", name), Watch(function, partial(_keyword_default, name)))

    def _source_of(self, function: Any) -> Source:
        sources = self.code.findings.sources
        return sources.get(function) or sources.setdefault(function, Source(function))

    def _arguments(
        self, name: str, function: Any, positional: list[Object], named: dict[str, Object]
    ) -> dict[str, Object]:
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            given = signature.bind(*(in_memory(self.code, value) for value in positional), **named).arguments
        except TypeError as error:
            raise Unsupported(f"this call of {name} is not supported: {error}") from None
        arguments = {}
        for key, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                raise Unsupported(f"{name} takes **{key}, which is not supported")
            default = () if parameter.kind is parameter.VAR_POSITIONAL else parameter.default
            arguments[key] = in_memory(self.code, given[key]) if key in given else lift(self.code, default)
        return arguments
