"""One HTML page about a program, which needs no other file, no script and no network."""

from polyscop.report.page import render

__all__ = ["render"]
