"""Blocks and functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from polyscop.ir.instructions import Instruction, Phi
from polyscop.ir.types import LABEL, PTR, FunctionType, Type
from polyscop.ir.values import Global, Value
from polyscop.support.diagnostics import ArgumentError
from polyscop.support.entry import lock

if TYPE_CHECKING:
    from polyscop.ir.module import Module

AnyInstruction = TypeVar("AnyInstruction", bound=Instruction)
_ORDER_GAP = 1 << 20  # Room for insertions between two instructions before renumbering.


class Argument(Value):
    def __init__(self, type: Type, name: str = "", attributes: Sequence[str] = ()) -> None:
        super().__init__(type, name)
        self.attributes = list(attributes)  # For instance ["noalias", "align 8"].


class Block(Value):
    """A linked list of instructions. Its users are the terminators that jump to it."""

    def __init__(self, function: Function, name: str = "") -> None:
        super().__init__(LABEL, name)
        self.function = function
        self.first: Instruction | None = None
        self.last: Instruction | None = None
        self._numbered = False

    def __iter__(self) -> Iterator[Instruction]:
        """Iterate over a copy of the list of instructions, so that the block may be edited meanwhile."""
        return iter(self.instructions)

    @property
    def instructions(self) -> list[Instruction]:
        found, instruction = [], self.first
        while instruction is not None:
            found.append(instruction)
            instruction = instruction.next
        return found

    @property
    def label(self) -> str:
        """The block's name, or else its position in the function."""
        return self.name or str(self.function.blocks.index(self))

    @property
    def phis(self) -> list[Phi]:
        found, instruction = [], self.first
        while isinstance(instruction, Phi):
            found.append(instruction)
            instruction = instruction.next
        return found

    @property
    def first_non_phi(self) -> Instruction:
        phis = self.phis
        instruction = phis[-1].next if phis else self.first
        assert instruction is not None
        return instruction

    @property
    def is_terminated(self) -> bool:
        return self.last is not None and self.last.is_terminator

    @property
    def terminator(self) -> Instruction:
        assert self.last is not None and self.last.is_terminator, f"{self!r} has no terminator"
        return self.last

    @property
    def successors(self) -> list[Block]:
        """The blocks that this one can jump to, each once. `terminator.targets` has one for each edge."""
        return list(dict.fromkeys(self.terminator.targets)) if self.is_terminated else []

    @property
    def predecessors(self) -> list[Block]:
        """The blocks that can jump to this one, each once."""
        return [user.parent for user in self.uses if user.parent is not None]

    def insert(self, instruction: AnyInstruction, before: Instruction | None = None) -> AnyInstruction:
        """Move `instruction` here: before the given one, else to the very end."""
        if instruction.parent is not None:
            instruction.parent.remove(instruction)
        after = self.last if before is None else before.previous
        instruction.parent = self
        self._link(after, instruction)
        self._link(instruction, before)
        low = after.order if after else 0
        instruction.order = (low + before.order) // 2 if before else low + _ORDER_GAP
        self._numbered &= instruction.order > low
        self.function.edited(instruction.is_terminator)
        return instruction

    def remove(self, instruction: Instruction) -> None:
        """Unlink `instruction`, which keeps its operands. Its debug records stay in this block."""
        if instruction.debug_records and instruction.next is not None:
            instruction.next.debug_records = instruction.debug_records + instruction.next.debug_records
            instruction.debug_records = ()
        elif instruction.previous is not None and instruction.previous.is_terminator:  # Its replacement.
            instruction.previous.debug_records += instruction.debug_records
            instruction.debug_records = ()
        self._link(instruction.previous, instruction.next)
        instruction.parent = instruction.previous = instruction.next = None
        self.function.edited(instruction.is_terminator)

    def _link(self, earlier: Instruction | None, later: Instruction | None) -> None:
        if earlier is None:
            self.first = later
        else:
            earlier.next = later
        if later is None:
            self.last = earlier
        else:
            later.previous = earlier

    def number_instructions(self) -> None:
        """Make `Instruction.order` grow along the block."""
        if not self._numbered:
            for position, instruction in enumerate(self, 1):
                instruction.order = position * _ORDER_GAP
            self._numbered = True


class Function(Global):
    """A definition or a declaration. A body that was read from text is parsed when first asked for."""

    def __init__(
        self, module: Module, name: str, signature: FunctionType, spelling: str = "", type: Type = PTR
    ) -> None:
        super().__init__(type, name, spelling)
        self.module = module
        self.signature = signature
        self.parameters = [Argument(type) for type in signature.parameters]  # Without parsing the body.
        self.prefix = ""  # Linkage, calling convention and the result's attributes.
        self.suffix = ""  # Attribute group, section, personality and metadata.
        self.unparsed_body: list[str] | None = None
        self.parse_body: Callable[[Function, list[str]], None] | None = None
        self.taken_blocks: dict[str, Block] = {}  # By the spelling in `blockaddress` constants.
        self.cache: dict[Any, Any] = {}  # Analyses that any edit discards.
        self.control_flow_cache: dict[Any, Any] = {}  # Analyses that depend on blocks and edges alone.
        self._blocks: list[Block] = []

    @property
    def is_declaration(self) -> bool:
        return self.unparsed_body is None and not self._blocks

    def _parse(self) -> None:
        """Parse the body if it is still text.

        It is parsed whole or not at all, since Ctrl-C or another thread may come in between.
        """
        if self.unparsed_body is None:
            return
        with lock:
            if self.unparsed_body is not None:
                assert self.parse_body is not None
                for parameter in self.parameters:
                    parameter.uses.clear()
                self.parse_body(self, self.unparsed_body)
                self.unparsed_body = None

    @property
    def arguments(self) -> list[Argument]:
        """The parameters, with all their uses known."""
        self._parse()
        return self.parameters

    @property
    def blocks(self) -> list[Block]:
        """The blocks, the entry first. Callers must not change the list."""
        self._parse()
        return self._blocks

    @blocks.setter
    def blocks(self, blocks: list[Block]) -> None:
        self._blocks = blocks
        self.edited(control_flow=True)

    @property
    def entry(self) -> Block:
        return self.blocks[0]

    @property
    def attributes(self) -> tuple[str, ...]:
        """The function's attributes, such as ("nounwind", "memory(none)", '"target-cpu"="haswell"')."""
        return self.module.attributes_in(self.suffix)

    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.blocks for instruction in block]

    def add_block(self, name: str = "") -> Block:
        block = Block(self, name)
        self.blocks.append(block)
        self.edited(control_flow=True)
        return block

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a model and its IR cannot be pickled; send its Program, or what to_json() gives")

    def edited(self, control_flow: bool = False) -> None:
        self.cache.clear()
        if control_flow:
            self.control_flow_cache.clear()
