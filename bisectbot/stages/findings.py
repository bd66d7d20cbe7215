"""What each stage found, as frozen data. A report is made from this alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, auto

from bisectbot.builds.build import Build
from bisectbot.builds.pairing import Pairing
from bisectbot.evaluation.candidate import Candidate, Installed, OverlaidCommit
from bisectbot.evaluation.observation import Observation, ObservedRun
from bisectbot.failures.bug import Bug
from bisectbot.failures.output_diff import differing_lines
from bisectbot.git.history import Commit
from bisectbot.git.patch import Patch
from bisectbot.options import Options
from bisectbot.repro.repro import Repro
from bisectbot.search.metric import Shift
from bisectbot.search.outcome import Ending, Outcome, SearchResult
from bisectbot.stacks import Stack
from bisectbot.stages.location_finding import LocationFinding
from bisectbot.system.pythons import Inherited, Python


@dataclass(frozen=True)
class TimelineBuild:
    build: Build
    label: str
    """Its version, with the variant that it ran in or would run in."""
    candidate: Candidate
    named_variant: str | None
    """The variant in the point that named it."""


@dataclass(frozen=True)
class BuildFinding:
    """Between which two builds the change lies. Builds are known by their index on the timeline."""

    search: SearchResult
    good_end: int | None
    bad_end: int
    timeline: Mapping[int, TimelineBuild]
    """In time order, from the first build that was run or named to the last."""
    changes: Sequence[tuple[int, int]]
    """Each pair of neighbours that differ. Without --scan they are listed only if there are several."""
    unlisted_days_between: int
    days_found_missing: int
    """Those of them whose nightly was asked for in vain."""
    metric_at_ends: Shift | None

    @property
    def is_fix(self) -> bool:
        good, bad = self.search.good, self.search.bad
        return good is not None and bad is not None and bad < good


@dataclass(frozen=True)
class Confirmation:
    """The two builds beside the change, as they were last compared."""

    good: Candidate
    bad: Candidate
    platforms: tuple[Pairing, Pairing] | None = None
    """How the search ran them, if that was with different CUDA variants or Pythons."""
    common: Pairing | None = None
    """The platform on which both then gave a verdict."""
    outcomes: tuple[Outcome, Outcome] = (Outcome.PASS, Outcome.FAIL)

    @property
    def held(self) -> bool:
        return self.outcomes == (Outcome.PASS, Outcome.FAIL)

    def in_time_order(self, is_fix: bool) -> tuple[Candidate, Candidate]:
        return (self.bad, self.good) if is_fix else (self.good, self.bad)


@dataclass(frozen=True)
class SwapRun:
    packages: tuple[str, ...]
    """Taken from the later build into the earlier one."""
    outcome: Outcome
    detail: str
    how: str
    """What was done to get round a pin, if anything."""
    candidate: Candidate
    changed: bool | None
    """Whether it behaves as the later build does. None if it has no verdict."""
    has_whole_wheels: bool


@dataclass(frozen=True)
class VersionChange:
    """A version is None on a side that lacks the package."""

    package: str
    before: str | None
    after: str | None
    published: date | None = None
    between: tuple[str, ...] = ()
    """The versions between the two, none of which has a verdict."""


@dataclass(frozen=True)
class PackageFinding:
    carriers: tuple[str, ...] = ()
    """The package that carries the change, or several that carry it only together."""
    unseparated: tuple[str, ...] = ()
    """The packages that could be neither blamed nor cleared."""
    either_way: bool = False
    """A swap showed the change, but so did the opposite swap."""
    swaps: Sequence[SwapRun] = ()
    only_difference: bool = False
    narrowed: Confirmation | None = None
    """If the blamed package skipped versions, the earlier build with the two of them that lie beside the change."""
    wider_swaps: Sequence[SwapRun] = ()
    """Those that were made before the versions were searched, if there have been new ones since."""
    versions: Sequence[VersionChange] = ()
    """Of the carriers and the unseparated packages."""
    released: Sequence[VersionChange] = ()
    """In a search by date, the releases that came out between the two sides. They may only have let the culprit in."""
    cut_short: bool = False

    @property
    def only_carrier(self) -> str | None:
        return self.carriers[0] if len(self.carriers) == 1 and not self.unseparated else None

    @property
    def single_swaps(self) -> dict[str, Candidate]:
        """For each package whose wheel makes the change when it is swapped alone, that swap."""
        singles = (swap for swap in self.swaps if swap.changed and swap.has_whole_wheels and len(swap.packages) == 1)
        return {swap.packages[0]: swap.candidate for swap in singles}


class CrossCheck(Enum):
    """What happened when the source of each side was laid over the other side's wheel."""

    FOLLOWS_SOURCE = auto()
    FOLLOWS_WHEEL = auto()
    MIXED = auto()
    """The behaviour followed the source on one wheel, and stayed on the other."""
    UNKNOWN = auto()
    """An overlay gave no verdict, and none that did followed the wheel."""


@dataclass(frozen=True)
class OverlayRun:
    sha: str
    wheel: str
    candidate: Candidate


@dataclass(frozen=True)
class CommitStep:
    """Two commits that were seen to behave differently."""

    before: OverlayRun
    after: OverlayRun
    commits: tuple[OverlaidCommit, OverlaidCommit] | None
    """Only where an end of the search was itself a commit. These two then become the result's sides."""


@dataclass(frozen=True)
class OtherCommitChanges:
    """What a search saw of the commits beyond the two that it names."""

    undone: Sequence[tuple[str, str]]
    """The other pairs of commits, in time order, of which one passes and the other fails."""
    change_of_failure: Sequence[tuple[Commit | None, Candidate]]
    """The pair in `SearchResult`, in time order, or nothing. The commit before the searched ones is None."""
    later_were_run: Sequence[bool]
    """For each commit after the change, up to the later end."""


@dataclass(frozen=True)
class CommitFinding:
    """The commits of one package."""

    package: str
    web_address: str | None
    compared: tuple[str, str] | None
    """The two commits for a compare link."""
    error: str | None = None
    """Why the history could not be searched."""
    cross_check: CrossCheck | None = None
    """None if the search did not finish."""
    suspects: Sequence[Commit] = ()
    commits_considered: int = 0
    step: CommitStep | None = None
    doubt: str | None = None
    """Why the commit after the step is not named."""
    cherry_picked_from: str | None = None
    detours: Sequence[str] = ()
    """Notes on the reverts and merges that the search followed."""
    other_changes: OtherCommitChanges | None = None
    overlays: Sequence[OverlayRun] = ()
    matched_by: tuple[str, str] | None = None
    """How each wheel's commit was identified."""
    cut_short: bool = False
    shipped_files: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Of each suspect, by its hash."""
    patch: Patch = field(default_factory=dict)
    """The culprit's, if it is to be reverted."""

    @property
    def culprit(self) -> Commit | None:
        return self.suspects[0] if self.step and not self.doubt and len(self.suspects) == 1 else None

    @property
    def is_in_the_wheels(self) -> bool:
        return not self.step and self.cross_check is CrossCheck.FOLLOWS_WHEEL

    @property
    def compare_url(self) -> str | None:
        differ = self.compared and self.compared[0] != self.compared[1]
        return f"{self.web_address}/compare/{'...'.join(self.compared or ())}" if self.web_address and differ else None


@dataclass(frozen=True)
class RevertFinding:
    """A revert on one build. Either it was run, or it conflicts, or something else stood in its way."""

    target: Candidate
    reverted: Candidate | None = None
    conflict: str = ""
    """The file in which the revert does not apply."""
    obstacle: str = ""


@dataclass(frozen=True)
class Findings:
    builds: BuildFinding
    confirmation: Confirmation | None
    packages: PackageFinding
    commits: Sequence[CommitFinding]
    bug: Bug
    test: str | None
    observations: Mapping[Candidate, Observation]
    runs: Sequence[ObservedRun]
    undeclared_modules: Sequence[tuple[str, Installed]]
    newest: Candidate | None
    newest_lacks: str | None = None
    """The commit beside the change, if the newest build is older than that."""
    reverts: Sequence[RevertFinding] = ()
    first_with_fix: Sequence[TimelineBuild] = ()
    """The first nightly and the first release, as far as there are any."""
    location: LocationFinding | None = None

    @property
    def by_date(self) -> bool:
        return self.builds.timeline[self.builds.bad_end].build.moment is not None

    def observed(self, index: int) -> Observation:
        """For a build that was run."""
        return self.observations[self.builds.timeline[index].candidate]

    def verdict(self, index: int) -> Outcome | None:
        return self.verdict_of(self.builds.timeline[index].candidate)

    def verdict_of(self, candidate: Candidate | None) -> Outcome | None:
        return self.observations[candidate].verdict if candidate and candidate in self.observations else None

    def label(self, index: int) -> str:
        return self.builds.timeline[index].label

    @property
    def tested_builds(self) -> list[int]:
        return [index for index in self.builds.timeline if self.verdict(index)]

    @property
    def outputs_at_ends(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Of the good end if it passed, and of the bad end."""
        good, bad = self.builds.good_end, self.builds.bad_end
        at_good = self.observed(good).outputs if good is not None and self.verdict(good) is Outcome.PASS else ()
        return at_good, self.observed(bad).outputs if self.verdict(bad) else ()

    @property
    def line_that_differs(self) -> str | None:
        """For ends that both passed. The bad end has had the most runs, so it shows best what is noise."""
        at_good, at_bad = self.outputs_at_ends
        difference = differing_lines(at_bad, at_good) if at_good and at_bad else None
        return (*difference.missing, *difference.unexpected)[0].text if difference else None

    def failures_and_runs(self, verdict: Outcome) -> tuple[int, int]:
        """Counted over the candidates that have the bug, or over those that have not."""
        tallies = [seen.tally for seen in self.observations.values() if seen.verdict is verdict]
        return sum(tally.fails for tally in tallies), sum(tally.fails + tally.passes for tally in tallies)

    @property
    def metric_change(self) -> Shift | None:
        before, after = (self.observations[side].level for side in self.sides) if self.sides else (None, None)
        return Shift(before, after) if before and after else None

    @property
    def named_commit(self) -> CommitFinding | None:
        return next((finding for finding in self.commits if finding.culprit), None)

    @property
    def sides(self) -> tuple[Candidate, Candidate] | None:
        """The two builds beside the change in time order, as they were last compared."""
        search = self.builds.search
        if search.ending is not Ending.LOCATED:
            return None
        good, bad = (self.builds.timeline[index].candidate for index in search.ends)
        if self.confirmation:
            good, bad = self.confirmation.good, self.confirmation.bad
        return (bad, good) if self.builds.is_fix else (good, bad)

    @property
    def commit_step(self) -> CommitFinding | None:
        """The finding whose two commits replace the sides, because an end of the search was a commit."""
        found = (finding for finding in self.commits if finding.step and finding.step.commits and not finding.doubt)
        return next(found, None)

    @property
    def closest_sides(self) -> Sequence[tuple[Candidate, OverlaidCommit | None]]:
        """The result's `before` and `after`, each with its commit if it is one."""
        if (finding := self.commit_step) and (step := finding.step) and step.commits:
            return list(zip((step.before.candidate, step.after.candidate), step.commits, strict=True))
        if self.by_date and self.packages.narrowed:
            return [(side, None) for side in self.packages.narrowed.in_time_order(self.builds.is_fix)]
        return [(side, side.installed.commit) for side in self.sides or ()]


@dataclass(frozen=True)
class ReportContext:
    options: Options
    repro: Repro
    stack: Stack
    preferred_variant: str
    preferred_python: Python
    inherited: Inherited | None
    inherited_versions: Mapping[str, str]
    uv_flags: Sequence[str]
    """The flags with which the user's own uv finds the same wheels."""
    notes: Sequence[str]
    """The notes that were shown while the job ran."""
    sandbox: str
    venv_arguments: Sequence[str]
    """The repro and the flags with which `bisectbot venv` makes the same venvs."""
    logs: str
    """The folder of the run log, or empty if the report is for someone who cannot use that log."""
