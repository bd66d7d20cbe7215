"""Running a process tree under limits on time and memory."""

import contextlib
import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from bisectbot.errors import MachineError
from bisectbot.machine import warden

Limit = Literal["time", "memory"]
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Ending:
    status: int | None
    """The exit status, or minus the signal's number; None when a limit stopped it."""
    stopped: Limit | None
    seconds: float
    pid: int | None


def run_tree(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    sink: Callable[[bytes], None],
    timeout: float = math.inf,
    memory: float = math.inf,
) -> Ending:
    """Run `command`, passing its merged output to `sink`. No descendant outlives the call."""
    reader, writer = os.pipe()
    with os.fdopen(reader) as report:
        try:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", warden.__file__, str(writer), *command],
                cwd=cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[writer],
                start_new_session=True,
            )
        finally:
            os.close(writer)
        started = time.monotonic()
        try:
            stopped = _watch(process, sink, started + timeout, memory)
            seconds = time.monotonic() - started
        finally:
            for pipe in (process.stdin, process.stdout):
                if pipe:
                    pipe.close()
            process.wait()
        if ended := report.read().split():
            return Ending(int(ended[1]), None, seconds, int(ended[0]))
    if stopped is None:
        raise MachineError(f"Could not start {command[0]}, or something outside bisectbot killed it.")
    return Ending(None, stopped, seconds, None)


def _watch(
    process: subprocess.Popen[bytes], sink: Callable[[bytes], None], deadline: float, memory: float
) -> Limit | None:
    assert process.stdout
    output = process.stdout.fileno()
    next_look = time.monotonic() + _POLL_SECONDS
    while True:
        if select.select([output], [], [], _POLL_SECONDS / 4)[0]:
            if not (chunk := os.read(output, 1 << 20)):
                return None
            sink(chunk)
        elif process.poll() is not None:
            return None
        if (now := time.monotonic()) >= deadline:
            return "time"
        if now >= next_look and memory < math.inf:
            if _tree_memory(process.pid) > memory:
                return "memory"
            next_look = now + _POLL_SECONDS


def _tree_memory(pid: int) -> int:
    """Resident bytes, without the libraries that forked workers share."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                usage = child.memory_info()
                total += usage.rss - usage.shared
    return total


def free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # a container's limit, where there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
