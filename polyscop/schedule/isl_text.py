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


def read_isl(text: str, kinds: tuple[Any, ...], subject: str) -> Any:
    """`text` as the first of the isl classes `kinds` that takes it."""
    if problem := _problem(text):
        raise InputError(f"{subject} {problem}")
    for kind in kinds:
        try:
            parsed = kind(text)
        except isl.Error:
            continue
        if _LONG_NUMBER.search(str(parsed)):
            raise InputError(f"{subject} has a number that is too large")
        return parsed
    wanted = " or ".join(kind.__name__ for kind in kinds)
    raise InputError(f"{subject} is not an isl {wanted}: {text[:200]!r}")


def _problem(text: str) -> str:
    if len(text) > MAX_LENGTH:
        return f"is longer than {MAX_LENGTH} characters"
    if max(accumulate((c in "([") - (c in ")]") for c in text), default=0) > MAX_NESTING:
        return "is too deeply nested"
    if any(part.count(",") > MAX_TUPLE for part in re.split("[;{]", text)):
        return "has too many dimensions"
    strange = re.search(r"[^\s -~]|[^\0-\x7f]|\^", text)
    return f"cannot contain {strange[0]!r}" if strange else ""
