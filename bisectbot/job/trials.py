"""Builds made ready to run, and the workshop that readies them."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.errors import Untestable
from bisectbot.job.plan import Plan
from bisectbot.machine.process import free_memory
from bisectbot.machine.workspace import cache_root, workspace
from bisectbot.probe import wants
from bisectbot.probe.lab import Lab
from bisectbot.probe.launcher import Launcher, site_files, telling_variables
from bisectbot.probe.outcome import failure_of
from bisectbot.probe.run import Run
from bisectbot.probe.runlog import Load, RunLog
from bisectbot.timeline.builds import Build
from bisectbot.timeline.pairing import Pairer, Pairing
from bisectbot.timeline.stacks import TORCH
from bisectbot.venvs.lock import Lock
from bisectbot.venvs.resolve import Resolver
from bisectbot.venvs.stock import Say, open_stock
from bisectbot.words import quote

_MEMORY_SHARE = 0.8


@dataclass
class Trial:
    """One environment and its runs; or, with `obstacle`, the reason why there is none."""

    version: str
    pairing: Pairing | None = None
    lock: Lock | None = None
    load: Load | None = None
    obstacle: str | None = None
    notes: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)

    @property
    def loaded(self) -> bool:
        return self.load is not None and self.load.run.clean


@dataclass
class Workshop:
    lab: Lab
    resolver: Resolver
    inherited_versions: dict[str, str]

    def prepare(self, build: Build, pairer: Pairer, voice: Callable[[str], Say]) -> Trial:
        """The first pairing that loads. If none does, the likeliest: its import error may be the bug."""
        first: Trial | None = None
        try:
            voice(str(build.version))("resolve", "")
            for pairing in pairer.pairings(build):
                trial = self._try(pairing, voice(str(pairing.lead.version)))
                if trial.loaded:
                    if first:
                        trial.notes.append(_neighbour_note(first, trial))
                    return trial
                if first is None or (trial.load and not first.load):
                    first = trial
                if trial.load and _no_torch_would_help(trial.load.run):
                    break
        except Untestable as error:
            first = first or Trial(pairer.spelling(build), obstacle=str(error))
        assert first
        return first

    def prepare_lock(self, version: str, lock: Lock, say: Say) -> Trial:
        try:
            return Trial(version, None, lock, self.lab.load(lock, say), notes=list(lock.notes))
        except Untestable as error:
            return Trial(version, obstacle=str(error))

    def _try(self, pairing: Pairing, say: Say) -> Trial:
        version = str(pairing.lead.version)
        try:
            trial = self.prepare_lock(version, self.resolver.lock(pairing), say)
        except Untestable as error:
            trial = Trial(version, obstacle=str(error))
        trial.pairing = pairing
        trial.notes += pairing.warnings
        return trial


def _no_torch_would_help(run: Run) -> bool:
    """Another torch is gigabytes, and mends neither a missing GPU nor a missing project."""
    absent = any(link.type == "ModuleNotFoundError" and "'torch" not in link.message for link in run.chain)
    return absent or wants.lacks_gpu(run)


def _neighbour_note(first: Trial, chosen: Trial) -> str:
    torches = [one.pairing and one.pairing.wheel(TORCH) for one in (first, chosen)]
    tried, taken = (torch.version if torch else "?" for torch in torches)
    failure = first.load and failure_of(first.load.run)
    reason = quote(failure.summary, 120) if failure else first.obstacle
    return f"{chosen.version} did not work with torch {tried} ({reason}), so it ran with {taken}."


@contextlib.contextmanager
def open_workshop(plan: Plan, pairer: Pairer) -> Iterator[Workshop]:
    options, script, inherited = plan.options, plan.script, plan.request.inherited
    assert script
    cache, gpus = cache_root(options.cache_dir).resolve(), pairer.preference.gpus
    pattern = options.fail_on or options.metric
    # All that could change a verdict, other than the venv. The points are not part of it.
    experiment = {
        "script": [script.digest, script.path.name, options.args],
        "bug": [options.fail_on and options.fail_on.pattern, options.metric and options.metric.pattern],
        "judging": [options.any_failure, options.steady, options.timeout, options.memory_limit],
        "wanted": [options.cuda, sorted(map(str, pairer.needs.requirements))],
        "gpus": list(map(str, gpus)),
        "variables": telling_variables(script),
        "inherited": inherited and [inherited.sites, inherited.packages],
    }
    log = RunLog(cache / "runs", experiment, options.fresh)
    with (
        open_stock(options, plan.catalog.pypi_url, inherited, site_files()) as stock,
        workspace(Path(tempfile.gettempdir())) as scratch,
    ):
        sites = inherited.sites if inherited else ()
        memory = options.memory_limit or _MEMORY_SHARE * free_memory()
        launcher = Launcher(
            script, options.args, plan.installed_modules, sites, pattern, memory, scratch, log.keep_output
        )
        lab = Lab(stock, launcher, log, gpus, timed=bool(options.metric))
        yield Workshop(lab, Resolver(stock.uv, pairer), dict(pairer.needs.inherited))
