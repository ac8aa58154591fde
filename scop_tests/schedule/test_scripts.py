"""Scripts: the stored format, the steps that came with it, and the automatic scheduler's use of them."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from polyscop.autoschedule import choose_schedule
from polyscop.cli import main
from polyscop.schedule import draft
from polyscop.schedule.marks import Jam, Pack, Parallel, Vectorize, insert_mark
from polyscop.schedule.script import MAX_STEPS, STEP_NAMES
from scop_tests.cpus import AVX2
from scop_tests.schedule.kernels import (
    ACCUMULATED_PRODUCT,
    ALL,
    DOWNWARD,
    HEADER,
    PRODUCT,
    SOLVER,
    STENCIL,
    TWO_PASSES,
    assert_same_results,
    load,
    start,
)

VERSION = "polyscop schedule 1\n"

ATTENTION = """
for (long i = 0; i < n; i++) {
  double w[64], top = -1, z = 0;
  for (long j = 0; j < n; j++) {
    double s = 0;
    for (long k = 0; k < n; k++) s += A[i][k] * B[j][k];
    w[j] = s;
    top = s > top ? s : top;
  }
  for (long j = 0; j < n; j++) { w[j] -= top; z += w[j]; }
  for (long k = 0; k < n; k++) {
    double s = 0;
    for (long j = 0; j < n; j++) s += w[j] * B[j][k];
    C[i][k] = s - z;
  }
}"""

CLAMPED = """
for (long j = 0; j < n; j++)
  for (long i = 0; i < n; i++)
    C[i][j] = A[i > 0 ? i - 1 : 0][j] + A[i][j > 0 ? j - 1 : 0] + A[i][j < n - 1 ? j + 1 : j];"""

SQUARE = PRODUCT.replace("B[k][j]", "A[j][k] * B[k][j]")

THREE_NESTS = """
for (long r = 0; r < n; r++) {
  for (long p = 0; p < n; p++) B[0][p] = A[r][p] * 2;
  for (long q = 0; q < n; q++) A[r][q] = B[0][q > 0 ? q - 1 : 0];
}
for (long i = 0; i < n; i++)
  for (long j = 0; j < n; j++) {
    double s = 0;
    for (long k = 0; k < n; k++) s += A[i][k] * A[k][j];
    C[i][j] = s;
  }"""

# What users have stored must keep its meaning, so this text is never to be updated.
EVERY_STEP = """\
polyscop schedule 1
scop("f", entry="for.cond")
allow_reassociation()
privatize("B")
expand("s")
order("Stmt_for_body3[r, p] -> [0, r, 0, p]", "Stmt_for_body9[r, q] -> [0, r, 1, q]", \
"Stmt_for_cond27_preheader[i, j] -> [1, i, j] : j < 3", "Stmt_for_body29[i, j, k] -> [3, i, j, k]", \
"Stmt_for_cond27_preheader[i, j] -> [2, i, j] : j >= 3", "Stmt_for_body3__keep_MemRef_B_0[r, p] -> [4, p]")
split_borders()
distribute("r", after="p#1")
shift("r#2", 1)
fuse("r#1", "r#2")
reverse("p#1")
skew("p#1", by="r", factor=1)
split("p#2", at="n - 2")
unroll("q", 2)
interchange("j#3", "k")
tile({"k": 8, "j#3": 16})
strip_mine("i#1", 4)
unroll_and_jam("k", 2)
vectorize("j#3", lanes=2, vectors=2)
pack("k", "A", statement="Stmt_for_body29", read=2)
parallelize("i#3")
contract("B")
guard("n >= 2")
"""


def fresh(body):
    program = ps.parse(load(body)[0].text, "ll", canonicalize=False)
    return program, program.scops()[0]


def assert_replays(body, schedule):
    program, scop = fresh(body)
    again = ps.Schedule.from_script(scop, schedule.to_script())
    assert again.to_script() == schedule.to_script()
    options = {"cpu": "haswell", "threads": 2}
    assert program.apply(again, **options).text == load(body)[0].apply(schedule, **options).text


def assert_same_bits(body, schedule):
    program = load(body)[0]
    assert all(remark.applied for remark in program.apply(schedule, threads=2).remarks)
    functions = program.compile(optimize=False).f, program.compile(schedule, threads=2).f
    for n in (0, 1, 2, 7, 41):
        wanted, got = (np.random.default_rng(n).uniform(-1, 1, (3, n, n)) for _ in functions)
        for function, arrays in zip(functions, (wanted, got), strict=True):
            function(n, *arrays)
        assert np.array_equal(wanted, got), f"n = {n}\n{schedule}"


def automatic(body, threads=1):
    return choose_schedule(load(body)[1], AVX2, threads).schedule


def marks(schedule):
    return sorted(re.findall(r'mark: "?([\w ]+)', str(schedule.tree)))


def temporaries(schedule):
    return {array.source_name: len(array.shape) for array in schedule.scop.arrays if array.value is None}


def test_a_stored_script_with_every_step():
    taken = {line.partition("(")[0] for line in EVERY_STEP.splitlines()[2:]}
    elsewhere = {"localize", "otherwise", "recompute", "layout"}  # test_rings, test_shapes, test_recomputing.
    assert taken | elsewhere == set(STEP_NAMES)
    schedule = ps.Schedule.from_script(load(THREE_NESTS)[1], EVERY_STEP)
    assert schedule.to_script() == EVERY_STEP.replace('strip_mine("i#1", 4)', 'tile({"i#1": 4})')
    assert " ".join(schedule.loops) == "r p#1 q i_tile i#1 j#1 i#2 j#2 i#3 k_tile j_tile k j#3 p#2 p#3"
    assert marks(schedule) == [
        "jam 2",
        "pack MemRef_A Stmt_for_body29 2",
        "parallel",
        "unroll 2",
        "vectorize 2 2",
    ]
    assert schedule.reassociate and temporaries(schedule) == {"B": 2}
    assert_same_bits(THREE_NESTS, schedule)


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        (PRODUCT, lambda s: s),
        (ACCUMULATED_PRODUCT, lambda s: s.interchange("j", "k").tile(i=np.int64(4), k=4)),
        (SOLVER, lambda s: s.interchange("j", "k").parallelize("i")),
        (STENCIL, lambda s: s.order(f"{{ {s.scop.statements[0].name}[i, j] -> [i + j, i] }}").unroll("i")),
        (PRODUCT, lambda s: ps.Schedule(s.scop, s.vectorize("j").tree, reassociate=True)),
        (TWO_PASSES, lambda s: ps.Schedule.from_jscop(s.scop, s.distribute("i").to_jscop())),
    ],
)
def test_a_schedule_replays_to_the_same_code(body, steps):
    assert_replays(body, steps(start(body)))


def test_defaults_that_depend_on_the_host_are_written_out():
    assert re.search(r'vectorize\("j", lanes=\d+\)', start(PRODUCT).vectorize("j").to_script())


@pytest.mark.parametrize("body", [ACCUMULATED_PRODUCT, SOLVER, ATTENTION, CLAMPED])
@pytest.mark.parametrize("threads", [1, 2])
def test_an_automatic_schedule_replays_to_the_same_code(body, threads):
    assert_replays(body, automatic(body, threads))


def test_an_automatic_script_reads_as_named_steps():
    names = [step.name for step in automatic(ATTENTION, threads=2).steps]
    assert names[:3] == ["privatize", "expand", "order"] and names[-2:] == ["contract", "guard"]
    assert set(names[3:-2]) == {"vectorize", "unroll_and_jam", "pack", "parallelize"}


@pytest.mark.parametrize("body", [SQUARE, ATTENTION, CLAMPED])
def test_a_step_after_the_automatic_ones_loses_nothing(body):
    before = automatic(body)
    after = before.unroll(before.loops[-1], 2)
    assert marks(after) == sorted([*marks(before), "unroll 2"])
    assert after.tree.get_map().is_equal(before.tree.get_map())
    assert temporaries(after) == temporaries(before)
    assert [s.name for s in after.scop.statements] == [s.name for s in before.scop.statements]
    assert after.scop.assumed_context.is_equal(before.scop.assumed_context)
    assert after.scop.assumptions[-1].kind == "worthwhile" and after.scop.source is load(body)[1].source
    assert_same_bits(body, after)


@pytest.mark.parametrize("body", [ATTENTION, CLAMPED])
def test_an_automatic_tree_and_jscop_can_be_imported(body):
    scop, schedule = load(body)[1], automatic(body)
    assert {s.name for s in schedule.scop.statements} - {s.name for s in scop.statements}
    from_tree = ps.Schedule(scop, str(schedule.tree))
    assert marks(from_tree) == marks(schedule) and temporaries(from_tree) == temporaries(schedule)
    for again in (from_tree, ps.Schedule.from_jscop(scop, schedule.to_jscop())):
        assert_same_bits(body, again)
        assert_replays(body, again)


def test_a_step_keeps_the_bands_and_marks_of_a_tree():
    scop = load(TWO_PASSES)[1]
    above_both = insert_mark(scop.schedule.get_root().child(0).child(0), Pack("MemRef_A"))
    schedule = ps.Schedule(scop, insert_mark(above_both, Vectorize(4)).get_schedule()).parallelize("i")
    assert marks(schedule) == [*["pack MemRef_A"] * 2, "parallel", *["vectorize 4 1"] * 2]
    tree = load(STENCIL)[1].schedule.get_root().get_schedule()  # It counts i from 0, and the source from 1.
    assert ps.Schedule(load(STENCIL)[1], tree).unroll("j").tree.get_map().is_equal(tree.get_map())


@pytest.mark.parametrize(
    ("body", "loop", "at", "loops"),
    [
        (PRODUCT, "k", 3, "i j k#1 k#2"),
        (PRODUCT, "j", "i + 1", "i j#1 k#1 j#2 k#2"),
        (DOWNWARD, "i", "floor(n/2)", "i#1 j#1 i#2 j#2"),
        (SOLVER, "j", "n - 1", "i j#1 k#1 j#2 k#2"),
        (PRODUCT, "k", -5, "i j k"),
    ],
)
def test_split(body, loop, at, loops):
    schedule = start(body).split(loop, at)
    assert " ".join(schedule.loops) == loops
    assert_same_results(body, schedule)


def test_the_parts_of_a_split_loop_are_transformed_apart():
    body = "for (long i = 0; i < n; i++) for (long j = 0; j < n; j++) A[i][j] += A[i][0];"
    with pytest.raises(ps.IllegalSchedule):
        start(body).vectorize("j", 4)
    schedule = start(body).split("j", at=1).vectorize("j#2", 4)
    assert "for (long j = 1; j < n; j++) {  // vectorize" in str(schedule)
    assert_same_results(body, schedule)


def test_borders_can_be_split_off_after_other_steps():
    schedule = start(CLAMPED).interchange("i", "j").split("i", 3).parallelize("i").split_borders()
    assert len(schedule.scop.statements) > 3 and schedule.is_parallel
    assert_same_bits(CLAMPED, schedule)


def test_packs_add_up_and_can_name_one_read():
    schedule = start(SQUARE).pack("i", "B").pack("i", "A", read=2).vectorize("j", 4, vectors=3)
    assert [mark.split()[1] for mark in marks(schedule)] == ["MemRef_A", "MemRef_B", "4"]
    assert "vectorize 4 3" in marks(schedule)
    assert "packed" in load(SQUARE)[0].apply(schedule).text
    assert_same_results(SQUARE, schedule)


def test_a_packed_read_is_followed_through_a_later_rewrite():
    body = """
    for (long i = 0; i < n; i++)
      for (long k = 0; k < n; k++) {
        double t = 2 * A[i][k];
        for (long j = 0; j < n; j++) C[i][j] += t * A[j][k];
      }"""
    reader = load(body)[1].statements[-1]
    schedule = start(body).pack("i", "A", statement=reader.name).interchange("j", "k")
    [(_, _, name, index)] = map(str.split, marks(schedule))
    [read] = (access for access in reader.accesses if access.array.source_name == "A")
    assert schedule.scop.select([name])[0].accesses[int(index)].value is read.value
    assert int(index) != reader.accesses.index(read)
    assert_same_results(body, schedule)


def test_contraction_is_redone_after_each_step():
    private = start(ACCUMULATED_PRODUCT).privatize("s")
    assert temporaries(private) == {"s": 2} and temporaries(start(ACCUMULATED_PRODUCT).expand("s")) == {}
    small = private.contract("s")
    steps = [small, small.interchange("j", "k"), small.interchange("j", "k").parallelize("i")]
    assert [temporaries(schedule)["s"] for schedule in steps] == [0, 1, 2]
    for schedule in steps:
        assert_same_bits(ACCUMULATED_PRODUCT, schedule)


def test_a_scratch_array_can_be_privatized_after_other_steps():
    begun = start(ATTENTION).unroll("k#1", 2)
    with pytest.raises(ps.IllegalSchedule, match=r"w\["):
        begun.parallelize("i")
    assert_same_bits(ATTENTION, begun.privatize("w").parallelize("i#1"))


def test_a_guard_leaves_other_sizes_to_the_original_loops():
    body = "for (long i = 0; i < n; i++) A[0][0] += B[0][i];"
    program, scop = load(body)
    function = program.compile(ps.Schedule(scop, reassociate=True).reverse("i").guard("n >= 4")).f
    for n, wanted in ((3, 0.0), (4, 1.0)):  # Only the reversed sum keeps the 1.
        arrays = np.zeros((3, n, n))
        arrays[1, 0, :3] = 1, 1e30, -1e30
        function(n, *arrays)
        assert arrays[0, 0, 0] == wanted


NESTED_STRIPS = """
for (long i = 1; i < n; i++)
  for (long j = 1; j < n; j++)
    for (long k = 0; k < n - 1; k++)
      A[i][j] += A[i - 1][j - 1] * B[k][0];"""


@pytest.mark.parametrize(
    ("mark", "step"), [(Jam(2), "unroll_and_jam"), (Vectorize(4), "vectorize"), (Parallel(), "parallelize")]
)
def test_a_strip_hands_its_pairs_on_to_the_directives_within(mark, step):
    program, scop = load(NESTED_STRIPS)
    getattr(start(NESTED_STRIPS), step)("j")
    with pytest.raises(ps.IllegalSchedule):
        getattr(start(NESTED_STRIPS).unroll_and_jam("i", 2), step)("j")
    inner = insert_mark(scop.schedule.get_root().child(0), Jam(2)).child(0)
    by_hand = ps.Schedule(scop, insert_mark(inner, mark).get_schedule())
    assert re.findall(r'mark: "?([\w ]+)', str(by_hand.granted()[0])) == ["jam 2"]
    [remark] = program.apply(by_hand, threads=2).remarks
    assert "was left out" in remark.message


@pytest.mark.parametrize("body", [*ALL, ATTENTION])
def test_isls_scheduler(body):
    schedule = ps.isl_schedule(load(body)[1])
    assert [step.name for step in schedule.steps] == ["expand", "order", "contract"]
    assert_same_bits(body, schedule)


def test_isls_scheduler_fuses_and_makes_loops_permutable():
    assert len(ps.isl_schedule(load(TWO_PASSES)[1]).loops) == 2
    schedule = ps.isl_schedule(load(STENCIL)[1])
    assert_same_results(STENCIL, schedule.tile(dict.fromkeys(schedule.loops, 4)))
    assert_replays(STENCIL, schedule)


def test_the_search_falls_back_on_isls_scheduler(monkeypatch):
    body = """
    for (long i = 0; i < n; i++) for (long j = 0; j < n; j++) B[i][j] += A[i][j];
    for (long i = 0; i < n; i++) C[0][i] = 1;
    for (long i = 0; i < n; i++) for (long j = 0; j < n; j++) A[i][j] -= B[i][j];"""
    schedule = automatic(body)  # The search only fuses neighbours.
    assert len(schedule.loops) == 3
    assert_same_bits(body, schedule)
    monkeypatch.setattr("polyscop.autoschedule.isl_scheduler.FALLBACK_OPERATIONS", 10)
    assert automatic(body) is None


def test_comments_blank_lines_and_windows_text():
    text = (
        "\ufeff# Mine.\r\n\r\n polyscop schedule 1 # ok\r\n\r\n\tinterchange('j', second=\"k\")  # Rows.\r\n"
    )
    assert ps.Schedule.from_script(load(PRODUCT)[1], text).loops == ["i", "k", "j"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: a script must start with"),
        ("\npolyscop schedule 2", "line 2: this polyscop reads"),
        (VERSION + 'scop("g")', "line 2: the script is for the function 'g'"),
        (VERSION + 'scop("f", entry="other")', "line 2: .* starts at 'for.cond'"),
        (VERSION + 'reverse("j")\nscop("f")', "line 3: .* straight after"),
        (VERSION + "#\n" * MAX_STEPS + 'reverse("j")\n' * (MAX_STEPS + 1), "line 2002: .* at most 1000"),
        (VERSION + "#" * (1 << 20), "longer than"),
        *(
            (f'{VERSION}# One.\nunroll("j")\n{line}', f"^line 4: .*{message}")
            for line, message in [
                ("reverse(j)", "must be a string"),
                ('reverse(print("x"))', "must be a string"),
                ('to_c().reverse("j")', "expected one step"),
                ("to_c()", "no step 'to_c'"),
                ('reverse("j"); reverse("j")', "expected one step"),
                ("reverse(" + "(" * 5000, "expected one step"),
                ('reverse("j\0")', "expected one step"),
                ('reverse("j", 1)', "too many"),
                ('reverse(**{"loop": "j"})', "name=value"),
                ('reverse("q")', "no loop 'q'"),
                ("shift('j', 0x" + "f" * 9000 + ")", "64-bit"),
                ('split("j", "i * i")', "not affine"),
                ('split("j", "j")', "not affine"),
                ('guard("m > 3")', r"the parameters are \[n\]"),
                ('guard("n > 3; [1]")', "cannot contain"),
                ('pack("i", "B")', "not an array that loop i reads; those are A"),
                ('pack("i", "A", read=3)', "no such read"),
                ('expand("A")', "not scratch space"),
                ('privatize("t")', "not a scalar or an array"),
                ('contract("A")', "not a temporary"),
                ("split_borders()", "no statement has"),
                ("allow_reassociation(exact=True)", "not all integer"),
                ('order("Stmt_for_body3[i, j] -> [i/2, j]")', "must be integers"),
                ("order(3)", "not a int"),
            ]
        ),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_bad_script_is_refused_with_its_line(text, message):
    with pytest.raises(ps.InputError, match=message):
        ps.Schedule.from_script(load(STENCIL)[1], text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('interchange("i", "j")', "would now run first"),
        ('order("S[i, j] -> [i, j] : j > 0")', "would never run"),
        ('order("S[i, j] -> [i, 0, j] : j > 0", "S[i, j] -> [i, 1, j] : j < 2")', "would run twice"),
        ('order("T[i, j] -> [i, j]")', "has no statement"),
    ],
)
def test_an_illegal_script_is_refused_with_its_line(line, message):
    scop = load(STENCIL)[1]
    lines = (
        ['shift("i", 1)'] * 3 + [line.replace("S[", f"{scop.statements[0].name}[")] + ['shift("i", 1)'] * 5
    )
    with pytest.raises(ps.IllegalSchedule, match=f"^line 5: .*{message}"):
        ps.Schedule.from_script(scop, VERSION + "\n".join(lines))


def test_a_script_is_checked_once(monkeypatch):
    checks, check = [], draft.check
    monkeypatch.setattr(draft, "check", lambda *given, **named: checks.append(check(*given, **named)))
    ps.Schedule.from_script(load(STENCIL)[1], VERSION + 'reverse("i")\n' * 6)
    assert len(checks) == 1


def test_an_unchecked_schedule_cannot_be_compiled():
    with pytest.raises(ps.IllegalSchedule):
        load(STENCIL)[0].compile(start(STENCIL).unchecked().reverse("i"))


def test_a_script_cannot_grow_the_nest_without_bound():
    with pytest.raises(ps.InputError, match="64 deep"):
        ps.Schedule.from_script(load(STENCIL)[1], VERSION + 'strip_mine("j", 1)\n' * 200)


@pytest.mark.parametrize("seed", range(3))
def test_any_mutation_of_a_script_is_accepted_or_clearly_refused(seed):
    rng, scop = random.Random(seed), load(SOLVER)[1]
    words, refused = re.findall(r"\w+|->|\s|\S", automatic(SOLVER, 2).to_script()), 0
    for _ in range(40):
        mutated = list(words)
        mutated[rng.randrange(len(words))] = rng.choice([*words, "", "None", "-1", "{}", "NaN", "é", "/0"])
        try:
            ps.Schedule.from_script(scop, "".join(mutated))
        except ps.PolyscopError as error:
            refused += 1
            assert re.match(r"line \d+: ", str(error))
    assert refused > 20


def test_opt_takes_a_script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("k.c").write_text(f"{HEADER}{STENCIL}\n}}\n{HEADER.replace('f(', 'g(')}{PRODUCT}\n}}")

    def opt(text):
        Path("s.txt").write_text(VERSION + text, encoding="utf-8-sig", newline="\r\n")
        return main(["opt", "k.c", "--schedule", "s.txt", "-o", "out.ll"]), capsys.readouterr().err

    assert opt('scop("g")\ninterchange("i", "j")') == opt('interchange("j", "k")') == (0, "")
    written = Path("out.ll").read_text()
    assert "polyscop." in written.partition("@g(")[2] and "polyscop." not in written.partition("@g(")[0]
    for text, message in [
        ('scop("f")\ninterchange("i", "j")', "s.txt:3: (i=2, j=0) reads"),
        ('interchange("i", "j")', "s.txt:2: (i=2, j=0) reads"),
        ('scop("h")', "s.txt:2: k.c has no function 'h'"),
        ('scop("g", entry="x")', "s.txt:2: the script is for the SCoP at"),
        ('reverse("j")', "fits the SCoPs at"),
    ]:
        status, said = opt(text)
        assert status == 1 and message in said and Path("out.ll").read_text() == written
