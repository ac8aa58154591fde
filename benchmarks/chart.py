"""Draw the speed-ups in a results file: python -m benchmarks.chart RESULTS.json CHART.svg"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from benchmarks.table import Results, speed_ups

_STYLES = {  # Shapes differ as well as colours.
    "polyscop": ("o", "#0072B2"),
    "polly": ("s", "#E69F00"),
    "polly-stripmine": ("x", "#D55E00"),
    "gcc": ("^", "#009E73"),
}


def draw(results: Results, title: str) -> Figure:
    ours = speed_ups(results, "polyscop")
    names = sorted(ours, key=ours.__getitem__)
    figure = Figure(figsize=(7.5, 1.6 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    for compiler, (marker, colour) in _STYLES.items():
        if values := {name: value for name, value in speed_ups(results, compiler).items() if name in ours}:
            label = f"{compiler} (mean {geometric_mean(values.values()):.2f}x)"
            rows = [names.index(name) for name in values]
            axes.scatter(list(values.values()), rows, marker=marker, color=colour, label=label, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_ylim(-1, len(names))
    axes.set_xlabel("speed-up over clang -O3")
    axes.set_title(title, parse_math=False)
    axes.grid(color="0.9")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    parser.add_argument("--title")
    options = parser.parse_args()
    run = json.loads(options.results.read_text())
    draw(run["results"], options.title or f"{run['size']} size, {run['cpu']}").savefig(options.chart, dpi=130)


if __name__ == "__main__":
    main()
