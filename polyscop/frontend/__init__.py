"""From the user's source to LLVM's canonical IR text."""

from polyscop.frontend.loading import LANGUAGES, language_of, load_file, load_text
from polyscop.frontend.translation import Defines, Includes
from polyscop.toolchain.flags import Flags

__all__ = ["LANGUAGES", "Defines", "Flags", "Includes", "language_of", "load_file", "load_text"]
