"""`polyscop cc`: stand in for clang in a build.

    command     asks clang which jobs a command line stands for, and runs them
    selection   which of those jobs are worth polyscop's time
    compiling   one such job: clang's front end, polyscop, clang's optimizer and back end
    optimizing  polyscop's part of that
    messages    remarks and warnings, in clang's format

This runs for every file and every probe of a build, so only `optimizing` imports the rest of polyscop, and
it is itself imported only for a file with a promising loop. The other modules also do without `dataclasses`,
which takes as long to load as clang takes to start.
"""

from polyscop.driver.command import cc, cxx

__all__ = ["cc", "cxx"]
