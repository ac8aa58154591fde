import ctypes
import re
from pathlib import Path

import pytest

from polyscop import native
from polyscop.frontend import load_file, load_text, loading
from polyscop.support.diagnostics import InputError
from polyscop.toolchain import compilers
from scop_tests.support import raw_function

C = "/* café */\nint f(void) {\n  return 7;\n}\n"
IR = "; café\ndefine i32 @f() {\n  ret i32 7\n}\n"


def result(text, name="f"):
    return raw_function(text, name, ctypes.c_int)()


@pytest.mark.parametrize(("suffix", "text"), [(".c", C), (".ll", IR)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_files_are_read_as_editors_save_them(tmp_path, suffix, text, encoding):
    path = tmp_path / f"k{suffix}"
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert result(load_file(path)) == 7


@pytest.mark.parametrize("name", ["with space.c", "-dash.c", "@at.c", "größe.c", "it's $HOME;.c"])
def test_any_file_name_will_do(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text(C)
    assert result(load_file(name)) == 7


def test_bitcode_and_unusual_symbols(tmp_path):
    (tmp_path / "k.bc").write_bytes(native.emit_bitcode(IR.replace("@f", '@"größe (1)"')))
    assert result(native.canonicalize(load_file(tmp_path / "k.bc")), "größe (1)") == 7


def test_includes_and_defines(tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "k.h").write_text("#define BASE 100\n")
    source = '#include "k.h"\nint f(void) { return BASE + FLAG + N * SUM + OFF; }'
    defines = {"FLAG": None, "N": 3, "SUM": "(1 + 1)", "OFF": False}
    assert result(load_text(source, "c", [tmp_path / "my headers"], defines)) == 107


def test_a_static_kernel_that_nothing_calls_is_kept():
    assert result(load_text("static int f(void) { return 7; }")) == 7


def test_assertions_stay_on_unless_the_user_turns_them_off():
    source = "#include <assert.h>\nvoid f(int n) { assert(n > 0); }"
    assert "call void @__assert" in load_text(source)
    assert "call void @__assert" not in load_text(source, defines={"NDEBUG": None})


def test_the_same_source_gives_the_same_text():
    assert load_text(C) == load_text(C)


def test_errors_name_the_place(tmp_path):
    path = tmp_path / "bad.c"
    path.write_text("int f(void) {\n  return x;\n}\n")
    with pytest.raises(InputError, match=re.escape("bad.c:2:10: error")):
        load_file(path)
    with pytest.raises(InputError, match=r"^<source>:2:10: error"):
        load_text(path.read_text())
    with pytest.raises(InputError, match="unknown language 'cobol'"):
        load_text("", "cobol")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing.c", "No such file"),
        ("folder.c", "is a folder"),
        ("empty.ll", "is empty"),
        ("notes.txt", "unknown kind of file"),
        ("huge.ll", "larger than the limit"),
    ],
)
def test_unreadable_files_are_explained(tmp_path, monkeypatch, name, message):
    monkeypatch.setattr(loading, "MAX_FILE_BYTES", 100)
    (tmp_path / "folder.c").mkdir()
    for other, text in (("empty.ll", "\n"), ("notes.txt", C), ("huge.ll", IR * 9)):
        (tmp_path / other).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        load_file(tmp_path / name)


def fake_clang(folder, name, version):
    (folder / name).write_text(f"#!/bin/sh\necho Some clang version {version}.0.0\n")
    (folder / name).chmod(0o755)


def test_a_clang_that_is_too_new_is_passed_over(tmp_path, monkeypatch):
    fake_clang(tmp_path, "clang", 99)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert result(load_text(C)) == 7
    monkeypatch.setattr(compilers.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"(?s)needs clang 14 to .*ziglang"):
        load_text(C)


@pytest.mark.parametrize(
    ("installed", "chosen"),
    [
        ({"clang-22": 22}, "clang-22"),
        ({"clang-13": 13, "clang-15": 15, "clang-19": 19, "clang-99": 99}, "clang-19"),
        ({"clang": 11, "clang-16": 16}, "clang-16"),
        ({"clang": 16, "clang-22": 22}, "clang"),
    ],
)
def test_a_clang_with_its_version_in_its_name_is_found(tmp_path, monkeypatch, installed, chosen):
    for name, version in installed.items():
        fake_clang(tmp_path, name, version)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert compilers.find_compiler("c").command == (str(tmp_path / chosen),)
