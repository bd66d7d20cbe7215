"""The usable versions of a package that is paired with the lead."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from packaging.specifiers import SpecifierSet

from bisectbot.builds.build import by_version, first_upload
from bisectbot.builds.companions import CompanionVersion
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
    channel: Channel
    variant: str | None
    python: Python
    preference: Preference
    pinned: bool
    """Yanked versions and pre-releases count too."""


class CompanionVersions:
    """A thousand builds ask a handful of questions, so each is answered once."""

    def __init__(self, catalog: Catalog, delisted: UnlistedNightlies, stacks: Stacks) -> None:
        self._catalog, self._delisted, self._stacks = catalog, delisted, stacks
        self._listed = Memo(self._list)
        self._unlisted = Memo(self._look_around)

    def of(self, wanted: CompanionQuery, day: date | None) -> Sequence[CompanionVersion]:
        """By version. Nightlies from about `day` are among them even if they are no longer listed."""
        if wanted.channel == "nightly" and wanted.variant and day:
            return self._unlisted((wanted, day))
        return self._listed(wanted)

    def _files(self, wanted: CompanionQuery, channel: Channel) -> list[Wheel]:
        return self._catalog.files(self._stacks[wanted.name], channel, variant=wanted.variant)

    def _list(self, wanted: CompanionQuery) -> Sequence[CompanionVersion]:
        if wanted.channel != "test":
            return _offers(self._files(wanted, wanted.channel), wanted)
        # The test channel keeps its copy of every past release. Only what has yet to ship is taken from there.
        released = _offers(self._files(wanted, "release"), wanted)
        coming = _offers((file for file in self._files(wanted, "test") if file.candidate), wanted)
        return [*released, *(one for one in coming if not released or one.version > released[-1].version)]

    def _look_around(self, request: tuple[CompanionQuery, date]) -> Sequence[CompanionVersion]:
        wanted, day = request
        assert wanted.variant
        stack, allowed = self._stacks[wanted.name], SpecifierSet(wanted.allowed)
        found = self._delisted.around(stack, day, wanted.variant, wanted.python, allowed)
        return _offers([*self._files(wanted, "nightly"), *found], wanted) if found else self._listed(wanted)


def usable_files(
    wheels: Sequence[Wheel], python: Python, preference: Preference, near: str | None = None
) -> list[Wheel]:
    """One version's usable files, one per variant, best first. A local file beats any variant."""
    named = preference.order((wheel.variant for wheel in wheels if wheel.variant), near)
    wants_gpu = (near or preference.variant) != "cpu"
    # PyPI's wheel has no variant in its name, but is a CUDA build.
    order = [*named[:-1], None, "cpu"] if wants_gpu and named[-1:] == ["cpu"] else [*named, None]
    files = (best_file([one for one in wheels if one.variant == variant], python) for variant in order)
    return sorted(filter(None, files), key=lambda file: file.source != "folder")


def _offers(known: Iterable[Wheel], wanted: CompanionQuery) -> list[CompanionVersion]:
    nightly, variant, allowed = wanted.channel == "nightly", wanted.variant, SpecifierSet(wanted.allowed)
    offers = []
    for version, files in sorted(by_version(known).items()):
        if bool(nightly_date(version)) != nightly:
            continue
        if not wanted.pinned and (files[0].yanked or (version.is_prerelease and not nightly)):
            continue
        fitting = [
            file
            for file in files
            if allowed.contains(file.version, prereleases=True) and (not variant or file.variant in (None, variant))
        ]
        if usable := usable_files(fitting, wanted.python, wanted.preference, variant):
            offers.append(CompanionVersion(version, usable[0], first_upload(files)))
    return offers
