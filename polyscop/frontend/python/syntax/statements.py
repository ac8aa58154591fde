"""Lower the statements of one function. The functions that it calls are inlined."""

import ast
import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from polyscop.frontend.python.arrays import elementwise, indexing, masks
from polyscop.frontend.python.arrays.elementwise import in_memory
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.liveness import assigned
from polyscop.frontend.python.core.notes import StartAgain
from polyscop.frontend.python.core.source import Place, Source, python_function, unwrapping_hint
from polyscop.frontend.python.core.values import (
    NONE,
    ONE,
    UNBOUND,
    ZERO,
    ArrayView,
    Grid,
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
    refuse_redefined,
)
from polyscop.frontend.python.core.watching import Watch
from polyscop.frontend.python.core.writer import Path
from polyscop.frontend.python.flow.loops import LoopBuilder, counted
from polyscop.frontend.python.flow.merging import merge, without_enums
from polyscop.frontend.python.library import catalog, declared, delegation, prelude, ufuncs
from polyscop.frontend.python.library.iteration import items_of
from polyscop.frontend.python.library.prelude import basics, sequences
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.syntax import raising
from polyscop.frontend.python.syntax.closures import Closure
from polyscop.frontend.python.syntax.expressions import RESULT, Expressions, lift, unsupported_syntax

_MAX_CALL_DEPTH = 24
_MAX_INSTRUCTIONS = 100_000


def _keyword_default(name: str, function: Any) -> Any:
    return (function.__kwdefaults__ or {}).get(name, inspect.Parameter.empty)


def _needs_numpys_iterator(base: ArrayView, exponent: Object) -> bool:
    """Whether `base **= exponent` is left to NumPy, whose direction through an array affects the rounding."""
    is_inexact = base.dtype.kind == "f" and not ufuncs.exact_power(exponent)
    return is_inexact and (is_array(exponent) or not geometry.is_dense(base))


def _refuse_iterators(value: Object) -> None:
    """A kernel does not track how far an iterator has got, so none may be reached a second time."""
    if isinstance(value, Items | UnrolledItems | Grid):
        raise Unsupported("an iterator cannot be kept in a variable", "loop over it directly")
    for item in value if isinstance(value, tuple) else ():
        _refuse_iterators(item)


class Statements(Expressions):
    def __init__(self, code: Emitter, source: Source, caller: Place | None) -> None:
        super().__init__(code, source, caller)
        self._returns: list[Path | None] = []
        self._result_type: Any = None  # As the function's signature declares it.
        self._exits: list[tuple[list[Path | None], list[Path | None]]] = []  # Breaks and continues, by loop.
        self.suspended: dict[str, Object] | None = None  # The variables, while a call from here is inlined.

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
                is_copied = is_direct and isinstance(targets[0], ast.Subscript)
                result = (self.literal if is_copied else self.evaluate if is_direct else self.stored)(value)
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
                raising.emit(self.code, error, self.stored)
            case ast.Assert(test, message):
                self._assert(test, message)
            case ast.FunctionDef(name):
                self._bind(name, Closure.of(node, self, self.stored))
            case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
                for target in targets:
                    self.evaluate(target)
                    del self.code.path.variables[ast.unparse(target)]
            case ast.Pass():
                pass
            case _:
                raise unsupported_syntax(node)

    def _follow(self, path: Path | None, body: Sequence[ast.stmt]) -> Path | None:
        self.code.enter(path)
        self._block(body)
        return self.code.leave()

    def _return(self, value: Object) -> None:
        if isinstance(value, Items | Grid) or (isinstance(value, Closure) and value.scope is self):
            raise Unsupported(f"{describe(value)} cannot be returned")
        self.code.path.variables = {RESULT: declared.converted(self.code, value, self._result_type)}
        self._returns.append(self.code.leave())

    def _assert(self, test: ast.expr, message: ast.expr | None) -> None:
        if __debug__:
            passed, failed = self.branch(test, "checked", "raise")
            self.code.enter(failed)
            if failed:
                error = ast.Call(ast.Name("AssertionError", ast.Load()), [message] if message else [], [])
                located = ast.fix_missing_locations(ast.copy_location(error, test))
                self.attempt(partial(raising.emit, self.code, located, self.stored))
            self.code.enter(passed)

    # Assignment.

    def assign(self, target: ast.expr, value: Object) -> None:
        with self.code.at(self.place(target)):
            match target:
                case ast.Name(name):
                    _refuse_iterators(value)
                    self._bind(name, in_memory(self.code, value))
                case ast.Tuple(targets) | ast.List(targets):
                    for pair in zip(targets, self._parts(value, len(targets)), strict=True):
                        self.assign(*pair)
                case ast.Subscript():
                    self._store(*self._target(target), value)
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

    def _target(self, node: ast.Subscript) -> tuple[ArrayView, Object]:
        array, index = self.owner_and_index(node)
        if not isinstance(array, ArrayView):
            raise Unsupported(f"a kernel cannot assign to a part of {describe(array)}")
        return array, index

    def _store(self, array: ArrayView, index: Object, value: Object) -> None:
        indexing.require_writable(self.code, array)
        value = without_enums(self.code, value)
        is_mask = is_array(index) and index.dtype.kind == "b" and len(index.shape) == len(array.shape)
        if is_mask and all(isinstance(member, Number) for _, member in members(value)):
            masks.assign(self.code, array, index, value)
            return
        is_scatter = (
            is_array(index) and index.dtype.kind in "iu" and len(index.shape) == len(array.shape) == 1
        )
        if is_scatter and (is_array(value) or isinstance(value, Number)) and value.dtype == array.dtype:
            self.call(sequences.put, [array, index, value], {})
            return
        if indexing.is_advanced(index):
            stored = in_memory(self.code, value)
            callbacks.update(self.code, operator.setitem, array, in_memory(self.code, index), stored)
            return
        part = indexing.view(self.code, array, index)
        if isinstance(value, tuple):
            value = self.call(np.array, [value, Static(array.dtype)], {})
        elementwise.assign(self.code, part, value)

    def _update(self, target: ast.expr, op: ast.operator, node: ast.expr) -> None:
        code = self.code
        if not isinstance(target, ast.Subscript):
            self.assign(target, self._updated(self.present(self.evaluate(target)), op, node))
            return
        with code.at(self.place(target)):
            array, index = self._target(target)
            index = in_memory(code, index)
            part = None if indexing.is_advanced(index) else indexing.view(code, array, index)
            old = (
                self.subscript(array, index)
                if part is None
                else part
                if part.axes
                else geometry.load(code, part)
            )
        new = self._updated(old, op, node)
        if part is None:
            self._store(array, index, new)
        elif not part.axes:
            elementwise.assign(code, part, new)

    def _updated(self, old: Object, op: ast.operator, node: ast.expr) -> Object:
        """The result of `old op= node`, which for an array is that array, changed in place."""
        code = self.code
        if len(members(old)) > 1 and any(is_array(member) for _, member in members(old)):
            raise Unsupported(f"{describe(old)} cannot be updated")
        operand = self.evaluate(node)
        if not isinstance(old, ArrayView):
            return self.operate(op, old, operand)
        if isinstance(op, ast.Pow) and _needs_numpys_iterator(old, operand):
            callbacks.update(code, operator.ipow, old, in_memory(code, operand))
            return old
        new = self.operate(op, old, operand)
        if not is_array(new) or len(new.shape) > len(old.shape):
            raise Unsupported(f"{describe(old)} cannot be updated with {describe(new)}")
        if not np.can_cast(new.dtype, old.dtype, "same_kind"):
            raise Unsupported(f"NumPy does not cast {new.dtype} to {old.dtype} in an update")
        elementwise.assign(code, old, new)
        return old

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
        code, iterable = self.code, self.present(self.literal(node.iter))
        if isinstance(iterable, tuple):
            self._unroll(node, iterable)
            return
        if isinstance(iterable, Grid):
            self._nest(node, iterable)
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

    def _nest(self, node: ast.For, grid: Grid) -> None:
        """A loop for each axis. `continue` belongs to the innermost, and its `break` leaves them all."""
        loops, indices = [], []
        for extent in grid.shape:
            loops.append(self._open(node, "for"))
            indices.append(loops[-1].count(Range(ZERO, extent, ONE)))
        self.attempt(lambda: self.assign(node.target, grid.item(tuple(indices))))
        for axis, index in enumerate(indices):
            self.code.name(index.value, f"axis{axis}")
        self._block(node.body)
        for loop in reversed(loops):
            loop.close()
        del self._exits[-len(loops) : -1]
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
            function, positional = basics.builtin_extreme, [Static(function), *positional]
        if function is np.where and len(positional) == 1:
            function = np.nonzero
        needed = catalog.operands_that_exist(function)
        positional = [*map(self.present, positional[:needed]), *positional[needed:]]
        if delegation.may_call(function):
            return self._call_library(function, positional, named)
        return self._call_own(function, positional, named)

    def _call_library(self, function: Any, positional: list[Object], named: dict[str, Object]) -> Object:
        """Use our own code for a function of NumPy's or the like. If that refuses, call the function."""
        delegated = self.code.findings.delegated
        key = function, *(place.node for place in self.code.place.chain())
        is_delegated = key in delegated or not catalog.accepts(function, positional, named)
        try:
            return (partial(delegation.call, self.code) if is_delegated else self._call_own)(
                function, positional, named
            )
        except Unsupported as problem:
            if is_delegated:
                raise delegated.get(key, problem) from None
            delegated[key] = problem.with_traceback(None)
            raise StartAgain from None  # Part of the code may have been emitted.

    def _call_own(self, function: Any, positional: list[Object], named: dict[str, Object]) -> Object:
        if implementation := catalog.implementation_of(function):
            return catalog.call(self.code, function, implementation, positional, named)
        if isinstance(function, Closure):
            arguments = self._arguments(function.source.code.co_name, function.signature, positional, named)
            return self._inline(function.source, self._captured(function) | arguments)
        name = catalog.name_of(function)
        if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
            return self._named_tuple(function, positional, named)
        if catalog.is_known(function):
            source = self._source_of(catalog.WRITTEN_IN_PYTHON[function])
        elif (plain := python_function(function)) and name[:3] != "np.":
            self._watch_function(plain)
            # A kernel has its text from when it was defined.
            source = self._source_of(plain) if function is plain else function.source
        else:
            raise Unsupported(f"{name} is not supported in a kernel", unwrapping_hint(function))
        signature = inspect.signature(source.function, follow_wrapped=False)
        return self._inline(
            source, self._arguments(name, signature, positional, named, partial(lift, self.code))
        )

    def _inline(self, source: Source, arguments: dict[str, Object]) -> Object:
        if len(self.code.place.chain()) > _MAX_CALL_DEPTH:
            raise Unsupported("recursion is not supported in a kernel", "write a loop")
        if not prelude.defines(source.function):
            _refuse_iterators(tuple(arguments.values()))
        outer, self.suspended = self.suspended, self.code.path.variables
        try:
            return Statements(self.code, source, self.code.place).run(arguments)
        finally:
            self.suspended = outer

    def _captured(self, closure: Closure) -> dict[str, Object]:
        """The present values of the variables that a nested function shares with the one around it."""
        scope = closure.scope
        variables = self.code.path.variables if scope is self else scope.suspended
        if variables is None:
            raise Unsupported("a nested function cannot be called once the function around it has returned")
        shared = (name for name in closure.free_names() if name in variables or name in scope.source.locals)
        return {name: variables.get(name, UNBOUND) for name in shared}

    def _named_tuple(self, kind: Any, positional: list[Object], named: dict[str, Object]) -> Object:
        if "_fields" not in vars(next(base for base in kind.__mro__ if "__new__" in vars(base))):
            raise Unsupported(f"{kind.__name__} has a __new__ of its own, which a kernel cannot run")
        refuse_redefined(kind)
        fields = self._arguments(
            kind.__name__, inspect.signature(kind), positional, named, partial(lift, self.code)
        )
        return tuple.__new__(kind, fields.values())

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
        self,
        name: str,
        signature: inspect.Signature,
        positional: list[Object],
        named: dict[str, Object],
        of_default: Callable[[Any], Object] = lambda default: default,
    ) -> dict[str, Object]:
        try:
            given = signature.bind(*(in_memory(self.code, value) for value in positional), **named).arguments
        except TypeError as error:
            raise Unsupported(f"this call of {name} is not supported: {error}") from None
        arguments = {}
        for key, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                raise Unsupported(f"{name} takes **{key}, which is not supported")
            default = () if parameter.kind is parameter.VAR_POSITIONAL else parameter.default
            arguments[key] = in_memory(self.code, given[key]) if key in given else of_default(default)
        return arguments
