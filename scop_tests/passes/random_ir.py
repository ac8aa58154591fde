"""Random functions full of near-redundancies: repeated statements with other flags, twin arms, twin counters.

They are written with variables in stack slots, which LLVM's SROA turns into SSA values. Jumps go anywhere,
so there are irreducible cycles too; a fuel counter ends them all.
"""

import random

from polyscop.native import Target, worker
from polyscop.native.isolation import in_child

VARIABLES = 5
CONSTANTS = (0, 0, 1, 1, 2, 3, 7, -1, 127, -128)
FLAGS = {
    **dict.fromkeys(("add", "sub", "mul", "shl"), ("nsw", "nuw", "nuw nsw")),
    **dict.fromkeys(("lshr", "ashr"), ("exact",)),
    "or": ("disjoint",),
    "getelementptr": ("inbounds",) * 3,
}
OPERATIONS = (
    "add add add add sub sub mul mul and or xor shl lshr ashr udiv sdiv urem srem smin smax umin umax"
)
PREDICATES = "eq eq eq ne ne slt sle sgt sge ult ule ugt uge"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.count, self.history = [], 0, []
        self.flag_rate = self.random.choice((0, 0.1, 0.4))
        self.operations = self.random.sample(OPERATIONS.split(), self.random.choice((1, 3, 10)))

    def emit(self, text):
        self.count += 1
        self.lines.append(f"%t{self.count} = {text}")
        return f"%t{self.count}"

    def flagged(self, opcode):
        has_flag = opcode in FLAGS and self.random.random() < self.flag_rate
        return f"{opcode} {self.random.choice(FLAGS[opcode])}" if has_flag else opcode

    def tree(self, depth):
        """An expression as nested tuples. Earlier ones come back, changed a little or not at all."""
        choice, roll = self.random.choice, self.random.random()
        if depth == 0 or roll < 0.15:
            is_constant = self.random.random() < 0.3
            return ("constant", choice(CONSTANTS)) if is_constant else ("variable", choice(range(VARIABLES)))
        if roll < 0.4 and self.history:
            return self.varied(choice(self.history[-6:]))
        if roll < 0.5:
            found = ("load", self.place(depth - 1))
        elif roll < 0.57:
            found = ("select", self.test(depth - 1), self.tree(depth - 1), self.tree(depth - 1))
        else:
            found = (choice(self.operations), self.tree(depth - 1), self.tree(depth - 1))
        self.history.append(found)
        return found

    def varied(self, tree):
        if tree[0] not in self.operations:
            return tree
        opcode, left, right = tree
        other = self.tree(0)
        return self.random.choice(
            [tree, (opcode, right, left), (opcode, left, other), (opcode, (opcode, left, other), right)]
        )

    def test(self, depth):
        return self.random.choice(PREDICATES.split()), self.tree(depth), self.tree(0)

    def place(self, depth):
        index = self.tree(depth) if self.random.random() < 0.3 else ("constant", self.random.randrange(2))
        return (
            self.random.choice("ppq"),
            index,
            self.random.choice((None, None, 0, 1)),
            self.random.choice((8, 8, 8, 16)),
        )

    def value(self, tree):
        opcode, *parts = tree
        if opcode in ("constant", "variable"):
            return str(parts[0]) if opcode == "constant" else self.emit(f"load i8, ptr %v{parts[0]}")
        if opcode == "load":
            loaded = self.emit(f"load i{parts[0][3]}, ptr {self.address(parts[0])}, align 1")
            return loaded if parts[0][3] == 8 else self.emit(f"trunc i16 {loaded} to i8")
        if opcode == "select":
            condition, a, b = self.condition(parts[0]), self.value(parts[1]), self.value(parts[2])
            return self.emit(f"select i1 {condition}, i8 {a}, i8 {b}")
        a, b = map(self.value, parts)
        if opcode[1:] in ("min", "max"):
            return self.emit(f"call i8 @llvm.{opcode}.i8(i8 {a}, i8 {b})")
        if opcode in ("shl", "lshr", "ashr") or opcode[1:] in ("div", "rem"):
            b = self.emit(f"and i8 {b}, 7") if b[0] == "%" else int(b) & 7
            b = self.emit(f"or i8 {b}, 1") if opcode[1:] in ("div", "rem") else b
        return self.emit(f"{self.flagged(opcode)} i8 {a}, {b}")

    def condition(self, test):
        found = self.emit(f"icmp {test[0]} i8 {self.value(test[1])}, {self.value(test[2])}")
        if self.random.random() < 0.15:
            return self.emit(
                f"{self.random.choice(('and', 'or'))} i1 {found}, {self.condition(self.test(0))}"
            )
        return found

    def address(self, place):
        base, tree, addend, _ = place
        index = self.value(tree)
        index = self.emit(f"and i8 {index}, 15") if tree[0] != "constant" else int(index) & 15
        if addend is not None:
            term = self.emit(f"and i8 {self.value(('variable', addend))}, 15")
            index = self.emit(f"{self.flagged('add')} i8 {index}, {term}")
        wide = self.emit(f"{self.random.choice(('sext', 'sext', 'zext'))} i8 {index} to i64")
        return self.emit(f"{self.flagged('getelementptr')} i8, ptr %{base}, i64 {wide}")

    def statement(self):
        roll = self.random.random()
        target = self.random.randrange(VARIABLES) if roll < 0.5 else self.place(1) if roll < 0.75 else None
        return target, self.tree(2)

    def execute(self, target, tree):
        value = self.value(tree)
        if target is None:
            self.lines.append(f"call void @observe(i8 {value})")
        elif isinstance(target, int):
            self.lines.append(f"store i8 {value}, ptr %v{target}")
        else:
            value = value if target[3] == 8 else self.emit(f"sext i8 {value} to i16")
            self.lines.append(f"store i{target[3]} {value}, ptr {self.address(target)}, align 1")

    def diamond(self):
        condition = self.condition(self.test(1))
        name, statements = f"d{self.count}", [self.statement() for _ in range(self.random.randint(1, 2))]
        self.lines.append(f"br i1 {condition}, label %{name}a, label %{name}b")
        for arm in "ab":
            self.lines.append(f"{name}{arm}:")
            for target, tree in statements:
                self.execute(target, self.varied(tree) if self.random.random() < 0.5 else tree)
            self.lines.append(f"br label %{name}")
        self.lines.append(f"{name}:")

    def block(self, number, last):
        self.lines.append(f"b{number}:")
        for _ in range(self.random.randint(0, 4)):
            roll = self.random.random()
            if roll < 0.25:
                self.diamond()
            elif roll < 0.35:
                for variable in (0, 1):
                    self.execute(variable, ("add", ("variable", variable), ("constant", 1)))
            else:
                self.execute(*self.statement())
        roll, ahead = self.random.random(), f"label %b{self.random.randint(number + 1, last)}"
        if roll < 0.35:
            fuel = self.emit(f"add i8 {self.emit('load i8, ptr %fuel')}, -1")
            self.lines.append(f"store i8 {fuel}, ptr %fuel")
            condition, ahead = (
                self.emit(f"icmp sgt i8 {fuel}, 0"),
                f"label %b{self.random.randint(0, number)}",
            )
        elif roll < 0.45:
            cases = f"i8 0, {ahead} i8 1, label %b{self.random.randint(number + 1, last)}"
            self.lines.append(f"switch i8 {self.value(self.tree(1))}, label %b{number + 1} [ {cases} ]")
            return
        else:
            condition = self.condition(self.test(1))
        self.lines.append(f"br i1 {condition}, {ahead}, label %b{number + 1}")

    def function(self, name):
        self.lines += [f"define i8 @{name}(i8 %x, i8 %y, i8 noundef %z, ptr %p, ptr %q) {{"]
        self.lines += ["%fuel = alloca i8", "store i8 4, ptr %fuel"]
        for variable in range(VARIABLES):
            start = self.random.choice(("%x", "%y", "%z", "%x", "%y", "0", "1"))
            self.lines += [f"%v{variable} = alloca i8", f"store i8 {start}, ptr %v{variable}"]
        self.lines.append("br label %b0")
        last = self.random.randint(1, 6)
        for number in range(last):
            self.block(number, last)
        self.lines.append(f"b{last}:")
        for _ in range(2):
            self.execute(None, self.tree(2))
        self.lines += [f"ret i8 {self.value(self.tree(2))}", "}"]
        return "\n".join(self.lines)


def random_module(seeds):
    """IR text with a function `@fSEED(i8 x, i8 y, i8 z, ptr p, ptr q)` for each seed."""
    functions = [Writer(seed).function(f"f{seed}") for seed in seeds]
    observe = "define void @observe(i8 %v) memory(inaccessiblemem: write) {\nret void\n}"
    text = "\n".join([*functions, observe])
    return in_child(worker.run_passes, text, ("sroa",), (Target.host().triple, "", ""))
