"""The jobs that go to the executor: list the plans for a program's SCoPs, and compile candidates.

Each runs in a child process, which can be stopped. An executor merely decides where those start, so any will
do. Children are kept for further jobs, as they then have the program's models already.
"""

import pickle
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, takewhile
from typing import TypeVar

import islpy as isl

from polyscop import native, pipeline
from polyscop.autoschedule import choose_schedule
from polyscop.autoschedule.rivals import rival_schedules
from polyscop.native.library import Image
from polyscop.pipeline import Options
from polyscop.program import Program
from polyscop.schedule import Schedule
from polyscop.schedule.script import write_script
from polyscop.scop import Scop
from polyscop.support.diagnostics import CompileError, PolyscopError
from polyscop.support.processes import Service
from polyscop.tuning.proposals import Scripts
from polyscop.tuning.sizes import unguarded

Result = TypeVar("Result")

_RIVALS = 4  # For each SCoP.
_idle: list[Service] = []
_finished: set[str] = set()  # The sessions whose jobs nobody waits for.


@dataclass(frozen=True, slots=True)
class Subject:
    """What the jobs of one session have in common."""

    session: str
    program: bytes  # Pickled.
    functions: tuple[str, ...]  # Those whose SCoPs are tuned.
    options: Options


def scops_of(program: Program, functions: tuple[str, ...]) -> list[Scop]:
    with warnings.catch_warnings(action="ignore"):
        return [scop for name in functions for scop in program.scops(name)]


def run_job(
    job: Callable[..., Result], subject: Subject, arguments: tuple[object, ...], limit: float
) -> Result:
    """`job(subject, *arguments)` in a child process. Raises `TimeoutError` after `limit` seconds."""
    deadline = time.monotonic() + limit

    def gives_up() -> bool:
        return subject.session in _finished or time.monotonic() >= deadline

    try:
        service = _idle.pop()
    except IndexError:
        service = Service("polyscop.program", __name__)
    try:
        with service.child() as child:
            return child.call(job, subject, *arguments, gives_up=gives_up)
    finally:
        _idle.append(service)


def finish(subject: Subject) -> None:
    """Stop the children of this process that are idle, or busy for this session."""
    _finished.add(subject.session)
    services = []
    with suppress(IndexError):
        while True:
            services.append(_idle.pop())
            services[-1].stop()
    _idle.extend(services)


def original(subject: Subject) -> Image:
    return _image(_program(subject.program).text, subject.options)


def automatic(subject: Subject) -> Image:
    program = _program(subject.program)
    return _image(pipeline.run(program.text, program.name, None, subject.options)[0], subject.options)


def scripted(subject: Subject, scripts: Scripts) -> Image:
    program, options = _program(subject.program), subject.options
    pairs = zip(scops_of(program, subject.functions), scripts, strict=True)
    schedules = [Schedule.from_script(scop, script) for scop, script in pairs if script]
    text, remarks = pipeline.apply_schedules(program.text, program.name, schedules, options)
    if refusal := next((remark for remark in remarks if not remark.applied), None):
        raise CompileError(refusal.message)
    return _image(text, options)


def plans(subject: Subject) -> list[list[str]]:
    """For each SCoP, the script of the automatic choice or else an empty one, and then its rivals."""
    return [_plans(scop, subject.options) for scop in scops_of(_program(subject.program), subject.functions)]


def _plans(scop: Scop, options: Options) -> list[str]:
    scripts = [""]
    with suppress(PolyscopError, isl.Error):  # What has been found until then will do.
        chosen = choose_schedule(scop, options.target, options.threads, options.reassociate).schedule
        start = Schedule(scop, reassociate=options.reassociate).expand()
        if chosen:
            scripts = [chosen.to_script(), *(unguarded(case.to_script()) for case in chosen.cases[:-1])]
            rewrites = takewhile(lambda step: step.name != "order", chosen.cases[-1].steps)
            start = Schedule.from_script(scop, write_script(scop, rewrites))
        known = [unguarded(script) for script in scripts if script]
        rivals = (rival.to_script() for rival in rival_schedules(start, options.target, options.threads))
        scripts.extend(islice((script for script in rivals if script not in known), _RIVALS))
    return scripts


@lru_cache(1)
def _program(pickled: bytes) -> Program:
    program: Program = pickle.loads(pickled)
    return program


def _image(text: str, options: Options) -> Image:
    return Image.of(native.optimize(text, options.target, keep_static=True), options.target)
