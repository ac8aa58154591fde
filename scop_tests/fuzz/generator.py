"""Random C kernels without undefined behaviour, shaped so that the optimizer finds work in them.

Counters stay within 0..max(n, m), so every subscript is below `extent(n, m)`. Integer arithmetic on data
is unsigned, and floating-point data is never converted to an integer.
"""

import random
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from scop_tests.fuzz.kinds import KINDS

ELEMENTS = {
    "double": np.float64,
    "float": np.float32,
    "unsigned": np.uint32,
    "unsigned long": np.uint64,
    "unsigned short": np.uint16,
    "unsigned char": np.uint8,
}
MATRICES, VECTORS, SCALARS = ("A", "B", "C"), ("x", "y"), ("s", "t")


def extent(n, m):
    return 2 * (n + m) + 4


@dataclass(frozen=True)
class Kernel:
    """`T f(I n, I m, I p, T *A, T *B, T *C, T *x, T *y, int *index)`; `p` is the length of a row."""

    source: str
    dtype: type


def random_kernel(seed, kind=None):
    """`kind` is a key of `KINDS`. Without one the nests are the writer's own."""
    writer = Writer(random.Random(seed))
    return Kernel(writer.function(kind), ELEMENTS[writer.element])


class Writer:
    def __init__(self, rng):
        self.rng = rng
        self.element = rng.choices(list(ELEMENTS), [6, 3, 3, 1, 1, 1])[0]
        self.is_float = self.element in ("double", "float")
        self.is_flat = rng.random() < 0.5
        self.index = rng.choices(["int", "long", "unsigned long", "unsigned"], [5, 3, 2, 1])[0]
        self.oddness = rng.choice([0.05, 0.15, 0.35])  # How often a choice leaves the textbook form.
        self.storage = rng.choices(["plain", "table", "triangle"], [16, 3, 1])[0]
        self.is_flat |= self.storage != "plain"
        self.has_flags = rng.random() < 0.1

    def odd(self):
        return self.rng.random() < self.oddness

    def function(self, kind):
        rng, element = self.rng, self.element
        shapes = (
            [self.free_nest] * 4
            + [self.contraction] * 3
            + [self.stencil, self.solver, self.search, self.scratch, self.shuffle, self.window]
        )
        shapes = [lambda: KINDS[kind](self)] if kind else shapes
        body = " ".join(rng.choice(shapes)() for _ in range(rng.choice([1, 1, 1, 2])))
        arrays = [f"{element} *{name}" if self.is_flat else f"{element} {name}[][p]" for name in MATRICES]
        arrays += [f"{element} *{name}" for name in VECTORS]
        sizes = ", ".join(f"{self.index} {name}" for name in "nmp")
        result = rng.choice(["s", "s + t", "0", "0"])
        return (
            f"{element} f({sizes}, {', '.join(arrays)}, const int *index) {{\n"
            f"{element} s = 1, t = x[1];\n{self.tables()}{body}\nreturn {result};\n}}\n"
        )

    def tables(self):
        """For some sizes the rows are in reverse order, or two of them are one."""
        if self.storage != "table":
            return ""
        rows = "long rows = 2 * ((long)n + m) + 4;\n"
        for name in MATRICES:
            row = self.rng.choice(["r", "r", "rows - 1 - r", "n == 33 && r == 5 ? 4 : r"])
            rows += f"{self.element} *{name}_rows[600];\n"
            rows += f"for (long r = 0; r < rows; r++) {name}_rows[r] = {name} + ({row}) * p;\n"
        return rows

    def loop(self, counter, outer, body):
        rng = self.rng
        type = rng.choice(["int", "long", "short", "unsigned"]) if self.odd() else self.index
        low, high = "0", rng.choice("nm")
        if outer and rng.random() < 0.25:
            other = rng.choice(outer)
            low, high = rng.choice([(other, high), (f"{other} + 1", high), (low, other)])
        elif self.odd():
            low = "1"
        header = f"{type} {counter} = {low}; {counter} < {high}; {counter}++"
        if self.odd():
            header = rng.choice(
                [
                    f"long {counter} = (long){high} - 1; {counter} >= (long){low}; {counter}--",
                    f"{type} {counter} = {low}; {counter} < {high}; {counter} += {rng.choice([2, 3])}",
                    f"{type} {counter} = {low}; {counter} + 1 < {high}; {counter}++",
                    f"{type} {counter} = {low}; {counter} < {high} && {counter} < 9; {counter}++",
                ]
            )
        return f"for ({header}) {{\n{body}}}\n"

    def nest(self, counters, body, outer=()):
        for depth in reversed(range(len(counters))):
            body = self.loop(counters[depth], [*outer, *counters[:depth]], body)
        return body

    def subscript(self, counter, counters):
        if not self.odd():
            return counter
        other = self.rng.choice(counters)
        forms = [f"{counter} + 1"] * 3 + [f"{counter} + 2", f"2 * {counter}", f"{counter} + {other}", "0"]
        return self.rng.choice([*forms, f"n + m - {counter}", f"{counter} / 2", f"index[{counter}]", other])

    def at(self, array, row, column):
        if self.storage == "table":
            return f"{array}_rows[{row}][{column}]"
        if self.storage == "triangle" and array == "A":
            return f"A[(long)({row}) * ((long)({row}) + 1) / 2 + {column}]"
        return f"{array}[({row}) * p + {column}]" if self.is_flat else f"{array}[{row}][{column}]"

    def cell(self, counters):
        rng = self.rng
        if len(counters) == 1 or rng.random() < 0.25:
            return f"{rng.choice(VECTORS)}[{self.subscript(rng.choice(counters), counters)}]"
        pair = counters[-2:] if rng.random() < 0.5 else rng.sample(counters, 2)
        return self.at(rng.choice(MATRICES), *(self.subscript(counter, counters) for counter in pair))

    def product(self, left, right):
        return f"{left} * {right} / 8" if self.is_float and self.odd() else f"{self.unit} * {left} * {right}"

    @property
    def unit(self):
        """A factor that keeps floating-point values finite and integer arithmetic unsigned."""
        return f"({self.element})0.125" if self.is_float else "3u"

    def value(self, counters, depth=2):
        rng = self.rng
        if depth == 0 or rng.random() < 0.25:
            if self.odd():
                return rng.choice([*SCALARS, "2", f"({self.element}){rng.choice(counters)}"])
            return self.cell(counters)
        left, right = self.value(counters, depth - 1), self.value(counters, depth - 1)
        if self.has_flags and rng.random() < 0.3:
            return f"({self.flag()} ? {left} : {right})"
        if self.odd():
            return self.special(left, right, rng.choice(counters))
        if rng.random() < 0.4:
            return f"({self.product(left, right)})"
        return f"({self.unit} * {left} {rng.choice('+-')} {right})"

    def flag(self):
        return self.rng.choice(["(n & 1)", "(m & 2)", "m == 17", "m == 64", "x != y"])

    def special(self, left, right, counter):
        forms = [f"({left} < {right} ? {left} : {right})", f"({self.element})(signed char)index[{counter}]"]
        if self.is_float:
            forms += [f"__builtin_{name}({left})" for name in ("fabs", "sqrt", "sqrtf", "sin")]
            forms += [f"({left} > 0 ? __builtin_sqrt({left}) : {right})"]
        else:
            forms += [f"({left} ^ (0u + {right}) >> 1)", f"({right} ? {left} / {right} : 1u)"]
        return self.rng.choice(forms)

    def condition(self, counters):
        rng = self.rng
        first, second = rng.choice(counters), rng.choice([*counters, "m", "3"])
        affine = [
            f"{first} < {second}",
            f"{first} != {second}",
            f"{first} % 3 == 1",
            f"{first} + {second} > n",
        ]
        return rng.choice([*affine, *[f"{self.cell(counters)} > {self.value(counters, 0)}"] * 4])

    def statement(self, counters):
        rng = self.rng
        target = rng.choice(SCALARS) if rng.random() < 0.25 else self.cell(counters)
        text = f"{target} {rng.choice(['=', '=', '+=', '-='])} {self.value(counters)};\n"
        if self.has_flags and rng.random() < 0.2:
            return f"switch (m & 3) {{ case 0: {text} case 1: t += 1; break; default: {text} }}\n"
        if self.odd() and self.odd():
            array = rng.choice(MATRICES)
            even, uneven = (self.at(array, counters[0], f"2 * {counters[-1]} + {k}") for k in "01")
            between = f"if ({self.condition(counters)}) {even} = 2;\n" if rng.random() < 0.5 else text
            return f"{even} = {self.value(counters, 1)};\n{between}{uneven} = {self.value(counters, 1)};\n"
        if self.odd() and self.odd():
            return self.irregular(text, counters)
        if self.odd():
            otherwise = rng.choice(["", "", f"else {self.cell(counters)} = s;\n", "else break;\n"])
            return f"if ({self.condition(counters)}) {text}{otherwise}"
        return text

    def irregular(self, text, counters):
        counter, size = self.rng.choice(counters), f"(n + 1) / 2 * sizeof({self.element})"
        row = self.at(self.rng.choice(MATRICES), counter, "0")
        return self.rng.choice(
            [
                f"switch (index[{counter}] & 3) {{ case 0: {text} case 1: t += 1; break; case 3: {text} }}\n",
                f"for (int rest = index[{counter}] & 7; rest; rest >>= 1) {{ {text} }}\n",
                f"__builtin_memset(&{row}, 0, {size});\n",
                f"__builtin_memmove(y, &{row}, {size});\n",
            ]
        )

    def extra(self, counters):
        return self.statement(counters) if self.odd() else ""

    def free_nest(self, counters=()):
        rng = self.rng
        inner = [*counters, "ijk"[len(counters)]]
        parts = [
            self.statement(inner) for _ in range(rng.choice([0, 0, 1] if len(inner) == 1 else [1, 1, 2]))
        ]
        if len(inner) < 3 and (not parts or rng.random() < 0.4):
            parts += [self.free_nest(inner) for _ in range(rng.choice([1, 1, 1, 2]))]
        rng.shuffle(parts)
        return self.loop(inner[-1], counters, "".join(parts))

    def contraction(self):
        rng = self.rng
        outer = rng.choice([["i", "j"], ["i", "j"], ["i"]])
        counters = [*outer, "k"]

        def operand(array, counter):
            row, column = (self.subscript(c, counters) for c in rng.sample([counter, "k"], 2))
            if self.has_flags:
                return f"({self.flag()} ? {self.at(array, row, column)} : {self.at(array, column, row)})"
            return self.at(array, row, column)

        result = self.at("C", "i", "j") if "j" in outer else "y[i]"
        arrays = rng.choices(MATRICES, k=2) if self.odd() else ("A", "B")
        term = self.product(operand(arrays[0], "i"), operand(arrays[1], "j") if "j" in outer else "x[k]")
        if self.odd():
            term = self.special(f"({term})", "x[k]", rng.choice(counters))
        if rng.random() < 0.4:
            return self.nest(
                rng.sample(counters, len(counters)), f"{result} += {term};\n{self.extra(counters)}"
            )
        start = rng.choice(["s = 0;\n", "s = 0;\n", f"s = {result};\n", ""])
        end = rng.choice([f"{result} = s;\n", f"{result} += {self.unit} * s;\n"])
        inner = self.loop("k", outer, f"s += {term};\n{self.extra(counters)}")
        return self.nest(outer, start + inner + end + self.extra(outer))

    def scratch(self):
        """Each row fills a vector, works on it and uses it up. A local one is read only where it is set."""
        rng, counters = self.rng, ["i", "j"]
        row, bound = rng.choice(["w", "y"]), rng.choice(["m", "m", "n", "i + 1"])
        cell = f"{row}[{rng.choice(['j', 'j', 'j + 1', '2 * j'])}]"
        term = self.product(self.at("A", "i", "k"), self.at("B", *rng.sample("jk", 2)))

        def each(body):
            return f"for ({self.index} j = 0; j < {bound}; j++) {{\n{body}}}\n"

        fills = [
            each(f"t = 0;\n{self.loop('k', [], f't += {term};')}{cell} = t;\nif (t > s) s = t;\n"),
            each(f"{cell} = 0;\n") + self.loop("k", [], each(f"{cell} += {term};\n")),
            each(f"{cell} = {self.value(counters)};\n"),
        ]
        steps = [f"s += {cell};", f"{cell} -= s;", f"s = {self.unit} * s + {cell}; {cell} = s;", ""]
        uses = [
            each(f"{self.at('C', *rng.sample('ij', 2))} = {cell} + s;\n"),
            each(f"s += {cell};\n") + "x[i] = s;\n",
            self.nest(
                "k", each(f"{self.at('C', 'i', 'k')} += {self.product(cell, self.at('B', 'j', 'k'))};\n")
            ),
        ]
        start = f"{self.element} w[1024];\n" * (row == "w") + ("" if self.odd() else "s = 0;\n")
        middle = each(rng.choice(steps) + self.extra(counters).replace("else break;", ""))
        return self.loop("i", [], start + rng.choice(fills) + middle + rng.choice(uses))

    def shuffle(self):
        """Scalars that branches set, copy and swap, in a nest that gains from an interchange."""
        rng, names = self.rng, ["u", "v", *SCALARS[: self.odd()]]

        def cell():
            return self.at(rng.choice(MATRICES), "j", "i")

        def computed(name):
            return f"{name} = {cell()} / {rng.choice('3579')}; "

        def step(depth):
            one, other = rng.sample(names, 2)
            plain = [f"{one} = {other}; ", f"{cell()} = {one}; ", f"{one} += {other}; ", computed(one)]
            plain += [f"{{ {self.element} r = {one}; {one} = {other}; {other} = r; }} "]
            if depth == 0 or rng.random() < 0.5:
                return rng.choice(plain)
            body = f"{step(depth - 1)}{step(0)}{cell()} += 1; "
            if rng.random() < 0.2:
                return self.loop("k", ["i", "j"], body) if depth == 1 else body
            return f"if ({test()}) {{ {body}}} " + rng.choice(["", f"else {{ {step(depth - 1)}}} "])

        def test():
            return self.condition(["i", "j"]) if self.odd() else rng.choice(["i < j", "i >= j", "j > 2"])

        first, second = (computed("u") + computed("v") for _ in "ab")
        start = f"{self.element} u, v; " + rng.choice(
            [first, f"if ({test()}) {{ {first}}} else {{ {second}}} "]
        )
        steps = "\n".join(step(2) for _ in range(rng.randint(2, 4)))
        return self.nest("ij", f"{start}\n{steps}\n{cell()} = {rng.choice(names)};\n")

    def stencil(self):
        rng = self.rng
        pairs = rng.choice([[("A", "A")], [("A", "B"), ("B", "A")], [("A", "B"), ("B", "C")]])
        rotated = rng.choice(["", "", "AB", "ABC"]) if self.storage == "plain" else ""
        pairs, sweeps = [("B", "A")] if rotated else pairs, ""
        for written, read in pairs:
            points = [self.at(read, f"i + {rng.randrange(3)}", f"j + {rng.randrange(3)}") for _ in range(3)]
            total = " + ".join(f"{self.unit} * {point}" for point in points)
            sweeps += self.nest(
                "ij", f"{self.at(written, 'i + 1', 'j + 1')} = {total};\n{self.extra(['i', 'j'])}"
            )
        if rotated:
            sweeps += f"void *old = A; {'; '.join(f'{a} = {b}' for a, b in pairwise([*rotated, 'old']))};\n"
        return self.loop("k", [], sweeps) if rng.random() < 0.8 else sweeps

    def window(self):
        """Short inner loops, with a local array or a stride that is 0, 1 or 2 at run time."""
        rng = self.rng
        row, column = rng.choice(
            [("i + u", "j + v"), ("i * q + u", "j * q + v"), ("(i + u) % n", "(j + v) % m")]
        )
        term = self.product(self.at("A", row, column), rng.choice(["x[u + v]", self.at("B", "u", "v")]))
        total = rng.choice(["sum[0]", "sum[v]"])
        update = f"{rng.choice(['', '', 'if (u != v) ', 'if (i + u < m) '])}{total} += {term};"
        body = f"{self.element} sum[3] = {{0}};\n"
        body += f"for (int u = 0; u < 3; u++) for (int v = 0; v < {rng.choice('23')}; v++) {update}\n"
        body += f"{self.at('C', 'i', 'j')} = sum[0] - sum[1];\n{self.extra(['i', 'j'])}"
        nest = self.nest(rng.choice(["ij", "ji"]), body)
        return f"if (n > 0 && m > 0) {{ {self.index} q = index[0] % 3; {nest} }}\n"

    def solver(self):
        rng = self.rng
        order, bound = rng.choice(["ijk", "ikj", "kij"]), rng.choice(["i", "j", "n"])
        update = (
            f"{self.at('A', 'i', 'j')} -= {self.product(self.at('A', 'i', 'k'), self.at('A', 'k', 'j'))};\n"
        )
        if order != "ijk":
            return self.nest(order, update)
        inner = f"for ({self.index} k = 0; k < {bound}; k++) {update}"
        return self.nest("ij", inner + self.extra(["i", "j"]))

    def search(self):
        rng = self.rng
        rare = "> 0.97" if self.is_float else "% 61 == 0"
        test = rng.choice(
            [
                f"x[j] {rare}",
                f"x[j] {rare} || y[j + 1] {rare}",
                "x[j] == y[j]",
                "index[j] == m",
                "j && x[j - 1] == x[j]",
            ]
        )
        leave = rng.choice(["break;", "{ s = j; break; }", "return j;"])
        before, after = (
            rng.choice(
                [
                    "",
                    "",
                    "y[j] = x[j];\n",
                    "t += x[j];\n",
                    "y[j] += 1;\n",
                    "s = x[j];\n",
                    "if (x[j] > t) t = x[j];\n",
                ]
            )
            for _ in "ab"
        )
        text = self.loop("j", [], f"{before}if ({test}) {leave}\n{after}")
        return self.loop("i", [], text + self.statement(["i"])) if self.odd() else text
