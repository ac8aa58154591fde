"""Lower the expressions of one function. A condition becomes a pair of paths rather than a value."""

import ast
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.arrays import indexing
from polyscop.frontend.python.arrays.elementwise import in_memory
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.notes import StartAgain
from polyscop.frontend.python.core.numba_types import without_numba
from polyscop.frontend.python.core.source import Place, Source
from polyscop.frontend.python.core.values import (
    NONE,
    UNBOUND,
    Elementwise,
    Flat,
    Items,
    Number,
    Object,
    Static,
    Unsupported,
    constant,
    describe,
    is_array,
    is_named_tuple,
    members,
    refuse_redefined,
    restricted,
    retupled,
    static,
)
from polyscop.frontend.python.core.watching import Watch
from polyscop.frontend.python.core.writer import Path
from polyscop.frontend.python.flow.merging import choose, merge
from polyscop.frontend.python.library import catalog, delegation, operators, prelude
from polyscop.frontend.python.library.comprehensions import array_of_items
from polyscop.frontend.python.library.iteration import items_of
from polyscop.frontend.python.library.prelude import basics, sequences
from polyscop.frontend.python.library.ufuncs import logical_not
from polyscop.frontend.python.primitives import geometry
from polyscop.frontend.python.syntax.closures import Closure

RESULT = "result.value"  # The variable in which a value travels along a path. No user can name it.
Fork = tuple[Path | None, Path | None]
_INDEX_TRICKS = [Static(trick) for trick in (np.mgrid, np.ogrid, np.r_, np.c_)]
_SYNTAX_NAMES = {
    ast.List: "a list",
    ast.Dict: "a dict",
    ast.Set: "a set",
    ast.ListComp: "a list comprehension that is not the argument of np.array, sum, min or max",
    ast.JoinedStr: "an f-string outside `raise` and `assert`",
    ast.GeneratorExp: "a generator expression that is not the argument of sum, min, max, any or all",
    ast.ImportFrom: "`import`",
}


class PathEnded(Exception):
    """An expression has no value, because it always raises."""


def unsupported_syntax(node: ast.AST) -> Unsupported:
    name = _SYNTAX_NAMES.get(type(node), f"`{type(node).__name__.lower()}`")
    hint = "use a tuple or an array" if isinstance(node, ast.List | ast.ListComp) else ""
    return Unsupported(f"{name} is not supported in a kernel", hint)


def lift(code: Emitter, item: Any) -> Object:
    """Turn a Python object from outside the kernel, such as a global, into a value within it."""
    if type(item) in (bool, int, float, complex) or isinstance(item, np.number | np.bool_):
        return constant(item)
    if type(item) is tuple or is_named_tuple(item):
        refuse_redefined(type(item))
        return retupled(item, (lift(code, part) for part in item))
    if not isinstance(item, np.ndarray):
        return Static(without_numba(item))
    known = code.findings.global_arrays
    for position, array in enumerate(known):
        if array is item:
            return code.interface.arrays[position - len(known)]
    known.append(item)
    raise StartAgain  # The array has to be passed like an argument.


class Expressions:
    """Lowers the expressions of one function. A subclass implements calls and assignment."""

    def __init__(self, code: Emitter, source: Source, caller: Place | None) -> None:
        self.code, self.source, self.caller = code, source, caller

    def call(self, function: Any, positional: list[Object], named: dict[str, Object]) -> Object:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Object) -> None:
        raise NotImplementedError

    def place(self, node: ast.AST) -> Place:
        return Place(self.source, node, self.caller)

    def attempt(self, action: Callable[[], Any]) -> Any:
        """The action's result, or None if it ends the path."""
        place = self.code.place
        try:
            return action()
        except PathEnded:
            self.code.place = place
            return None

    def evaluate(self, node: ast.expr) -> Object:
        with self.code.at(self.place(node)):
            return self._evaluate(node)

    def stored(self, node: ast.expr) -> Object:
        """Evaluate an expression, and compute it into memory if it is a lazy array expression."""
        value = self.evaluate(node)
        with self.code.at(self.place(node)):
            return in_memory(self.code, value)

    def _evaluate(self, node: ast.expr) -> Object:
        code = self.code
        match node:
            case ast.Constant(value):
                return lift(code, value)
            case ast.Name(name):
                return self._local(name) if name in self._locals() else self._global(name)
            case ast.Tuple(items):
                return tuple(in_memory(code, value) for value in self.operands(items))
            case ast.Slice(lower, upper, step):
                return slice(*(self.evaluate(part) if part else NONE for part in (lower, upper, step)))
            case ast.BinOp(left, ast.MatMult() as op, right):
                return self.operate(op, *self.operands([left, right]))
            case ast.BinOp(left, op, right):
                pair = map(self.present, self.operands([left, right]))
                return operators.binary(code, operators.OPERATORS[type(op)], *pair)
            case ast.UnaryOp(ast.Not(), operand):
                return logical_not(code, operators.truth(code, self.evaluate(operand)))
            case ast.UnaryOp(op, operand):
                return self.operate(op, self.evaluate(operand))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.Set(items)]):
                item, *options = self.operands([left, *items])
                if is_array(item) or any(map(is_array, options)):
                    raise Unsupported("an array cannot be an element of a set")
                return self.operate(op, item, tuple(options))
            case ast.Compare(left, [op], [right]):
                return self.operate(op, *self.operands([left, right], allows_lists=True))
            case ast.Compare():
                return self._short_circuit(True, self._links(node))
            case ast.BoolOp(op, values):
                return self._short_circuit(isinstance(op, ast.And), [partial(self.stored, v) for v in values])
            case ast.IfExp(test, then, otherwise):
                paths = zip(self.branch(test, "cond.true", "cond.false"), (then, otherwise), strict=True)
                return self.join([self._carrying(path, partial(self.stored, arm)) for path, arm in paths])
            case ast.NamedExpr(target, source):
                self.assign(target, result := self.stored(source))
                return result
            case ast.Attribute(owner, name):
                return self._attribute(self.present(self.evaluate(owner), AttributeError), name)
            case ast.Subscript():
                return self.subscript(*self.owner_and_index(node))
            case ast.Lambda():
                return Closure.of(node, self, self.stored)
            case ast.Call():
                return self._call(node)
        raise unsupported_syntax(node)

    def operands(self, nodes: Sequence[ast.expr], allows_lists: bool = False) -> list[Object]:
        """Evaluate from left to right. An array expression stays lazy unless a later call might store."""
        values: list[Object] = []
        for position, node in enumerate(nodes):
            if isinstance(node, ast.Starred):
                values += self.unpack(self.evaluate(node.value))
                continue
            value = self.literal(node) if allows_lists else self.evaluate(node)
            is_at_risk = isinstance(value, Elementwise) and any(map(self.may_store, nodes[position + 1 :]))
            values.append(in_memory(self.code, value) if is_at_risk else value)
        return values

    def literal(self, node: ast.expr) -> Object:
        """Like `evaluate`, but reads a list display as a tuple. For uses that cannot change it."""
        if isinstance(node, ast.List):
            return tuple(in_memory(self.code, value) for value in self.operands(node.elts, allows_lists=True))
        return self.evaluate(node)

    def index(self, node: ast.expr) -> Object:
        """Evaluate a subscript, in which a list display stands for an array."""
        if isinstance(node, ast.List):
            return self.call(np.array, [self.literal(node)], {})
        if isinstance(node, ast.Tuple) and any(isinstance(item, ast.List) for item in node.elts):
            return tuple(in_memory(self.code, self.index(item)) for item in node.elts)
        return self.evaluate(node)

    def owner_and_index(self, node: ast.Subscript) -> tuple[Object, Object]:
        """Evaluate both parts of a subscript. One of `array.flat` becomes one of the array."""
        code = self.code
        owner, index = self.present(self.stored(node.value)), self.index(node.slice)
        if not isinstance(owner, Flat):
            return owner, index
        message = "index {} is out of bounds for size {}"
        at = indexing.position(code, indexing.as_integer(code, index), owner.length, message)
        return indexing.unravelled(code, owner.array, at)

    def present(self, value: Object, error: type[Exception] = TypeError) -> Object:
        """A value that is about to be used as a number or an array, after the check that it is not None."""
        for condition in (
            condition for condition, member in members(value) if member is not None and member == NONE
        ):
            message = "'NoneType' object cannot be used here"
            if condition is ir.TRUE:
                self.code.fail(lambda *_, message=message: error(message))
                raise PathEnded
            self.code.check(condition, error, message)
            return restricted(value, lambda member: member != NONE)
        return value

    def unpack(self, value: Object) -> tuple[Object, ...]:
        if not isinstance(value, tuple):
            raise Unsupported(f"* needs a tuple, not {describe(value)}")
        return value

    def may_store(self, node: ast.AST) -> bool:
        calls = (inner for inner in ast.walk(node) if isinstance(inner, ast.Call))
        return not all(
            catalog.is_free_of_stores(self._peek(call.func), len(call.args), [x.arg for x in call.keywords])
            and not any(isinstance(argument, ast.Starred) for argument in call.args)
            for call in calls
        )

    def _peek(self, node: ast.expr) -> Any:
        """The object that a global name or a module's attribute stands for, else None."""
        if isinstance(node, ast.Attribute):
            owner = self._peek(node.value)
            return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
        if not isinstance(node, ast.Name) or node.id in self._locals():
            return None
        try:
            return self.source.look_up(node.id)
        except (KeyError, ValueError):
            return None

    # Names and parts of objects.

    def _locals(self) -> frozenset[str]:
        return self.source.locals.union(self.code.path.variables)

    def _local(self, name: str) -> Object:
        code = self.code
        value = code.path.variables.get(name, UNBOUND)
        kind, error = ("local", UnboundLocalError) if name in self.source.locals else ("free", NameError)
        message = f"cannot access {kind} variable {name!r} where it is not associated with a value"
        if value == UNBOUND:
            code.fail(lambda *_: error(message))
            raise PathEnded
        for condition in (condition for condition, member in members(value) if member == UNBOUND):
            code.check(condition, error, message)
            value = code.path.variables[name] = restricted(value, lambda member: member != UNBOUND)
        return value

    def _global(self, name: str) -> Object:
        try:
            item = self.source.look_up(name)
        except (KeyError, ValueError):
            raise Unsupported(f"the name {name!r} is not defined") from None
        self._watch((self.source, name), self.source.watch(name))
        return lift(self.code, item)

    def _watch(self, key: Hashable, watch: Watch) -> None:
        """Have the kernel compiled again when `watch` no longer sees the same object."""
        first = watch.look(watch.owner)
        if watch.look(watch.owner) is not first:
            raise Unsupported("this attribute is computed anew each time, which a kernel cannot do")
        if not prelude.defines(self.source.function):
            self.code.interface.watched[key] = watch

    def _attribute(self, owner: Object, name: str) -> Object:
        if is_named_tuple(owner) and name in owner._fields:
            return getattr(owner, name)
        if not isinstance(owner, Static):
            return catalog.attribute(self.code, owner, name)
        holder = static(owner, "an object whose attribute is read")
        if not hasattr(holder, name):
            raise Unsupported(f"{describe(owner)} has no attribute {name!r}")
        if not catalog.is_immutable(holder):
            self._watch((id(holder), name), Watch(holder, operator.attrgetter(name)))
        return lift(self.code, getattr(holder, name))

    def subscript(self, owner: Object, index: Object) -> Object:
        code = self.code
        if isinstance(owner, tuple):
            return self._tuple_item(owner, index)
        if owner in _INDEX_TRICKS:
            return delegation.call(code, owner.object.__getitem__, [index], {})
        if not is_array(owner):
            raise Unsupported(f"{describe(owner)} cannot be indexed in a kernel", "use a tuple or an array")
        if indexing.runs_along_one_axis(owner, index):
            line = tuple(slice(NONE, NONE, NONE) if is_array(part) else part for part in index)
            owner, index = indexing.view(code, owner, line), next(filter(is_array, index))
        if is_array(index) and index.dtype.kind in "iub":
            return self.call(
                sequences.compress if index.dtype.kind == "b" else sequences.take, [owner, index], {}
            )
        if indexing.is_advanced(index):
            if parts := indexing.split_off_indices(code, owner, index):
                return self.call(sequences.take_along, parts, {})
            return delegation.call(code, operator.getitem, [owner, index], {})
        part = indexing.view(code, owner, index)
        return part if part.axes else geometry.load(code, part)

    def _tuple_item(self, items: tuple[Object, ...], index: Object) -> Object:
        code = self.code
        if isinstance(index, slice):
            return items[slice(*static((index.start, index.stop, index.step), "a slice of a tuple"))]
        index = indexing.as_integer(code, index)
        if not items or (index.constant is not None and not -len(items) <= index.constant < len(items)):
            code.fail(lambda *_: IndexError("tuple index out of range"))
            raise PathEnded
        at = indexing.position(code, index, constant(len(items)), "tuple index out of range")
        if at.constant is not None:
            return items[at.constant]
        return choose(code, [(code.compare("eq", at.value, k), item) for k, item in enumerate(items)])

    # Operators and conditions.

    def operate(self, op: ast.AST, *operands: Object) -> Object:
        code = self.code
        if not isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            operands = tuple(map(self.present, operands))
        if isinstance(op, ast.MatMult):
            return self.call(np.matmul, list(operands), {})
        if isinstance(op, ast.Is | ast.IsNot):
            holds = operators.is_identical(code, *operands)
        elif isinstance(op, ast.In | ast.NotIn):
            holds = self._contains(*operands)
        else:
            return operators.apply(code, operators.OPERATORS[type(op)], *operands)
        return holds if isinstance(op, ast.Is | ast.In) else logical_not(code, holds)

    def _contains(self, item: Object, container: Object) -> Number:
        if is_array(container):
            return replace(
                self.call(np.any, [operators.apply(self.code, operator.eq, container, item)], {}), type=bool
            )
        if not isinstance(container, tuple):
            raise Unsupported(f"`in` needs a tuple or an array, not {describe(container)}")
        found: ir.Value = ir.FALSE
        for option in container:
            is_equal = operators.truth(self.code, operators.apply(self.code, operator.eq, item, option))
            found = self.code.either(found, is_equal.value)
        return Number(bool, found, (0, 1))

    def _links(self, node: ast.Compare) -> list[Callable[[], Object]]:
        """The comparisons in a chain such as `a < b < c`, which computes b once."""
        operands: list[Object] = []

        def link(op: ast.cmpop, right: ast.expr) -> Object:
            operands.extend([] if operands else [self.stored(node.left)])
            operands.append(self.stored(right))
            return self.operate(op, *operands[-2:])

        return [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]

    def _carrying(self, path: Path | None, compute: Callable[[], Object]) -> Path | None:
        """Run `compute` on `path`, and return the path at its end, with the result in the variable RESULT."""
        self.code.enter(path)
        value = self.attempt(lambda: in_memory(self.code, compute())) if path else None
        if self.code.is_reachable:
            self.code.path.variables[RESULT] = value
        return self.code.leave()

    def join(self, paths: Sequence[Path | None], name: str = "cond.end") -> Object:
        """Merge paths that carry a result, and go on from there."""
        self.code.enter(merge(self.code, paths, name))
        if not self.code.is_reachable:
            raise PathEnded
        return self.code.path.variables.pop(RESULT)

    def _short_circuit(self, goes_on_if: bool, operands: Sequence[Callable[[], Object]]) -> Object:
        code = self.code
        decided: list[Path | None] = []
        path = code.leave()
        for operand in operands[:-1]:
            code.enter(self._carrying(path, operand))
            if not code.is_reachable:
                return self.join(decided)
            sides = code.fork(operators.truth(code, code.path.variables[RESULT]), ("cond.true", "cond.false"))
            path, done = sides if goes_on_if else sides[::-1]
            decided.append(done)
        return self.join([*decided, self._carrying(path, operands[-1])])

    def branch(self, node: ast.expr, *names: str) -> Fork:
        """The paths on which a condition is true and false, each knowing what that implies."""
        with self.code.at(self.place(node)):
            match node:
                case ast.UnaryOp(ast.Not(), operand):
                    if_true, if_false = self.branch(operand, *names[::-1])
                    return if_false, if_true
                case ast.BoolOp(op, values):
                    tests = [partial(self.branch, value, *names) for value in values]
                    return self._branch_in_turn(isinstance(op, ast.And), tests, names)
                case ast.Compare(_, [_, _, *_]):
                    tests = [partial(self._fork, link, names) for link in self._links(node)]
                    return self._branch_in_turn(True, tests, names)
                case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                    sides = self._fork(partial(self.evaluate, node), names)
                    _split_on_none(name, *(sides if isinstance(op, ast.Is) else sides[::-1]))
                    return sides
            return self._fork(partial(self.evaluate, node), names)

    def _fork(self, compute: Callable[[], Object], names: Sequence[str]) -> Fork:
        value = self.attempt(compute)
        return (
            self.code.fork(operators.truth(self.code, value), names)
            if self.code.is_reachable
            else (None, None)
        )

    def _branch_in_turn(
        self, goes_on_if: bool, tests: Sequence[Callable[[], Fork]], names: Sequence[str]
    ) -> Fork:
        code, decided = self.code, []
        for test in tests:
            if code.is_reachable:
                sides = test()
                decided.append(sides[goes_on_if])
                code.enter(sides[not goes_on_if])
        undecided, done = code.leave(), merge(code, decided, names[goes_on_if])
        return (undecided, done) if goes_on_if else (done, undecided)

    # Calls.

    def _call(self, node: ast.Call) -> Object:
        function, receiver = self._callee(node.func)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Unsupported("** in a call is not supported")
        nodes = [*node.args, *(keyword.value for keyword in node.keywords)]
        if (function is np.array or function is np.asarray) and nodes and isinstance(nodes[0], ast.ListComp):
            return self._array_of_comprehension(nodes, node.keywords)
        if any(function is consumer for consumer in (sum, min, max, any, all)) and nodes:
            first, nodes = nodes[0], nodes[1:]
            is_whole = isinstance(first, ast.ListComp) and function not in (any, all) and not nodes
            if isinstance(first, ast.GeneratorExp) or is_whole:
                receiver = [self._generator(first)]
            else:
                receiver = self.operands([first], allows_lists=True)
        if any(map(self.may_store, nodes)):
            receiver = [in_memory(self.code, value) for value in receiver]
        values = receiver + self.operands(
            nodes,
            allows_lists=(catalog.is_known(function) and function is not print)
            or delegation.may_call(function),
        )
        count = len(values) - len(node.keywords)
        named = {
            str(keyword.arg): value for keyword, value in zip(node.keywords, values[count:], strict=True)
        }
        return self.call(function, values[:count], named)

    def _array_of_comprehension(self, nodes: list[ast.expr], keywords: list[ast.keyword]) -> Object:
        if nodes[2:] or any(keyword.arg != "dtype" for keyword in keywords):
            raise Unsupported("an array from a comprehension takes no argument but its dtype")
        items, dtype = self._generator(nodes[0]), list(map(self.evaluate, nodes[1:]))
        try:
            return array_of_items(self.code, items, *dtype)
        except PathEnded:
            raise Unsupported("this element of a comprehension always raises") from None

    def _callee(self, node: ast.expr) -> tuple[Any, list[Object]]:
        """The function that is called and, for a method, a list that holds its receiver."""
        if not isinstance(node, ast.Attribute):
            callee = self.evaluate(node)
            return callee if isinstance(callee, Closure) else static(callee, "a function that is called"), []
        owner = self.present(self.evaluate(node.value), AttributeError)
        if isinstance(owner, Static):
            if isinstance(owner.object, np.ufunc) and node.attr == "outer":
                return basics.ufunc_outer, [owner]
            if type(owner.object) is str and catalog.is_known(getattr(str, node.attr, None)):
                return getattr(str, node.attr), [owner]
            return static(self._attribute(owner, node.attr), "a function that is called"), []
        method = catalog.method(node.attr) if is_array(owner) else catalog.method_of_number(owner, node.attr)
        if method is None:
            raise Unsupported(f"the method {node.attr} of {describe(owner)} is not supported")
        return method, [owner]

    def _generator(self, node: Any) -> Object:
        """Lower a generator expression to items that are computed in the loop that consumes them."""
        code, [clause, *others] = self.code, node.generators
        if others or clause.ifs or any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)):
            raise Unsupported("a generator or comprehension may have one `for` and no `if`", "write a loop")
        source, scope = items_of(code, self.evaluate(clause.iter)), dict(code.path.variables)

        def compute(item: Object) -> Object:
            outer, code.path.variables = code.path.variables, dict(scope)
            self.assign(clause.target, item)
            value = self.stored(node.elt)
            code.path.variables = outer
            return value

        return Items(source.length, lambda position: compute(source.item(position)))


def _split_on_none(name: str, if_none: Path | None, otherwise: Path | None) -> None:
    for path, keep in ((if_none, lambda value: value == NONE), (otherwise, lambda value: value != NONE)):
        if path and name in path.variables:
            path.variables[name] = restricted(path.variables[name], keep)
