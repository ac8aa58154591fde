"""Analyse a whole code base into one record for each loop."""

from polyscop.survey.records import Record, Survey
from polyscop.survey.running import survey

__all__ = ["Record", "Survey", "survey"]
