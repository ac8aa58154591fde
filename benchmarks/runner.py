"""Build and time one kernel with every compiler. Each outcome is a dictionary that goes into the JSON."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.manifest import Kernel
from benchmarks.timing import Job
from benchmarks.toolchains import BuildFailed, Toolchains, linker

Outcome = dict[str, Any]

_ROOT = Path(__file__).parent.parent
_USUAL_STACK = 8 << 20
_PEER_STACK = 1 << 30  # Polly puts its packing buffers on the stack.
_SETUP_SECONDS = 3  # An allowance for starting Python and making the inputs.
_OWN_LIMIT = 600  # Seconds, for clang and polyscop.


@dataclass
class Runner:
    toolchains: Toolchains
    peers: list[str]
    clock: int
    budget: float
    peer_limit: float  # In multiples of clang's time.
    cache: Path | None

    def run(self, kernel: Kernel) -> dict[str, Outcome]:
        outcomes = {"clang": self._peer(kernel, "clang", _OWN_LIMIT)}
        if "seconds" not in outcomes["clang"]:
            return outcomes
        outcomes["polyscop"] = _guarded(lambda: self._ours(kernel))
        limit = self.peer_limit * outcomes["clang"]["seconds"]
        for peer in self.peers:
            if peer == "reference" and kernel.reference:
                outcomes[kernel.reference["name"]] = _guarded(lambda: self._reference(kernel))
            elif peer not in ("clang", "reference") and self.toolchains.peer_command(peer):
                outcomes[peer] = self._peer(kernel, peer, limit)
        for outcome in outcomes.values():
            if "digest" in outcome:
                outcome["exact"] = outcome["digest"] == outcomes["clang"]["digest"]
        return outcomes

    def _ours(self, kernel: Kernel) -> Outcome:
        library, cost = self.toolchains.build_ours(kernel)
        return cost | self._time(kernel, str(library), kernel.function, _OWN_LIMIT, _USUAL_STACK)

    def _reference(self, kernel: Kernel) -> Outcome:
        if "python" in kernel.reference:
            return self._time(kernel, "", kernel.reference["python"], _OWN_LIMIT)
        library = self.toolchains.build_reference(kernel)
        return self._time(kernel, str(library), kernel.reference["function"], _OWN_LIMIT)

    def _peer(self, kernel: Kernel, peer: str, limit: float) -> Outcome:
        """A peer's outcome, from the cache if the kernel and the command are those of an earlier run."""
        facts = (kernel.source, kernel.function, kernel.arguments, kernel.sizes, kernel.defines, kernel.calls)
        command = self.toolchains.peer_command(peer)
        key = hashlib.sha256(repr((facts, command, self.clock, kernel.path.read_bytes())).encode())
        saved = self.cache / f"{kernel.name}.{peer}.{key.hexdigest()[:12]}.json" if self.cache else None
        if saved and saved.exists():
            return json.loads(saved.read_text()) | {"reused": True}
        outcome = _guarded(
            lambda: self._time(kernel, str(self.toolchains.build_peer(kernel, peer)), kernel.function, limit)
        )
        if saved and "seconds" in outcome:
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_text(json.dumps(outcome))
        return outcome

    def _time(
        self, kernel: Kernel, library: str, function: str, limit: float, stack: int = _PEER_STACK
    ) -> Outcome:
        driver = str(self.toolchains.folder / f"{kernel.name}.driver.so")
        job = Job(kernel, library, function, driver, linker(), self.clock, self.budget, stack)
        threads = {"OMP_NUM_THREADS": str(self.toolchains.threads), "OPENBLAS_NUM_THREADS": "1"}
        try:
            done = subprocess.run(
                [sys.executable, "-m", "benchmarks.timing"],
                input=pickle.dumps(job),
                capture_output=True,
                cwd=_ROOT,
                env=os.environ | threads,
                timeout=limit + 3 * self.budget + _SETUP_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return {"seconds": limit, "timed_out": True}  # A lower bound, which flatters the slow build.
        if done.returncode or not done.stdout.endswith(b"}\n"):
            return {"error": done.stderr.decode(errors="replace").strip() or f"crashed ({done.returncode})"}
        return json.loads(done.stdout.splitlines()[-1])


def _guarded(attempt: Callable[[], Outcome]) -> Outcome:
    try:
        return attempt()
    except BuildFailed as error:
        return {"error": str(error)}
