"""Recognize running minima and maxima, with the values that are noted whenever one improves.

    if (ok[i] && v > best) { best = v; at = i; }          at = x[i] > x[at] ? i : at;

The spelling does not matter. The body is walked once for each outcome of its conditions, and each walk must
either keep all variables, or have found the candidate better and replace them all. Nothing else may depend on
them. The result is then that of the best candidate, and among equals of the first, or for `>=` the last.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from polyscop.analysis.scev import Atom, Polynomial, modular
from polyscop.ir import (
    FALSE,
    I1,
    TRUE,
    Block,
    Call,
    Cast,
    Compare,
    FloatType,
    Instruction,
    Load,
    Phi,
    Select,
    Value,
    inverse_predicate,
    swapped_predicate,
)
from polyscop.ir.effects import is_marker, is_speculatable
from polyscop.passes.lockstep.counted import CountedLoop, may_change, operation_key

_MOST_CONDITIONS = 6
_CALLS = {"maxnum": "ogt", "minnum": "olt"}
_LOGIC = ("and", "or", "xor", "select", "phi")


@dataclass(frozen=True, slots=True)
class RunningExtremum:
    best: Phi | Load  # A load if only the position is kept.
    compared: Value  # `best`, or a wider copy of it.
    candidate: Value  # Of the type of `compared`.
    predicate: str  # By which a candidate replaces the best so far.
    phis: tuple[Phi, ...]  # All that change together.
    calls: tuple[Call, ...] = ()  # Of `fmin` or `fmax`, if those do the choosing.
    replacement: Value | None = None  # For a load, what it reads after an improvement.

    @property
    def is_maximum(self) -> bool:
        return self.predicate[1] == "g"

    @property
    def has_position(self) -> bool:
        return self.phis != (self.best,)

    @property
    def takes_nans(self) -> bool:
        return self.predicate[0] == "u" and isinstance(self.best.type, FloatType)

    @property
    def prefers_first(self) -> bool:
        return self.predicate[2] == "t"


def find_extrema(counted: CountedLoop) -> list[RunningExtremum]:
    """The extrema of an innermost loop. It may carry other variables too."""
    carried = [phi for phi in counted.loop.header.phis if phi not in counted.counters]
    found = list(filter(None, (_by_calls(counted, phi) for phi in carried)))
    has_switch = any(i.opcode == "switch" for i in counted.instructions)  # A walk knows only two ways.
    for test in () if has_switch else counted.instructions:
        if isinstance(test, Compare) and test.predicate[1:] in ("lt", "le", "gt", "ge"):
            found += filter(None, (_Recognizer(counted, test, side, carried).extremum() for side in (0, 1)))
    return found


def _by_calls(counted: CountedLoop, phi: Phi) -> RunningExtremum | None:
    """The extremum of `best = fmax(fmax(best, u), v)`, with any number of calls."""
    calls: list[Call] = []
    link: Value = phi
    while len(users := [user for user in link.users if user in counted.loop]) == 1 and users[0] is not phi:
        [call] = users
        if not isinstance(call, Call) or call.intrinsic not in _CALLS or call.arguments.count(link) > 1:
            return None
        calls.append(link := call)
    if users != [phi] or len({call.intrinsic for call in calls}) != 1:
        return None
    return RunningExtremum(phi, phi, link, _CALLS[calls[0].intrinsic], (phi,), tuple(calls))


def _unwidened(value: Value) -> Value:
    return value.value if isinstance(value, Cast) and value.opcode in ("fpext", "sext", "zext") else value


class _Recognizer:
    """Tries the operand `side` of `test` as the best value so far."""

    def __init__(self, counted: CountedLoop, test: Compare, side: int, carried: list[Phi]) -> None:
        self.counted, self.loop, self.test, self.carried = counted, counted.loop, test, carried
        self.compared, self.candidate = test.operands[side], test.operands[1 - side]
        self.predicate = test.predicate if side else swapped_predicate(test.predicate)
        self.best = _unwidened(self.compared)
        self.roots = [phi for phi in carried if phi in self._inputs(self.best)]

    def _inputs(self, value: Value) -> set[Value]:
        found, pending = set(), [value]
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                is_inner = isinstance(value, Instruction) and value in self.loop and value not in self.carried
                pending += value.operands if isinstance(value, Instruction) and is_inner else ()
        return found

    def extremum(self) -> RunningExtremum | None:
        if len(self.roots) != 1 or not (self.best in self.carried or isinstance(self.best, Load)):
            return None
        conditions = self._conditions()
        if len(conditions) > _MOST_CONDITIONS or self.test not in conditions:
            return None
        outcomes = product((False, True), repeat=len(conditions))
        walks = [_Walk(self.counted, dict(zip(conditions, each, strict=True))) for each in outcomes]
        taking = [walk for walk in walks if walk.following(self.roots[0]) is not self.roots[0]]
        if len({walk.outcomes[self.test] for walk in taking}) != 1:
            return None
        phis = tuple(
            phi for phi in self.carried if all((w.following(phi) is not phi) == (w in taking) for w in walks)
        )
        if not self._is_isolated(phis, taking) or not all(self._takes_candidate(walk) for walk in taking):
            return None
        assert isinstance(self.best, Phi | Load)
        predicate = self.predicate if taking[0].outcomes[self.test] else _negated(self.test, self.predicate)
        replacement = _unwidened(self.candidate) if isinstance(self.best, Load) else None
        return RunningExtremum(self.best, self.compared, self.candidate, predicate, phis, (), replacement)

    def _conditions(self) -> list[Value]:
        """The simple tests that decide the path through the body, and what the carried variables get."""
        found: dict[Value, None] = {}
        branches = (block.terminator for block in self.loop.blocks if block is not self.counted.exiting)
        pending = [branch.operands[0] for branch in branches if len(branch.operands) > 1]
        pending += [c.condition for c in choices(self.counted, self.carried) if isinstance(c, Select)]
        while pending:
            value = pending.pop()
            if _is_logic(value, self.counted):
                assert isinstance(value, Instruction)
                pending += value.operands
            elif value not in (TRUE, FALSE):
                found[value] = None
        return list(found)

    def _is_isolated(self, phis: tuple[Phi, ...], taking: list["_Walk"]) -> bool:
        """Whether the variables reach only the choice of their own next values, by the test alone."""
        own = set(choices(self.counted, phis))
        tainted: set[Value] = {*phis}
        for instruction in self.counted.instructions[len(self.loop.header.phis) :]:
            sources = instruction.blocks if isinstance(instruction, Phi) else ()
            is_decided = any(b.terminator in tainted or self._is_guarded(b, tainted) for b in sources)
            if is_decided or tainted.intersection(instruction.operands):
                tainted.add(instruction)
        allowed = {*phis, *own, self.test, *self._inputs(self.compared)}
        news = [self.candidate, *(walk.following(phi) for walk in taking for phi in phis)]
        others = (phi.value_from(self.counted.latch) for phi in self.loop.header.phis if phi not in phis)
        conditions = (condition for condition in self._conditions() if condition is not self.test)
        guarded = (i for b in self.loop.blocks if self._is_guarded(b, tainted) for i in b)
        return (
            all(v in allowed or _is_logic(v, self.counted) or _is_branch(v) for v in tainted)
            and not tainted.intersection([*news, *others, *conditions, self.counted.exiting.terminator])
            and all(map(self._may_run_anyway, guarded))
        )

    def _is_guarded(self, block: Block, tainted: set[Value]) -> bool:
        """Whether a branch among `tainted` decides if `block` runs."""
        deciding = (b for b in self.loop.blocks if b.terminator in tainted)
        return any(
            block in _reached(self.counted, branch, None)
            and self.counted.latch in _reached(self.counted, branch, block)
            for branch in deciding
        )

    def _may_run_anyway(self, instruction: Instruction) -> bool:
        """A lane knows only its own best, so it takes some candidates that the source passes over."""
        if isinstance(instruction, Load):
            earlier = (i for i in self.counted.instructions if isinstance(i, Load) and i is not instruction)
            is_before = self.counted.dominators.is_available
            return any(is_before(i, instruction) and self._key(i) == self._key(instruction) for i in earlier)
        is_passive = isinstance(instruction, Phi) or instruction.is_terminator or is_marker(instruction)
        return is_passive or is_speculatable(instruction)

    def _takes_candidate(self, walk: "_Walk") -> bool:
        taken = walk.following(self.roots[0])
        if isinstance(self.best, Load):
            return self._points_to_candidate(self.best, taken)
        if self.compared is self.best:
            return self._key(taken) == self._key(self.candidate)
        assert isinstance(self.compared, Cast)
        if isinstance(taken, Cast) and taken.opcode == "fptrunc" and _is_exact_in(taken.value, taken):
            return self._key(taken.value) == self._key(self.candidate)
        return operation_key(self.compared, [self._key(taken)]) == self._key(self.candidate)

    def _points_to_candidate(self, best: Load, position: Value) -> bool:
        """Whether `best` reads the candidate once the carried variable holds `position`."""
        counted, read = self.counted, _unwidened(self.candidate)
        is_alike = operation_key(best, ()) == operation_key(read, ()) if isinstance(read, Load) else False
        if (
            not isinstance(read, Load)
            or not is_alike
            or _widening(self.compared) != _widening(self.candidate)
        ):
            return False
        inputs = (v for v in self._inputs(best.pointer) if isinstance(v, Instruction) and v in self.loop)
        is_simple = all(v in self.roots or v in counted.fixed or is_speculatable(v) for v in inputs)
        if (
            not is_simple
            or not counted.always_runs(best.block)
            or any(may_change(w, best) for w in counted.writers)
        ):
            return False
        moved: dict[Atom, Polynomial] = {
            counted.evolution.unknown(self.roots[0]): counted.evolution.signed(position)
        }
        return modular(counted.polynomial(best.pointer).substitute(moved), 64) == counted.polynomial(
            read.pointer
        )

    def _key(self, value: Value) -> Hashable:
        """Equal for values that are equal within one iteration."""
        if not isinstance(value, Instruction) or value not in self.loop or isinstance(value, Phi):
            return value
        if isinstance(value, Load):
            earlier = self.counted.instructions[: self.counted.instructions.index(value)]
            stores = sum(may_change(writer, value) for writer in self.counted.writers if writer in earlier)
            return operation_key(value, [self.counted.polynomial(value.pointer), stores])
        return operation_key(value, map(self._key, value.operands))


def _widening(value: Value) -> str:
    return value.opcode if isinstance(value, Cast) and _unwidened(value) is not value else ""


def _is_exact_in(value: Value, narrowed: Value) -> bool:
    """Whether `value` is a number of the narrower type, widened and perhaps with another sign."""
    if isinstance(value, Call) and value.intrinsic == "fabs":
        return _is_exact_in(value.arguments[0], narrowed)
    return _widening(value) == "fpext" and _unwidened(value).type == narrowed.type


def _negated(test: Compare, predicate: str) -> str:
    if test.opcode == "icmp":
        return inverse_predicate(predicate)
    return ("u" if predicate[0] == "o" else "o") + inverse_predicate(predicate)[1:]


def _is_branch(value: Value) -> bool:
    return isinstance(value, Instruction) and value.opcode == "br"


def _is_logic(value: Value, counted: CountedLoop) -> bool:
    is_inside = (
        isinstance(value, Instruction) and value in counted.loop and value not in counted.loop.header.phis
    )
    return is_inside and isinstance(value, Instruction) and value.type == I1 and value.opcode in _LOGIC


def _reached(counted: CountedLoop, start: Block, avoided: Block | None) -> set[Block]:
    """The blocks that an iteration can run after `start` without running `avoided`."""
    found: set[Block] = set()
    pending = [start]
    while pending:
        fresh = [
            b
            for b in pending.pop().successors
            if b in counted.loop and b not in (avoided, counted.loop.header)
        ]
        pending += [block for block in fresh if block not in found]
        found.update(fresh)
    return found


def choices(counted: CountedLoop, phis: Iterable[Phi]) -> Iterator[Instruction]:
    """The selects and PHIs that may pass one of the header's `phis` on unchanged, in order."""
    passed: set[Value] = {*phis}
    for instruction in (i for i in counted.instructions if i not in counted.loop.header.phis):
        arms = instruction.operands[isinstance(instruction, Select) :]
        if isinstance(instruction, Select | Phi) and passed.intersection(arms):
            passed.add(instruction)
            yield instruction


class _Walk:
    """One iteration, in which the simple tests have the given outcomes."""

    def __init__(self, counted: CountedLoop, outcomes: Mapping[Value, bool]) -> None:
        self.counted, self.outcomes = counted, outcomes
        self._choices = set(
            choices(counted, [p for p in counted.loop.header.phis if p not in counted.counters])
        )
        self._sources: dict[Block, Block] = {}
        block = counted.loop.header
        while block is not counted.latch:
            targets = [target for target in block.successors if target in counted.loop]
            following = targets[len(targets) > 1 and not self._holds(block.terminator.operands[0])]
            self._sources[following], block = block, following

    def _holds(self, condition: Value) -> bool:
        if not isinstance(condition, Instruction) or not _is_logic(condition, self.counted):
            return self.outcomes.get(condition, condition is TRUE)
        if isinstance(condition, Phi | Select):
            return self._holds(self._chosen(condition))
        left, right = map(self._holds, condition.operands)
        return {"and": left and right, "or": left or right, "xor": left != right}[condition.opcode]

    def _chosen(self, choice: Instruction) -> Value:
        if isinstance(choice, Phi):
            return choice.value_from(self._sources[choice.block])
        return choice.operands[1 if self._holds(choice.operands[0]) else 2]

    def following(self, phi: Phi) -> Value:
        """What `phi` holds in the next iteration."""
        value = phi.value_from(self.counted.latch)
        while isinstance(value, Instruction) and value in self._choices:
            value = self._chosen(value)
        return value
