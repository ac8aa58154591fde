"""Analyse each file in a process of its own, so that a crash or a hang costs only that file.

An executor merely decides where those processes start, so any will do: threads, a pool, a Dask client's.
"""

import os
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from numbers import Real
from pathlib import Path
from uuid import uuid4

from tqdm import tqdm

from polyscop.frontend import Defines, Flags, Includes
from polyscop.frontend.translation import compiler_options
from polyscop.support.diagnostics import ArgumentError, PolyscopError, expect
from polyscop.support.output import FilePath
from polyscop.support.processes import Child, ChildFailed
from polyscop.survey import worker
from polyscop.survey.records import Record, Survey
from polyscop.survey.units import Unit, find_units

_LONGEST_TIMEOUT = 1_000_000
_abandoned: set[str] = set()  # The names of the surveys that were interrupted.


def survey(
    paths: FilePath | Iterable[FilePath],
    *,
    executor: Executor | None = None,
    includes: Includes = (),
    defines: Defines | None = None,
    flags: Flags = (),
    timeout: float = 120,
    progress: bool = False,
) -> Survey:
    """Survey source or IR files, folders of them, and compile_commands.json files.

    In a compilation database, `includes`, `defines` and `flags` are added to each entry's own flags.
    `timeout` is in seconds for each file. By default, as many files run at once as there are CPUs.
    """
    expect(paths, Iterable | os.PathLike, "paths", "a path or a list of them")
    expect(timeout, Real, "the timeout", "a number")
    if executor is not None and not hasattr(executor, "submit"):
        raise ArgumentError(f"executor must be like those of concurrent.futures, not {executor!r}")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise PolyscopError(
            f"the timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds, not {timeout}"
        )
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    for path in listed:
        expect(path, str | os.PathLike, "each of paths", "a path")
    units = find_units(map(Path, listed), compiler_options(includes, defines, flags))
    pool, name = executor or ThreadPoolExecutor(os.cpu_count()), uuid4().hex
    futures = {pool.submit(_analyse_apart, unit, timeout, name): unit for unit in units}
    try:
        for _ in tqdm(as_completed(futures), total=len(units), unit="file", disable=not progress):
            pass
    except BaseException:  # After Ctrl-C, stop what runs here and start no more.
        _abandoned.add(name)
        for future in futures:
            future.cancel()
        raise
    finally:
        if executor is None:
            pool.shutdown(wait=False)
    return Survey(_each_loop_once(_result(*task) for task in futures.items()), len(units))


def _analyse_apart(unit: Unit, timeout: float, survey_name: str) -> list[Record]:
    """The process leaves nothing behind: its compiler and its temporary files go with it."""
    deadline = time.monotonic() + timeout

    def gives_up() -> bool:
        return survey_name in _abandoned or time.monotonic() >= deadline

    with (
        tempfile.TemporaryDirectory(prefix="polyscop-", ignore_cleanup_errors=True) as folder,
        Child([worker.__name__], {"TMPDIR": folder}) as child,
    ):
        try:
            return child.call(worker.analyse, unit, gives_up=gives_up)
        except TimeoutError:
            problem = f"timed out after {timeout:g} s"
        except ChildFailed as crash:
            problem = f"the analysis crashed: {crash}"
        except Exception as error:
            problem = f"the analysis crashed: {type(error).__name__}: {error}"
    return [Record(unit.path, error=f"{unit.path}: {problem}")]


def _result(future: Future[list[Record]], unit: Unit) -> list[Record]:
    error = future.exception()
    return (
        [Record(unit.path, error=f"{unit.path}: its worker failed: {error!r}")] if error else future.result()
    )


def _each_loop_once(results: Iterable[list[Record]]) -> tuple[Record, ...]:
    """Inlining and shared headers give copies of a source loop. Keep the least deeply nested."""
    loops: dict[object, Record] = {}
    for record in (record for records in results for record in records):
        key = (record.file, record.line, record.column) if record.line else object()
        if key not in loops or record.depth < loops[key].depth:
            loops[key] = record
    return tuple(loops.values())
