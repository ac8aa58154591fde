"""The kernels of the speed fuzzer. A seed picks a family, an element type, and one way of writing it.

Every kernel is `void f(int n, int m, int p, T *a, T *b, R *c)`, where R is T or a wider type for sums.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

C_TYPES = {
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "float32": "float",
    "float64": "double",
}
_ELEMENTS = (*C_TYPES, "float32", "float32", "float64", "float64")


@dataclass(frozen=True)
class Nest:
    """C loops, with Python expressions over n, m and p for their sizes."""

    text: str
    work: str  # About how many innermost iterations run. It mentions each size that the loops use.
    elements: str = ""  # At least the length of the longest array; by default `work`.
    sums: bool = False  # Whether narrow integers are summed, so that R is `int`.


@dataclass(frozen=True)
class SpeedKernel:
    seed: int
    family: str
    element: str  # NumPy's name for T.
    nest: Nest

    @property
    def name(self) -> str:
        return f"{self.seed}-{self.family}-{self.element}"

    @property
    def result(self) -> str:
        """NumPy's name for R."""
        return "int32" if self.nest.sums and self.element in ("int8", "uint8", "int16") else self.element

    @property
    def source(self) -> str:
        types = f"typedef {C_TYPES[self.element]} T;\ntypedef {C_TYPES[self.result]} R;\n"
        scale = "(x) * (T)0.125" if self.element.startswith("float") else "(x) >> 3"
        header = "void f(int n, int m, int p, T *a, T *b, R *c)"
        return f"{types}#define EIGHTH(x) ({scale})\n{header} {{\n{self.nest.text}\n}}\n"


def kernel_for(seed: int) -> SpeedKernel:
    """Consecutive seeds take the families in turn."""
    rng, family = Random(seed), FAMILIES[seed % len(FAMILIES)]
    return SpeedKernel(seed, family.__name__, rng.choice(_ELEMENTS), family(rng))


def _loops(order: str, **ends: str) -> str:
    """Headers of loops from 0, one to a line, with the counters in `order`."""
    return "".join(f"for (int {v} = 0; {v} < {ends[v]}; {v}++)\n" for v in order)


def _shuffled(rng: Random, letters: str) -> str:
    return "".join(rng.sample(letters, len(letters)))


def product(rng: Random) -> Nest:
    left, right = rng.choice(["a[i*p+k]", "a[i*p+k]", "a[k*n+i]"]), rng.choice(["b[k*m+j]", "b[j*p+k]"])
    if rng.random() < 0.6:
        result = rng.choice(["s", "s", "s > 0 ? s : 0", "c[i*m+j] + s"])
        body = f"{{ R s = 0;\n{_loops('k', k='p')}s += {left} * {right};\nc[i*m+j] = {result}; }}"
        text = _loops("ij", i="n", j="m") + body
    else:
        text = (
            _loops(rng.choice(["ijk", "ikj", "kij"]), i="n", j="m", k="p") + f"c[i*m+j] += {left} * {right};"
        )
    return Nest(text, "n*m*p", "max(n*m, n*p, m*p)", sums=True)


def batched_product(rng: Random) -> Nest:
    size = rng.choice(["m", "m", "3", "4", "8"])
    term = f"a[(t*{size}+i)*{size}+k] * b[(t*{size}+k)*{size}+j]"
    body = f"{{ R s = 0;\n{_loops('k', k=size)}s += {term};\nc[(t*{size}+i)*{size}+j] = s; }}"
    return Nest(_loops("tij", t="n", i=size, j=size) + body, f"n*{size}**3", f"n*{size}**2", sums=True)


def matrix_vector(rng: Random) -> Nest:
    element = rng.choice(["a[i*m+j]", "a[j*n+i]"])
    if rng.random() < 0.5:
        text = _loops("i", i="n") + f"{{ R s = 0;\n{_loops('j', j='m')}s += {element} * b[j];\nc[i] = s; }}"
    else:
        text = _loops(_shuffled(rng, "ij"), i="n", j="m") + f"c[i] += {element} * b[j];"
    return Nest(text, "n*m", sums=True)


def distances(rng: Random) -> Nest:
    step = rng.choice(["s += d * d", "s += d < 0 ? -d : d", "s = d > s ? d : s"])
    body = f"{{ R s = 0;\n{_loops('k', k='p')}{{ R d = a[i*p+k] - b[j*p+k]; {step}; }}\nc[i*m+j] = s; }}"
    return Nest(_loops("ij", i="n", j="m") + body, "n*m*p", "max(n*m, n*p, m*p)", sums=True)


def filter_1d(rng: Random) -> Nest:
    taps, stride = rng.choice(["m", "m", "5", "16"]), rng.choice([1, 1, 2])
    body = f"{{ R s = 0;\n{_loops('k', k=taps)}s += a[{stride}*i+k] * b[k];\nc[i] = s; }}"
    return Nest(_loops("i", i="n") + body, f"n*{taps}", f"2*n+{taps}", sums=True)


def convolution(rng: Random) -> Nest:
    side, inputs = rng.choice([3, 3, 5]), rng.choice([1, 3, 8])
    weight = f"b[((o*{inputs}+q)*{side}+u)*{side}+v]"
    if rng.random() < 0.5:
        y, x = f"y+u-{side // 2}", f"x+v-{side // 2}"
        term = f"if ({y} >= 0 && {y} < n && {x} >= 0 && {x} < m) s += a[(q*n+{y})*m+{x}] * {weight};"
    else:
        term = f"s += a[(q*(n+{side})+y+u)*(m+{side})+x+v] * {weight};"
    window = _loops("quv", q=str(inputs), u=str(side), v=str(side))
    text = _loops("oyx", o="p", y="n", x="m") + f"{{ R s = 0;\n{window}{term}\nc[(o*n+y)*m+x] = s; }}"
    return Nest(text, f"n*m*p*{inputs * side**2}", "max(p, 8)*(n+15)*(m+15)", sums=True)


def depthwise(rng: Random) -> Nest:
    window = _loops("uv", u="3", v="3")
    if rng.random() < 0.5:
        order, term, place = "yxq", "a[((y+u)*(m+2)+x+v)*p+q] * b[(u*3+v)*p+q]", "(y*m+x)*p+q"
    else:
        order, term, place = "qyx", "a[(q*(n+2)+y+u)*(m+2)+x+v] * b[q*9+u*3+v]", "(q*n+y)*m+x"
    text = _loops(order, q="p", y="n", x="m") + f"{{ R s = 0;\n{window}s += {term};\nc[{place}] = s; }}"
    return Nest(text, "9*n*m*p", "(n+2)*(m+2)*p", sums=True)


def pooling(rng: Random) -> Nest:
    side, is_mean = rng.choice([2, 2, 3]), rng.random() < 0.4
    row, column = f"{side}*y+u", f"{side}*x+v"
    if rng.random() < 0.6:
        order, cell, place = "qyx", f"a[(q*{side}*n+{row})*{side}*m+{column}]", "(q*n+y)*m+x"
    else:
        order, cell, place = "yxq", f"a[(({row})*{side}*m+{column})*p+q]", "(y*m+x)*p+q"
    step, end = (f"s += {cell};", "s / 4") if is_mean else (f"if ({cell} > s) s = {cell};", "s")
    window = _loops("uv", u=str(side), v=str(side))
    text = _loops(order, q="p", y="n", x="m") + f"{{ R s = 0;\n{window}{step}\nc[{place}] = {end}; }}"
    return Nest(text, f"n*m*p*{side**2}", sums=is_mean)


def transposition(rng: Random) -> Nest:
    if rng.random() < 0.6:
        value = rng.choice(["a[i*m+j]", "a[i*m+j] + b[j*n+i]"])
        return Nest(_loops(_shuffled(rng, "ij"), i="n", j="m") + f"c[j*n+i] = {value};", "n*m")
    place = rng.choice(["(k*n+i)*m+j", "(j*n+i)*p+k", "(i*p+k)*m+j"])
    return Nest(_loops("ijk", i="n", j="m", k="p") + f"c[{place}] = a[(i*m+j)*p+k];", "n*m*p")


def reduction(rng: Random) -> Nest:
    cell = rng.choice(["a[i*m+j]", "a[j*n+i]"])
    step = rng.choice([f"s += {cell};", f"s += {cell} * {cell};", f"if ({cell} > s) s = {cell};"])
    text = _loops("i", i="n") + f"{{ R s = 0;\n{_loops('j', j='m')}{step}\nc[i] = s; }}"
    return Nest(text, "n*m", sums=step.startswith("s +="))


def centering(rng: Random) -> Nest:
    place, row = rng.choice(["i*m+j", "j*n+i"]), _loops("j", j="m")
    body = f"{{ R s = 0;\n{row}s += a[{place}];\ns /= m;\n{row}c[{place}] = (a[{place}] - s) * b[j]; }}"
    return Nest(_loops("i", i="n") + body, "2*n*m", "n*m", sums=True)


def stencil_1d(rng: Random) -> Nest:
    line = "for (int i = 1; i <= n; i++)"
    back = rng.choice(["a[i] = b[i];", "a[i] = EIGHTH(3*b[i-1] + 2*b[i] + 3*b[i+1]);"])
    body = f"{{ {line} b[i] = EIGHTH(3*a[i-1] + 2*a[i] + 3*a[i+1]);\n{line} {back} }}"
    return Nest(_loops("t", t="p") + body, "2*n*p", "n+2")


def stencil_2d(rng: Random) -> Nest:
    def sweep(to: str, of: str) -> str:
        around = f"{of}[i*w+j-1] + {of}[i*w+j+1] + {of}[(i-1)*w+j] + {of}[(i+1)*w+j]"
        rows = "for (int i = 1; i <= n; i++)\nfor (int j = 1; j <= m; j++)\n"
        return f"{rows}{to}[i*w+j] = EIGHTH(4*{of}[i*w+j] + {around});\n"

    body = sweep("a", "a") if rng.random() < 0.3 else sweep("b", "a") + sweep("a", "b")
    return Nest(f"int w = m + 2;\n{_loops('t', t='p')}{{ {body}}}", "2*n*m*p", "(n+2)*(m+2)")


def sweep_in_place(rng: Random) -> Nest:
    other = rng.choice(["k+1", "k+2", "k+5", "k-1", "k-8"])
    text = f"{_loops('t', t='p')}for (int k = 8; k < n + 8; k++) a[k] = EIGHTH(5*a[k] + 3*a[{other}]);"
    return Nest(text, "n*p", "n+16")


def scan(rng: Random) -> Nest:
    before = rng.choice(["c[i*(m+1)+j-1]", "c[(i-1)*(m+1)+j]"])
    value = rng.choice([f"{before} + a[i*(m+1)+j]", f"EIGHTH(7*{before} + a[i*(m+1)+j])"])
    headers = ["for (int i = 1; i <= n; i++)\n", "for (int j = 1; j <= m; j++)\n"]
    return Nest("".join(rng.sample(headers, 2)) + f"c[i*(m+1)+j] = {value};", "n*m", "(n+1)*(m+1)", sums=True)


def triangle(rng: Random) -> Nest:
    if rng.random() < 0.5:
        cell = rng.choice(["a[i*n+j]", "a[j*n+i]"])
        body = f"{{ c[i] = b[i];\nfor (int j = 0; j < i; j++) c[i] -= {cell} * c[j];\nc[i] = EIGHTH(c[i]); }}"
        return Nest(_loops("i", i="n") + body, "n*n", sums=True)
    term = rng.choice(["a[i*m+k] * a[j*m+k]", "a[k*n+i] * a[k*n+j]"])
    text = f"{_loops('i', i='n')}for (int j = 0; j <= i; j++)\n{_loops('k', k='m')}c[i*n+j] += {term};"
    return Nest(text, "n*n*m", "n*max(n, m)", sums=True)


def broadcast(rng: Random) -> Nest:
    value = rng.choice(["a[i] * b[j]", "a[i*m+j] + b[j]", "a[i*m+j] * b[i]", "c[i*m+j] + a[i] * b[j]"])
    return Nest(_loops(rng.choice(["ij", "ij", "ji"]), i="n", j="m") + f"c[i*m+j] = {value};", "n*m")


def channels(rng: Random) -> Nest:
    count = rng.choice(["2", "3", "4"])
    packed, planar = f"(y*m+x)*{count}+q", "(q*n+y)*m+x"
    each = _loops("q", q=count)
    body = rng.choice(
        [
            f"{each}c[{planar}] = a[{packed}];",
            f"{each}c[{packed}] = a[{planar}] + b[q];",
            f"{{ R s = 0;\n{each}s += a[{packed}] * b[q];\nc[y*m+x] = s; }}",
        ]
    )
    return Nest(_loops("yx", y="n", x="m") + body, f"n*m*{count}")


def table(rng: Random) -> Nest:
    left, up, corner = "c[i*w+j-1]", "c[(i-1)*w+j]", "c[(i-1)*w+j-1]"
    value = rng.choice(
        [
            f"a[i] == b[j] ? {corner} + 1 : {left} > {up} ? {left} : {up}",
            f"a[i*w+j] + ({left} < {up} ? {left} : {up})",
            f"a[i*w+j] + ({corner} < {up} ? {corner} : {up})",
        ]
    )
    text = f"int w = m + 1;\nfor (int i = 1; i <= n; i++)\nfor (int j = 1; j <= m; j++)\nc[i*w+j] = {value};"
    return Nest(text, "n*m", "(n+1)*(m+1)", sums=True)


def early_exit(rng: Random) -> Nest:
    read, written = rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2])
    work = rng.choice([f"c[{written}*(i*m+j)] = b[i*m+j];", "c[i] += b[i*m+j];", "c[i] = j;"])
    text = _loops("ij", i="n", j="m") + f"{{ if (a[{read}*(i*m+j)] > 100) break;\n{work} }}"
    return Nest(text, "n*m", "3*n*m")


def random_nest(rng: Random) -> Nest:
    """Any contraction or copy: each array takes some of the counters, in any order."""
    ends = {"i": "n", "j": "m", "k": "p"}
    counters = "ijk"[: rng.choice([2, 3, 3])]
    subscripts = [rng.sample(counters, rng.randint(1, len(counters))) for _ in "ab"]
    subscripts.append(rng.sample(counters, rng.randint(len(counters) - 1, len(counters))))

    def flat(own: list[str]) -> str:
        return own[0] if len(own) == 1 else f"({flat(own[:-1])})*{ends[own[-1]]}+{own[-1]}"

    a, b, c = (f"{name}[{flat(own)}]" for name, own in zip("abc", subscripts, strict=True))
    value = rng.choice([f"{a} * {b}", f"{a} + {b}", f"{a} > {b} ? {a} : {b}"])
    lengths = ", ".join("*".join(ends[v] for v in own) for own in subscripts)
    text = _loops(_shuffled(rng, counters), **ends) + f"{c} += {value};"
    return Nest(text, "*".join(ends[v] for v in counters), f"max({lengths})", sums=rng.random() < 0.7)


FAMILIES: tuple[Callable[[Random], Nest], ...] = (
    *(product, product, batched_product, matrix_vector, distances, filter_1d, convolution, depthwise),
    *(pooling, transposition, reduction, centering, stencil_1d, stencil_2d, sweep_in_place, scan, triangle),
    *(broadcast, channels, table, early_exit, random_nest, random_nest, random_nest),
)
