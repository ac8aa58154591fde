"""Read isl text that a user wrote. Its parser trusts its input, so what could exhaust it is refused first."""

import re
from itertools import accumulate
from typing import Any

import islpy as isl

from polyscop.support.diagnostics import InputError

MAX_LENGTH = 50_000
MAX_NESTING = 100
MAX_TUPLE = 200
_LONG_NUMBER = re.compile(r"\b\d{40}")  # Those of 128-bit integers are shorter.


def parsed(text: str, kinds: tuple[Any, ...], subject: str) -> Any:
    """`text` as the first of the isl classes `kinds` that takes it; None if none does.

    Raises `InputError`, with a message that starts with `subject`, if the text is past a limit.
    """
    if problem := text_problem(text):
        raise InputError(f"{subject} {problem}")
    for kind in kinds:
        try:
            result = kind(text)
        except isl.Error:
            continue
        if _LONG_NUMBER.search(str(result)):
            raise InputError(f"{subject} has a number that is too large")
        return result
    return None


def text_problem(text: str) -> str:
    """Why isl must not be given `text`, in words that follow its name; empty if it may."""
    if len(text) > MAX_LENGTH:
        return f"is longer than {MAX_LENGTH} characters"
    if max(accumulate((c in "([") - (c in ")]") for c in text), default=0) > MAX_NESTING:
        return "is too deeply nested"
    if any(part.count(",") > MAX_TUPLE for part in re.split("[;{]", text)):
        return "has too many dimensions"
    strange = re.search(r"[^\s -~]|[^\0-\x7f]|\^", text)
    return f"cannot contain {strange[0]!r}" if strange else ""
