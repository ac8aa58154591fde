"""Cut a few functions out of a large module, and put their improved versions back.

    small = excerpt(text, ["kernel"])                # With the callees that might be inlined into it.
    text = spliced(text, improve(small), ["kernel"])

Reading and printing a module takes LLVM about as long as clang's front end took to write it, and polyscop
does both several times. This way the rest of a large file is only skimmed, and stays as clang wrote it.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from polyscop.native import outline
from polyscop.native.outline import NAME, Definition

_LONGEST_CALLEE = 300  # Lines before any pass. `inlining` takes no longer one...
_LONGEST_LIBRARY_CALLEE = 1500  # ...unless it is a template or is declared `inline`.
_ALLOCATOR = ("malloc", "free")  # New loops must not call these if they are the module's own.
_UNNAMED = "polyscop.unnamed."  # LLVM would renumber a global that has no name.
_NODE = re.compile(r"\n(!\d+) = (.*)")
_NODE_OR_STRING = re.compile(r'"[^"\n]*"|(!\d+)')
_TYPE = re.compile(rf"\n(%{NAME}) = (type .*)")
_HEADING = re.compile(r"\n((?:source_filename|target|module asm|attributes|[%$]|![^\d]).*)")
_LINKAGE = re.compile(r"^define (?:(?:internal|private|available_externally|(?:linkonce|weak)(?:_odr)?) )?")
_ALIAS = re.compile(rf"@{NAME} =[ \w()]* (?:alias|ifunc) ")
_USE_LIST = re.compile(r"\n *uselistorder.*")
_TOKEN = re.compile(rf'[%@]{NAME}|"[^"\n]*"|[!#]\d+\b')
_UNIT = re.compile(r"= distinct !DICompileUnit\(.*emissionKind: (\w+)")
_LISTS_OF_UNIT = re.compile(r", (?:enums|retainedTypes|globals|imports|macros): !\d+")
_TYPE_OR_STRING = re.compile(rf'%{NAME}|("[^"\n]*")')


def have_same_globals(one: str, other: str) -> bool:
    """Whether each name means the same in two readings of a source. Clang numbers what it makes up.

    The names of types do not matter, since a spliced function brings its own.
    """

    def globals_of(text: str) -> tuple[list[str], list[str]]:
        lines = (re.sub(r", !\w+ !\d+", "", line) for line in outline.variables(text).values())
        variables = (_TYPE_OR_STRING.sub(r"\1", line) for line in lines)
        return [function.name for function in outline.definitions(text)], list(variables)

    return globals_of(one) == globals_of(other)


def excerpt(text: str, names: Iterable[str]) -> str:
    """A module with the named functions of clang's IR, and with declarations of the others that they use."""
    module = _Skimmed(text)
    needed = _parts_to_keep(module, [*names, *_ALLOCATOR])
    in_order = (*module.variables, *module.declarations, *module.functions)
    code = "\n".join([*_HEADING.findall(f"\n{text}"), *(needed[name] for name in in_order if name in needed)])
    used = {other for name, part in needed.items() for other in outline.references(part) if other != name}
    roots = [f"ptr @{name}" for name in needed if name not in used]  # Or the inliner might delete them.
    code += f"\n@polyscop.roots = global [{len(roots)} x ptr] [{', '.join(roots)}]"
    code = outline.redirect(_USE_LIST.sub("", code), {n: _UNNAMED + n for n in needed if n.isdecimal()})
    # These lists lead to the debug info of the whole file.
    nodes = module.nodes | {unit: _LISTS_OF_UNIT.sub("", module.nodes[unit]) for unit in module.units}
    return "\n".join([code, *(f"{key} = {node}" for key, node in _nodes_of(code, nodes).items()), ""])


def spliced(text: str, improved: str, names: Collection[str]) -> str:
    """`text` with the named functions of `improved`, which was made from an excerpt with the same globals.

    They bring their helpers, types, attributes and metadata, and as much debug info as `text` has.
    """
    home, guest = _Skimmed(text), _Skimmed(improved)
    parts = _parts_to_move(home, guest, names)
    kind = found[1] if (found := _UNIT.search(text)) else ""
    if kind != "FullDebug":
        parts = {name: re.sub(r"\n +#dbg_.*", "", part) for name, part in parts.items()}
    if not kind:
        parts = {name: re.sub(r",? !dbg !\d+", "", part) for name, part in parts.items()}
    nodes = _nodes_of("\n".join(parts.values()), _movable_nodes(guest.nodes, keeps_places=bool(kind)))
    types, groups = dict(_TYPE.findall(improved)), outline.attribute_groups(improved)
    new = _renumbered(nodes, home.nodes) | _renumbered(groups, outline.attribute_groups(text))
    new |= {name: f'%"{name[1:].strip(chr(34))}.polyscop"' for name in types}
    new |= {f"@{name}": f"@{name.removeprefix(_UNNAMED)}" for name in guest.variables}
    new |= dict(zip(guest.units, home.units, strict=False))

    def renamed(code: str) -> str:
        return _TOKEN.sub(lambda token: new.get(token[0], token[0]), code)

    def replaced(function: Definition) -> str:
        return renamed(parts[function.name]) if function.name in names else str(function)

    before, function, after = _USE_LIST.sub("", outline.edit_definitions(text, replaced)).partition(
        "\ndefine "
    )
    additions = [part for name, part in parts.items() if name not in names]
    additions += [f"attributes {number} = {{ {group} }}" for number, group in groups.items()]
    additions += [f"{key} = {node}" for key, node in nodes.items()]
    own_types = "".join(f"\n{name} = {definition}" for name, definition in types.items())
    return before + renamed(own_types) + function + after + renamed("\n".join(["", *additions, ""]))


class _Skimmed:
    """The parts of a module, as text."""

    def __init__(self, text: str) -> None:
        self.functions = {function.name: function for function in outline.definitions(text)}
        self.declarations, self.variables = outline.declarations(text), outline.variables(text)
        self.nodes: dict[str, str] = dict(_NODE.findall(text))
        self.units = re.findall(r"!\d+", "".join(re.findall(r"\n!llvm\.dbg\.cu = (.*)", text)))
        self._groups = outline.attribute_groups(text)

    def has(self, name: str) -> bool:
        return name in self.functions or name in self.declarations or name in self.variables

    def may_be_inlined(self, name: str) -> bool:
        if (function := self.functions.get(name)) is None or "blockaddress(" in function.body:
            return False
        attributes = self._groups.get(function.attribute_group, "")
        is_library = (
            function.linkage in ("linkonce_odr", "available_externally") or "inlinehint" in attributes
        )
        longest = _LONGEST_LIBRARY_CALLEE if is_library else _LONGEST_CALLEE
        return "alwaysinline" in attributes or function.body.count("\n") <= longest

    def spelled(self, name: str, is_whole: bool = True) -> str:
        """The text of a global. A function that is not to be whole becomes a declaration."""
        if (function := self.functions.get(name)) is None:
            return self.variables.get(name) or self.declarations[name]
        if is_whole:
            return str(function)
        signature = function.header_with("\n").partition("\n")[0]
        return _LINKAGE.sub("declare ", signature) + function.attribute_group


def _parts_to_keep(module: _Skimmed, names: Iterable[str]) -> dict[str, str]:
    """The text of the named globals and of all that they use. An alias needs its target's body."""
    parts: dict[str, str] = {}
    pending = [(name, True) for name in names if module.has(name)]
    whole: set[str] = set()
    while pending:
        name, is_whole = pending.pop()
        if name not in parts or (is_whole and name not in whole):
            whole.update([name] if is_whole else [])
            parts[name] = module.spelled(name, is_whole)
            is_alias, is_code = bool(_ALIAS.match(parts[name])), name in module.functions
            pending += [
                (used, is_alias or (is_code and module.may_be_inlined(used)))
                for used in outline.references(parts[name])
                if used != name
            ]
    return parts


def _parts_to_move(home: _Skimmed, guest: _Skimmed, names: Collection[str]) -> dict[str, str]:
    """The text of the named functions of `guest`, and of what they use that `home` lacks."""
    parts: dict[str, str] = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        is_new = name in names or not home.has(name.removeprefix(_UNNAMED))
        if is_new and name not in parts and guest.has(name):  # An intrinsic may have no declaration.
            parts[name] = guest.spelled(name)
            pending += outline.references(parts[name])
    return parts


def _nodes_of(code: str, nodes: Mapping[str, str]) -> dict[str, str]:
    """Those of `nodes` that `code` refers to, directly or not."""
    found: dict[str, str] = {}
    pending = [code]
    while pending:
        for key in _NODE_OR_STRING.findall(pending.pop()):
            if key in nodes and key not in found:
                found[key] = nodes[key]
                pending.append(nodes[key])
    return found


def _movable_nodes(nodes: Mapping[str, str], keeps_places: bool) -> dict[str, str]:
    """All but the compile unit, which the other module has too. Loops may have to lose their places."""

    def without_places(node: str) -> str:
        return re.sub(r", (!\d+)", lambda item: "" if "!DILocation(" in nodes[item[1]] else item[0], node)

    return {
        key: without_places(node) if not keeps_places and node.startswith("distinct !{") else node
        for key, node in nodes.items()
        if not node.startswith("distinct !DICompileUnit(")
    }


def _renumbered(keys: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """New numbers for metadata or attribute groups, after those that are `taken`."""
    first = 1 + max((int(key[1:]) for key in taken), default=0)
    return {key: f"{key[0]}{number}" for number, key in enumerate(keys, first)}
