"""Which sandbox works on this machine, found by trying each."""

import contextlib
import os
import pwd
import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bisectbot.errors import MachineError
from bisectbot.sandbox import cuda_check, host_paths
from bisectbot.sandbox.bwrap import bwrap_cage
from bisectbot.sandbox.landlock import landlock_cage
from bisectbot.sandbox.policy import Policy
from bisectbot.system.files import temporary_folder
from bisectbot.system.process import PYTHON, SandboxCommand, bare_environment, run_tree
from bisectbot.text import quote

_CAGES = {"bwrap": bwrap_cage, "landlock": landlock_cage}
_SPARE_USERS = range(61184, 65520)
_TRIAL_SECONDS = 120
_OUT_OF_REACH = "an unprivileged user cannot reach the cache; choose a --cache-dir outside /root"


@dataclass(frozen=True)
class Sandbox:
    name: str
    user: int | None = None
    """Whom a repro runs as, when the bot is root."""
    why_none: str = ""

    @property
    def confines(self) -> bool:
        return self.name != "none"

    def isolates_runs(self, network: bool) -> bool:
        """Whether two runs at once can share no file and no port."""
        return self.name == "bwrap" and not network

    @property
    def seals(self) -> bool:
        """Not even a file's date can be changed from inside."""
        return self.name == "bwrap" or self.user is not None

    @contextlib.contextmanager
    def cage(self, policy: Policy) -> Iterator[SandboxCommand | None]:
        if not self.confines:
            yield None
            return
        if self.user is not None:
            _hand_over(policy, self.user)
        with _CAGES[self.name](policy, self.user) as cage:
            yield cage


def _hand_over(policy: Policy, user: int) -> None:
    for top in policy.writable:
        if top.stat().st_uid != user:  # Once it is the repro's, it is never walked again.
            for folder, _, files in os.walk(top):
                for name in (".", *files):
                    os.lchown(Path(folder, name), user, user)
    policy.desk.chmod(0o711)


def choose_sandbox(asked: str, insist: bool, cache: Path) -> Sandbox:
    """`asked` is `auto` or a name. With `insist`, `auto` never settles for none."""
    if asked == "none":
        return Sandbox("none")
    cache.mkdir(parents=True, exist_ok=True)
    reasons: dict[str, str] = {}
    for name in _CAGES if asked == "auto" else [asked]:
        # Root in a container may be able to make a user namespace and no other. Under Landlock it must step down.
        for user in [None] if os.getuid() else [_spare_user(), *([None] if name == "bwrap" else [])]:
            if not (reason := _obstacle(sandbox := Sandbox(name, user), cache)):
                return sandbox
            reasons.setdefault(name, reason.rstrip("."))
    why = "; ".join(reasons.values())
    if asked != "auto" or insist:
        raise MachineError(
            f"No sandbox can be used, so nothing was run: {why}. "
            "--sandbox none runs without one, which suits only a disposable machine that holds no secrets."
        )
    return Sandbox("none", why_none=why)


def _spare_user() -> int:
    taken = {entry.pw_uid for entry in pwd.getpwall()}
    return random.SystemRandom().choice([user for user in _SPARE_USERS if user not in taken])


def _obstacle(sandbox: Sandbox, cache: Path) -> str | None:
    reach = f"import os\nif not os.access({f'{cache}/.'!a}, os.F_OK): raise SystemExit({_OUT_OF_REACH!r})\n"
    if not host_paths.gpu_devices():
        return _failure(sandbox, reach, cache)
    kernel = Path(cuda_check.__file__).read_text()
    if not _failure(sandbox, reach + kernel, cache):
        return None
    # A run outside loads the driver's modules, which one inside cannot. If it fails too, the sandbox is not to blame.
    return _failure(sandbox, reach if _failure(Sandbox("none"), kernel, cache) else reach + kernel, cache)


def _failure(sandbox: Sandbox, code: str, cache: Path) -> str | None:
    said: list[bytes] = []
    env = bare_environment() | {name: text for name, text in os.environ.items() if name == "CUDA_VISIBLE_DEVICES"}
    with temporary_folder(Path(tempfile.gettempdir())) as scratch:
        (cwd := scratch.resolve() / "trial" / "cwd").mkdir(parents=True)
        policy = Policy([*host_paths.python_paths(PYTHON), cache], [cwd], False, 1 << 30, 256, cwd.parent)
        try:
            with sandbox.cage(policy) as cage:
                command = [str(PYTHON), "-I", "-S", "-c", code]
                ending = run_tree(command, cwd, env, said.append, _TRIAL_SECONDS, cage=cage)
        except (MachineError, OSError) as error:
            return str(error)
    return None if ending.status == 0 else f"under {sandbox.name}, {quote(b''.join(said).decode(errors='replace'))}"
