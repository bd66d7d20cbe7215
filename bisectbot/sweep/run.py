"""One sweep from start to end."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisectbot.builds.points import parse_point
from bisectbot.commands.request import stack_modules
from bisectbot.commands.session import Session
from bisectbot.errors import BisectbotError, InputError, as_machine_errors
from bisectbot.options import Options, gather
from bisectbot.progress import Listener
from bisectbot.stacks import load_stacks
from bisectbot.sweep import notify
from bisectbot.sweep.confirm import ChangeConfirmer
from bisectbot.sweep.detect import is_flaky
from bisectbot.sweep.journal import NIGHTS, SHELVES, WHEELS, holds_records, now, unite
from bisectbot.sweep.known_urls import SweepUrls
from bisectbot.sweep.page import render_page
from bisectbot.sweep.records import DECIDED, SweepChange, SweepRun
from bisectbot.sweep.report import Row, SweepReport
from bisectbot.sweep.repros import SweepRepro, command_repro, find_repros, share, watched_repros
from bisectbot.sweep.runner import Ready, SweepRunner
from bisectbot.sweep.state import SweepState
from bisectbot.sweep.summary import current_events
from bisectbot.sweep.watched import read_watched
from bisectbot.system.files import temporary_folder


@dataclass(frozen=True)
class SweepOptions:
    folder: Path | None
    state: Path
    given: Mapping[str, object]
    """Options for every repro."""
    at: str | None = None
    shard: tuple[int, int] = (1, 1)
    run: bool = True
    merge: Sequence[Path] = ()
    comment: bool = False
    issue: str | None = None
    tolerance: float = 0.1
    page: Path | None = None


def run_sweep(orders: SweepOptions, listener: Listener, deliver: Callable[[SweepReport], None]) -> SweepReport:
    """Changes count as reported only once `deliver` has returned."""
    started, today = time.monotonic(), now()[:10]
    options = gather(orders.given, {})
    at = parse_point(orders.at) if orders.at else None
    if at and at.is_git_ref:
        raise InputError(
            f"A sweep keeps a history of published builds, and {at.text} is not one. "
            f"`bisectbot check REPRO --at {at.text}` runs a repro on it."
        )
    with as_machine_errors(), temporary_folder(Path(tempfile.gettempdir())) as scratch:
        orders.state.mkdir(parents=True, exist_ok=True)
        state = SweepState(orders.state)
        known = {change.id: change for changes in state.changes.values() for change in changes.values()}
        before = dict(state.latest)
        _merge(orders.merge, state)
        repros, helpers, damaged = _gather_repros(orders, options, scratch)
        ours = share(repros, *orders.shard)
        _secure_token(orders.comment)
        faults: list[str] = []
        if orders.run:
            wheels = SweepUrls(orders.state, options, load_stacks(options.envs))
            damaged += wheels.damaged
            with Session() as commons:
                nightly = SweepRunner(state, wheels, commons, listener, at, today)
                deadline = started + options.max_time if options.max_time else None
                faults += _run(ours, ChangeConfirmer(nightly, deadline, orders.tolerance))
        with _alone(orders.state):
            state.refresh()
            tidings = replace(_tidings(state, ours, known), faults=faults, helpers=helpers)
            tidings = replace(tidings, damaged=[*state.damaged, *damaged])
            if orders.merge and not orders.run:
                tidings = replace(tidings, rows=list(_marking_unswept(tidings.rows, before)))
            if orders.comment:
                names = {repro.name for repro in ours}
                comments = list(notify.pending_comments(state, repros, names, tidings.events, orders.issue, today))
                posted, refused = notify.post(state, comments, options.cache_dir)
                tidings = replace(tidings, comments=posted, faults=[*faults, *refused])
            _replace_file(orders.page or orders.state / "index.html", render_page(state, repros, tidings.damaged))
            deliver(tidings)
            state.add_reported(set(tidings.new) - state.reported)
    return tidings


def _run(repros: Sequence[SweepRepro], inquiry: ChangeConfirmer) -> list[str]:
    nightly, faults = inquiry.nightly, {}

    def attempt(step: Callable[[Ready], None], some: Sequence[Ready]) -> None:
        for ready in some:
            try:
                if ready.repro.name not in faults:
                    step(ready)
            except BisectbotError as error:
                faults[ready.repro.name] = f"A change in {ready.repro.name} is left for the next sweep: {error}"

    nightly.wheels.fill_cache()
    try:
        # Neighbours that need the same packages, so that a full cache evicts none that is still wanted.
        sound = sorted(
            filter(None, map(nightly.read, repros)),
            key=lambda one: (one.request.lead, sorted(map(str, one.request.stated))),
        )
        attempt(inquiry.bisect, sound)  # Those left over go first, or long nights would starve them.
        ran = [ready for ready in sound if nightly.run(ready)]
        nightly.set_wrecks_aside(ran)
        attempt(inquiry.confirm, ran)
        attempt(inquiry.bisect, ran)
    finally:
        nightly.wheels.learn_from_cache()
    return list(faults.values())


def _gather_repros(
    orders: SweepOptions, options: Options, scratch: Path
) -> tuple[list[SweepRepro], list[str], list[str]]:
    given = {**orders.given, "cmd": None}
    repros: list[SweepRepro] = []
    helpers: list[str] = []
    if orders.folder:
        packages = {*stack_modules(load_stacks(options.envs)), (options.package or "").replace("-", "_")}
        leave = [orders.state, *orders.merge, *options.data, *filter(None, (options.dir, options.cache_dir))]
        repros, helpers = find_repros(orders.folder, given, packages, leave)
    if options.cmd:
        repros.append(command_repro(options.cmd, given))
    watches, damaged = read_watched(orders.state)
    return [*repros, *watched_repros(watches, given, scratch)], helpers, damaged


def _merge(folders: Sequence[Path], state: SweepState) -> None:
    for folder in folders:
        shards = [one for one in (folder, *sorted(folder.iterdir())) if holds_records(one)]
        if not shards and any(entry.name not in (*SHELVES, "index.html") for entry in folder.iterdir()):
            raise InputError(f"--merge: {folder} is neither a sweep's state nor a folder of them.")
        for shard in shards:
            # A runner that ran strangers' scripts does not get to say what is watched.
            SweepState(shard)  # Refuses a newer format before any of it is copied.
            unite(shard, state.folder, (NIGHTS, WHEELS))
    if folders:
        state.refresh()


def _tidings(state: SweepState, repros: Sequence[SweepRepro], known: Mapping[str, SweepChange]) -> SweepReport:
    rows = []
    for repro in repros:
        if night := state.latest.get(repro.name):
            history = state.history(repro.name, night.recipe).values()
            first = night.outcome in DECIDED and sum(one.outcome in DECIDED for one in history) == 1
            rows.append(Row(replace(night, output=state.output_of(night)), repro.issue, is_flaky(history), first))
    every = [change for repro in repros for change in state.changes[repro.name].values()]
    changes = [one for one in every if one.waiting or one.id not in state.reported or known.get(one.id) != one]
    # A shard has reported its own, but they are news to the sweep that merges them.
    old = {id for id, one in known.items() if id in state.reported and one.status != "suspected"}
    new = {one.id for one in changes if one.id not in old and one.status != "suspected"}
    events = current_events(state, {row.night.repro: row.night for row in rows})
    return SweepReport(rows, changes, new, events, (), (), (), ())


def _marking_unswept(rows: Sequence[Row], before: Mapping[str, SweepRun]) -> Iterator[Row]:
    """A shard that never ran must not pass for one that found nothing."""
    fresh = [row for row in rows if _moment(row.night) != _moment(before.get(row.night.repro))]
    for row in rows:
        said = f"not swept this time; on {row.night.date} it was {row.night.outcome}"
        unswept = fresh and _moment(row.night) == _moment(before.get(row.night.repro))
        yield replace(row, night=replace(row.night, outcome="skip", tests={}, detail=said)) if unswept else row


def _moment(night: SweepRun | None) -> object:
    return night and (night.date, night.build)


def _secure_token(needed: bool) -> None:
    """Before any repro runs: it leaves the environment, and a missing one is named before hours are spent."""
    if needed or {"GITHUB_TOKEN", "GH_TOKEN"} & os.environ.keys():
        from bisectbot.github.client import connect, take_token

        (connect if needed else take_token)()


@contextlib.contextmanager
def _alone(state: Path) -> Iterator[None]:
    """Sweeps that share a folder take turns to comment and to draw the page."""
    descriptor = os.open(state, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with contextlib.suppress(OSError):  # NFS locks no folder. Each comment's key still keeps it single.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _replace_file(path: Path, text: str) -> None:
    if path.exists() and (path.is_symlink() or not path.is_file()):
        path.write_text(text, encoding="utf-8")
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
