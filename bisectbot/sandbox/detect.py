"""Chooses a sandbox by trying each kind on this machine."""

import contextlib
import os
import pwd
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bisectbot.errors import MachineError
from bisectbot.sandbox.bwrap import bwrap_command
from bisectbot.sandbox.landlock import landlock_command
from bisectbot.sandbox.policy import Policy, gpu_devices, python_paths
from bisectbot.system.files import temporary_folder
from bisectbot.system.process import PYTHON, Confinement, bare_environment, run_tree
from bisectbot.text import quote

_UNPRIVILEGED_UIDS = range(61184, 65520)
_CACHE_UNREACHABLE = "an unprivileged user cannot reach the cache; choose a --cache-dir outside /root"
# nvidia-smi can work even where this fails.
_LAUNCH_KERNEL = """
import ctypes
def call(name, *arguments):
    if error := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise SystemExit(f"{name} gave CUDA error {error}")
ptx = b".version 6.0\\n.target sm_50\\n.address_size 64\\n.visible .entry nothing() { ret; }\\n"
context, module, kernel = (ctypes.c_void_p() for _ in range(3))
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuModuleLoadData", ctypes.byref(module), ptx)
call("cuModuleGetFunction", ctypes.byref(kernel), module, b"nothing")
call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
call("cuCtxSynchronize")
"""


@dataclass(frozen=True)
class Sandbox:
    name: str
    user: int | None = None  # The user id that a repro runs as, if bisectbot is root.
    why_none: str = ""  # Why `auto` found no sandbox that works.

    @property
    def confines(self) -> bool:
        return self.name != "none"

    def isolates_runs(self, network: bool) -> bool:
        """Whether concurrent runs are unable to share a port or a file, other than Landlock's /dev/shm."""
        return self.confines and not network

    def confine(self, policy: Policy) -> contextlib.AbstractContextManager[Confinement | None]:
        if self.user is not None:
            _chown_writable_folders(policy, self.user)
        if self.name == "landlock":
            return landlock_command(policy, self.user)
        return contextlib.nullcontext(bwrap_command(policy, self.user) if self.confines else None)


def _chown_writable_folders(policy: Policy, user: int) -> None:
    for top in policy.writable:
        if top.stat().st_uid != user:  # Never walk a folder that a repro has already been able to change.
            for folder, _, files in os.walk(top):
                for name in (".", *files):
                    os.lchown(Path(folder, name), user, user)
    policy.private_dir.chmod(0o711)


def choose_sandbox(requested: str, required: bool, cache: Path) -> Sandbox:
    """`requested` is `auto` or a sandbox's name. If none works, `auto` falls back to `none` unless `required`."""
    if requested == "none":
        return Sandbox("none")
    cache.mkdir(parents=True, exist_ok=True)
    reasons: dict[str, str] = {}
    for name in ["bwrap", "landlock"] if requested == "auto" else [requested]:
        for user in _users_to_try(name):
            sandbox = Sandbox(name, user)
            if not (reason := _why_unusable(sandbox, cache)):
                return sandbox
            reasons.setdefault(name, reason.rstrip("."))
    why = "; ".join(reasons.values())
    if requested != "auto" or required:
        advice = "--sandbox none runs without one, which suits only a disposable machine that holds no secrets."
        raise MachineError(f"No sandbox can be used, so nothing was run: {why}. {advice}")
    return Sandbox("none", why_none=why)


def _users_to_try(backend: str) -> list[int | None]:
    """None stands for bisectbot's own user."""
    if os.getuid() != 0:
        return [None]
    taken = {entry.pw_uid for entry in pwd.getpwall()}
    unused = random.SystemRandom().choice([uid for uid in _UNPRIVILEGED_UIDS if uid not in taken])
    # Root in a container may be able to create only a user namespace. Under Landlock, a repro never stays root.
    return [unused, None] if backend == "bwrap" else [unused]


def _why_unusable(sandbox: Sandbox, cache: Path) -> str | None:
    """Check that a program in the sandbox can reach the cache and, if there is a GPU, launch a CUDA kernel."""
    inside_cache = f"{cache}/."
    reach_cache = f"import os\nif not os.access({inside_cache!a}, os.F_OK): raise SystemExit({_CACHE_UNREACHABLE!r})\n"
    if not gpu_devices():
        return _error_running(sandbox, reach_cache, cache)
    if not _error_running(sandbox, reach_cache + _LAUNCH_KERNEL, cache):
        return None
    if _error_running(Sandbox("none"), _LAUNCH_KERNEL, cache):  # The sandbox is not the cause.
        return _error_running(sandbox, reach_cache, cache)
    # The run outside may have loaded the driver's kernel modules, which a sandboxed run cannot do.
    return _error_running(sandbox, reach_cache + _LAUNCH_KERNEL, cache)


def _error_running(sandbox: Sandbox, code: str, cache: Path) -> str | None:
    """Run Python `code` in the sandbox. Return what went wrong, or None if it succeeded."""
    output = bytearray()
    env = bare_environment() | {name: value for name, value in os.environ.items() if name == "CUDA_VISIBLE_DEVICES"}
    with temporary_folder(Path(tempfile.gettempdir())) as scratch:
        cwd = scratch.resolve() / "trial" / "cwd"
        cwd.mkdir(parents=True)
        readable = [*python_paths(PYTHON), cache]
        policy = Policy(readable, [cwd], network=False, memory=1 << 30, max_tasks=256, private_dir=cwd.parent)
        command = [str(PYTHON), "-I", "-S", "-c", code]
        try:
            with sandbox.confine(policy) as confinement:
                result = run_tree(command, cwd, env, output.extend, timeout=120, sandbox=confinement)
        except (MachineError, OSError) as error:
            return str(error)
    return None if result.status == 0 else f"under {sandbox.name}, {quote(output.decode(errors='replace'))}"
