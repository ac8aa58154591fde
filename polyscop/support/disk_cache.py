"""Keep compiled code between runs, in the user's cache folder.

    code = remembered(("object", text, options), lambda: compile_object(text, options))

The cache only ever saves time. Whatever goes wrong with it, from a read-only folder to a damaged file,
the result is computed again. `diskcache` keeps the entries in one SQLite file, whose transactions take
care of concurrent and interrupted writes, and drops the least recently used ones.
"""

import hashlib
import os
import pickle
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import diskcache
import platformdirs

from polyscop.support.effort import budget_factor

Result = TypeVar("Result")

MAX_BYTES = 512 << 20
_DISTRIBUTIONS = ("polyscop", "islpy", "llvmlite", "numpy")
_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SECONDS_TO_WAIT = 2  # For another process's write.


def remembered(key: object, compute: Callable[[], Result]) -> Result:
    """The result of `compute()`, from the cache if an earlier run has left it there under `key`.

    `repr(key)` must show all that decides the result, but for the versions of polyscop and its
    dependencies and the work budget, which are added here. The result must pickle; None is not kept.
    """
    result = load(key)
    if result is None:
        store(key, result := compute())
    return result


def load(key: object) -> Any:
    """What was stored under `key`, or None."""
    with suppress(Exception), _opened() as entries:
        name = _name(key)
        entry = entries.get(name, b"")
        checksum, data = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum == _checksum(name, data):
            return pickle.loads(data)
    return None


def store(key: object, value: object) -> None:
    """Keep `value` under `key`, if the cache can be written."""
    name, data = _name(key), pickle.dumps(value)
    with suppress(Exception), _opened() as entries:
        entries.set(name, _checksum(name, data) + data)


def folder() -> Path | None:
    """Where the entries are, or None if the user has turned the cache off."""
    if os.environ.get("POLYSCOP_NO_CACHE"):
        return None
    return Path(os.environ.get("POLYSCOP_CACHE_DIR") or platformdirs.user_cache_dir("polyscop")) / "code"


@contextmanager
def _opened() -> Iterator[diskcache.Cache]:
    """The entries. If they prove to be damaged they are deleted, so that the next use starts afresh."""
    path = _private_folder()
    try:
        with diskcache.Cache(
            path,
            timeout=_SECONDS_TO_WAIT,
            size_limit=MAX_BYTES,
            eviction_policy="least-recently-used",
            disk_min_file_size=MAX_BYTES,  # Files beside the database would outlive an interrupted write.
            sqlite_mmap_size=0,  # Reading a mapped file that has been cut short kills the process.
        ) as entries:
            yield entries
    except diskcache.Timeout:
        raise
    except Exception as error:
        if getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY:
            for file in path.glob(f"{diskcache.core.DBNAME}*"):
                file.unlink()
        raise


def _private_folder() -> Path:
    """The folder, provided that nobody else can get into it: what is found there will be run."""
    if (path := folder()) is None:
        raise PermissionError("the cache is turned off")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.mkdir(0o700, exist_ok=True)
    status = path.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{path} is not private")
    return path


def _name(key: object) -> str:
    return hashlib.sha256(
        repr((_versions(), budget_factor(), key)).encode(errors="backslashreplace")
    ).hexdigest()


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


@cache
def _versions() -> str:
    """A digest of the installed versions, and of polyscop's files, which in a checkout change more often."""
    versions = [each.version for name in _DISTRIBUTIONS for each in metadata.distributions(name=name)]
    files = (os.path.join(at, name) for at, _, names in os.walk(_PACKAGE) for name in names)
    statuses = (os.stat(file) for file in sorted(files) if file.endswith((".py", ".ll")))
    stamps = [(status.st_size, status.st_mtime_ns) for status in statuses]
    return hashlib.sha256(repr((sys.version, versions, stamps)).encode()).hexdigest()
