"""A seccomp filter for what neither mounts nor Landlock govern. A refused call fails; it does not kill."""

import errno
import functools
import platform
import socket
import struct

from bisectbot.errors import MachineError

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# Each call's number on x86-64 and on Arm.
_Calls = dict[str, tuple[int, int | None]]
_ALWAYS: _Calls = {
    "open_by_handle_at": (304, 265),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "setns": (308, 268),
    # Their arguments are out of a filter's sight, and callers fall back to the older calls.
    "io_uring_setup": (425, 425),
    "clone3": (435, 435),
}
_NAMESPACES: _Calls = {"clone": (56, 220), "unshare": (272, 97)}
_SOCKET: _Calls = {"socket": (41, 198)}
_MODE_SECOND: _Calls = {"chmod": (90, None), "fchmod": (91, 52)}
_MODE_THIRD: _Calls = {"fchmodat": (268, 53), "fchmodat2": (452, 452)}
_OWNERS: _Calls = {
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
}
_ATTRIBUTES: _Calls = {
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
}
_LOAD, _EQUAL, _AT_LEAST, _ANY_BIT, _AND, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x54, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32, _NEW_USER_NAMESPACE = 0x40000000, 0x10000000


@functools.cache
def call_filter(no_sockets: bool = False, no_modes: bool = False) -> bytes:
    """`no_modes` makes chmod and chown do nothing: Landlock lets an owner change them on any file.

    Mode 755 is let through, since a linker needs it.
    """
    if platform.machine() not in _ARCHITECTURES:
        raise MachineError(f"there is no system call filter for {platform.machine()}")
    column, architecture = _ARCHITECTURES[platform.machine()]

    def on(calls: _Calls, *then: bytes) -> list[bytes]:
        numbers = [number for row in calls.values() if (number := row[column]) is not None]
        return [step for number in numbers for step in (_step(_EQUAL, number, 0, len(then)), *then)]

    allow, argument = _step(_RETURN, _ALLOW), _step(_LOAD, _FIRST_ARGUMENT)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_EQUAL, architecture, 1, 0), _fail(errno.ENOSYS)]
    steps += [_step(_LOAD, _NUMBER), _step(_AT_LEAST, _X32, 0, 1), _fail(errno.ENOSYS)]
    steps += on(_ALWAYS, _fail(errno.ENOSYS))
    steps += on(_NAMESPACES, argument, _step(_ANY_BIT, _NEW_USER_NAMESPACE, 0, 1), _fail(errno.EPERM), allow)
    if no_sockets:
        local = (_step(_EQUAL, socket.AF_UNIX, 2, 0), _step(_EQUAL, socket.AF_NETLINK, 1, 0))
        steps += on(_SOCKET, argument, *local, _fail(errno.ENETUNREACH), allow)
    else:  # A virtual machine's sockets to its host belong to no network namespace.
        steps += on(_SOCKET, argument, _step(_EQUAL, socket.AF_VSOCK, 0, 1), _fail(errno.EAFNOSUPPORT), allow)
    if no_modes:
        for place, calls in enumerate((_MODE_SECOND, _MODE_THIRD), 1):
            mode = (_step(_LOAD, _FIRST_ARGUMENT + 8 * place), _step(_AND, 0o7777))
            steps += on(calls, *mode, _step(_EQUAL, 0o755, 1, 0), _fail(0), allow)
        steps += [*on(_OWNERS, _fail(0)), *on(_ATTRIBUTES, _fail(errno.ENOTSUP))]
    return b"".join([*steps, allow])


def _step(code: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, operand)


def _fail(number: int) -> bytes:
    return _step(_RETURN, _FAIL | number)
