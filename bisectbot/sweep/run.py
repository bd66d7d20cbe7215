"""`bisectbot sweep`: runs the repros, confirms and bisects their changes, comments, and writes the reports."""

import contextlib
import fcntl
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from bisectbot.builds.points import parse_point
from bisectbot.commands.setup.request import stack_modules
from bisectbot.commands.setup.session import Session
from bisectbot.errors import BisectbotError, InputError, as_machine_errors
from bisectbot.github.client import connect, take_token
from bisectbot.options import Options, gather
from bisectbot.options.layers import variables_as_flags
from bisectbot.progress import Listener
from bisectbot.stacks import load_stacks
from bisectbot.sweep import notify
from bisectbot.sweep.branch import DEFAULT_BRANCH, synced
from bisectbot.sweep.changes import current_events, fails_everywhere, is_flaky
from bisectbot.sweep.confirm import ChangeConfirmer
from bisectbot.sweep.known_urls import SweepUrls
from bisectbot.sweep.page import render_page
from bisectbot.sweep.records import PASS_OR_FAIL, SweepChange, SweepRun
from bisectbot.sweep.report import ReproStatus, SweepReport
from bisectbot.sweep.repros import SweepRepro, command_repro, find_repros, repros_of_shard, watched_repro
from bisectbot.sweep.runner import Sweep
from bisectbot.sweep.state import RECORD_FOLDERS, SweepState, merge_records, record_files
from bisectbot.sweep.watched import read_watched
from bisectbot.system.files import FileLock, write_atomically

# These options do not apply to every repro, but as environment variables they would.
_OPTIONS_FOR_SOME_REPROS = ("cmd", "max_time", "data", "env", "setup", "dir")


@dataclass(frozen=True)
class SweepOptions:
    """The flags that only `bisectbot sweep` has."""

    folder: Path | None
    state: Path
    at: str | None
    shard: tuple[int, int]
    run: bool
    merge: Sequence[Path]
    comment: bool
    issue: str | None
    tolerance: float
    state_remote: str | None
    state_branch: str | None
    push: bool
    page_file: Path | None


def run_sweep(
    flags: SweepOptions, given: Mapping[str, object], listener: Listener, deliver: Callable[[SweepReport], None]
) -> SweepReport:
    """`given` has the options for the repros. Changes count as reported once `deliver` has written the report."""
    options, today = gather(given, {}), datetime.now(UTC).date().isoformat()
    given = {**variables_as_flags(given, _OPTIONS_FOR_SOME_REPROS), "cmd": None, "max_time": None}
    if not options.cmd and not flags.folder:
        raise InputError("Name a folder of repros, or give --cmd.")
    at = parse_point(flags.at) if flags.at else None
    if at and at.is_git_ref:
        advice = f"`bisectbot check REPRO --at {at.text}` runs a repro on it."
        raise InputError(f"A sweep keeps a history of published builds, and {at.text} is not one. {advice}")
    remote = flags.state_remote or ("origin" if flags.state_branch else None)
    branch = synced(flags.state, remote, flags.state_branch or DEFAULT_BRANCH, push=flags.push)

    with as_machine_errors(), branch, Session() as session:
        deadline = time.monotonic() + (options.max_time or math.inf)
        flags.state.mkdir(parents=True, exist_ok=True)
        state = SweepState(flags.state)
        earlier_changes = {change.id: change for changes in state.changes.values() for change in changes.values()}
        earlier_runs = dict(state.latest) if flags.merge and not flags.run else {}
        if flags.merge:
            _merge_shards(flags.merge, flags.state)
            state.reload()
        all_repros, helpers = _local_repros(flags, options, given)
        watches, damaged = read_watched(flags.state)
        all_repros += [watched_repro(watch, given, session.scratch) for watch in watches]
        repros = repros_of_shard(all_repros, *flags.shard)

        # The token leaves the environment before any repro runs, and a missing one is reported before hours are spent.
        if flags.comment:
            connect()
        take_token()
        faults: list[str] = []
        if flags.run:
            urls = SweepUrls(flags.state, options)
            damaged += urls.damaged
            with urls.shared_with_cache():
                sweep = Sweep(state, urls, session, listener, at, today)
                faults = _run_repros(sweep, repros, deadline, flags.tolerance)

        with _lock_state(flags.state):
            state.reload()  # Shards that share the folder may have added to it.
            names, damaged = [repro.name for repro in repros], state.damaged + damaged
            events = current_events(state, [state.latest[name] for name in names if name in state.latest])
            comments: list[notify.Comment] = []
            if flags.comment:
                issues = {repro.name: repro.issue or flags.issue for repro in all_repros}
                comments += notify.change_comments(state, issues, names)
                comments += notify.cannot_run_comments(state, repros)
                comments += notify.already_passing_comments(state, repros)
                comments += notify.event_comments(state, events, flags.issue)
            posted, errors = notify.post_comments(state, comments, options.cache_dir)
            statuses = _statuses(state, repros, earlier_runs)
            changes, new_ids = _changes_to_report(state, names, earlier_changes)
            report = SweepReport(statuses, changes, new_ids, events, posted, faults + errors, damaged, helpers)
            _write_page(flags.page_file or flags.state / "index.html", render_page(state, all_repros, damaged))
            deliver(report)
            if unreported := new_ids - state.reported:
                state.add("reported", changes=sorted(unreported))
    return report


def _merge_shards(folders: Sequence[Path], state: Path) -> None:
    """Each folder is a shard's state, or holds several of them."""
    for folder in folders:
        entries = sorted(folder.iterdir())
        shards = [path for path in (folder, *entries) if any(record_files(path))]
        if not shards and any(entry.name not in (*RECORD_FOLDERS, "index.html") for entry in entries):
            raise InputError(f"--merge: {folder} is neither a sweep's state nor a folder of them.")
        for shard in shards:
            SweepState(shard)  # This refuses a newer format before any of it is copied.
            # Watches are not copied. A runner that ran untrusted scripts must not decide what is watched.
            merge_records(shard, state, ("nights", "wheels"))


def _local_repros(
    flags: SweepOptions, options: Options, given: Mapping[str, object]
) -> tuple[list[SweepRepro], list[str]]:
    """The repros from the folder and from --cmd, and the names of the folder's helper files."""
    installed = {*stack_modules(load_stacks(options.envs)), (options.package or "").replace("-", "_")}
    excluded = [flags.state, *flags.merge, *options.data, *filter(None, (options.dir, options.cache_dir))]
    repros, helpers = find_repros(flags.folder, given, installed, excluded) if flags.folder else ([], [])
    if options.cmd:
        repros.append(command_repro(options.cmd, given))
    return repros, helpers


def _run_repros(sweep: Sweep, repros: Sequence[SweepRepro], deadline: float, tolerance: float) -> list[str]:
    """Returns a message for each repro whose change could not be confirmed or bisected because of an error."""
    faults: dict[str, str] = {}

    def for_each(confirmers: Sequence[ChangeConfirmer], step: Callable[[ChangeConfirmer], None]) -> None:
        for confirmer in confirmers:
            name = confirmer.runner.repro.name
            try:
                if name not in faults:
                    step(confirmer)
            except BisectbotError as error:
                faults[name] = f"A change in {name} is left for the next sweep: {error}"

    runners = list(filter(None, map(sweep.load, repros)))
    # Repros that need the same packages run one after another, so that a full cache evicts none too early.
    runners.sort(key=lambda runner: (runner.request.lead, sorted(map(str, runner.request.requirements))))
    confirmers = [ChangeConfirmer(runner, deadline, tolerance) for runner in runners]
    # Bisections left by an earlier sweep go first. Otherwise long sweeps might never have time for them.
    for_each(confirmers, ChangeConfirmer.bisect)
    ran = [confirmer for confirmer in confirmers if confirmer.runner.run()]
    for build in dict.fromkeys(sweep.build_for(confirmer.runner.request) for confirmer in ran):
        for run in fails_everywhere((confirmer.runner.history for confirmer in ran), build):
            sweep.state.add_run(replace(run, outcome="broken", tests={}))
    for_each(ran, ChangeConfirmer.confirm)
    for_each(ran, ChangeConfirmer.bisect)
    return list(faults.values())


def _statuses(
    state: SweepState, repros: Sequence[SweepRepro], before_merge: Mapping[str, SweepRun]
) -> list[ReproStatus]:
    """After a merge, the repros of a shard that never ran are shown as skipped, and not with their old outcomes."""
    runs = {repro: state.latest[repro.name] for repro in repros if repro.name in state.latest}
    old_runs = {(run.repro, run.date, run.build) for run in before_merge.values()}
    unswept = {repro for repro, run in runs.items() if (run.repro, run.date, run.build) in old_runs}
    statuses = []
    for repro, run in runs.items():
        history = state.history(repro.name, run.recipe)
        baseline = run.outcome in PASS_OR_FAIL and sum(past.outcome in PASS_OR_FAIL for past in history.values()) == 1
        run = replace(run, output=state.output_of(run))
        if repro in unswept and len(unswept) < len(runs):  # If all are old, the same shards were merged again.
            detail = f"not swept this time; on {run.date} it was {run.outcome}"
            run = replace(run, outcome="skip", tests={}, detail=detail)
        statuses.append(ReproStatus(run, repro.issue, is_flaky(history), baseline))
    return statuses


def _changes_to_report(
    state: SweepState, repros: Sequence[str], earlier: Mapping[str, SweepChange]
) -> tuple[list[SweepChange], set[str]]:
    """Also returns the ids of the new ones. `earlier` has the state's changes before this sweep merged or ran."""
    changes, new_ids = [], set()
    for change in (change for repro in repros for change in state.changes[repro].values()):
        # A shard has reported its own changes, but they are not in `earlier`, so they are new to a sweep that merges.
        reported = earlier.get(change.id) if change.id in state.reported else None
        if change.awaits_bisection or change != reported:
            changes.append(change)
            if change.status != "suspected" and (not reported or reported.status in ("suspected", "dismissed")):
                new_ids.add(change.id)
    return changes, new_ids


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
