"""Tests that a file is built with the macros that its new loops were made with.

New loops have the values of macros built in, whereas the original text follows any `-D` of the build. So the
run-time check starts with tests such as `ps_expands_to("1000", N)`, which a compiler decides at once.
After those tests, a macro that would change a word of ours, as in `#define double float`, is set aside.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from polyscop.frontend.c_text import DIRECTIVE
from polyscop.splicing.spans import NAME, CSource, TextSpan

PROBE_MACROS = (
    "#define polyscop_quote(...) #__VA_ARGS__\n#define polyscop_text(...) polyscop_quote(__VA_ARGS__)\n"
)
_DEFINITION = re.compile(r'^# \d+ "(?P<file>.*)"(?P<flags>[ \d]*)$|^#define (?P<name>\w+)(?P<body>.*)$', re.M)
_PROBE = re.compile(r'polyscop_probe (\d+) (\d+) ("(?:\\.|[^"\\])*")')


@dataclass(frozen=True, slots=True)
class MacroUse:
    """A name that may be a macro, with its arguments if it has any."""

    name: str
    text: str
    is_tested: bool  # By `#if` or the like, so that it matters even if it is no macro now.


def macro_uses(source: CSource, span: TextSpan) -> list[MacroUse]:
    """Those in a span, and in the definitions of the file's constants and functions that it names."""
    pieces, uses = [span], dict[str, MacroUse]()
    for piece in pieces:
        tests = (
            d[0] for d in DIRECTIVE.finditer(source.uncommented[piece.start : piece.end]) if "if" in d[1]
        )
        tested = (name for test in tests for name in NAME.findall(test)[1:] if name != "defined")
        uses |= {name: MacroUse(name, name, is_tested=True) for name in tested}
        for found in NAME.finditer(source.code, piece.start, piece.end):
            if found[0] not in uses and found[0] != "_Pragma":
                text = source.with_arguments(found.start(), found.end())
                uses[found[0]] = MacroUse(found[0], " ".join(text.split()), is_tested=False)
                pieces += source.definitions(found[0], span)
    return list(uses.values())


def probes(number: int, uses: list[MacroUse]) -> str:
    """Text for the preprocessor, in front of a span."""
    return (
        "".join(f"\npolyscop_probe {number} {k} polyscop_text({use.text})" for k, use in enumerate(uses))
        + "\n"
    )


def without_macros(names: Iterable[str], lines: Sequence[str]) -> list[str]:
    """`lines` between directives that undefine the macros `names`, and that bring them back."""
    names = sorted(names)
    opening = (line for name in names for line in (f'#pragma push_macro("{name}")', f"#undef {name}"))
    return [*opening, *lines, *(f'#pragma pop_macro("{name}")' for name in names)]


class Macros:
    """What the preprocessor has made of a file with `probes`, with its definitions left in."""

    def __init__(self, preprocessed: str) -> None:
        self.words: dict[str, set[str]] = {}  # In the definitions of each macro.
        self.own: set[str] = set()  # Those of the user, not of the compiler or of a system header.
        self.given: set[str] = set()  # Those among them that come from `-D`, and so hold from the first line.
        is_own = is_given = False
        for found in _DEFINITION.finditer(preprocessed):
            if (name := found["name"]) is None:
                is_own = found["file"] != "<built-in>" and "3" not in found["flags"].split()
                is_given = found["file"] == "<command line>"
            elif not name.startswith("polyscop_"):
                self.words.setdefault(name, set()).update(NAME.findall(found["body"]))
                self.own.update([name] if is_own and not name.startswith("__") else [])
                self.given.update([name] if is_given and name in self.own else [])
        self._texts = {(int(a), int(b)): text for a, b, text in _PROBE.findall(preprocessed)}

    @property
    def all_words(self) -> set[str]:
        """The names of the macros, and all that their definitions name."""
        return set(self.words).union(*self.words.values())

    def expansions(self, number: int, uses: list[MacroUse]) -> Mapping[str, str]:
        """For each use that the user's flags may change, the string literal of what it has become."""
        wanted = (k for k, use in enumerate(uses) if use.is_tested or use.name in self.own)
        return {
            uses[k].text: self._texts[number, k]
            for k in wanted
            if (number, k) in self._texts and self._is_portable(uses[k])
        }

    def _is_portable(self, use: MacroUse) -> bool:
        """Whether it expands alike under any compiler, which a system's macro need not."""
        names = list(dict.fromkeys(NAME.findall(use.text)))
        for name in names:
            if name in ("__LINE__", "__FILE__", "__COUNTER__") or (
                name in self.words and name not in self.own
            ):
                return False
            names += self.words.get(name, set()).difference(names)
        return True
