"""The helpers at the top of a file: only those that its code names, each after those that it needs.

They include no header, since the user's file may have to define a macro before its first one.
"""

import re
from collections.abc import Iterable
from itertools import count

from polyscop.codegen.c.syntax import WORD, Identifiers

_ELEMENTS = {"char": "signed char", "uchar": "unsigned char", "ushort": "unsigned short"}
_ELEMENTS |= {"uint": "unsigned", "ulong": "unsigned long", "ldouble": "long double"}
_ELEMENTS |= {"int128": "__int128", "pointer": "void *"}
SHORT_NAMES = {spelled: name for name, spelled in _ELEMENTS.items()}

_MOST_LISTED_LANES = 16  # Longer vectors are filled by a loop, or a tile of them takes minutes to compile.

# The macro that says that the instruction is there, and gcc's name for it, by the size of the vector.
_GCC_FMA = {
    16: ("__FMA__", "__builtin_ia32_vfmaddp{}(a, b, c)"),
    32: ("__FMA__", "__builtin_ia32_vfmaddp{}256(a, b, c)"),
    64: ("__AVX512F__", "__builtin_ia32_vfmaddp{}512_mask(a, b, c, -1, 4)"),
}

_HELPERS = {
    "multiply_add": """\
/* A multiply-add that the compiler may fuse, as it may in the source. With -DPOLYSCOP_FMA it always does. */
#define ps_multiply_add(a, b, c) ({ __auto_type ps_factor = (a); ps_factor * (b) + (c); })""",
    "rounded": """\
/* A product that is rounded before it is added. */
#if __GNUC__ >= 12 && !defined(__clang__)
#define ps_rounded(x) __builtin_assoc_barrier(x)
#else
#define ps_rounded(x) ({ __auto_type ps_product = (x); ps_product; })
#endif""",
    "span": """\
/* The bytes from `start` up to `end`, in integers that cannot overflow. */
typedef struct { __int128 start, end; int is_written; } ps_span;""",
    "nothing": "#define ps_nothing ((ps_span){0, 0, 0})",
    "elements": """\
static inline ps_span ps_elements(const void *base, long size, __int128 first, __int128 last) {
  return (ps_span){(unsigned long)base + first * size, (unsigned long)base + (last + 1) * size, 0};
}""",
    "index": """\
/* row * size + column, or an index beyond all memory. */
static inline __int128 ps_index(__int128 row, long size, __int128 column) {
  const __int128 far = (__int128)1 << 62, index = row * size + column;
  return index > far ? far : index < -far ? -far : index;
}""",
    "apart": """\
static inline int ps_apart(ps_span a, ps_span b) { return a.end <= b.start || b.end <= a.start; }""",
    "hull": """\
static inline ps_span ps_hull(ps_span a, ps_span b) {
  if (a.start == a.end) return b;
  return (ps_span){a.start < b.start ? a.start : b.start, a.end > b.end ? a.end : b.end, 0};
}""",
    "written": "static inline ps_span ps_written(ps_span a) { return (ps_span){a.start, a.end, 1}; }",
    "all_apart": """\
/* Whether no written span meets another. Sorts them, by Shell's method. */
static inline int ps_all_apart(ps_span *spans, long count) {
  for (long gap = count; gap > 1;) {
    gap = gap < 5 ? 1 : gap * 5 / 11;
    for (long i = gap, j; i < count; i++) {
      const ps_span moved = spans[i];
      for (j = i; j >= gap && spans[j - gap].start > moved.start; j -= gap) spans[j] = spans[j - gap];
      spans[j] = moved;
    }
  }
  __int128 touched = 0, written = 0;
  for (long i = 0; i < count; i++) {
    if (spans[i].start < (spans[i].is_written ? touched : written)) return 0;
    if (spans[i].end > touched) touched = spans[i].end;
    if (spans[i].is_written) written = spans[i].end;
  }
  return 1;
}""",
    "allocate": """\
/* A buffer that starts at a cache line, or null if it would have more than `limit` bytes. */
static inline void *ps_allocate(__int128 count, long size, long limit) {
  unsigned char *block = count * size > limit ? 0 : __builtin_malloc(count * size + 64);
  if (!block) return 0;
  const int gap = 64 - (unsigned long)block % 64;
  block[gap - 1] = gap;
  return block + gap;
}""",
    "release": """\
static inline void ps_release(void *buffer) {
  unsigned char *start = buffer;
  if (start) __builtin_free(start - start[-1]);
}""",
    "bits": "#define ps_bits(to, from, x) (((union { from ps_in; to ps_out; }){x}).ps_out)",
    "splat": "#define ps_splat(T, x) ((x) - (T){0})",
    "select": """\
#define ps_select(T, mask, a, b) \\
  ({ __auto_type ps_on = (mask); \\
     (T)((ps_on & (__typeof__(ps_on))(a)) | (~ps_on & (__typeof__(ps_on))(b))); })""",
    "at": """\
/* The value of `x` in one lane. */
#define ps_at(number, x) ({ __attribute__((unused)) const int LANE = number; x; })""",
    "begin_tiles": """\
/* Once it knows the sizes, gcc may warn of partial tiles that those sizes never reach. */
#ifdef __clang__
#define ps_begin_tiles _Pragma("GCC diagnostic push")
#else
#define ps_begin_tiles \\
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \\"-Waggressive-loop-optimizations\\"")
#endif""",
    "end_tiles": '#define ps_end_tiles _Pragma("GCC diagnostic pop")',
    "text": "#define ps_text(...) #__VA_ARGS__",
    "expands_to": """\
/* New loops hold for the macros and types that they were made with. With others, the original ones run. */
#define ps_expands_to(text, ...) (__builtin_strcmp(text, ps_text(__VA_ARGS__)) == 0)""",
    "is": "#define ps_is(x, type) __builtin_types_compatible_p(__typeof__(x), type)",
}


class Prelude:
    """Names the helpers of one file, and writes them."""

    def __init__(self, words: Iterable[str] = (), fuses: bool | None = None) -> None:
        """`words` are the file's identifiers. `fuses` says whether multiply-adds are fused.

        With None they are fused when the compiler fuses those of the source's own text.
        """
        words = set(words)
        prefixes = (f"ps{number or ''}_" for number in count())
        self.prefix = next(p for p in prefixes if not any(word.startswith(p) for word in words))
        self.lane = Identifiers(words).fresh("lane")  # The variable that the macros for vectors define.
        self.prototypes: dict[str, None] = {}
        self._labels = count(1)
        self._fuses = fuses

    def new_label(self) -> str:
        return f"{self.prefix}label{next(self._labels)}"

    def text_for(self, code: str) -> str:
        found: dict[str, str] = {}

        def collect(text: str, prefix: str) -> None:
            for name in re.findall(rf"\b{prefix}(\w+)", text):
                if name not in found and (definition := _definition(name, self._fuses)):
                    found[name] = ""
                    collect(definition, "ps_")
                    del found[name]
                    found[name] = definition

        collect(code, self.prefix)
        text = "".join(part + "\n" for part in (*found.values(), *self.prototypes))
        return re.sub(r"\bLANE\b", self.lane, re.sub(r"\bps_", self.prefix, text))

    def words_for(self, code: str) -> tuple[set[str], set[str]]:
        """The words that macros of the user's could change: at the top of the file, and where `code` is."""
        text = re.sub(r"/\*.*?\*/|\\\n", "", self.text_for(code))
        expanded = set(WORD.findall(code))
        for parameters, body in re.findall(r"^#define \w+(\(.*?\))?(.*)", text, re.M):
            expanded |= set(WORD.findall(body)).difference(WORD.findall(parameters))
        return set(WORD.findall(re.sub(r"^#.*", "", text, flags=re.M))), expanded


def _definition(name: str, fuses: bool | None) -> str | None:
    if name in _HELPERS:
        return _HELPERS[name]
    if found := re.fullmatch(r"(min|max|floord|mod)(128)?", name):
        return _integer_function(name, found[1], "__int128" if found[2] else "long")
    if found := re.fullmatch(r"(vector|load|store)(\d+)", name):
        return _lane_macro(found[1], int(found[2]))
    if found := re.fullmatch(r"fma(f?)(\d*)", name):
        return _multiply_add(name, found[1], int(found[2] or 1), fuses)
    if found := re.fullmatch(r"any_(\w+)", name):
        element = _ELEMENTS.get(found[1], found[1])
        return f"typedef {element} ps_{name} __attribute__((aligned(1), may_alias));"
    if found := re.fullmatch(r"(u?(?:char|short|int|long)|float|double)(\d+)", name):
        element = _ELEMENTS.get(found[1], found[1])
        size = f"vector_size({found[2]} * sizeof({element}))"
        return f"typedef {element} ps_{name} __attribute__(({size}, aligned(1), may_alias));"
    return None


def _integer_function(name: str, kind: str, type: str) -> str:
    result = {
        "min": "a < b ? a : b",
        "max": "a > b ? a : b",
        "floord": "a < 0 ? ~(~a / b) : a / b",
        "mod": "a < 0 ? b - 1 - ~a % b : a % b",
    }
    return f"static inline {type} ps_{name}({type} a, {type} b) {{ return {result[kind]}; }}"


def _lane_macro(kind: str, lanes: int) -> str:
    is_whole = f"ps_at(0, on) && ps_at({lanes - 1}, on)"
    if kind == "vector" and lanes > _MOST_LISTED_LANES:
        loop = f"for (int LANE = 0; LANE < {lanes}; LANE++) ps_filled[LANE] = (x);"
        return f"#define ps_vector{lanes}(T, x) \\\n  ({{ T ps_filled = {{0}}; {loop} ps_filled; }})"
    if kind == "vector":
        rows = (range(first, min(first + 8, lanes)) for first in range(0, lanes, 8))
        values = ", \\\n       ".join(", ".join(f"ps_at({k}, x)" for k in row) for row in rows)
        return f"#define ps_vector{lanes}(T, x) \\\n  ((T){{{values}}})"
    if kind == "load":
        return f"""\
/* Adjacent elements, for the lanes that are `on`. */
#define ps_load{lanes}(T, on, element) \\
  ({is_whole} ? ps_at(0, *(T *)&(element)) : ps_vector{lanes}(T, (on) ? (element) : 0))"""
    return f"""\
#define ps_store{lanes}(T, on, element, x) do {{ \\
    const T ps_stored = (x); \\
    if ({is_whole}) ps_at(0, *(T *)&(element) = ps_stored); \\
    else for (int LANE = 0; LANE < {lanes}; LANE++) if (on) element = ps_stored[LANE]; \\
  }} while (0)"""


def _multiply_add(name: str, suffix: str, lanes: int, fuses: bool | None) -> str:
    """For floats if `suffix` is "f", and else for doubles."""
    define = f"#define ps_{name}(a, b, c)"
    if fuses is False:
        return f"{define} (ps_rounded((a) * (b)) + (c))"
    ways = {} if fuses else {"!defined(POLYSCOP_FMA)": "ps_multiply_add(a, b, c)"}
    last = f"__builtin_fma{suffix}(a, b, c)"
    if lanes > 1:
        ways["__has_builtin(__builtin_elementwise_fma)"] = "__builtin_elementwise_fma(a, b, c)"
        if instruction := _GCC_FMA.get(lanes * (4 if suffix else 8)):
            ways[f"defined({instruction[0]}) && !defined(__clang__)"] = instruction[1].format(
                "s" if suffix else "d"
            )
        vector = f"ps_{'float' if suffix else 'double'}{lanes}"
        each = (
            f"ps_vector{lanes}({vector}, __builtin_fma{suffix}(ps_x[0][LANE], ps_x[1][LANE], ps_x[2][LANE]))"
        )
        last = f"({{ const {vector} ps_x[] = {{a, b, c}}; \\\n  {each}; }})"
    lines = [f"#{'elif' if k else 'if'} {test}\n{define} {way}" for k, (test, way) in enumerate(ways.items())]
    return "\n".join([*lines, "#else", f"{define} {last}", "#endif"]) if ways else f"{define} {last}"
