"""The temporary folders and the environment variables of one run."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectbot.environments.venv import Venv
from bisectbot.runner.injected import hook
from bisectbot.runner.variables import user_name

_WRITABLE = ("cwd", "src", "home", "tmp", "out")


@dataclass(frozen=True)
class RunDirectory:
    root: Path

    @property
    def writable(self) -> list[Path]:
        return [self.root / name for name in _WRITABLE]

    @property
    def report(self) -> Path:
        return self.root / "out" / "report"

    @property
    def imported(self) -> Path:
        return self.root / "out" / f"report{hook.IMPORTED_SUFFIX}"

    @property
    def setup_log(self) -> Path:
        return self.root / "out" / "setup"

    def create_folders(self, downloads: Path | None) -> None:
        for folder in self.writable:
            folder.mkdir()
        if downloads:
            cache = self.root / "home" / ".cache"
            (cache / "torch").mkdir(parents=True)
            (cache / "torch" / "hub").symlink_to(downloads / "hub")
            (cache / "huggingface").symlink_to(downloads / "huggingface")

    def write_console_scripts(self, venv: Venv, programs: Mapping[str, str]) -> Path:
        """Write wrappers that run inherited programs, such as `torchrun`, with the venv's Python instead of theirs."""
        folder = self.root / "bin"
        folder.mkdir()
        for name, target in programs.items():
            code = f"import sys; del sys.path[0]; sys.argv[0] = {name!r}; import pkgutil; "
            code += f"sys.exit(pkgutil.resolve_name({target!r})())"
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join([str(venv.python), "-c", code])} "$@"\n')
            (folder / name).chmod(0o755)
        return folder

    def variables(
        self, venv: Venv, inherited: Mapping[str, str], requested: Mapping[str, str], gpus: Sequence[str] | None
    ) -> dict[str, str]:
        per_run = {"HOME": str(self.root / "home"), "TMPDIR": str(self.root / "tmp"), "PYTHONUNBUFFERED": "1"}
        env = {"PYTHONFAULTHANDLER": "1", "USER": user_name(), **inherited, **per_run, **requested}
        env["PATH"] = os.pathsep.join([str(venv.root / "bin"), str(self.root / "bin"), *os.get_exec_path(env)])
        if gpus is not None:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(_select_gpus(gpus, requested.get("CUDA_VISIBLE_DEVICES")))
        return env | {"VIRTUAL_ENV": str(venv.root), hook.REPORT_VARIABLE: str(self.report)}


def _select_gpus(leased: Sequence[str], requested: str | None) -> Sequence[str]:
    """A repro's own `CUDA_VISIBLE_DEVICES` indexes the leased GPUs: with GPUs 4 and 5, `1` means GPU 5."""
    if requested is None:
        return leased
    if requested in ("", "-1"):
        return []
    return [gpu for index, gpu in enumerate(leased) if str(index) in requested.split(",")] or leased
