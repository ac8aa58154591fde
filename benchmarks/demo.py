"""The whole path on one C kernel: its model, its dependences, and the code before and after."""

import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import polyscop as ps

SOURCE = Path(__file__).with_name("kernels") / "matmul.c"


def heading(title: str) -> None:
    print(f"\n== {title} ".ljust(80, "="))


def main(n: int = 600) -> int:
    heading("The kernel")
    print(SOURCE.read_text())

    program = ps.load(SOURCE)
    [scop] = program.scops("matmul", level="source")
    heading("Its model: domains, schedule and access relations")
    print(scop)
    heading("Its dependences")
    print(scop.dependences().to_text(all=True))
    heading("What the optimizer does")
    print(program.explain())

    heading(f"Both versions on {n} x {n} NumPy arrays")
    a, b = np.random.default_rng(0).random((2, n, n))
    results, seconds = [], []
    for label, optimize in (("LLVM -O3 alone", False), ("polyscop", True)):
        matmul = program.compile(optimize=optimize).matmul
        c = np.zeros((n, n))
        seconds.append(min(timeit.repeat(partial(matmul, n, n, n, a, b, c), number=1, repeat=3)))
        results.append(c)
        print(f"{label:>15}: {1e3 * seconds[-1]:.1f} ms")
    if results[0].tobytes() != results[1].tobytes():
        print("The results DIFFER.")
        return 1
    print(f"The results agree bit for bit. Speed-up: {seconds[0] / seconds[1]:.1f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
