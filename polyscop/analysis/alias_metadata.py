"""What front ends and the inliner promise about aliasing: type-based tags and `noalias` scopes."""

from dataclasses import dataclass

from polyscop.ir import Module


@dataclass(frozen=True, slots=True)
class _Tag:
    """An access of a scalar `access` type, found `offset` bytes into an object of type `base`."""

    base: str
    access: str
    offset: int


def _number(element: str) -> int:
    return int(element.split()[-1])


def _tag(module: Module, reference: str | None) -> _Tag | None:
    """Parse a `!tbaa` tag. None if there is none, or if it is in the newer format with sizes."""
    elements = module.node(reference).elements
    if len(elements) < 3 or not "".join(module.node(elements[1]).elements[:1]).startswith('!"'):
        return None
    return _Tag(elements[0], elements[1], _number(elements[2]))


def _path(module: Module, type: str, offset: int) -> dict[str, int]:
    """The types that hold the byte at `offset`, from `type` inwards and on to ever more general scalars."""
    path: dict[str, int] = {}
    while type not in path:
        path[type] = offset
        elements = module.node(type).elements
        starts = [_number(element) for element in elements[2::2]] or [0]
        members = [(t, start) for t, start in zip(elements[1::2], starts, strict=False) if start <= offset]
        if members:
            type, offset = members[-1][0], offset - members[-1][1]
    return path


def types_may_alias(module: Module, first: str | None, second: str | None) -> bool:
    """Whether accesses with these `!tbaa` tags may overlap: one must be able to be a part of the other."""
    one, other = _tag(module, first), _tag(module, second)
    if one is None or other is None:
        return True
    if list(_path(module, one.access, 0))[-1] != list(_path(module, other.access, 0))[-1]:
        return True  # Different roots: the tags come from different languages.
    for outer, inner in ((one, other), (other, one)):
        offset = _path(module, outer.base, outer.offset).get(inner.base)
        if offset is not None:
            return offset == inner.offset or inner.base in (inner.access, outer.access)
    return False


def type_may_be_int(module: Module, reference: str | None) -> bool:
    """Whether an access with this `!tbaa` tag may touch a C `int` that is in no struct."""
    tag = _tag(module, reference)
    if tag is None:
        return True
    names = [module.node(type).elements[:1] for type in _path(module, tag.access, 0)]
    return ('!"omnipotent char"',) not in names[1:] or (names[0] == ('!"int"',) and tag.base == tag.access)


def scopes_exclude(module: Module, scopes: str | None, noalias: str | None, ignored: frozenset[str]) -> bool:
    """Whether, in some domain, `noalias` lists every one of `scopes`. Those in `ignored` do not count."""
    excluded = set(module.node(noalias).elements) - ignored
    domains: dict[str, bool] = {}
    for scope in module.node(scopes).elements:
        for domain in module.node(scope).elements[1:2]:
            domains[domain] = domains.get(domain, True) and scope in excluded
    return any(domains.values())
