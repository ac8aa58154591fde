"""The outline of a module's canonical text: which symbols it has, and which refer to which.

llvmlite can neither edit attributes nor list references, so the few edits that LLVM's passes need as
preparation are made on the text. Only LLVM's own output is read here, where every construct has one form.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from polyscop.ir.names import string_bytes

NAME = r'(?:[-\w$.]+|"[^"]*")'

# A pattern is found far sooner if it starts with a word, so the test for a line's start comes after that.
_FUNCTION = re.compile(rf"(define (?<=^define )[^@\n]*@({NAME})\(.*) \{{\n((?:[^}}\n].*\n|\n)*+)\}}$", re.M)
_DECLARATION = re.compile(rf"declare (?<=^declare )[^@\n]*@({NAME})\(.*$", re.M)
_VARIABLE = re.compile(rf"@(?<=^@)({NAME}) = .*$", re.M)
_ATTRIBUTE_GROUP = re.compile(r"\nattributes (#\d+) = \{ (.*) \}")
_HEADER_CLAUSE = re.compile(r" (?:#|!|section|partition|comdat|align|gc|prefix|prologue|personality)")
_STRING_OR_REFERENCE = re.compile(rf'"[^"\n]*"|@({NAME})')


@dataclass(frozen=True, slots=True)
class Definition:
    """A function with a body. Names are spelled as in the text, quotes included."""

    name: str
    header: str  # From `define` up to the opening brace.
    body: str

    def __str__(self) -> str:
        return f"{self.header} {{\n{self.body}}}"

    @property
    def linkage(self) -> str:
        """The word after `define`; it is some other keyword or a type when the linkage is external."""
        return self.header.split(maxsplit=2)[1]

    @property
    def is_local(self) -> bool:
        return self.linkage in ("internal", "private")

    @property
    def attribute_group(self) -> str:
        found = re.search(r" (#\d+)(?: |$)", re.sub(r'"[^"]*"', "", self.header))
        return found[1] if found else ""

    def header_with(self, attributes: str) -> str:
        """The header with more attributes, which belong after the parameters and before other clauses."""
        masked = re.sub(r'"[^"]*"', lambda string: "_" * len(string[0]), self.header)
        parameters_end = _closing_parenthesis(masked, masked.index("(", masked.index("@")))
        clause = _HEADER_CLAUSE.search(masked, parameters_end)
        at = clause.start() if clause else len(masked)
        return f"{self.header[:at]} {attributes}{self.header[at:]}"


def definitions(text: str) -> list[Definition]:
    return [_definition(found) for found in _FUNCTION.finditer(text)]


def edit_definitions(text: str, edit: Callable[[Definition], Definition | str]) -> str:
    return _FUNCTION.sub(lambda found: str(edit(_definition(found))), text)


def declarations(text: str) -> dict[str, str]:
    """The line that declares each function without a body."""
    return {found[1]: found[0] for found in _DECLARATION.finditer(text)}


def variables(text: str) -> dict[str, str]:
    """The line of each global variable and alias."""
    return {found[1]: found[0] for found in _VARIABLE.finditer(text)}


def attribute_groups(text: str) -> dict[str, str]:
    return dict(_ATTRIBUTE_GROUP.findall(text))


def edit_attribute_groups(text: str, edit: Callable[[str, str], str]) -> str:
    """Replace each group by `edit(number, attributes)`."""

    def edited(group: re.Match[str]) -> str:
        attributes = edit(group[1], group[2]).strip() or '"no-attributes"'  # A group cannot be empty.
        return f"\nattributes {group[1]} = {{ {attributes} }}"

    return _ATTRIBUTE_GROUP.sub(edited, text)


def references(code: str) -> list[str]:
    """The global names in some text, with repeats."""
    return [name for name in _STRING_OR_REFERENCE.findall(code) if name]


def redirect(text: str, names: Mapping[str, str]) -> str:
    """Let the references to some global names refer to others. Strings stay as they are."""
    return _STRING_OR_REFERENCE.sub(
        lambda found: f"@{names[found[1]]}" if found[1] in names else found[0], text
    )


def reference_graph(text: str) -> dict[str, list[str]]:
    graph = {name: references(line) for name, line in variables(text).items()}
    return graph | {function.name: references(str(function)) for function in definitions(text)}


def reachable(graph: dict[str, list[str]], roots: Iterable[str]) -> list[str]:
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        fresh = dict.fromkeys(name for name in graph.get(pending.pop(), ()) if name not in found)
        found |= fresh
        pending += fresh
    return list(found)


def unquote(name: str) -> str:
    """The name that a spelling such as `"caf\\C3\\A9"` stands for."""
    return string_bytes(name).decode(errors="replace") if name.startswith('"') else name


def _definition(found: re.Match[str]) -> Definition:
    return Definition(name=found[2], header=found[1], body=found[3])


def _closing_parenthesis(text: str, start: int) -> int:
    depth = 0
    for parenthesis in re.finditer(r"[()]", text[start:]):
        depth += 1 if parenthesis[0] == "(" else -1
        if depth == 0:
            return start + parenthesis.end()
    return len(text)
