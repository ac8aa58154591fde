"""The stages, and the order in which they run.

source -> LLVM IR -> canonicalize -> fold-phis, gvn                  before
       -> detect -> model -> dependences -> schedule -> generate     polyhedral
       -> vectorize-exits, nary-reassociate, gvn                     after
       -> LLVM O3 -> object file or JIT
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from polyscop.diagnostics import PolyscopError, Remark
from polyscop.ir import Function, Module
from polyscop.native import Target
from polyscop.passes import fold_phis, gvn, nary_reassociate, vectorize_exits


@dataclass(frozen=True)
class Options:
    cpu: str | None = None  # None is the CPU that this runs on.
    threads: int = 1
    reassociate: bool = False  # Whether floating-point reductions may be reordered.

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int) or self.threads < 1:
            raise PolyscopError(f"the number of threads must be a whole number from 1, not {self.threads!r}")

    @cached_property
    def target(self) -> Target:
        return Target.host() if self.cpu is None or self.cpu == "native" else Target.named(self.cpu)


Pass = Callable[[Function, Options], list[Remark]]

PASSES: dict[str, Pass] = {
    "fold-phis": lambda function, _: fold_phis(function),
    "gvn": lambda function, _: gvn(function),
    "nary-reassociate": lambda function, _: nary_reassociate(function),
    "vectorize-exits": lambda function, options: vectorize_exits(function, options.target),
}

BEFORE: list[Pass] = [
    lambda function, _: fold_phis(function, before_model=True),
    lambda function, _: gvn(function, before_model=True),
]
AFTER: list[Pass] = [
    lambda function, options: vectorize_exits(function, options.target, split=True),
    lambda function, _: nary_reassociate(function, keep_flags=True),
    lambda function, _: gvn(function, new_recurrences=False),
]
DEFAULT: list[Pass] = [*BEFORE, *AFTER]


def passes_named(names: Iterable[str]) -> list[Pass]:
    try:
        return [PASSES[name] for name in names]
    except KeyError as error:
        raise PolyscopError(f"there is no pass {error}; the passes are {', '.join(PASSES)}") from None


def run(module: Module, passes: Sequence[Pass], options: Options) -> list[Remark]:
    """Edit every function of `module`, and return what the passes have to say."""
    return [remark for function in module.functions for each in passes for remark in each(function, options)]
