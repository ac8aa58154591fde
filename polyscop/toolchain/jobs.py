"""The commands that clang's or flang's driver would run for a command line, as `-###` lists them.

A driver's options have many spellings, defaults and overrides. In a job they are resolved, and each has one
form: `-Wp,-MMD,k.d` and `-MMD -MF k.d` are both `-dependency-file k.d`. So we edit jobs, and leave it to the
driver to say what the user's flags mean.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from polyscop.support.processes import call_program

_QUOTED = r' "((?:[^"\\]|\\.)*)"'
_COMMAND = re.compile(rf"^(?:{_QUOTED})+\n", re.M | re.S)
_BANNER = re.compile(
    r"^(?:.*(?:clang|flang|flang-new) version .*| \(in-process\)|"
    r"(?:Target|Thread model|InstalledDir|Build config|.*[Cc]onfiguration file.*): .*)\n",
    re.M,
)
_ACTIONS = ("-emit-obj", "-emit-llvm", "-emit-llvm-bc", "-emit-pch", "-S", "-E", "-Eonly", "-fsyntax-only")
# The options by which a front end writes files besides its output, in the notation of `Job.without`.
BY_PRODUCTS = (
    *("-dependency-file _", "-dependency-dot _", "-module-dependency-dir _", "-header-include-file _"),
    *("-serialize-diagnostic-file _", "-diagnostic-log-file _", "-opt-record-file _", "-stack-usage-file _"),
    *("-ftime-trace*", "-stats-file=*", "-fmodule-output=*", "-H", "--show-includes"),
)


class Job(NamedTuple):
    """One command. That of a front end ends in `-x LANGUAGE FILE`, which the editing methods rely on."""

    words: tuple[str, ...]

    @property
    def is_front_end(self) -> bool:
        return self.words[1:2] in (("-cc1",), ("-fc1",)) and self.words[-3:-2] == ("-x",)

    @property
    def language(self) -> str:
        return self.words[-2]

    @property
    def source(self) -> str:
        return self.words[-1]

    @property
    def action(self) -> str:
        """The option that says what to produce, such as `-emit-obj`."""
        return next((word for word in reversed(self.words) if word in _ACTIONS), "")

    def value(self, option: str) -> str:
        """The word after the last `option`; empty without one."""
        pairs = pairwise(self.words)
        return next((value for word, value in reversed(list(pairs)) if word == option), "")

    def suffixes(self, prefix: str) -> list[str]:
        """What follows `prefix` in each word that starts with it."""
        return [word.removeprefix(prefix) for word in self.words if word.startswith(prefix)]

    def has(self, *patterns: str) -> bool:
        return self.without(*patterns) != self

    def without(self, *patterns: str) -> Job:
        """`-a` drops that word, `-a _` the next one too, and `-a*` each word that starts with `-a`."""
        prefixes = tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))
        kept, options = [], iter(self.words[:-3])
        for word in options:
            if f"{word} _" in patterns:
                next(options, None)
            elif word not in patterns and not word.startswith(prefixes):
                kept.append(word)
        return Job((*kept, *self.words[-3:]))

    def with_options(self, *options: str) -> Job:
        """They come last, and so override others."""
        return Job((*self.words[:-3], *options, *self.words[-3:]))

    def with_input(self, language: str, file: str) -> Job:
        return Job((*self.words[:-2], language, file))

    def writing_ir(self, output: str) -> Job:
        """The job that writes IR text to `output`, in place of what this one produces."""
        return self.without(*_ACTIONS, "-emit-llvm-uselists", "-o _").with_options("-emit-llvm", "-o", output)


class JobList(NamedTuple):
    """A driver's answer to `-###`."""

    jobs: tuple[Job, ...]  # Empty if the driver has found an error.
    messages: str  # Its own warnings and errors.


def list_jobs(
    driver: Sequence[str], words: Sequence[str], folder: str | None, environment: Mapping[str, str]
) -> JobList:
    """Ask a driver what it would do for `words`. Raises `OSError`.

    `-###` comes first: after `-o` or `--` it would be a file's name, and the driver would do the work.
    """
    status, listing = call_program([*driver, "-###", *words], folder, environment, is_silent=True)
    jobs = tuple(
        Job(tuple(re.sub(r"(?s)\\(.)", r"\1", word) for word in re.findall(_QUOTED, line[0], re.S)))
        for line in _COMMAND.finditer(listing)
    )
    messages = _BANNER.sub("", _COMMAND.sub("", listing))
    has_failed = status != 0 or "error: " in messages  # The status of older drivers is always 0.
    return JobList(() if has_failed else jobs, messages)
