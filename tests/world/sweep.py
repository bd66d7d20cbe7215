"""A folder of repros, its state and a GitHub to tell."""

import json
import os
import sys
import textwrap
from dataclasses import dataclass

from bisectbot.cli.main import cli
from tests.world.github import TOKEN
from tests.world.wheels import module


@dataclass
class Swept:
    status: int
    report: dict

    @property
    def outcomes(self):
        return {one["repro"]: one["outcome"] for one in self.report["repros"]}

    @property
    def changes(self):
        return [(one["repro"], one["direction"], one["status"], *one["suspects"]) for one in self.report["changes"]]


class SweepFixture:
    def __init__(self, workspace, github):
        self.workspace, self.github = workspace, github
        self.folder, self.state = workspace.root / "repros", workspace.root / "state"
        self.folder.mkdir()
        self.environment = {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN}

    def publish(self, *days, code=""):
        for day in days:
            module("lib", f"2025.3.{day}", f"N = {day}\n{code}").save(self.workspace.wheels)

    def repro(self, name, code, issue=None, header="steady = true"):
        lines = [
            "/// script",
            "[tool.bisectbot]",
            *header.split("\n"),
            *([f'issue = "owner/repo#{issue}"'] if issue else []),
            "///",
        ]
        self.workspace.script(
            "".join(f"# {line}\n" for line in lines) + "import lib\n" + textwrap.dedent(code), f"repros/{name}"
        )

    def arguments(self, *more, sources=None):
        words = [
            "sweep",
            self.folder,
            "--state",
            self.state,
            "--python",
            sys.executable,
            *(sources or self.workspace.flags),
            *more,
        ]
        return list(map(str, words))

    def sweep(self, *more, sources=None):
        os.environ.update(self.environment)  # Each sweep takes the token out.
        status = cli.main(self.arguments("--json", "sweep.json", *more, sources=sources), standalone_mode=False)
        return Swept(status, json.loads((self.workspace.root / "sweep.json").read_text()))

    def night(self, day, *more):
        return self.sweep("--comment", "--at", f"2025-03-{day:02}", *more)

    def told(self, issue=1):
        return [body.split("\n")[1].removeprefix("### ") for body in self.github.bodies(issue)]
