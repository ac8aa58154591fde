"""Functions and lambdas that are defined inside a kernel. Each call is inlined."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from polyscop.frontend.python.core.source import Source
from polyscop.frontend.python.core.values import Object, Unsupported

_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE


class NestedSource(Source):
    """A definition within another function's text. Global and free names mean what they mean there."""

    def __init__(self, outer: Source, node: ast.FunctionDef | ast.Lambda) -> None:
        vars(self).update(vars(outer))
        for derived in ("body", "signature", "locals", "live_at_loops"):
            vars(self).pop(derived, None)
        self._outer, self.tree, self.code = outer, node, _compiled(node, outer.file)
        self.dialect = outer.dialect._replace(declarations=())

    def watch(self, name: str) -> Any:
        return self._outer.watch(name)

    def look_up(self, name: str) -> Any:
        return self._outer.look_up(name)


def _compiled(node: ast.FunctionDef | ast.Lambda, file: str) -> CodeType:
    """The code of the definition on its own, which tells its parameters and local variables."""
    if any(isinstance(inner, ast.Nonlocal) for inner in ast.walk(node)):
        raise Unsupported("`nonlocal` is not supported in a kernel", "return the new value instead")
    if getattr(node, "decorator_list", None):
        raise Unsupported("a function inside a kernel cannot have decorators")
    statement = node if isinstance(node, ast.FunctionDef) else ast.copy_location(ast.Expr(node), node)
    constants = compile(ast.Module([statement], []), file, "exec", dont_inherit=True).co_consts
    code = [constant for constant in constants if isinstance(constant, CodeType)][-1]
    if code.co_flags & _SUSPENDING:
        raise Unsupported("a function inside a kernel cannot be a generator")
    return code


@dataclass(frozen=True, slots=True, eq=False)
class Closure:
    """The value of a nested function. It reads the variables of `scope` as they are when it is called."""

    source: NestedSource
    signature: inspect.Signature  # Its defaults are values of the kernel.
    scope: Any  # The `Statements` that defined it.

    @staticmethod
    def of(
        node: ast.FunctionDef | ast.Lambda, scope: Any, evaluate: Callable[[ast.expr], Object]
    ) -> "Closure":
        source, parameters = NestedSource(scope.source, node), node.args
        function = FunctionType(source.code, {}, argdefs=tuple(map(evaluate, parameters.defaults)))
        keywords = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
        function.__kwdefaults__ = {name.arg: evaluate(default) for name, default in keywords if default}
        return Closure(source, inspect.signature(function), scope)

    def free_names(self) -> list[str]:
        names = (node.id for node in ast.walk(self.source.tree) if isinstance(node, ast.Name))
        return [name for name in dict.fromkeys(names) if name not in self.source.locals]
