"""Running minima and maxima with their positions, and near misses of them."""


def nest(writer):
    rng = writer.rng
    counters = rng.choice([["j"], ["i", "j"], ["i", "j"]])
    row = "i" if counters[1:] else "0"
    cell = rng.choice(["x[j]", writer.at("A", row, "j"), writer.at("A", row, "j")])
    forms = [cell, cell, f"({cell} - y[j])", f"({cell} * 0)", f"({writer.element})(index[j] & 7)"]
    value = rng.choice(forms + [f"__builtin_fabs({cell})"] * writer.is_float)
    stored = writer.at("C", row, "j")
    store = rng.choice(
        ["", "", "", f"{stored} = {cell} + 1;", f"if ({cell} > y[j]) {stored} = 2;", "y[j] += 1;"]
    )
    updates = [update(writer, value, "u", "at"), store]
    updates += [update(writer, cell, "v", "other")] * (rng.random() < 0.3)
    rng.shuffle(updates)
    first = rng.choice(["0", "x[0]", "x[2] * 0", "100"])
    start = f"{writer.element} u = {first}, v = 0; int at = 0, other = 0;\n"
    inner = writer.loop("j", counters[:-1], "\n".join(updates))
    end = "".join(f"{writer.at('B', row, k)} = {name}; " for k, name in enumerate(["u", "v", "at", "other"]))
    if not counters[1:]:
        return f"{{ {start}{inner}{end} }}\n"
    if rng.random() < 0.5:
        return writer.loop("i", [], start + inner + end)
    return f"{{ {start}{writer.loop('i', [], inner)} long i = 0; {end} }}\n"


def update(writer, value, best, position):
    rng = writer.rng
    order = rng.choice(["<", "<=", ">", ">="])
    test = rng.choice([f"{value} {order} {best}", f"{best} {order} {value}", f"!({value} {order} {best})"])
    both = f"{{ {best} = {value}; {position} = j; }}"
    if writer.odd():
        return rng.choice(
            [
                f"if ({test}) {{ {best} = {value} + 1; {position} = j; }}",
                f"if ({test}) {{ {best} = {value}; {position}++; }}",
                f"if ({test} || index[j] == 5) {both}",
                f"if ({test}) {{ {best} = {value}; y[j] = 0; }}",
                f"if ({test}) {best} = {value}; else {position} = j;",
            ]
        )
    if writer.is_float and rng.random() < 0.15:
        name = rng.choice(["fmin", "fmax"]) + "f" * (writer.element == "float")
        return f"{best} = __builtin_{name}({best}, {value});"
    return rng.choice(
        [
            f"if ({test}) {both}",
            f"if ({test}) {both}",
            f"if (index[j] & 1 && {test}) {both}",
            f"if ({test} && j % 3) {both}",
            f"{best} = {test} ? {value} : {best};",
            f"{best} = {test} ? {best} : {value};",
            f"if (x[j] {order} x[{position}]) {position} = j;",
        ]
    )
