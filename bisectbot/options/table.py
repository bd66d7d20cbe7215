"""Declares every option once. Flags, environment variables and header keys are all derived from this table."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from bisectbot.options import values


@dataclass(frozen=True)
class Spec:
    """How an option is parsed and how `--help` shows it."""

    parse: Callable[[object], object]
    metavar: str  # Empty for a flag that takes no value.
    help: str
    in_header: bool  # Whether a script's header may set it.
    repeats: bool


def _option(
    parse: Callable[[object], object], metavar: str, help: str, default: object = None, header: bool = False
) -> Any:
    return field(default=default, metadata={"spec": Spec(parse, metavar, help, header, repeats=default == ())})


def _flag(help: str, header: bool = False) -> Any:
    return _option(values.as_switch, "", help, default=False, header=header)


@dataclass(frozen=True)
class Options:
    good: str | None = _option(values.as_point, "POINT", "A build that passes. Default: look for one.", header=True)
    bad: str | None = _option(values.as_point, "POINT", "A build that fails. Default: the newest.", header=True)
    package: str | None = _option(
        values.as_package, "NAME", "The package to search, with any [extras]. Default: from the imports.", header=True
    )
    with_: tuple[Requirement, ...] = _option(
        values.requirement, "REQ", "Also install this; torch==2.8.0 pins torch.", (), header=True
    )
    bad_with: tuple[Requirement, ...] = _option(
        values.as_pin,
        "NAME==VERSION",
        "Pair the bad point with this torch or companion, if it can be had.",
        (),
        header=True,
    )
    python: str | None = _option(values.as_text, "X.Y|PATH", "Default: one that the builds share.", header=True)
    cuda: str = _option(values.as_cuda, "auto|cpu|cuNNN", "The preferred variant.", "auto", header=True)
    pypi_only: bool = _flag("Contact neither PyTorch's nor NVIDIA's index.", header=True)
    pypi_url: str | None = _option(values.as_url, "URL", "A mirror of PyPI. Default: uv's or pip's setting.")
    torch_url: str = _option(values.as_url, "URL", "A mirror of PyTorch's index.", "https://download.pytorch.org/whl")
    nvidia_url: str = _option(values.as_url, "URL", "A mirror of NVIDIA's index.", "https://pypi.nvidia.com")
    find_links: tuple[Path, ...] = _option(values.as_folder, "DIR", "Also take wheels from this folder.", ())
    offline: bool = _flag("Use no index: only --find-links and --inherit.")
    inherit: str | None = _option(values.as_text, "PYTHON", "Layer each venv over this interpreter's packages.")
    envs: Path | None = _option(values.as_folder, "DIR", "A folder of stack files besides the built-in ones.")
    cmd: str | None = _option(values.as_text, "COMMAND", "Run this in place of a script.", header=True)
    dir: Path | None = _option(values.as_folder, "DIR", "The folder that --cmd runs in a copy of. Default: this one.")
    setup: str | None = _option(values.as_text, "COMMAND", "Run this first, in the same folder.", header=True)
    env: tuple[tuple[str, str], ...] = _option(
        values.as_assignment, "KEY=VALUE", "A variable for the repro.", (), header=True
    )
    data: tuple[Path, ...] = _option(values.as_readable_path, "PATH", "A file or folder that the repro may read.", ())
    gpus: int | None = _option(values.as_count(0), "N", "How many GPUs each run needs.", header=True)
    sandbox: str | None = _option(
        values.as_sandbox, "auto|bwrap|landlock|none", "How the repro is confined. Default: auto."
    )
    allow_network: bool = _flag("Let the repro use the network, and keep its model downloads between runs.")
    untrusted: bool = _flag("The repro is untrusted: require a sandbox, and clone only from known hosts.")
    timeout: float | None = _option(
        values.as_seconds, "SECONDS", "For one run. Default: judged from the passing runs.", header=True
    )
    memory_limit: int | None = _option(values.as_size, "SIZE", "For one run. Default: 80% of the free memory.")
    process_limit: int = _option(values.as_count(8), "N", "Processes and threads in one confined run.", 4096)
    fail_on: re.Pattern[str] | None = _option(
        values.as_pattern, "REGEX", "The bug is this text in the output, whatever the exit status.", header=True
    )
    prints: tuple[str, ...] = _option(
        values.as_text, "LINE", "The bug is that the output has this line; if repeated, all of them.", (), header=True
    )
    diff_output: bool = _flag("The bug is the difference between what the two ends print.", header=True)
    any_failure: bool = _flag("Every failure is the bug.", header=True)
    metric: re.Pattern[str] | None = _option(
        values.as_metric, "REGEX", "The bug is a change in the number that group 1 captures.", header=True
    )
    steady: bool = _flag("The repro is deterministic: run each build once.", header=True)
    scan: bool = _flag("Run every build in range and report every change.", header=True)
    by_date: bool | None = _option(
        values.as_switch,
        "",
        "Between two dates, let every package move. Default: if the lead shows nothing.",
        header=True,
    )
    commits: bool = _flag("Also bisect commits, by overlaying their files on a wheel.")
    repo: tuple[tuple[str, str], ...] = _option(
        values.as_repository, "NAME=URL_OR_PATH", "Where a package's git history is.", ()
    )
    revert: bool = _option(
        values.as_switch, "", "Try reverting the commit on the bad and the newest build. Default: on.", default=True
    )
    locate: bool = _flag("Also find the stage, pass or op of the compiler, and a workaround.")
    newest: bool = _flag("Also say whether the newest build has the bug.")
    max_runs: int | None = _option(values.as_count(2), "N", "Stop with a range after this many runs. Default: 400.")
    max_time: float | None = _option(values.as_seconds, "SECONDS", "Stop with a range after this long.")
    fresh: bool = _flag("Reuse no earlier run.")
    jobs: int | None = _option(values.as_count(1), "N", "The most runs at once. Default: as many as fit.")
    cache_limit: int | None = _option(values.as_size, "SIZE", "The cache's size. Default: from the free disk.")
    cache_dir: Path | None = _option(values.as_path, "DIR", "Where wheels, venvs and run logs are kept.")
    args: tuple[str, ...] = _option(values.as_argument, "ARG", "The script's own arguments.", (), header=True)

    @property
    def output_pattern(self) -> re.Pattern[str] | None:
        """What to search each run's output for, if the bug is defined by that and not by how the run ends."""
        return self.fail_on or self.metric

    @property
    def reads_output(self) -> bool:
        return bool(self.output_pattern or self.prints or self.diff_output)


SPECS: Mapping[str, Spec] = {option.name: option.metadata["spec"] for option in fields(Options)}
# Each defines the bug, so only one may be given.
BUG_KINDS = ("fail_on", "any_failure", "metric", "prints", "diff_output")


def dashed(name: str) -> str:
    """Return an option's spelling as a flag or a header key: `fail_on` becomes `fail-on`."""
    return name.rstrip("_").replace("_", "-")


def variable(name: str) -> str:
    """Return an option's environment variable: `fail_on` becomes `BISECTBOT_FAIL_ON`."""
    return "BISECTBOT_" + dashed(name).replace("-", "_").upper()
