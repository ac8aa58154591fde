"""Results as a Markdown table of speed-ups over clang, with their means."""

from statistics import geometric_mean, median

from benchmarks.runner import Outcome

Results = dict[str, dict[str, Outcome]]  # By kernel, then by compiler.

LEGEND = "Speed-ups over clang. `!`: results differ from clang's. `<`: stopped at the time limit."


def header(columns: list[str]) -> str:
    titles = _titles(columns)
    return (
        _line("kernel", titles)
        + "\n"
        + _line("-" * 20, ["-" * (_width(t) - 1) + ":" for t in titles], titles)
    )


def row(name: str, outcomes: dict[str, Outcome], columns: list[str]) -> str:
    ours = outcomes.get("polyscop", {})
    cells = [_duration(outcomes["clang"]), *(_cell(outcomes, column) for column in columns)]
    cells += (
        [f"{ours['opt_seconds']:.1f} s", f"{ours['opt_megabytes']:.0f} MB"]
        if "opt_seconds" in ours
        else ["", ""]
    )
    return _line(name, cells, _titles(columns))


def summary(results: Results, columns: list[str]) -> str:
    means = [_mean(list(speed_ups(results, column).values())) for column in columns]
    lines = [_line("geometric mean", ["", *means, "", ""], _titles(columns)), "", LEGEND]
    ours = speed_ups(results, "polyscop")
    if not ours:
        return "\n".join(lines)
    slowest = min(ours, key=ours.__getitem__)
    lines.append(f"polyscop's lowest speed-up: {ours[slowest]:.2f}x on {slowest}.")
    pollies = [speed_ups(results, column) for column in columns if column.startswith("polly")]
    best = {name: max(polly.get(name, 0) for polly in pollies) for name in ours if pollies}
    if ratios := [ours[name] / value for name, value in best.items() if value]:
        lines.append(f"polyscop over the better Polly, kernel by kernel: {_mean(ratios)} on {len(ratios)}.")
    for column in columns[1:]:
        if ratios := [
            ours[name] / value for name, value in speed_ups(results, column).items() if name in ours
        ]:
            lines.append(f"polyscop over {column}: {_mean(ratios)} on {len(ratios)}.")
    seconds = [results[name]["polyscop"]["opt_seconds"] for name in ours]
    memory = max(results[name]["polyscop"]["opt_megabytes"] for name in ours)
    lines.append(
        f"polyscop opt: median {median(seconds):.1f} s, at most {max(seconds):.1f} s and {memory:.0f} MB."
    )
    if any(outcome.get("reused") for outcomes in results.values() for outcome in outcomes.values()):
        lines.append("Some of the peers' times come from an earlier run.")
    return "\n".join(lines)


def speed_ups(results: Results, compiler: str) -> dict[str, float]:
    return {
        name: outcomes["clang"]["seconds"] / outcomes[compiler]["seconds"]
        for name, outcomes in results.items()
        if "seconds" in outcomes.get(compiler, {})
    }


def failures(results: Results) -> list[str]:
    """What makes a run worthless: no baseline, or a build of ours that is missing or wrong."""
    found = []
    for name, outcomes in results.items():
        ours = outcomes.get("polyscop", outcomes["clang"])
        if not ours.get("exact"):
            reason = "stopped at the time limit" if ours.get("timed_out") else "results differ from clang's"
            found.append(f"{name}: {ours.get('error', reason)}")
        elif not ours["finite"]:
            found.append(f"{name}: these inputs give infinities or NaNs, which would hide a difference")
    return found


def _titles(columns: list[str]) -> list[str]:
    return ["clang", *columns, "opt", "memory"]


def _cell(outcomes: dict[str, Outcome], compiler: str) -> str:
    outcome = outcomes.get(compiler)
    if outcome is None or "error" in outcome:
        return "failed" if outcome else ""
    mark = "<" if outcome.get("timed_out") else "" if outcome.get("exact", True) else "!"
    return f"{mark}{outcomes['clang']['seconds'] / outcome['seconds']:.2f}x"


def _duration(outcome: Outcome) -> str:
    if "seconds" not in outcome:
        return "failed"
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
    scale, unit = next((entry for entry in units if outcome["seconds"] >= entry[0]), units[-1])
    return f"{outcome['seconds'] / scale:.3g} {unit}"


def _mean(values: list[float]) -> str:
    return f"{geometric_mean(values):.2f}x" if values else ""


def _width(title: str) -> int:
    return max(len(title), 8)


def _line(first: str, cells: list[str], titles: list[str] | None = None) -> str:
    padded = [cell.rjust(_width(title)) for cell, title in zip(cells, titles or cells, strict=True)]
    return "| " + " | ".join([first.ljust(20), *padded]) + " |"
