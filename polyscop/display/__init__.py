"""How objects show themselves in Jupyter and at the prompt.

The layers below know nothing of this. Importing it gives their classes IPython's display methods.
"""

from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from polyscop.display import model, programs
from polyscop.display.markup import note, placed, plural, styled
from polyscop.display.typesetting import latex
from polyscop.explain import Explanation, LoopReport
from polyscop.polyhedra.writing import relation_text
from polyscop.program import Program
from polyscop.schedule import Schedule
from polyscop.scop import Scop
from polyscop.scop.dependences.edges import Dependence
from polyscop.scop.dependences.queries import Dependences, LoopDependences
from polyscop.scop.model import Array, MemoryAccess, ModelledLoop, Parameter, Statement
from polyscop.scop.printing.blackboard import access_text, statement_text
from polyscop.support.diagnostics import BudgetExceeded
from polyscop.support.entry import entry_point

__all__ = ["latex"]

_VIEWS: dict[type, Callable[[Any], Markup]] = {
    Program: programs.program_view,
    Explanation: programs.explanation_view,
    LoopReport: programs.loop_view,
    Scop: model.scop_view,
    Statement: model.statement_view,
    MemoryAccess: model.access_view,
    Dependences: model.dependences_view,
    Dependence: model.dependence_view,
    Schedule: model.schedule_view,
}
_FORMULAS: dict[type, Callable[[Any], object]] = {
    Statement: lambda statement: relation_text(statement.domain),
    MemoryAccess: lambda access: relation_text(access.relation),
    Dependence: lambda dependence: dependence.relation_text,
    Dependences: lambda dependences: dependences.all,
}
_SUMMARIES: dict[type, Callable[[Any], object]] = {
    Explanation: lambda explanation: f"of {programs.summary(explanation.loops).lower()}",
    LoopReport: lambda loop: f"{placed(loop.name, loop.location)}: {loop.status}",
    Scop: lambda scop: f"in {model.scop_name(scop)}: {plural(len(scop.statements), 'statement')}",
    Statement: lambda statement: placed(statement.name, statement.location),
    MemoryAccess: lambda access: f"{model.kind_name(access)} {access.origin.name} {access.relation}",
    Array: lambda array: array.name,
    Parameter: lambda parameter: parameter.name,
    ModelledLoop: lambda loop: placed(loop.name, loop.location),
    Dependences: lambda dependences: f"in {model.scop_name(dependences.scop)}",
    LoopDependences: lambda loop: f"{placed(loop.name, loop.location)}: {loop.verdict}",
    Dependence: lambda dependence: dependence.headline,
}


def _in_full(self: Statement | MemoryAccess) -> str:
    return statement_text(self) if isinstance(self, Statement) else access_text(self)


def _registered(table: dict[type, Any], subject: object) -> Any:
    return next(entry for kind, entry in table.items() if isinstance(subject, kind))


@entry_point
def _html(self: object) -> str:
    try:
        return str(styled(_registered(_VIEWS, self)(self)))
    except BudgetExceeded as error:
        return str(styled(repr(self), note(error)))


def _latex(self: object) -> str:
    return f"${latex(_registered(_FORMULAS, self)(self))}$"


def _summary(self: object) -> str:
    return f"<{type(self).__name__} {_registered(_SUMMARIES, self)(self)}>"


for _name, _method, _kinds in (
    ("_repr_html_", _html, list(_VIEWS)),
    ("_repr_latex_", _latex, list(_FORMULAS)),
    ("__repr__", _summary, list(_SUMMARIES)),
    ("__str__", _in_full, [Statement, MemoryAccess]),
):
    for _kind in _kinds:
        setattr(_kind, _name, _method)
