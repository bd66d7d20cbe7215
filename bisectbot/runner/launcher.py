"""Running a repro in a venv as its author did, but confined, and with nothing left over from any other run."""

import contextlib
import re
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from bisectbot.environments.venv import Venv
from bisectbot.errors import InputError
from bisectbot.failures.hook_report import read_file
from bisectbot.failures.run import Run
from bisectbot.failures.tracebacks import SourceFolders
from bisectbot.repro.repro import Repro, Staged
from bisectbot.runner.injected import hook
from bisectbot.runner.output import Output
from bisectbot.runner.read_run import read_run
from bisectbot.runner.run_directory import RunDirectory
from bisectbot.sandbox import host_paths
from bisectbot.sandbox.detect import Sandbox
from bisectbot.sandbox.policy import Policy
from bisectbot.system.files import remove_tree
from bisectbot.system.process import Setup, run_tree
from bisectbot.system.pythons import Inherited
from bisectbot.system.regex import BadPattern, searching
from bisectbot.text import quote

_LOAD_SECONDS = 600
_PLUGIN = "_bisectbot_pytest"


def site_files() -> dict[str, str]:
    """What each venv needs in its site-packages."""
    return {
        "_bisectbot_hook.py": Path(hook.__file__).read_text(),
        "_bisectbot_hook.pth": "import _bisectbot_hook; _bisectbot_hook.install()\n",
        "_bisectbot_unittest.py": Path(hook.__file__).with_name("unittest_results.py").read_text(),
        f"{_PLUGIN}.py": Path(hook.__file__).with_name("pytest_plugin.py").read_text(),
    }


@dataclass(frozen=True)
class RunLimits:
    """One run's share of the machine."""

    timeout: float
    memory: float
    gpus: Sequence[str] | None
    stop: threading.Event


@dataclass(frozen=True)
class Launched:
    run: Run
    modules: frozenset[str]
    """The stack's modules that it imported to the end."""
    files: tuple[str, ...]
    """All that it imported from the venv, by path from site-packages."""


@dataclass(frozen=True)
class Launcher:
    repro: Repro
    installed: Collection[str]
    """Modules that must come from the venv."""
    inherited: Inherited | None
    pattern: re.Pattern[str] | None
    sandbox: Sandbox
    tasks: int
    downloads: Path | None
    """Where the model hubs keep their files. It is given exactly when the network is allowed."""
    passed: Mapping[str, str]
    asked: Mapping[str, str]
    scratch: Path
    keep: Callable[[bytes], str]
    """Stores a run's output, and returns the file's name."""

    def run(self, venv: Venv, share: RunLimits) -> Launched:
        try:
            with self._room() as room, contextlib.ExitStack() as held:
                search = held.enter_context(searching(self.pattern.pattern)) if self.pattern else None
                staged = self.repro.stage(room.root, venv.python, self.installed, self.sandbox.confines)
                return self._launch(venv, room, staged, share, share.timeout, Output(search))
        except BadPattern as error:
            raise InputError(f"The pattern {quote(self.pattern.pattern if self.pattern else '')} {error}.") from None

    def load(self, venv: Venv, modules: Sequence[str], share: RunLimits) -> Launched:
        """Import the stack, and only that."""
        with self._room() as room:
            command = [str(venv.python), "-c", "\n".join(f"import {module}" for module in modules)]
            return self._launch(venv, room, Staged(command, room.root / "cwd"), share, _LOAD_SECONDS, Output(None))

    @contextlib.contextmanager
    def _room(self) -> Iterator[RunDirectory]:
        # Short names: a Unix socket under the temporary folder must fit in 108 bytes.
        room = RunDirectory(Path(tempfile.mkdtemp(prefix="", dir=self.scratch)).resolve())
        try:
            room.furnish(self.downloads)
            yield room
        finally:
            remove_tree(room.root)

    def _launch(
        self, venv: Venv, room: RunDirectory, staged: Staged, share: RunLimits, timeout: float, output: Output
    ) -> Launched:
        env = room.variables(venv, self.passed, self.asked, share.gpus)
        env[hook.MODULES_VARIABLE] = ",".join(sorted(self.installed))
        env["PYTEST_PLUGINS"] = ",".join(filter(None, [env.get("PYTEST_PLUGINS"), _PLUGIN]))
        readable = [venv.root, *host_paths.python_paths(venv.interpreter), *staged.readable, *self._inherited_paths]
        if self.inherited and (staged.by_shell or staged.setup):
            readable.append(room.lend_programs(venv, self._inherited_programs))
        writable = [*room.writable, *filter(None, [self.downloads])]
        policy = Policy(readable, writable, bool(self.downloads), int(share.memory), self.tasks, room.root)
        with (room.root / "out" / "setup").open("wb") as log, self.sandbox.cage(policy) as cage:
            setup = Setup(staged.setup, log.fileno()) if staged.setup else None
            ending = run_tree(
                staged.command, staged.cwd, env, output.write, timeout, share.memory, share.stop, cage, setup
            )
        kept = read_file(room.root / "out" / "setup", 1 << 20) if ending.in_setup else output.kept()
        sites = [venv.site, *map(Path, self.inherited.sites if self.inherited else ())]
        sources = SourceFolders([room.root / "src", room.root / "cwd"], sites)
        run = read_run(ending, kept, room.report, sources, staged.by_shell, output.matches(), self.keep(kept))
        imported = read_file(room.imported, hook.IMPORTED_BYTES).decode(errors="replace").split("\n")
        files = tuple(dict.fromkeys(name for name in imported if name.endswith(".py")))
        return Launched(run, frozenset(imported).difference(files), files)

    @cached_property
    def _inherited_paths(self) -> list[Path]:
        if not self.inherited or not self.inherited.python.path:
            return []
        paths = [*map(Path, self.inherited.paths), *host_paths.python_paths(self.inherited.python.path)]
        return list(filter(host_paths.is_narrow, paths))

    @cached_property
    def _inherited_programs(self) -> dict[str, str]:
        found = distributions(path=list(self.inherited.sites if self.inherited else ()))
        points = (point for one in found for point in one.entry_points.select(group="console_scripts"))
        return {point.name: point.value.partition("[")[0].strip() for point in points if "/" not in point.name}
