"""What an access does, and what in the code it stands for."""

from enum import Enum, auto


class AccessKind(Enum):
    READ = auto()
    MUST_WRITE = auto()  # Overwrites every element named, so it hides earlier writes.
    MAY_WRITE = auto()  # Might leave an element alone, so earlier writes stay visible.


class Origin(Enum):
    EXPLICIT = auto()  # A load, a store or a memory intrinsic.
    SCALAR = auto()  # An SSA value that is used in another statement or after the SCoP.
    PHI = auto()  # Read where the PHI stands, written at the end of each incoming statement.
    EXIT_PHI = auto()  # A PHI in the exit block: only written, and reloaded afterwards.
