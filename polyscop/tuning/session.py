"""Spend a budget of time on trials, and then let the fastest few compete in a final.

Candidates are compiled in batches, and timed one by one while nothing is being compiled. The fastest of many
noisy times is likely to be a lucky one. So the finalists are timed again, in turns, and the automatic choice
stays unless another beats it clearly there.
"""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from tqdm import tqdm

from polyscop.jit import Kernel
from polyscop.native.library import Image
from polyscop.pipeline import Options
from polyscop.program import Program
from polyscop.schedule.script import Step, write_script
from polyscop.support.diagnostics import ArgumentError, CompileError, PolyscopError, expect
from polyscop.tuning import compiling
from polyscop.tuning.calls import Call
from polyscop.tuning.measuring import Bench, TrialFailed
from polyscop.tuning.proposals import Candidate, Proposals
from polyscop.tuning.results import AUTOMATIC, ORIGINAL, Trial, Tuning

_MOST_SECONDS = 1_000_000
_MOST_JOBS = 8  # By default. Larger batches are less guided by the trials before them.
_PATIENCE = 600.0  # Seconds beyond the budget for the original and the automatic choice, which must be timed.
_SLOWEST = 4  # A trial is stopped when it has taken so many times as long as the automatic choice did.
_FINAL_SHARE = 0.15  # Of the budget.
_FINALISTS, _FINALIST_LAG = 3, 1.25  # How many may challenge, and how far behind the fastest they may be.
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 11
_MARGIN = 1.03  # Smaller differences are taken for noise.
_TOO_LONG = "compiling it took too long"
_NEVER = Step("guard", ("0 = 1",))


def tune(
    program: Program | Kernel,
    /,
    *arguments: Any,
    seconds: float = 30,
    executor: Executor | None = None,
    jobs: int | None = None,
    threads: int | None = None,
    reassociate: bool | None = None,
    progress: bool = True,
) -> Tuning:
    """Find the best schedules for one call: `tune(program, "f", *arguments)` or `tune(kernel, *arguments)`.

    The arguments are not changed. `jobs` candidates at a time are compiled on `executor`. `threads` and
    `reassociate` are those of `Program.compile`; by default a kernel has its own.
    """
    _check_settings(seconds, executor, jobs)
    expect(program, Program | Kernel, "what is tuned", "a Program or a kernel from jit")
    call = Call.of(program, arguments, "tune")
    options = call.options(threads, reassociate)
    jobs = jobs or min(os.cpu_count() or 1, _MOST_JOBS)
    pool = executor or ThreadPoolExecutor(jobs)
    layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} s{postfix}"
    with tqdm(total=seconds, desc="tuning", bar_format=layout, leave=False, disable=not progress) as bar:
        session = _Session(call, options, bar)
        try:
            return session.run(pool, jobs, float(seconds))
        finally:
            session.stop()
            if executor is None:
                pool.shutdown()


def _check_settings(seconds: float, executor: Executor | None, jobs: int | None) -> None:
    expect(seconds, Real, "seconds", "a number")
    if not 0 < seconds <= _MOST_SECONDS:
        raise ArgumentError(f"seconds must be above 0 and at most {_MOST_SECONDS}, not {seconds}")
    if executor is not None and not hasattr(executor, "submit"):
        raise ArgumentError(f"executor must be like those of concurrent.futures, not {executor!r}")
    if jobs is not None and not (isinstance(jobs, Integral) and jobs > 0):
        raise ArgumentError(f"jobs must be a whole number above 0, not {jobs!r}")


@dataclass(eq=False)
class _Entrant:
    """A trial while the session lasts."""

    trial: Trial
    image: Image | None = None
    cost: float = 0.0  # The seconds that one measurement takes, with its copying and checking.
    times: list[float] = field(default_factory=list)  # From the final.

    @property
    def seconds(self) -> float:
        return self.trial.seconds or float("inf")


class _Session:
    def __init__(self, call: Call, options: Options, bar: Any) -> None:
        self.call, self.program, self.bar = call, call.program, bar
        self.bench = Bench(call.function, call.arguments, options.reassociate)
        self.subject = call.subject(options)
        self.start = time.monotonic()
        self.entrants: list[_Entrant] = []  # The original, the automatic choice, and then the rest.
        self.futures: list[Future[Any]] = []

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def run(self, pool: Executor, jobs: int, seconds: float) -> Tuning:
        def submit(job: Callable[..., Any], limit: float, *arguments: object) -> Future[Any]:
            self.futures.append(pool.submit(compiling.run_job, job, self.subject, arguments, limit))
            return self.futures[-1]

        baselines = [submit(job, seconds + _PATIENCE) for job in (compiling.original, compiling.automatic)]
        listing, plans = submit(compiling.plans, seconds), []
        with suppress(TrialFailed):
            plans = _outcome(listing)
        original, automatic = map(_image_or_error, baselines)
        longest = max(10.0, _SLOWEST * self.elapsed)  # For compiling one candidate.
        self._time_baselines(original, automatic, seconds + _PATIENCE)
        proposals = Proposals(plans)
        while (left := self._time_left(seconds)) > 0 and (batch := proposals.take(jobs)):
            futures = [submit(compiling.scripted, min(left, longest), each.scripts) for each in batch]
            for candidate, outcome in zip(batch, self._compiled(futures, seconds), strict=True):
                if outcome and (candidate is proposals.first or self.elapsed < seconds):
                    proposals.record(candidate, self._try(candidate, outcome).trial.seconds)
        best = self._winner(proposals.first, seconds)
        return Tuning(
            self.program, tuple(each.trial for each in self.entrants), best.trial, self.subject.options
        )

    def stop(self) -> None:
        for future in self.futures:
            future.cancel()
        compiling.finish(self.subject)

    def _time_baselines(self, original: Image | str, automatic: Image | str, limit: float) -> None:
        if isinstance(original, str):
            raise CompileError(f"{self.program.name} cannot be compiled: {original}")
        start, seconds = self.elapsed, self.call.set_reference(self.bench, original, limit)
        scops = compiling.scops_of(self.program, self.subject.functions)
        scripts = tuple(write_script(scop, [_NEVER]) for scop in scops)
        self.entrants.append(_Entrant(Trial(ORIGINAL, scripts, seconds), original, self.elapsed - start))
        self._try(Candidate(AUTOMATIC, ()), automatic, limit)

    def _time_left(self, seconds: float) -> float:
        """For trials, with enough set aside for the final."""
        final = _LEAST_ROUNDS * (_FINALISTS + 1) * min(each.cost for each in self.entrants if each.image)
        return seconds - min(max(_FINAL_SHARE * seconds, final), seconds / 2) - self.elapsed

    def _compiled(self, futures: list[Future[Image]], seconds: float) -> list[Image | str]:
        """Each image, or why there is none. That is an empty string for one that the budget has cut short."""
        outcomes: list[Image | str] = []
        for future in futures:
            if self._time_left(seconds) <= 0 and future.cancel():
                outcomes.append("")
                continue
            outcome = _image_or_error(future)
            outcomes.append("" if outcome == _TOO_LONG and self._time_left(seconds) <= 0 else outcome)
            self._show()
        return outcomes

    def _try(self, candidate: Candidate, outcome: Image | str, limit: float | None = None) -> _Entrant:
        entrant = _Entrant(Trial(candidate.name, tuple(filter(None, candidate.scripts)), None))
        if isinstance(outcome, str):
            entrant.trial = replace(entrant.trial, error=outcome)
        else:
            entrant.image = outcome
            self._measure(entrant, limit or self._limit())
        self.entrants.append(entrant)
        self._show()
        return entrant

    def _limit(self) -> float:
        return 1 + _SLOWEST * next(each.cost for each in self.entrants[1::-1] if each.image)

    def _measure(self, entrant: _Entrant, limit: float) -> None:
        assert entrant.image is not None
        start = self.elapsed
        try:
            entrant.trial = replace(entrant.trial, seconds=self.bench.measure(entrant.image, limit))
        except TrialFailed as failure:
            entrant.trial, entrant.image = replace(entrant.trial, seconds=None, error=str(failure)), None
        entrant.cost = self.elapsed - start

    def _winner(self, first_plan: Candidate, seconds: float) -> _Entrant:
        original, automatic = self.entrants[:2]
        fastest = sorted(self.entrants, key=lambda each: each.seconds)[:_FINALISTS]
        near = [each for each in (*fastest, original) if each.seconds <= _FINALIST_LAG * fastest[0].seconds]
        twin = next((each for each in self.entrants if each.trial.name == first_plan.name), None)
        is_close = automatic.seconds <= _FINALIST_LAG * fastest[0].seconds
        finalists = self._final([automatic, *near, *([twin] if twin and is_close else [])], seconds)
        if automatic not in finalists:
            return min(finalists, key=lambda each: each.seconds, default=original)
        if winners := [each for each in finalists if _beats(each.times, automatic.times)]:
            return min(winners, key=lambda each: each.seconds)
        if twin in finalists and not _beats(automatic.times, twin.times):
            automatic.trial = replace(automatic.trial, scripts=twin.trial.scripts)
        return automatic

    def _final(self, chosen: list[_Entrant], seconds: float) -> list[_Entrant]:
        """Time these in turns, and give each the median of its times. Return those that never failed."""
        finalists = [each for each in dict.fromkeys(chosen) if each.image]
        for turn in range(_MOST_ROUNDS if len(finalists) > 1 else 0):
            if turn >= _LEAST_ROUNDS and self.elapsed + sum(each.cost for each in finalists) > seconds:
                break
            for each in finalists[:: -1 if turn % 2 else 1]:
                self._measure(each, 1 + _SLOWEST * each.cost)
                each.times.append(each.seconds)
            finalists = [each for each in finalists if each.image]
            self._show()
        for each in (each for each in finalists if each.times):
            each.trial = replace(each.trial, seconds=statistics.median(each.times), rounds=len(each.times))
        return finalists

    def _show(self) -> None:
        fastest = min(each.seconds for each in self.entrants)
        self.bar.n = min(self.elapsed, self.bar.total)
        speedup = self.entrants[0].seconds / fastest
        self.bar.set_postfix_str(f"{len(self.entrants)} trials, {speedup:.2f}x the original")


def _outcome(future: Future[Any]) -> Any:
    """Raises `TrialFailed` for whatever has gone wrong with the job, or with the executor's worker."""
    try:
        return future.result()
    except TimeoutError:
        raise TrialFailed(_TOO_LONG) from None
    except PolyscopError as error:
        raise TrialFailed(str(error).partition("\n")[0]) from None
    except Exception as error:
        raise TrialFailed(f"compiling it failed: {type(error).__name__}: {error}") from None


def _image_or_error(future: Future[Image]) -> Image | str:
    try:
        image: Image = _outcome(future)
    except TrialFailed as failure:
        return str(failure)
    return image


def _beats(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Whether `ours` are clearly the shorter times: in the median, and in three rounds out of four."""
    wins = sum(one < other for one, other in zip(ours, theirs, strict=True))
    return (
        bool(ours)
        and statistics.median(ours) * _MARGIN < statistics.median(theirs)
        and 4 * wins >= 3 * len(ours)
    )
