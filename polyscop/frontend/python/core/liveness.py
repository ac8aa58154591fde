"""Which variables a loop must carry from one iteration to the next: those it assigns that are live there."""

import ast
from collections.abc import Sequence

Names = frozenset[str]
_NO_NAMES: Names = frozenset()
_NESTED = ast.FunctionDef | ast.Lambda


def assigned(*nodes: ast.AST) -> list[str]:
    """The names bound anywhere within the nodes, each once."""
    return list(dict.fromkeys(name for node in nodes for name in (*_names(node, ast.Store), *_defined(node))))


def live_at_loops(body: Sequence[ast.stmt]) -> dict[ast.AST, Names]:
    """For each loop, the names that may be read after its head before they are assigned again."""
    heads: dict[ast.AST, Names] = {}
    _live_before(body, _NO_NAMES, _NO_NAMES, _NO_NAMES, heads)
    nested = [node for statement in body for node in ast.walk(statement) if isinstance(node, _NESTED)]
    # A nested function may be called at any time, and then reads the variables as they are.
    captured = _NO_NAMES.union(*map(_read, nested)).difference(*map(_defined, nested))
    return {loop: live | captured for loop, live in heads.items()}


def _defined(node: ast.AST) -> list[str]:
    return [inner.name for inner in ast.walk(node) if isinstance(inner, ast.FunctionDef)]


def _names(node: ast.AST, context: type) -> list[str]:
    """The names that are loaded, or those that are stored. To delete one is to do both."""
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context | ast.Del)]


def _read(node: ast.AST) -> Names:
    return frozenset(_names(node, ast.Load))


def _overwritten(target: ast.expr) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return _NO_NAMES.union(*map(_overwritten, target.elts))
    return frozenset([target.id]) if isinstance(target, ast.Name) else _NO_NAMES


def _live_before(
    body: Sequence[ast.stmt],
    live: Names,
    at_break: Names,
    at_continue: Names,
    heads: dict[ast.AST, Names] | None,
) -> Names:
    for statement in reversed(body):
        match statement:
            case ast.Assign(targets):
                live = live.difference(*map(_overwritten, targets)) | _read(statement)
            case ast.AugAssign(target):
                live = live | _overwritten(target) | _read(statement)
            case ast.FunctionDef(name):
                live = (live - {name}) | _read(statement)
            case ast.If(test, then, otherwise):
                sides = [_live_before(side, live, at_break, at_continue, heads) for side in (then, otherwise)]
                live = _read(test).union(*sides)
            case ast.For() | ast.While():
                at_end = _live_before(statement.orelse, live, at_break, at_continue, heads)
                live = _live_before_loop(statement, live, at_end, heads)
            case ast.Break():
                live = at_break
            case ast.Continue():
                live = at_continue
            case _:
                live = live | _read(statement)
    return live


def _live_before_loop(
    loop: ast.For | ast.While, at_break: Names, at_end: Names, heads: dict[ast.AST, Names] | None
) -> Names:
    in_body = _live_before(loop.body, _NO_NAMES, at_break, _NO_NAMES, None)
    if isinstance(loop, ast.For):
        head = at_end | (in_body - _overwritten(loop.target)) | _read(loop.target)
    else:
        head = at_end | in_body | _read(loop.test)
    if heads is not None:
        heads[loop] = head
        _live_before(loop.body, head, at_break, head, heads)
    return head | _read(loop.iter) if isinstance(loop, ast.For) else head
