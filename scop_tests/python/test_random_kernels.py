"""Random kernels equal their Python functions: results, types, exceptions and every byte of memory.

Set POLYSCOP_SEEDS to try more of them.
"""

import os
import random

import numpy as np
import pytest

import polyscop as ps
from polyscop import pipeline
from scop_tests.python.overflowing import Endless, Subject
from scop_tests.python.support import assert_agrees, define, numbers, with_products

SEEDS = int(os.environ.get("POLYSCOP_SEEDS", 16))
DTYPES = [np.float64, np.float64, np.float32, np.int64, np.int32, np.uint8]
VIEWS = [lambda a: a, lambda a: a, lambda a: a.T, lambda a: a[1:, :-1], lambda a: a[::-1]]


class Writer:
    """Most subscripts are near the bounds that the compiler has to prove or check."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = []

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def index(self):
        def name():
            return self.pick(*self.counters * 3, "k", "1")

        if self.random.random() < 0.5:
            return name()
        forms = "{} + 1|{} - 1|{} - {}|n - 1 - {}|({} + {}) // 2|({} - {}) % 3|min({} + 2, n - 1)|max({} - 2, 0)|-{}|abs({} - 2)|p % 4|{} * {} & 3"  # noqa: E501
        return self.pick(*forms.split("|")).format(name(), name())

    def element(self):
        return self.pick(
            f"A[{self.index()}, {self.index()}]", f"B[{self.index()}][{self.index()}]", f"v[{self.index()}]"
        )

    def number(self, depth=2):
        if depth == 0:
            return self.pick(self.element, self.element, self.index, "s", "t", "x", "2", "0.5")
        a, b = self.number(depth - 1), self.number(self.random.randrange(depth))
        return self.pick(
            f"({a}) {self.pick('+', '+', '-', '*')} ({b})",
            f"({a}) + ({b})",
            f"({a}) {self.pick('/', '//', '%')} ({b})",
            f"{self.pick('min', 'max')}({a}, {b})",
            f"math.sqrt({self.pick('abs', 'abs', '')}({a}))",
            lambda: f"({a} if {self.condition()} else {b})",
        )

    def condition(self):
        relation = self.pick("<", "<=", ">", ">=", "==", "!=")
        return self.pick(
            f"{self.index()} {relation} {self.index()}",
            f"{self.number(0)} {relation} {self.number(0)}",
            f"0 <= {self.index()} < n",
            f"not ({self.index()} {relation} 2 or s > 1)",
        )

    def row(self, part):
        return self.pick(f"A[{self.index()}, {part}]", f"B[{part}, {self.index()}]", f"v[{part}]")

    def slices(self):
        parts = self.pick(["1:n", ":n - 1", "n - 1:0:-1"], [f":{self.index()}"], ["k:k + 2", "-2:", "0:4:2"])
        a, b, c = (self.row(self.pick(*parts)) for _ in range(3))
        return f"{a} = {b} + {c}"

    def loop(self, depth):
        span = self.pick(
            "n",
            "n",
            "len(v) - 1",
            "1, n - 1",
            "n - 1, -1, -1",
            "k, n, 2",
            "0, n, k",
            self.index,
            f"{self.index()}, n",
        )
        self.counters.append("ijl"[len(self.counters)])
        lines = [f"for {self.counters[-1]} in range({span}):", *self.block(depth - 1)]
        self.counters.pop()
        return lines

    def statement(self, depth):
        chance = self.random.random()
        if depth and chance < (0.35 if self.counters else 0.8):
            return self.loop(depth)
        if depth and chance < 0.55:
            otherwise = ["else:", *self.block(0)] * self.pick(0, 1)
            return [f"if {self.condition()}:", *self.block(depth - 1), *otherwise]
        if self.counters and chance > 0.93:
            return [f"if {self.condition()}:", f"    {self.pick('break', 'continue', 'return t')}"]
        update = self.pick("=", "+=")
        store = f"{self.element()} {update} {self.number()}"
        return [
            self.pick(
                store,
                store,
                self.slices,
                f"{self.pick('s', 't')} {update} {self.number(1)}",
                f"p {update} {self.index()}",
            )
        ]

    def block(self, depth):
        return [f"    {line}" for _ in range(self.random.randint(1, 2)) for line in self.statement(depth)]

    def kernel(self):
        lines = [
            "def kernel(A, B, v, n, k, x):",
            "    s, t, p = 0.0, 1, 0",
            *self.block(3),
            "    return s, t, p",
        ]
        return "\n".join(lines) + "\n"


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_with_the_whole_pipeline(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_with_llvm_alone(seed, monkeypatch):
    """Much quicker, so the front end gets more kernels."""
    monkeypatch.setattr(pipeline, "DEFAULT", [])
    check(1000 + seed)


def check(seed):
    writer = Writer(seed)
    kernel = ps.jit(define(writer.kernel()))
    choose = writer.random.choice
    matrix, vector, view = choose(DTYPES), choose(DTYPES), choose(VIEWS)
    a, b, v = numbers(8, 8, dtype=matrix), numbers(8, 8, dtype=matrix, seed=1), numbers(7, dtype=vector)
    for n, k, other in [(6, 1, b), (5, 2, b), (6, 1, a), (9, -1, b), (0, 0, b)]:
        assert_agrees(kernel, view(a), other, v, n, k, 1.5)


class LibraryWriter(Writer):
    """Kernels that also use squares, indices from data, products, reductions and the rest of NumPy."""

    def index(self):
        plain = super().index()
        return f"w[{self.pick(*self.counters, 'k')}]" if self.random.random() < 0.3 else plain

    def vector(self, part=None):
        row = self.row(part or self.pick(":n", "::-1", "1::2", f":{Writer.index(self)}"))
        if part:
            return self.pick(
                row, row, f"({row} * x)", f"{row}[::-1]", f"np.roll({row}, k)", f"np.cumsum({row})"
            )
        forms = "{0}|{0}|{0}[{0} > 0]|np.sort({0})|np.argsort({0})|np.concatenate(({0}, v))|np.repeat({0}, 2)"
        return self.pick(*forms.split("|"), "np.linspace(0, x, n)", "v[w]", "A[w, 1]").format(row)

    def number(self, depth=2):
        if self.random.random() < 0.5:
            return super().number(depth)
        part = self.pick(":n", f":{Writer.index(self)} % 7")
        reduction = self.pick(*"sum mean std var max prod nansum nanmean nanmin median linalg.norm".split())
        return self.pick(
            lambda: f"np.{reduction}({self.vector()})",
            lambda: f"np.{reduction}(A[:n, 1:] - B[:n, 1:n + 1], axis={self.pick(0, 1)})[{self.index()}]",
            lambda: self.pick("np.dot({}, {})", "({} @ {})").format(self.vector(part), self.vector(part)),
            lambda: f"(A[:n, {part}] @ {self.vector(part)})[{self.index()}]",
            lambda: f"np.searchsorted(np.sort(v), {self.element()})",
            lambda: f"({super(LibraryWriter, self).number(0)}) ** 2",
            lambda: f"Pair({self.element()}, s).{self.pick('first', 'second')}",
            lambda: f"scaled({self.element()})",
            lambda: f"maybe[{self.index()}]",
            lambda: f"{self.pick('A', 'B.T', 'A[k:, ::2]')}.flat[{self.index()}]",
            lambda: f"round({self.element()}{self.pick('', '.item()')}, {self.pick(1, 'k')})",
            lambda: f"int(np.isclose({self.element()}, {self.pick('s', 'x')}, 0.5))",
            lambda: f"np.append({self.vector()}, {self.element()})[{self.index()}]",
        )

    def slices(self):
        return self.pick(super().slices, "v[w] += 1", "v[v > s] = v[v > s] // 2", "v[:n].sort()")

    def loop(self, depth):
        if self.counters or self.random.random() < 0.7:
            return super().loop(depth)
        self.counters = ["i", "j"]
        lines, self.counters = ["for i, j in np.ndindex(n, 3):", *self.block(min(1, depth - 1))], []
        return lines

    def kernel(self):
        lines = [
            "def kernel(A, B, v, w, n, k, x):",
            "    s, t, p = 0.0, 1, 0",
            "    maybe, scaled = v if k < 2 else None, lambda y: y * t",
            *self.block(2),
            "    if k == 0:",
            "        raise KeyError(f'{s} {p}')",
            "    return s, t, p",
        ]
        return "\n".join(lines) + "\n"


class ComplexWriter(Writer):
    def number(self, depth=2):
        if depth == 0:
            return self.pick(self.element, self.element, self.index, "s", "t", "x", "1j", "0.5")
        a, b = self.number(depth - 1), self.number(self.random.randrange(depth))
        return self.pick(
            *[f"({a}) {self.pick('+', '-', '*', '*', '/')} ({b})"] * 3,
            self.pick(
                "abs({})", "({}).real", "({}).imag", "complex({}).conjugate()", "({}) ** 2", "-({})"
            ).format(a),
            self.pick("np.dot({0}, {0})", "np.sum({0} * {0})", "np.exp({0})[0]").format(self.row(":4")),
            lambda: f"({a} if {self.condition()} else {b})",
        )

    def condition(self):
        return self.pick(f"abs({self.number(0)}) < 1", f"{self.number(0)} != t", f"{self.index()} < 2")


@pytest.mark.parametrize("seed", range(SEEDS // 2))
@pytest.mark.parametrize("kind", [LibraryWriter, ComplexWriter])
def test_library_and_complex_numbers(kind, seed, monkeypatch):
    if seed % 8:
        monkeypatch.setattr(pipeline, "DEFAULT", [])
    writer = kind(seed)
    text = "import collections\nPair = collections.namedtuple('Pair', 'first second')\n" + writer.kernel()
    kernel, reference = ps.jit(define(text)), with_products(text)
    dtypes = [np.float64, np.float32, np.int32] if kind is LibraryWriter else [np.complex128, np.complex64]
    matrix, view = writer.random.choice(dtypes), writer.random.choice(VIEWS)
    a, b, v = numbers(8, 8, dtype=matrix), numbers(8, 8, dtype=matrix, seed=1), numbers(7, dtype=dtypes[0])
    for n, k, last in [(7, 1, -2), (7, 1, 8), (5, 2, 0), (0, 0, 0)]:
        rest = (np.array([3, 0, -1, 5, 5, last, 1]), n, k, 1.5) if kind is LibraryWriter else (n, k, 1.5 - 1j)
        assert_agrees(kernel, view(a), b, v, *rest, reference=reference)


class IntegerWriter(Writer):
    """Kernels on ints and NumPy's integers, whose values come near the ends of their types."""

    def index(self):
        return self.pick(*self.counters * 4, "k", "1", "-1")

    def number(self, depth=2):
        if depth == 0:
            whole = f"int({self.element()})"
            return self.pick(whole, whole, self.element, self.index, "s", "t", "x", "3", "2**31", "-(2**62)")
        a, b = self.number(depth - 1), self.number(self.random.randrange(depth))
        return self.pick(
            *[f"({a}) {self.pick('+', '+', '-', '*')} ({b})"] * 5,
            f"({a}) {self.pick('//', '%', '&', '|', '^')} ({b})",
            f"({a}) {self.pick('// 3', '% 1000003', '% 2**32', '>> 2', '<< 9', '** 2', '* 2')}",
            f"int({a}) * int({b}) {self.pick('& 0xFFFF', '% 2**63', '& 2**64 - 1')}",
            f"int({a}) {self.pick('<<', '**')} ({self.index()} & 7)",
            f"{self.pick('abs', '-', '~')}({a})",
            f"{self.pick('min', 'max')}({a}, {b})",
            lambda: f"({a} if {self.condition()} else {b})",
        )

    def slices(self):
        return f"{self.pick('s', 't')} {self.pick('+=', '+=', '-=')} {self.number(self.pick(0, 1))}"

    def loop(self, depth):
        self.counters.append(counter := "ijl"[len(self.counters)])
        body = self.block(depth - 1)
        self.counters.pop()
        if self.random.random() < 0.2:
            return [f"{counter} = -1", f"while {counter} < n - 1:", f"    {counter} += 1", *body]
        return [f"for {counter} in range({self.pick('n', 'n', '1, n', 'n - 1, -1, -1', 'k, n, 2')}):", *body]

    def kernel(self):
        return super().kernel().replace("0.0", "0", 1)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_large_integers(seed, monkeypatch):
    if seed % 4:
        monkeypatch.setattr(pipeline, "DEFAULT", [])
    writer, rng = IntegerWriter(seed), np.random.default_rng(seed)
    subject = Subject(writer.kernel())
    dtype = writer.pick(np.int64, np.int64, np.int64, np.int32, np.uint32, np.int8)
    info = np.iinfo(dtype)
    for shift in (info.bits - 3, info.bits // 2, info.bits // 2 - 2, 6, 4, 2, 1, 0):
        low = writer.pick(0, info.min >> shift)
        a, b, v = (rng.integers(low, info.max >> shift, shape, dtype, True) for shape in ((6, 6), (6, 6), 6))
        try:
            subject.check(a, b, v, 6, 1, int(v[0]))
        except Endless:
            continue
        except ps.KernelError as error:  # Constants may combine to one that no kernel can hold.
            assert "does not fit in 64 bits" in str(error)
