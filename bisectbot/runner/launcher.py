"""Starts one run of a repro: in a venv, in the sandbox, and in fresh folders that no other run has used."""

import contextlib
import os
import re
import shlex
import tempfile
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import EntryPoint, distributions
from pathlib import Path
from typing import NamedTuple

from bisectbot.environments.venv import Venv
from bisectbot.errors import InputError
from bisectbot.failures.run import Run
from bisectbot.failures.tracebacks import SourceFolders, printed_errors, read_file, read_hook_report, stuck_at
from bisectbot.repro.repro import Repro, StagedRepro
from bisectbot.runner.injected import hook
from bisectbot.runner.output import OutputBuffer, read_run
from bisectbot.runner.variables import select_gpus, user_name
from bisectbot.sandbox.detect import Sandbox
from bisectbot.sandbox.policy import Policy, is_safe_to_expose, python_paths
from bisectbot.system.files import remove_tree
from bisectbot.system.process import Usage, run_tree
from bisectbot.system.pythons import Inherited
from bisectbot.system.regex import BadPattern, searching
from bisectbot.text import quote

_WRITABLE = ("cwd", "src", "home", "tmp", "out")


def site_files() -> dict[str, str]:
    """Return the name and content of each file to add to a venv's site-packages."""
    return {
        "_bisectbot_hook.py": Path(hook.__file__).read_text(),
        "_bisectbot_hook.pth": "import _bisectbot_hook; _bisectbot_hook.install()\n",
        "_bisectbot_unittest.py": Path(hook.__file__).with_name("unittest_results.py").read_text(),
        "_bisectbot_pytest.py": Path(hook.__file__).with_name("pytest_plugin.py").read_text(),
    }


@dataclass(frozen=True)
class Launch:
    """What to start, and the resources that it may use."""

    program: Repro | Sequence[str]
    """The repro, or else modules to import, which shows whether the build works at all."""
    venv: Venv
    variables: Mapping[str, str]
    timeout: float
    memory: float
    tasks: int  # The limit on the processes and threads of all runs together.
    gpus: Sequence[str] | None
    stop: threading.Event
    save_output: Callable[[bytes], str]


class Launched(NamedTuple):
    run: Run
    imported: list[str]
    """The stack's modules, files relative to site-packages, and the inherited files that had no bytecode."""
    usage: Usage


@dataclass(frozen=True)
class Launcher:
    installed: Collection[str]  # Modules that must come from the venv.
    inherited: Inherited | None
    pattern: re.Pattern[str] | None
    sandbox: Sandbox
    downloads: Path | None  # The folder for model hubs' downloads. It is set if and only if the network is allowed.
    host_variables: Mapping[str, str]
    scratch: Path

    def run(self, launch: Launch) -> Launched:
        # The name is short because the path of a Unix socket under the run's TMPDIR must fit in 108 bytes.
        root = Path(tempfile.mkdtemp(prefix="", dir=self.scratch)).resolve()
        try:
            self._create_folders(root)
            if isinstance(launch.program, Repro):
                staged = launch.program.stage(root, launch.venv.python, self.installed, self.sandbox.confines)
                return self._run_staged(launch, root, staged, self.pattern and self.pattern.pattern)
            code = "\n".join(f"import {module}" for module in launch.program)
            return self._run_staged(launch, root, StagedRepro([str(launch.venv.python), "-c", code], root / "cwd"))
        except BadPattern as error:
            raise InputError(f"The pattern {quote(self.pattern.pattern if self.pattern else '')} {error}.") from None
        finally:
            remove_tree(root)

    def _create_folders(self, root: Path) -> None:
        for name in _WRITABLE:
            (root / name).mkdir()
        if self.downloads:
            cache = root / "home" / ".cache"
            (cache / "torch").mkdir(parents=True)
            (cache / "torch" / "hub").symlink_to(self.downloads / "hub")
            (cache / "huggingface").symlink_to(self.downloads / "huggingface")

    def _run_staged(self, launch: Launch, root: Path, staged: StagedRepro, pattern: str | None = None) -> Launched:
        env, policy = self._variables(launch, root), self._policy(launch, root, staged)
        output, setup_log = OutputBuffer(), root / "out" / "setup"
        matches: list[tuple[str, str]] = []
        with (
            searching(pattern, matches) if pattern else contextlib.nullcontext() as search,
            setup_log.open("wb") as setup_output,
            self.sandbox.confine(policy) as confinement,
        ):

            def on_output(chunk: bytes) -> None:
                output.write(chunk)
                if search:
                    search(chunk)

            setup = (staged.setup, setup_output.fileno()) if staged.setup else None
            limits = (launch.timeout, launch.memory, launch.stop)
            ended = run_tree(staged.command, staged.cwd, env, on_output, *limits, confinement, setup)
        log = read_file(setup_log, 1 << 20) if ended.in_setup else output.contents()
        sites = [launch.venv.site, *map(Path, self.inherited.sites if self.inherited else ())]
        sources = SourceFolders([root / "src", root / "cwd"], sites)
        run = read_run(ended, log, read_hook_report(root / "out" / "report"), sources, staged.by_shell)
        if run.stopped == "time":
            dumps = read_file(root / "out" / f"report{hook.STACK_SUFFIX}", 1 << 20)
            run = replace(run, chain=stuck_at(dumps.decode(errors="replace"), sources))
        if pattern:
            run = replace(run, printed_errors=printed_errors(log.decode(errors="replace")))
        run = replace(run, matches=tuple(matches), log=launch.save_output(log))
        imported = read_file(root / "out" / f"report{hook.IMPORTED_SUFFIX}", hook.IMPORTED_BYTES)
        return Launched(run, list(dict.fromkeys(imported.decode(errors="replace").split("\n"))), ended.usage)

    def _variables(self, launch: Launch, root: Path) -> dict[str, str]:
        per_run = {"HOME": str(root / "home"), "TMPDIR": str(root / "tmp"), "PYTHONUNBUFFERED": "1"}
        env = {"PYTHONFAULTHANDLER": "1", "USER": user_name(), **self.host_variables, **per_run, **launch.variables}
        env["PATH"] = os.pathsep.join([str(launch.venv.root / "bin"), str(root / "bin"), *os.get_exec_path(env)])
        env["VIRTUAL_ENV"] = str(launch.venv.root)
        env["PYTEST_PLUGINS"] = ",".join(filter(None, [env.get("PYTEST_PLUGINS"), "_bisectbot_pytest"]))
        env[hook.REPORT_VARIABLE] = str(root / "out" / "report")
        env[hook.MODULES_VARIABLE] = ",".join(sorted(self.installed))
        if launch.gpus is not None:
            requested = launch.variables.get("CUDA_VISIBLE_DEVICES")
            env["CUDA_VISIBLE_DEVICES"] = ",".join(select_gpus(launch.gpus, requested))
        return env

    def _policy(self, launch: Launch, root: Path, staged: StagedRepro) -> Policy:
        readable = [launch.venv.root, *python_paths(launch.venv.interpreter), *staged.readable]
        if launch.venv.inherited_bytecode:
            readable.append(launch.venv.inherited_bytecode)
        if self.inherited and self.inherited.python.path:
            inherited_paths = [*map(Path, self.inherited.paths), *python_paths(self.inherited.python.path)]
            readable += filter(is_safe_to_expose, inherited_paths)
        if self.inherited and (staged.by_shell or staged.setup):
            readable.append(self._write_inherited_programs(root / "bin", launch.venv))
        writable = [root / name for name in _WRITABLE] + ([self.downloads] if self.downloads else [])
        return Policy(readable, writable, bool(self.downloads), int(launch.memory), launch.tasks, private_dir=root)

    def _write_inherited_programs(self, folder: Path, venv: Venv) -> Path:
        """Write wrappers that run inherited programs, such as `torchrun`, with the venv's Python instead of theirs."""
        folder.mkdir()
        for program in self._inherited_programs:
            code = f"import sys; del sys.path[0]; sys.argv[0] = {program.name!r}; import pkgutil; "
            code += f"sys.exit(pkgutil.resolve_name({program.value.partition('[')[0].strip()!r})())"
            (folder / program.name).write_text(f'#!/bin/sh\nexec {shlex.join([str(venv.python), "-c", code])} "$@"\n')
            (folder / program.name).chmod(0o755)
        return folder

    @cached_property
    def _inherited_programs(self) -> list[EntryPoint]:
        installed = distributions(path=list(self.inherited.sites) if self.inherited else [])
        points = (point for package in installed for point in package.entry_points)
        return [point for point in points if point.group == "console_scripts" and "/" not in point.name]
