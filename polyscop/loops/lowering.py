"""The rewrites between isl's AST and instructions, in their order."""

from collections.abc import Sequence

from polyscop.loops.affine import Variable
from polyscop.loops.facts import with_plain_subscripts
from polyscop.loops.ir import Nodes
from polyscop.loops.rewrites.dot_products import pair_products
from polyscop.loops.rewrites.forwarding import forward_values
from polyscop.loops.rewrites.interiors import split_interiors
from polyscop.loops.rewrites.packing import Packer
from polyscop.loops.rewrites.registers import keep_in_registers
from polyscop.loops.rewrites.sharing import form_teams
from polyscop.loops.rewrites.stencils import slide_stencils
from polyscop.loops.rewrites.tiles import TileSplitter
from polyscop.loops.rewrites.vector_loops import scalar_statements, vectorize_loops
from polyscop.native import Target


def lower(
    nodes: Nodes, parameters: Sequence[Variable], target: Target, threads: int, refusals: list[str]
) -> Nodes:
    refusals += scalar_statements(nodes)
    nodes = Packer(parameters, refusals).pack(with_plain_subscripts(nodes))
    nodes = TileSplitter(target).split(nodes)
    nodes = vectorize_loops(slide_stencils(split_interiors(nodes), target), target, refusals)
    return form_teams(forward_values(pair_products(keep_in_registers(nodes))), threads)
