"""The functions that run when a module is loaded and unloaded.

The IR lists them in `llvm.global_ctors` and `llvm.global_dtors`. llvmlite's back end would put those in
`.ctors` and `.dtors`, which lld does not run. So each entry becomes a variable in the section that clang
uses:

    { i32 200, ptr @start, ptr null }   =>   @0 = private global ptr @start, section ".init_array.200"
"""

import re
from dataclasses import dataclass

from polyscop.native import outline
from polyscop.native.outline import NAME

CONSTRUCTORS, DESTRUCTORS = "llvm.global_ctors", "llvm.global_dtors"

_SECTIONS = {CONSTRUCTORS: ".init_array", DESTRUCTORS: ".fini_array"}
_DEFAULT_PRIORITY = 65535
_ENTRY = re.compile(rf"\{{ i32 (-?\d+), ptr @({NAME}), ptr (?:null|@({NAME})) \}}")
_COMDAT = re.compile(rf" comdat(?:\(\$({NAME})\))?(?:[ ,]|$)")


@dataclass(frozen=True, slots=True)
class Entry:
    priority: int
    function: str
    key: str  # The global that the function initializes, if other objects may define that too.


def entries(text: str, table: str) -> list[Entry]:
    """A table, lowest priority first. Constructors run in this order, and destructors in reverse."""
    found = _ENTRY.findall(outline.variables(text).get(table, ""))
    listed = [Entry(min(int(number) % 2**32, _DEFAULT_PRIORITY), *names) for number, *names in found]
    return sorted(listed, key=lambda entry: entry.priority)


def without_tables(text: str) -> str:
    return re.sub(r"^@llvm\.global_[cd]tors = .*\n", "", text, flags=re.M)


def in_elf_sections(text: str) -> str:
    """The module with both tables spelled out as variables in their ELF sections."""
    if f"@{CONSTRUCTORS} =" not in text and f"@{DESTRUCTORS} =" not in text:
        return text
    defined = {function.name: function.header for function in outline.definitions(text)}
    defined |= outline.variables(text)
    lines = []
    for table, section in _SECTIONS.items():
        for number, entry in enumerate(entries(text, table)):
            key = defined.get(entry.key, " external ") if entry.key else ""
            if re.search(" (?:external|extern_weak|available_externally) ", key):
                continue  # The object that defines the key initializes it.
            suffix = "" if entry.priority == _DEFAULT_PRIORITY else f".{entry.priority}"
            comdat = _COMDAT.search(key)  # The linker keeps one copy of the key, and so of this entry.
            group = f", comdat(${comdat[1] or entry.key})" if comdat else ""
            lines.append(
                f"@polyscop{section}.{number} = private global ptr @{entry.function}, "
                f'section "{section}{suffix}"{group}, align 8\n'
            )
    return without_tables(text) + "\n" + "".join(lines)
