"""`bisectbot sweep`: runs the repros, confirms and bisects their changes, comments, and writes the reports."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisectbot.builds.points import Point, parse_point
from bisectbot.commands.request import stack_modules
from bisectbot.commands.session import Session
from bisectbot.errors import BisectbotError, InputError, as_machine_errors
from bisectbot.github.client import connect, take_token
from bisectbot.options import Options, gather
from bisectbot.progress import Listener
from bisectbot.stacks import load_stacks
from bisectbot.sweep.confirm import ChangeConfirmer
from bisectbot.sweep.detect import is_flaky
from bisectbot.sweep.journal import RECORD_FOLDERS, RUNS_FOLDER, WHEELS_FOLDER, has_records, merge_records, now
from bisectbot.sweep.known_urls import SweepUrls
from bisectbot.sweep.notify import pending_comments, post_comments
from bisectbot.sweep.page import render_page
from bisectbot.sweep.records import PASS_OR_FAIL, SweepChange, SweepRun
from bisectbot.sweep.report import ReproStatus, SweepReport
from bisectbot.sweep.repros import SweepRepro, command_repro, find_repros, repros_of_shard, watched_repros
from bisectbot.sweep.runner import LoadedRepro, SweepRunner
from bisectbot.sweep.state import SweepState
from bisectbot.sweep.summary import current_events
from bisectbot.sweep.watched import read_watched
from bisectbot.system.files import temporary_folder, write_atomically
from bisectbot.system.locks import FileLock


@dataclass(frozen=True)
class SweepOptions:
    """The flags of `bisectbot sweep`."""

    folder: Path | None
    state: Path
    repro_options: Mapping[str, object]
    """The options that apply to every repro."""
    at: str | None = None
    shard: tuple[int, int] = (1, 1)
    run: bool = True
    merge: Sequence[Path] = ()
    comment: bool = False
    issue: str | None = None
    tolerance: float = 0.1
    page: Path | None = None


def run_sweep(sweep: SweepOptions, listener: Listener, deliver: Callable[[SweepReport], None]) -> SweepReport:
    """`deliver` prints or writes the report. Changes count as reported only after it has returned."""
    started, today = time.monotonic(), now()[:10]
    options = gather(sweep.repro_options, {})
    at = _published_point(sweep.at) if sweep.at else None
    with as_machine_errors(), temporary_folder(Path(tempfile.gettempdir())) as scratch:
        sweep.state.mkdir(parents=True, exist_ok=True)
        state = SweepState(sweep.state)
        earlier_changes = {change.id: change for changes in state.changes.values() for change in changes.values()}
        earlier_runs = dict(state.latest)
        _merge_shards(sweep.merge, state)
        all_repros, helpers = _local_repros(sweep, options)
        watches, damaged = read_watched(sweep.state)
        all_repros += watched_repros(watches, {**sweep.repro_options, "cmd": None}, scratch)
        repros = repros_of_shard(all_repros, *sweep.shard)

        # The token leaves the environment before any repro runs, and a missing one is reported before hours are spent.
        if sweep.comment:
            connect()
        else:
            take_token()

        faults: list[str] = []
        if sweep.run:
            urls = SweepUrls(sweep.state, options, load_stacks(options.envs))
            damaged += urls.damaged
            deadline = started + options.max_time if options.max_time else None
            with Session() as session:
                runner = SweepRunner(state, urls, session, listener, at, today)
                faults = _run_repros(repros, runner, ChangeConfirmer(runner, deadline, sweep.tolerance))

        with _lock_state(sweep.state):
            state.refresh()
            report = _make_report(state, repros, earlier_changes)
            report = replace(report, faults=faults, helpers=helpers, damaged=[*state.damaged, *damaged])
            if sweep.merge and not sweep.run:
                report = replace(report, repros=_skip_unswept(report.repros, earlier_runs))
            if sweep.comment:
                names = {repro.name for repro in repros}
                comments = pending_comments(state, all_repros, names, report.events, sweep.issue, today)
                posted, errors = post_comments(state, comments, options.cache_dir)
                report = replace(report, comments=posted, faults=[*faults, *errors])
            _write_page(sweep.page or sweep.state / "index.html", render_page(state, all_repros, report.damaged))
            deliver(report)
            state.add_reported(set(report.new_change_ids) - state.reported)
    return report


def _published_point(text: str) -> Point:
    point = parse_point(text)
    if point.is_git_ref:
        raise InputError(
            f"A sweep keeps a history of published builds, and {point.text} is not one. "
            f"`bisectbot check REPRO --at {point.text}` runs a repro on it."
        )
    return point


def _merge_shards(folders: Sequence[Path], state: SweepState) -> None:
    """Each folder is a shard's state, or holds several of them."""
    for folder in folders:
        entries = sorted(folder.iterdir())
        shards = [path for path in (folder, *entries) if has_records(path)]
        if not shards and any(entry.name not in (*RECORD_FOLDERS, "index.html") for entry in entries):
            raise InputError(f"--merge: {folder} is neither a sweep's state nor a folder of them.")
        for shard in shards:
            SweepState(shard)  # This refuses a newer format before any of it is copied.
            # Watches are not copied. A runner that ran untrusted scripts must not decide what is watched.
            merge_records(shard, state.folder, (RUNS_FOLDER, WHEELS_FOLDER))
    if folders:
        state.refresh()


def _local_repros(sweep: SweepOptions, options: Options) -> tuple[list[SweepRepro], list[str]]:
    """The repros from the folder and from --cmd, and the names of the folder's helper files."""
    repro_options = {**sweep.repro_options, "cmd": None}
    repros: list[SweepRepro] = []
    helpers: list[str] = []
    if sweep.folder:
        installed = {*stack_modules(load_stacks(options.envs)), (options.package or "").replace("-", "_")}
        excluded = [sweep.state, *sweep.merge, *options.data, *filter(None, (options.dir, options.cache_dir))]
        repros, helpers = find_repros(sweep.folder, repro_options, installed, excluded)
    if options.cmd:
        repros.append(command_repro(options.cmd, repro_options))
    return repros, helpers


def _run_repros(repros: Sequence[SweepRepro], runner: SweepRunner, confirmer: ChangeConfirmer) -> list[str]:
    """Returns a message for each repro whose change could not be confirmed or bisected because of an error."""
    faults: dict[str, str] = {}

    def for_each(loaded_repros: Sequence[LoadedRepro], step: Callable[[LoadedRepro], None]) -> None:
        for loaded in loaded_repros:
            if loaded.name in faults:
                continue
            try:
                step(loaded)
            except BisectbotError as error:
                faults[loaded.name] = f"A change in {loaded.name} is left for the next sweep: {error}"

    runner.urls.copy_to_cache()
    try:
        runnable = [loaded for repro in repros if (loaded := runner.load(repro))]
        # Repros that need the same packages run one after another, so that a full cache evicts none too early.
        runnable.sort(key=lambda loaded: (loaded.request.lead, sorted(map(str, loaded.request.requirements))))
        # Bisections left by an earlier sweep go first. Otherwise long sweeps might never have time for them.
        for_each(runnable, confirmer.bisect)
        ran = [loaded for loaded in runnable if runner.run(loaded)]
        runner.mark_broken_builds(ran)
        for_each(ran, confirmer.confirm)
        for_each(ran, confirmer.bisect)
    finally:
        runner.urls.copy_from_cache()
    return list(faults.values())


def _make_report(state: SweepState, repros: Sequence[SweepRepro], earlier: Mapping[str, SweepChange]) -> SweepReport:
    """`earlier` holds, by id, the changes that the state had before this sweep merged or ran anything."""
    statuses = [_status(state, repro) for repro in repros if repro.name in state.latest]
    changes = [
        change
        for repro in repros
        for change in state.changes[repro.name].values()
        if change.awaits_bisection or change.id not in state.reported or earlier.get(change.id) != change
    ]
    # A shard has reported its own changes, but they are not in `earlier`, so they are new to the sweep that merges it.
    old_ids = {change.id for change in earlier.values() if change.id in state.reported and change.status != "suspected"}
    new_ids = {change.id for change in changes if change.id not in old_ids and change.status != "suspected"}
    return SweepReport(statuses, changes, new_ids, current_events(state, [status.run for status in statuses]))


def _status(state: SweepState, repro: SweepRepro) -> ReproStatus:
    run = state.latest[repro.name]
    history = state.history(repro.name, run.recipe).values()
    results = sum(past.outcome in PASS_OR_FAIL for past in history)
    baseline = run.outcome in PASS_OR_FAIL and results == 1
    return ReproStatus(replace(run, output=state.output_of(run)), repro.issue, is_flaky(history), baseline)


def _skip_unswept(statuses: Sequence[ReproStatus], earlier_runs: Mapping[str, SweepRun]) -> list[ReproStatus]:
    """After a merge, show the repros of a shard that never ran as skipped, and not with their old outcomes."""

    def is_unswept(run: SweepRun) -> bool:
        earlier = earlier_runs.get(run.repro)
        return earlier is not None and (earlier.date, earlier.build) == (run.date, run.build)

    def as_skipped(run: SweepRun) -> SweepRun:
        return replace(run, outcome="skip", tests={}, detail=f"not swept this time; on {run.date} it was {run.outcome}")

    if all(is_unswept(status.run) for status in statuses):  # The same shards were merged again.
        return list(statuses)
    return [replace(status, run=as_skipped(status.run)) if is_unswept(status.run) else status for status in statuses]


def _lock_state(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Sweeps that share a state folder comment and write the page one at a time."""
    try:
        return FileLock(folder, fcntl.LOCK_EX, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:  # NFS cannot lock a folder. Each comment's key still prevents duplicates.
        return contextlib.nullcontext()


def _write_page(path: Path, html: str) -> None:
    if path.exists() and (path.is_symlink() or not path.is_file()):  # Renaming would replace the link or the device.
        path.write_bytes(html.encode())
    else:
        write_atomically(path, html.encode())
