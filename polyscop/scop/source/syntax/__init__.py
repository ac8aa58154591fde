"""Just enough syntax to tell where the statements of a source file are, and which names they mention.

The readers accept any text. They only guide: what a model says of values and memory comes from the IR.
"""

from pathlib import PurePath

from polyscop.scop.source.syntax.c import read_c
from polyscop.scop.source.syntax.fortran import read_fortran
from polyscop.scop.source.syntax.python import read_python
from polyscop.scop.source.syntax.tree import Construct, Form, Mention, SourceFile

__all__ = ["Construct", "Form", "Mention", "SourceFile", "read_source"]

_FIXED_FORM = (".f", ".for", ".ftn", ".f77")


def read_source(name: str, language: str, content: bytes) -> SourceFile:
    """The statements of a file in "c", "fortran" or "python"."""
    if language == "python":
        return read_python(content.decode(errors="replace"))
    text = content.decode("latin-1").replace("\xef\xbb\xbf", "   ").replace("\r\n", " \n").replace("\r", "\n")
    if language == "fortran":
        return read_fortran(text, PurePath(name).suffix.lower() in _FIXED_FORM)
    return read_c(text)
