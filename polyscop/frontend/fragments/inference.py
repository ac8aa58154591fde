"""Work out the declarations that a fragment lacks.

Clang expands the macros, and says which of the names that are left mean nothing to it. The brackets after
such a name give its rank. A first reading, in which they all are integers, then gives the types.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from polyscop.frontend.c_text import only_code
from polyscop.frontend.clang import clang_ir, clang_messages, preprocessed
from polyscop.frontend.fragments.layout import FragmentLayout, lay_out
from polyscop.frontend.fragments.usage import Usage
from polyscop.frontend.fragments.wrapping import (
    FUNCTION,
    MACROS,
    Fragment,
    FragmentVariable,
    in_function,
    wrapped,
)
from polyscop.frontend.translation import Translation
from polyscop.ir import Alloca, Call, Function, GlobalVariable, PointerType, read_module
from polyscop.ir.debuginfo import variables as variables_of
from polyscop.native import Target
from polyscop.support.diagnostics import InputError

MAX_NAMES = 1000
_START = "polyscop_start"
_TOKEN = re.compile(r"(?:\.|->)\s*[^\W\d]\w*|\.?\d(?:[eEpP][-+]|[\w.])*|\w+|\S")
_UNDECLARED = re.compile(r"use of undeclared identifier '(\w+)'")
_IN_LIBRARY = re.compile(r"library function '(\w+)' with type '([^']*)'")
_INTEGER_CAST = re.compile(r"\((?:\s*(?:signed|unsigned|char|short|int|long|\w+_t))+\s*\)(?=\s*[\w(])")


@dataclass(frozen=True, slots=True)
class _Names:
    """Those that a fragment uses without declaring them, in the order of their first use."""

    ranks: dict[str, int]  # Of the variables.
    macros: list[str]  # Their definitions.
    library: list[str]  # Declarations for the functions of the C library.
    functions: list[str]  # All others that are called.


def read_fragment(
    text: str, file: str, translated: Callable[[str], Translation], target: Target
) -> tuple[Fragment, range]:
    """The fragment in `text`, and the lines of its statements. `translated` puts text in its place."""
    layout = lay_out(text, file)
    names = _missing_names(layout, translated, target)
    types = {name: type for name, (type, _) in layout.declared.items()}
    function = _first_reading(layout, names, translated, target)
    cells = dict(
        zip(names.ranks, (each for each in function.entry if isinstance(each, Alloca)), strict=False)
    )
    callees = list(filter(None, map(function.module.function, names.functions)))
    usage = Usage(function, [*(cell for name, cell in cells.items() if name not in types), *callees])
    variables = []
    for name, cell in ((name, cell) for name, cell in cells.items() if cell.uses):
        rank, is_counter = names.ranks[name], cell in usage.counters and usage.is_set_before_use(cell)
        type = types.get(name, "int" if cell in usage.integers else "double")
        sizes = tuple(_fresh(f"{name}_size{k}", text) for k in range(1, rank))
        variables.append(FragmentVariable(name, type, rank, usage.is_written(cell), is_counter, sizes))
    variables.sort(key=lambda each: (each.is_counter, each.is_result, each.rank > 0))
    prototypes = (_prototype(callee, callee in usage.integers) for callee in callees)
    fragment = Fragment(tuple(variables), tuple(names.macros), tuple(prototypes))
    kept = sorted(_hidden_results(function, usage, cells).intersection(layout.own))
    lines = range(layout.first_line, layout.last_line + 1)
    return replace(fragment, text=wrapped(layout, fragment, names.library, kept)), lines


def _hidden_results(function: Function, usage: Usage, cells: Mapping[str, Alloca]) -> set[str]:
    """The names of the local and the static variables that the fragment writes, but for counters."""
    local = {slot: each.name for slot, each in variables_of(function).items() if slot not in cells.values()}
    static = {
        each: each.name.removeprefix(f"{FUNCTION}.")
        for each in function.module.globals.values()
        if isinstance(each, GlobalVariable) and {"internal", "global"} <= each.keywords
    }
    return {
        name
        for variable, name in (local | static).items()
        if usage.is_changed(variable) and variable not in usage.counters
    }


def _missing_names(
    layout: FragmentLayout, translated: Callable[[str], Translation], target: Target
) -> _Names:
    expanded = preprocessed(translated(in_function(layout, [], f"(void) {{ {_START}", "}")), target)
    ranks, called = _uses(_TOKEN.findall(only_code(expanded.rpartition(_START)[2])))
    if len(ranks) > MAX_NAMES:
        raise InputError(f"{layout.file}: a fragment can have {MAX_NAMES} names, not {len(ranks)}")
    questions = [f"void {_START}{k}(void) {{ (void)sizeof({name}); }}" for k, name in enumerate(ranks)]
    answers = clang_messages(
        translated(in_function(replace(layout, body=""), questions, "(void) {", "}")), target
    )
    library = dict(_IN_LIBRARY.findall(answers))
    unknown = {*_UNDECLARED.findall(answers), *library, *layout.declared}
    calls = [name for name in called if name in unknown]
    return _Names(
        {
            name: max(rank, layout.declared.get(name, ("", 0))[1])
            for name, rank in ranks.items()
            if name in unknown and name not in calls
        },
        [MACROS[name] for name in calls if name in MACROS],
        [f"__typeof__({library[name]}) {name};" for name in calls if name in library],
        [name for name in calls if name not in MACROS and name not in library],
    )


def _uses(tokens: Iterable[str]) -> tuple[dict[str, int], list[str]]:
    """The most subscripts that follow each name, and the names that a parenthesis follows."""
    ranks: dict[str, int] = {}
    called, opened = [], list[tuple[str, int]]()
    name, rank = "", 0  # Of the reference that ends at this token.
    for token in tokens:
        if token == "[":
            opened.append((name, rank))
        elif token == "(" and name and not rank:
            called.append(name)
        if token == "]" and opened:
            name, rank = opened[-1][0], opened.pop()[1] + 1
        else:
            name, rank = token if token.isidentifier() else "", 0
        if name:
            ranks[name] = max(rank, ranks.get(name, 0))
    return ranks, list(dict.fromkeys(called))


def _first_reading(
    layout: FragmentLayout, names: _Names, translated: Callable[[str], Translation], target: Target
) -> Function:
    """The function whose first allocas are the variables. A cast to an integer shows as a conversion."""
    above = [*names.macros, *names.library, *(f"int {name}();" for name in names.functions)]
    local = (f"{layout.declared.get(n, ['int'])[0]} {n}{'[1]' * rank};" for n, rank in names.ranks.items())
    opening = f"(void) {{ {' '.join(local)}"
    try:
        casting = replace(layout, body=_INTEGER_CAST.sub(r"\g<0>(double)", layout.body))
        text = clang_ir(translated(in_function(casting, above, opening, "}")), target)
    except InputError:  # Any message must quote the user's own text.
        text = clang_ir(translated(in_function(layout, above, opening, "}")), target)
    function = read_module(text).function(FUNCTION)
    assert function is not None
    return function


def _prototype(callee: Function, gives_integer: bool) -> str:
    """From the first call. Every number is passed as a double."""
    calls = (each for function in callee.module.functions for each in function.instructions())
    call = next((each for each in calls if isinstance(each, Call) and each.callee is callee), None)
    types = (
        ["void *" if isinstance(each.type, PointerType) else "double" for each in call.arguments]
        if call
        else []
    )
    return f"{'int' if gives_integer else 'double'} {callee.name}({', '.join(types) or 'void'})"


def _fresh(name: str, text: str) -> str:
    return _fresh(f"{name}_", text) if re.search(rf"\b{name}\b", text) else name
