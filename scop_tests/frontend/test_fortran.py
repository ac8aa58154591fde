import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import polyscop as ps
from polyscop.toolchain.compilers import find_compiler

try:
    [FLANG] = find_compiler("fortran").command
except ps.InputError:
    FLANG = ""
needs_flang = pytest.mark.skipif(not FLANG, reason="needs flang")

FIXED = """\
C     Sums the columns.
      SUBROUTINE SUMS(N, A, S)
      DOUBLE PRECISION A(N, N), S(N)
      DO 20 J = 1, N
         DO 10 I = 1, N
            S(J) = S(J)
     &           + A(I, J)
   10    CONTINUE
   20 CONTINUE
      END
"""
STATE = """\
module state
  type grid
    real(8), allocatable :: u(:, :)
  end type
  real(8), allocatable :: field(:, :)
  integer :: rows
end module
"""
SWEEP = """\
subroutine {name}({arguments})
  use state
  {declaration}
  {before}
  do i = 1, rows
    do j = 2, 40
      {array}(i, j) = {array}(i, j) / 3 + i
      {array}(i, j) = {array}(i, j) + {array}(i, j - 1)
    end do
  end do
  {after}
end subroutine
"""
KINDS = {  # The array, its declaration, and the code around the loops.
    "shaped": ("a", "real(8) :: a(:, :)", "", ""),
    "shifted": ("a", "real(8) :: a(0:, -1:)", "", "print *, a(1, :)"),
    "allocated": ("a", "real(8), allocatable :: a(:, :)", "", ""),
    "pointed": ("a", "real(8), pointer :: a(:, :)", "", ""),
    "component": ("a%u", "type(grid) :: a", "", ""),
    "shared": ("field", "", "", ""),
    "local": (
        "w",
        "real(8), allocatable :: w(:, :)",
        "allocate(w(0:rows, 40), source=1d0)",
        "print *, w",
    ),
}
SWEEPS = "module sweeps\ncontains\n{}end module\n".format(
    "".join(
        SWEEP.format(name=name, arguments="a" * (a[0] == "a"), array=a, declaration=d, before=b, after=e)
        for name, (a, d, b, e) in KINDS.items()
    )
)
MAIN = """\
use state
use sweeps
real(8), allocatable, target :: t(:, :)
real(8), pointer :: p(:, :)
type(grid) :: g
allocate(t(-3:200, -2:90))
t = reshape([(sin(1d0 * k), k = 1, size(t))], shape(t))
field = t
g%u = t
do rows = 0, 90, 45
  call shaped(t)
  call shaped(t(::2, ::2))
  call shifted(t)
  call allocated(t)
  p => t
  call pointed(p)
  p => t(200:1:-1, :)
  call pointed(p)
  call component(g)
  call shared()
  call local()
end do
print *, t, field, g%u
end
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@needs_flang
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_fixed_form_has_the_sources_names(encoding):
    os.mkdir("my café")
    Path("my café/sums.f").write_text(FIXED, encoding=encoding, newline="\r\n")
    program = ps.load("my café/sums.f")
    [scop] = program.scops("sums")
    assert [parameter.name for parameter in scop.parameters] == ["n"]
    loops = [(loop.name, loop.location.file, loop.location.line) for loop in scop.loops]
    assert loops == [("j", "my café/sums.f", 4), ("i", "my café/sums.f", 5)]
    assert ps.parse(FIXED, "fortran", flags="-ffixed-form").scops()[0].location.file == "<source>"


@needs_flang
def test_a_version_for_a_flag_keeps_its_loops_names():
    program = ps.parse(
        """subroutine scale(mode, n, a, b)
             real(8) :: a(n, n), b(n, n), t
             logical :: weighted
             weighted = mode > 0
             do j = 1, n
               t = 2
               if (weighted) t = a(j, j)
               do k = 1, n
                 do i = 1, n
                   b(i, j) = b(i, j) + t * a(i, k)
                 end do
               end do
             end do
           end""",
        "fortran",
    )
    said = [remark.message for remark in program.optimize(cpu="haswell").remarks]
    assert any("a version for each value" in message for message in said)
    assert {message.split(" that ")[0] for message in said if " that " in message} == {"loops j, k, i"}


@needs_flang
def test_a_complex_quotient_does_not_end_a_scop():
    program = ps.parse(
        """subroutine solve(n, a, x)
             complex(8) :: a(n, n), x(n)
             do j = 1, n
               x(j) = x(j) / a(j, j)
               do i = j + 1, n
                 x(i) = x(i) - x(j) * a(i, j)
               end do
             end do
           end""",
        "fortran",
    )
    [scop] = program.scops("solve")
    assert [loop.name for loop in scop.loops] == ["j", "i"]


@needs_flang
def test_arrays_with_descriptors_have_exact_models():
    Path("state.f90").write_text(STATE)
    Path("sweeps.f90").write_text(SWEEPS)
    program = ps.load("sweeps.f90")
    assert sorted(os.listdir()) == ["state.f90", "sweeps.f90"]
    for name, (array, *_) in KINDS.items():
        [scop] = (scop for scop in program.scops(name) if scop.loops[0].name == "i")
        assert all(access.exact for statement in scop.statements for access in statement.accesses)
        assert "rows" in [parameter.name for parameter in scop.parameters]
        rows, columns = scop.dependences().loops
        assert (rows.name, rows.is_parallel) == ("i", True)
        assert columns.verdict == f"sequential: it carries RAW on {array}"


@needs_flang
def test_optimized_code_prints_what_flangs_does():
    for name, text in (("state", STATE), ("sweeps", SWEEPS), ("main", MAIN)):
        Path(f"{name}.f90").write_text(text)
    optimized = ps.load("sweeps.f90").optimize(cpu="x86-64" if ps.native.Target.host().is_x86 else None)
    assert {remark.location.function for remark in optimized.remarks if "reordered" in remark.message}
    optimized.save("ours.o")
    subprocess.run([FLANG, "-c", "state.f90", "sweeps.f90", "main.f90"], check=True)
    outputs = []
    for sweeps in ("sweeps.o", "ours.o"):
        subprocess.run([FLANG, "state.o", sweeps, "main.o"], check=True)
        outputs.append(subprocess.run(["./a.out"], check=True, capture_output=True).stdout)
    assert outputs[0] == outputs[1]


@needs_flang
def test_macros_errors_and_directives():
    source = "subroutine f(a)\n  real a(N)\n  !$omp parallel do\n  do i = 1, N\n    a(i) = 0\n  end do\nend"
    [note] = ps.parse(source, "fortran", defines={"N": 9}).explain().notes
    assert str(note.location) == "<source>:3"
    with pytest.raises(ps.InputError, match=r"(?s)<source>:1:.*'nowhere'.*hint"):
        ps.parse("use nowhere\nend", "fortran")


def test_a_missing_flang_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    Path("sums.f").write_text(FIXED)
    with pytest.raises(ps.InputError, match="needs LLVM's flang"):
        ps.load("sums.f")


@needs_flang
def test_procedures_are_called_with_numbers_and_arrays():
    source = """
        function scale(by, a, b, count)
          real(8) :: by, a(:, 0:), b(:, :), scale
          integer :: count
          b = by * a
          count = size(a)
          scale = a(2, 0)
        end
        subroutine grow(a)
          real, allocatable :: a(:)
          allocate(a(3))
        end
    """
    compiled, a, count = ps.parse(source, "fortran").compile(), np.random.rand(5, 7).T, np.zeros(1, np.int32)
    b = np.zeros_like(a)
    assert compiled.scale(3, a, b, count=count) == a[1, 0]
    assert np.array_equal(b, 3 * a) and count == 35
    with pytest.raises(ps.ArgumentError, match="a must be in Fortran order"):
        compiled.scale(3, a.copy(), b, count)
    with pytest.raises(ps.CompileError, match="an allocatable"):
        compiled.grow  # noqa: B018
    sums = np.zeros(5)
    ps.parse(FIXED, "fortran", flags="-ffixed-form").compile().sums(5, square := a[:5].copy("F"), sums)
    assert np.array_equal(sums, [sum(column) for column in square.T])
