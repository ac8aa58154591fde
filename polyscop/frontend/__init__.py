"""From the user's source to LLVM's canonical IR text."""

from polyscop.frontend.clang import Defines, Includes
from polyscop.frontend.loading import LANGUAGES, language_of, load_file, load_text

__all__ = ["LANGUAGES", "Defines", "Includes", "language_of", "load_file", "load_text"]
