"""Static control parts: their detection, their frozen model and their dependences."""

from polyscop.scop.detection import Detection, find_scops
from polyscop.scop.facade import Scop

__all__ = ["Detection", "Scop", "find_scops"]
