"""Read the schedule from a JSCoP file, ours or Polly's, and make sure that it is about this SCoP.

Statements are matched by name, or by position if the names differ. Parameters are matched by name,
and the rest in whichever way makes the domains agree. Only the schedule is taken from the file.
"""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, permutations
from pathlib import Path
from typing import Any, TypeVar

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import union
from polyscop.schedule.isl_text import read_isl
from polyscop.scop import Scop
from polyscop.scop.model import Statement
from polyscop.support.diagnostics import InputError

JscopSource = str | os.PathLike[str] | Mapping[str, Any]
Field = TypeVar("Field")

MAX_FILE_BYTES = 16 << 20
MAX_RENAMINGS = 720
READ_OPERATIONS = 2_000_000


@dataclass(frozen=True, slots=True)
class _Entry:
    """One statement of the file."""

    name: str
    domain: isl.Set
    times: isl.Map
    accesses: list[isl.Map]


def jscop_document(source: JscopSource) -> tuple[str, Any]:
    """What to call `source` in messages, and its parsed JSON."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), parse_jscop(read_schedule_file(os.fspath(source)), os.fspath(source))
    return "JSCoP", source


def statement_names(document: Any) -> list[str]:
    """Empty for a malformed document, of which `read_schedule` says what is wrong."""
    try:
        return [_field(item, "name", str, "") for item in _field(document, "statements", list, "")]
    except InputError:
        return []


def read_schedule(scop: Scop, document: Any, name: str) -> isl.UnionMap:
    try:
        with budget(READ_OPERATIONS, f"reading {name}"):
            return _schedule(scop, document)
    except (InputError, isl.Error) as error:
        raise InputError(f"{name}: {error}") from None


def read_schedule_file(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path!r} cannot be read: {error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: a schedule's file can have at most {MAX_FILE_BYTES >> 20} MB")
    return data


def parse_jscop(data: bytes, path: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON: {error}") from None


def _field(parent: Any, key: str, kind: type[Field], owner: str) -> Field:
    if not isinstance(parent, Mapping) or not isinstance(value := parent.get(key), kind):
        raise InputError(f'{owner} needs "{key}" as a {"string" if kind is str else "list"}')
    return value


def _parsed(parent: Any, key: str, kind: Any, owner: str) -> Any:
    return read_isl(_field(parent, key, str, owner), (kind,), f'the "{key}" of {owner}')


def _entry(item: Any, position: int) -> _Entry:
    name = _field(item, "name", str, f"statement {position}")
    owner = f"statement {name[:80]!r}"
    domain, times = _parsed(item, "domain", isl.Set, owner), _parsed(item, "schedule", isl.Map, owner)
    listed = _field(item, "accesses", list, owner) if "accesses" in item else []
    accesses = [_parsed(access, "relation", isl.Map, f"an access of {owner}") for access in listed]
    space = domain.get_space()
    if domain.is_params() or not all(
        m.get_space().domain().has_equal_tuples(space) for m in (times, *accesses)
    ):
        raise InputError(f"the domain, schedule and accesses of {owner} are not about one statement")
    return _Entry(name, domain, times, accesses)


def _schedule(scop: Scop, document: Any) -> isl.UnionMap:
    entries = [_entry(item, k) for k, item in enumerate(_field(document, "statements", list, "the file"))]
    context = _parsed(document, "context", isl.Set, "the file").params()
    pairs = _matched(scop, entries)
    mismatches = []
    for renaming in islice(_renamings(scop, entries), MAX_RENAMINGS):
        valid = scop.assumed_context.intersect(_renamed(context, renaming))
        if valid.is_empty() and not scop.assumed_context.is_empty():
            mismatches.append("its context never holds for this SCoP")
        elif wrong := [s for s, entry in pairs if not _has_domain(s, entry, renaming, valid)]:
            mismatches.append(f"its domain for {wrong[0].name} is not this SCoP's, {wrong[0].domain}")
        else:
            for statement, entry in pairs:
                _check_accesses(scop, statement, entry, renaming, valid)
            return union(_adopted(statement, entry.times, renaming) for statement, entry in pairs)
    raise InputError(mismatches[0])


def _matched(scop: Scop, entries: list[_Entry]) -> list[tuple[Statement, _Entry]]:
    by_name = {statement.name: statement for statement in scop.statements}
    names = [entry.name for entry in entries]
    if len(set(names)) < len(names):
        raise InputError("it lists a statement twice")
    if names and all(name in by_name for name in names):
        return [(by_name[entry.name], entry) for entry in entries]
    if len(entries) == len(by_name):
        return list(zip(scop.statements, entries, strict=True))
    raise InputError(
        f"its statements ({', '.join(repr(name[:80]) for name in names[:20])}) are not those of the SCoP "
        f"in {scop.function.name} ({', '.join(by_name)})\n"
        '  hint: for a file from Polly, model the same IR with no canonicalization and granularity "bb"'
    )


def _renamings(scop: Scop, entries: list[_Entry]) -> Iterator[dict[str, str]]:
    """Ways to pair the file's parameters with ours. Numbered names such as `p_0` say nothing."""
    ours = [parameter.name for parameter in scop.parameters]
    used = union(m for e in entries for m in (e.times, isl.Map.from_domain(e.domain))).drop_unused_params()
    theirs = used.get_space().get_var_names(isl.dim_type.param)
    if all(name in ours for name in theirs):
        yield {name: name for name in ours}
    kept = {name: name for name in ours if name in theirs and not name.removeprefix("p_").isdigit()}
    unknown, free = [n for n in theirs if n not in kept], [n for n in ours if n not in kept]
    if len(unknown) > len(free):
        raise InputError(f"its parameters ({', '.join(theirs)}) are not this SCoP's ({', '.join(ours)})")
    for order in permutations(free, len(unknown)):
        yield kept | dict(zip(unknown, order, strict=True))


def _renamed(relation: Any, renaming: Mapping[str, str]) -> Any:
    """With our names for its parameters, and without those that have none."""
    names = relation.get_var_names(isl.dim_type.param)
    for position, name in reversed(list(enumerate(names))):
        if name in renaming:
            relation = relation.set_dim_name(isl.dim_type.param, position, renaming[name])
        else:
            relation = relation.project_out(isl.dim_type.param, position, 1)
    return relation


def _adopted(statement: Statement, relation: isl.Map, renaming: Mapping[str, str]) -> isl.Map:
    return (
        _renamed(relation, renaming)
        .flatten_domain()
        .set_tuple_id(isl.dim_type.in_, statement.domain.get_tuple_id())
    )


def _has_domain(statement: Statement, entry: _Entry, renaming: Mapping[str, str], valid: isl.Set) -> bool:
    if entry.domain.dim(isl.dim_type.set) != len(statement.loops):
        return False
    domain = _adopted(statement, isl.Map.from_domain(entry.domain), renaming).domain()
    return bool(domain.intersect_params(valid).is_equal(statement.domain.intersect_params(valid)))


def _check_accesses(
    scop: Scop, statement: Statement, entry: _Entry, renaming: Mapping[str, str], valid: isl.Set
) -> None:
    """Refuse an edited access. One to an array that we name or shape differently cannot be compared."""
    ranks = {array.name: len(array.shape) for array in scop.arrays if array.shape}
    hoisted = {load.access.array.name for load in scop.invariant_loads}
    instances = statement.domain.intersect_params(valid)
    ours = union(access.relation for access in statement.accesses)
    for relation in entry.accesses:
        array = relation.get_tuple_name(isl.dim_type.out) if relation.has_tuple_name(isl.dim_type.out) else ""
        names = relation.drop_unused_params().get_var_names(isl.dim_type.param)
        is_comparable = ranks.get(array) == relation.dim(isl.dim_type.out) and set(names) <= set(renaming)
        if is_comparable and array not in hoisted:
            theirs = _adopted(statement, relation, renaming).intersect_domain(instances)
            if isl.UnionMap.from_map(theirs).intersect(ours).domain().is_strict_subset(theirs.domain()):
                raise InputError(f"{statement.name} has no access {relation}; only schedules can be changed")
