"""Have isl scan a schedule tree, and read its AST into a loop tree."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import islpy as isl

from polyscop.analysis.scev import Extremum, Polynomial, extremum
from polyscop.loops.affine import ZERO, Variable, conjuncts, floor_divide, magnitude, solve
from polyscop.loops.conversion import Names, from_condition, from_expression
from polyscop.loops.ir import ForLoop, Hints, Nodes, Packed, Run, Tile, guarded, looped
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.strips import LoopNote, Note, TileNote
from polyscop.polyhedra.helpers import context_for, operands_of

_Kind = isl.ast_node_type
_HEADROOM = 1 << 17  # How far later rewrites may step a counter past its bounds.


@dataclass(frozen=True, slots=True)
class _Bindings:
    """What isl's iterators stand for at one place in its AST, and what marks above it have said of them."""

    names: Names
    hints: Mapping[str, Hints] = field(default_factory=dict)  # By iterator.
    points: Mapping[str, Variable] = field(default_factory=dict)
    least: Mapping[str, int] = field(default_factory=dict)  # Magnitudes, by iterator.
    reaches: list[tuple[str, int]] = field(default_factory=list)  # Those given out, in all scopes of a scan.

    def counter(self, name: str, lower: Polynomial, upper: Polynomial) -> Variable:
        reach = max(magnitude(lower, upper), self.least.get(name, 0))
        self.reaches.append((name, reach))
        return Variable(name, reach + _HEADROOM)


@dataclass(frozen=True, slots=True)
class Scanner:
    """Turns a schedule tree into loop IR, by way of isl's AST."""

    notes: Sequence[Note]
    instance: Callable[[str, Sequence[Polynomial]], Run]  # From a statement's name and iteration.
    prefix: str = "c."  # Of the iterators, which no name in the model can have.
    strips_around: int = 0

    def scan(self, tree: isl.Schedule, context: isl.Set, names: Names) -> Nodes:
        iterators = isl.IdList.alloc(isl.DEFAULT_CONTEXT, 0)
        for depth in range(_depth(tree.get_root())):
            iterators = iterators.add(isl.Id(f"{self.prefix}{depth}"))
        build = isl.AstBuild.from_context(context_for(tree, context)).set_iterators(iterators)
        ast, least = build.node_from_schedule(tree), dict[str, int]()
        while True:  # Loops at one depth have equal variables, so each must have room for all their values.
            scope = _Bindings(names, least=least)
            nodes = self._read(ast, scope)
            least = dict(sorted(scope.reaches))
            if all(least[name] - reach <= _HEADROOM // 16 for name, reach in scope.reaches):
                return nodes

    def _read(self, node: isl.AstNode, scope: _Bindings) -> Nodes:
        kind = node.get_type()
        if kind == _Kind.block:
            children = node.block_get_children()
            parts = (self._read(children.get_at(k), scope) for k in range(children.n_ast_node()))
            return tuple(child for part in parts for child in part)
        if kind == _Kind.if_:
            otherwise = self._read(node.if_get_else_node(), scope) if node.if_has_else_node() else ()
            test = from_condition(node.if_get_cond(), scope.names)
            return guarded([test], self._read(node.if_get_then_node(), scope), otherwise)
        if kind == _Kind.for_:
            return self._loop(node, scope)
        if kind == _Kind.mark:
            return self._mark(node.mark_get_node(), self.notes[int(node.mark_get_id().get_name())], scope)
        name, *iteration = operands_of(node.user_get_expr())
        values = [from_expression(value, scope.names) for value in iteration]
        return (self.instance(name.get_id().get_name(), values),)

    def _mark(self, node: isl.AstNode, note: Note, scope: _Bindings) -> Nodes:
        if isinstance(note, LoopNote):
            hints = {**scope.hints, f"{self.prefix}{note.depth}": note.hints}
            return self._read(node, replace(scope, hints=hints))
        if isinstance(note, TileNote):
            points = {f"{self.prefix}{k}": point.variable for k, point in enumerate(note.points, note.depth)}
            return (Tile(note.points, self._read(node, replace(scope, points=points))),)
        return (Packed(note, self._read(node, scope)),)

    def _loop(self, node: isl.AstNode, scope: _Bindings) -> Nodes:
        name = node.for_get_iterator().get_id().get_name()
        lower = from_expression(node.for_get_init(), scope.names)
        if node.for_is_degenerate():
            return self._read(node.for_get_body(), replace(scope, names={**scope.names, name: lower}))
        unbounded = Variable(name, 1 << 1024)
        test = from_condition(node.for_get_cond(), {**scope.names, name: Polynomial.of(unbounded)})
        bounds = solve(conjuncts([test]), unbounded)[1]
        if not bounds:
            raise CannotGenerate("one of them may never end")
        upper = extremum("min", bounds)
        step = node.for_get_inc().get_val().to_python()
        around = sum(hints.strips for other, hints in scope.hints.items() if other != name)
        hints = replace(scope.hints.get(name, Hints()), strips_around=self.strips_around + around)
        stride = scope.names[hints.tiles.parameter] * hints.tiles.scale if hints.tiles else None
        if stride:  # isl's first tile has only the first iteration.
            parts = lower.atom.operands if isinstance(lower.atom, Extremum) else ()
            lower = (
                lower.atom.with_operands([p + stride - 1 for p in parts])
                if lower.atom and parts
                else lower + stride - 1
            )
            variable = scope.counter(name, lower, extremum("max", [upper, lower]) + stride)
            value = Polynomial.of(variable)
        elif step == 1:
            variable = scope.points.get(name) or scope.counter(name, lower, upper)
            value = Polynomial.of(variable)
        else:  # All loops of the tree count in ones.
            start, lower = (
                (ZERO, floor_divide(lower, step)) if lower.common_factor % step == 0 else (lower, ZERO)
            )
            upper = floor_divide(upper - start, step)
            variable = scope.counter(name, lower, upper)
            value = start + Polynomial.of(variable) * step
            hints = hints if hints.independent else replace(hints, lanes=1)
        body = self._read(node.for_get_body(), replace(scope, names={**scope.names, name: value}))
        return looped(ForLoop(variable, lower, upper, 1, (), hints, stride=stride), body)


def _depth(node: isl.ScheduleNode) -> int:
    """The greatest number of band members on a path down from `node`."""
    own = node.band_n_member() if node.get_type() == isl.schedule_node_type.band else 0
    return own + max((_depth(node.child(position)) for position in range(node.n_children())), default=0)
