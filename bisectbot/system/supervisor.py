"""A program that runs commands one after another, and then kills all of their descendants.

Its argument is a file descriptor. `process.py` has written the marshalled config there, and this program appends a line
`PID STATUS` for each command that exits.

Closing the supervisor's stdin stops the commands. That also happens when bisectbot is killed, so nothing is left
holding the GPU. The commands' environment is part of the config, so it takes effect only after they are confined.
"""

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import marshal
import os
import resource
import select
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # This program starts before every run, and typing is slow to import.
    from typing import Any

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 36, 38
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 22, 2
_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP = 28, 4
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_CAPABILITY_VERSION, _CAP_DAC_READ_SEARCH = 0x20080522, 2
_LANDLOCK_RESTRICT_SELF = 446
_libc = ctypes.CDLL(None, use_errno=True)


def _prctl(*arguments: int) -> int:
    return int(_libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5])))


def _check(result: int, operation: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), operation)


def _keep_capabilities(mask: int) -> int:
    sets = (ctypes.c_uint32 * 6)(mask, mask, mask)
    return int(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), sets))


def _try_setting(name: str, value: int) -> None:
    try:
        with open(f"/proc/self/{name}", "w") as setting:
            setting.write(str(value))
    except OSError:
        pass


def _confine(sandbox: "dict[str, Any]") -> None:
    """Apply the fields of a `process.Confinement` to this process."""
    os.umask(0o022)
    _try_setting("oom_score_adj", 1000)
    may_read_all = False
    if (user := sandbox["user"]) is not None:
        _prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)
        os.setgroups(sandbox["groups"])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
        # Python and the cache are often under /root, and the sandbox already limits which files are reachable.
        if _keep_capabilities(1 << _CAP_DAC_READ_SEARCH) == 0:
            may_read_all = _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _CAP_DAC_READ_SEARCH) == 0
    if not may_read_all:
        _check(_keep_capabilities(0), "capset")
    hard_limit = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    tasks = sandbox["max_tasks"] if hard_limit < 0 else min(sandbox["max_tasks"], hard_limit)
    resource.setrlimit(resource.RLIMIT_NPROC, (tasks, tasks))
    _check(_prctl(_PR_SET_NO_NEW_PRIVS, 1), "no_new_privs")
    if sandbox["landlock_fd"] is not None:
        _check(_libc.syscall(*map(ctypes.c_long, (_LANDLOCK_RESTRICT_SELF, sandbox["landlock_fd"], 0))), "Landlock")
    code = ctypes.create_string_buffer(sandbox["seccomp"])
    program = (ctypes.c_ulong * 2)(len(sandbox["seccomp"]) // 8, ctypes.addressof(code))
    _check(_prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program)), "seccomp")


def _start(command: "list[str]", output: int, config: "dict[str, Any]") -> int:
    """Start `command` and return its pid. If it cannot be started, exit with the reason."""
    error_reader, error_writer = os.pipe()
    if child := os.fork():
        os.close(error_writer)
        if reason := os.read(error_reader, 1000):
            raise SystemExit(reason.decode(errors="replace"))
        return child
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        if config["sandbox"]:
            if output == 1:
                os.fchmod(1, 0o666)  # Otherwise another user could not open /dev/stdout.
            _confine(config["sandbox"])
        os.chdir(config["cwd"])
        os.execve(command[0], command, config["env"])
    except Exception as error:
        os.write(error_writer, str(error).encode(errors="replace"))
    finally:
        os._exit(1)


def _wait(child: int, wakeup_reader: int) -> "int | None":
    """Return the child's exit status, or None if stdin is closed first."""
    while 0 not in select.select([0, wakeup_reader], [], [])[0]:
        os.read(wakeup_reader, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    return None


def _children() -> "list[int]":
    children = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    children.append(int(entry))
        except (OSError, IndexError):
            pass
    return children


def _kill_descendants(groups: "list[int]") -> None:
    # As a subreaper, this process adopts orphans, so each round reaches one generation deeper.
    targets = [-group for group in groups]
    while True:
        for target in targets:
            try:
                os.kill(target, signal.SIGKILL)
            except OSError:
                pass
        try:
            for child in (pid for pid in targets if pid > 0):
                os.waitpid(child, 0)
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        targets = _children()


def _supervise(config_fd: int) -> None:
    with open(config_fd, "rb", closefd=False) as config_file:
        config = marshal.loads(config_file.read())
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if os.nice(0) > 0:  # Linux divides CPU time among sessions first, so a new session needs the niceness too.
        _try_setting("autogroup", os.nice(0))
    if config["sandbox"] and config["sandbox"]["landlock_fd"] is None:
        # Under bwrap the repro is in the same sandbox, and must not reach these descriptors through /proc.
        _prctl(_PR_SET_DUMPABLE, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for descriptor in config["fds"]:
        os.set_inheritable(descriptor, False)
    wakeup_reader, wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup_writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    started: list[int] = []
    try:
        for command, output in config["steps"]:
            started.append(_start(command, output, config))
            if (status := _wait(started[-1], wakeup_reader)) is not None:
                os.write(config_fd, f"{started[-1]} {status}\n".encode())
            if status != 0:
                return
    finally:
        if os.getpid() != 1:  # When process 1 of a PID namespace exits, the kernel kills the rest.
            _kill_descendants(started)


if __name__ == "__main__":
    _supervise(int(sys.argv[1]))
