"""Products that skip rare values, that take settings from memory, or that are complex."""


def nest(writer):
    shapes = [_skipping, _configured, *[_complex] * writer.is_float]
    return writer.rng.choice(shapes)(writer)


def _skipping(writer):
    rng, at = writer.rng, writer.at
    tested, other = at(rng.choice("AAAAC"), *rng.sample("ik", 2)), "x[k]"
    factor = rng.choice([tested, "factor"])
    update = writer.loop("j", ["i"], f"{at('C', 'i', 'j')} += {writer.product(factor, at('B', 'k', 'j'))};\n")
    update += writer.extra(["i", "k"]).replace("else break;", "")
    body = rng.choice(
        [
            f"if (factor != 0) {{ {update} }}",
            f"if ({tested} == 0) continue; {update}",
            f"if (factor != 0 || {other} != 0) {{ {update} }}",
            f"if (factor != t) {{ {update} }} else y[i] += 1;",
        ]
    )
    return writer.nest(rng.choice(["ik", "ki"]), f"{writer.element} factor = {tested};\n{body}\n")


def _configured(writer):
    rng, at = writer.rng, writer.at
    test = rng.choice(["index[1] & 1", "index[0] > index[2]", "index[index[0]] % 3", "x[0] > 0"])
    left = f"({test} ? {at('A', 'i', 'k')} : {at('A', 'k', 'i')})"
    total = writer.loop("k", ["i", "j"], f"s += {writer.product(left, at('B', 'k', 'j'))};\n")
    clear = rng.choice(["", f"if (t < 0) {writer.loop('j', [], at('C', 'i', 'j') + ' = 0;')}"])
    return writer.loop(
        "i", [], clear + writer.loop("j", ["i"], f"s = 0;\n{total}{at('C', 'i', 'j')} += s;\n")
    )


def _complex(writer):
    rng, type = writer.rng, f"_Complex {writer.element}"

    def parts(array, row, column):
        return [writer.at(array, row, f"2 * {column} + {part}") for part in "01"]

    def number(*place):
        return f"__builtin_complex({', '.join(parts(*place))})"

    term = f"{rng.choice(['', '~'])}{number('A', *rng.sample('ik', 2))} * {number('B', *rng.sample('kj', 2))}"
    end = rng.choice(["", f"z /= {number('A', 'i', 'i')};", f"z *= {number('C', 'i', 'j')};"])
    real, imaginary = parts("C", "i", "j")
    total = writer.loop("k", ["i", "j"], f"z += {term};\n")
    return writer.nest("ij", f"{type} z = 0;\n{total}{end} {real} = __real__ z; {imaginary} = __imag__ z;\n")
