"""From the two builds beside the change to a compare link and, with `--commits`, the commit."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from bisectbot.builds.repositories import given_repository, published_repository
from bisectbot.environments.installed import Origin
from bisectbot.git.history import Commit, History, NoCommit, open_history, web_address
from bisectbot.git.packaging import native_files
from bisectbot.git.reverts import by_traceback, original_of
from bisectbot.git.sources import PackageSource, WheelFiles
from bisectbot.job.boundary import Boundary
from bisectbot.job.commit_trials import describe_commit
from bisectbot.job.descent import Descent, Ends, Reached
from bisectbot.job.overlays import Overlays
from bisectbot.job.trials import LaidCommit, Trial
from bisectbot.job.unbuilt_code import why_not_the_culprit
from bisectbot.report.result import CommitRecord, OverlayRecord
from bisectbot.search.outcome import Outcome
from bisectbot.stacks import stack_for
from bisectbot.stages.swaps import Blame
from bisectbot.system.files import cache_root
from bisectbot.text import count, listing, plain, quote, shorten, some_of

_FILES_NAMED = 50
_WHY_NO_COMMIT = {
    Ends.STAYED: "The shipped files of {} alone do not carry the change, so it is in native code or a dependency.",
    Ends.MIXED: "The shipped files of {} carry the change on only one wheel: native code or a dependency has a part.",
    Ends.UNCHECKED: "The source of {} does not run over the other wheel, and no commit was shown to be the cause.",
    Ends.CARRIED: "The shipped files of {} carry the change, but no commit was shown to do so by itself.",
}


@dataclass
class Trail:
    boundary: Boundary
    compare: dict[str, str] = field(default_factory=dict)
    commits: list[CommitRecord] = field(default_factory=list)
    shown: bool = False
    """The one commit in `commits` was seen to make the change."""
    overlays: list[OverlayRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    in_the_wheels: bool = False
    """The behaviour stayed with the wheels, whichever commit was laid over them."""
    narrowed: list[tuple[int, LaidCommit]] = field(default_factory=list)
    """Where a side was a commit: the two commits beside the change, each with the candidate that ran it."""

    def link(self) -> None:
        """Compare links from the hashes that the wheels record, which needs no repository."""
        for package in self._packages():
            earlier, later = (
                self._laid_over(trial, package) or _origin(trial, package).commit for trial in self._trials()
            )
            if earlier and later:
                self._link(package, earlier, later)

    def descend(self) -> None:
        reasons = []
        for package in self._packages():
            try:
                with self._history(package) as history:
                    self._descend(package, history)
            except NoCommit as reason:
                reasons.append(f"No commit of {package}: {reason}.")
            if self.shown:
                return
        self.notes += reasons

    def _history(self, package: str) -> contextlib.AbstractContextManager[History]:
        plan = self.boundary.bench.plan
        if any(self._laid_over(trial, package) for trial in self._trials()):
            return contextlib.nullcontext(plan.commits.history)
        if not (where := self._repository(package)):
            raise NoCommit(f"its repository is unknown; --repo {package}=URL_OR_PATH names one")
        self.boundary.bench.voice(package)("history", plain(where))
        return open_history(where, cache_root(plan.options.cache_dir), plan.options.offline)

    def _laid_over(self, trial: Trial, package: str) -> str | None:
        return trial.commit.sha if trial.commit and package == self.boundary.bench.plan.stack.lead else None

    def _trials(self) -> list[Trial]:
        """The two sides in time order."""
        return [self.boundary.bench.trials[one] for one in self.boundary.sides]

    def _packages(self) -> list[str]:
        blame, lead = self.boundary.blame, self.boundary.bench.plan.stack.lead
        names = (blame.carriers or blame.unseparated) if blame else [lead]
        locks = [trial.lock for trial in self._trials()]
        both = [name for name in names if all(lock and name in lock.pins for lock in locks)]
        return sorted(both, key=lambda name: name != lead)

    def _repository(self, package: str) -> str | None:
        plan = self.boundary.bench.plan
        return given_repository(plan.options, package, plan.request.stacks) or self._published(package)

    def _published(self, package: str) -> str | None:
        bench, in_metadata = self.boundary.bench, _origin(self._trials()[1], package).repository
        return published_repository(bench.plan.options, stack_for(bench.pairer.stacks, package), in_metadata)

    def _web(self, package: str) -> str | None:
        return web_address(self._repository(package)) or web_address(self._published(package))

    def _link(self, package: str, earlier: str, later: str) -> None:
        if (web := self._web(package)) and earlier != later:
            self.compare[package] = f"{web}/compare/{earlier}...{later}"

    def _descend(self, package: str, history: History) -> None:
        boundary, bench = self.boundary, self.boundary.bench
        first, last = (self._shipped(trial, package) for trial in self._trials())
        sources = PackageSource(history, stack_for(bench.pairer.stacks, package), (first, last))
        earlier, later = sources.ends
        if not (fork := history.merge_base(earlier, later)):
            raise NoCommit("the two builds' commits share no history; the clone may be shallow")
        self._link(package, fork, later)
        # Where a swap has shown this package alone to carry the change, that mix holds all else still.
        hosts = boundary.sides[0], boundary.changed_mixes.get(package, boundary.sides[1])
        overlays = Overlays(bench, boundary.hunt, sources, package, hosts)
        alone = bool(boundary.blame and boundary.blame == Blame((package,)))
        descent = Descent(overlays, Outcome.FAIL if boundary.fix else Outcome.PASS, alone)
        try:
            commits = history.after(fork, later)
            if reached := descent.find(commits):
                self._name_unless_in_doubt(descent, reached, commits)
            else:
                self.in_the_wheels = descent.ends is Ends.STAYED
                ends = [source.commit for source in sources.built_from] if self.in_the_wheels else sources.ends
                base = history.merge_base(*ends) or fork
                unshared = [commit for end in ends for commit in history.log(f"{base}..{end}")]
                self._list_suspects(descent, [*sources.maybe_not_in_earlier(), *unshared])
            if not first.laid_over and not last.laid_over:
                hows = [source.how for source in sources.built_from]
                self.notes.append(f"The earlier wheel was matched by {hows[0]}, the later by {hows[1]}.")
        finally:
            verdicts = boundary.hunt.bench.tallies()
            self.overlays += [
                OverlayRecord(package, sha, str(sources.wheels[side].version), str(verdicts[candidate].verdict))
                for sha, side, candidate in overlays.tried.values()
                if candidate in verdicts
            ]

    def _list_suspects(self, descent: Descent, commits: Sequence[Commit]) -> None:
        sources, package = descent.overlays.sources, descent.overlays.package
        cleared = descent.ends is Ends.STAYED
        # A shipped table, such as torch's native_functions.yaml, may be compiled in too.
        suspects = [
            commit
            for commit in commits
            if sources.changes_native(commit)
            or native_files(commit.files)
            or (not cleared and sources.changes_shipped(commit))
        ]
        self.commits += [self._record(package, commit) for commit in by_traceback(suspects, self._traceback_files())]
        left = f"That leaves {count(len(suspects), 'suspect')} among {count(len(commits), 'commit')}."
        self.notes += [f"{_WHY_NO_COMMIT[descent.ends].format(package)} {left}", *descent.notes]

    def _name_unless_in_doubt(self, descent: Descent, reached: Reached, commits: Sequence[Commit]) -> None:
        overlays, sources, last = descent.overlays, descent.overlays.sources, reached.suspects[-1]
        unbuilt = any(wheel.laid_over for wheel in sources.wheels)
        if unbuilt and (doubt := why_not_the_culprit(overlays, last, reached.sides[1], self.boundary.fix)):
            later = commits[commits.index(last) + 1 :] if last in commits else []
            suspects = [
                *reached.suspects,
                *(commit for commit in later if sources.changes_shipped(commit) or sources.changes_native(commit)),
            ]
            self.commits += [self._record(overlays.package, commit) for commit in suspects]
            self.notes.append(doubt)
        else:
            self._name(descent, reached, sum(map(sources.changes_shipped, commits)))

    def _name(self, descent: Descent, reached: Reached, searched: int) -> None:
        overlays = descent.overlays
        package, sources, last = overlays.package, overlays.sources, reached.suspects[-1]
        self.shown = len(reached.suspects) == 1
        original = original_of(last, sources.history) if self.shown else None
        self.commits = [self._record(package, commit, original) for commit in reached.suspects]
        was, now = ("fails", "passes") if self.boundary.fix else ("passes", "fails")
        among = "" if self.shown else f" The {len(reached.suspects) - 1} between them gave no verdict."
        wheels = [f"{package} {sources.wheels[side].version}" for side in reached.sides]
        shas = reached.before, last.sha
        if wheels[0] == wheels[1]:
            seen = f"Laid over {wheels[0]}, {shas[0][:10]} {was} and {shas[1][:10]} {now}.{among}"
        else:
            seen = (
                f"Laid over {wheels[0]}, {shas[0][:10]} {was}. Over {wheels[1]}, {shas[1][:10]} {now}, and no other "
                "commit between those wheels changes native code."
            )
        self.notes += [
            seen,
            *descent.notes,
            *([f"It is a cherry-pick of {original.sha[:10]} on main."] if original else []),
            f"Shipped files change in {count(searched, 'commit')}; {count(len(overlays.tried), 'overlay')} ran.",
        ]
        if any(wheel.laid_over for wheel in sources.wheels):
            self._narrow_sides(overlays, reached)

    def _narrow_sides(self, overlays: Overlays, reached: Reached) -> None:
        sources, last, where = overlays.sources, reached.suspects[-1], self.boundary.bench.plan.commits.where
        for sha, side in zip((reached.before, last.sha), reached.sides, strict=True):
            candidate = overlays.candidate(sha, side)
            assert candidate is not None
            self.narrowed.append((candidate, describe_commit(sources, side, sha, where)))
        if self.shown and (
            unbuilt := [path for path in self.narrowed[1][1].native_differences or () if path in last.files]
        ):
            self.notes.append(
                f"{last.sha[:10]} also changes {listing(some_of(list(map(quote, unbuilt))))}, which the wheel was not "
                "built with. Only its shipped files were run, and a full build of it may behave differently."
            )

    def _shipped(self, trial: Trial, package: str) -> WheelFiles:
        assert trial.lock and trial.pairing
        bench, laid_over = self.boundary.bench, self._laid_over(trial, package)
        return bench.workshop.shipped(trial.lock, trial.pairing, package, bench.voice(trial.version), laid_over)

    def _traceback_files(self) -> set[str]:
        runs = self.boundary.bench.trials[self.boundary.bad].runs
        frames = {frame.file for run in runs for link in run.chain for frame in link.frames if not frame.in_script}
        return frames | {name for run in runs for name in re.findall(r"\b\w+\.(?:cpp|cc|cu|cuh|h|c)\b", run.tail)}

    def _record(self, package: str, commit: Commit, original: Commit | None = None) -> CommitRecord:
        web = self._web(package)
        return CommitRecord(
            commit.sha,
            shorten(commit.subject, 200),
            package,
            commit.pull_request,
            f"{web}/commit/{commit.sha}" if web else None,
            tuple(map(plain, commit.files[:_FILES_NAMED])),
            original.sha if original else None,
        )


def _origin(trial: Trial, package: str) -> Origin:
    return trial.load.origins.get(package, Origin()) if trial.load else Origin()
