"""Analyse each file in a process of its own, so that a crash or a hang costs only that file.

An executor merely decides where those processes start, so any will do: threads, a pool, a Dask client's.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from polyscop.diagnostics import PolyscopError
from polyscop.frontend import Defines, Includes
from polyscop.survey.records import Record, Survey
from polyscop.survey.units import Unit, find_units

FilePath = str | os.PathLike[str]

_LONGEST_TIMEOUT = 1_000_000  # `subprocess` cannot wait much longer.


def survey(
    paths: FilePath | Iterable[FilePath],
    *,
    executor: Executor | None = None,
    includes: Includes = (),
    defines: Defines | None = None,
    timeout: float = 120,
    progress: bool = False,
) -> Survey:
    """Survey source or IR files, folders of them, and compile_commands.json files.

    `timeout` is in seconds for each file. By default, as many files run at once as there are CPUs.
    """
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise PolyscopError(
            f"the timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds, not {timeout}"
        )
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    macros = {name: None if value is None else str(value) for name, value in (defines or {}).items()}
    units = find_units(map(Path, listed), includes, macros)
    pool = executor or ThreadPoolExecutor(os.cpu_count())
    futures = {pool.submit(_analyse_apart, unit, timeout): unit for unit in units}
    try:
        for _ in tqdm(as_completed(futures), total=len(units), unit="file", disable=not progress):
            pass
    finally:
        for future in futures:  # After Ctrl-C, start no more.
            future.cancel()
        if executor is None:
            pool.shutdown(wait=False)
    return Survey(_each_loop_once(_result(*task) for task in futures.items()), len(units))


def _analyse_apart(unit: Unit, timeout: float) -> list[Record]:
    command = [sys.executable, "-P", "-m", "polyscop.survey.worker"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    request = json.dumps(asdict(unit)).encode()
    try:
        run = subprocess.run(command, input=request, capture_output=True, timeout=timeout, env=environment)
    except subprocess.TimeoutExpired:
        return [Record(unit.path, error=f"{unit.path}: timed out after {timeout:g} s")]
    if run.returncode:
        cause = run.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {run.returncode}"
        return [Record(unit.path, error=f"{unit.path}: the analysis crashed: {cause}")]
    return [Record(**record) for record in json.loads(run.stdout)]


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
