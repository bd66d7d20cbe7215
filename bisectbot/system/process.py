"""Runs a process tree under limits on time, memory and disk, through the program in `supervisor.py`."""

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
"""The interpreter for bisectbot's helper programs, which need only the standard library."""
SUPERVISOR = Path(supervisor.__file__).resolve()
_STDOUT = 1
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 10
_DISK_RESERVE = 256 << 20


class Cancelled(Exception):
    """The caller no longer wanted the command, and it was stopped."""


@dataclass(frozen=True)
class Restrictions:
    """The restrictions that the supervisor applies to a command just before it starts."""

    user: int | None
    groups: tuple[int, ...]
    max_tasks: int
    """The limit on processes and threads."""
    seccomp: bytes
    ruleset: int | None = None
    """The file descriptor of a Landlock ruleset."""


@dataclass(frozen=True)
class SandboxCommand:
    """How to start a command in a sandbox."""

    name: str
    wrapper: Sequence[str]
    """The arguments that go before the supervisor's, such as `bwrap ... --`."""
    restrictions: Restrictions


@dataclass(frozen=True)
class Setup:
    """A command that must succeed before the main one starts."""

    command: Sequence[str]
    output: int
    """The file descriptor that gets its output."""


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
    sandbox: SandboxCommand | None = None,
    setup: Setup | None = None,
) -> ProcessExit:
    """Run `command`, passing its stdout and stderr to `sink`. No descendant outlives the call."""
    steps = [(list(setup.command), setup.output)] if setup else []
    steps.append((list(command), _STDOUT))
    first_output = bytearray()

    def on_output(chunk: bytes) -> None:
        first_output.extend(chunk[: 500 - len(first_output)])
        sink(chunk)

    status_reader, status_writer = os.pipe()
    with os.fdopen(status_reader, "rb", buffering=0) as statuses:
        try:
            process = _start_supervisor(steps, cwd, env, status_writer, sandbox)
        finally:
            os.close(status_writer)
        started = time.monotonic()
        monitor = _Monitor(process, started + timeout, memory, stop, cwd if sandbox else None)
        try:
            stopped = monitor.wait(on_output)
            seconds = time.monotonic() - started
        finally:
            monitor.kill_tree()
        os.set_blocking(status_reader, False)
        finished_steps = (statuses.read() or b"").splitlines()

    if finished_steps:
        pid, status = map(int, finished_steps[-1].split())
        in_setup = len(finished_steps) < len(steps)
        if status != 0 or not in_setup:
            return ProcessExit(status, None, seconds, pid, in_setup)
    if stopped is None:
        problem = f"The {sandbox.name} sandbox did not start" if sandbox else f"Could not start {command[0]}"
        raise MachineError(f"{problem}, or something killed it: {quote(first_output.decode(errors='replace'))}.")
    return ProcessExit(None, stopped, seconds, None, in_setup=setup is not None and not finished_steps)


def _start_supervisor(
    steps: list[tuple[list[str], int]],
    cwd: Path,
    env: Mapping[str, str],
    status_fd: int,
    sandbox: SandboxCommand | None,
) -> subprocess.Popen[bytes]:
    """Each step is a command and the file descriptor for its output."""
    private_fds = [status_fd, *(output for _, output in steps if output != _STDOUT)]
    if sandbox and sandbox.restrictions.ruleset:
        private_fds.append(sandbox.restrictions.ruleset)
    config = {
        "steps": steps,
        "cwd": str(cwd),
        "env": dict(env),
        "private_fds": private_fds,
        "restrictions": asdict(sandbox.restrictions) if sandbox else None,
    }
    wrapper = sandbox.wrapper if sandbox else ()
    with os.fdopen(os.memfd_create("config"), "w+b") as config_file:
        config_file.write(marshal.dumps(config))
        config_file.seek(0)
        return subprocess.Popen(
            [*wrapper, PYTHON, "-I", "-S", SUPERVISOR, str(config_file.fileno()), str(status_fd)],
            cwd="/",
            env=bare_environment(),  # The repro could read the supervisor's environment under /proc.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[config_file.fileno(), *private_fds],
            start_new_session=True,
        )


def bare_environment() -> dict[str, str]:
    """Return only the variables that `PYTHON` needs to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


class _Monitor:
    """Reads a supervisor's output, and checks its process tree against the limits."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        deadline: float,
        memory_limit: float,
        stop: threading.Event | None,
        cwd: Path | None,
    ) -> None:
        """With `cwd`, the free space on that folder's disk is checked too."""
        self._process = process
        self._deadline = deadline
        self._memory_limit = memory_limit
        self._stop = stop
        self._run_folder = cwd.parent if cwd else None  # The repro may delete its working directory.
        self._min_free_disk = min(_DISK_RESERVE, shutil.disk_usage(cwd).free // 2) if cwd else 0
        self._descendants: list[psutil.Process] = []

    def wait(self, sink: Callable[[bytes], None]) -> Limit | None:
        """Pass output to `sink` until the supervisor exits, or return the limit that was exceeded first."""
        assert self._process.stdout
        output = self._process.stdout.fileno()
        readable = select.poll()  # select() fails on a descriptor above 1023, and each locked wheel takes one.
        readable.register(output, select.POLLIN)
        next_check = time.monotonic() + _POLL_SECONDS
        while True:
            # Poll before reading. In the other order, output written just before the exit would be lost.
            exited = self._process.poll() is not None
            if readable.poll(0 if exited else 50):
                if not (chunk := os.read(output, 1 << 20)):
                    return None
                sink(chunk)
            elif exited:
                return None
            if self._stop and self._stop.is_set():
                raise Cancelled
            if (now := time.monotonic()) >= self._deadline:
                return "time"
            if now >= next_check and self._memory_limit < math.inf:
                if self._resident_bytes() > self._memory_limit:
                    return "memory"
                self._check_disk()
                next_check = time.monotonic() + _POLL_SECONDS

    def kill_tree(self) -> None:
        """Close the supervisor's stdin, which tells it to kill its descendants, and wait for it."""
        for pipe in (self._process.stdin, self._process.stdout):
            if pipe:
                pipe.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        if self._process.poll() != 0:  # The supervisor was killed or is frozen, so it could not clean up.
            for process in self._find_descendants():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self._process.kill()
        self._process.wait()

    def _check_disk(self) -> None:
        if self._run_folder and shutil.disk_usage(self._run_folder).free < self._min_free_disk:
            raise MachineError(f"The disk under {self._run_folder.parent} filled up during a run, which was stopped.")

    def _find_descendants(self) -> list[psutil.Process]:
        """Once the supervisor is dead, return the descendants that were last seen."""
        with contextlib.suppress(psutil.Error):
            if self._process.returncode is None:
                self._descendants = psutil.Process(self._process.pid).children(recursive=True) or self._descendants
        return self._descendants

    def _resident_bytes(self) -> int:
        """Measure the tree's memory. Mapped libraries are left out, and shared memory is counted once."""
        private_kb, shared_kb = 0, 0
        for child in self._find_descendants():
            with contextlib.suppress(OSError, KeyError):
                sizes = dict(re.findall(rb"(\w+):\s+(\d+) kB", Path(f"/proc/{child.pid}/status").read_bytes()))
                private_kb += int(sizes.get(b"RssAnon") or sizes[b"VmRSS"])
                shared_kb = max(shared_kb, int(sizes.get(b"RssShmem", 0)))
        return 1024 * (private_kb + shared_kb)


def free_memory() -> int:
    """Return the available memory in bytes, or the container's limit if that is lower."""
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
