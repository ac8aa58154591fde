"""Inner loops that end on their data, in an outer loop whose iterations are mostly independent."""


def nest(writer):
    rng = writer.rng
    counters = rng.choice([["j"], ["i", "j"]])

    def cell():
        if writer.odd():
            return writer.cell(counters)
        return rng.choice(
            ["x[j]", "y[j]", writer.at(rng.choice("AB"), counters[0] if counters[1:] else "1", "j")]
        )

    result = writer.at("C", counters[0] if counters[1:] else "0", "j")
    loops = "".join(_inner_loop(writer, cell, result) for _ in range(rng.choice([1, 1, 2])))
    if rng.random() < 0.25:
        loops = f"if ({cell()} > {cell()}) {{ {loops} }} else k = 3;\n"
    before = rng.choice(["", "", "", f"{result} = 1;\n", "if (index[j] == 3) continue;\n"])
    after = rng.choice(
        [f"{result} += u + k;"] * 3
        + ["s += u; t += k;", "x[j] = v + k;", "y[index[j]] += u;", "x[j + 1] = u;"]
    )
    start = f"{writer.element} u = {cell()}, v = {cell()}; int k = 0;\n"
    text = writer.nest(counters, f"{start}{before}{loops}{after}\n")
    return f"{{ unsigned total = n; {text} t += total; }}\n"


def _inner_loop(writer, cell, result):
    rng = writer.rng
    if writer.is_float:
        steps = [
            "u = u * u + v;",
            "u = (u + v / u) / 2;",
            "v = v * u - 1; u += v;",
            "u = __builtin_sqrt(u * u + v);",
        ]
        tests = ["u * u < 4", "u > v", "u != v"]
    else:
        steps = [
            "u = u & 1 ? 3u * u + 1 : u / 2;",
            "u = u * 5u + v; v ^= u >> 3;",
            "u = u * 7u + 100u / (m + 1);",
        ]
        tests = ["u > 1", "u % 8 != 3", "u != v"]
    step, test = rng.choice(steps), rng.choice(tests)
    step += rng.choice(
        [
            "",
            "",
            f"u += {cell()};",
            "v += y[k & 3];",
            rng.choice(["total++;", "if (u > v) total += k;", "total ^= k;", "total = 2 * total + 1;"]),
            f"if (u < v) {{ {result} += u; v = {result}; }}",
            "if (u > 3) { v = 2; break; }",
            "if (v > u) continue; v += 1;",
            f"for (int r = 0; r < {rng.choice(['m % 5', '(index[j] & 3)'])}; r++) if (y[r] < u) u += y[r];",
        ]
    )
    return rng.choice(
        [
            f"while (k < 20 && {test}) {{ k++; {step} }}\n",
            f"do {{ {step} }} while (++k < 9 && {test});\n",
            f"for (; k < (index[j] & 15); k++) {{ {step} }}\n",
            f"for (;;) {{ if (++k > 12) {{ u = 0; break; }} if (!({test})) break; {step} }}\n",
            "{ int high = m; k = 0; while (k < high) { int middle = (k + high) / 2;\n"
            "if (y[middle] < u) k = middle + 1; else high = middle; } }\n",
            f"for (int r = 0; r < m; r++) {{ v = {writer.at('A', 'r', 'j')} + y[r];\n"
            "if (v > u) { u = v; k = r; } }\n",
        ]
    )
