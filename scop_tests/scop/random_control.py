"""Random nests with awkward static control: narrow and unsigned counters, breaks, switches and wraps.

With `n` and `m` in 0..6 and `k` in -3..3, every counter stays below 20 and every subscript below `SIZE`.
"""

import random

SIZE = 1024
TYPES = ("int", "int", "long", "unsigned", "unsigned long", "short", "unsigned char")


class _Writer:
    def __init__(self, seed):
        self.random, self.counters, self.made = random.Random(seed), [], 0

    def pick(self, *options):
        return self.random.choice(options)

    def small(self):
        return self.pick("n", "m", "2", "p[0]", *self.counters[:1])

    def value(self):
        i, j = self.pick(*self.counters), self.pick(*self.counters, "n", "k", "1")
        return self.pick(
            i, i, f"{i} + {j}", f"{i} - {j}", f"{i} / 2", f"({i} - 2) % 3", f"({i} & 3)", f"2 * {i}",
            f"({i} < {j} ? {i} : 3)", f"(unsigned char)({i} - {j})", f"(signed char)(50 * {i})",
        )  # fmt: skip

    def condition(self, depth=1):
        if depth and self.random.random() < 0.3:
            return f"({self.condition(0)} {self.pick('&&', '||')} {self.condition(0)})"
        relation = self.pick("<", "<=", "==", "!=", ">")
        return self.pick(
            *[f"{self.value()} {relation} {self.pick('k', 'n', '2', '3u')}"] * 4, f"{self.element()} > 0"
        )

    def element(self):
        i, j = self.pick(*self.counters), self.pick(*self.counters)
        return self.pick(
            *[f"a[300 + (int)({self.value()}) % 290]", f"a[300 + {i} - {j}]", f"a[{i} + 1]"],
            *[
                f"b[{i} * (m + 20) + {j}]",
                f"b[({j} + 1) * (m + 20) + 19 - {i}]",
                f"c[{i}][{j}]",
                f"c[2][{i} + 1]",
            ],
        )

    def loop(self, depth):
        self.made += 1
        name, type, low, high = (
            f"i{self.made}",
            self.pick(*TYPES),
            self.pick("0", "0", "1", self.small()),
            self.small(),
        )
        header = self.pick(
            f"{name} = {low}; {name} < {high}; {name}++",
            f"{name} = {low}; {name} <= {high} + 3; {name} += {self.pick(1, 2, 3)}",
            f"{name} = 0; {name} != {high}; {name}++",
            f"{name} = {high}; {name} > {low}; {name}--",
            f"{name} = {high}; {name}-- > 0;",
            f"{name} = {low}; {name} < 9 && {name} < {high} + 2; {name}++",
        )
        self.counters.append(name)
        body = " ".join(self.statement(depth - 1) for _ in range(self.pick(1, 2, 3)))
        self.counters.pop()
        return f"for ({type} {header}) {{ {body} }}\n"

    def statement(self, depth):
        kind = self.pick("loop", "loop", "if", "if", "jump", "switch", "store", "store", "sum", "fill")
        if kind == "loop" and depth > 0:
            return self.loop(depth)
        if kind == "if" and depth >= 0:
            return (
                f"if ({self.condition()}) {{ {self.statement(depth - 1)} }} else {{ {self.statement(-1)} }}"
            )
        if kind == "jump":
            return f"if ({self.condition(0)}) {self.pick('break', 'continue', 'continue', 'return s')};"
        if kind == "switch" and depth >= 0:
            cases = f"case 1: {self.statement(-1)} case 2: s += 1; break; default: a[0] += 1;"
            return f"switch ({self.value()}) {{ {cases} }}"
        if kind == "fill":
            return f"__builtin_memset(a + {self.pick(*self.counters)}, 0, {self.small()} * sizeof *a);"
        return (
            f"s = s / 2 + {self.element()};"
            if kind == "sum"
            else f"{self.element()} += {self.element()} - s;"
        )


def random_source(seed):
    writer = _Writer(seed)
    loops = "".join(writer.loop(3) for _ in range(writer.pick(1, 2)))
    arrays = "double *restrict a, double *restrict b, double (*restrict c)[32], const int *p"
    return f"double f(int n, int m, int k, {arrays}) {{ double s = 1;\n{loops}return s; }}"
