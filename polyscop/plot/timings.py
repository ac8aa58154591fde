"""The trials of `tune`, as a bar for each."""

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from polyscop.plot.style import BLUE, FONT_SIZE, ORANGE, SKY, Canvas, Style, axes_on, finish, printable
from polyscop.support.diagnostics import expect
from polyscop.tuning import Trial, Tuning

MAX_BARS = 30
_MOST_LETTERS = 48
_STYLES: dict[str, Style] = {
    "best": {"facecolor": ORANGE, "hatch": "//", "edgecolor": "white"},
    "without tuning": {"facecolor": BLUE, "hatch": "..", "edgecolor": "white"},
    "other trials": {"facecolor": SKY},
}


def trials(tuning: Tuning, ax: Canvas = None) -> Axes:
    """How many times as fast as the original each trial was. Of many trials, the slowest are left out."""
    expect(tuning, Tuning, "the subject", "the result of tune")
    untuned = (tuning.original, tuning.automatic)
    reference = tuning.original.seconds or 0.0
    speedups = {trial: reference / trial.seconds for trial in tuning.trials if trial.seconds}
    ordered = sorted(speedups, key=speedups.__getitem__, reverse=True)
    shown = [trial for k, trial in enumerate(ordered) if k < MAX_BARS or trial in (*untuned, tuning.best)]
    axes: Axes = axes_on(ax, (7, 1.4 + 0.22 * len(shown)))
    kinds = [
        "best" if trial is tuning.best else "without tuning" if trial in untuned else "other trials"
        for trial in shown
    ]
    for position, (trial, kind) in enumerate(zip(shown, kinds, strict=True)):
        bar = axes.barh(position, speedups[trial], **_STYLES[kind])
        axes.bar_label(bar, fmt="%.2f", padding=2, fontsize=FONT_SIZE)
    axes.set_yticks(range(len(shown)), list(map(_label, shown)), fontsize=FONT_SIZE, parse_math=False)
    axes.set(ylim=(len(shown) - 0.4, -0.6), xlim=(0, 1.15 * speedups[shown[0]]))
    axes.set_xlabel("speed, relative to the original", fontsize=FONT_SIZE)
    failed = len(tuning.trials) - len(speedups)
    title = f"{len(tuning.trials)} trials" + f", of which {failed} failed" * bool(failed)
    keys = [Patch(label=kind, **style) for kind, style in _STYLES.items() if kind in kinds]
    return finish(axes, title, keys, gap=4)


def _label(trial: Trial) -> str:
    return printable(
        trial.name if len(trial.name) <= _MOST_LETTERS else "…" + trial.name[1 - _MOST_LETTERS :]
    )
