"""Read C or C++ again when code is wanted for another CPU than the one that it was loaded for.

The CPU decides macros such as `__AVX2__`, which intrinsics exist, and how wide vectors are passed. Most
sources depend on none of that, and then the IR that was loaded serves for every CPU.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass

from polyscop.frontend.loading import ir_of
from polyscop.frontend.preparing import Preparation
from polyscop.frontend.translation import Translation
from polyscop.native import Target
from polyscop.native.compiler import normalized
from polyscop.native.retargeting import retarget
from polyscop.support.diagnostics import InputError


@dataclass(frozen=True, slots=True)
class Reading:
    """How a program's IR was made from its source, and what came of that."""

    name: str
    translation: Translation
    preparation: Preparation
    target: Target
    text: str

    def again(self, target: Target) -> "Reading | None":
        """The reading for `target`, or None if this one serves."""
        if target == self.target:
            return None
        try:
            text = self._read(target)
        except InputError:
            if self._source_is_unchanged():
                raise
            return None
        ours, theirs = (normalized(retarget(version, target)) for version in (self.text, text))
        if ours == theirs or not self._source_is_unchanged():
            return None
        return Reading(self.name, self.translation, self.preparation, target, text)

    def _read(self, target: Target) -> str:
        return self.preparation.applied_to(ir_of(self.translation, target), self.name)

    def _source_is_unchanged(self) -> bool:
        """Warns if it is not: a program stands for its source as that was loaded."""
        with suppress(InputError):
            if self._read(self.target) == self.text:
                return True
        warnings.warn(
            f"{self.translation.file or 'a header'} has changed since it was loaded, so the program stays "
            f"preprocessed for {self.target.cpu}; pass cpu= when loading it",
            stacklevel=2,
        )
        return False
