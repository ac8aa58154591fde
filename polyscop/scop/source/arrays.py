"""The arrays of an executable model as the source declares them.

p[i].y          MemRef_p[1 + 3i]            =>      p_y[i]
a[i][j]         MemRef_a_2[(i - 1)/2, j]    =>      a[i, j]         a table of rows, taken every other one
u(i, k)         MemRef_u[1 + k, -1 + i]     =>      u[i, k]         for Fortran's `u(n, -1:n)`
total           MemRef_total[0]             =>      total[]
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import islpy as isl

from polyscop.analysis.scev import pointer_base, scalar_evolution
from polyscop.ir import ArrayType, Constant, FloatType, Function, GetElementPtr, Load, Value
from polyscop.ir.debug_types import bare, dimensions, member_at
from polyscop.ir.debuginfo import text_field, variables
from polyscop.ir.module import GlobalVariable
from polyscop.polyhedra.helpers import union
from polyscop.polyhedra.names import IslNames
from polyscop.scop.detect.row_starts import ROW
from polyscop.scop.kinds import Origin
from polyscop.scop.model import Array, MemoryAccess, Model
from polyscop.scop.source.subscripts import Uses, elements_as_written, lower_bound, subscript_texts
from polyscop.scop.source_names import pointee_type

OUT = isl.dim_type.out


@dataclass(frozen=True, slots=True)
class _Reading:
    """One way to see elements of an array: `subscripts` are formulas in `e0`, `e1`..."""

    key: Hashable  # Readings with the same key are of one array of the source.
    name: str
    subscripts: tuple[str, ...]
    shape: tuple[isl.PwAff | None, ...]
    parts: int = 1  # How many of the model's elements each of these is.
    given: isl.Map | None = None  # The map between the elements, in place of `subscripts`.


class SourceArrays:
    """Serves a model and all its rewrites. `notes` says where the subscripts are not the source's."""

    def __init__(self, model: Model) -> None:
        self.model, self.module, self.names = model, model.function.module, IslNames(are_tuples=True)
        self.notes: list[str] = []
        self._arrays: dict[Hashable, Array] = {}
        self._views: dict[Array, list[tuple[Array, isl.Map]]] = {}
        self._touched: dict[Array, list[tuple[MemoryAccess, isl.Set]]] = {}
        for statement in model.statements:
            self.names.fresh(statement.name)
            for access in statement.accesses if statement.part_of != "" else ():
                self._touched.setdefault(access.array, []).append(
                    (access, statement.domain.apply(access.relation))
                )
        for array, touched in sorted(
            self._touched.items(), key=lambda item: item[0].origin is not Origin.EXPLICIT
        ):
            if array.origin is Origin.EXPLICIT or any(access.text for access, _ in touched):
                self.views(array)

    def views(self, array: Array) -> list[tuple[Array, isl.Map]]:
        """The source's arrays that `array` holds, each with the map from its elements to theirs."""
        if array not in self._views:
            self._views[array] = [self._view(array, reading) for reading in self._readings(array)]
        return self._views[array]

    def converted(self, access: MemoryAccess, domain: isl.Set | None = None) -> tuple[Array, isl.Map]:
        """The source's array for an access, and the relation to its elements."""
        relations = [
            (array, access.relation.apply_range(elements)) for array, elements in self.views(access.array)
        ]
        used = (
            pair for pair in relations if domain is None or not pair[1].intersect_domain(domain).is_empty()
        )
        return next(used, relations[0]) if len(relations) > 1 else relations[0]

    def _view(self, array: Array, reading: _Reading) -> tuple[Array, isl.Map]:
        if reading.key not in self._arrays:
            origin = Origin.EXPLICIT if array.origin is Origin.EXPLICIT else Origin.SCALAR
            type = ArrayType(reading.parts, array.element_type) if reading.parts > 1 else array.element_type
            name = self.names.fresh(re.sub(r"^\*|\]", "", reading.name))
            self._arrays[reading.key] = replace(
                array,
                name=name,
                source_name=reading.name,
                origin=origin,
                element_type=type,
                shape=reading.shape,
            )
        known = self._arrays[reading.key]
        return known, self._elements(array, reading).set_tuple_name(OUT, known.name)

    def _elements(self, array: Array, reading: _Reading) -> isl.Map:
        if reading.given is not None:
            return reading.given
        parameters = ", ".join(parameter.name for parameter in self.model.parameters)
        names = ", ".join(f"e{k}" for k in range(len(array.shape)))
        return isl.Map(f"[{parameters}] -> {{ {array.name}[{names}] -> [{', '.join(reading.subscripts)}] }}")

    def _readings(self, array: Array) -> list[_Reading]:
        key = array.variable if array.variable and not array.shape else array
        plain = _Reading(key, array.source_name, tuple(f"e{k}" for k in range(len(array.shape))), array.shape)
        if array.origin is not Origin.EXPLICIT or array.value is None or array not in self._touched:
            return [plain]
        if (given := elements_as_written(self.model, self._uses(array))) is not None:
            return [replace(plain, shape=(None,) * given.dim(OUT), given=given)]
        plain = self._without_stride(array, plain)
        if self.model.language == "fortran":
            readings = [self._by_columns(array, plain)]
        else:
            rows = self._by_rows(array, plain)
            numbers = self._as_complex(array, rows)
            readings = [numbers] if numbers else list(self._by_fields(array, rows))
        return [self._as_scalar(array, reading) for reading in readings]

    def _uses(self, array: Array) -> Uses:
        return [(s, access) for s in self.model.statements for access in s.accesses if access.array is array]

    def _without_stride(self, array: Array, plain: _Reading) -> _Reading:
        """The IR level sees elements that lie a stride apart as the first column of rows of that length."""
        rank = len(array.shape)
        if self.model.language == "c" or rank < 2 or array.starts is not None:
            return plain
        ranks = {len(subscript_texts(self.model, access)) for _, access in self._uses(array)} - {0}
        ranks = {len(self._declared_bounds(array))} if self.model.language == "fortran" else ranks
        is_first = (
            touched.is_subset(touched.fix_val(isl.dim_type.set, rank - 1, 0))
            for _, touched in self._touched[array]
        )
        if ranks != {rank - 1} or not all(is_first):
            return plain
        return replace(plain, subscripts=plain.subscripts[:-1], shape=plain.shape[:-1])

    def _as_scalar(self, array: Array, reading: _Reading) -> _Reading:
        """Without a subscript, if the source has none and always means one element."""
        elements = self._elements(array, reading)
        own = [
            (a.text, found)
            for a, touched in self._touched[array]
            if not (found := touched.apply(elements)).is_empty()
        ]
        is_one = len(reading.subscripts) == 1 and all(
            found.plain_get_val_if_fixed(isl.dim_type.set, 0).is_int() for _, found in own
        )
        texts = {text.lower() if self.model.language == "fortran" else text for text, _ in own}
        if isinstance(array.value, GlobalVariable) and array.value.value_type == array.element_type:
            texts = texts - {""} or {array.source_name}  # A helper's references have no text.
        if not is_one or len(texts) != 1 or not re.fullmatch(r"[\w.%>-]+", text := texts.pop()):
            return reading
        return replace(reading, name=text, subscripts=(), shape=())

    def _by_columns(self, array: Array, plain: _Reading) -> _Reading:
        """Fortran's first subscript is the one that moves fastest, and each has a lower bound."""
        uses, declared = self._uses(array), self._declared_bounds(array)
        rank = len(plain.shape)
        declared = declared if len(declared) == rank else [None] * rank
        bounds = [known or lower_bound(self.model, uses, k, rank) for k, known in enumerate(declared)]
        if None in bounds and any("(" in access.text for _, access in uses):
            self.notes.append(
                f"A subscript of {plain.name} counts from 0, since its lower bound is not known."
            )
        subscripts = (
            f"{e} + ({bound or 0})" for e, bound in zip(reversed(plain.subscripts), bounds, strict=True)
        )
        return replace(plain, subscripts=tuple(subscripts), shape=plain.shape[::-1])

    def _declared_bounds(self, array: Array) -> list[str | None]:
        """The lower bounds that debug info gives as numbers, for the array or for its descriptor."""
        named = (v for v in variables(self.model.function).values() if v.name == array.source_name and v.type)
        type = bare(self.module, next((variable.type for variable in named), None))
        ranges = map(self.module.node, self.module.node(type.fields.get("elements")).elements)
        bounds = (each.fields.get("lowerBound", "1") for each in ranges if each.kind == "DISubrange")
        return [bound if re.fullmatch(r"-?\d+", bound) else None for bound in bounds]

    def _as_complex(self, array: Array, whole: _Reading) -> _Reading | None:
        """Complex elements, if no statement writes one part of an element without the other."""
        if parts_of_element(self.model.function, array) != 2:
            return None
        last = whole.subscripts[-1]
        halved = replace(whole, subscripts=(*whole.subscripts[:-1], f"floor(({last})/2)"), parts=2)
        elements = self._elements(array, halved)
        for statement in self.model.statements:
            writes = union(a.relation for a in statement.accesses if a.array is array and a.is_write)
            if not writes.apply_range(elements).apply_range(elements.reverse()).is_subset(writes):
                return None
        return replace(halved, shape=_divided(whole.shape, 2))

    def _by_rows(self, array: Array, plain: _Reading) -> _Reading:
        """The IR level numbers only the entries of a table that are used, from the first one on."""
        if array.starts is None or not all(step.is_loaded for step in array.starts.steps):
            return plain
        subscripts, fields, pointer = list(plain.subscripts), [], array.value
        for level, step in reversed(list(enumerate(array.starts.steps))):
            parts, size = step.offset.split(ROW), self._entry_size(pointer)
            if not (isinstance(pointer, Load) and parts and size):
                return plain
            start, stride = parts[0].constant, parts[1].constant
            if start is None or stride is None or stride % size:
                return plain
            subscripts[level] = f"{stride // size} * e{level} + {start // size}"
            fields.append(start % size)
            base = pointer_base(scalar_evolution(self.model.function).signed(pointer.pointer))
            pointer = base.value if base else None
        return replace(plain, key=(array.starts.origin, *fields), subscripts=tuple(subscripts))

    def _entry_size(self, load: Value | None) -> int:
        """The bytes by which the last variable index on the way to a load's address moves it."""
        address = load.pointer if isinstance(load, Load) else None
        while isinstance(address, GetElementPtr):
            if not isinstance(address.indices[0], Constant):
                return self.module.layout.size(address.source_type)
            address = address.pointer
        return 0

    def _by_fields(self, array: Array, whole: _Reading) -> Iterator[_Reading]:
        """An array for each field of an array of structs, if each access is to one field of one element."""
        assert array.value is not None
        type = dimensions(self.module, pointee_type(self.model.function, array.value))[1]
        size, total = (
            self.module.layout.size(array.element_type),
            int(bare(self.module, type).fields.get("size", 0)) // 8,
        )
        if not member_at(self.module, type, 0)[0] or total <= size or total % size:
            yield whole
            return
        count, last = total // size, whole.subscripts[-1]
        position = self._elements(array, replace(whole, subscripts=(f"({last}) mod {count}",)))
        found = (touched.apply(position) for _, touched in self._touched[array])
        places = [each.project_out(isl.dim_type.param, 0, each.dim(isl.dim_type.param)) for each in found]
        fields = {
            each.dim_max_val(0).to_python(): None
            for each in places
            if each.is_singleton() and not each.is_empty()
        }
        members = {field: member_at(self.module, type, field * size) for field in fields}
        if not all(each.is_singleton() for each in places) or any(
            dimensions(self.module, t)[0] for _, t in members.values()
        ):
            self.notes.append(
                f"The last subscript of {whole.name} counts values from its start, across its fields."
            )
            yield whole
            return
        for field, (path, _) in members.items():
            subscripts = (*whole.subscripts[:-1], f"({last} - {field})/{count}")
            path = [("real", "imag")[field]] if parts_of_element(self.model.function, array) == 2 else path
            yield _Reading(
                (whole.key, field), ".".join([whole.name, *path]), subscripts, _divided(whole.shape, count)
            )


def parts_of_element(function: Function, array: Array) -> int:
    """2 if the source's elements are complex numbers and the model's are their parts; else 1."""
    module, value = function.module, array.value
    type = dimensions(module, pointee_type(function, value))[1] if value else ""
    node = bare(module, type)
    is_complex = "complex" in node.fields.get("encoding", "") or text_field(node, "name").startswith(
        "complex<"
    )
    return 2 if is_complex and isinstance(array.element_type, FloatType) else 1


def _divided(shape: tuple[isl.PwAff | None, ...], count: int) -> tuple[isl.PwAff | None, ...]:
    return (*shape[:-1], None if shape[-1] is None else shape[-1].scale_down_val(isl.Val(count)).floor())
