"""A schedule as the loop nest that it stands for, in the style of C or Python and in the user's names.

The C style lacks declarations, conversions and run-time tests, so its first line stops any compiler.
"""

from dataclasses import replace

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import operands_of
from polyscop.schedule.marks import mark_name
from polyscop.schedule.nest import For, Nest, Path, map_loops, paths, to_tree
from polyscop.scop import Scop
from polyscop.scop.printing.notation import Notation, Op, Text
from polyscop.scop.printing.statement_text import StatementText, array_names, fresh_name, parameter_names

LISTING_OPERATIONS = 20_000_000
NOT_C = "#error pseudocode, for reading: polyscop.c_function(schedule) gives C that builds"
_ITERATOR = "__loop"


def listing(scop: Scop, nest: Nest, python: bool) -> str:
    with budget(LISTING_OPERATIONS, "printing a schedule"):
        over_variables = map_loops(nest, lambda loop: loop.retimed(loop.time))
        return "\n".join([*([] if python else [NOT_C]), *_Listing(scop, over_variables, python).lines])


class _Listing:
    """isl lays out the loops. A mark above each band tells which of ours an iterator belongs to."""

    def __init__(self, scop: Scop, nest: Nest, python: bool) -> None:
        self.scop, self.paths = scop, paths(nest)
        self.plain = Notation(python, parameter_names(scop))
        self.statements = {statement.name: statement for statement in scop.statements}
        self.builds: list[isl.AstBuild] = []
        numbers = {path[-1]: str(number) for number, path in enumerate(self.paths)}
        iterators = isl.IdList.alloc(isl.DEFAULT_CONTEXT, 0)
        for depth in range(max(map(len, self.paths), default=0)):
            iterators = iterators.add(isl.Id(f"{_ITERATOR}{depth}"))
        build = isl.AstBuild.from_context(scop.assumed_context.simple_hull()).set_iterators(iterators)
        build, self.callback = build.set_at_each_domain(self._remember)  # isl does not keep it alive.
        self.lines = self._node(build.node_from_schedule(to_tree(nest, lambda loop: [numbers[loop]])), ())

    def _remember(self, node: isl.AstNode, build: isl.AstBuild) -> isl.AstNode:
        self.builds.append(build.copy())
        return node.set_annotation(isl.Id(str(len(self.builds) - 1)))

    def _notation(self, path: Path) -> Notation:
        names = dict(self.plain.names)
        taken = {*array_names(self.scop).values(), *(text.code for text, _ in names.values())}
        for depth, loop in enumerate(path):
            name = fresh_name(loop.name, taken)
            taken.add(name)
            names[f"{_ITERATOR}{depth}"] = Text(name), 1 if loop.step > 0 else -1
        return replace(self.plain, names=names)

    def _node(self, node: isl.AstNode, path: Path) -> list[str]:
        kind = node.get_type()
        if kind == isl.ast_node_type.mark:
            return self._node(node.mark_get_node(), self.paths[int(node.mark_get_id().get_name())])
        if kind == isl.ast_node_type.block:
            children = node.block_get_children()
            return [
                line for k in range(children.n_ast_node()) for line in self._node(children.get_at(k), path)
            ]
        notation = self._notation(path)
        if kind == isl.ast_node_type.if_:
            otherwise = self._node(node.if_get_else_node(), path) if node.if_has_else_node() else []
            condition = notation.expression(node.if_get_cond())
            return notation.conditional(condition, self._node(node.if_get_then_node(), path), otherwise)
        if kind == isl.ast_node_type.for_:
            return _loop(node, path[-1], notation, self._node(node.for_get_body(), path))
        return self._statement(node, notation)

    def _statement(self, node: isl.AstNode, notation: Notation) -> list[str]:
        build = self.builds[int(node.get_annotation().get_name())]
        times = isl.Map.from_union_map(build.get_schedule())
        instance = isl.PwMultiAff.from_map(times.reverse())

        def spell(function: isl.PwAff) -> Text:
            return notation.expression(build.expr_from_pw_aff(function.pullback_pw_multi_aff(instance)))

        statement = self.statements[times.get_tuple_name(isl.dim_type.in_)]
        return StatementText(self.scop, statement, notation, spell).lines()


def _loop(node: isl.AstNode, loop: For, notation: Notation, body: list[str]) -> list[str]:
    variable, sign = notation.names[node.for_get_iterator().get_id().get_name()]
    start = notation.expression(node.for_get_init(), sign)
    if not body or node.for_is_degenerate():
        return body and [notation.line(f"{'' if notation.python else 'long '}{variable} = {start}"), *body]
    test, step = node.for_get_cond(), sign * node.for_get_inc().get_val().to_python()
    end = notation.expression(operands_of(test)[1], sign, sign if test.op_get_type() == Op.le else 0)
    if notation.python:
        header = f"for {variable} in range({start}, {end}{'' if step == 1 else f', {step}'})"
    else:
        if sign < 0:
            end = notation.expression(operands_of(test)[1], sign, 0 if test.op_get_type() == Op.le else 1)
        advance = {1: "++", -1: "--"}.get(step, f" {'+' if sign > 0 else '-'}= {abs(step)}")
        condition = f"{variable} {'<' if sign > 0 else '>='} {end}"
        header = f"for (long {variable} = {start}; {condition}; {variable}{advance})"
    lines = notation.block(header, body)
    if loop.directives:
        lines[0] += "  " + notation.comment(", ".join(map(mark_name, loop.directives)))
    return lines
