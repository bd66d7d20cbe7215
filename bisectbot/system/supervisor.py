"""A program that runs commands in turn, and leaves none of their descendants alive.

Usage: warden.py ORDERS_FD STATUS_FD. Closing its standard input stops the commands. That also happens when
the bot is killed, so that nothing is left holding the GPU. A command's environment is among the orders, so it
takes effect only after the command is confined.
"""

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import marshal
import os
import resource
import select
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # This starts before every run, and typing is slow to import.
    from typing import Any

_SET_DUMPABLE, _SET_SECCOMP, _SET_SECUREBITS, _SET_SUBREAPER, _SET_NO_NEW_PRIVS, _CAP_AMBIENT = 4, 22, 28, 36, 38, 47
_NO_SETUID_FIXUP, _DAC_READ_SEARCH, _CAPABILITY_VERSION = 4, 2, 0x20080522
_LANDLOCK_RESTRICT_SELF = 446
_libc = ctypes.CDLL(None, use_errno=True)


def _prctl(*arguments: int) -> int:
    return int(_libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5])))


def _must(answer: int, what: str) -> None:
    if answer:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


def _keep_capabilities(mask: int) -> int:
    sets = (ctypes.c_uint32 * 6)(mask, mask, mask)
    return int(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), sets))


def _become(user: int, groups: "list[int]") -> None:
    """Leave root. The right to read stays if it can: the sandbox says what is in reach, and much is under /root."""
    _prctl(_SET_SECUREBITS, _NO_SETUID_FIXUP)
    os.setgroups(groups)
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
    if _keep_capabilities(1 << _DAC_READ_SEARCH) or _prctl(_CAP_AMBIENT, 2, _DAC_READ_SEARCH):
        _must(_keep_capabilities(0), "capset")


def _confine(bonds: "dict[str, Any]") -> None:
    try:
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
    except OSError:
        pass
    if bonds["user"] is None:
        _must(_keep_capabilities(0), "capset")
    else:
        _become(bonds["user"], bonds["groups"])
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    tasks = bonds["tasks"] if ceiling < 0 else min(bonds["tasks"], ceiling)
    resource.setrlimit(resource.RLIMIT_NPROC, (tasks, tasks))
    _must(_prctl(_SET_NO_NEW_PRIVS, 1), "no_new_privs")
    if bonds["ruleset"] is not None:
        _must(_libc.syscall(*map(ctypes.c_long, (_LANDLOCK_RESTRICT_SELF, bonds["ruleset"], 0))), "Landlock")
    code = ctypes.create_string_buffer(bonds["seccomp"])
    program = (ctypes.c_ulong * 2)(len(bonds["seccomp"]) // 8, ctypes.addressof(code))
    _must(_prctl(_SET_SECCOMP, 2, ctypes.addressof(program)), "seccomp")


def _start(command: "list[str]", output: int, orders: "dict[str, Any]") -> int:
    failed, tell = os.pipe()
    if child := os.fork():
        os.close(tell)
        if reason := os.read(failed, 1000):
            raise SystemExit(reason.decode(errors="replace"))
        return child
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        if orders["bonds"]:
            if output == 1:
                os.fchmod(1, 0o666)  # Or another user could not open /dev/stdout.
            os.umask(0o022)
            _confine(orders["bonds"])
        os.chdir(orders["cwd"])
        os.execve(command[0], command, orders["env"])
    except Exception as error:
        os.write(tell, str(error).encode(errors="replace"))
    finally:
        os._exit(1)


def _wait(child: int, woken: int) -> "int | None":
    while 0 not in select.select([0, woken], [], [])[0]:
        os.read(woken, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    return None


def _children() -> "list[int]":
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(entry))
        except (OSError, IndexError):
            pass
    return found


def _kill_descendants(groups: "list[int]") -> None:
    # Orphans are handed to this process, so each round reaches one generation deeper.
    doomed = [-group for group in groups]
    while True:
        for target in doomed:
            try:
                os.kill(target, signal.SIGKILL)
            except OSError:
                pass
        try:
            for child in (one for one in doomed if one > 0):
                os.waitpid(child, 0)
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        doomed = _children()


def _stay_humble() -> None:
    """The scheduler shares the cores among sessions first, so in a new one, niceness alone does nothing."""
    try:
        if os.nice(0) > 0:
            with open("/proc/self/autogroup", "w") as group:
                group.write(str(os.nice(0)))
    except OSError:
        pass


def _supervise(orders: "dict[str, Any]", status_fd: int) -> None:
    _prctl(_SET_SUBREAPER, 1)
    _stay_humble()
    if orders["bonds"] and orders["bonds"]["ruleset"] is None:
        _prctl(_SET_DUMPABLE, 0)  # It shares the sandbox with the repro, which must not reach its descriptors.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for descriptor in orders["private"]:
        os.set_inheritable(descriptor, False)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    started: list[int] = []
    try:
        for command, output in orders["steps"]:
            started.append(_start(command, output, orders))
            if (status := _wait(started[-1], woken)) is not None:
                os.write(status_fd, f"{started[-1]} {status}\n".encode())
            if status != 0:
                return
    finally:
        if os.getpid() != 1:  # In a namespace of its own, the kernel does it.
            _kill_descendants(started)


if __name__ == "__main__":
    with open(int(sys.argv[1]), "rb") as file:
        given = marshal.load(file)
    _supervise(given, int(sys.argv[2]))
