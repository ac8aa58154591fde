"""Build a kernel's C output beside its source, under AddressSanitizer and UBSan, and compare the two."""

import re
import subprocess
import tempfile
from pathlib import Path

_FLAGS = ("-O1", "-march=native", "-Wall", "-fsanitize=address,undefined", "-fsanitize-recover=undefined")
_SECONDS = 60  # A kernel that takes longer is reported, since new loops might never end.
_COMPLAINT = re.compile(r"rewritten\.c:(\d+):\d+: (?:warning|runtime error): .*")


def compare(source, rewritten, sizes, compiler, threads=1):
    """What is wrong, if anything, and how often new loops ran.

    A warning or an undefined operation counts only on a line that is not the source's own.
    """
    element = source.partition(" f(")[0]
    counted = re.sub(r"^( *done_?\d* = 1;)", r"\1 new_runs++;", rewritten, flags=re.M)
    counted = re.sub(r"#pragma GCC unroll.*", "", counted)  # With checks in each copy, it would take minutes.
    command = [*compiler, *_FLAGS, f"-DELEMENT={element}"]
    if "gcc" in Path(compiler[0]).name:  # Left alone, it fuses across statements.
        command += ["-ffp-contract=off"]
    command += [f"-DSIZES={', '.join(f'{{{n}, {m}}}' for n, m in sizes)}", *["-fopenmp"] * (threads > 1)]
    if re.search(r"alloc\(.*return.*free\(", source, re.S):  # It may return early, and so leak by itself.
        command.append("-DSOURCE_LEAKS")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "original.c").write_text(source)
        Path(folder, "rewritten.c").write_text(counted)
        command += ["-I.", str(Path(__file__).with_name("caller.c")), "-o", "caller", "-lm"]
        built = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if built.returncode:
            return built.stderr[-3000:], 0
        ran = subprocess.run(["./caller"], cwd=folder, capture_output=True, text=True, timeout=_SECONDS)
    if ran.returncode:
        reports = re.sub(r".*: runtime error: .*\n", "", ran.stderr)
        return f"{ran.stdout}exit status {ran.returncode}\n{reports[:3000]}", 0
    lines = counted.splitlines()
    complaints = _COMPLAINT.finditer(built.stderr + ran.stderr)
    new = (found[0] for found in complaints if lines[int(found[1]) - 1].strip(" {") not in source)
    return "\n".join(new), int(ran.stdout)
