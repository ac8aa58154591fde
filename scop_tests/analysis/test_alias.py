import pytest

from polyscop import native
from polyscop.analysis.alias import Alias, MemoryLocation, alias_analysis
from polyscop.ir import Call, Store, read_module
from scop_tests.support import c_to_ir

NO, MAY, MUST = Alias.NO, Alias.MAY, Alias.MUST
PRELUDE = """
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
struct P { int x, y; }; struct Q { int z; struct P p; }; struct R { int u, v; };
union U { int i; float f; };
int g[8], h[8]; int *get(void); void use(int *); void other(void);
"""


def analysed(parameters, body):
    function = read_module(c_to_ir(f"{PRELUDE} void f({parameters}) {{ {body} }}")).function("f")
    stores = [MemoryLocation.of(i) for i in function.instructions() if isinstance(i, Store)]
    return alias_analysis(function), stores, [i for i in function.instructions() if isinstance(i, Call)]


@pytest.mark.parametrize(
    ("parameters", "body", "expected"),
    [
        ("int *a, int *b", "*a = 1; *b = 2;", MAY),
        ("int *restrict a, int *b", "*a = 1; *b = 2;", NO),
        ("int *a, int i", "a[i] = 1; a[i + 1] = 2;", NO),
        ("int *a, int i", "a[i + 1] = 1; (a + 1)[i] = 2;", MUST),
        ("int *a, int i, int j", "a[i] = 1; a[j] = 2;", MAY),
        ("int *a, long i, long j", "a[2 * i] = 1; a[2 * j + 1] = 2;", NO),
        ("int *a, unsigned char i", "a[(unsigned char)(i + 1)] = 1; (a + 1)[i] = 2;", MAY),
        ("int *a, unsigned i", "a[i + 1] = 1; (a + 1)[i] = 2;", MAY),
        ("int *a", "*a = 1; ((char *)a)[3] = 2;", MAY),
        ("int i, int j", "g[i] = 1; h[j] = 2;", NO),
        ("int *a", "g[1] = 1; *a = 2;", MAY),
        ("int *a, float *b", "*a = 1; *b = 2;", NO),
        ("int *a, char *b", "*a = 1; *b = 2;", MAY),
        ("union U *a, float *b", "a->i = 1; *b = 2;", MAY),
        ("struct P *a, struct P *b", "a->x = 1; b->y = 2;", NO),
        ("struct P *a, struct Q *b", "a->y = 1; b->p.y = 2;", MAY),
        ("struct P *a, struct Q *b", "a->x = 1; b->z = 2;", NO),
        ("struct P *a, struct R *b", "a->x = 1; b->u = 2;", NO),
        ("struct P *a, int *b", "a->y = 1; *b = 2;", MAY),
        ("int i", "int t[9]; t[i] = 1; *get() = t[2];", NO),
        ("int i", "int t[9]; use(t); t[i] = 1; *get() = 2;", MAY),
        ("int *a", "int *t = malloc(8); use(t); *t = 1; *a = 2;", NO),
        ("int c, int *restrict a", "*(c ? g : h) = 1; *a = 2;", NO),
        ("int c", "*(c ? g : h) = 1; *h = 2;", MAY),
    ],
)
def test_two_stores(parameters, body, expected):
    aliases, (first, second), _ = analysed(parameters, body)
    assert aliases.alias(first, second) is expected
    assert aliases.alias(second, first) is expected


def test_neighbours_are_apart_only_within_an_iteration():
    aliases, stores, _ = analysed("int *a, int n", "for (int i = 0; i < n; i++) { a[i] = 1; a[i + 1] = 2; }")
    assert aliases.alias(*stores) is MAY
    assert aliases.alias(*stores, same_iteration=True) is NO


def test_scopes_of_an_inlined_call_hold_only_within_an_iteration():
    text = """
    define void @f(ptr %a, ptr %b, i1 %again) {
    entry:
      br label %loop
    loop:
      call void @llvm.experimental.noalias.scope.decl(metadata !2)
      store i32 1, ptr %a, !alias.scope !2
      store i32 2, ptr %b, !noalias !2
      br i1 %again, label %loop, label %done
    done:
      ret void
    }
    !0 = distinct !{!0}
    !1 = distinct !{!1, !0}
    !2 = !{!1}
    """
    function = read_module(native.read_text(text, "scopes.ll")).function("f")
    stores = [MemoryLocation.of(i) for i in function.instructions() if isinstance(i, Store)]
    assert alias_analysis(function).alias(*stores) is MAY
    assert alias_analysis(function).alias(*stores, same_iteration=True) is NO


@pytest.mark.parametrize(
    ("parameters", "body", "expected"),
    [
        ("int *a", "*a = 1; other();", {"read", "write"}),
        ("int *restrict a", "*a = 1; other();", set()),
        ("int *restrict a", "*a = 1; use(a);", {"read", "write"}),
        ("int *restrict a, jmp_buf b", "*a = 1; setjmp(b);", {"read", "write"}),
        ("int *a", "a[2] = 1; memset(a, 0, 8);", set()),
        ("int *a", "a[1] = 1; memset(a, 0, 8);", {"write"}),
        ("int *restrict a, int *b", "*a = 1; memcpy(b, a, 8);", {"read"}),
        ("float *a, double x", "*a = sqrt(x);", set()),
        ("int *a, double x", "*a = sqrt(x);", {"write"}),
    ],
)
def test_effects_of_a_call(parameters, body, expected):
    aliases, [store], [call] = analysed(parameters, body)
    assert aliases.effects(call, store) == expected
