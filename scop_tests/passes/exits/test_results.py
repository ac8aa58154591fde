"""Vectorized loops return and store what the scalar ones do.

In every kernel, `a` holds values from 1 to 90 that do not end the loop, and `b` starts as a copy. A trial
plants a zero in one of them. Arrays end at a fence, or start at one, and have various alignments.
"""

import numpy as np
import pytest

from polyscop import native
from polyscop.ir import read_module
from polyscop.passes import vectorize_exits
from scop_tests.cpus import each_cpu
from scop_tests.passes.exits.harness import HOST, TYPES, Kernel, placed, source_of
from scop_tests.support import PAGE, c_to_ir

BYTE, UBYTE = "signed char", "unsigned char"
FOR = "for (; i < n; i++)"
DOWN = "for (i = n - 1; i >= 0; i--)"
KERNELS = {
    **{f"find {type}": (type, f"{FOR} if (a[i] == (T)x) return i; return -1;") for type in TYPES},
    "wide key": (BYTE, f"{FOR} if (a[i] == (int)x || a[i] == (int)x + 261) break; return i;"),
    "wide threshold": (
        "short",
        f"{FOR} if (a[i] <= x || a[i] > x + 65540 || a[i] < x - 65500) break; return i;",
    ),
    "three exits": (
        "int",
        f"{FOR} {{ if (!a[i]) return i; if (!b[i]) return -i; if (a[i] > 99) return 7; }} return 9;",
    ),
    "while and": (BYTE, "int k = 0; while (k < n && a[k] && a[k] == b[k]) k++; return k;"),
    "pointers": ("short", "T *p = a, *e = a + n; while (p != e && *p == *b) p++, b++; return p - a;"),
    "pointer below": ("long", "T *p = a; for (; p < a + n; p++) if (*p < 1) break; return p - a;"),
    "count down": (UBYTE, "unsigned long m = n; while (m-- && (*out++ = *a++)); return m;"),
    "unsigned index": ("int", "unsigned k = 0; for (; k < (unsigned)n; k++) if (!a[k]) break; return k;"),
    "wrapping index": (BYTE, f"unsigned char k = 200; {FOR} if (n < 256 || !a[k++]) break; return i;"),
    "negative index": (
        "int",
        f"{FOR} {{ long k = i - 3 - 6 * x; if (n < 9 || !a[k < 0 ? k + n : k]) break; }} return i;",
    ),
    "rotated": ("float", "do { if (a[i] * 2 + b[i] < 2.5f) break; } while (++i < n); return i;"),
    "downward": (BYTE, f"{DOWN} if (!a[i] || a[i] != b[i]) break; return i;"),
    "downward store": ("int", f"{DOWN} {{ if (!a[i]) break; out[i] = a[i] + i; }} return i;"),
    "both ways": (
        "short",
        f"{FOR} {{ if (!a[i] || !b[n - 1 - i]) break; out[n - 1 - i] = a[i]; }} return i;",
    ),
    "neighbour": (BYTE, "for (; i + 1 < n; i++) if (a[i] < 9 && a[i + 1] == 0) break; return i;"),
    "previous": (
        BYTE,
        f"int p = 1; {FOR} {{ if (p - a[i] == p && p > 3) break; p = a[i]; }} return i * 99 + p;",
    ),
    "flag": (
        "int",
        "_Bool found = 0; for (; i < n && !found; i++) if (!a[i]) found = 1; return 2 * i + found;",
    ),
    "read ahead": (BYTE, "T c = *a; while (c && i + 1 < n) { a[i] = c + 1; c = a[++i]; } return i + c;"),
    "guarded": ("int", f"{FOR} if (a[i] < 60 && !b[i]) break; return i;"),
    "two guarded": (UBYTE, f"{FOR} if (a[i] == 7 ? !out[i] : a[i] > 50 && !b[i]) break; return i;"),
    "guarded work": (
        "int",
        f"long s = 0; {FOR} {{ if (!a[i]) break; if (a[i] == 5) s += b[i]; }} return s + i;",
    ),
    "guarded downward": ("short", f"{DOWN} {{ if (a[i] < 30 && !b[i]) break; out[i] = a[i]; }} return i;"),
    "guarded invariant": ("int", f"{FOR} if (!a[i] || (a[i] == 33 && *b == 7)) break; return i;"),
    "bound in memory": (
        "long",
        "for (*out = n; i < *out; i++) { if (!a[i]) break; b[i] += a[i]; } return i;",
    ),
    "every other": ("int", "for (; i < n; i += 2) if (!a[i]) break; return i;"),
    "every third": (BYTE, "for (i = n - 1; i >= 0; i -= 3) if (!a[i]) break; return i;"),
    "unrolled": (
        "int",
        "for (; i + 3 < n; i += 4) if (!a[i] || !a[i + 1] || !a[i + 2] || !a[i + 3]) break; return i;",
    ),
    "classes": (BYTE, f"{FOR} if (!((unsigned)(a[i] - 1) < 50 || (a[i] | 32) >= '0')) break; return i;"),
    "switch": (
        UBYTE,
        f"{FOR} switch (a[i]) {{ case 0: case 91: case 92: return i; case 5: out[i] = 3; }} return -1;",
    ),
    "difference": (UBYTE, f"{FOR} if (__builtin_abs(a[i] - b[i]) > 3) break; return i;"),
    "square root": ("double", f"{FOR} if (__builtin_sqrt(a[i] * b[i] - (x == 1) * 2) < 1) break; return i;"),
    "stores around": ("int", f"{FOR} {{ out[i] = a[i] * 3; if (!a[i]) break; b[i] += a[i]; }} return i;"),
    "forwarded": (
        "int",
        f"{FOR} {{ if (a[i] > 40) out[i] = 1; else out[i] = a[i]; if (!out[i]) break; }} return i;",
    ),
    "in place": (BYTE, f"{FOR} {{ if (!a[i]) break; a[i] += 3; }} return i;"),
    "some stores": (BYTE, f"{FOR} {{ if (!a[i]) break; if (a[i] >= 'A') a[i] += 32; }} return i;"),
    "widening store": (
        UBYTE,
        "for (; i < n / 2; i++) { if (!a[i]) break; ((short *)out)[i] = a[i]; } return i;",
    ),
    "one place": ("long", f"{FOR} {{ if (!a[i]) break; *out = i; }} return i;"),
    "sum": (UBYTE, f"long s = 5; {FOR} {{ if (!a[i]) break; s += a[i] + 160; }} return s;"),
    "wide sum": ("int", f"long s = 5; {FOR} {{ if (!a[i]) break; s += (a[i] - 45) * 47000001; }} return s;"),
    "table": (
        UBYTE,
        f"static const short t[256] = {{7, [91 ... 95] = 7, [9] = 1}};"
        f" {FOR} if (t[a[i]] > 1) break; return i;",
    ),
    "count": (BYTE, f"int c = 0; {FOR} {{ if (!a[i]) break; if (a[i] != 7) c++; }} return c;"),
    "balance": (
        "short",
        f"int c = 0; {FOR} {{ if (!a[i]) break; if (a[i] > 40) c -= b[i]; else c += 2; }} return c;",
    ),
    "extrema": (
        UBYTE,
        f"int l = 999, h = -999; {FOR} {{ if (!a[i]) break; if (a[i] < l) l = a[i];"
        " h = b[i] * 2 > h ? b[i] * 2 : h; } return l * 1000 + h;",
    ),
    "bits": (
        "unsigned",
        f"T p = 1, o = 0; {FOR} {{ if (!a[i]) break; p *= a[i] | 1; o ^= b[i]; }} return p + o;",
    ),
    "latest": (BYTE, f"long k = -1; {FOR} {{ if (!a[i]) break; if (a[i] == 9) k = i; }} return k;"),
    "latest downward": (
        "int",
        f"T v = -1; {DOWN} {{ if (!a[i]) break; if (a[i] < 9) v = b[i] + i; }} return v;",
    ),
    "insertion": (
        "int",
        "for (i = n > 9 ? n - 9 : 1; i < n; i++) { T v = a[i] / 20; long j = i - 1;"
        " while (j >= 0 && a[j] > v) a[j + 1] = a[j], j--; a[j + 1] = v; } return 0;",
    ),
    "nested": (
        "int",
        f"long s = 0; for (int r = 0; r < 3; r++) {{ for (i = r; i < n; i++) if (!a[i]) break; s += i;"
        f" {FOR} if (b[i] < r) break; s = s * 3 + i; }} return s;",
    ),
}


def trials(kernel, type, count):
    rng = np.random.default_rng(0)
    per_page = PAGE // np.dtype(TYPES[type]).itemsize
    for trial in range(count):
        n = int(rng.integers(1, (100, 300, 3 * per_page)[trial % 3]))
        values, at_start = rng.integers(1, 91, n), bool(trial & 1)
        gaps = rng.integers(0, 70, 3) * rng.integers(0, 2, 3)
        a, b, out = (placed(number, type, values, gap, at_start) for number, gap in enumerate(gaps))
        if trial % 5:
            (a if trial % 5 < 4 else b)[rng.integers(n)] = 0
        kernel.check(a, b, out, n, int(trial % 7 == 0))


@each_cpu
def test_every_kernel_is_vectorized(target):
    for name, (type, body) in KERNELS.items():
        remarks = vectorize_exits(read_module(c_to_ir(source_of(body, type))).function("f"), target)
        assert remarks and all(remark.applied for remark in remarks), (name, remarks)


@pytest.mark.parametrize("name", KERNELS)
def test_same_results(name):
    type, body = KERNELS[name]
    trials(Kernel.of(body, type), type, 600)


@pytest.mark.parametrize("name", ["while and", "pointers", "downward", "neighbour", "guarded", "count down"])
def test_input_that_llvm_has_optimized(name):
    """Such loops are rotated, have no preheader, and keep loaded values in PHIs."""
    type, body = KERNELS[name]
    trials(Kernel(native.optimize(c_to_ir(source_of(body, type)), HOST), optimize=False), type, 300)


@each_cpu
@pytest.mark.parametrize(
    "name", ["while and", "downward store", "some stores", "count", "unrolled", "latest"]
)
def test_other_vector_widths(name, target):
    """Code for any width runs here, since LLVM splits or pads the vectors."""
    type, body = KERNELS[name]
    kernel = Kernel.of(body, type, target=target, optimize=False)
    assert f"load volatile <{target.vector_bits // 8 // np.dtype(TYPES[type]).itemsize} x " in kernel.text
    trials(kernel, type, 300)
