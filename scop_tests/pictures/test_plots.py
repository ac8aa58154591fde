import io
import subprocess
import sys
from itertools import combinations, product

import pytest
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text

import polyscop as ps
from polyscop import plot
from scop_tests.pictures.kernels import program, scop


def markers(ax, label):
    """The places, outermost loop first, of the markers whose label starts so."""
    lines = [line for line in ax.lines if line.get_label().startswith(label)]
    data = [line.get_data_3d() if ax.name == "3d" else line.get_data() for line in lines]
    return {place[::-1] for columns in data for place in zip(*columns, strict=True)}


def arrows(ax, label):
    found = [p for p in ax.patches if isinstance(p, FancyArrowPatch) and p.get_label().startswith(label)]
    return {tuple(tuple(end)[::-1] for end in arrow._posA_posB) for arrow in found}


def order(ax):
    return [text.get_position()[::-1] for text in sorted(ax.texts, key=lambda text: int(text.get_text()))]


def patches(ax, label):
    return [patch for patch in ax.patches if patch.get_label() == label]


def refused(step):
    with pytest.raises(ps.IllegalSchedule) as caught:
        step()
    return caught.value


def test_a_domain_is_drawn_in_the_source_variables():
    ax = plot.domain(scop("shift"), n=7, ax=Figure())
    points = {(i, j) for i in range(1, 7) for j in range(i, 6)}
    assert markers(ax, "Stmt") == points
    for kind, (di, dj) in {"RAW": (1, -1), "WAR": (0, 1)}.items():
        assert arrows(ax, kind) == {
            ((i, j), (i + di, j + dj)) for i, j in points if (i + di, j + dj) in points
        }
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("j", "i")
    assert [text.get_text() for text in ax.get_legend().get_texts()][1:] == ["RAW", "WAR"]


def test_a_strided_downward_loop_with_uncertain_dependences():
    ax = plot.domain(scop("$_$"), {"$_n_$": 7}, ax=Figure())
    assert markers(ax, "Stmt") == {(0, 7), (0, 5), (0, 3)}
    assert arrows(ax, "RAW (may happen)") == {((0, 7), (0, 5)), ((0, 5), (0, 3))}


def test_a_slice_shows_values_that_pass_through_scalars():
    ax = plot.domain(scop("gemm"), n=3, i=1, j=range(2), ax=Figure())
    assert arrows(ax, "RAW") == {((j, k), (j, k + 1)) for j in range(2) for k in range(2)}


def test_a_deep_nest_holds_its_outer_loop():
    ax = plot.domain(scop("deep"), first=2, ax=Figure())
    assert markers(ax, "Stmt") == set(product((0, 1), (0, 1), (1, 2)))
    assert "a = 5" in ax.get_title()


def test_a_schedule_shows_its_order_and_tiles():
    schedule = ps.Schedule(scop("relax")).skew("i", by="t").tile(t=2, i=3)
    points = sorted(product(range(4), range(1, 7)), key=lambda p: (p[0] // 2, sum(p) // 3, p))
    ax = plot.schedule(schedule, T=4, n=8, ax=Figure())
    assert order(ax) == points
    assert len(patches(ax, "tile")) == len({(t // 2, (t + i) // 3) for t, i in points})
    ax = plot.schedule(schedule, T=4, n=8, transformed=True, ax=Figure())
    assert order(ax) == [(t, t + i) for t, i in points]


def test_a_crowded_schedule_numbers_its_tiles():
    ax = plot.schedule(ps.Schedule(scop("gemm")).tile(i=2, j=2), n=4, ax=Figure())
    tags = {text.get_text(): text.get_position_3d()[::-1] for text in ax.texts}
    assert tags == {"1": (0, 0, 0), "2": (0, 2, 0), "3": (2, 0, 0), "4": (2, 2, 0)}


def test_a_refusal_marks_a_pair_that_runs_in_the_wrong_order():
    original = ps.Schedule(scop("relax"))
    error = refused(lambda: original.interchange("t", "i"))
    ax = plot.refusal(original, error, ax=Figure())
    [(source, sink)] = arrows(ax, "must stay")
    assert source == tuple(value for _, value in error.witness.source.variables)
    assert markers(ax, "witness") == {source, sink}
    assert order(ax).index(sink) < order(ax).index(source)
    with pytest.raises(ps.PolyscopError, match="T = 1"):
        plot.refusal(original, error, T=1)
    with pytest.raises(ps.PolyscopError, match="another SCoP"):
        plot.refusal(scop("shift"), error)


def test_a_refusal_of_rewritten_scalars():
    original = ps.Schedule(scop("gemm"))
    ax = plot.refusal(original, refused(lambda: original.reverse("k")), ax=Figure())
    assert len(markers(ax, "witness")) == 2


def test_the_footprint_of_an_iteration_and_of_a_tile():
    ax = plot.footprint(scop("shift"), "A", n=6, i=2, j=3, ax=Figure())
    assert (markers(ax, "read"), markers(ax, "written")) == ({(1, 4), (2, 4)}, {(2, 3)})
    tiled = ps.Schedule(scop("gemm")).tile(j=2, k=3)
    ax = plot.footprint(tiled, "B", n=8, j_tile=2, k_tile=3, ax=Figure())
    assert markers(ax, "read") == set(product((3, 4, 5), (2, 3)))
    assert len(markers(ax, "other")) == 64 - 6


def test_the_graphs_have_every_edge_and_no_overlapping_text():
    gemm = scop("gemm")
    graph = plot.dependence_graph(gemm, all=True, ax=Figure())
    assert len(graph.lines) == len(gemm.dependences().per_access)
    assert len(plot.dependence_graph(gemm, ax=Figure()).lines) == len(gemm.dependences().essential)
    assert any(" over k." in text.get_text() for text in graph.texts)
    flow = plot.cfg(program(), "$_$", ax=Figure())
    assert len(flow.lines) == sum(len(block.successors) for block in scop("$_$").function.blocks)
    assert len(patches(flow, "SCoP")) == len(patches(flow, "subregion")) == 1
    for ax in (graph, flow, plot.dependence_graph(gemm, all=True, ax=Figure((4, 3)).subplots())):
        ax.figure.draw_without_rendering()
        boxes = [each.get_window_extent() for each in (*ax.texts, ax.title, ax.get_legend())]
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_dollars_stay_text():
    subject = scop("$_$")
    drawn = (plot.domain, plot.dependence_graph, plot.cfg, lambda s, ax: plot.footprint(s, "$_x_$", ax=ax))
    for draw in drawn:
        figure = draw(subject, ax=Figure()).figure
        figure.savefig(io.BytesIO(), format="svg")
        texts = [text for text in figure.findobj(Text) if "$" in text.get_text()]
        assert texts and not any(text.get_parse_math() for text in texts)


def test_given_axes_are_used():
    ax = Figure().subplots()
    assert plot.domain(scop("shift"), ax=ax) is ax
    with pytest.raises(ps.PolyscopError, match="3d"):
        plot.domain(scop("gemm"), ax=ax)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.domain(scop("gemm"), n=10**9), "too many instances"),
        (lambda: plot.domain(scop("deep")), "too many instances"),
        (lambda: plot.domain(scop("relax"), T=45, n=45), "too many dependences"),
        (lambda: plot.footprint(scop("gemm"), "A", n=10**6), "too many elements"),
        (lambda: plot.domain(scop("shift"), n=0), "no instance runs with n = 0"),
        (lambda: plot.domain(scop("shift"), n=2**40), "does not hold"),
        (lambda: plot.domain(scop("shift"), m=3), "there are n, i, j"),
        (lambda: plot.domain(scop("shift"), n=2.5), "n must be an integer"),
        (lambda: plot.domain(scop("shift"), kinds=["RAR"]), "the kinds are"),
        (lambda: plot.domain(scop("shift"), statements="S"), "the statements are Stmt"),
        (lambda: plot.domain(program()), "not a Program"),
        (lambda: plot.footprint(scop("gather"), "x", i=0), "read from at"),
        (lambda: plot.footprint(scop("gather"), "z"), "the arrays are"),
        (lambda: plot.refusal(scop("shift"), ps.IllegalSchedule("lost")), "has a witness"),
        (lambda: plot.cfg(program()), "name one function"),
    ],
)
def test_what_cannot_be_drawn_is_explained(draw, message):
    with pytest.raises(ps.PolyscopError, match=message):
        draw()


def test_matplotlib_is_loaded_on_first_use():
    script = """import sys, polyscop as ps
assert not {"matplotlib", "sympy"} & sys.modules.keys()
sys.modules["matplotlib"] = None
ps.plot"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pictures need matplotlib" in run.stderr
    assert ps.plot is plot
