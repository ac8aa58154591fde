"""Columns that pass through scratch arrays, unrolled sums with a tail, and choices among local values."""


def nest(writer):
    return writer.rng.choice([_sweeps, _sweeps, _unrolled, _smallest, _alternatives, _row_ends])(writer)


def _sweeps(writer):
    """With `n` = 0 the last element lies before the scratch array, which has room for that."""
    rng, at = writer.rng, writer.at
    start = rng.choice([f"{writer.element} own[600] = {{0}}, *w = own + 1;", f"{writer.element} *w = y + 1;"])
    down = f"for (long i = 1; i < (long)n; i++) w[i] = {writer.product('w[i - 1]', at('A', 'i', 'j'))};"
    up = f"for (long i = (long)n - 2; i >= 0; i--) {at('C', 'i', 'j')} = w[i] - {at('C', 'i + 1', 'j')};"
    first = rng.choice([f"w[0] = {at('B', '0', 'j')};"] * 3 + [""])
    body = f"{first}\n{down}\nx[j] = w[(long)n - 1];\n{up}\n"
    return f"{{ {start}\n{writer.loop('j', [], body)}{rng.choice(['', '', 't = w[0];'])} }}\n"


def _unrolled(writer):
    rng, at = writer.rng, writer.at
    count = rng.choice([2, 4])

    def term(offset):
        return writer.product(at("A", "i", f"k + {offset}"), at("B", "j", f"k + {offset}"))

    test = rng.choice([f"left >= {count}", f"left > {count - 1}", f"{count} <= left"])
    sums = " ".join(f"{'st'[offset % 2]} += {term(offset)};" for offset in range(count))
    body = f"""{rng.choice(["unsigned", "unsigned long"])} left = m, k = 0; s = t = 0;
for (; {test}; left -= {count}, k += {count}) {{ {sums} }}
for (; left--; k++) s += {term(0)};
{at("C", "i", "j")} = s + t;\n"""
    return writer.nest("ij", body)


def _smallest(writer):
    """As `std::min({a, b, c})` does it."""
    cells = ", ".join(writer.at("C", *place) for place in (("i", "j"), ("i", "j + 1"), ("i + 1", "j")))
    body = f"""{writer.element} three[3] = {{{cells}}}, *best = three;
for (__typeof__(best) at = three; ++at != three + 3;) best = *at < *best ? at : best;
{writer.at("C", "i + 1", "j + 1")} = *best + {writer.at("A", "i", "j")};\n"""
    return writer.nest("ij", body)


def _row_ends(writer):
    """A pointer runs to the end of a row, whose length is a difference."""
    type, test = writer.element, writer.rng.choice(["!=", "<"])
    row = f"{type} *row = ({type} *){writer.rng.choice('AAC')} + i * length;"
    total = f"for ({type} *at = row; at {test} row + length; at++) s += {writer.product('*at', 'x[j]')};"
    nest = writer.nest("ij", f"{row} s = 0;\n{total}\n(({type} *)C)[j * length + i] = s;\n")
    return f"if (m >= n) {{ {writer.index} length = m - n + 1;\n{nest}}}\n"


def _alternatives(writer):
    """One flag chooses between two sums, and is then tested again."""
    at, flag = writer.at, writer.flag()
    terms = (writer.product(at("A", *pair), at("B", "k", "j")) for pair in ("ik", "ki"))
    one, other = (writer.loop("k", ["i"], f"s += {term};\n") for term in terms)
    square = "__builtin_pow(s, 2)" if writer.is_float else "1u * s * s"
    return writer.nest(
        "ij", f"s = 0;\nif ({flag}) {one} else {other}{at('C', 'i', 'j')} = {flag} ? s : {square};\n"
    )
