"""From a schedule to instructions.

strips      check the directives, strip-mine            schedule tree
scanning    isl's AST, read into a tree of our own      loop tree
lowering    packing, tiles, vector loops, registers     loop tree
emission    loops, threads, blocks and regions          instructions
boundary    run-time checks, the fallback, escaping values
"""

from polyscop.codegen.generator import Generator, generate, has_new_loops

__all__ = ["Generator", "generate", "has_new_loops"]
