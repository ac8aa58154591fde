"""Read OpenScop text into isl objects. Every error names its line. Unknown extensions are skipped."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import by_statement, integer, of_one_length, union
from polyscop.polyhedra.names import IslNames
from polyscop.scop import limits
from polyscop.scop.exchange.openscop_writer import COLUMNS, KINDS, NAME_COMMENT, Body
from polyscop.scop.kinds import AccessKind
from polyscop.support.diagnostics import InputError, expect

OpenScopSource = str | os.PathLike[str]  # A path, or the text itself.

MAX_FILE_BYTES = 16 << 20
MAX_DIMENSIONS = 64  # Outputs, inputs or local dimensions of one relation.
MAX_PIECES, MAX_ROWS = 100, 1000
_ACCESSES = {word: kind for kind, word in KINDS.items()}
_TAGGED = re.compile(r"(<\w+>)?(.*?)(</\w+>)?")
_IN, _OUT, _PARAMETER = isl.dim_type.in_, isl.dim_type.out, isl.dim_type.param


@dataclass(frozen=True, slots=True)
class OpenStatement:
    name: str  # S1, S2 and so on, unless we wrote the file.
    place: str  # Its file and line.
    domain: isl.Set
    times: isl.Map
    accesses: list[tuple[AccessKind, isl.Map]]
    body: Body | None

    def with_tile_dimensions(self) -> OpenStatement:
        """Give each time such as `floor(i/32)` a dimension in front of the others, as Pluto does.

        A model's statement has one dimension for each loop around it.
        """
        if not (tiles := _floors(self.times)):
            return self
        times = self.times.insert_dims(_IN, 0, len(tiles)).set_tuple_name(_IN, self.name)
        for position, coordinate in enumerate(tiles):
            times = times.equate(_IN, position, _OUT, coordinate)
        own = isl.Set.universe(self.domain.get_space()).identity()
        own = own.insert_dims(_IN, 0, len(tiles)).set_tuple_name(_IN, self.name)
        domain = times.domain().intersect(own.intersect_range(self.domain).domain())
        added = [f"tile_{position}" for position in range(len(tiles))]
        for position, name in enumerate([*added, *self.domain.get_var_names(isl.dim_type.set)]):
            domain = domain.set_dim_name(isl.dim_type.set, position, name) if name else domain
        body = self.body and Body((*added, *self.body.iterators), self.body.text)
        accesses = [(kind, own.apply_range(relation)) for kind, relation in self.accesses]
        return replace(self, domain=domain, times=times, accesses=accesses, body=body)


def _floors(times: isl.Map) -> list[int]:
    """The coordinates whose formulas have a floor."""
    if not times.is_single_valued():
        return []
    formulas = times.as_pw_multi_aff()
    pieces = (formulas.get_pw_aff(position).get_pieces() for position in range(times.dim(_OUT)))
    return [k for k, own in enumerate(pieces) if any(formula.involves_locals() for _, formula in own)]


@dataclass(frozen=True, slots=True)
class OpenModel:
    """One SCoP of a file."""

    place: str
    context: isl.Set
    statements: list[OpenStatement]

    @property
    def times(self) -> dict[str, isl.Map]:
        """Of one length. Statements that share a time run in the order of the file, as CLooG has it."""
        padded = by_statement(of_one_length(union(statement.times for statement in self.statements)))
        found = {}
        for position, name in enumerate(each.name for each in self.statements if each.name in padded):
            found[name] = padded[name].add_dims(_OUT, 1).fix_val(_OUT, padded[name].dim(_OUT), position)
        return found

    def accesses(self, wanted: AccessKind) -> list[isl.Map]:
        return [relation for each in self.statements for kind, relation in each.accesses if kind is wanted]

    def place_of(self, message: str) -> str:
        """That of the first statement that `message` names, or else the SCoP's."""
        words = set(re.findall(r"\w+", message.partition("\n")[0]))
        return next((each.place for each in self.statements if each.name in words), self.place)


def one_model(source: OpenScopSource, index: int | None) -> OpenModel:
    """The SCoP with that position in `source`, or its only one."""
    expect(index, int | None, "index", "a number")
    models = read_openscop(source)
    if index is None and len(models) > 1:
        raise InputError(f"{models[1].place}: a second SCoP starts here; choose one with index=")
    if (index or 0) not in range(len(models)):
        raise InputError(f"{models[0].place}: there is no SCoP {index}, but only {len(models)}")
    return models[index or 0]


def is_openscop(text: str) -> bool:
    return bool(re.search(r"^\s*(?:<OpenScop>|SCoP\s*$)", text, re.M))


def read_openscop(source: OpenScopSource) -> list[OpenModel]:
    """The SCoPs in a file, or in a string that has more than one line."""
    expect(source, str | os.PathLike, "OpenScop input", "a path or the text")
    is_text = isinstance(source, str) and ("\n" in source or "<OpenScop>" in source)
    name = "<openscop>" if is_text else os.fspath(source)
    lines = _Lines(os.fspath(source) if is_text else _text_of(name), name)
    models = [_model(lines)]
    while lines.peek():
        models.append(_model(lines))
    return models


def _text_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: an OpenScop file can have at most {MAX_FILE_BYTES >> 20} MB")
    return data.decode(json.detect_encoding(data), errors="replace")


class _Lines:
    """The lines that are not blank, without comments. A tag counts as a line of its own."""

    def __init__(self, text: str, name: str) -> None:
        self._name, self._rest = name, self._split(text.removeprefix("\ufeff"))
        self._number, self._next = 1, next(self._rest, None)

    @staticmethod
    def _split(text: str) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            line = line.partition("#")[0].strip()
            tagged = _TAGGED.fullmatch(line) if line.startswith("<") or line.endswith(">") else None
            parts = map(str.strip, tagged.groups("")) if tagged else [line]
            yield from ((number, part) for part in parts if part)

    @property
    def place(self) -> str:
        """Of the line that was taken last."""
        return f"{self._name}:{self._number}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def peek(self) -> str:
        return self._next[1] if self._next else ""

    def take(self, wanted: str) -> str:
        if self._next is None:
            raise self.error(f"the file ends here, where {wanted} should follow")
        (self._number, line), self._next = self._next, next(self._rest, None)
        return line

    def one_of(self, *words: str) -> str:
        if (line := self.take(" or ".join(words))) not in words:
            hint = "\n  hint: this is the older SCoPLib format; have Clan write OpenScop" * (line == "SCoP")
            raise self.error(f"expected {' or '.join(words)}, not {line[:60]!r}{hint}")
        return line

    def integers(self, count: int, wanted: str) -> list[int]:
        words = (line := self.take(wanted)).split()
        if len(words) != count or not all(re.fullmatch(r"[-+]?[0-9]{1,40}", word) for word in words):
            amount = "an integer" if count == 1 else f"{count} integers"
            raise self.error(f"expected {wanted} as {amount}, not {line[:60]!r}")
        return list(map(int, words))

    def amount(self, things: str, most: int) -> int:
        [number] = self.integers(1, f"the number of {things}")
        if not 0 <= number <= most:
            raise self.error(f"the number of {things} must be from 0 to {most}, not {number}")
        return number

    def opening(self) -> str:
        """Take the tag that opens an extension, and return the one that closes it."""
        if not re.fullmatch(r"<\w+>", line := self.take("an extension")):
            raise self.error(f"expected the tag of an extension, such as <body>, not {line[:60]!r}")
        return f"</{line[1:]}"

    def up_to(self, closing: str) -> list[str]:
        lines, place = [], self.place
        while self.peek() not in (closing, "</OpenScop>", ""):
            lines.append(self.take(closing))
        if self.peek() != closing:
            raise InputError(f"{place}: {closing} is missing after this line")
        self.take(closing)
        return lines


@dataclass(slots=True)
class _Draft:
    """A statement before the names of its arrays, which come last in the file, are known."""

    name: str
    place: str
    relations: list[tuple[str, str, isl.Map]] = field(default_factory=list)  # With their kinds and places.
    iterators: list[str] = field(default_factory=list)
    body: str = ""


def _model(lines: _Lines) -> OpenModel:
    lines.one_of("<OpenScop>")
    place = lines.place
    lines.take("the language")
    with budget(limits.MAX_OPERATIONS, f"reading {place}"):
        lines.one_of("CONTEXT")
        context = _relation(lines, None)
        if context.dim(_IN) or context.dim(_OUT):
            raise lines.error("a context has no output or input dimensions")
        names = _parameter_names(lines, context.dim(_PARAMETER))
        numbers = range(1, lines.amount("statements", limits.MAX_STATEMENTS) + 1)
        drafts = [_draft(lines, number, len(names)) for number in numbers]
        if not drafts:
            raise lines.error("a SCoP needs at least one statement")
        if len({draft.name for draft in drafts}) < len(drafts):
            raise InputError(f"{place}: two statements have the same name")
        arrays = _array_names(lines)
        statements = [_statement(draft, names, arrays) for draft in drafts]
        return OpenModel(place, _with_parameters(context, names).params(), statements)


def _relation(lines: _Lines, parameters: int | None) -> isl.Map:
    """The relation after its keyword. It must have that many `parameters`, if they are known."""
    pieces: list[isl.Map] = []
    for _ in range(lines.amount("pieces", MAX_PIECES) if len(lines.peek().split()) == 1 else 1):
        rows, columns, *sizes = lines.integers(6, "the sizes of a matrix")
        outputs, inputs, _, own = sizes
        if (
            min(rows, *sizes) < 0
            or rows > MAX_ROWS
            or max(sizes[:3]) > MAX_DIMENSIONS
            or own > limits.MAX_PARAMETERS
        ):
            most = f"{MAX_ROWS} rows, {MAX_DIMENSIONS} dimensions of each kind"
            raise lines.error(f"a matrix can have from 0 to {most} and {limits.MAX_PARAMETERS} parameters")
        if columns != sum(sizes) + 2:
            raise lines.error(f"a matrix with these dimensions has {sum(sizes) + 2} columns, not {columns}")
        if own != (parameters := own if parameters is None else parameters):
            raise lines.error(f"this matrix has {own} parameters, but the context has {parameters}")
        if pieces and (outputs, inputs) != (pieces[0].dim(_OUT), pieces[0].dim(_IN)):
            raise lines.error("this piece does not have the dimensions of the relation's first")
        pieces.append(
            _piece(lines, rows, columns, isl.Space.alloc(isl.DEFAULT_CONTEXT, own, inputs, outputs))
        )
    if not pieces:
        raise lines.error("a relation needs at least one piece")
    return reduce(isl.Map.union, (_with_parameters(each, [f"p{k}" for k in range(own)]) for each in pieces))


def _piece(lines: _Lines, count: int, columns: int, space: isl.Space) -> isl.Map:
    rows: tuple[list[list[int]], ...] = ([], [])  # Equalities and inequalities.
    for _ in range(count):
        kind, *row = lines.integers(columns, "a row of the matrix")
        if kind not in (0, 1):
            raise lines.error(f"a row starts with 0 for an equality or 1 for an inequality, not with {kind}")
        rows[kind].append(row)
    matrices = (_matrix(own, columns - 1) for own in rows)
    return isl.Map.from_basic_map(isl.BasicMap.from_constraint_matrices(space, *matrices, *COLUMNS))


def _matrix(rows: list[list[int]], columns: int) -> isl.Mat:
    matrix = isl.Mat.alloc(isl.DEFAULT_CONTEXT, len(rows), columns)
    for r, row in enumerate(rows):
        for c, number in enumerate(row):
            matrix = matrix.set_element_val(r, c, integer(number))
    return matrix


def _with_parameters(relation: isl.Map, names: Sequence[str]) -> isl.Map:
    for position, name in enumerate(names):
        relation = relation.set_dim_name(_PARAMETER, position, name)
    return relation


def _parameter_names(lines: _Lines, count: int) -> list[str]:
    closing = lines.opening() if lines.one_of("0", "1") == "1" else ""
    words = " ".join(lines.up_to(closing)).split() if closing else []
    if closing == "</strings>" and len(words) != count:
        raise lines.error(f"there are {len(words)} names for {count} parameters")
    names = IslNames()
    return [names.fresh(words[k] if closing == "</strings>" else f"P{k + 1}") for k in range(count)]


def _draft(lines: _Lines, number: int, parameters: int) -> _Draft:
    count = lines.amount(f"relations of statement {number}", limits.MAX_ACCESSES)
    draft = _Draft(f"S{number}", lines.place)
    for _ in range(count):
        kind, place = lines.one_of("DOMAIN", "SCATTERING", *_ACCESSES), lines.place
        draft.relations.append((kind, place, _relation(lines, parameters)))
    for _ in range(lines.amount(f"extensions of statement {number}", MAX_ROWS)):
        closing = lines.opening()
        for _ in range(lines.amount("accesses", MAX_ROWS) if closing == "</extbody>" else 0):
            lines.integers(2, "the place of an access")
        if closing in ("</body>", "</extbody>"):
            draft.iterators = (
                lines.take("iterators").split() if lines.amount("iterators", MAX_DIMENSIONS) else []
            )
            draft.body = " ".join(lines.up_to(closing))
        elif named := re.fullmatch(rf"{NAME_COMMENT} ([A-Za-z_]\w*)", " ".join(lines.up_to(closing)), re.A):
            draft.name = named[1]
    return draft


def _array_names(lines: _Lines) -> dict[int, str]:
    """Read all extensions, and the end of the SCoP."""
    arrays, names = {}, IslNames()
    while lines.peek() not in ("</OpenScop>", ""):
        closing = lines.opening()
        for _ in range(lines.amount("arrays", limits.MAX_ACCESSES) if closing == "</arrays>" else 0):
            if not (item := re.fullmatch(r"([0-9]{1,18})\s+(\S+)", line := lines.take("an array"))):
                raise lines.error(f"expected an array's number and its name, not {line[:60]!r}")
            arrays[int(item[1])] = names.fresh(item[2])
        lines.up_to(closing)
    lines.one_of("</OpenScop>")
    return arrays


def _statement(draft: _Draft, parameters: list[str], arrays: dict[int, str]) -> OpenStatement:
    domain_place, domain = _only(draft, "DOMAIN")
    _only(draft, "SCATTERING")
    if domain.dim(_IN):
        raise InputError(f"{domain_place}: a domain has no input dimensions")
    points, names = _with_parameters(domain, parameters).range().set_tuple_name(draft.name), IslNames()
    depth, accesses = domain.dim(_OUT), []
    for name in parameters:
        names.fresh(name)
    for position, iterator in enumerate(draft.iterators if len(draft.iterators) == depth else ()):
        points = points.set_dim_name(isl.dim_type.set, position, names.fresh(iterator))
    for kind, place, relation in (each for each in draft.relations if each[0] != "DOMAIN"):
        if relation.dim(_IN) != depth:
            raise InputError(
                f"{place}: this has {relation.dim(_IN)} input dimensions, but its domain has {depth}"
            )
        relation = _with_parameters(relation, parameters).set_tuple_name(_IN, draft.name)
        if kind == "SCATTERING":
            times = relation
        elif not relation.is_empty():
            accesses.append((_ACCESSES[kind], _of_array(relation, place, arrays)))
    body = Body(tuple(draft.iterators), draft.body) if draft.body and len(draft.iterators) == depth else None
    return OpenStatement(draft.name, draft.place, points, times, accesses, body)


def _only(draft: _Draft, wanted: str) -> tuple[str, isl.Map]:
    found = [(place, relation) for kind, place, relation in draft.relations if kind == wanted]
    if len(found) != 1:
        place = found[1][0] if found else draft.place
        raise InputError(f"{place}: the statement {draft.name} needs one {wanted}, and has {len(found)}")
    return found[0]


def _of_array(relation: isl.Map, place: str, arrays: dict[int, str]) -> isl.Map:
    """The first output of an access is the number of its array."""
    number = relation.affine_hull().plain_get_val_if_fixed(_OUT, 0) if relation.dim(_OUT) else None
    if number is None or number.is_nan():
        raise InputError(f"{place}: the first output of an access must be one number, that of its array")
    name = f"A{str(number).replace('-', '_')}"
    while name in arrays.values():
        name += "_"
    return relation.project_out(_OUT, 0, 1).set_tuple_name(_OUT, arrays.get(int(str(number)), name))
