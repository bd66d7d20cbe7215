"""Builds the seccomp filter, which blocks the system calls that could lead out of a sandbox."""

import errno
import platform
import socket
import struct

from bisectbot.errors import MachineError

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# Each table gives a system call's number on x86-64 and on Arm.
_Calls = dict[str, tuple[int, int | None]]
_KEYRING: _Calls = {"add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219)}
_PRIVILEGED: _Calls = {"open_by_handle_at": (304, 265), "bpf": (321, 280), "setns": (308, 268)}
# A filter cannot inspect the arguments of these two, and callers fall back to the older calls.
_UNFILTERABLE: _Calls = {"io_uring_setup": (425, 425), "clone3": (435, 435)}
_NAMESPACES: _Calls = {"clone": (56, 220), "unshare": (272, 97)}
_SOCKET: _Calls = {"socket": (41, 198)}
_CHMOD: _Calls = {"chmod": (90, None), "fchmod": (91, 52)}
_CHMODAT: _Calls = {"fchmodat": (268, 53), "fchmodat2": (452, 452)}
_CHOWN: _Calls = {"chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54)}
_SETXATTR: _Calls = {"setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463)}
_LOAD, _EQUAL, _AT_LEAST, _ANY_BIT, _AND, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x54, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32, _NEW_USER_NAMESPACE = 0x40000000, 0x10000000


def syscall_filter(no_sockets: bool = False, ignore_chmod: bool = False) -> bytes:
    """Return a seccomp filter for what neither mounts nor Landlock restrict. A blocked call fails without killing.

    `ignore_chmod` makes chmod and chown succeed without doing anything, because Landlock lets a user change the mode of
    any file that it owns. Mode 755 is still applied, since a linker needs it.
    """
    if platform.machine() not in _ARCHITECTURES:
        raise MachineError(f"there is no system call filter for {platform.machine()}")
    column, architecture = _ARCHITECTURES[platform.machine()]

    def when(calls: _Calls, *body: bytes) -> list[bytes]:
        """Return instructions that run `body`, which must end in a return, for each of `calls`."""
        instructions = []
        for numbers in calls.values():
            if (number := numbers[column]) is not None:
                instructions += [_bpf(_EQUAL, number, 0, len(body)), *body]
        return instructions

    allow, load_argument = _bpf(_RETURN, _ALLOW), _bpf(_LOAD, _FIRST_ARGUMENT)
    program = [_bpf(_LOAD, _ARCHITECTURE), _bpf(_EQUAL, architecture, 1, 0), _fail(errno.ENOSYS)]
    program += [_bpf(_LOAD, _NUMBER), _bpf(_AT_LEAST, _X32, 0, 1), _fail(errno.ENOSYS)]
    program += when(_KEYRING | _PRIVILEGED | _UNFILTERABLE, _fail(errno.ENOSYS))
    program += when(_NAMESPACES, load_argument, _bpf(_ANY_BIT, _NEW_USER_NAMESPACE, 0, 1), _fail(errno.EPERM), allow)
    if no_sockets:
        local = (_bpf(_EQUAL, socket.AF_UNIX, 2, 0), _bpf(_EQUAL, socket.AF_NETLINK, 1, 0))
        program += when(_SOCKET, load_argument, *local, _fail(errno.ENETUNREACH), allow)
    else:  # A virtual machine's sockets to its host belong to no network namespace.
        program += when(_SOCKET, load_argument, _bpf(_EQUAL, socket.AF_VSOCK, 0, 1), _fail(errno.EAFNOSUPPORT), allow)
    if ignore_chmod:
        for mode_position, calls in enumerate((_CHMOD, _CHMODAT), 1):
            mode = (_bpf(_LOAD, _FIRST_ARGUMENT + 8 * mode_position), _bpf(_AND, 0o7777))
            program += when(calls, *mode, _bpf(_EQUAL, 0o755, 1, 0), _fail(0), allow)
        program += [*when(_CHOWN, _fail(0)), *when(_SETXATTR, _fail(errno.ENOTSUP))]
    return b"".join([*program, allow])


def _bpf(code: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    """Encode one BPF instruction. `if_true` and `if_false` are the numbers of instructions that a jump skips."""
    return struct.pack("HBBI", code, if_true, if_false, operand)


def _fail(error_number: int) -> bytes:
    return _bpf(_RETURN, _FAIL | error_number)
