"""Which accesses of a round must be tested against which stores.

A round does all its loads before any of its stores. That is right if no load reads what the round stores,
so each load is compared with the span of each store just before it runs. Only the stores need a stride:
the loads may go anywhere. One overlap is allowed. An element of the lane's own, such as `x[i]`, is a cell,
and a load of it gets what the lane has stored there so far.
"""

from dataclasses import dataclass, field
from itertools import combinations

from polyscop.analysis.alias import alias_analysis
from polyscop.ir import Instruction, Load, MemoryInstruction, Store, Value
from polyscop.ir.debuginfo import location
from polyscop.passes.exits.shape import Unsuitable
from polyscop.passes.lockstep.body import VectorBody
from polyscop.passes.lockstep.counted import StridedAddress, may_change, values_in


@dataclass(eq=False)
class Written:
    """The stores of a loop that have one address and type."""

    address: StridedAddress
    size: int
    stores: list[Store] = field(default_factory=list)

    @property
    def is_cell(self) -> bool:
        """Whether each iteration has an element of its own."""
        return abs(self.address.stride.constant or 0) >= self.size

    def matches(self, access: MemoryInstruction, address: StridedAddress | None) -> bool:
        return address == self.address and access.accessed_type == self.stores[0].accessed_type


class Overlaps:
    """Raises `Unsuitable` for a dependence within `width` iterations that is certain or cannot be tested."""

    def __init__(self, body: VectorBody, width: int) -> None:
        self.body, self.counted, self.width = body, body.counted, width
        self.written: dict[Instruction, Written] = {}  # By store.
        for store in self.counted.writers:
            if isinstance(store, Store) and (address := self.counted.stream(store.pointer)):
                known = (each for each in self.written.values() if each.matches(store, address))
                self.written[store] = next(known, None) or Written(address, self.size(store))
                self.written[store].stores.append(store)
        self.cells = list(dict.fromkeys(self._cell(i) for i in body.instructions if isinstance(i, Store)))
        self.pairs = [pair for pair in combinations(self.cells, 2) if self._may_collide(*pair)]
        self.threats = {load: self._threats(load, body.addresses[load]) for load in body.loads}
        self.fixed = {load: self._threats(load, self.counted.strided(load.pointer)) for load in self._fixed()}
        self.sources = {
            load: cell
            for load in body.loads
            for cell in self.cells
            if cell.matches(load, body.addresses[load])
        }

    def size(self, access: MemoryInstruction) -> int:
        return self.counted.function.module.layout.store_size(access.accessed_type)

    def _cell(self, store: Store) -> Written:
        if store not in self.written or not self.written[store].is_cell:
            raise Unsuitable.at(store, "is not to one element for each iteration")
        return self.written[store]

    def _fixed(self) -> list[Load]:
        """The loads that counts and addresses take to be constant."""
        addresses = [*self.body.addresses.values(), *(each.address for each in self.written.values())]
        polynomials = [self.counted.count, *(step for _, step in self.counted.counters.values())]
        polynomials += [address.exact for address in addresses if address]
        pending = [value for polynomial in polynomials for value in values_in(polynomial)]
        found: dict[Value, None] = {}
        while pending:
            if (value := self.counted.fixed.get(pending.pop())) and value not in found:
                found[value] = None
                pending += value.operands
        return [value for value in found if isinstance(value, Load)]

    def _threats(self, load: Load, address: StridedAddress | None) -> list[Written]:
        threats = []
        for writer in (writer for writer in self.counted.writers if may_change(writer, load)):
            written = self.written.get(writer)
            if written is None:
                raise Unsuitable.at(writer, f"may change what the load at {location(load)} reads")
            if written.is_cell and written.matches(load, address):
                continue
            if address is None or self._needs_test(written, load, address, range(self.width)):
                threats.append(written)
        return list(dict.fromkeys(threats))

    def _may_collide(self, one: Written, other: Written) -> bool:
        first, second = one.stores[0], other.stores[0]
        if alias_analysis(first.function).distinct_objects(first.pointer, second.pointer):
            return False
        return self._needs_test(one, second, other.address, range(1 - self.width, self.width))

    def _needs_test(
        self, written: Written, access: MemoryInstruction, address: StridedAddress, later: range
    ) -> bool:
        """Whether only a run can tell if `access` meets `written`, any number of iterations in `later` on."""
        gap, stride = (address.start - written.address.start).constant, address.stride.constant
        if gap is None or stride is None or address.stride != written.address.stride:
            return True
        if any(-self.size(access) < gap + distance * stride < written.size for distance in later):
            place = location(written.stores[0])
            raise Unsuitable.at(access, f"depends on the store at {place} of a nearby iteration")
        return (address.exact - written.address.exact).constant is None
