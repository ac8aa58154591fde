"""A hint must be something that the user has not done yet, and following it must help."""

import pytest

import polyscop as ps

HEAD = """#include <stdlib.h>
#include <string.h>
#define FOR(i, a, b) for (long i = a; i < b; i++)
void f(long n, double *a, double *b, double **t, int *x) {"""


def program(body):
    return ps.parse(f"{HEAD} {body} }}")


def rejections(body):
    parsed = program(body)
    return list(parsed.detect(parsed.select("f")[0]).rejections.values())


@pytest.mark.parametrize(
    ("words", "before", "after"),
    [
        (
            "instead of swapping",
            "FOR(s, 0, 2 * n) { FOR(i, 1, n) b[i] = a[i - 1]; double *p = a; a = b; b = p; }",
            "FOR(s, 0, n) { FOR(i, 1, n) b[i] = a[i - 1]; FOR(i, 1, n) a[i] = b[i - 1]; }",
        ),
        ("local variable", "FOR(i, 0, n) *t[0]++ = i;", "double *p = t[0]; FOR(i, 0, n) *p++ = i; t[0] = p;"),
        (
            "a loop over its elements",
            "FOR(i, 0, n) memset(t[i], 0, 8 * n);",
            "FOR(i, 0, n) FOR(j, 0, n) t[i][j] = 0;",
        ),
        (
            "elements of different sizes",
            "FOR(i, 0, n) a[i] = t[i][0] + ((char *)t[i])[9];",
            "FOR(i, 0, n) a[i] = b[i * n] + ((char *)b)[8 * i * n + 9];",
        ),
        (
            "one block of memory",
            "FOR(i, 0, n) FOR(j, 0, n) t[i][x[j]] += 1;",
            "FOR(i, 0, n) FOR(j, 0, n) a[i * n + x[j]] += 1;",
        ),
        (
            "allocate the memory once",
            "FOR(i, 0, n) { double *w = malloc(8); *w = a[i]; b[i] = *w; free(w); }",
            "double *w = malloc(8); FOR(i, 0, n) { *w = a[i]; b[i] = *w; } free(w);",
        ),
    ],
)
def test_following_a_hint_gives_a_model(words, before, after):
    assert words in str(rejections(before)[0])
    assert not rejections(after)


@pytest.mark.parametrize(
    "body",
    [
        "FOR(i, 0, n) x[x[i]]++;",
        "FOR(i, 0, n) FOR(k, x[i], x[i + 1]) a[i] += b[k];",
        "FOR(i, 0, n) FOR(j, 0, i * i) a[j] += i;",
        "FOR(i, 0, n) if (a[i] < 0) abort();",
        "long i = 0; for (; i < n; i++) if (a[i] < 0) break; *b = i;",
    ],
    ids=["alone in its loop", "counted from data", "counted to a product", "only a check", "only a search"],
)
def test_there_is_no_hint_for_what_is_done_already(body):
    text = str(program(body).explain())
    assert "[" in text and "hint" not in text


def test_restrict_spares_the_overlap_test():
    source = (
        "void f(long n, double *a, double *{}b) {{ FOR(i, 0, n) FOR(j, 0, n) a[j * n + i] = b[i * j / n]; }}"
    )
    for qualifier in ("", "restrict "):
        parsed = ps.parse("#define FOR(i, a, b) for (long i = a; i < b; i++)\n" + source.format(qualifier))
        remarks = parsed.apply(ps.Schedule(parsed.scops()[0]).interchange("i", "j")).remarks
        assert any("`restrict`" in remark.message for remark in remarks) == (not qualifier)
        assert all(remark.applied for remark in remarks) == bool(qualifier)


def test_explain_says_why_it_knows_more_than_deps():
    parsed = program("FOR(p, 0, n * n) a[p % n * n + p / n] = b[p];")
    [loop] = parsed.scops()[0].dependences().loops
    assert "`deps` has it as written, where the index into a" in (text := str(parsed.explain()))
    assert loop.verdict in text
