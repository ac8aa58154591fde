import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from polyscop import native
from polyscop.support.diagnostics import InputError
from scop_tests.support import c_to_ir

IDENTITY = "define i32 @f(i32 %x) {\n  ret i32 %x\n}\n"


def test_typed_pointers_are_upgraded_and_printing_is_stable():
    text = native.read_text("%S = type { i32 }\ndefine void @f(%S* %p) {\n  %a = alloca %S\n  ret void\n}")
    assert "@f(ptr %p)" in text
    assert native.read_text(text) == text == native.read_bitcode(native.emit_bitcode(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("define void @f() {\n  ret i32 %x\n}", r"^k\.ll:2:\d+: error"),
        ("define i32 @f() {\n  %x = add i32 %x, 1\n  ret i32 %x\n}", r"^k\.ll: invalid IR: Only PHI"),
        (IDENTITY + "\0more", r"^k\.ll:4: a NUL byte"),
        ('define novel void @f()\n!0 = !{!"clang version 99.0.0"}', "comes from LLVM 99"),
    ],
)
def test_bad_text_is_located(text, message):
    with pytest.raises(InputError, match=message):
        native.read_text(text, "k.ll")


def test_invalid_ir_with_debug_info_is_an_error():
    text = c_to_ir("int f(int x) { return x + 1; }").replace("add nsw i32 %x", "add nsw i32 %add")
    with pytest.raises(InputError, match="Only PHI"):
        native.read_text(text)


def test_corrupt_bitcode_never_kills_the_interpreter():
    bitcode = native.emit_bitcode(c_to_ir("void f(int n, int *a) { while (n--) a[n] = n; }"))
    rng = random.Random(0)
    messages = []
    for _ in range(60):
        damaged = bytearray(bitcode)
        damaged[rng.randrange(len(damaged))] ^= 1 << rng.randrange(8)
        try:
            native.read_bitcode(damaged, "k.bc")
        except InputError as error:
            messages.append(str(error))
    assert messages and all(message.startswith("k.bc: unreadable bitcode: ") for message in messages)
    for damaged in (b"", b"junk", bitcode[: len(bitcode) // 2]):
        with pytest.raises(InputError):
            native.read_bitcode(damaged)
    assert "@f" in native.read_bitcode(bitcode)


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda n: native.read_text(IDENTITY.replace("@f", f"@f{n}")), range(50)))
    assert all(f"@f{n}(" in text for n, text in enumerate(texts))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_an_llvm_of_its_own():
    expected = native.read_text(IDENTITY)
    if (child := os.fork()) == 0:
        os._exit(any(native.read_text(IDENTITY) != expected for _ in range(50)))
    assert all("@g" in native.read_text(IDENTITY.replace("@f", "@g")) for _ in range(50))
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_interrupts_llvm_and_leaves_it_usable():
    long_job = "".join(IDENTITY.replace("@f", f"@f{n}") for n in range(3000))
    interrupt = threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        interrupt.start()
        while True:
            native.emit_object(long_job, native.Target.host())
    signal.signal(signal.SIGINT, previous)
    assert native.read_text(IDENTITY).count("define") == 1
