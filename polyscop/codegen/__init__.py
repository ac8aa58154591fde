"""Back ends, which translate the checked loop IR and make no choice of their own."""

from polyscop.codegen.generator import Generator, generate

__all__ = ["Generator", "generate"]
