"""Check a model against what its code really does.

An instrumented copy of the original function runs on the given arguments and records each block and
each address. The model's instances, order, accesses and dependences are then compared with that trace:
what the model says may happen must cover it, and what it says must happen must equal it.
"""

from polyscop.verify.validation.comparison import ModelMismatch, Validation, validate

__all__ = ["ModelMismatch", "Validation", "validate"]
