"""`polyscop survey`."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from polyscop.cli.inputs import Commands, add_command
from polyscop.support.diagnostics import PolyscopError
from polyscop.support.output import check_output


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "survey", run)
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="a file, a folder or a compile_commands.json"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "-o", dest="output", metavar="OUT", help="write the records here: .csv, or JSON Lines"
    )
    output.add_argument("--format", choices=["jsonl", "csv"], default="jsonl", help="for standard output")
    parser.add_argument(
        "--jobs", "-j", metavar="N", type=int, help="files at a time (default: one for each CPU)"
    )
    parser.add_argument("--timeout", metavar="SECONDS", type=float, default=120, help="for each file")


def run(options: argparse.Namespace) -> None:
    """write one record for each loop of a code base, and a summary"""
    from polyscop.survey import survey  # It is slow to load, and no other command needs it.
    from polyscop.survey.records import check_records_file

    if options.jobs is not None and options.jobs < 1:
        raise PolyscopError("--jobs must be at least 1")
    if options.output:
        check_records_file(options.output)
        check_output(options.output, options.paths)
    pool = ThreadPoolExecutor(options.jobs) if options.jobs else None
    found = survey(
        options.paths,
        executor=pool,
        includes=options.includes,
        flags=options.flags,
        timeout=options.timeout,
        progress=sys.stderr.isatty(),
    )
    if options.output:
        found.save(options.output)
    else:
        sys.stdout.write(found.to_csv() if options.format == "csv" else found.to_json_lines())
    print(found, file=sys.stdout if options.output else sys.stderr)
    if sum(bool(record.error) for record in found) == found.files:
        raise PolyscopError("none of the files could be analysed")
