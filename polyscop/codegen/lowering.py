"""The rewrites between isl's AST and instructions, in their order."""

from collections.abc import Sequence

from polyscop.codegen.affine import Variable
from polyscop.codegen.facts import with_plain_subscripts
from polyscop.codegen.forwarding import forward_values
from polyscop.codegen.packing import Packer
from polyscop.codegen.registers import keep_in_registers
from polyscop.codegen.tiles import TileSplitter
from polyscop.codegen.tree import Nodes
from polyscop.codegen.vector_loops import scalar_statements, vectorize_loops
from polyscop.native import Target


def lower(nodes: Nodes, parameters: Sequence[Variable], target: Target, refusals: list[str]) -> Nodes:
    refusals += scalar_statements(nodes)
    nodes = Packer(parameters, refusals).pack(with_plain_subscripts(nodes))
    nodes = TileSplitter(target).split(nodes)
    nodes = vectorize_loops(nodes, target, refusals)
    return forward_values(keep_in_registers(nodes))
