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
from polyscop.ir import (
    Alloca,
    Argument,
    Call,
    Cast,
    Compare,
    Function,
    GetElementPtr,
    Global,
    Instruction,
    IntType,
    Load,
    Phi,
    Select,
    Value,
)
from polyscop.ir.debug_types import member_at, pointee
from polyscop.ir.debuginfo import given_name, location, variables
from polyscop.ir.wording import action, callee_name, inlined_from, language

_MAX_LOADS = 4  # In one name, as in `a->b->c`.
_MAX_INPUTS, _MAX_CHOICES = 16, 3  # Values that are searched for names, and names that are given.
_VARIABLE = re.compile(r'!DILocalVariable\(name: "([^"]*)"')
_OF_AN_AXIS = re.compile(r"(?<=\.shape)(\d+)$")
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
    """A name for `value` in messages: the user's if there is one, else words for it. It is never empty."""
    if name := own_name(function, value):
        return name
    if isinstance(value, Instruction) and (
        isinstance(value, Cast | GetElementPtr) or value.opcode == "freeze"
    ):
        return value_name(function, value.operands[0])
    if isinstance(value, Load):
        return f"{array_name(function, value.pointer)}[...]"
    if isinstance(value, Call) and action(value) == f"the call to {callee_name(value)}":
        return f"{callee_name(value)}(...)"
    if names := _names_of_inputs(function, value):
        return " or ".join(names[:_MAX_CHOICES])
    if value in function.arguments:
        return f"argument {function.arguments.index(value) + 1}"
    if isinstance(value, Instruction):
        place = location(value)
        return f"a value from line {place.line}" if place.line else "an intermediate value"
    return "a constant" if isinstance(value, Global) else getattr(value, "text", "a value")


def own_name(function: Function, value: Value) -> str:
    """The user's name for `value`; empty if it has none. Names in the IR count only without debug info."""
    while isinstance(value, Cast) and value not in variables(function):
        value = value.value
    if not variables(function):
        return declared_name(function, value) or _stem(value)
    name = declared_name(function, value)
    if isinstance(value, Global):
        return name or _global_name(value)
    if isinstance(value, Load) and isinstance(value.pointer, Global) and name == value.pointer.name:
        return own_name(function, value.pointer)
    if isinstance(value, Argument) and language(function) == "python":
        return _OF_AN_AXIS.sub(r"[\1]", name or value.name)
    if not name and isinstance(value, Phi | Alloca):
        name = next((stem for stem in _stems(value) if _is_variable(function, stem)), "")
    return "" if name.startswith("__") else name  # Such a name is a library's.


def _is_variable(function: Function, name: str) -> bool:
    """Whether a name in the IR is that of a variable. A copy of a value has no debug record of its own."""
    if _is_variable not in function.cache:
        nodes = (_VARIABLE.match(text) for text in function.module.metadata.values())
        function.cache[_is_variable] = {found[1] for found in nodes if found}
    return name in function.cache[_is_variable] or (language(function) == "python" and name.isidentifier())


def _stem(value: Value) -> str:
    return _COMPILER_SUFFIX.sub("", value.name) if isinstance(value, Instruction) else value.name


def _stems(value: Value) -> list[str]:
    """The names that `value` may have in the source. clang numbers the second local array of a name."""
    stem = _stem(value)
    digits = len(stem) - len(stem.rstrip("0123456789")) if isinstance(value, Alloca) else 0
    return [stem[: len(stem) - cut] for cut in range(digits + 1)]


def _global_name(variable: Global) -> str:
    """Without the function's name that clang puts before a static variable. A literal has none."""
    return "" if variable.name.startswith(".") else _COMPILER_SUFFIX.sub("", variable.name).rpartition(".")[2]


def _names_of_inputs(function: Function, value: Value) -> list[str]:
    """The names of what a PHI or a select chooses among, looking through those that have none."""
    pending, names = [value], []
    for current in pending:
        if name := own_name(function, current):
            names.append(name)
        elif isinstance(current, Load):
            names.append(value_name(function, current))
        elif isinstance(current, Phi | Select) and len(pending) < _MAX_INPUTS:
            inputs = current.operands[isinstance(current, Select) :]
            pending += [each for each in dict.fromkeys(inputs) if each not in pending]
    return list(dict.fromkeys(names))


def scalar_name(function: Function, value: Value) -> str:
    """What the IR level calls a scalar: by the user's name, or else by the compiler's."""
    while isinstance(value, Cast) and value not in variables(function):
        value = value.value
    if name := declared_name(function, value) or _stem(value):
        return name
    if isinstance(value, Phi) and (load := next((v for v in value.operands if isinstance(v, Load)), None)):
        return f"{array_name(function, load.pointer)}_element"  # An optimizer keeps it in a register.
    return value_name(function, value)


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
        if not isinstance(base.value, Load) or own_name(function, base.value):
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
    """The name of the loop's variable. Else that of its element, of the library's function or its keyword."""
    function, phi = loop.header.function, loop_variable(loop)
    if phi and (name := given_name(phi) or own_name(function, phi)):
        return name
    if not variables(function):
        return loop.header.name or f"loop{loop.depth}"
    elements = (user for user in (phi.users if phi else ()) if user in variables(function))
    element = next((own_name(function, each) for each in elements if isinstance(each, Load)), "")
    if name := library_function(loop) or element:
        return name
    if loop.header.name.startswith(("for", "while", "do")):
        return "for" if loop.header.name.startswith("for") else "while"
    return "elements" if phi else "while"  # A counter that nobody wrote, as for Fortran's whole arrays.


def library_function(loop: Loop) -> str:
    """The function in another file that the loop was inlined from; empty for a loop of the user's."""
    function = loop.header.function
    found = inlined_from(function, loop.latches[0].terminator.metadata.get("dbg"))
    return found if language(function) == "c" else ""


def the_loop(loop: Loop) -> str:
    """The loop as the subject of a sentence."""
    name = loop_name(loop)
    if name in ("for", "while"):
        return f"the {name} loop"
    return f"the loop in {name}" if name == library_function(loop) else f"the loop over {name}"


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
