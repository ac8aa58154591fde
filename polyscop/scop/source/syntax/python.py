"""The statements of the functions in a Python file."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import accumulate

from polyscop.scop.source.syntax.tree import Construct, Form, Mention, SourceFile, blanked, compound

_IGNORED = re.compile(
    r"""('''.*?'''|\"\"\".*?\"\"\"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|#[^\n]*|\\\n""", re.S
)
_JUMPS = {ast.Break: "break", ast.Continue: "continue", ast.Return: "return"}


def read_python(original: str) -> SourceFile:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(original)
    except (SyntaxError, ValueError):
        module = ast.Module([], [])
    reader = _PythonReader(original)
    constructs = list(reader.functions(module))
    return SourceFile("python", original, "".join(reader.text), constructs)


class _PythonReader:
    def __init__(self, original: str) -> None:
        self.lines = original.split("\n")
        self.starts = [0, *accumulate(len(line) + 1 for line in self.lines)]
        self.text = list(_IGNORED.sub(lambda found: found[1] or blanked(found[0]), original + "\n"))

    def functions(self, node: ast.AST) -> Iterator[Construct]:
        for child in ast.iter_child_nodes(node):
            yield from (
                [self._statement(child)] if isinstance(child, ast.FunctionDef) else self.functions(child)
            )

    def _extent(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        def offset(line: int, column: int) -> int:
            return self.starts[line - 1] + len(
                self.lines[line - 1].encode()[:column].decode(errors="replace")
            )

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or 1, node.end_col_offset or 0)

    def _statement(self, node: ast.stmt) -> Construct:
        start, end = self._extent(node)
        if isinstance(node, ast.FunctionDef):
            return Construct(Form.FUNCTION, start, end, arms=[list(map(self._statement, node.body))])
        if isinstance(node, ast.If | ast.For | ast.While):
            heads = [node.target, node.iter] if isinstance(node, ast.For) else [node.test]
            arms = [list(map(self._statement, arm)) for arm in (node.body, node.orelse) if arm]
            catches = () if isinstance(node, ast.If) else ("break", "continue")
            return compound(start, end, self._mentions(heads), arms, catches)
        if self.text[end].isspace():
            self.text[end] = ";"  # So that the statements of an `if` stay apart on one line.
        updated = node.target if isinstance(node, ast.AugAssign) else None
        jumps = frozenset(word for kind, word in _JUMPS.items() if isinstance(node, kind))
        return Construct(Form.SIMPLE, start, end, self._mentions([node], updated), jumps=jumps)

    def _mentions(self, nodes: Iterable[ast.AST], updated: ast.expr | None = None) -> list[Mention]:
        found = []
        for node in nodes:
            root, inner = node, list[ast.AST]()
            while isinstance(root, ast.Subscript):
                inner.insert(0, root.slice)
                root = root.value
            if isinstance(node, ast.Name | ast.Subscript) and isinstance(root, ast.Name):
                writes = isinstance(node.ctx, ast.Store)
                reads = not writes or node is updated
                found.append(Mention(root.id, *self._extent(node), root is node, reads, writes))
            else:
                inner = list(ast.iter_child_nodes(node))
            found += self._mentions(inner, updated)
        return found
