"""Running a process tree under limits on time, memory and disk."""

import contextlib
import marshal
import math
import os
import re
import select
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import psutil

from bisectbot.errors import MachineError
from bisectbot.system import supervisor
from bisectbot.text import quote

Limit = Literal["time", "memory"]
PYTHON = Path(sys.executable).resolve()
"""Runs the bot's own small programs, which need the standard library alone."""
SUPERVISOR = Path(supervisor.__file__).resolve()
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 10
_DISK_RESERVE = 256 << 20


class Cancelled(Exception):
    """The caller no longer wanted the command, and it was stopped."""


@dataclass(frozen=True)
class Restrictions:
    """What the warden does to a command before it starts."""

    user: int | None
    groups: tuple[int, ...]
    tasks: int
    seccomp: bytes
    ruleset: int | None = None
    """A Landlock ruleset's descriptor."""


@dataclass(frozen=True)
class SandboxCommand:
    name: str
    wrapper: Sequence[str]
    bonds: Restrictions


@dataclass(frozen=True)
class Setup:
    command: Sequence[str]
    output: int
    """A descriptor."""


@dataclass(frozen=True)
class ProcessExit:
    status: int | None
    """The exit status, or minus the signal's number; None when a limit stopped it."""
    stopped: Limit | None
    seconds: float
    pid: int | None
    in_setup: bool = False


def run_tree(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    sink: Callable[[bytes], None],
    timeout: float = math.inf,
    memory: float = math.inf,
    stop: threading.Event | None = None,
    cage: SandboxCommand | None = None,
    setup: Setup | None = None,
) -> ProcessExit:
    """Run `command`, passing its merged output to `sink`. No descendant outlives the call."""
    steps = [*([(list(setup.command), setup.output)] if setup else []), (list(command), 1)]
    first_output = bytearray()

    def hear(chunk: bytes) -> None:
        first_output.extend(chunk[: 500 - len(first_output)])
        sink(chunk)

    reader, writer = os.pipe()
    with os.fdopen(reader, "rb", buffering=0) as report:
        private = [writer, *filter(None, [setup.output if setup else None, cage.bonds.ruleset if cage else None])]
        orders = {"steps": steps, "cwd": str(cwd), "env": dict(env), "private": private}
        try:
            process = _start_warden({**orders, "bonds": cage and asdict(cage.bonds)}, private, cage)
        finally:
            os.close(writer)
        started = time.monotonic()
        watch = _Watch(process, started + timeout, memory, stop, cwd if cage else None)
        try:
            stopped = watch.until_over(hear)
            seconds = time.monotonic() - started
        finally:
            watch.finish()
        os.set_blocking(reader, False)
        ended = [tuple(map(int, line.split())) for line in (report.read() or b"").splitlines()]
    if ended and (ended[-1][1] or len(ended) == len(steps)):
        return ProcessExit(ended[-1][1], None, seconds, ended[-1][0], len(ended) < len(steps))
    if stopped is None:
        what = f"The {cage.name} sandbox did not start" if cage else f"Could not start {command[0]}"
        raise MachineError(f"{what}, or something killed it: {quote(first_output.decode(errors='replace'))}.")
    return ProcessExit(None, stopped, seconds, None, len(ended) < len(steps) - 1)


def _start_warden(
    orders: dict[str, object], private: list[int], cage: SandboxCommand | None
) -> subprocess.Popen[bytes]:
    with os.fdopen(os.memfd_create("orders"), "w+b") as file:
        file.write(marshal.dumps(orders))
        file.seek(0)
        return subprocess.Popen(
            [*(cage.wrapper if cage else ()), PYTHON, "-I", "-S", SUPERVISOR, str(file.fileno()), str(private[0])],
            cwd="/",
            env=bare_environment(),  # Under /proc, it would be readable from inside.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[file.fileno(), *private],
            start_new_session=True,
        )


def bare_environment() -> dict[str, str]:
    """Enough to start `PYTHON`."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


class _Watch:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        deadline: float,
        memory: float,
        stop: threading.Event | None,
        disk: Path | None,
    ) -> None:
        self._process, self._deadline, self._memory, self._stop = process, deadline, memory, stop
        self._disk = disk and disk.parent
        self._floor = min(_DISK_RESERVE, shutil.disk_usage(disk).free // 2) if disk else 0
        self._seen: list[psutil.Process] = []

    def until_over(self, sink: Callable[[bytes], None]) -> Limit | None:
        assert self._process.stdout
        output = self._process.stdout.fileno()
        next_look = time.monotonic() + _POLL_SECONDS
        while True:
            # Asked first, or what it wrote just before it ended would be lost.
            ended = self._process.poll() is not None
            if select.select([output], [], [], 0 if ended else _POLL_SECONDS / 4)[0]:
                if not (chunk := os.read(output, 1 << 20)):
                    return None
                sink(chunk)
            elif ended:
                return None
            if self._stop and self._stop.is_set():
                raise Cancelled
            if (now := time.monotonic()) >= self._deadline:
                return "time"
            if now >= next_look and self._memory < math.inf:
                if self._resident() > self._memory:
                    return "memory"
                if self._disk and shutil.disk_usage(self._disk).free < self._floor:
                    raise MachineError(f"The disk under {self._disk.parent} filled up during a run, which was stopped.")
                next_look = time.monotonic() + _POLL_SECONDS

    def finish(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            if pipe:
                pipe.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        if self._process.poll() != 0:  # The warden was killed or frozen, so its work falls to us.
            self._resident()
            for process in self._seen:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self._process.kill()
        self._process.wait()

    def _resident(self) -> int:
        """Bytes, without libraries, and with the memory that workers share counted once."""
        with contextlib.suppress(psutil.Error):
            if self._process.returncode is None:
                self._seen = psutil.Process(self._process.pid).children(recursive=True) or self._seen
        own, shared = 0, 0
        for child in self._seen:
            with contextlib.suppress(OSError, KeyError):
                sizes = dict(re.findall(rb"(\w+):\s+(\d+) kB", Path(f"/proc/{child.pid}/status").read_bytes()))
                own += int(sizes.get(b"RssAnon") or sizes[b"VmRSS"])
                shared = max(shared, int(sizes.get(b"RssShmem", 0)))
        return 1024 * (own + shared)


def free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # a container's limit, where there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
