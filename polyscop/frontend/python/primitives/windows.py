"""Find the arguments that give the size, stride and padding of a window, so that calls can fix them.

    for i in range(len(out)):
        for k in range(size):               =>    Window(sizes={size}, others={stride, pad})
            s += x[i*stride + k - pad]

A *window* is a loop whose counter is added to that of an outer loop in a subscript. If its length is a small
constant, it is unrolled and the loop around it is vectorized.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.notes import Window
from polyscop.frontend.python.core.prover import Symbol, formula

Fixed = tuple[tuple[int, int], ...]  # Words by their numbers, each with the value that a version assumes.

LARGEST = 7  # A longer window fills a vector by itself.


def note_subscript(code: Emitter, subscript: Polynomial) -> None:
    counters = [loop.counter for loop in code.loops if loop.counter in subscript.atoms]
    if len(counters) > 1:
        from_start, to_end = counters[-1].facts[:2]
        length = from_start + to_end
        if formula(length) and (sizes := _words(length)):
            code.ranges.windows[Window(sizes, _words(subscript))] = None


def _words(polynomial: Polynomial) -> tuple[int, ...]:
    formulas = " ".join(atom.formula for atom in polynomial.atoms if isinstance(atom, Symbol))
    return tuple(sorted(set(map(int, re.findall(r"\bw\[(\d+)]", formulas)))))


def worth_fixing(windows: Iterable[Window], words: Sequence[Any]) -> Fixed:
    """The small words of the windows that are small in a call."""

    def is_small(word: int) -> bool:
        return type(words[word]) is int and 0 <= words[word] <= LARGEST

    small = (window for window in windows if all(map(is_small, window.sizes)))
    chosen = {word for window in small for word in (*window.sizes, *window.others) if is_small(word)}
    return tuple((word, words[word]) for word in sorted(chosen))
