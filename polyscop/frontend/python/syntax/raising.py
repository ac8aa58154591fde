"""`raise` with a message that is computed, as in `raise ValueError(f"{n} is too large")`.

The kernel ends there, so speed does not matter: the interpreter evaluates the expression.
"""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.liveness import assigned
from polyscop.frontend.python.core.values import Object, Unsupported, retupled, static


def emit(code: Emitter, node: ast.expr, evaluate: Callable[[ast.expr], Object]) -> None:
    """End the present path by raising the exception, or the class of one, that `node` gives."""
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    kind = static(evaluate(call.func), "an exception")
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        raise Unsupported("only exception classes can be raised")
    constants = [argument.value for argument in call.args if isinstance(argument, ast.Constant)]
    if len(constants) == len(call.args) and not call.keywords:
        code.fail(partial(_made, kind, constants))
        return
    own = assigned(node)  # Such as the counter of a comprehension.
    names = {name.id: name for name in ast.walk(node) if isinstance(name, ast.Name) and name.id not in own}
    callbacks.fail(code, partial(_raise, ast.unparse(node), list(names)), list(map(evaluate, names.values())))


def _made(kind: type[BaseException], arguments: list[Any], *_details: int) -> BaseException:
    return kind(*arguments)


def _raise(expression: str, names: list[str], *values: Any) -> NoReturn:
    raise eval(expression, dict(zip(names, map(_detached, values), strict=True)))


def _detached(value: Any) -> Any:
    """The exception may keep an array for longer than the kernel keeps its memory."""
    if isinstance(value, tuple):
        return retupled(value, map(_detached, value))
    return value.copy("K") if isinstance(value, np.ndarray) else value
