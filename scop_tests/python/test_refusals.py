"""What cannot be compiled exactly is refused, with the line."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import define

REFUSED = {
    "x = [1, 2]": "a list is not supported",
    "x = {1: 2}[n]": "a dict is not supported",
    "x = input()": "input is not supported",
    "print([n])": "a list is not supported",
    "x = np.array([k if n else 0.5 for k in range(n)])": "may differ in type",
    "x = np.random.rand(n)": "rand is not supported",
    "np.save('file', a)": "np.save is not supported",
    "x = np.split(a, 1)": "object of type list",
    "x = np.apply_along_axis(abs, 0, a)": "cannot be an argument",
    "x = a.sum(axis=2)": "out of bounds",
    "x = a.reshape(())": "without dimensions",
    "x = a[True]": "indexing with a Python bool",
    "x = a[0, 0, 0]": "too many indices",
    "x = a[0.5]": "an integer is needed here, not a Python float",
    "x = a[0 if n else 0.5]": "either a Python int or a Python float",
    "x = a.astype(np.float32) * (1.0 if n else a[0, 0])": "would depend on",
    "x = np.sqrt(np.int8(n))": "float16",
    "x = (a if n else 0) + a": "either a 2-dimensional float64 array or a Python int",
    "x = max(n, 2, key=abs)": "this call of max",
    "a[0, 0] = 1j * n": "a real number is needed",
    "x = 1j < n": "not defined for a Python complex",
    "x = (lambda items: max(items) + min(items))(reversed(a))": "an iterator cannot be kept",
    "x = f'{n}'": "f-string outside",
    "return lambda: n": "a nested function cannot be returned",
    "x = undefined": "'undefined' is not defined",
    "x = np.zeros(n, order='Z')": "order 'Z'",
    "np.add(a, 1j, out=a)": "cannot be stored",
    "x = zip(a, a)": "iterator cannot be kept",
    "x = kernel(a, n - 1) if n else 0": "recursion",
    "x = 1 if a else 0": "ambiguous",
    "x = np.zeros(3, int); x += 0.5": "does not cast",
    "a.shape = (4,)": "only to variables",
    "x, y = n, n, n": "cannot be unpacked",
    "del a[0]": "`delete` is not supported",
    "with a: pass": "`with` is not supported",
    "x = " + " + ".join(["a"] * 2000): "nested too deeply",
}


@pytest.mark.parametrize("statement", REFUSED, ids=lambda statement: statement[:30])
def test_refused(statement):
    kernel = ps.jit(define(f"def kernel(a, n):\n    n += 1\n    {statement}\n"))
    with pytest.raises(ps.KernelError, match=REFUSED[statement]) as caught:
        kernel(np.ones((2, 2)), 1)
    assert caught.value.location.line == 3
    assert statement[:30] in str(caught.value)


def test_the_message_shows_the_place_and_the_calls_that_led_there():
    source = """
        def helper(x):
            return x + len({x})

        def kernel(x):
            return 2 * helper(x)
    """
    with pytest.raises(ps.KernelError) as caught:
        ps.jit(define(source))(1)
    first, text, caret, caller = str(caught.value).splitlines()
    assert first.endswith(":3:20: a set is not supported in a kernel")
    assert text[caret.index("^")] == "{"
    assert caller.endswith(":6:16")


@pytest.mark.parametrize(
    "argument",
    [
        [1.0],
        np.ones(2, np.clongdouble),
        np.ones(2, ">f8"),
        np.ones(2, "i1,f8")["f1"],
        np.ones(2, object),
        np.array(1.0),
        np.ma.ones(2),
        np.float16(1),
    ],
    ids=repr,
)
def test_refused_arguments(argument):
    with pytest.raises(ps.KernelError):
        ps.jit(lambda a: a[0])(argument)


def test_functions_that_cannot_be_kernels():
    def generator():
        yield 1

    for function, message in [
        (generator, "generator"),
        (eval("lambda: 1"), "source"),
        (len, "Python function"),
    ]:
        with pytest.raises(ps.KernelError, match=message):
            ps.jit(function)()
    with pytest.raises(ps.PolyscopError, match="threads"):
        ps.jit(threads=0)


def test_unrolled_loops_without_instructions_count_towards_the_limit(monkeypatch):
    def idle():
        for _a in (1, 2, 3, 4, 5, 6, 7, 8):
            for _b in (1, 2, 3, 4, 5, 6, 7, 8):
                pass

    monkeypatch.setattr("polyscop.frontend.python.syntax.statements._MAX_INSTRUCTIONS", 50)
    with pytest.raises(ps.KernelError, match="more than 50 instructions"):
        ps.jit(idle)()
