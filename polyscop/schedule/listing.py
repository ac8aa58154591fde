"""A schedule as the loop nest that it stands for, in the style of C or Python and in the user's names.

The C style lacks declarations, conversions and run-time tests, so its first line stops any compiler.
"""

from dataclasses import replace

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import operands_of
from polyscop.schedule.marks import Tiles, mark_name
from polyscop.schedule.nest import For, Nest, Path, map_loops, paths, to_tree
from polyscop.schedule.tile_origins import positive_sizes, with_tile_origins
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
        tiles = [mark for path in self.paths if (mark := _tiles_of(path[-1]))]
        self.plain = replace(
            self.plain, names={**self.plain.names, **{t.parameter: (Text(t.size), 1) for t in tiles}}
        )
        context = isl.Set.from_basic_set(scop.assumed_context.simple_hull()).intersect(positive_sizes(tiles))
        build = isl.AstBuild.from_context(context).set_iterators(iterators)
        build, self.callback = build.set_at_each_domain(self._remember)  # isl does not keep it alive.
        tree = to_tree(nest, lambda loop: [numbers[loop]])
        tree = with_tile_origins(
            tree, lambda mark: _tiles_of(self.paths[int(mark.mark_get_id().get_name())][-1])
        )
        self.lines = self._node(build.node_from_schedule(tree), ())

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
        statement = self.statements[times.get_tuple_name(isl.dim_type.in_)]
        instance = isl.PwMultiAff.from_map(times.reverse())
        if origins := times.dim(isl.dim_type.in_) - len(statement.loops):
            instance = instance.drop_dims(isl.dim_type.out, len(statement.loops), origins)
            instance = instance.set_tuple_id(isl.dim_type.out, statement.domain.get_tuple_id())

        def spell(function: isl.PwAff) -> Text:
            return notation.expression(build.expr_from_pw_aff(function.pullback_pw_multi_aff(instance)))

        return StatementText(self.scop, statement, notation, spell).lines()


def _loop(node: isl.AstNode, loop: For, notation: Notation, body: list[str]) -> list[str]:
    variable, sign = notation.names[node.for_get_iterator().get_id().get_name()]
    start = notation.expression(node.for_get_init(), sign)
    if not body or node.for_is_degenerate():
        return body and [notation.line(f"{'' if notation.python else 'long '}{variable} = {start}"), *body]
    test, step = node.for_get_cond(), sign * node.for_get_inc().get_val().to_python()
    end = notation.expression(operands_of(test)[1], sign, sign if test.op_get_type() == Op.le else 0)
    amount = str(abs(step))
    if tiles := _tiles_of(loop):  # isl's first tile has only the first iteration.
        amount = tiles.size if tiles.scale == 1 else f"{tiles.scale} * {tiles.size}"
        size = isl.AstExpr.from_id(isl.Id(tiles.parameter))
        first = node.for_get_init().add(isl.AstExpr.from_val(isl.Val(tiles.scale)).mul(size))
        start = notation.expression(first, sign, -sign)
    if notation.python:
        stride = "-" * (sign < 0) + amount
        header = f"for {variable} in range({start}, {end}{'' if stride == '1' else f', {stride}'})"
    else:
        if sign < 0:
            end = notation.expression(operands_of(test)[1], sign, 0 if test.op_get_type() == Op.le else 1)
        advance = ("++" if sign > 0 else "--") if amount == "1" else f" {'+' if sign > 0 else '-'}= {amount}"
        condition = f"{variable} {'<' if sign > 0 else '>='} {end}"
        header = f"for (long {variable} = {start}; {condition}; {variable}{advance})"
    lines = notation.block(header, body)
    if marks := [mark for mark in loop.directives if mark is not tiles]:
        lines[0] += "  " + notation.comment(", ".join(map(mark_name, marks)))
    return lines


def _tiles_of(loop: For) -> Tiles | None:
    return next((mark for mark in loop.directives if isinstance(mark, Tiles)), None)
