"""Makes real runs of a script in one ready-made venv, for tests that need no install and no search."""

import re
import sys
import sysconfig
import textwrap
import threading
import venv
from pathlib import Path

from bisectbot.environments.venv import Venv
from bisectbot.repro.repro import Repro
from bisectbot.repro.script import Script
from bisectbot.runner.launcher import Launch, Launcher, site_files
from bisectbot.sandbox.detect import choose_sandbox


class ScriptRunner:
    def __init__(self, root):
        self.root = root
        venv.create(root / "venv", symlinks=True)
        site = Path(sysconfig.get_path("purelib", vars={"base": root / "venv"}))
        self.venv = Venv(root / "venv", site, {}, {}, Path(sys.executable))
        for name, text in site_files().items():
            (site / name).write_text(text)
        (site / "lib").mkdir()

    def run(self, script, lib="", fail_on=None, timeout=60):
        """`lib` is the source of the installed package `lib`."""
        (self.venv.site / "lib" / "__init__.py").write_text(textwrap.dedent(lib))
        (path := self.root / "repro.py").write_text(source := textwrap.dedent(script))
        repro = Repro(Script(path, source, (), {}), None, (), None, None, (), {}, (source,))
        pattern, sandbox = fail_on and re.compile(fail_on), choose_sandbox("none", False, self.root)
        launcher = Launcher(["lib"], None, pattern, sandbox, None, {}, self.root)
        variables = {"PYTHONDONTWRITEBYTECODE": "1"}  # `lib` is rewritten within a second.
        launch = Launch(repro, self.venv, variables, timeout, 1 << 30, 100, None, threading.Event(), lambda _: "")
        return launcher.run(launch)[0]
