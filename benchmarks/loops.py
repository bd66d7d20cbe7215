"""The baselines: `git bisect run` over a commit for each build, as a maintainer would write it by hand."""

import os
import shlex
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


def by_hand(
    script: Path, package: str, versions: Sequence[str], wanted: Sequence[str], uv_cache: Path, reuse: bool
) -> tuple[float, str]:
    """The seconds taken, and the first bad version. Like bisectbot, it checks both ends first."""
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
        started = time.monotonic()
        for version, status in ((versions[-1], 1), (versions[0], 0)):
            git("checkout", "-q", f"v{version}")
            if subprocess.run([step], env=env, check=False).returncode != status:
                raise SystemExit(f"{package} {version} does not behave as its end should")
        git("bisect", "start", f"v{versions[-1]}", f"v{versions[0]}")
        git("bisect", "run", str(step))
        return time.monotonic() - started, git("log", "-1", "--format=%s", "refs/bisect/bad").strip()
