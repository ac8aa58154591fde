"""The disk cache saves work, and nothing that happens to it costs more than that work."""

import ctypes
import os
import random
import stat

import pytest

from polyscop import native
from polyscop.support import disk_cache
from polyscop.support.disk_cache import load, remembered, store
from polyscop.support.processes import call_in_fork

PAYLOAD = b"payload " * 2000


def test_a_result_is_computed_once_for_each_key(cache_folder):
    calls = []
    for key in ("a", "b", "a", "b"):
        assert remembered((key, 1), lambda key=key: calls.append(key) or key * 2) == key * 2
    assert calls == ["a", "b"]


def test_other_versions_have_entries_of_their_own(cache_folder, monkeypatch):
    store("key", 1)
    monkeypatch.setattr(disk_cache, "_versions", lambda: "newer")
    assert load("key") is None


def test_the_cache_can_be_turned_off(cache_folder, monkeypatch):
    monkeypatch.setenv("POLYSCOP_NO_CACHE", "1")
    store("key", 1)
    assert load("key") is None
    assert not cache_folder.exists()


def test_the_folder_is_private_or_is_not_used(cache_folder):
    store("key", 1)
    assert stat.S_IMODE(disk_cache.folder().stat().st_mode) == 0o700
    disk_cache.folder().chmod(0o777)
    assert load("key") is None


def test_a_folder_that_cannot_be_made_costs_a_recomputation(cache_folder):
    cache_folder.write_text("a file")
    assert remembered("key", lambda: 1) == 1
    assert remembered("key", lambda: 2) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: random.Random(0).randbytes(len(data)),
        lambda data: data.replace(b"payload payload", b"payload PAYLOAD", 1),
        lambda data: data.replace(b"access_time", b"access_tim_"),
    ],
)
def test_a_damaged_cache_is_mended(cache_folder, damage):
    store("key", PAYLOAD)
    for file in disk_cache.folder().iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert remembered("key", lambda: "again") == "again"
    assert load("key") == "again"


def test_the_least_recently_used_entries_make_room(cache_folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 30 * len(PAYLOAD))
    for number in range(50):
        store(number, PAYLOAD)
        assert load(0) == PAYLOAD
    assert load(1) is None
    assert sum(map(os.path.getsize, disk_cache.folder().iterdir())) <= disk_cache.MAX_BYTES


def test_an_image_is_loaded_from_the_cache_of_another_process(cache_folder):
    image = native.Image.of("define i32 @f() {\n  ret i32 42\n}", native.Target.host())
    call_in_fork(lambda: store("f", image))
    library = native.Library(load("f"))
    assert ctypes.CFUNCTYPE(ctypes.c_int)(library.address("f"))() == 42
