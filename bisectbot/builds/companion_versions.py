"""Lists the usable versions of torch or of a companion such as torchvision, and ranks them by date for a build."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from bisectbot.builds.build import by_version, first_upload
from bisectbot.builds.unlisted import UnlistedNightlies
from bisectbot.index.catalog import Catalog, Channel
from bisectbot.index.wheel import Wheel, best_file, matching, nightly_date
from bisectbot.stacks import Stacks
from bisectbot.system.cuda import Preference
from bisectbot.system.memo import memoize
from bisectbot.system.pythons import Python

Versions = dict[Wheel, datetime | None]  # In ascending order, each version's best file and its earliest upload.


class CompanionQuery(NamedTuple):
    name: str
    allowed: str  # A version specifier. It is kept as text, which is quick to hash.
    channel: Channel
    variant: str | None
    python: Python
    preference: Preference
    pinned: bool  # Whether the user pinned the package, so that yanked versions and pre-releases count too.


class CompanionVersions:
    """Answers each query once, because a thousand builds make only a few different ones."""

    def __init__(self, catalog: Catalog, unlisted: UnlistedNightlies, stacks: Stacks) -> None:
        self._catalog, self._unlisted, self._stacks = catalog, unlisted, stacks
        self._answer = memoize(self._read)

    def matching(self, query: CompanionQuery, day: date | None) -> Versions:
        """Nightlies from around `day` are included even if they are unlisted."""
        return self._answer(query, day if query.channel == "nightly" and query.variant else None)

    def _read(self, query: CompanionQuery, day: date | None) -> Versions:
        stack = self._stacks[query.name]
        files = self._catalog.files(stack, query.channel, variant=query.variant)
        if day and query.variant:
            unlisted = self._unlisted.around(stack, day, query.variant, query.python, SpecifierSet(query.allowed))
            return _usable_versions(files + unlisted, query) if unlisted else self._answer(query, None)
        if query.channel != "test":
            return _usable_versions(files, query)
        # The test channel keeps a copy of every past release, so only unreleased versions are taken from there.
        releases = self._answer(query._replace(channel="release"), None)
        newest = max((wheel.public for wheel in releases), default=None)
        unreleased = (file for file in files if file.candidate and (not newest or file.public > newest))
        return releases | _usable_versions(unreleased, query)


def usable_files(
    wheels: Sequence[Wheel], python: Python, preference: Preference, near: str | None = None
) -> list[Wheel]:
    """Return one version's best file for each usable variant, best variant first. A local file beats any variant."""
    variants: list[str | None] = [*preference.order((wheel.variant for wheel in wheels if wheel.variant), near)]
    # PyPI's wheel has no variant in its name. It is a CUDA build, so for a GPU it comes before the cpu build.
    is_before_cpu = (near or preference.variant) != "cpu" and variants[-1:] == ["cpu"]
    variants.insert(-1 if is_before_cpu else len(variants), None)
    files = (best_file([wheel for wheel in wheels if wheel.variant == variant], python) for variant in variants)
    return sorted(filter(None, files), key=lambda file: file.source != "folder")


def _usable_versions(wheels: Iterable[Wheel], query: CompanionQuery) -> Versions:
    wants_nightly, allowed = query.channel == "nightly", SpecifierSet(query.allowed)
    versions = {}
    for version, files in sorted(by_version(wheels).items()):
        needs_a_pin = files[0].yanked or (version.is_prerelease and not wants_nightly)
        if bool(nightly_date(version)) != wants_nightly or (needs_a_pin and not query.pinned):
            continue
        in_variant = [file for file in files if not query.variant or file.variant in (None, query.variant)]
        if usable := usable_files(matching(in_variant, allowed), query.python, query.preference, query.variant):
            versions[usable[0]] = first_upload(files)
    return versions


def rank_torch_nightlies(versions: Versions, lead: Wheel, lag_days: int) -> list[Wheel]:
    """Return the newest torch nightly that existed when `lead` was built, and then up to four of its neighbours."""
    lead_day = lead.day or date.max

    def days_after_lead(torch: Wheel) -> int:
        return ((torch.day or date.min) - lead_day).days

    def existed(torch: Wheel) -> bool:
        if lead.uploaded and torch.uploaded and (lead.uploaded, torch.uploaded) == (lead.built, torch.built):
            return days_after_lead(torch) <= 0 and torch.uploaded <= lead.uploaded
        return days_after_lead(torch) <= -lag_days

    by_day = sorted(versions, key=days_after_lead)
    older = [torch for torch in reversed(by_day) if existed(torch)]
    newer = [torch for torch in by_day if not existed(torch) and days_after_lead(torch) <= 2]
    return [*older[:2], *newer[:1], *older[2:4]] if older else newer[:2]


def rank_torch_releases(versions: Versions, built: datetime | None) -> list[Wheel]:
    """Return the newest torch release that existed at `built`, then the next newer one and the next older one."""
    newer = [torch for torch, uploaded in versions.items() if built and uploaded and uploaded > built]
    older = [torch for torch, uploaded in versions.items() if not built or not uploaded or uploaded <= built]
    return [*older[-1:], *newer[:1], *older[-2:-1]] if older else newer[:2]


def rank_companions(versions: Versions, day: date | None) -> list[Wheel]:
    """Return the newest version that existed on `day`, and then all others by their distance from that one."""

    def existed(wheel: Wheel) -> bool:
        uploaded = versions[wheel]
        published = nightly_date(wheel.version) or (uploaded.date() if uploaded else date.min)
        return published <= (day or date.max)

    ordered = sorted(versions, key=lambda wheel: nightly_date(wheel.version) or date.min)
    newest = max((index for index, wheel in enumerate(ordered) if existed(wheel)), default=0)
    return [wheel for _, wheel in sorted(enumerate(ordered), key=lambda pair: abs(pair[0] - newest))]
