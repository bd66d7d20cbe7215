"""From the two builds beside the change to a compare link and, with `--commits`, the commit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from bisectbot.culprit.commits import by_traceback, original_of
from bisectbot.culprit.history import Commit, History, NoCommit, open_history, web_address
from bisectbot.culprit.sources import Shipped, Sources
from bisectbot.job.boundary import Boundary
from bisectbot.job.descent import Descent, Ends, Reached
from bisectbot.job.overlays import Overlays
from bisectbot.job.trials import Trial
from bisectbot.machine.workspace import cache_root
from bisectbot.report.result import CommitRecord, OverlayRecord
from bisectbot.search.evidence import Outcome
from bisectbot.timeline.stacks import stack_for
from bisectbot.venvs.contents import Origin, python_files
from bisectbot.words import count, plain, shorten

_FILES_NAMED = 50
_FORGE = re.compile(r"https://(github\.com|gitlab\.com|codeberg\.org)/[\w.-]+/[\w.-]+")
_WHY_NO_COMMIT = {
    Ends.STAYED: "The Python files of {} alone do not carry the change, so the cause is native code or a dependency.",
    Ends.MIXED: "The Python files of {} carry the change on one wheel only, so native code or a dependency has a part.",
    Ends.UNCHECKED: "The Python of {} does not run over the other wheel, and no commit was shown to be the cause.",
    Ends.CARRIED: "The Python files of {} carry the change, but no commit was shown to do so by itself.",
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

    def link(self) -> None:
        """Compare links from the hashes that the wheels record, which needs no repository."""
        for package in self._packages():
            earlier, later = (_origin(trial, package).commit for trial in self._trials())
            if earlier and later:
                self._link(package, earlier, later)

    def descend(self) -> None:
        options = self.boundary.bench.plan.options
        reasons = []
        for package in self._packages():
            try:
                if not (where := self._repository(package)):
                    raise NoCommit(f"its repository is unknown; --repo {package}=URL_OR_PATH names one")
                self.boundary.bench.voice(package)("history", plain(where))
                with open_history(where, cache_root(options.cache_dir), options.offline) as history:
                    self._descend(package, history)
            except NoCommit as reason:
                reasons.append(f"No commit of {package}: {reason}.")
            if self.shown:
                return
        self.notes += reasons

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
        given = dict(self.boundary.bench.plan.options.repo)
        return given.get(package) or given.get(package.removesuffix("-nightly")) or self._published(package)

    def _published(self, package: str) -> str | None:
        stack = stack_for(self.boundary.bench.pairer.stacks, package)
        stated = _origin(self._trials()[1], package).repository
        # A stranger chooses the package, and with it the address in its metadata.
        distrusted = self.boundary.bench.plan.options.untrusted and not _FORGE.fullmatch(stated or "")
        return stack.repository or (None if distrusted else stated)

    def _web(self, package: str) -> str | None:
        return web_address(self._repository(package)) or web_address(self._published(package))

    def _link(self, package: str, earlier: str, later: str) -> None:
        if (web := self._web(package)) and earlier != later:
            self.compare[package] = f"{web}/compare/{earlier}...{later}"

    def _descend(self, package: str, history: History) -> None:
        boundary, bench = self.boundary, self.boundary.bench
        first, last = (self._shipped(trial, package) for trial in self._trials())
        sources = Sources(history, stack_for(bench.pairer.stacks, package), (first, last))
        earlier, later = (end.commit for end in sources.ends)
        if not (fork := history.merge_base(earlier, later)):
            raise NoCommit("the two builds' commits share no history; the clone may be shallow")
        self._link(package, fork, later)
        # Where a swap has shown this package alone to carry the change, that mix holds all else still.
        hosts = boundary.sides[0], boundary.changed_mixes.get(package, boundary.sides[1])
        overlays = Overlays(bench, boundary.hunt, history, sources, package, hosts)
        descent = Descent(overlays, Outcome.FAIL if self.boundary.fix else Outcome.PASS)
        try:
            commits = history.after(fork, later)
            if reached := descent.find(commits):
                self._name(descent, reached, sum(map(sources.changes_python, commits)))
            else:
                unshared = [*history.log(f"{fork}..{earlier}"), *history.log(f"{fork}..{later}")]
                self._list_suspects(descent, [*sources.maybe_not_in_earlier(), *unshared])
            self.notes.append(
                f"The earlier wheel was matched by {sources.ends[0].how}, the later by {sources.ends[1].how}."
            )
        finally:
            verdicts = boundary.hunt.bench.tallies()
            self.overlays += [
                OverlayRecord(package, sha, str(sources.wheels[side].version), str(verdicts[candidate].verdict))
                for (side, _), (sha, candidate) in overlays.tried.items()
                if candidate in verdicts
            ]

    def _list_suspects(self, descent: Descent, commits: Sequence[Commit]) -> None:
        sources, package = descent.overlays.sources, descent.overlays.package
        cleared = descent.ends is Ends.STAYED
        suspects = [
            one for one in commits if sources.changes_native(one) or (not cleared and sources.changes_python(one))
        ]
        self.commits += [self._record(package, commit) for commit in by_traceback(suspects, self._traceback_files())]
        left = f"That leaves {count(len(suspects), 'suspect')} among {count(len(commits), 'commit')}."
        self.notes += [f"{_WHY_NO_COMMIT[descent.ends].format(package)} {left}", *descent.notes]

    def _name(self, descent: Descent, reached: Reached, searched: int) -> None:
        overlays = descent.overlays
        package, sources, last = overlays.package, overlays.sources, reached.suspects[-1]
        self.shown = len(reached.suspects) == 1
        original = original_of(last, overlays.history) if self.shown else None
        self.commits = [self._record(package, commit, original) for commit in reached.suspects]
        was, now = ("fails", "passes") if self.boundary.fix else ("passes", "fails")
        among = "" if self.shown else f" The {len(reached.suspects) - 1} between them gave no verdict."
        self.notes += [
            f"Laid over {package} {sources.wheels[reached.side].version}, the Python of {reached.before[:10]} "
            f"{was} and that of {last.sha[:10]} {now}.{among}",
            *descent.notes,
            *([f"It is a cherry-pick of {original.sha[:10]} on main."] if original else []),
            f"{count(len(overlays.tried), 'overlay')} searched {count(searched, 'commit')} to shipped Python.",
        ]

    def _shipped(self, trial: Trial, package: str) -> Shipped:
        assert trial.lock and trial.pairing
        with self.boundary.bench.workshop.lab.stock.lend(
            trial.lock, self.boundary.bench.voice(trial.version), True
        ) as venv:
            files = python_files(venv.site, package)
        wheel = trial.pairing.wheel(package)
        built = wheel.built if wheel else trial.pairing.built
        version = Version(trial.lock.pins[package].version)
        return Shipped(version, files, _origin(trial, package).commit, built)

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
