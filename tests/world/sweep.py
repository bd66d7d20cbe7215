"""Runs `bisectbot sweep` on a folder of repros, with a state folder and a fake GitHub."""

import json
import os
import sys
import textwrap
from dataclasses import dataclass

from bisectbot.cli.main import cli
from tests.world.github import TOKEN
from tests.world.wheels import module


@dataclass
class SweepResult:
    status: int
    report: dict

    @property
    def outcomes(self):
        return {repro["repro"]: repro["outcome"] for repro in self.report["repros"]}

    @property
    def changes(self):
        return [
            (change["repro"], change["direction"], change["status"], *change["suspects"])
            for change in self.report["changes"]
        ]


class SweepFixture:
    def __init__(self, workspace, github):
        self.workspace, self.github = workspace, github
        self.folder, self.state = workspace.root / "repros", workspace.root / "state"
        self.folder.mkdir()
        self.environment = {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN}

    def publish(self, *days, code=""):
        """Add nightlies of `lib` for these days of March 2025. `lib.N` is the day."""
        for day in days:
            module("lib", f"2025.3.{day}", f"N = {day}\n{code}").save(self.workspace.wheels)

    def add_repro(self, name, code, issue=None, header="steady = true"):
        settings = header.split("\n")
        if issue:
            settings.append(f'issue = "owner/repo#{issue}"')
        comment = "".join(f"# {line}\n" for line in ["/// script", "[tool.bisectbot]", *settings, "///"])
        self.workspace.script(f"{comment}import lib\n{textwrap.dedent(code)}", f"repros/{name}")

    def arguments(self, *flags, sources=None):
        command = ["sweep", self.folder, "--state", self.state, "--python", sys.executable]
        return [str(word) for word in (*command, *(sources or self.workspace.flags), *flags)]

    def run(self, *flags, sources=None):
        os.environ.update(self.environment)  # Each sweep removes the token from the environment.
        status = cli.main(self.arguments("--json", "sweep.json", *flags, sources=sources), standalone_mode=False)
        return SweepResult(status, json.loads((self.workspace.root / "sweep.json").read_text()))

    def run_on_day(self, day, *flags):
        """Sweep the nightly of that day, and comment."""
        return self.run("--comment", "--at", f"2025-03-{day:02}", *flags)

    def headlines(self, issue=1):
        """The heading of each comment on the issue."""
        return [body.split("\n")[1].removeprefix("### ") for body in self.github.bodies(issue)]
