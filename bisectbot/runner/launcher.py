"""Starts one run of a repro: in a venv, in the sandbox, and in fresh folders that no other run has used."""

import contextlib
import re
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from bisectbot.environments.venv import Venv
from bisectbot.errors import InputError
from bisectbot.failures.hook_report import read_file
from bisectbot.failures.run import Run
from bisectbot.failures.tracebacks import SourceFolders
from bisectbot.repro.repro import Repro, StagedRepro
from bisectbot.runner.injected import hook
from bisectbot.runner.output import OutputBuffer
from bisectbot.runner.read_run import read_run
from bisectbot.runner.run_directory import RunDirectory
from bisectbot.sandbox import host_paths
from bisectbot.sandbox.detect import Sandbox
from bisectbot.sandbox.policy import Policy
from bisectbot.system.files import remove_tree
from bisectbot.system.process import Setup, run_tree
from bisectbot.system.pythons import Inherited
from bisectbot.system.regex import BadPattern, pattern_searcher
from bisectbot.text import quote

_IMPORT_SECONDS = 600
_PLUGIN = "_bisectbot_pytest"


def site_files() -> dict[str, str]:
    """Return the name and content of each file to add to a venv's site-packages."""
    return {
        "_bisectbot_hook.py": Path(hook.__file__).read_text(),
        "_bisectbot_hook.pth": "import _bisectbot_hook; _bisectbot_hook.install()\n",
        "_bisectbot_unittest.py": Path(hook.__file__).with_name("unittest_results.py").read_text(),
        f"{_PLUGIN}.py": Path(hook.__file__).with_name("pytest_plugin.py").read_text(),
    }


@dataclass(frozen=True)
class LaunchSettings:
    """The resources that one run may use, its own variables, and where its output goes."""

    timeout: float
    memory: float
    gpus: Sequence[str] | None
    stop: threading.Event
    variables: Mapping[str, str]
    save_output: Callable[[bytes], str]
    """Returns the name of the file."""


@dataclass(frozen=True)
class Launched:
    """A finished run, and what it imported."""

    run: Run
    modules: frozenset[str]
    """The stack's modules that it imported successfully."""
    files: tuple[str, ...]
    """Every file that it imported from the venv, relative to site-packages."""


@dataclass(frozen=True)
class Launcher:
    installed: Collection[str]
    """Modules that must come from the venv."""
    inherited: Inherited | None
    pattern: re.Pattern[str] | None
    sandbox: Sandbox
    tasks: int
    """The limit on processes and threads."""
    downloads: Path | None
    """The folder for downloads from model hubs. It is set if and only if the network is allowed."""
    host_variables: Mapping[str, str]
    """The variables that the repro inherits from bisectbot's environment."""
    scratch: Path

    def run(self, repro: Repro, venv: Venv, settings: LaunchSettings) -> Launched:
        try:
            with self._run_directory() as directory, contextlib.ExitStack() as cleanup:
                search = cleanup.enter_context(pattern_searcher(self.pattern.pattern)) if self.pattern else None
                staged = repro.stage(directory.root, venv.python, self.installed, self.sandbox.confines)
                return self._launch(venv, directory, staged, settings, OutputBuffer(search))
        except BadPattern as error:
            raise InputError(f"The pattern {quote(self.pattern.pattern if self.pattern else '')} {error}.") from None

    def import_modules(self, venv: Venv, modules: Sequence[str], settings: LaunchSettings) -> Launched:
        """Only import `modules`, to check that the build works at all."""
        command = [str(venv.python), "-c", "\n".join(f"import {module}" for module in modules)]
        with self._run_directory() as directory:
            staged = StagedRepro(command, directory.root / "cwd")
            return self._launch(venv, directory, staged, replace(settings, timeout=_IMPORT_SECONDS), OutputBuffer(None))

    @contextlib.contextmanager
    def _run_directory(self) -> Iterator[RunDirectory]:
        # The name is short because the path of a Unix socket under the run's TMPDIR must fit in 108 bytes.
        directory = RunDirectory(Path(tempfile.mkdtemp(prefix="", dir=self.scratch)).resolve())
        try:
            directory.create_folders(self.downloads)
            yield directory
        finally:
            remove_tree(directory.root)

    def _launch(
        self, venv: Venv, directory: RunDirectory, staged: StagedRepro, settings: LaunchSettings, output: OutputBuffer
    ) -> Launched:
        env = directory.variables(venv, self.host_variables, settings.variables, settings.gpus)
        env[hook.MODULES_VARIABLE] = ",".join(sorted(self.installed))
        env["PYTEST_PLUGINS"] = ",".join(filter(None, [env.get("PYTEST_PLUGINS"), _PLUGIN]))
        readable = [venv.root, *host_paths.python_paths(venv.interpreter), *staged.readable, *self._inherited_paths]
        if self.inherited and (staged.by_shell or staged.setup):
            readable.append(directory.write_console_scripts(venv, self._inherited_console_scripts))
        policy = Policy(
            readable=readable,
            writable=[*directory.writable, self.downloads] if self.downloads else directory.writable,
            network=bool(self.downloads),
            memory=int(settings.memory),
            max_tasks=self.tasks,
            private_dir=directory.root,
        )
        with directory.setup_log.open("wb") as setup_log, self.sandbox.command(policy) as sandbox:
            setup = Setup(staged.setup, setup_log.fileno()) if staged.setup else None
            process_exit = run_tree(
                staged.command,
                staged.cwd,
                env,
                output.write,
                settings.timeout,
                settings.memory,
                settings.stop,
                sandbox,
                setup,
            )

        log = read_file(directory.setup_log, 1 << 20) if process_exit.in_setup else output.contents()
        sites = [venv.site, *map(Path, self._inherited_sites)]
        sources = SourceFolders([directory.root / "src", directory.root / "cwd"], sites)
        run = read_run(
            process_exit, log, directory.report, sources, staged.by_shell, output.matches(), settings.save_output(log)
        )
        imported = read_file(directory.imported, hook.IMPORTED_BYTES).decode(errors="replace").split("\n")
        files = tuple(dict.fromkeys(name for name in imported if name.endswith(".py")))
        return Launched(run, frozenset(imported).difference(files), files)

    @property
    def _inherited_sites(self) -> list[str]:
        return list(self.inherited.sites) if self.inherited else []

    @cached_property
    def _inherited_paths(self) -> list[Path]:
        if not self.inherited or not self.inherited.python.path:
            return []
        paths = [*map(Path, self.inherited.paths), *host_paths.python_paths(self.inherited.python.path)]
        return list(filter(host_paths.is_safe_to_expose, paths))

    @cached_property
    def _inherited_console_scripts(self) -> dict[str, str]:
        """Map each inherited program, such as `torchrun`, to its `module:function`."""
        return {
            entry_point.name: entry_point.value.partition("[")[0].strip()
            for distribution in distributions(path=self._inherited_sites)
            for entry_point in distribution.entry_points.select(group="console_scripts")
            if "/" not in entry_point.name
        }
