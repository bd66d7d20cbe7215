"""Running a script in a venv as its author did, but with nothing left over from any other run."""

import getpass
import math
import os
import re
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectbot.machine.process import run_tree
from bisectbot.machine.workspace import remove_tree
from bisectbot.probe import hook
from bisectbot.probe.output import Output
from bisectbot.probe.run import Run
from bisectbot.probe.tracebacks import Sources, ending_chain
from bisectbot.repro.script import Script
from bisectbot.venvs.venv import Venv
from bisectbot.words import plain

# Each defaults to a place under the run's own home or temporary folder once it is unset.
_CACHES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TRITON_HOME",
    "TORCH_EXTENSIONS_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "CUDA_CACHE_PATH",
    "XDG_CACHE_HOME",
)
_REPLACED = ("HOME", "TMPDIR", "TMP", "TEMP", "PWD", "OLDPWD", "VIRTUAL_ENV", "CONDA_PREFIX")
# These would change what is imported, or switch asserts off.
_PYTHON = re.compile(r"PYTHON(PATH|HOME|STARTUP|INSPECT|OPTIMIZE|SAFEPATH|USERBASE|DONTWRITEBYTECODE|PYCACHEPREFIX)")
_TELLING = re.compile(r"(PY)?TORCH|PYTHON|CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|TRITON|TRT|TENSORRT|OMP_|MKL_|ATEN_|LD_")
_LOAD_SECONDS = 600


def passed_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name not in (*_CACHES, *_REPLACED) and not _PYTHON.fullmatch(name) and not name.startswith("BISECTBOT_")
    }


def telling_variables(script: Script) -> dict[str, str]:
    """Those of the passed variables that may change a verdict."""
    return {name: value for name, value in passed_variables().items() if _TELLING.match(name) or script.mentions(name)}


def site_files() -> dict[str, str]:
    """What each venv needs in its site-packages."""
    return {
        "_bisectbot_hook.py": Path(hook.__file__).read_text(),
        "_bisectbot_hook.pth": "import _bisectbot_hook; _bisectbot_hook.install()\n",
    }


@dataclass(frozen=True)
class Launcher:
    script: Script
    args: Sequence[str]
    installed: Collection[str]
    """Modules that must come from the venv."""
    inherited_sites: Sequence[str]
    pattern: re.Pattern[str] | None
    memory: float
    scratch: Path
    keep: Callable[[bytes], str]
    """Stores a run's output, and returns the file's name."""

    def run(self, venv: Venv, timeout: float) -> Run:
        def command(folder: Path) -> list[str]:
            return [str(self.script.stage(folder, self.installed)), *self.args]

        return self._launch(venv, command, timeout, self.pattern, self.memory)

    def load(self, venv: Venv, modules: Sequence[str]) -> Run:
        """Import the stack, and only that."""
        code = "\n".join(f"import {module}" for module in modules)
        return self._launch(venv, lambda _: ["-c", code], _LOAD_SECONDS, None, math.inf)

    def _launch(
        self,
        venv: Venv,
        command: Callable[[Path], list[str]],
        timeout: float,
        pattern: re.Pattern[str] | None,
        memory: float,
    ) -> Run:
        # Short names: a Unix socket under the temporary folder must fit in 108 bytes.
        root = Path(tempfile.mkdtemp(prefix="", dir=self.scratch)).resolve()
        try:
            for name in ("cwd", "home", "tmp"):
                (root / name).mkdir()
            output = Output(pattern)
            arguments = [str(venv.python), *command(root / "src")]
            ending = run_tree(arguments, root / "cwd", _environment(venv, root), output.write, timeout, memory)
            kept = output.kept()
            text = kept[-200_000:].decode(errors="replace")
            sources = Sources(root / "src", [venv.site, *map(Path, self.inherited_sites)])
            raised = ending.status is not None and ending.status > 0
            chain = ending_chain(root / "report", ending.pid, text, sources) if raised else ()
            tail = plain(text[-6000:]).replace(f"{root}/src/", "").replace(f"{venv.site}/", "")[-4000:]
            seconds = round(ending.seconds, 3)
            return Run(ending.status, ending.stopped, seconds, chain, tail, output.matches(), self.keep(kept))
        finally:
            remove_tree(root)


def _environment(venv: Venv, root: Path) -> Mapping[str, str]:
    return {
        "PYTHONFAULTHANDLER": "1",
        "USER": _user(),
        **passed_variables(),
        "PATH": os.pathsep.join([str(venv.root / "bin"), *os.get_exec_path()]),
        "VIRTUAL_ENV": str(venv.root),
        "HOME": str(root / "home"),
        "TMPDIR": str(root / "tmp"),
        "PYTHONUNBUFFERED": "1",
        hook.REPORT_VARIABLE: str(root / "report"),
    }


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name, and Inductor needs one.
        return "repro"
