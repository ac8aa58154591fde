"""Debug info as clang would give it, from which the model takes lines and the names of variables."""

from polyscop import ir
from polyscop.frontend.python.core.source import Place, Source
from polyscop.ir.names import quote


def _string(text: str) -> str:
    spelled = quote(text)
    return spelled if spelled.startswith('"') else f'"{spelled}"'


class DebugInfo:
    def __init__(self, module: ir.Module, kernel: Source) -> None:
        self._module = module
        self._nodes: dict[str, str] = {}
        self._subprograms: dict[Source, str] = {}
        self._locations: dict[Place, str] = {}
        self._unit = module.add_metadata(
            f"distinct !DICompileUnit(language: DW_LANG_Python, file: {self._file(kernel)}, "
            'producer: "polyscop", emissionKind: FullDebug)'
        )
        version = module.add_metadata('!{i32 2, !"Debug Info Version", i32 3}')
        module.named_metadata += [f"!llvm.dbg.cu = !{{{self._unit}}}", f"!llvm.module.flags = !{{{version}}}"]

    def _node(self, text: str) -> str:
        if text not in self._nodes:
            self._nodes[text] = self._module.add_metadata(text)
        return self._nodes[text]

    def _file(self, source: Source) -> str:
        return self._node(f'!DIFile(filename: {_string(source.file)}, directory: "")')

    def subprogram(self, source: Source) -> str:
        if source not in self._subprograms:
            file, signature = self._file(source), self._node("!DISubroutineType(types: !{null})")
            self._subprograms[source] = self._module.add_metadata(
                f"distinct !DISubprogram(name: {_string(source.code.co_name)}, scope: {file}, file: {file}, "
                f"line: {source.code.co_firstlineno}, type: {signature}, spFlags: DISPFlagDefinition, "
                f"unit: {self._unit})"
            )
        return self._subprograms[source]

    def location(self, place: Place) -> str:
        if place not in self._locations:
            where, scope = place.location, self.subprogram(place.source)
            inlined = f", inlinedAt: {self.location(place.caller)}" if place.caller else ""
            text = f"!DILocation(line: {where.line}, column: {where.column % 65536}, scope: {scope}{inlined})"
            self._locations[place] = self._node(text)
        return self._locations[place]

    def loop(self, place: Place) -> str:
        """The `llvm.loop` node for a loop that starts at `place`."""
        return self._module.add_metadata(f"distinct !{{!self, {self.location(place)}}}")

    def _type(self, type: ir.Type) -> str:
        encoding = {ir.IntType: "signed", ir.FloatType: "float"}.get(type.__class__, "address")
        size = max(8, getattr(type, "bits", 64))
        return self._node(f'!DIBasicType(name: "{type}", size: {size}, encoding: DW_ATE_{encoding})')

    def record(self, name: str, value: ir.Value, place: Place) -> ir.DebugRecord:
        """A debug record saying that the variable `name` holds `value` from here on."""
        scope, line = self.subprogram(place.source), place.location.line
        type = self._type(value.type)
        variable = self._node(
            f"!DILocalVariable(name: {_string(name)}, scope: {scope}, line: {line}, type: {type})"
        )
        ending = f", {variable}, !DIExpression(), {self.location(place)})"
        return ir.DebugRecord((f"#dbg_value({value.type} ", ending), (value,))
