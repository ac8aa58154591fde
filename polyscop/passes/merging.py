"""What an instruction may still promise once it stands in for another one.

A flag such as `nsw`, or metadata such as `!range`, turns the result into poison where it is untrue. The
survivor of a merge keeps only the promises that both made.
"""

from collections.abc import Sequence

from polyscop.ir import FAST_MATH_FLAGS, Call, Instruction, Module

_VALUE_METADATA = ("range", "nonnull", "align", "nofpclass", "fpmath")
_PLACE_METADATA = ("dbg", "llvm.access.group")  # True of an instruction for as long as it stays put.
_IMPLIED = {"inbounds": {"nusw"}, "fast": set(FAST_MATH_FLAGS)}


def common_flags(first: frozenset[str], second: frozenset[str]) -> frozenset[str]:
    if first == second:
        return first
    common = _with_implied(first) & _with_implied(second)
    return common - {"nusw"} if "inbounds" in common else common


def _with_implied(flags: frozenset[str]) -> frozenset[str]:
    return flags.union(*(_IMPLIED.get(flag, ()) for flag in flags))


def value_promises(instruction: Instruction) -> tuple[frozenset[str], tuple[str | None, ...]]:
    """The flags and the metadata that restrict the result."""
    return instruction.flags, tuple(map(instruction.metadata.get, _VALUE_METADATA))


def weaken(survivor: Instruction, other: Instruction) -> None:
    """Drop promises of `survivor` until it gives poison only where `other` does, given the same operands."""
    if survivor.flags != other.flags:
        survivor.flags = common_flags(survivor.flags, other.flags)
    _intersect_metadata(survivor, other, _VALUE_METADATA)


def merge_into(survivor: Instruction, other: Instruction) -> None:
    """Prepare `survivor` to replace `other`: keep only the flags and metadata that hold for both."""
    weaken(survivor, other)
    _intersect_metadata(survivor, other, [kind for kind in survivor.metadata if kind not in _PLACE_METADATA])


def allow_poison(instruction: Instruction) -> None:
    """Drop `noundef` from an instruction that will run where it did not before.

    A poison operand there would otherwise be undefined behaviour.
    """
    if isinstance(instruction, Call):
        instruction.prefix, *rest = (
            " ".join(word for word in text.split() if word != "noundef")
            for text in (instruction.prefix, *instruction.argument_attributes)
        )
        instruction.argument_attributes = tuple(rest)


def _intersect_metadata(survivor: Instruction, other: Instruction, kinds: Sequence[str]) -> None:
    for kind in kinds:
        if kind in survivor.metadata and survivor.metadata[kind] != other.metadata.get(kind):
            del survivor.metadata[kind]


def merged_location(module: Module, references: Sequence[str | None]) -> str | None:
    """A `!dbg` for code that does the work of several places: their line if they share it, else line 0."""
    known = [reference for reference in references if reference]
    if not known or len(set(references)) == 1:
        return references[0]
    places = [module.node(reference).fields for reference in known]
    line = places[0].get("line", "0") if len({place.get("line") for place in places}) == 1 else "0"
    chains = [_scopes(module, reference) for reference in known]
    scope, call = next(
        (entry for entry in chains[0] if all(entry in chain for chain in chains)), chains[0][0]
    )
    inlined = f", inlinedAt: {call}" if call else ""
    return module.add_metadata(f"!DILocation(line: {line}, scope: {scope}{inlined})")


def _scopes(module: Module, reference: str | None) -> list[tuple[str, str | None]]:
    """The scopes around a location, innermost first, each with the call at which it was inlined."""
    found = []
    while reference:
        fields = module.node(reference).fields
        scope, reference = fields["scope"], fields.get("inlinedAt")
        found.append((scope, reference))
        while module.node(scope).kind.startswith("DILexicalBlock"):
            scope = module.node(scope).fields["scope"]
            found.append((scope, reference))
    return found
