"""From what was opened to the IR that the analyses see, with what the user has marked and stated.

C that does not compile gets further tries if it is a fragment or has marks, since inputs for Pluto are often
incomplete. A file that compiles is never treated so.
"""

from __future__ import annotations

import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from polyscop import native
from polyscop.analysis.marked import Mark, cut_at_marks
from polyscop.frontend.clang import preprocessed
from polyscop.frontend.fragments import FUNCTION, Fragment, is_fragment, only_marked_regions, read_fragment
from polyscop.frontend.loading import ir_of
from polyscop.frontend.pragmas import marks_in, may_have_marks
from polyscop.frontend.purity import state_pure
from polyscop.frontend.translation import Translation
from polyscop.ir import print_module, read_module
from polyscop.ir.effects import FREE_SUBSCRIPTS
from polyscop.native import Target
from polyscop.support.diagnostics import InputError

_AS_IN_C89 = ("-Wno-implicit-int", "-Wno-implicit-function-declaration")
_MISSING = re.compile(r"error: (?:'.*' file not found|use of undeclared identifier|unknown type name)")


@dataclass(frozen=True, slots=True)
class Preparation:
    """What is done to the compiler's IR."""

    canonicalize: bool = True
    pure: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = ()
    fragment: Fragment | None = None

    def applied_to(self, text: str, name: str) -> str:
        if self.pure or self.fragment:
            state_pure(module := read_module(text, name), self.pure)
            if self.fragment and (function := module.function(FUNCTION)):
                module.set_attributes(function, [*function.attributes, FREE_SUBSCRIPTS])
            text = native.read_text(print_module(module), name)
        text = native.canonicalize(text) if self.canonicalize else text
        if self.marks:
            module = read_module(text, name)
            if sum(cut_at_marks(function, self.marks) for function in module.functions):
                text = native.read_text(print_module(module), name)
        return text


def read_source(
    translation: Translation, text: str, target: Target, wanted: Preparation, uses_marks: bool
) -> tuple[Translation, str, Preparation]:
    """The translation that compiles, its IR, and `wanted` with what was found in the source `text`."""
    has_marks = uses_marks and translation.language != "fortran" and may_have_marks(text)
    fragment, whole = None, None
    try:
        ir = ir_of(translation, target)
    except InputError as error:
        if translation.language != "c" or not (has_marks or is_fragment(text)):
            raise
        translation, ir, fragment, whole = _completed(
            translation, re.sub(r"\r\n?", "\n", text), target, error
        )
    marks = marks_in(preprocessed(translation, target)) if has_marks else ()
    if fragment and whole:
        marks = tuple(replace(mark, assumed=fragment.assumptions) for mark in marks or [whole])
    return translation, ir, replace(wanted, marks=marks, fragment=fragment)


def _completed(
    translation: Translation, text: str, target: Target, error: InputError
) -> tuple[Translation, str, Fragment | None, Mark | None]:
    """Read a fragment, or a marked file that has given `error`: as old C, or else only its regions."""
    if is_fragment(text):
        return _as_fragment(translation, text, target, "")
    try:
        lenient = replace(translation, options=(*_AS_IN_C89, *translation.options))
        return lenient, ir_of(lenient, target), None, None
    except InputError as remaining:
        error = remaining
    regions = only_marked_regions(text)
    if _MISSING.search(str(error)) and is_fragment(regions):
        with suppress(InputError):
            found = _as_fragment(translation, regions, target, str(error))
            warnings.warn(found[2].assumptions[0], stacklevel=5)
            return found
    raise error from None


def _as_fragment(
    translation: Translation, text: str, target: Target, left_out: str
) -> tuple[Translation, str, Fragment, Mark]:
    """The mark is that of the whole fragment."""
    translated, name = partial(_in_place_of, translation), translation.name
    fragment, lines = read_fragment(text.removeprefix("\ufeff"), name, translated, target)
    whole = Mark(name, lines.start - 1, lines.stop, is_implicit=True)
    completed = translated(fragment.text)
    return completed, ir_of(completed, target), replace(fragment, left_out=left_out), whole


def _in_place_of(translation: Translation, text: str) -> Translation:
    beside = (f"-iquote{os.path.dirname(translation.file) or '.'}",) if translation.file else ()
    return replace(translation, file="", text=text, options=(*beside, *translation.options))
