"""Addresses that are one-to-one but not affine: flat counters, groups within a row, and running positions."""


def nest(writer):
    return writer.rng.choice([_flat, _flat, _groups, _running])(writer)


def _flat(writer):
    """The extra iteration, and the divisor of 0 where there are none, fail the test before the nest."""
    rng, index = writer.rng, writer.index
    total, parts = rng.choice(
        [
            ("n * m", "i = q / m, j = q % m"),
            ("n * m", "i = q / m, j = q - i * m"),
            ("n * m", "j = q % m, i = q / m % n"),
            ("n * m + (m && n & 1)", "i = q / m, j = q % m"),
            ("(n + 1) * (m + 1)", "j = q / (m + 1), i = q % (m + 1)"),
            ("2 * n * m", "j = q / 2 % m + q % 2, i = q / (2 * m)"),
            ("2 * n * m", "i = q % (n * m) / m + q / (n * m), j = q % m"),
        ]
    )
    term = writer.product(writer.at("A", "i", "k"), writer.at("B", "j", "k"))
    result = rng.choice([writer.at("C", "j", "i"), "((T *)C)[q]", "*out++"])
    body = rng.choice(
        [f"s = 0;\n{writer.loop('k', [], f's += {term};')}", writer.statement(["i", "j"]), "t += 1;"]
    )
    body = f"{index} {parts};\n{body}{result} = s + {writer.value(['i', 'j'], 1)};\n"
    loop = f"for (q = 0; q < {total}; q++) {{ {body} }}"
    if writer.odd():
        loop = f"if (q < {total}) do {{ {body} }} while (++q < {total});"
    return f"{{ typedef {writer.element} T; T *out = (T *)C; {index} q = 0;\n{loop}\ny[0] = q; }}\n"


def _groups(writer):
    """For many sizes the groups leave a remainder."""
    rng, index = writer.rng, writer.index

    def at(array, row):
        return f"(({writer.element} *){array})[{row} * m + h * size + k]"

    scores = f"(({writer.element} *)C)[(h * n + i) * n + j]"
    written, left, right = rng.choice(
        [(scores, at("A", "i"), at("B", "j")), (at("A", "i"), scores, at("B", "j"))]
    )
    loops = [
        f"for ({index} {c} = 0; {c} < {end}; {c}++) "
        for c, end in zip("hijk", ("heads", "n", "n", "size"), strict=True)
    ]
    heads = rng.choice(["2", "1 + (n & 1) + (n & 2) / 2"])
    body = f"{written} += {writer.product(left, right)};"
    size = rng.choice(
        ["m / heads", "m / heads", "(m + 1) >> heads", "m & 7"]
    )  # The last may overlap the next row.
    return f"{{ {index} heads = {heads}, size = {size};\n{''.join(rng.sample(loops, 4))}{body} }}\n"


def _running(writer):
    """The last form of row is empty for some sizes, which the closed form does not cover."""
    rng, index = writer.rng, writer.index
    columns = rng.choice(
        ["j = 0; j <= i", "j = 0; j < i", "j = i; j < n", "j = i + 1; j < n", "j = i; j < m"]
    )
    start, cell, step = rng.choice(
        [
            (f"{index} at = 0", "packed[at++]", ""),
            ("", "*packed++", ""),
            (f"{index} at = 1", "packed[at + j]", "at += i + 1;"),
        ]
    )
    term = writer.product(writer.at("A", "i", "k"), writer.at("A", "j", "k"))
    is_outer = rng.random() < 0.4
    body = f"{cell} += {term};" if is_outer else f"s = 0;\n{writer.loop('k', [], f's += {term};')}{cell} = s;"
    rows = f"for ({index} i = 0; i < n; i++) {{ for ({index} {columns}; j++) {{ {body} }} {step} }}\n"
    end = rng.choice(["", "t = at;" if start else "*packed = 2;"])
    text = f"{writer.element} *packed = ({writer.element} *)C; {start};\n{rows}{end}\n"
    return writer.loop("k", [], text) if is_outer else f"{{ {text} }}\n"
