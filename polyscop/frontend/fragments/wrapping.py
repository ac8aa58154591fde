"""Write the function around a fragment, and say what it assumes."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from polyscop.frontend.fragments.layout import FragmentLayout

FUNCTION = "fragment"
MACROS = {
    "min": "#define min(x, y) ((x) < (y) ? (x) : (y))",
    "max": "#define max(x, y) ((x) > (y) ? (x) : (y))",
    "MIN": "#define MIN(x, y) ((x) < (y) ? (x) : (y))",
    "MAX": "#define MAX(x, y) ((x) > (y) ? (x) : (y))",
    "floord": "#define floord(n, d) ((n) < 0 ? -((-(n) + (d) - 1) / (d)) : (n) / (d))",
    "ceild": "#define ceild(n, d) ((n) < 0 ? -(-(n) / (d)) : ((n) + (d) - 1) / (d))",
}
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("float", "limits", "stdbool", "stddef", "stdint"))
OURS = '#line 1 "<fragment>"\n'  # What follows is in no marked region.


@dataclass(frozen=True, slots=True)
class FragmentVariable:
    name: str
    type: str = "int"  # Of its elements, for an array.
    rank: int = 0
    is_written: bool = False
    is_counter: bool = False  # Of a `for` loop. Such a variable is dead afterwards.
    row_sizes: tuple[str, ...] = ()  # The parameters that were made up for an array's inner dimensions.

    @property
    def is_result(self) -> bool:
        """Whether it is a number that the caller gets back."""
        return self.is_written and not self.rank and not self.is_counter

    @property
    def parameters(self) -> list[str]:
        """What the function's signature has for it."""
        if self.rank:
            rows = "".join(f"[{size}]" for size in self.row_sizes)
            return [*(f"int {size}" for size in self.row_sizes), f"{self.type} {self.name}[]{rows}"]
        return [] if self.is_counter else [f"{self.type} {'*' * self.is_result}{self.name}"]


@dataclass(frozen=True, slots=True)
class Fragment:
    """What was made up to compile a fragment. `str` says it in words."""

    variables: tuple[FragmentVariable, ...]  # Numbers that are only read, arrays, results, counters.
    macros: tuple[str, ...]  # The definitions of those in `MACROS` that it needs.
    functions: tuple[str, ...]  # Prototypes for what it calls without declaring.
    text: str = field(default="", repr=False)  # The whole file that is compiled.
    left_out: str = ""  # If only the marked regions of a file were read, the compiler's error for all of it.

    @property
    def signature(self) -> str:
        return f"void {FUNCTION}({self._parameters})"

    @property
    def _parameters(self) -> str:
        return ", ".join(part for each in self.variables for part in each.parameters) or "void"

    @property
    def assumptions(self) -> tuple[str, ...]:
        counters = (each for each in self.variables if each.is_counter)
        macros = ", ".join(macro.split()[1].partition("(")[0] for macro in self.macros)
        said = [
            self.left_out
            and f"only the marked code is read, as the file does not compile: {_cause(self.left_out)}",
            f"the code is the body of {self.signature}",
            *(
                f"{type} {', '.join(each.name for each in own)}: only for counting, and not used afterwards"
                for type, own in groupby(counters, lambda each: each.type)
            ),
            self.functions and f"it calls {'; '.join(self.functions)}",
            macros and f"{macros}: the usual macros",
        ]
        return tuple(words for words in said if words)

    def __str__(self) -> str:
        return "\n".join(self.assumptions)

    def for_readers(self, text: str) -> str:
        """`text`, which was made from this fragment's, without the `#line` directives that were added."""
        added = "|".join(map(re.escape, set(re.findall(r"^#line 1 (.*)", self.text, re.M)[:2])))
        text = re.sub(rf"^#line \d+ (?:{added})\n", "", text, flags=re.M)
        return text.replace(f"void {FUNCTION}\n(", f"void {FUNCTION}(")


def wrapped(layout: FragmentLayout, fragment: Fragment, library: Iterable[str], kept: Iterable[str]) -> str:
    """The text to compile. A result is copied to a local variable and back, so that it is no array.

    `kept` are variables that the fragment declares and writes, and that no caller can see. An empty `asm` at
    the end may read them, so that they are live too.
    """
    results = [each for each in fragment.variables if each.is_result]
    pointers = [f"{each.type} *polyscop_{each.name} = {each.name};" for each in results]
    local = [f"{each.type} {each.name} = *polyscop_{each.name};" for each in results]
    local += [f"{each.type} {each.name};" for each in fragment.variables if each.is_counter]
    returning = ["#define return goto polyscop_end"] * bool(results)
    opening, closing = [*pointers, *["{"] * bool(results), *local], ["}"]
    if results:
        copies = (f"*polyscop_{each.name} = {each.name};" for each in results)
        closing = ["polyscop_end: __attribute__((unused));", *copies, "} }"]
    return in_function(
        layout,
        [*fragment.macros, *returning, *library, *(f"{prototype};" for prototype in fragment.functions)],
        " ".join([f"({fragment._parameters}) {{", *opening]),
        " ".join(closing),
        "".join(f'__asm__ volatile("" : : "r"(&{name}) : "memory");\n' for name in kept),
    )


def in_function(
    layout: FragmentLayout, above: Sequence[str], opening: str, closing: str, last: str = ""
) -> str:
    """The prelude, the lines `above` the function, and the body between its `opening` and its `closing`.

    The lines `last` follow the body in its own scope.
    """
    file = json.dumps(layout.file, ensure_ascii=False)
    theirs = f"#line {layout.first_line} {file}\n"
    return "".join(
        [
            f"{OURS}{HEADERS}#line 1 {file}\n{layout.prelude}\n{OURS}",
            *(f"{line}\n" for line in above),
            f"{theirs}void {FUNCTION}\n{OURS}{opening} {{\n{theirs}{layout.body}\n\n",
            f"{OURS}{last}#line {layout.last_line} {file}\n}}\n{OURS}{closing}\n",
        ]
    )


def _cause(error: str) -> str:
    return next((line for line in error.splitlines() if "error: " in line), error.partition("\n")[0])
