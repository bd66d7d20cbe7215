"""The folders and variables of one run."""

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

    def furnish(self, downloads: Path | None) -> None:
        for folder in self.writable:
            folder.mkdir()
        if downloads:
            (cache := self.root / "home" / ".cache" / "torch").mkdir(parents=True)
            (cache / "hub").symlink_to(downloads / "hub")
            (cache.parent / "huggingface").symlink_to(downloads / "huggingface")

    def lend_programs(self, venv: Venv, programs: Mapping[str, str]) -> Path:
        """An inherited `torchrun` or `pytest` must start in the venv, and not in the interpreter it came with."""
        (folder := self.root / "bin").mkdir()
        for name, target in programs.items():
            code = f"import sys; del sys.path[0]; sys.argv[0] = {name!r}; import pkgutil; "
            code += f"sys.exit(pkgutil.resolve_name({target!r})())"
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join([str(venv.python), "-c", code])} "$@"\n')
            (folder / name).chmod(0o755)
        return folder

    def variables(
        self, venv: Venv, inherited: Mapping[str, str], asked: Mapping[str, str], gpus: Sequence[str] | None
    ) -> dict[str, str]:
        own = {"HOME": str(self.root / "home"), "TMPDIR": str(self.root / "tmp"), "PYTHONUNBUFFERED": "1"}
        env = {"PYTHONFAULTHANDLER": "1", "USER": user_name(), **inherited, **own, **asked}
        env["PATH"] = os.pathsep.join([str(venv.root / "bin"), str(self.root / "bin"), *os.get_exec_path(env)])
        if gpus is not None:
            # What the repro asks for counts from the GPUs that it was lent.
            places = asked.get("CUDA_VISIBLE_DEVICES")
            chosen = [gpu for place, gpu in enumerate(gpus) if places is None or str(place) in places.split(",")]
            env["CUDA_VISIBLE_DEVICES"] = ",".join(chosen or (gpus if places not in ("", "-1") else ()))
        return env | {"VIRTUAL_ENV": str(venv.root), hook.REPORT_VARIABLE: str(self.report)}
