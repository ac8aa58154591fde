"""Products that are tiled by hand, and ones in which an update shares its loop with a reduction."""


def nest(writer):
    return writer.rng.choice([_tiled, _symmetric])(writer)


def _tiled(writer):
    rng, at, type = writer.rng, writer.at, writer.index
    sizes = {counter: rng.choice([4, 8, 16, 32]) for counter in rng.sample("ijk", rng.randint(1, 3))}
    ends = {counter: rng.choice("nm") for counter in "ijk"}

    def inner(c):
        start, end = (f"{c}{c}", f"{c} < {c}{c} + {sizes[c]} && ") if c in sizes else ("0", "")
        return f"for ({type} {c} = {start}; {end}{c} < {ends[c]}; {c}++)\n"

    term, result = writer.product(at(rng.choice("AAAC"), "i", "k"), at("B", "k", "j")), at("C", "i", "j")
    body = rng.choice(
        [
            f"{''.join(map(inner, rng.sample('ijk', 3)))}{result} += {term};\n",
            f"{inner('i')}{inner('j')}{{ s = {result}; {inner('k')} s += {term}; {result} = s; }}\n",
            f"{inner('i')}{inner('j')}{{ s = 0; {inner('k')} s += {term}; {result} += s; }}\n",
        ]
    )
    tiles = (f"for ({type} {c}{c} = 0; {c}{c} < {ends[c]}; {c}{c} += {size})\n" for c, size in sizes.items())
    return "".join(tiles) + body


def _symmetric(writer):
    rng, at = writer.rng, writer.at
    steps = [
        f"{at('C', 'j', 'k')} += {writer.product('t', 'shared')};\n",
        f"s += {writer.product(at(rng.choice('BBBC'), 'j', 'k'), 'shared')};\n",
    ]
    rng.shuffle(steps)
    body = f"{writer.element} shared = {at(rng.choice('AAAC'), 'i', 'k')};\n{''.join(steps)}"
    inner = f"for ({writer.index} k = {rng.choice(['0; k < i', 'i + 1; k < n'])}; k++) {{ {body}}}\n"
    return writer.nest("ji", f"t = {at('B', 'j', 'i')}; s = 0;\n{inner}{at('C', 'j', 'i')} += s;\n")
