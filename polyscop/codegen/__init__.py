"""Back ends, which translate the checked loop IR and make no choice of their own."""

from polyscop.codegen.generator import Generator, generate, has_new_loops

__all__ = ["Generator", "generate", "has_new_loops"]
