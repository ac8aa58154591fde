"""Static control parts: their detection, their frozen model and their dependences."""

from polyscop.scop.detection import Detection, find_scops

__all__ = ["Detection", "find_scops"]
