"""The user's names for values, fields and loops: from debug info where there is any, else from the IR."""

from __future__ import annotations

import re

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import (
    Address,
    Atom,
    Division,
    Iteration,
    Polynomial,
    Unknown,
    Wrap,
    pointer_base,
    scalar_evolution,
)
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import Call, Cast, Compare, Function, Global, Instruction, IntType, Load, Phi, Value
from polyscop.ir.debug_types import member_at, pointee
from polyscop.ir.debuginfo import source_name, variables

_MAX_LOADS = 4  # In one name, as in `a->b->c`.
_LENGTH_PREFIX, _RUST_HASH = re.compile(r"[1-9]\d*"), re.compile(r"h[0-9a-f]{16}")
_COMPILER_SUFFIX = re.compile(r"(\.(\d+|addr|i\d*|lcssa\d*|us\d*|ph))+$")


def declared_name(function: Function, value: Value) -> str:
    """The name that debug info gives a value or the field that it was loaded from; else empty."""
    return _declared(function, value, _MAX_LOADS)[0]


def pointee_type(function: Function, pointer: Value) -> str:
    """A reference to the debug type that `pointer` points to; empty if unknown."""
    variable = variables(function).get(pointer)
    if variable and variable.in_memory:
        return variable.type
    return pointee(function.module, _declared(function, pointer, _MAX_LOADS)[1])


def _declared(function: Function, value: Value, loads: int) -> tuple[str, str]:
    """The name and the debug type that debug info gives `value`."""
    variable = variables(function).get(value)
    if variable and not variable.is_inlined and variable.field is None:
        return variable.name, variable.type
    if isinstance(value, Load) and loads and (field := _field(function, value, loads - 1)):
        return field
    if variable is None or variable.field is None:
        return (variable.name, variable.type) if variable else ("", "")
    path, member = member_at(function.module, variable.type, variable.field)
    is_hidden = any(name.startswith("_") or name == "data_ptr" for name in path)  # Of a container or a slice.
    return ".".join([variable.name, *(() if is_hidden else path)]), member


def _field(function: Function, load: Load, loads: int) -> tuple[str, str] | None:
    address = scalar_evolution(function).signed(load.pointer)
    base = pointer_base(address)
    assert base is not None
    offset = (address - base).constant
    if isinstance(base.value, Global):
        return (base.value.name, "") if offset == 0 else None
    owner, type = _declared(function, base.value, loads)
    if not owner or offset is None:
        return None
    variable = variables(function).get(base.value)
    is_object = bool(variable and variable.in_memory)
    path, member = member_at(function.module, type if is_object else pointee(function.module, type), offset)
    if any(name.startswith("_") for name in path):  # The inside of a library's container.
        return owner, member
    if not path:
        return (owner if is_object else f"*{owner}", member) if offset == 0 else None
    return owner + ("." if is_object else "->") + ".".join(path), member


def value_name(function: Function, value: Value) -> str:
    """A name for `value` in messages: the user's if there is one. It is never empty."""
    while isinstance(value, Cast) and value not in variables(function):
        value = value.value
    stem = _COMPILER_SUFFIX.sub("", value.name) if isinstance(value, Instruction) else value.name
    if name := declared_name(function, value) or stem:
        return name
    if isinstance(value, Load):
        return f"{array_name(function, value.pointer)}[...]"
    if isinstance(value, Call) and value.callee_name:
        return f"{callee_name(value)}(...)"
    if isinstance(value, Phi) and (load := next((v for v in value.operands if isinstance(v, Load)), None)):
        return f"{array_name(function, load.pointer)}_element"  # An optimizer keeps it in a register.
    if value in function.arguments:
        return f"argument {function.arguments.index(value) + 1}"
    return getattr(value, "text", "an unnamed value")


def callee_name(call: Call) -> str:
    """The name of the called function, for messages.

    Without debug info, it is the last identifier of a mangled C++ or Rust name.
    """
    name = source_name(call.callee) if isinstance(call.callee, Function) else call.callee_name
    rest, identifiers = name if name.startswith(("_Z", "_R")) else "", [name]
    while found := _LENGTH_PREFIX.search(rest):
        end = found.end() + int(found[0])
        identifiers += [rest[found.end() : end]] if end <= len(rest) else []
        rest = rest[end if end <= len(rest) else found.end() :]
    return next(word for word in reversed(identifiers) if not _RUST_HASH.fullmatch(word) or word == name)


def container_of(function: Function, length: Polynomial) -> str:
    """The name of the object whose two adjacent pointers are `length` elements apart; else empty."""
    atom, evolution = length.atom, scalar_evolution(function)
    loads = [
        leaf.value for leaf in length.leaves if isinstance(leaf, Address) and isinstance(leaf.value, Load)
    ]
    if not isinstance(atom, Division) or len(loads) != 2 or len(length.leaves) != 2:
        return ""
    first, second = sorted(loads, key=lambda load: evolution.signed(load.pointer).terms.get((), 0))
    gap = evolution.signed(second.pointer) - evolution.signed(first.pointer)
    return value_name(function, first).lstrip("*") if gap.constant == evolution.bits(first) // 8 else ""


def array_name(function: Function, pointer: Value) -> str:
    """The name of what `pointer` points into."""
    for _ in range(_MAX_LOADS):
        base = pointer_base(scalar_evolution(function).signed(pointer))
        assert base is not None
        if not isinstance(base.value, Load) or base.value.name or declared_name(function, base.value):
            return value_name(function, base.value)
        pointer = base.value.pointer
    return "memory"


def loop_variable(loop: Loop) -> Phi | None:
    """The PHI that a reader would call the loop's variable."""
    function = loop.header.function
    evolution = scalar_evolution(function)
    tests = (operand for block, _ in loop.exit_edges for operand in block.terminator.operands[:1])
    tested = {side for test in tests if isinstance(test, Compare) for side in test.operands}

    def is_counter(phi: Phi) -> bool:
        return has_evolution(phi) and evolution.iteration(loop) in evolution.signed(phi).leaves

    def rank(phi: Phi) -> tuple[bool, ...]:
        is_tested = phi in tested or any(value in tested for value in phi.operands)
        return is_counter(phi), phi in variables(function), is_tested, isinstance(phi.type, IntType)

    best = max(loop.header.phis, key=rank, default=None)
    return best if best is not None and (is_counter(best) or best in tested) else None


def loop_name(loop: Loop) -> str:
    """The name of the loop's variable, else of its header."""
    function, phi = loop.header.function, loop_variable(loop)
    name = phi and (declared_name(function, phi) or _COMPILER_SUFFIX.sub("", phi.name))
    return name or loop.header.name or f"loop{loop.depth}"


def in_source_variables(polynomial: Polynomial) -> Polynomial:
    """`polynomial` with the loops' variables for their counters, and no conversions between integer types."""
    polynomial = without_wraps(polynomial)
    counter = max((atom for atom in polynomial.leaves if isinstance(atom, Iteration)), default=None)
    while counter is not None:  # Inner loops come first, since their starts may name outer counters.
        polynomial = _with_loop_variable(polynomial, counter)
        counter = max(
            (a for a in polynomial.leaves if isinstance(a, Iteration) and a < counter), default=None
        )
    return polynomial


def _with_loop_variable(polynomial: Polynomial, counter: Iteration) -> Polynomial:
    """`polynomial` with the loop's variable in place of `counter`, unless that would take a fraction."""
    evolution, phi = scalar_evolution(counter.loop.header.function), loop_variable(counter.loop)
    if phi is None or not isinstance(phi.type, IntType):
        return polynomial
    course, parts = without_wraps(evolution.signed(phi)).split(counter), polynomial.split(counter)
    if course is None or not course[1].terms:
        return polynomial
    moved, step = Polynomial.of(evolution.unknown(phi)) - course[0], course[1]
    if step.constant in (1, -1):
        return polynomial.substitute({counter: moved * step})
    if parts and parts[1] == step:
        return parts[0] + moved
    if parts and step.constant and parts[1].common_factor % step.constant == 0:
        return parts[0] + parts[1] // step.constant * moved
    return polynomial


def without_wraps(polynomial: Polynomial) -> Polynomial:
    while any(isinstance(atom, Wrap) for atom in polynomial.atoms):
        polynomial = polynomial.map_atoms(lambda atom: atom.operand if isinstance(atom, Wrap) else atom)
    return polynomial


def expression(function: Function, polynomial: Polynomial) -> str:
    """A polynomial as the user might have written it."""

    def name(leaf: Atom) -> str:
        if isinstance(leaf, Iteration):
            phi = loop_variable(leaf.loop)
            is_variable = phi and scalar_evolution(function).modular(phi).atom == leaf
            return loop_name(leaf.loop) if is_variable else f"iterations({loop_name(leaf.loop)})"
        assert isinstance(leaf, Unknown | Address)
        return value_name(function, leaf.value)

    polynomial = in_source_variables(polynomial)
    if owner := container_of(function, polynomial):
        return f"{owner}.size()"
    return polynomial.describe(name)
