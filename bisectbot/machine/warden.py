"""A program that runs a command and leaves none of its descendants alive.

Usage: warden.py STATUS_FD COMMAND...  Closing its standard input stops the command. That also happens
when the bot is killed, so that nothing is left holding the GPU.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (pathlib is slow to import)
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(entry))
    return found


def _kill_descendants() -> None:
    # Orphans are handed to this process, so each round reaches one generation deeper.
    while children := _children():
        for child in children:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
        for child in children:
            with contextlib.suppress(OSError):
                os.waitpid(child, 0)


def _supervise(status_fd: int, command: list[str]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(status_fd, False)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    child = os.posix_spawn(
        command[0],
        command,
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=[signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT],
    )
    try:
        while 0 not in select.select([0, woken], [], [])[0]:
            os.read(woken, 4096)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    os.write(status_fd, f"{child} {os.waitstatus_to_exitcode(ended[1])}".encode())
                    return
    finally:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        _kill_descendants()


if __name__ == "__main__":
    _supervise(int(sys.argv[1]), sys.argv[2:])
