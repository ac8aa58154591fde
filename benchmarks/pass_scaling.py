"""How the time of the scalar passes grows with one function: `python -m benchmarks.pass_scaling`.

Each shape of function is timed at two sizes, ten times apart. A pass of linear time gives the ratio 10.
"""

import argparse
import gc
import time
from collections.abc import Callable

from polyscop import native
from polyscop.ir import Function, read_module
from polyscop.passes import fold_phis, gvn, nary_reassociate

PASSES = {"gvn": gvn, "nary-reassociate": nary_reassociate, "fold-phis": fold_phis}

# Step {k} of a shape makes the value %v{n} from %v{k}.
STEPS = {
    "arithmetic": """
        %ac{k} = add i64 %v{k}, %c
        %ab{k} = add i64 %v{k}, %a
        %abc{k} = add i64 %ab{k}, %c
        %ca{k} = add i64 %c, %v{k}
        %m{k} = mul i64 %ca{k}, %ac{k}
        %v{n} = xor i64 %m{k}, %abc{k}""",
    "memory": """
        %p{k} = getelementptr inbounds i64, ptr %p, i64 {k}
        %old{k} = load i64, ptr %p{k}
        %new{k} = xor i64 %old{k}, %v{k}
        store i64 %new{k}, ptr %p{k}
        %v{n} = load i64, ptr %p{k}""",
    "diamonds": """
        %t{k} = icmp eq i64 %a, {k}
        br i1 %t{k}, label %l{k}, label %r{k}
      l{k}:
        %x{k} = add nsw i64 %v{k}, %c
        store i64 %x{k}, ptr %p
        br label %j{k}
      r{k}:
        %old{k} = load i64, ptr %p
        %y{k} = add i64 %old{k}, %c
        br label %j{k}
      j{k}:
        %v{n} = phi i64 [%x{k}, %l{k}], [%y{k}, %r{k}]""",
    "loops": """
        br label %pre{k}
      pre{k}:
        br label %loop{k}
      loop{k}:
        %i{k} = phi i64 [0, %pre{k}], [%inext{k}, %loop{k}]
        %j{k} = phi i64 [0, %pre{k}], [%jnext{k}, %loop{k}]
        %s{k} = phi i64 [%v{k}, %pre{k}], [%v{n}, %loop{k}]
        %ja{k} = add i64 %j{k}, %a
        %p{k} = getelementptr i64, ptr %p, i64 %ja{k}
        store i64 %s{k}, ptr %p{k}
        %v{n} = xor i64 %s{k}, %j{k}
        %inext{k} = add i64 %i{k}, 1
        %jnext{k} = add i64 %j{k}, 1
        %t{k} = icmp slt i64 %inext{k}, %c
        br i1 %t{k}, label %loop{k}, label %after{k}
      after{k}:""",
    "guards": """
        %t{k} = icmp ne i64 %a, {k}
        br i1 %t{k}, label %on{k}, label %out
      on{k}:
        %u{k} = icmp eq i64 %a, {k}
        %w{k} = select i1 %u{k}, i64 %c, i64 %a
        %v{n} = mul i64 %v{k}, %w{k}""",
}


def function_text(shape: str, instructions: int) -> str:
    step = STEPS[shape]
    count = instructions // sum(not line.endswith(":") for line in step.strip().splitlines())
    body = "".join(step.format(k=k, n=k + 1) for k in range(count))
    text = f"""define i64 @f(i64 %v0, i64 %a, i64 %c, ptr %p) {{ {body}
        ret i64 %v{count}
      out:
        ret i64 0
    }}"""
    return native.read_text(text, shape)


def seconds(run: Callable[[Function], object], text: str, repeats: int) -> float:
    """The least CPU time of a pass, with the analyses that it needs."""
    times = []
    for _ in range(repeats):
        (function,) = read_module(text).functions
        function.instructions()  # Reads the body.
        gc.collect()
        start = time.process_time()
        run(function)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="instructions in the smaller function")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    print(f"{'shape':12}{'pass':18}{options.size:>10}{10 * options.size:>10}{'ratio':>8}")
    for shape in STEPS:
        texts = [function_text(shape, size) for size in (options.size, 10 * options.size)]
        for name, run in PASSES.items():
            small, large = (seconds(run, text, options.repeats) for text in texts)
            print(f"{shape:12}{name:18}{small:9.3f}s{large:9.3f}s{large / small:8.1f}", flush=True)


if __name__ == "__main__":
    main()
