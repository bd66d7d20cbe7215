"""The baselines: `git bisect run` over builds or over commits, as a maintainer would write it by hand."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

STEP = """#!/bin/sh
cd {work}
{make_venv}
{uv} pip install -q -p venv {wanted} "{package}==$(cat repo/VERSION)" || exit 125
venv/bin/python {script} > /dev/null 2>&1 || exit 1
"""
COMMIT_STEP = """#!/bin/sh
commit=${{1:-BISECT_HEAD}}
GIT_INDEX_FILE={work}/index git --work-tree={package} read-tree -u --reset $commit:{source} || exit 125
echo >> {work}/runs
cd {work} && venv/bin/python {script} > /dev/null 2>&1 || exit 1
"""


def by_hand(
    script: Path, package: str, versions: Sequence[str], wanted: Sequence[str], uv_cache: Path, reuse: bool
) -> tuple[float, str]:
    """The seconds taken, and the first bad version. Like bisectbot, it checks both ends first.

    With `reuse`, the venv and its bytecode are in place before the clock starts.
    """
    uv_cache.mkdir(parents=True, exist_ok=True)
    env = {**os.environ, "UV_CACHE_DIR": str(uv_cache), "GIT_CONFIG_GLOBAL": os.devnull}
    with tempfile.TemporaryDirectory(dir=uv_cache.parent) as work:
        (repo := Path(work, "repo")).mkdir()

        def git(*words: str) -> str:
            command = ["git", "-c", "user.name=loop", "-c", "user.email=loop@example.com", *words]
            return subprocess.run(command, cwd=repo, env=env, check=True, capture_output=True, text=True).stdout

        git("init", "-q")
        for version in versions:
            (repo / "VERSION").write_text(version)
            git("add", "VERSION")
            git("commit", "-qm", version)
            git("tag", f"v{version}")
        make_venv = f"{find_uv_bin()} venv -q --clear -p {sys.executable} venv"
        step = Path(work, "step")
        step.write_text(
            STEP.format(
                work=work,
                make_venv=f"[ -d venv ] || {make_venv}" if reuse else make_venv,
                uv=find_uv_bin(),
                wanted=shlex.join(wanted),
                package=package,
                script=shlex.quote(str(script)),
            )
        )
        step.chmod(0o755)
        if reuse:
            subprocess.run([step], env=env, check=False)
        started = time.monotonic()
        for version, status in ((versions[-1], 1), (versions[0], 0)):
            git("checkout", "-q", f"v{version}")
            if subprocess.run([step], env=env, check=False).returncode != status:
                raise SystemExit(f"{package} {version} does not behave as its end should")
        git("bisect", "start", f"v{versions[-1]}", f"v{versions[0]}")
        git("bisect", "run", str(step))
        return time.monotonic() - started, git("log", "-1", "--format=%s", "refs/bisect/bad").strip()


class CommitLoop:
    """Copies each commit's changed files over a wheel, in one venv that inherits this interpreter's torch."""

    def __init__(self, work: Path, script: Path, repo: Path, source: str, wheels: Sequence[Path], torch: str) -> None:
        """`source` is the package's folder in the repository, and `torch` the site-packages to inherit."""
        self.work, self.step = work, work / "step"
        self.env = {**os.environ, "PYTHONPYCACHEPREFIX": str(work / "bytecode")}
        uv = [find_uv_bin(), "-q", "--offline", "--no-cache"]
        subprocess.run([*uv, "venv", "-p", sys.executable, work / "venv"], check=True)
        subprocess.run([*uv, "pip", "install", "-p", work / "venv", "--no-deps", *wheels], check=True)
        (site,) = work.glob("venv/lib/*/site-packages")
        (site / "inherited.pth").write_text(torch)
        shutil.copytree(repo, work / "repo")
        package = site / Path(source).name
        self.step.write_text(COMMIT_STEP.format(work=work, package=package, source=source, script=script))
        self.step.chmod(0o755)

    def run(self, *command: object) -> subprocess.CompletedProcess[str]:
        options = {"cwd": self.work / "repo", "env": self.env, "capture_output": True, "text": True}
        return subprocess.run(list(map(str, command)), check=False, **options)

    def bisect(self, good: str, bad: str, is_fix: bool) -> tuple[float, int, str]:
        """The seconds, the runs and the commit. Both ends are checked first."""
        (self.work / "runs").write_text("")
        started = time.monotonic()
        if [self.run(self.step, end).returncode for end in (bad, good)] != [1, 0]:
            raise SystemExit("The ends do not behave as they should.")
        self.run("git", "bisect", "start", "--no-checkout", *((good, bad) if is_fix else (bad, good)))
        self.run("git", "bisect", "run", *(("sh", "-c", f"! {self.step}") if is_fix else (self.step,)))
        seconds, commit = time.monotonic() - started, self.run("git", "rev-parse", "refs/bisect/bad").stdout
        self.run("git", "bisect", "reset")
        return seconds, len((self.work / "runs").read_text()), commit[:10]
