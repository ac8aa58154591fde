"""The options that say what to read, which most commands share."""

import argparse
from collections.abc import Callable
from typing import TypeAlias

from polyscop.program import Program, load

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    """A command that reads C with -I and -D. Its help is the docstring of `run`."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    parser.add_argument(
        "-I", dest="includes", metavar="DIR", action="append", default=[], help="find headers here"
    )
    parser.add_argument(
        "-D", dest="defines", metavar="NAME[=VALUE]", action="append", default=[], help="define a macro"
    )
    return parser


def add_file_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    parser = add_command(commands, name, run)
    parser.add_argument("file", metavar="FILE", help="a .c, .cpp, .ll or .bc file")
    parser.add_argument(
        "--no-canonicalize", dest="canonicalize", action="store_false", help="take the IR exactly as given"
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


def defines(options: argparse.Namespace) -> dict[str, str | None]:
    parts = (define.partition("=") for define in options.defines)
    return {name: value if equals else None for name, equals, value in parts}


def load_program(options: argparse.Namespace, canonicalize: bool = True) -> Program:
    return load(
        options.file,
        includes=options.includes,
        defines=defines(options),
        canonicalize=canonicalize and options.canonicalize,
        cpu=getattr(options, "cpu", None),
    )
