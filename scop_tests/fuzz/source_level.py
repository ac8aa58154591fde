"""Random kernels that pass values through variables, modelled at the source level, scheduled there and run.

python -m scop_tests.fuzz.source_level --first 0 --count 100
"""

import argparse
import random
import re
import sys
import traceback
from collections import Counter

import numpy as np

import polyscop as ps
from scop_tests.fuzz.differential import same_bits
from scop_tests.schedule.test_random_steps import random_step

_PRELUDE = """#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ADD(to, what) to += what
#define SWAP(a, b) do { double swapped = a; a = b; b = swapped; } while (0)
static inline double half(double v) { double h = v / 2; return h; }
"""


class Writer:
    """`statements` are those that lie in loops, in order."""

    def __init__(self, seed):
        self.rng, self.statements = random.Random(seed), []

    def function(self):
        nests = "\n".join(self.loop("") for _ in range(self.rng.choice([1, 1, 2])))
        result = self.rng.choice(["0", "s", "s + t + u"])
        head = "double f(long n, double u, double A[restrict n][n], double *restrict x)"
        return f"{_PRELUDE}{head} {{\ndouble s = 1, t = 2;\n{nests}\nreturn {result};\n}}\n"

    def loop(self, around):
        rng, name = self.rng, "ijk"[len(around)]
        low = rng.choice(["1", "1", *around[-1:]])
        up = f"long {name} = {low}; {name} < n - 1; {name} += {rng.choice([1, 1, 1, 2])}"
        header = up if rng.random() < 0.75 else f"long {name} = n - 2; {name} >= {low}; {name}--"
        parts = [self.part(around + name) for _ in range(rng.randint(1, 3))]
        parts.append(self.note(f"{self.element(around + name)} = {self.value(around + name)}") + ";")
        return f"for ({header}) {{\n" + rng.choice(["\n", " "]).join(parts) + "\n}"

    def part(self, around):
        rng, kind = self.rng, self.rng.random()
        if kind < 0.3 and len(around) < 2:
            return self.loop(around)
        if kind < 0.42:
            first = self.note(f"{self.element(around)} = {self.value(around)}")
            second, third = (self.note(self.assignment(around)) for _ in range(2))
            return f"if ({rng.choice(around)} > 2) {{ {first}; {second}; }} else {third};"
        if kind < 0.48:
            one, other = (
                self.note(f"{rng.choice('st')} {rng.choice(['=', '+='])} {rng.choice('0ut')}")
                for _ in range(2)
            )
            return f"if ({rng.choice(around)} == 2) {one}; else {other};"
        if kind < 0.58:
            other = f"; else {self.assignment(around)}" * (rng.random() < 0.3)
            return (
                self.note(
                    f"if ({self.element(around)} > {self.operand(around)}) {self.assignment(around)}{other}"
                )
                + ";"
            )
        return self.note(self.assignment(around)) + ";"

    def note(self, statement):
        self.statements.append(statement)
        return statement

    def assignment(self, around):
        rng, (one, other) = self.rng, self.rng.sample("stu", 2)
        value, element = self.value(around), self.element(around)
        forms = [
            f"{one} = {value}",
            f"{one} += {value}",
            f"{element} = {value}",
            f"{one} = {other}",
            f"{one} = 0",
        ]
        return rng.choice(
            [
                *forms,
                *forms,
                f"ADD({one}, {element})",
                f"SWAP({element}, {one})",
                f"{one} = {other} = {value}",
            ]
        )

    def value(self, around):
        one, other = self.element(around), self.operand(around)
        forms = [one, f"{one} - {other}", f"{other} * {one}", f"{other} + {self.operand(around)}"]
        return self.rng.choice(
            [*forms, *forms, f"MAX({one}, {other})", f"half({other})", f"{around[-1]} > 3 ? {one} : {other}"]
        )

    def operand(self, around):
        return self.rng.choice(["s", "t", "u", "0.5", self.element(around)])

    def element(self, around):
        one, other = (self.rng.choice(around) + self.rng.choice(["", "", " - 1", " + 1"]) for _ in range(2))
        return self.rng.choice([f"A[{one}][{other}]", f"x[{one}]"])


def arguments(n):
    rng = np.random.default_rng(n)
    return n, 0.25, rng.uniform(-1, 1, (n, n)), rng.uniform(-1, 1, n)


def stripped(program):
    """The same IR without debug info."""
    text = re.sub(
        r"^\s*#dbg_.*\n|^!llvm.dbg.cu.*\n|,? !dbg !\d+|, !llvm.loop !\d+", "", program.text, flags=re.M
    )
    return ps.parse(text, "ll")


def scheduled(scop, rng):
    schedule = ps.Schedule(scop)
    for _ in range(6):
        try:
            schedule = random_step(rng, schedule)
        except ps.PolyscopError as error:
            assert not isinstance(error, ps.BudgetExceeded)
    return schedule


def check(seed, run=True):
    """Returns words for what was seen. One seed in four has no debug info."""
    writer, rng = Writer(seed), random.Random(seed)
    program = ps.parse(writer.function())
    program = stripped(program) if seed % 4 == 3 else program
    [scop] = program.scops("f", level="source")
    ps.validate(scop, *arguments(7))
    texts = [statement.text for statement in scop.statements]
    seen = [
        "no debug info"
        if seed % 4 == 3
        else "as written"
        if texts == writer.statements
        else "other statements"
    ]
    if run:
        schedule = ps.auto_schedule(scop) if seed % 5 == 4 else scheduled(scop, rng)
        assert str(ps.Schedule.from_script(scop, schedule.to_script())) == str(schedule)
        applied = program.apply(schedule)
        seen += [f"refused: {remark.message}" for remark in applied.remarks if not remark.applied]
        functions = [each.compile(optimize=False).f for each in (program, applied)]
        for n in (0, 3, 8, 21):
            results = [np.hstack([f(*(own := arguments(n))), own[2].ravel(), own[3]]) for f in functions]
            assert same_bits(*results), f"results differ for n={n} under\n{schedule.to_script()}"
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("first", 0), ("count", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--model-only", action="store_true")
    options, seen = parser.parse_args(), Counter()
    for seed in range(options.first, options.first + options.count):
        try:
            found = check(seed, not options.model_only)
        except Exception:
            found = ["failed"]
            print(traceback.format_exc(limit=-3))
        seen.update(found)
        if set(found) - {"as written", "no debug info"}:
            print(f"seed {seed}: {', '.join(found)}", flush=True)
    print(dict(seen))
    return int("failed" in seen)


if __name__ == "__main__":
    sys.exit(main())
