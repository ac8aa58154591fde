"""Link object files with the lld in ziglang, and read what a linker sees in them."""

import ctypes
import struct
import subprocess
import sys
from dataclasses import dataclass

import pytest

elf_only = pytest.mark.skipif(sys.platform != "linux", reason="links and reads ELF files")


def shared_library(folder, *programs):
    """Link programs into a library. It takes the C library's symbols from the process that loads it."""
    objects = [folder / f"{number}.o" for number in range(len(programs))]
    for program, path in zip(programs, objects, strict=True):
        program.save(path)
    output = folder / "linked.so"
    command = [sys.executable, "-m", "ziglang", "ld.lld", "-shared", "--gc-sections", *objects, "-o", output]
    subprocess.run(command, check=True)
    return output


def linked(folder, *programs):
    return ctypes.CDLL(str(shared_library(folder, *programs)))


@dataclass(frozen=True)
class Symbol:
    kind: str
    binding: str
    visibility: str
    section: str


class ObjectFile:
    """The sections and symbols of a 64-bit little-endian ELF file."""

    def __init__(self, data):
        start, count, names = struct.unpack_from("<Q12xHH", data, 40)
        headers = [struct.unpack_from("<IIQ8xQQI", data, start + 64 * index) for index in range(count)]
        contents = [data[offset : offset + size] for _, _, _, offset, size, _ in headers]

        def string(table, offset):
            return contents[table][offset:].partition(b"\0")[0].decode()

        titles = [string(names, header[0]) for header in headers]
        self.sections = {title: header[1:3] for title, header in zip(titles, headers, strict=True)}
        self.contents = dict(zip(titles, contents, strict=True))
        table = titles.index(".symtab")
        self.symbols = {
            string(headers[table][5], name): Symbol(
                {1: "object", 2: "function", 6: "tls", 10: "ifunc"}.get(info & 15, ""),
                ("local", "global", "weak")[info >> 4],
                ("default", "internal", "hidden", "protected")[other & 3],
                titles[index] if index < count else "",
            )
            for name, info, other, index in struct.iter_unpack("<IBBH16x", contents[table])
        }
