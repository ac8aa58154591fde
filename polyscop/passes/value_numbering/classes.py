"""The congruence classes of a function, for people to look at."""

from collections import defaultdict
from dataclasses import dataclass, field

from polyscop.ir import VOID, Function, FunctionPrinter, Instruction, Value
from polyscop.passes.value_numbering.numbering import Numbering


@dataclass(frozen=True, slots=True)
class CongruenceClass:
    """Values that are equal wherever both exist. `str` gives `%i = %j`, the leader first."""

    leader: Value  # A constant, an argument, or the earliest instruction.
    members: tuple[Instruction, ...]  # In program order, with the leader if that is an instruction.
    names: tuple[str, ...] = field(compare=False)  # Of the leader and the other members, as printed.

    def __str__(self) -> str:
        return " = ".join(self.names)


def congruence_classes(function: Function) -> list[CongruenceClass]:
    """The classes that hold more than one value. The function is left as it is."""
    numbering, printer = Numbering(function), FunctionPrinter(function)
    groups = defaultdict(list)
    for instruction in function.instructions():
        if instruction.type != VOID:
            groups[numbering.leader(instruction)].append(instruction)
    return [
        CongruenceClass(leader, tuple(members), tuple(map(printer.spell, dict.fromkeys([leader, *members]))))
        for leader, members in groups.items()
        if members != [leader]
    ]
