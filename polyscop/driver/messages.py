"""What `polyscop cc` says itself, in clang's format."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from polyscop.toolchain.jobs import Job

if TYPE_CHECKING:
    from polyscop.support.diagnostics import Remark

_PASS_NAME = "polyscop"
_OPENMP_WARNING = "source-uses-openmp"
_SETTING_THAT_WARNING = ("-Weverything", "-Wno-everything", "-Wno-unknown-pragmas")


def show(text: str) -> None:
    """Write to standard error, with the bytes that the programs wrote."""
    if text and sys.stderr:
        sys.stderr.flush()
        sys.stderr.buffer.write(text.encode(errors="surrogateescape"))
        sys.stderr.flush()


def are_colored(words: Sequence[str]) -> bool:
    """Whether clang would color its messages unasked, if it saw our terminal."""
    is_decided = any(re.match(r"-f(?:no-)?(?:color-diagnostics|diagnostics-color)", word) for word in words)
    is_wanted = os.environ.get("TERM", "dumb") != "dumb" and not os.environ.get("NO_COLOR")
    return os.isatty(2) and is_wanted and not is_decided


def failure(place: str, reason: str) -> str:
    lines = reason.strip().splitlines() or ["no reason was given"]
    first = next((line for line in lines if "error: " in line.lower()), lines[0])
    return f"{place}: warning: polyscop failed, so clang compiled this alone: {first[:300]}\n"


def remark_option(job: Job, applied: bool) -> str:
    """The option under which the user has asked for this kind of remark; empty if they have not."""
    option = "-Rpass" if applied else "-Rpass-missed"
    choices = {option: "", "-Reverything": "", f"-Rno-{option[2:]}": "$^"}
    choices |= {f"{option}={pattern}": pattern for pattern in job.suffixes(f"{option}=")}
    patterns = [choices[word] for word in job.words if word in choices]
    try:
        return f"{option}={_PASS_NAME}" if patterns and re.search(patterns[-1], _PASS_NAME) else ""
    except re.error:  # It is one of POSIX's that Python lacks.
        return ""


def remark_lines(job: Job, remarks: Iterable[Remark]) -> str:
    options = {applied: remark_option(job, applied) for applied in (True, False)}
    shown = sorted(
        (remark for remark in remarks if options[remark.applied]), key=lambda remark: remark.location
    )
    lines = (f"{remark.location}: remark: {remark.message} [{options[remark.applied]}]\n" for remark in shown)
    return "".join(dict.fromkeys(lines))  # A loop may have been inlined in several places.


def with_openmp_warning(job: Job) -> Job:
    """The job with clang's warning about OpenMP directives that it ignores, unless the user has set that."""
    if any(word.endswith(_OPENMP_WARNING) or word in _SETTING_THAT_WARNING for word in job.words):
        return job
    return job.with_options(f"-W{_OPENMP_WARNING}", f"-Wno-error={_OPENMP_WARNING}")


def reworded(messages: str) -> str:
    """Clang's words for that warning do not say what it means."""
    return messages.replace(
        "unexpected '#pragma omp ...' in program", "OpenMP pragmas are ignored without -fopenmp"
    )
