"""How names and strings are spelled in IR text."""

import re

BLOCK_ADDRESS = re.compile(r'blockaddress\((@"[^"]*"|@[^\s,"]+), (%"[^"]*"|%[^\s)"]+)\)')
_BARE = re.compile(r"[-a-zA-Z._][-a-zA-Z._0-9]*")
_ESCAPE = re.compile(rb"\\(\\|[0-9A-Fa-f]{2})")


def string_bytes(quoted: str) -> bytes:
    """The bytes of a string literal, given with its quotes."""
    return _ESCAPE.sub(
        lambda found: b"\\" if found[1] == b"\\" else bytes([int(found[1], 16)]), quoted[1:-1].encode()
    )


def unquote(spelling: str) -> str:
    """The name that `spelling` stands for. The caller has removed any `%` or `@`."""
    return string_bytes(spelling).decode(errors="surrogateescape") if spelling[0] == '"' else spelling


def quote(name: str) -> str:
    """The spelling of a name, in quotes only if it needs them."""
    if _BARE.fullmatch(name):
        return name
    data = name.encode(errors="surrogateescape")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data) + '"'


def local_name(spelling: str) -> str:
    """The name of `%x`. Numbered values have none."""
    return "" if spelling[1:].isdigit() else unquote(spelling[1:])
