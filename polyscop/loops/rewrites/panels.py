"""A panel is what one read of a statement gets from an array while a subtree runs.

Where the statement only scales or shifts the value by constants and parameters, as in `alpha * A[i][k]`,
the panel holds the result. That is computed once for each element, by the same instructions.
"""

from dataclasses import dataclass, replace

from polyscop.ir import Instruction, Load, Type
from polyscop.loops.affine import Tests, Variable, mentions
from polyscop.loops.ir import Element, ForLoop, Reference, Run, Storage, counters, descendants, runs
from polyscop.loops.recipes import Recipe
from polyscop.passes.widening import can_be_masked, has_vector_form, is_lane_type
from polyscop.schedule.marks import Pack
from polyscop.scop.model import AccessKind, Origin


@dataclass(frozen=True, slots=True)
class Panel:
    """The elements of `storage` that one read touches while a packed subtree runs."""

    storage: Storage
    subscripts: Tests
    counters: tuple[Variable, ...]  # Those of the subtree that the subscripts use, from the outside in.
    steps: tuple[Instruction, ...]  # The load and what is computed from it; empty if nothing is.

    @property
    def element_type(self) -> Type:
        return self.steps[-1].type if self.steps else self.storage.element_type

    def contents(self, read: Reference) -> Element:
        """What the buffer holds for a read of this panel."""
        return replace(read.element, computed=self.steps[-1]) if self.steps else read.element

    def filling(self, run: Run, read: Reference, buffer: Reference) -> Run:
        """The run that puts one element into the buffer. `read`, of `run`, is a read of this panel."""
        target = replace(buffer, writes=True)
        if not self.steps:
            return Run(None, (), (replace(read, access=None), target))
        assert run.recipe is not None and read.access is not None
        write = replace(read.access, kind=AccessKind.MUST_WRITE, origin=Origin.SCALAR, value=self.steps[-1])
        return Run(Recipe(run.recipe.statement, self.steps, {}), (), (read, replace(target, access=write)))

    def redirected(self, run: Run, read: Reference, buffer: Reference) -> Run:
        """`run` with that read taken from the buffer."""
        assert run.recipe is not None and read.access is not None
        new, recipe = read.moved_to(buffer), run.recipe
        if self.steps:
            new = replace(new, access=replace(read.access, origin=Origin.SCALAR, value=self.steps[-1]))
            recipe = replace(
                recipe, instructions=tuple(i for i in recipe.instructions if i not in self.steps)
            )
        references = tuple(new if reference is read else reference for reference in run.references)
        return replace(run, recipe=recipe, references=references)


def panels_of(run: Run, directive: Pack, path: Tests, inner: list[Variable]) -> list[tuple[Reference, Panel]]:
    """The reads that the directive names. `path` has the tests from the subtree's root to the run."""
    around = dict.fromkeys(leaf for test in path for leaf in test.leaves if isinstance(leaf, Variable))
    found = []
    for read in run.references:
        if read.subscripts and run.recipe and _is_named(read, run.recipe, directive):
            used = tuple(v for v in around if v in inner and mentions(read.subscripts, [v]))
            found.append((read, Panel(read.storage, read.subscripts, used, _steps(run, read))))
    return [(read, panel) for read, panel in found if panel.counters]


def scaled_operands(loop: ForLoop) -> list[Pack]:
    """Directives for the scaled reads that every strip of an innermost strip loop would compute anew."""
    if not loop.hints.strips or any(
        isinstance(node, ForLoop) and node.hints.strips for node in descendants(loop.body)
    ):
        return []
    found, inner = [run for run, _ in runs(loop.body)], counters(loop.body, tiles=False)
    written = {reference.storage for run in found for reference in run.references if reference.writes}
    directives = []
    for run in found:
        for read in run.references:
            subscripts = read.subscripts or ()
            is_repeated = mentions(subscripts, inner) and not mentions(subscripts, [loop.variable])
            if (
                run.recipe
                and read.access
                and is_repeated
                and read.storage not in written
                and _steps(run, read)
            ):
                statement = run.recipe.statement
                directives.append(
                    Pack(read.storage.name, statement.name, statement.accesses.index(read.access))
                )
    return list(dict.fromkeys(directives))


def _is_named(read: Reference, recipe: Recipe, directive: Pack) -> bool:
    """Whether `directive` asks for this read. A conditional read never counts: its element may not exist."""
    access, statement = read.access, recipe.statement
    if access is None or not read.is_certain or read.writes or read.storage.name != directive.array:
        return False
    is_chosen = directive.statement == statement.name and directive.access == statement.accesses.index(access)
    return (is_chosen or not directive.statement) and is_lane_type(read.storage.element_type)


def _steps(run: Run, read: Reference) -> tuple[Instruction, ...]:
    assert run.recipe is not None and read.access is not None
    recipe, statement, load = run.recipe, run.recipe.statement, read.access.value
    if not isinstance(load, Load) or load not in recipe.instructions or statement.exit is not None:
        return ()
    implicit = [r.access for r in run.references if r.access and r.access.origin is not Origin.EXPLICIT]
    handed_on = {value for access in implicit if access.is_write for value in access.stored_values}
    varying = {*statement.instructions, *recipe.recomputed, *(access.value for access in implicit)}
    steps: list[Instruction] = [load]
    while steps[-1] not in handed_on:
        user, *others = [i for i in recipe.instructions if steps[-1] in i.operands] or [load]
        is_plain = has_vector_form(user) and can_be_masked(user) and user.type == load.type
        if others or not is_plain or any(o in varying and o is not steps[-1] for o in user.operands):
            break
        steps.append(user)
    return tuple(steps) if any(step.opcode != "fneg" for step in steps[1:]) else ()  # A sign comes free.
