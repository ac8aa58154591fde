"""Tell from the unoptimized IR of a fragment, read with an int for every unknown name, how each is used.

Integers are valid wherever other numbers are, so that reading always compiles. A variable has to stay an
integer if it reaches a subscript, a `%`, a bit operation, `abs`, the test of a counted loop or another
integer variable. So has a number that is never written, if it is compared with integers alone.
"""

import re
from collections.abc import Iterable, Sequence

from polyscop.analysis.dominators import dominators
from polyscop.analysis.pointers import underlying_objects
from polyscop.ir import (
    Alloca,
    Call,
    Compare,
    Function,
    GetElementPtr,
    Instruction,
    IntType,
    Load,
    Phi,
    Select,
    Store,
    Value,
)

_ONLY_ON_INTEGERS = ("srem", "urem", "shl", "lshr", "ashr", "and", "or", "xor", "switch")
_ABSOLUTE = re.compile(r"llvm\.abs\.|l{0,2}abs$")
_KEEPING_INTEGERS = (*_ONLY_ON_INTEGERS, "add", "sub", "mul", "sdiv", "udiv", "sext", "zext", "trunc")


class Usage:
    """A source is the alloca of a variable, or a function whose result is used."""

    def __init__(self, function: Function, unknown: Iterable[Value]) -> None:
        """`unknown` are the sources whose types are open."""
        self._function, self._unknown = function, set(unknown)
        self._stored: dict[Value, list[Store]] = {}
        for store in (each for each in function.instructions() if isinstance(each, Store)):
            for variable in underlying_objects(store.pointer):
                self._stored.setdefault(variable, []).append(store)
        self.integers: set[Value] = set()
        self.counters: set[Value] = set()
        self._find_counters()
        self._find_integers()

    def is_written(self, variable: Value) -> bool:
        """Also if its address is handed on."""
        is_lent = any(
            isinstance(u, Call) or (isinstance(u, Store) and u.pointer is not variable) for u in variable.uses
        )
        return variable in self._stored or is_lent

    def is_changed(self, variable: Value) -> bool:
        """Whether it is written more than once, or in a loop or under a test, so not just initialized."""
        stores = self._stored.get(variable, [])
        return len(stores) > 1 or any(s.block is not self._function.entry for s in stores)

    def is_set_before_use(self, variable: Value) -> bool:
        tree, stores = dominators(self._function), self._stored.get(variable, [])
        loads = (use for use in variable.uses if isinstance(use, Load))
        return all(any(tree.is_available(store, load) for store in stores) for load in loads)

    def _find_counters(self) -> None:
        """Those that the last clause of a `for` steps, and that its test reads."""
        for block in self._function.blocks:
            if any(target.name.startswith("for.body") for target in block.successors):
                tests = _comparisons(block.terminator.operands[0])
                for sources in (_sources(test.operands) for test in tests):
                    counters = set(filter(self._is_stepped, sources))
                    self.counters |= counters
                    self._demand(sources if counters else [])

    def _is_stepped(self, source: Value) -> bool:
        """By an integer: `x += 0.1` shows as a conversion."""
        stores = (store for store in self._stored.get(source, []) if store.block.name.startswith("for.inc"))
        return any(s.pointer is source and getattr(s.operands[0], "opcode", "") != "fptosi" for s in stores)

    def _find_integers(self) -> None:
        instructions = self._function.instructions()
        for each in instructions:
            if isinstance(each, GetElementPtr):
                self._demand(_sources(each.indices))
            elif each.opcode in _ONLY_ON_INTEGERS:
                self._demand(_sources(each.operands))
            elif isinstance(each, Call) and _ABSOLUTE.match(each.callee_name):
                self._demand(_sources(each.arguments))
            elif isinstance(each, Alloca) and each not in self._unknown:
                self._demand([each] if isinstance(each.allocated_type, IntType) else [])
        compared = [_sources(each.operands) for each in instructions if each.opcode == "icmp"]
        while found := next(filter(self._compares_parameters, compared), None):
            self._demand(found)

    def _compares_parameters(self, sources: Sequence[Value]) -> bool:
        """Whether some of `sources` are integers, and all the others are numbers that are never written."""
        others = [source for source in sources if source not in self.integers]
        return 0 < len(others) < len(sources) and all(
            isinstance(each, Alloca)
            and isinstance(each.allocated_type, IntType)
            and not self.is_written(each)
            for each in others
        )

    def _demand(self, sources: Sequence[Value]) -> None:
        pending = list(sources)
        while pending:
            if (source := pending.pop()) not in self.integers:
                self.integers.add(source)
                pending += _sources(store.operands[0] for store in self._stored.get(source, ()))


def _comparisons(condition: Value) -> list[Compare]:
    """Those that decide a loop's `condition`. For `a && b`, clang joins the last with a PHI."""
    if not isinstance(condition, Phi):
        return [condition] if isinstance(condition, Compare) else []
    branches = (block.terminator for block in condition.blocks if len(block.successors) > 1)
    parts = [*condition.operands, *(branch.operands[0] for branch in branches)]
    return [test for part in parts for test in _comparisons(part)]


def _sources(values: Iterable[Value]) -> list[Value]:
    """What `values` are computed from in integers."""
    found: list[Value] = []
    pending = list(dict.fromkeys(values))
    for value in (value for value in pending if isinstance(value, Instruction)):
        if not isinstance(value.type, IntType):
            continue
        if isinstance(value, Load):
            found += underlying_objects(value.pointer)
        elif isinstance(value, Call):
            found.append(value.callee)
        elif isinstance(value, Phi | Select) or value.opcode in _KEEPING_INTEGERS:
            pending += [each for each in value.operands[isinstance(value, Select) :] if each not in pending]
    return found
