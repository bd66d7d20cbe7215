"""Bisections through kills, cut downloads, server errors, a full disk and a second process on the same cache.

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
BUILDS, LIMIT = 8, 3_300_000
BOT = (sys.executable, "-m", "bisectbot")
REPRO = """# round {round}
import hashlib, pathlib, lib, base
for package in (lib, base):
    data = pathlib.Path(package.__file__).with_name("data").read_bytes()
    if hashlib.sha256(data).hexdigest() != package.DIGEST:
        raise SystemExit("corrupt")
assert lib.N < {culprit}
"""


class Wrong(Exception):
    pass


def _dist(name, number, size, requires=()):
    data = random.Random(f"{name}{number}").randbytes(size // 2).hex()
    code = f"N = {number}\nDIGEST = {hashlib.sha256(data.encode()).hexdigest()!r}\n"
    files = {f"{name}/__init__.py": code, f"{name}/data": data}
    return Dist(name, f"{number}.0", files, requires, f"2025-01-{number:02}T12:00:00Z")


@dataclass
class Yard:
    root: Path
    cache: Path
    index: Index
    real_disk: bool
    endings: Counter = field(default_factory=Counter)
    seconds: float = 3.0
    """How long a bisection takes, so that a fault can fall anywhere in one."""

    def play(self, number, faults, luck):
        culprits = [luck.randint(2, BUILDS) for _ in range(2 if "pair" in faults else 1)]
        if luck.random() < 0.6:  # Most faults need a download to meet.
            self._prune()
        sandbox = luck.choice(["auto", "none"])
        commands = [self._command(number, culprit, side, sandbox) for side, culprit in enumerate(culprits)]
        answers = [
            answer for fault, answer in (("cut", "cut"), ("5xx", luck.choice([500, 502, 503]))) if fault in faults
        ]
        share, chance = luck.choice([0.1, 0.25, 0.5]), random.Random(luck.random())
        self.index.fault = lambda _: chance.choice(answers) if answers and chance.random() < share else None
        prefix = []
        if "full" in faults and not self.real_disk:
            prefix = ["bash", "-c", f'trap "" XFSZ; ulimit -f {luck.choice([0, 1, 4, 100, 600])}; exec "$@"', "-"]
        bots = [self._start([*prefix, *command]) for command in commands]
        if "full" in faults and self.real_disk:
            self._pause(bots[0], luck.uniform(0, 0.7 * self.seconds))
            self._fill(luck.choice([0, 4096, 50_000, 500_000]))
        if "kill" in faults:
            self._pause(bots[0], luck.uniform(0.1, 0.9) * self.seconds)
            bots[0].kill()
        allowed = {0, *([-9] if "kill" in faults else []), *([3] if {"cut", "5xx", "full"} & set(faults) else [])}
        for bot, command, culprit in zip(bots, commands, culprits, strict=True):
            self.endings[self._judge(bot, command, culprit, allowed)] += 1

        self.index.fault = lambda _: None
        (self.cache / "ballast").unlink(missing_ok=True)
        for command, culprit in zip(commands, culprits, strict=True):
            self._judge(self._start(command), command, culprit, {0})
        self._audit()

    def time_one(self):
        started, command = time.monotonic(), self._command("first", 5, 0, "auto")
        self._judge(self._start(command), command, 5, {0})
        self.seconds = time.monotonic() - started

    def _command(self, number, culprit, side, sandbox):
        script = self.root / f"side{side}" / "repro.py"
        script.parent.mkdir(exist_ok=True)
        script.write_text(REPRO.format(round=(number, side), culprit=culprit))
        flags = ["--package", "lib", "--good", "1.0", "--steady", "--python", sys.executable, "--sandbox", sandbox]
        flags += ["--pypi-only", *self.index.flags, "--cache-dir", self.cache, "--cache-limit", LIMIT]
        return [*BOT, "run", script, *flags, "--json", self.root / f"result{side}.json"]

    def _start(self, command):
        env = {name: value for name, value in os.environ.items() if not name.startswith("BISECTBOT_")}
        # Under a limit on file size, Python would leave cut-off bytecode among the bot's own files.
        env |= {"TMPDIR": str(self.root / "tmp"), "UV_HTTP_RETRIES": "0", "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.Popen(
            list(map(str, command)), env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def _pause(self, bot, seconds):
        with contextlib.suppress(subprocess.TimeoutExpired):
            bot.wait(seconds)

    def _fill(self, spare):
        with (self.cache / "ballast").open("wb") as ballast, contextlib.suppress(OSError):
            os.posix_fallocate(ballast.fileno(), 0, max(shutil.disk_usage(self.cache).free - spare, 1))

    def _judge(self, bot, command, culprit, allowed):
        try:
            said = bot.communicate(timeout=300)[0]
        except subprocess.TimeoutExpired:
            bot.kill()
            raise Wrong(f"it hung:\n{bot.communicate()[0]}") from None
        if bot.returncode not in allowed or "\nTraceback" in f"\n{said}":
            raise Wrong(f"status {bot.returncode}:\n{said}")
        if bot.returncode == 0:
            result = json.loads(command[-1].read_text())
            truth = [("pass", "fail")[float(run["version"]) >= culprit] for run in result["runs"]]
            if result["suspects"] != [f"{culprit}.0"] or [run["outcome"] for run in result["runs"]] != truth:
                raise Wrong(f"the culprit is {culprit}.0, but it said:\n{said}")
        return bot.returncode

    def _prune(self):
        bot = self._start([*BOT, "cache", "prune", "--all", "--cache-dir", self.cache])
        said = bot.communicate()[0]
        if bot.returncode:
            raise Wrong(f"prune failed:\n{said}")

    def _audit(self):
        """Compare the cache with the index, byte for byte."""
        dists = {f"{dist.name}-{dist.version}": dist for dist in self.index.files.values()}
        for entry in (self.cache / "wheels").iterdir():
            if (dist := dists.get(entry.name.rpartition("-")[0])) is None:
                raise Wrong(f"{entry} was left behind")
            (site,) = entry.glob("tree/lib/*/site-packages")
            if any((site / name).read_text() != text for name, text in dist.files.items()):
                raise Wrong(f"{entry} is corrupt")
        for file in (self.cache / "bytecode").glob("*/*"):
            marshal.loads(file.read_bytes()[16:])
        if left := [*(self.cache / "venvs").glob("bisectbot*"), *(self.root / "tmp").glob("bisectbot*")]:
            raise Wrong(f"{left} were left behind")
        files = [file for kind in ("wheels", "bytecode", "resolutions") for file in (self.cache / kind).rglob("*")]
        if (size := sum(file.stat().st_size for file in files if file.is_file())) > LIMIT:
            raise Wrong(f"the cache holds {size} bytes")


@contextlib.contextmanager
def open_yard(root, real_disk=False):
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
        yard = Yard(root, cache, index, real_disk)
        yard.time_one()
        yield yard


def main(rounds=200, seed=0, real_disk=False):
    wrong, met, started = 0, Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as root, open_yard(Path(root), real_disk) as yard:
        for number in range(rounds):
            luck = random.Random(f"{seed} {number}")
            faults = sorted({FAULTS[number % len(FAULTS)], luck.choice(FAULTS)})
            met.update(faults)
            try:
                yard.play(number, faults, luck)
            except Wrong as error:
                wrong += 1
                print(f"Round {number} ({', '.join(faults)}): {error}", flush=True)
                (yard.cache / "ballast").unlink(missing_ok=True)
    print(f"{rounds - wrong} of {rounds} rounds ended right, in {time.monotonic() - started:.0f} s.")
    print("Rounds with each fault:", ", ".join(f"{fault} {met[fault]}" for fault in FAULTS))
    done, stopped, killed = (yard.endings[status] for status in (0, 3, -9))
    print(f"Under them, {done} commands finished, {stopped} stopped with status 3 and {killed} were killed.")
    return int(wrong > 0)


if __name__ == "__main__":
    numbers = [word for word in sys.argv[1:] if word != "--tmpfs"]
    if len(numbers) > 2 or not all(map(str.isdecimal, numbers)):
        sys.exit(__doc__)
    sys.exit(main(*map(int, numbers), real_disk="--tmpfs" in sys.argv))
