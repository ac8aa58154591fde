"""Passes by name, a user's own passes, and the IR between them."""

import numpy as np
import pytest

import polyscop as ps
from polyscop import pipeline
from polyscop.cli import main
from polyscop.ir import Builder
from polyscop.ir.debuginfo import location
from polyscop.support.diagnostics import Remark

SOURCE = """void f(int n, int a[][200]) {
  for (int c = 0; c < n; c++) for (int r = 0; r < n; r++) a[r][c] = a[r][c] * 3 + (a[r][c] > c);
}"""


@pytest.fixture(scope="module")
def program():
    return ps.parse(SOURCE)


def sections(text):
    return dict(part.split("\n", 1) for part in text.split("; IR after ")[1:])


def test_the_default_passes_can_be_run_by_name(program):
    named = program.run_passes(*(each.name for each in pipeline.DEFAULT))
    text, remarks = pipeline.run(program.text, program.name, None, pipeline.Options.of())
    assert named.text == ps.parse(text, "ll", canonicalize=False).text and list(named.remarks) == remarks
    assert any(remark.stage == "polyhedral" and remark.applied for remark in remarks)


def test_the_ir_after_each_pass_is_printed(program, capsys):
    program.optimize(print_after="all")
    printed = sections(capsys.readouterr().err)
    assert list(printed) == [each.name for each in pipeline.DEFAULT]
    sizes = [ps.parse(text, "ll", canonicalize=False).text.count(" = ") for text in printed.values()]
    assert sizes[list(printed).index("early-gvn")] < sizes[0] < sizes[list(printed).index("polyhedral")]


def test_the_command_line_prints_after_a_pass(tmp_path, capsys):
    (tmp_path / "f.c").write_text(SOURCE)
    command = ["opt", str(tmp_path / "f.c"), "-o", str(tmp_path / "f.ll"), "--print-after"]
    assert not main([*command, "gvn", "--passes", "fold-phis,gvn"])
    assert list(sections(capsys.readouterr().err)) == ["gvn"]
    written = (tmp_path / "f.ll").read_text()
    assert main([*command, "gvn"])
    assert "the passes that run are pin-contraction, early-fold-phis, early-gvn" in capsys.readouterr().err
    assert (tmp_path / "f.ll").read_text() == written


def test_a_users_pass_runs_between_ours(program):
    loads = []

    def times_five(function):
        loads.append(sum(instruction.opcode == "load" for instruction in function.instructions()))
        for product in [
            instruction for instruction in function.instructions() if instruction.opcode == "mul"
        ]:
            yield Remark("times-five", location(product), "changed the factor")
            product.replace_and_erase(Builder.before(product).binary("mul", product.operands[0], 5))

    changed = program.run_passes("gvn", times_five, "polyhedral")
    stages = list(dict.fromkeys(remark.stage for remark in changed.remarks))
    assert loads == [1] and stages == ["gvn", "times-five", "polyhedral"]
    a = np.full((2, 200), -1, np.int32)
    changed.compile().f(2, a)
    assert (a[:, :2] == -5).all()


def use_before_definition(function):
    [store] = (instruction for instruction in function.instructions() if instruction.opcode == "store")
    store.move_before(function.blocks[0].terminator)


def without_a_terminator(function):
    function.blocks[-1].terminator.erase()


def of_the_wrong_type(function):
    [product] = (instruction for instruction in function.instructions() if instruction.opcode == "mul")
    product.set_operand(0, function.arguments[1])


@pytest.mark.parametrize("broken", [use_before_definition, without_a_terminator, of_the_wrong_type])
def test_a_users_pass_that_breaks_the_ir_is_named(program, broken, monkeypatch):
    monkeypatch.delenv("POLYSCOP_VERIFY")
    with pytest.raises(ps.PolyscopError, match=f"the pass {broken.__name__} left invalid IR"):
        program.run_passes(broken, "gvn")


def test_our_own_passes_are_verified_in_the_tests(program, monkeypatch):
    monkeypatch.setattr(pipeline, "form_selects", lambda function: use_before_definition(function) or [])
    with pytest.raises(ps.PolyscopError, match="the pass selects left invalid IR"):
        program.optimize()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda program: program.run_passes(lambda function: function), "must return remarks"),
        (lambda program: program.run_passes(3), "a name or a function"),
        (lambda program: program.run_passes("gvn", print_after=True), "the name of a pass"),
        (
            lambda program: program.optimize(ps.Schedule(program.scops()[0]), print_after="all"),
            "no pass runs",
        ),
    ],
)
def test_mistakes(program, call, message):
    with pytest.raises(ps.PolyscopError, match=message):
        call(program)
