"""Lists the usable versions of torch or of a companion such as torchvision, and ranks them by date for a build."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from bisectbot.builds.build import by_version, first_upload
from bisectbot.builds.unlisted import UnlistedNightlies
from bisectbot.index.catalog import Catalog, Channel
from bisectbot.index.wheel import Wheel, best_file, nightly_date
from bisectbot.stacks import Stacks
from bisectbot.system.cuda import Preference
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Python


@dataclass(frozen=True)
class CompanionQuery:
    name: str
    allowed: str
    """A version specifier. It is kept as text, which is quick to hash."""
    channel: Channel
    variant: str | None
    python: Python
    preference: Preference
    pinned: bool
    """Whether the user pinned the package, so that yanked versions and pre-releases count too."""


@dataclass(frozen=True)
class CompanionVersion:
    version: Version
    wheel: Wheel
    """The best of its files."""
    first_upload: datetime | None
    """The earliest upload of any of its files."""


class CompanionVersions:
    """Answers each query once, because a thousand builds make only a few different ones."""

    def __init__(self, catalog: Catalog, unlisted: UnlistedNightlies, stacks: Stacks) -> None:
        self._catalog = catalog
        self._unlisted = unlisted
        self._stacks = stacks
        self._answers: Memo[tuple[CompanionQuery, date | None], Sequence[CompanionVersion]] = Memo()

    def matching(self, query: CompanionQuery, day: date | None) -> Sequence[CompanionVersion]:
        """Return the versions in ascending order. Nightlies from around `day` are included even if unlisted."""
        if query.channel == "nightly" and query.variant and day:
            return self._answers.get((query, day), lambda: self._with_unlisted(query, day))
        return self._answers.get((query, None), lambda: self._listed(query))

    def _files(self, query: CompanionQuery, channel: Channel) -> list[Wheel]:
        return self._catalog.files(self._stacks[query.name], channel, variant=query.variant)

    def _listed(self, query: CompanionQuery) -> Sequence[CompanionVersion]:
        if query.channel != "test":
            return _usable_versions(self._files(query, query.channel), query)
        # The test channel keeps a copy of every past release, so only unreleased versions are taken from there.
        releases = _usable_versions(self._files(query, "release"), query)
        candidates = _usable_versions((file for file in self._files(query, "test") if file.candidate), query)
        unreleased = [candidate for candidate in candidates if not releases or candidate.version > releases[-1].version]
        return [*releases, *unreleased]

    def _with_unlisted(self, query: CompanionQuery, day: date) -> Sequence[CompanionVersion]:
        assert query.variant
        stack, allowed = self._stacks[query.name], SpecifierSet(query.allowed)
        if unlisted := self._unlisted.around(stack, day, query.variant, query.python, allowed):
            return _usable_versions([*self._files(query, "nightly"), *unlisted], query)
        return self.matching(query, None)


def usable_files(
    wheels: Sequence[Wheel], python: Python, preference: Preference, near: str | None = None
) -> list[Wheel]:
    """Return one version's best file for each usable variant, best variant first. A local file beats any variant."""
    variants: list[str | None] = [*preference.order((wheel.variant for wheel in wheels if wheel.variant), near)]
    # PyPI's wheel has no variant in its name. It is a CUDA build, so for a GPU it comes before the cpu build.
    wants_gpu = (near or preference.variant) != "cpu"
    if wants_gpu and variants[-1:] == ["cpu"]:
        variants.insert(-1, None)
    else:
        variants.append(None)
    files = (best_file([wheel for wheel in wheels if wheel.variant == variant], python) for variant in variants)
    return sorted(filter(None, files), key=lambda file: file.source != "folder")


def _usable_versions(wheels: Iterable[Wheel], query: CompanionQuery) -> list[CompanionVersion]:
    wants_nightly, allowed = query.channel == "nightly", SpecifierSet(query.allowed)
    versions = []
    for version, files in sorted(by_version(wheels).items()):
        if bool(nightly_date(version)) != wants_nightly:
            continue
        if not query.pinned and (files[0].yanked or (version.is_prerelease and not wants_nightly)):
            continue
        matching = [file for file in files if allowed.contains(file.version, prereleases=True)]
        if query.variant:
            matching = [file for file in matching if file.variant in (None, query.variant)]
        if usable := usable_files(matching, query.python, query.preference, query.variant):
            versions.append(CompanionVersion(version, usable[0], first_upload(files)))
    return versions


def rank_torch_nightlies(versions: Sequence[CompanionVersion], lead: Wheel, lag_days: int) -> list[Wheel]:
    """Return the newest torch nightly that existed when `lead` was built, and then up to four of its neighbours."""
    lead_day = lead.day or date.max

    def existed(torch: Wheel) -> bool:
        torch_day = torch.day or date.min
        if torch_day > lead_day:
            return False
        if (lead_time := _reliable_upload_time(lead)) and (torch_time := _reliable_upload_time(torch)):
            return torch_time <= lead_time
        return torch_day <= lead_day - timedelta(days=lag_days)

    by_day = sorted((version.wheel for version in versions), key=lambda torch: torch.day or date.min)
    last_day = lead_day + timedelta(days=2) if lead_day < date.max else lead_day
    older = [torch for torch in reversed(by_day) if existed(torch)]
    newer = [torch for torch in by_day if not existed(torch) and (torch.day or last_day) <= last_day]
    return [*older[:2], *newer[:1], *older[2:4]] if older else newer[:2]


def _reliable_upload_time(wheel: Wheel) -> datetime | None:
    return wheel.uploaded if wheel.uploaded == wheel.built else None


def rank_torch_releases(versions: Sequence[CompanionVersion], built: datetime | None) -> list[Wheel]:
    """Return the newest torch release that existed at `built`, then the next newer one and the next older one."""
    older = [version.wheel for version in versions if not built or (version.first_upload or built) <= built]
    newer = [version.wheel for version in versions if built and (version.first_upload or built) > built]
    return [*older[-1:], *newer[:1], *older[-2:-1]] if older else newer[:2]


def rank_companions(versions: Sequence[CompanionVersion], day: date | None) -> list[Wheel]:
    """Return the newest version that existed on `day`, and then all others by their distance from that one."""
    ordered = sorted(versions, key=lambda companion: nightly_date(companion.version) or date.min)

    def existed(companion: CompanionVersion) -> bool:
        uploaded = companion.first_upload.date() if companion.first_upload else None
        published = nightly_date(companion.version) or uploaded
        return not day or not published or published <= day

    newest = max((index for index, companion in enumerate(ordered) if existed(companion)), default=0)
    by_distance = sorted(range(len(ordered)), key=lambda index: abs(index - newest))
    return [ordered[index].wheel for index in by_distance]
