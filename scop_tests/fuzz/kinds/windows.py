"""Windows whose size, stride and dilation are known only at run time, with clamped, cut or padded borders."""


def nest(writer):
    """`index` makes the size 0 to 5, and the steps 0 to 4."""
    body = writer.rng.choice([_clamped, _padded, _cut])(writer)
    settings = "int size = index[0] % 6, half = size / 2, step = index[1] % 5, gap = index[2] % 3"
    return f"if (n > 0 && m > 0) {{ int h = n, w = m; {settings};\n{body}}}\n"


def _summed(writer, window):
    rng = writer.rng
    result = writer.at(rng.choice("CCCCA"), "i", "j")
    return f"for (int i = 0; i < h; i++) for (int j = 0; j < w; j++) {{ s = 0; {window} {result} = s; }}\n"


def _weighted(writer, row, column, tap):
    return f"s += {writer.product(writer.at('A', row, column), f'x[{tap}]')};"


def _clamped(writer):
    rng = writer.rng

    def clamp(value, size):
        return f"({value} < 0 ? 0 : {value} >= {size} ? {size} - 1 : {value})"

    row = rng.choice([clamp("i + u", "h"), "i"])
    reach = rng.choice(["half", "half", "2"])
    loops = "".join(f"for (int {c} = -{reach}; {c} <= {reach}; {c}++) " for c in "uv"[row == "i" :])
    return _summed(writer, loops + _weighted(writer, row, clamp("j + v", "w"), f"v + {reach}"))


def _padded(writer):
    rng = writer.rng
    column = rng.choice(["j * step + v - half", "j - (size - 1 - v) * gap", "j * step + v * gap - half"])
    test = rng.choice(["a >= 0 && a < h && b >= 0 && b < w", "!(b < 0 || w <= b) && a > -1 && h > a"])
    body = f"int a = i + u * gap - half, b = {column}; if ({test}) {_weighted(writer, 'a', 'b', 'v')}"
    return _summed(writer, f"for (int u = 0; u < size; u++) for (int v = 0; v < size; v++) {{ {body} }}")


def _cut(writer):
    ends = "int from = j * step - half, to = from + size < w ? from + size : w; if (from < 0) from = 0;"
    return _summed(writer, f"{ends} for (int v = from; v < to; v++) s += {writer.at('A', 'i', 'v')};")
