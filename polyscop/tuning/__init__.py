"""Choose schedules by measuring them on the user's arguments.

`session` drives the rest. `proposals` says what to try next, with `sizes` to vary a script. `compiling` makes
machine code on an executor, and `measuring` runs it on `copies` of the arguments. `results` has the outcome.
`validating` uses the same means to compare optimized code with the code as written.
"""

from polyscop.tuning.results import Trial, Tuning
from polyscop.tuning.session import tune
from polyscop.tuning.validating import validate

__all__ = ["Trial", "Tuning", "tune", "validate"]
