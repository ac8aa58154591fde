"""Run integer IR by the rules of the language reference, with poison, which a native run would hide.

Poison is None, and undef is treated as poison. Objects lie `SPACING` apart and have `SIZE` bytes each.
"""

import operator

from polyscop.ir import ConstantInt, ConstantZero, IntType, Undef

SPACING, SIZE = 4096, 64
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "shl": operator.lshift}
LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


class UndefinedBehaviour(Exception):
    pass


def bits(value):
    return value.type.bits if isinstance(value.type, IntType) else 64


def signed(number, width):
    return number - (number >> (width - 1) << width)


def require(condition):
    if not condition:
        raise UndefinedBehaviour


def arithmetic(opcode, flags, width, a, b):
    if opcode == "shl" and b >= width:
        return None
    as_unsigned = ARITHMETIC[opcode](a, b)
    as_signed = ARITHMETIC[opcode](signed(a, width), b if opcode == "shl" else signed(b, width))
    result = as_unsigned % (1 << width)
    wraps = ("nuw" in flags and result != as_unsigned) or (
        "nsw" in flags and signed(result, width) != as_signed
    )
    return None if wraps else result


def divide(opcode, width, a, b):
    require(b)
    if a is None:
        return None
    if opcode[0] == "s":
        a, b = signed(a, width), signed(b, width)
        require((a, b) != (-1 << (width - 1), -1))
    quotient = abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
    return quotient if opcode.endswith("div") else a - quotient * b


def compute(instruction, values):
    """An operation that gives poison for any poison operand."""
    opcode, flags, width = instruction.opcode, instruction.flags, bits(instruction.operands[-1])
    a, b = values[0], values[-1]
    if opcode in ARITHMETIC:
        return arithmetic(opcode, flags, width, a, b)
    if opcode in LOGIC:
        return None if "disjoint" in flags and a & b else LOGIC[opcode](a, b)
    if opcode in ("lshr", "ashr"):
        is_poison = b >= width or ("exact" in flags and a % (1 << b))
        return None if is_poison else (signed(a, width) if opcode == "ashr" else a) >> b
    if opcode in ("zext", "sext", "trunc"):
        return (
            None if "nneg" in flags and signed(a, width) < 0 else signed(a, width) if opcode == "sext" else a
        )
    if opcode == "getelementptr":
        address = a + signed(b, width) * instruction.source_type.bits // 8
        is_inside = a // SPACING == address // SPACING and max(a % SPACING, address % SPACING) <= SIZE
        return address if is_inside or "inbounds" not in flags or not b else None
    name = instruction.predicate if opcode == "icmp" else instruction.intrinsic
    if name[0] == "s":
        a, b = signed(a, width), signed(b, width)
    if opcode == "icmp":
        return int(getattr(operator, name[-2:])(a, b))
    return {"min": min, "max": max}[name[1:]](a, b)


class Machine:
    """`memory` maps addresses to bytes. `trace` gets the argument of each call of `@observe`."""

    def __init__(self, memory):
        self.memory, self.trace, self.values = dict(memory), [], {}

    def get(self, value):
        if isinstance(value, ConstantInt):
            return value.unsigned
        if isinstance(value, Undef | ConstantZero):
            return None if isinstance(value, Undef) else 0
        return self.values[value]

    def run(self, function, arguments):
        self.values = dict(zip(function.arguments, arguments, strict=True))
        previous, block = None, function.entry
        while True:
            self.values |= {phi: self.get(phi.value_from(previous)) for phi in block.phis}
            for instruction in block.instructions[len(block.phis) : -1]:
                result = self.execute(instruction)
                self.values[instruction] = result and result % (1 << bits(instruction))
            if block.terminator.opcode == "ret":
                return self.get(block.terminator.operands[0])
            previous, block = block, self.successor(block.terminator)

    def successor(self, terminator):
        if len(terminator.operands) == 1:
            return terminator.operands[0]
        tested = self.get(terminator.operands[0])
        require(tested is not None)
        if terminator.opcode == "br":
            return terminator.targets[not tested]
        return next((to for case, to in terminator.cases if case.unsigned == tested), terminator.default)

    def execute(self, instruction):
        opcode = instruction.opcode
        values = [self.get(v) for v in (instruction.arguments if opcode == "call" else instruction.operands)]
        if opcode in ("load", "store"):
            return self.access(instruction, *values)
        if opcode == "call" and instruction.callee_name == "observe":
            return self.trace.append(values[0])
        if opcode == "select":
            return None if values[0] is None else values[2 - values[0]]
        if opcode[1:] in ("div", "rem"):
            return divide(opcode, bits(instruction), *values)
        return None if None in values else compute(instruction, values)

    def access(self, instruction, *values):
        require(values[-1] is not None)
        addresses = range(values[-1], values[-1] + instruction.accessed_type.bits // 8)
        require(all(address in self.memory for address in addresses))
        if instruction.opcode == "load":
            data = [self.memory[address] for address in addresses]
            return None if None in data else int.from_bytes(bytes(data), "little")
        for index, address in enumerate(addresses):
            self.memory[address] = values[0] and values[0] >> 8 * index & 255
        return None
