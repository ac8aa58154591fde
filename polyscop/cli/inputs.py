"""The options that say what to read, which most commands share."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from polyscop.frontend import language_of
from polyscop.program import Program, load
from polyscop.support.diagnostics import PolyscopError
from polyscop.toolchain.flags import flag_words

Commands: TypeAlias = "argparse._SubParsersAction[CommandParser]"

_TAKING_A_VALUE = (
    "-D -U -J -x -include -imacros -isystem -iquote -idirafter -isysroot -iprefix -iwithprefix -include-pch "
    "-target -arch -MF -MT -MQ -MJ -L -Xclang -Xflang -Xpreprocessor -Xassembler -Xlinker -mllvm -module-dir "
    "--sysroot --param"
).split()
_LONG_FLAGS = ("--sysroot", "--target=", "--std=", "--param", "--gcc-toolchain=")


class CommandParser(argparse.ArgumentParser):
    """Sets aside the words that are meant for the compiler, in their order, as the option `flags`."""

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        own, flags, words = [], [], iter(args or ())
        for word in words:
            if word == "--":
                own += [word, *words]
            elif word.partition("=")[0] == "--flags":
                flags += self._split(word.partition("=")[2] if "=" in word else self._value(word, words))
            elif self._is_flag(word):
                flags += [word, self._value(word, words)] if word in _TAKING_A_VALUE else [word]
            else:
                own.append(word)
        options, unknown = super().parse_known_args(own, namespace)
        options.flags = flags
        return options, unknown

    def _is_flag(self, word: str) -> bool:
        is_short = (
            word.startswith("-") and word[1:2].isalpha() and word[:2] not in self._option_string_actions
        )
        return is_short or word.startswith(_LONG_FLAGS) or (word.startswith("@") and not language_of(word))

    def _value(self, option: str, words: Iterator[str]) -> str:
        value = next(words, None)
        if value is None:
            self.error(f"argument {option}: expected one argument")
        return value

    def _split(self, flags: str) -> list[str]:
        try:
            return flag_words(flags)
        except PolyscopError as error:
            self.error(str(error))


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    """A command that takes a compiler's flags. Its help is the docstring of `run`."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    parser.add_argument(
        "-I", dest="includes", metavar="DIR", action="append", default=[], help="find headers here"
    )
    parser.add_argument(
        "--flags",
        metavar="'FLAG...'",
        help="the compiler's flags. Those with one dash, as -DN=9 or -std=c11, may also stand alone",
    )
    parser.add_argument(
        "--budget", metavar="FACTOR", type=float, help="let analyses do FACTOR times the work"
    )
    return parser


def add_file_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    parser = add_command(commands, name, run)
    parser.add_argument("file", metavar="FILE", help="C, C++, Fortran or LLVM IR")
    parser.add_argument(
        "--no-canonicalize", dest="canonicalize", action="store_false", help="take the IR exactly as given"
    )
    parser.add_argument(
        "--pure", metavar="NAME", action="append", default=[], help="this function touches no memory"
    )
    parser.add_argument(
        "--ignore-marks", dest="marks", action="store_false", help="find SCoPs without regard to #pragma scop"
    )
    return parser


def add_target_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cpu", metavar="NAME", help="the CPU to generate code for (default: this one)")
    parser.add_argument("--threads", metavar="N", type=int, default=1, help="run parallel loops on N threads")
    parser.add_argument(
        "--reassociate", action="store_true", help="allow floating-point reductions to be reordered"
    )


def target_options(options: argparse.Namespace) -> dict:
    return {"cpu": options.cpu, "threads": options.threads, "reassociate": options.reassociate}


def load_program(options: argparse.Namespace, canonicalize: bool = True) -> Program:
    return load(
        options.file,
        includes=options.includes,
        flags=options.flags,
        canonicalize=canonicalize and options.canonicalize,
        cpu=getattr(options, "cpu", None),
        pure=[name for names in options.pure for name in names.split(",") if name],
        marks=options.marks,
    )
