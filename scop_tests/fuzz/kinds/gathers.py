"""Subscripts from data: rows and columns that a table picks, pivots, labels and positions of minima."""

# A permutation, but for one size. `index` has repeats, and an integer `x` may overlap what is written.
ORDER = """int order[600];
for (long r = 0, rows = 2 * ((long)n + m) + 4; r < rows; r++)
  order[r] = n == 33 && r == 5 ? rows - 5 : rows - 1 - r;
"""


def nest(writer):
    return f"{{ {ORDER}{writer.rng.choice([_product, _product, _pivots, _labels, _nearest])(writer)} }}\n"


def _picked(writer, counter):
    forms = ["index[{}]", "index[{}]", "order[{}]", "(unsigned)index[{} + 1]", "order[n + m - {}]"]
    forms += ["(x[{}] & 3)"] * (not writer.is_float)
    forms += ["index[2 * {}]", "(index[{0}] < 3 ? index[{0}] : 2)", "index[order[{}]]"] * writer.odd()
    return writer.rng.choice(forms).format(counter)


def _cell(writer, array, counters, chance):
    return writer.at(array, *(_picked(writer, c) if writer.rng.random() < chance else c for c in counters))


def _product(writer):
    rng = writer.rng
    left, right = (_cell(writer, a, rng.sample([c, "k"], 2), 0.4) for a, c in ("Ai", "Bj"))
    result, term = _cell(writer, "C", "ij", 0.2), writer.product(left, right)
    guard = f"if ({writer.condition(list('ijk'))}) " * writer.odd()
    if rng.random() < 0.3:
        return writer.nest(rng.sample("ijk", 3), f"{guard}{result} += {term};\n")
    inner = writer.loop("k", ["i", "j"], f"{guard}s += {term};\n")
    return writer.nest("ij", f"s = 0;\n{inner}{result} = s;\n{writer.extra(['i', 'j'])}")


def _pivots(writer):
    table = writer.rng.choice(["order", "order", "index"])
    own, factor, pivot = (writer.at("A", f"{table}[{row}]", column) for row, column in ("ij", "ik", "kj"))
    inner = f"for ({writer.index} j = k + 1; j < n; j++) {own} -= {writer.product(factor, pivot)};\n"
    return writer.loop("k", [], f"for ({writer.index} i = k + 1; i < n; i++) {inner}")


def _labels(writer):
    update = f"{writer.at('C', _picked(writer, 'i'), 'j')} += {writer.at('A', 'i', 'j')};\n"
    return writer.nest("ji", update + writer.extra(["i", "j"]))


def _nearest(writer):
    rng, term = writer.rng, writer.product(writer.at("A", "i", "k"), writer.at("B", "j", "k"))
    pick = rng.choice(["if (s < t) t = s, best = j;", "best = s < t ? j : best; t = s < t ? s : t;"])
    search = writer.loop("j", [], f"s = 0;\n{writer.loop('k', [], f's += {term};')}{pick}\n")
    update = writer.loop("k", [], f"{writer.at('C', 'best', 'k')} += {writer.at('A', 'i', 'k')};\n")
    return writer.loop("i", [], f"{writer.index} best = 0; t = 9;\n{search}{update}")
