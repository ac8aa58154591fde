"""Find the text of a function, in a file or wherever an interactive session has kept it."""

import ast
import contextlib
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

_CELL_MAGIC = "get_ipython().run_"  # How IPython spells a `%%time` cell or a `%time` line as Python.


def lines_of(function: FunctionType) -> list[str]:
    """The lines of the file, cell or command that defines a function. Empty if they cannot be found."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    if lines := linecache.getlines(code.co_filename, function.__globals__):
        return lines
    wanted = essence(code)
    for text in _texts_without_file(code):
        if code.co_name.strip("<>") in text and wanted in map(essence, code_objects(text)):
            return text.splitlines(keepends=True)
    return []


def essence(constant: Any) -> Any:
    """What a code object does and where its parts are, whatever its file and its compiler's flags."""
    if isinstance(constant, tuple | frozenset):
        parts = list(map(essence, constant))
        return parts if isinstance(constant, tuple) else sorted(parts, key=repr)
    if not isinstance(constant, CodeType):
        return hex(constant) if type(constant) is int else repr(constant)
    code = constant
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_firstlineno
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return names, counts, stars, code.co_code, code.co_linetable, essence(code.co_consts)


@lru_cache(16)
def code_objects(text: str) -> list[CodeType]:
    """All that compiling the text gives; none if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            found = [compile(text, "", "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return []
    for code in found:
        found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return found


def _texts_without_file(code: CodeType) -> Iterator[str]:
    """Texts that the code may have come from, the likeliest first."""
    with contextlib.suppress(OSError):  # From 3.13 on, Python keeps what is typed at its prompt.
        yield "".join(inspect.findsource(code)[0])
    if sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        yield from map(shell.transform_cell, _bodies_of_magics())
    if "readline" in sys.modules:
        yield from _statements_in_history(sys.modules["readline"])


def _bodies_of_magics() -> Iterator[str]:
    """The arguments of the IPython magics that are running, and of those in earlier cells."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "run_cell_magic":
            yield str(frame.f_locals.get("cell"))
    for entry in reversed(list(linecache.cache.values())):
        for line in entry[2] if len(entry) == 4 else ():
            if _CELL_MAGIC in line:
                with contextlib.suppress(SyntaxError):
                    strings = (
                        node for node in ast.walk(ast.parse(line.strip())) if isinstance(node, ast.Constant)
                    )
                    yield from (str(node.value) for node in strings)


def _statements_in_history(readline: Any) -> Iterator[str]:
    """What was typed at the prompt, latest first. A statement starts with a line that is not indented."""
    lines: list[str] = []
    for number in range(readline.get_current_history_length(), 0, -1):
        line = readline.get_history_item(number) or ""
        lines.insert(0, f"{line}\n")
        if not line[:1].isspace():
            yield "".join(lines)
            is_decorated = (readline.get_history_item(number - 1) or "").startswith("@")
            lines = lines if is_decorated or line.startswith((")", "else", "elif")) else []
