"""Runs a process tree under limits on time, memory and disk, through the program in `supervisor.py`."""

import contextlib
import marshal
import math
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from bisectbot.errors import MachineError
from bisectbot.text import quote

Limit = Literal["time", "memory"]
PYTHON = Path(sys.executable).resolve()
SUPERVISOR = Path(__file__).with_name("supervisor.py").resolve()
_Sink = Callable[[bytes], object]
_STDOUT = 1
_SECONDS_BETWEEN_CHECKS = 0.2
_PAUSES_AFTER_DUMPS = (0.023, 0.037, 0.059, 0.041, 0.031)  # Uneven, so as not to keep step with a loop.
_DISK_RESERVE = 256 << 20


class Cancelled(Exception):
    """The caller no longer wanted the command, and it was stopped."""


@dataclass(frozen=True)
class Confinement:
    """The command that wraps the supervisor, such as `bwrap ... --`, and the restrictions that it then applies."""

    name: str
    wrapper: Sequence[str]
    user: int | None
    groups: tuple[int, ...]
    max_tasks: int
    seccomp: bytes
    landlock_fd: int | None = None


class Usage(NamedTuple):
    """What a process tree took of the machine, as far as the periodic checks saw."""

    cores: float
    memory: float


@dataclass(frozen=True)
class ProcessExit:
    status: int | None
    """The exit status, or minus the signal's number; None when a limit stopped it."""
    stopped: Limit | None
    seconds: float
    pid: int | None
    in_setup: bool
    usage: Usage


def run_tree(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    sink: _Sink,
    timeout: float = math.inf,
    memory: float = math.inf,
    stop: threading.Event | None = None,
    sandbox: Confinement | None = None,
    setup: tuple[Sequence[str], int] | None = None,
) -> ProcessExit:
    """Run `command`, passing its stdout and stderr to `sink`. No descendant outlives the call.

    `setup` is a command that must succeed first, and the file descriptor for its output.
    """
    steps = [setup, (command, _STDOUT)] if setup else [(command, _STDOUT)]
    with os.fdopen(os.memfd_create("config"), "r+b") as config_file:
        fds = [config_file.fileno(), *(output for _, output in steps[:-1])]
        if sandbox and sandbox.landlock_fd:
            fds.append(sandbox.landlock_fd)
        config = {"steps": steps, "cwd": str(cwd), "env": dict(env), "fds": fds, "sandbox": sandbox and asdict(sandbox)}
        config_size = config_file.write(marshal.dumps(config))
        config_file.seek(0)
        with contextlib.closing(_Supervisor(sandbox.wrapper if sandbox else (), fds)) as supervisor:
            started = time.monotonic()
            # The disk is measured at the parent folder, because the repro may delete its working directory.
            stopped = supervisor.wait(sink, started + timeout, memory, stop, cwd.parent if sandbox else None)
            seconds = time.monotonic() - started
            if stopped == "time":
                supervisor.request_stack_dumps()
        usage = Usage(supervisor.cpu_seconds / seconds if supervisor.cpu_seconds else 1, supervisor.peak_memory)
        config_file.seek(config_size)
        finished_steps = config_file.read().splitlines()

    if finished_steps:
        pid, status = map(int, finished_steps[-1].split())
        in_setup = len(finished_steps) < len(steps)
        if status != 0 or not in_setup:
            return ProcessExit(status, None, seconds, pid, in_setup, usage)
    if stopped:
        return ProcessExit(None, stopped, seconds, None, bool(setup) and not finished_steps, usage)
    problem = f"The {sandbox.name} sandbox did not start" if sandbox else f"Could not start {command[0]}"
    raise MachineError(f"{problem}, or something killed it: {quote(supervisor.first_output.decode(errors='replace'))}.")


class _Supervisor:
    def __init__(self, wrapper: Sequence[str], fds: Sequence[int]) -> None:
        self._process = subprocess.Popen(
            [*wrapper, PYTHON, "-I", "-S", SUPERVISOR, str(fds[0])],
            cwd="/",
            env=bare_environment(),  # The repro could read the supervisor's environment under /proc.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=fds,
            start_new_session=True,
        )
        self.first_output = b""
        self.cpu_seconds, self.peak_memory = 0.0, 0
        self._descendants: list[psutil.Process] = []

    def wait(
        self, sink: _Sink, deadline: float, memory: float, stop: threading.Event | None, disk: Path | None
    ) -> Limit | None:
        """Pass output to `sink` until the supervisor exits, or return the limit that was exceeded first."""
        assert self._process.stdout
        readable = select.poll()  # select() fails on a descriptor above 1023, and each locked wheel takes one.
        readable.register(self._process.stdout, select.POLLIN)
        disk_reserve = min(_DISK_RESERVE, shutil.disk_usage(disk).free // 2) if disk else 0
        next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
        while True:
            # Poll before reading. In the other order, output written just before the exit would be lost.
            exited = self._process.poll() is not None
            if readable.poll(0 if exited else 50):
                if not (chunk := os.read(self._process.stdout.fileno(), 1 << 20)):
                    return None
                self.first_output += chunk[: 500 - len(self.first_output)]
                sink(chunk)
            elif exited:
                return None
            if stop and stop.is_set():
                raise Cancelled
            if time.monotonic() >= deadline:
                return "time"
            if time.monotonic() >= next_check and memory < math.inf:
                self._measure()
                if self.peak_memory > memory:
                    return "memory"
                if disk and shutil.disk_usage(disk).free < disk_reserve:
                    raise MachineError(f"The disk under {disk.parent} filled up during a run, which was stopped.")
                next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    def _measure(self) -> None:
        """Mapped libraries are left out of the tree's memory, and shared memory is counted once."""
        private_kb, shared_kb, cpu_seconds = 0, 0, 0.0
        for child in self._find_descendants():
            with contextlib.suppress(OSError, KeyError, psutil.Error):
                sizes = dict(re.findall(rb"(\w+):\s+(\d+) kB", Path(f"/proc/{child.pid}/status").read_bytes()))
                private_kb += int(sizes.get(b"RssAnon") or sizes[b"VmRSS"])
                shared_kb = max(shared_kb, int(sizes.get(b"RssShmem", 0)))
                cpu_seconds += sum(child.cpu_times()[:4])  # Its own, and that of the children which it has waited for.
        self.peak_memory = max(self.peak_memory, 1024 * (private_kb + shared_kb))
        self.cpu_seconds = max(self.cpu_seconds, cpu_seconds)

    def request_stack_dumps(self) -> None:
        """Send SIGURG to the outermost process that handles it. It gets several, to show whether it is moving."""
        for process in self._find_descendants():
            with contextlib.suppress(OSError, psutil.Error):
                caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text(errors="replace"))
                if caught and int(caught[1], 16) >> (signal.SIGURG - 1) & 1:
                    for pause in _PAUSES_AFTER_DUMPS:
                        process.send_signal(signal.SIGURG)
                        time.sleep(pause)
                    return

    def close(self) -> None:
        """Close the supervisor's stdin, which tells it to kill its descendants, and wait for it."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        self._process.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        if self._process.returncode != 0:  # The supervisor was killed or is frozen, so it could not clean up.
            for process in self._find_descendants():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self._process.kill()
            self._process.wait()

    def _find_descendants(self) -> list[psutil.Process]:
        """Once the supervisor is dead, return the descendants that were last seen."""
        with contextlib.suppress(psutil.Error):
            if self._process.returncode is None:
                self._descendants = psutil.Process(self._process.pid).children(recursive=True) or self._descendants
        return self._descendants


def bare_environment() -> dict[str, str]:
    """Return only the variables that `PYTHON` needs to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


def usable_cores() -> float:
    """Return the number of cores, or the container's quota if that is lower."""
    cores: float = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, quota / period)
    return cores


def free_memory() -> int:
    """Return the available memory in bytes, or the container's limit if that is lower."""
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
