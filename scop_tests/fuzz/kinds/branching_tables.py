"""Tables whose cells follow from their neighbours through branches, with a running extremum."""

from scop_tests.fuzz.kinds import extrema


def nest(writer):
    rng = writer.rng
    cell, note = (writer.at(name, "i", "j") for name in "AC")
    places = [("i - 1", "j - 1"), ("i - 1", "j"), ("i", "j - 1")]
    near = [writer.at("A", *place) for place in places]

    def value():
        return rng.choice([*near, f"{rng.choice(near)} + 1", f"{rng.choice(near)} / 2 + y[j]", "x[i]"])

    def assignment(depth):
        if depth == 0 or rng.random() < 0.3:
            is_noted = has_notes != writer.odd()
            return f"{{ {cell} = {value()}; {f'{note} = {rng.randrange(3)};' * is_noted} }}"
        tests = ["(index[i] & 3) == (index[j] & 3)", f"{value()} < {value()}"]
        test = rng.choice([*tests, " && ".join(tests), " || ".join(tests)])
        otherwise = "" if writer.odd() else f"else {assignment(depth - 1)}"
        return f"{{ if ({test}) {assignment(depth - 1)} {otherwise} }}"

    has_notes = rng.random() < 0.3
    body = assignment(2) + rng.choice(["", "", f"if ({cell} < {near[2]}) {cell} = {near[2]};"])
    candidate = rng.choice(["w", "w * 0", "__builtin_fabs(w)"] if writer.is_float else ["w", "(w & 3)"])
    body = rng.choice([body, f"{cell} = {near[1]} / 2 + {near[2]} / 4 + y[j];"])
    if rng.random() < 0.6:
        body += (
            f"{writer.element} w = {near[1]} - x[j]; {extrema.update(writer, f'({candidate})', 'u', 'at')}"
        )
    loops = "".join(f"for ({writer.index} {c} = 1; {c} <= {n}; {c}++) " for c, n in ("in", "jm"))
    return f"{{ {writer.element} u = 0; int at = 0; {loops}{{ {body} }}\ns = u; y[0] = at; }}\n"
