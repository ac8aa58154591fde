"""The arguments of `@jit`: its own, and Numba's with the nearest safe meaning."""

import os
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from polyscop.frontend.python.core.numba_types import read_signatures
from polyscop.frontend.python.core.source import Dialect
from polyscop.support.diagnostics import ArgumentError, expect

# Every kernel runs without objects and without the GIL, checks its indices and inlines its calls. The rest
# of these steer parts of Numba that have no counterpart, and change no result.
_WITHOUT_EFFECT = (
    *("nopython", "nogil", "boundscheck", "inline", "forceinline", "debug", "looplift", "no_rewrites"),
    *("no_cpython_wrapper", "no_cfunc_wrapper", "_nrt", "_dbg_extend_lifetimes", "_dbg_optnone"),
)
_NOT_HONOURED = {
    "locals": "variables have the types that the interpreter gives them",
    "forceobj": "a kernel cannot work on arbitrary objects",
    "pipeline_class": "kernels do not go through Numba's compiler",
}


@dataclass(frozen=True, slots=True)
class Settings:
    threads: int
    is_cached: bool
    dialect: Dialect


def read_settings(
    signature: Any = None,
    *,
    threads: int | None = None,
    reassociate: bool = False,
    cache: bool = True,
    parallel: Any = False,
    fastmath: bool | Collection[str] = False,
    error_model: str = "python",
    **others: Any,
) -> Settings:
    """Check the decorator's arguments, and warn its user about those that cannot be honoured."""
    for name, value in others.items():
        if name not in _WITHOUT_EFFECT and name not in _NOT_HONOURED:
            known = "threads, reassociate, cache, parallel, fastmath and error_model"
            raise ArgumentError(f"jit has no option {name!r}\n  hint: those with an effect are {known}")
        if name in _NOT_HONOURED and value:
            warnings.warn(f"jit ignores {name}=: {_NOT_HONOURED[name]}", stacklevel=3)
    if error_model not in ("python", "numpy"):
        raise ArgumentError(f'error_model must be "python" or "numpy", not {error_model!r}')
    expect(fastmath, int | set | frozenset | dict | None, "fastmath", "True, False or a set of LLVM's flags")
    if threads is None:
        threads = _all_threads() if parallel else 1
    dialect = Dialect(
        declarations=() if signature is None else read_signatures(signature),
        divides_as_numpy=error_model == "numpy",
        reassociates=bool(reassociate) or _has_flag(fastmath, "reassoc"),
        prefers_libm=_has_flag(fastmath, "afn"),
    )
    return Settings(threads, bool(cache), dialect)


def _has_flag(fastmath: Any, flag: str) -> bool:
    if isinstance(fastmath, dict):
        fastmath = {name for name, is_set in fastmath.items() if is_set}
    return bool(fastmath & {flag, "fast"} if isinstance(fastmath, set | frozenset) else fastmath)


def _all_threads() -> int:
    """As many as Numba would use: NUMBA_NUM_THREADS, or else one for each core that this process may use."""
    asked = os.environ.get("NUMBA_NUM_THREADS", "")
    if asked.isdecimal():
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
