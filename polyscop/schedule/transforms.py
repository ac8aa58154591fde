"""Loop transformations, as rewrites of a tree of named loops. None of them checks anything.

Interchange and tiling need a perfect nest. There are two ways to make one, and both are offered:

    for j:              distribution        for j: before       embedding       for j:
        before          ============>       for j:              =========>          for k in 0 .. n:
        for k: body                             for k: body                             if k == 0: before
        after                               for j: after                                if k < n: body
                                                                                        if k == n: after
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise

import islpy as isl

from polyscop.polyhedra.helpers import integer, maps_in, sets_in
from polyscop.schedule.isl_text import read_over_parameters, variable_names
from polyscop.schedule.marks import Directive, Jam, Pack, Tiles, Vectorize
from polyscop.schedule.nest import For, Leaf, Nest, Node, Path, instances_in, map_leaves, paths, splice, walk
from polyscop.schedule.selection import NamedLoops
from polyscop.scop import Scop
from polyscop.support.diagnostics import PolyscopError

# From a perfect nest, and the positions in it of the loops that the user named, to the new loops.
BandRewrite = Callable[[list[For], list[int]], list[For]]
# Likewise from the path to a loop to what takes its place.
LoopRewrite = Callable[[Path, list[int]], Sequence[Node]]


def rewrite_bands(nest: Nest, targets: Sequence[NamedLoops], rewrite: BandRewrite) -> Iterator[Nest]:
    """Rewrite each target as a perfect nest, made by distribution and, if that differs, by embedding."""
    yield reduce(lambda result, target: _rewrite_band(result, target, rewrite, embed=False), targets, nest)
    path, positions = targets[0].locate(nest)
    if len(targets) == 1 and any(len(loop.body) > 1 for loop in path[min(positions) : -1]):
        yield _rewrite_band(nest, targets[0], rewrite, embed=True)


def _rewrite_band(nest: Nest, target: NamedLoops, rewrite: BandRewrite, embed: bool) -> Nest:
    path, positions = target.locate(nest)
    top = min(positions)
    before, band, body, after = _embed(path, top) if embed else _distribute_around(path[top:])
    for loop in reversed(rewrite(band, [position - top for position in positions])):
        body = (replace(loop, body=body),)
    return splice(nest, path[: top + 1], (*before, *body, *after))


def _around(parent: For, child: For) -> tuple[Nest, Nest]:
    index = parent.body.index(child)
    return parent.body[:index], parent.body[index + 1 :]


def _distribute_around(band: Path) -> tuple[Nest, list[For], Nest, Nest]:
    before: Nest = ()
    after: Nest = ()
    for parent, child in reversed(list(pairwise(band))):
        earlier, later = _around(parent, child)
        before = (replace(parent, body=earlier + before),) if earlier + before else ()
        after = (replace(parent, body=after + later),) if after + later else ()
    return before, list(band), band[-1].body, after


def _embed(path: Path, top: int) -> tuple[Nest, list[For], Nest, Nest]:
    loops = list(path[: top + 1])
    before: Nest = ()
    after: Nest = ()
    for parent, child in pairwise(path[top:]):
        earlier, later = _around(parent, child)
        before, after = before + earlier, later + after
        time = child.time.intersect_domain(instances_in(child))
        outer = reduce(
            isl.UnionMap.flat_range_product, (isl.UnionMap.from_union_pw_aff(o.time) for o in loops)
        )
        [span] = maps_in(isl.UnionMap.from_union_pw_aff(time).apply_domain(outer))
        first, last = _one_piece(span.lexmin_pw_multi_aff()), _one_piece(span.lexmax_pw_multi_aff())
        for nodes, bound in ((before, first), (after, last.add_constant_val(integer(abs(child.step))))):
            places = outer.intersect_domain(instances_in(*nodes)).as_union_pw_multi_aff()
            time = time.union_add(isl.UnionPwAff.from_aff(bound).pullback_union_pw_multi_aff(places))
        loops.append(child.retimed(time))
    return (), loops[top:], before + path[-1].body + after, ()


def _one_piece(bound: isl.PwMultiAff) -> isl.Aff:
    """A bound's formula, which also serves where the loop is empty."""
    return bound.get_pw_aff(0).coalesce().get_pieces()[0][1]


def interchange(band: list[For], positions: list[int]) -> list[For]:
    first, second = positions
    band[first], band[second] = band[second], band[first]
    return band


def tile(sizes: Sequence[int | str]) -> BandRewrite:
    def rewrite(band: list[For], positions: list[int]) -> list[For]:
        tiles = []
        for position, size in sorted(zip(positions, sizes, strict=True)):
            loop = band[position]
            name = f"{loop.name}_tile" + (str(loop.tilings + 1) if loop.tilings else "")
            band[position] = replace(loop, tilings=loop.tilings + 1)
            if isinstance(size, str):
                marks = (Tiles(size, abs(loop.step)),)
                tiles.append(For(name, loop.time, loop.step, (), (name, loop.origin), loop.line, marks))
                continue
            width = integer(size * abs(loop.step))
            has_strips = any(isinstance(mark, Jam | Vectorize) for mark in loop.directives)
            if has_strips and loop.band is not None:  # Tiles should not cut through strips.
                time = loop.band.scale_down_val(integer(size)).floor().scale_val(width)
            else:
                time = loop.time.scale_down_val(width).floor().scale_val(width)
            tiles.append(For(name, time, size * loop.step, (), (name, loop.origin), loop.line))
        return tiles + band

    return rewrite


def _skewed(loop: For, other: For, factor: int) -> For:
    time = loop.time.add(other.time.scale_val(integer(factor)))
    size = math.gcd(loop.step, factor * other.step)
    return loop.retimed(time, size if loop.step > 0 else -size)


def skew(nest: Nest, targets: Sequence[NamedLoops], factor: int) -> Iterable[Nest]:
    """Skew the first loop of each target by the second. Skewing by an inner loop needs a perfect nest."""
    _, (loop, by) = targets[0].locate(nest)
    if loop < by:
        return rewrite_bands(nest, targets, lambda band, _: [_skewed(band[0], band[-1], factor), *band[1:]])
    return [rewrite_loops(nest, targets, lambda path, at: [_skewed(path[-1], path[at[1]], factor)])]


def shifted(loop: For, iterations: int) -> For:
    offset = isl.UnionPwAff.val_on_domain(loop.time.domain(), integer(iterations * abs(loop.step)))
    return loop.retimed(loop.time.add(offset))


def reversed_loop(loop: For) -> For:
    return loop.retimed(loop.time.neg(), -loop.step)


def directed(path: Path, directive: Directive) -> For:
    """The last loop of `path` with `directive` in place of any other of its kind. Packs add up."""
    loop = path[-1]
    if isinstance(directive, Vectorize):
        for other in (*path[:-1], *(inner[-1] for inner in paths(loop.body))):
            if any(isinstance(mark, Vectorize) for mark in other.directives):
                raise PolyscopError(f"cannot vectorize {loop.name}: {other.name} in its nest is vectorized")
    marks: dict[object, Directive] = {
        mark if isinstance(mark, Pack) else type(mark): mark for mark in (*loop.directives, directive)
    }
    vector, jam = marks.get(Vectorize), marks.get(Jam)
    if isinstance(vector, Vectorize) and isinstance(jam, Jam):  # One strip of several vectors.
        is_stated = directive is vector and vector.copies > 1
        marks[Vectorize] = vector if is_stated else replace(vector, copies=jam.copies)
        del marks[Jam]
    return replace(loop, directives=tuple(marks.values()))


def distributed(loop: For, after: Node | None = None, helpers: Container[str] = ()) -> list[For]:
    """One copy for each part of the body, or two that part after a node. Perfectly nested loops split too.

    A statement among the `helpers` stays with what follows it.
    """
    inner = loop.body[0]
    if len(loop.body) == 1 and isinstance(inner, For):
        return [replace(loop, body=(part,)) for part in distributed(inner, after, helpers)]
    if after is None:
        ends = [k for k, n in enumerate(loop.body[:-1], 1) if isinstance(n, For) or n.name not in helpers]
        if not ends:
            raise PolyscopError(f"loop {loop.name} has one statement, so there is nothing to distribute")
        return [
            replace(loop, body=loop.body[start:end]) for start, end in pairwise([0, *ends, len(loop.body)])
        ]
    holds = [any(node is after for _, node in walk((part,))) for part in loop.body]
    if True not in holds[:-1]:
        raise PolyscopError(f"the place to split at is not between two parts of loop {loop.name}")
    cut = holds.index(True) + 1
    return [replace(loop, body=loop.body[:cut]), replace(loop, body=loop.body[cut:])]


def split(scop: Scop, path: Path, at: str) -> Nest:
    """The last loop of `path` twice: for the iterations before its variable reaches `at`, and the rest.

    `at` is a formula in the parameters and the variables of the loops around it.
    """
    loop, names = path[-1], variable_names(scop, [each.name for each in reversed(path)])[::-1]
    test = f"[{', '.join(names)}] : {names[-1]} {'<' if loop.step > 0 else '>'} ({at})"
    bound = read_over_parameters(scop, f"[{', '.join(names[:-1])}] -> [({at})]", isl.PwAff, "affine")
    if bound.involves_nan():
        raise PolyscopError(f"{at!r} is not a number")
    values = (isl.UnionMap.from_union_pw_aff(o.time if o.step > 0 else o.time.neg()) for o in path)
    before = read_over_parameters(scop, test, isl.Set, "affine")
    early = reduce(isl.UnionMap.flat_range_product, values).intersect_range(before).domain()

    def part(leaf: Leaf, is_early: bool) -> list[Leaf]:
        whole = isl.Set.universe(leaf.domain.get_space())
        own = next((own for own in sets_in(early) if own.get_tuple_name() == leaf.name), whole.complement())
        where = own if is_early else own.complement()
        return [Leaf(leaf.domain, where if leaf.where is None else where.intersect(leaf.where))]

    return map_leaves((loop,), partial(part, is_early=True)) + map_leaves(
        (loop,), partial(part, is_early=False)
    )


def fuse(nest: Nest, around: Path, loops: Sequence[For]) -> Iterator[Nest]:
    """Merge sibling `loops`. Yield a result for each way to put what stood between before or after."""
    if len({loop.step > 0 for loop in loops}) > 1:
        raise PolyscopError("loops that run in opposite directions cannot be fused; reverse one first")
    siblings = around[-1].body if around else nest
    start, end = siblings.index(loops[0]), siblings.index(loops[-1]) + 1
    between = tuple(node for node in siblings[start:end] if node not in loops)
    time = reduce(
        isl.UnionPwAff.union_add, (loop.time.intersect_domain(instances_in(loop)) for loop in loops)
    )
    step = math.gcd(*(loop.step for loop in loops)) * (1 if loops[0].step > 0 else -1)
    parts = tuple(node for loop in loops for node in loop.body)
    fused = replace(loops[0].retimed(time, step), body=parts, directives=())
    for directive in (directive for loop in reversed(loops) for directive in loop.directives):
        fused = directed((*around, fused), directive)
    for cut in range(len(between), -1, -1):
        body = (*siblings[:start], *between[:cut], fused, *between[cut:], *siblings[end:])
        yield splice(nest, around, [replace(around[-1], body=body)]) if around else body


def rewrite_loops(nest: Nest, targets: Sequence[NamedLoops], rewrite: LoopRewrite) -> Nest:
    """Replace the innermost loop of each target."""
    for target in targets:
        path, positions = target.locate(nest)
        nest = splice(nest, path, rewrite(path, positions))
    return nest
