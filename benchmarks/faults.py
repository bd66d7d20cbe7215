"""Checks that bisections survive kills, truncated downloads, server errors, a full disk and a second process.

Usage: python -m benchmarks.faults [ROUNDS [SEED]] [--tmpfs]

A round is one bisection of a loopback index through the command line, under one or two faults, and then the same
command again without them. The rounds share a cache that is too small for all the builds. The disk is filled by a
limit on file size or, with --tmpfs (as root), for real.
"""

import contextlib
import hashlib
import json
import marshal
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tests.world.server import Index
from tests.world.wheels import Dist

FAULTS = ("kill", "cut", "5xx", "full", "pair")
BUILDS = 8
CACHE_LIMIT = 3_300_000
BISECTBOT = (sys.executable, "-m", "bisectbot")
REPRO = """# round {round}
import hashlib, pathlib, lib, base
for package in (lib, base):
    data = pathlib.Path(package.__file__).with_name("data").read_bytes()
    if hashlib.sha256(data).hexdigest() != package.DIGEST:
        raise SystemExit("corrupt")
assert lib.N < {culprit}
"""


class RoundFailed(Exception):
    """A command gave a wrong answer or exit status, or left the cache damaged."""


def _dist(name, number, size, requires=()):
    """A wheel with a data file and that file's hash, so that the repro can detect a corrupt install."""
    data = random.Random(f"{name}{number}").randbytes(size // 2).hex()
    code = f"N = {number}\nDIGEST = {hashlib.sha256(data.encode()).hexdigest()!r}\n"
    files = {f"{name}/__init__.py": code, f"{name}/data": data}
    return Dist(name, f"{number}.0", files, requires, f"2025-01-{number:02}T12:00:00Z")


def _random_index_fault(faults, rng):
    """A function for `Index.fault` that spoils a random share of the replies, if `faults` has "cut" or "5xx"."""
    reply_for_fault = {"cut": "cut", "5xx": rng.choice([500, 502, 503])}
    bad_replies = [reply for fault, reply in reply_for_fault.items() if fault in faults]
    share = rng.choice([0.1, 0.25, 0.5])
    server_rng = random.Random(rng.random())

    def fault(_path):
        return server_rng.choice(bad_replies) if bad_replies and server_rng.random() < share else None

    return fault


@dataclass
class FaultRun:
    """The index and the cache that all rounds share."""

    root: Path
    cache: Path
    index: Index
    real_disk: bool
    exit_statuses: Counter = field(default_factory=Counter)
    """How the commands that ran under faults ended."""
    seconds: float = 3.0
    """How long a bisection takes, so that a fault can be injected at any point in it."""

    def run_round(self, number, faults, rng):
        """Bisect under the faults and again without them, and then check the cache. Raises `RoundFailed`."""
        culprits = [rng.randint(2, BUILDS) for _ in range(2 if "pair" in faults else 1)]
        if rng.random() < 0.6:  # Most faults have an effect only if something is downloaded.
            self._prune()
        sandbox = rng.choice(["auto", "none"])
        commands = [self._command(number, culprit, job, sandbox) for job, culprit in enumerate(culprits)]
        self.index.fault = _random_index_fault(faults, rng)
        prefix = []
        if "full" in faults and not self.real_disk:
            prefix = ["bash", "-c", f'trap "" XFSZ; ulimit -f {rng.choice([0, 1, 4, 100, 600])}; exec "$@"', "-"]
        processes = [self._start([*prefix, *command]) for command in commands]
        if "full" in faults and self.real_disk:
            self._let_run(processes[0], rng.uniform(0, 0.7 * self.seconds))
            self._fill_disk(rng.choice([0, 4096, 50_000, 500_000]))
        if "kill" in faults:
            self._let_run(processes[0], rng.uniform(0.1, 0.9) * self.seconds)
            processes[0].kill()
        allowed_statuses = {0}
        if "kill" in faults:
            allowed_statuses.add(-9)
        if {"cut", "5xx", "full"} & set(faults):
            allowed_statuses.add(3)
        for process, command, culprit in zip(processes, commands, culprits, strict=True):
            self.exit_statuses[self._check_result(process, command, culprit, allowed_statuses)] += 1

        self.index.fault = lambda _: None
        (self.cache / "ballast").unlink(missing_ok=True)
        for command, culprit in zip(commands, culprits, strict=True):
            self._check_result(self._start(command), command, culprit, {0})
        self._check_cache()

    def measure_duration(self):
        started, command = time.monotonic(), self._command("first", 5, 0, "auto")
        self._check_result(self._start(command), command, 5, {0})
        self.seconds = time.monotonic() - started

    def _command(self, number, culprit, job, sandbox):
        script = self.root / f"job{job}" / "repro.py"
        script.parent.mkdir(exist_ok=True)
        script.write_text(REPRO.format(round=(number, job), culprit=culprit))
        flags = ["--package", "lib", "--good", "1.0", "--steady", "--python", sys.executable, "--sandbox", sandbox]
        flags += ["--pypi-only", *self.index.flags, "--cache-dir", self.cache, "--cache-limit", CACHE_LIMIT]
        return [*BISECTBOT, "run", script, *flags, "--json", self.root / f"result{job}.json"]

    def _start(self, command):
        env = {name: value for name, value in os.environ.items() if not name.startswith("BISECTBOT_")}
        # Under a limit on file size, Python would leave truncated bytecode among bisectbot's own files.
        env |= {"TMPDIR": str(self.root / "tmp"), "UV_HTTP_RETRIES": "0", "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.Popen(
            list(map(str, command)), env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def _let_run(self, process, seconds):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)

    def _fill_disk(self, bytes_left):
        with (self.cache / "ballast").open("wb") as ballast, contextlib.suppress(OSError):
            os.posix_fallocate(ballast.fileno(), 0, max(shutil.disk_usage(self.cache).free - bytes_left, 1))

    def _check_result(self, process, command, culprit, allowed_statuses):
        try:
            output = process.communicate(timeout=300)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            raise RoundFailed(f"it hung:\n{process.communicate()[0]}") from None
        if process.returncode not in allowed_statuses or "\nTraceback" in f"\n{output}":
            raise RoundFailed(f"status {process.returncode}:\n{output}")
        if process.returncode == 0:
            result = json.loads(command[-1].read_text())
            expected = [("pass", "fail")[float(run["version"]) >= culprit] for run in result["runs"]]
            if result["suspects"] != [f"{culprit}.0"] or [run["outcome"] for run in result["runs"]] != expected:
                raise RoundFailed(f"the culprit is {culprit}.0, but the output was:\n{output}")
        return process.returncode

    def _prune(self):
        process = self._start([*BISECTBOT, "cache", "prune", "--all", "--cache-dir", self.cache])
        output = process.communicate()[0]
        if process.returncode:
            raise RoundFailed(f"prune failed:\n{output}")

    def _check_cache(self):
        """Compare the cache with the index, byte for byte."""
        dists = {f"{dist.name}-{dist.version}": dist for dist in self.index.files.values()}
        for entry in (self.cache / "wheels").iterdir():
            if (dist := dists.get(entry.name.rpartition("-")[0])) is None:
                raise RoundFailed(f"{entry} was left behind")
            (site,) = entry.glob("tree/lib/*/site-packages")
            if any((site / name).read_text() != text for name, text in dist.files.items()):
                raise RoundFailed(f"{entry} is corrupt")
        for file in (self.cache / "bytecode").glob("*/*"):
            marshal.loads(file.read_bytes()[16:])
        if leftovers := [*(self.cache / "venvs").glob("bisectbot*"), *(self.root / "tmp").glob("bisectbot*")]:
            raise RoundFailed(f"{leftovers} were left behind")
        files = [file for kind in ("wheels", "bytecode", "resolutions") for file in (self.cache / kind).rglob("*")]
        if (size := sum(file.stat().st_size for file in files if file.is_file())) > CACHE_LIMIT:
            raise RoundFailed(f"the cache holds {size} bytes")


@contextlib.contextmanager
def open_fault_run(root, real_disk=False):
    root.chmod(0o755)  # A confined repro may run as another user.
    cache = root / "cache"
    for folder in (cache, root / "tmp"):
        folder.mkdir()
    with contextlib.ExitStack() as stack:
        if real_disk:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m,mode=755", "tmpfs", cache], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", cache], check=False)
        index = stack.enter_context(contextlib.closing(Index()))
        index.add("/simple", _dist("base", 1, 1_200_000))  # uv announces only a download above 1 MiB.
        index.add("/simple", *(_dist("lib", number, 200_000, ["base"]) for number in range(1, BUILDS + 1)))
        fault_run = FaultRun(root, cache, index, real_disk)
        fault_run.measure_duration()
        yield fault_run


def main(rounds=200, seed=0, real_disk=False):
    failed_rounds, fault_counts, started = 0, Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as root, open_fault_run(Path(root), real_disk) as fault_run:
        for number in range(rounds):
            rng = random.Random(f"{seed} {number}")
            faults = sorted({FAULTS[number % len(FAULTS)], rng.choice(FAULTS)})
            fault_counts.update(faults)
            try:
                fault_run.run_round(number, faults, rng)
            except RoundFailed as error:
                failed_rounds += 1
                print(f"Round {number} ({', '.join(faults)}): {error}", flush=True)
                (fault_run.cache / "ballast").unlink(missing_ok=True)
    print(f"{rounds - failed_rounds} of {rounds} rounds passed, in {time.monotonic() - started:.0f} s.")
    print("Rounds with each fault:", ", ".join(f"{fault} {fault_counts[fault]}" for fault in FAULTS))
    finished, stopped, killed = (fault_run.exit_statuses[status] for status in (0, 3, -9))
    print(f"Under faults, {finished} commands finished, {stopped} stopped with status 3 and {killed} were killed.")
    return int(failed_rounds > 0)


if __name__ == "__main__":
    numbers = [word for word in sys.argv[1:] if word != "--tmpfs"]
    if len(numbers) > 2 or not all(map(str.isdecimal, numbers)):
        sys.exit(__doc__)
    sys.exit(main(*map(int, numbers), real_disk="--tmpfs" in sys.argv))
