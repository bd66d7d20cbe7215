"""Nightlies that PyTorch's index no longer lists, but that may still answer at their URL."""

import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from itertools import pairwise
from urllib.parse import quote

from packaging.specifiers import SpecifierSet

from bisectbot.builds import nightly_names
from bisectbot.builds.build import Build, order_builds
from bisectbot.builds.nightly_names import Series
from bisectbot.index import http
from bisectbot.index.catalog import Catalog
from bisectbot.index.wheel import Wheel, best_file, nightly_date, parse_file
from bisectbot.stacks import Stack, Stacks
from bisectbot.system import cuda
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Python

_LONGEST_GAP = timedelta(days=14)
_VARIANTS_TRIED = 3
_LAST_BUMP = 16  # days after a cut on which the old number has been seen
_TRITONS = ("triton", "pytorch-triton")


def listed_since(days: Sequence[date]) -> date | None:
    """Where the listing's window begins. A retired variant's stale page may show older nightlies."""
    ordered = sorted(set(days))
    starts = [later for earlier, later in pairwise(ordered) if later - earlier > _LONGEST_GAP]
    recent = [start for start in starts if sum(day >= start for day in ordered) >= 30]
    return recent[-1] if recent else next(iter(ordered), None)


class UnlistedNightlies:
    def __init__(self, catalog: Catalog, stacks: Stacks, index_url: str) -> None:
        self._catalog = catalog
        self._stacks = stacks
        self._root = f"{index_url}/nightly"
        self._served = Memo(_ask)
        self._releases = Memo(self._list_releases)

    def of_day(
        self, stack: Stack, day: date, python: Python, preference: cuda.Preference, series: Series | None = None
    ) -> list[Wheel]:
        """That day's wheels, in the few variants that are likeliest and most wanted."""
        known = self._known(stack.lead)
        neighbours = [
            *(wheel for wheel in known if wheel.day and abs(wheel.day - day) <= _LONGEST_GAP),
            *self._releases_beside(stack, day),
        ]
        offered = {wheel.variant for wheel in neighbours if wheel.variant}
        ranked = preference.order({*offered, *cuda.nightly_variants(day)} - ({"cpu"} - offered))
        variants = sorted(ranked, key=lambda one: one not in offered and one != preference.variant)[:_VARIANTS_TRIED]
        for variant in variants:
            if wheel := self._find(stack, day, variant, python, [series] if series else None):
                others = (self._sibling(wheel, other) for other in variants[variants.index(variant) + 1 :])
                return [wheel, *filter(None, others)]
        return []

    def around(self, stack: Stack, day: date, variant: str, python: Python, allowed: SpecifierSet) -> list[Wheel]:
        """A partner's unlisted nightlies from about `day`; for a range that lags, the last that it admits."""
        listed = self._catalog.pytorch(stack.lead, "nightly", variant)
        since = listed_since([wheel.day for wheel in listed if wheel.day]) or date.max
        if not self._catalog.vendors or (day - timedelta(days=2) >= since and _admits(allowed, listed)):
            return []

        def on(night: date, among: Sequence[Series]) -> Wheel | None:
            admitted = [one for one in among if allowed.contains(_version(one, night), prereleases=True)]
            return self._find(stack, night, variant, python, admitted) if night < since and admitted else None

        builds, known = self._releases(stack.lead), self._known(stack.lead)
        nights = [day + timedelta(days) for days in (0, -1, 1, -2)]
        found = [wheel for night in nights if (wheel := on(night, nightly_names.likely_series(night, builds, known)))]
        if found:
            return found
        cuts = {nightly_names.series(build): build.day for build in builds if build.day and build.day < day}
        admitted = [one for one in cuts if allowed.contains(_version(one, cuts[one]), prereleases=True)]
        coming = nightly_names.likely_series(day, builds, ())[:1]
        if admitted and not any(allowed.contains(_version(one, day), prereleases=True) for one in coming):
            last = min(day, cuts[max(admitted)] + timedelta(_LAST_BUMP))
            for night in (last - timedelta(days) for days in range(_LAST_BUMP + 4)):
                found += filter(None, [on(night, [max(admitted)])])
                if len(found) == 2:
                    break
        return found

    def pinned(self, name: str, version: str, variant: str, python: Python) -> Wheel | None:
        """An unlisted triton, whose version torch's pin gives in full."""
        if name not in _TRITONS:
            return None
        listed = [wheel for other in _TRITONS for wheel in self._catalog.pytorch(other, "nightly", variant)]
        machine, interpreter = platform.machine(), nightly_names.interpreter_tag(python)
        usual = [
            f"{interpreter}-{one}" for one in (f"manylinux_2_27_{machine}.manylinux_2_28_{machine}", f"linux_{machine}")
        ]
        stem = f"{name.replace('-', '_')}-{version}"
        remembered = [wheel for wheel in self._known(name) if wheel.filename.startswith(f"{stem}-")]
        tags = dict.fromkeys([*nightly_names.tags_like(listed, python), *usual])
        return self._first([*remembered, *(_guess(name, self._root, f"{stem}-{tag}.whl") for tag in tags)], python)

    def _find(
        self, stack: Stack, day: date, variant: str, python: Python, among: Sequence[Series] | None
    ) -> Wheel | None:
        name, known = stack.lead, self._known(stack.lead)
        remembered = [
            wheel
            for wheel in known
            if (wheel.day, wheel.variant) == (day, variant) and (not among or nightly_names.series(wheel) in among)
        ]
        if fitting := [wheel for wheel in remembered if wheel.fits(python)]:
            return self._first(fitting, python)
        builds = self._releases(name)
        by_build = ([one for one in build.wheels if one.source == "pytorch"] or build.wheels for build in builds)
        releases = [wheel for wheels in by_build if (wheel := best_file(wheels, python))]

        def candidates() -> Iterator[Wheel | None]:
            for series in among or nightly_names.likely_series(day, builds, known):
                for tag in nightly_names.likely_tags(day, python, known, releases):
                    filename = f"{name.replace('-', '_')}-{_version(series, day)}+{variant}-{tag}.whl"
                    yield _guess(name, f"{self._root}/{variant}", filename)

        return self._first(list(candidates()), python)

    def _sibling(self, wheel: Wheel, variant: str) -> Wheel | None:
        filename = wheel.filename.replace(f"+{wheel.variant}-", f"+{variant}-")
        return self._first([_guess(wheel.name, f"{self._root}/{variant}", filename)], None)

    def _first(self, candidates: Sequence[Wheel | None], python: Python | None) -> Wheel | None:
        for wheel in candidates:
            if wheel and (not python or wheel.fits(python)) and (served := self._served(wheel)):
                self._catalog.seen.remember(wheel.name, [served])
                return served
        return None

    def _known(self, name: str) -> list[Wheel]:
        return self._catalog.seen.wheels(name)

    def _list_releases(self, name: str) -> list[Build]:
        stack = self._stacks[name]
        files = [wheel for wheel in self._catalog.files(stack, "release") if not nightly_date(wheel.version)]
        return [build for build in order_builds(files, stack) if not build.unlisted]

    def _releases_beside(self, stack: Stack, day: date) -> list[Wheel]:
        builds = self._releases(stack.lead)
        earlier = [build for build in builds if build.day and build.day < day]
        return [wheel for build in (*earlier[-1:], *builds[len(earlier) :][:1]) for wheel in build.wheels]


def _admits(allowed: SpecifierSet, wheels: Sequence[Wheel]) -> bool:
    return any(allowed.contains(wheel.version, prereleases=True) for wheel in wheels)


def _version(series: Series, day: date) -> str:
    return f"{series[0]}.{series[1]}.0.dev{day:%Y%m%d}"


def _guess(name: str, folder: str, filename: str) -> Wheel | None:
    return parse_file(name, filename, f"{folder}/{quote(filename)}", "pytorch")


def _ask(wheel: Wheel) -> Wheel | None:
    """The wheel if it is served, with the upload time that a listing would give."""
    served = http.served(wheel.url)
    return replace(wheel, uploaded=wheel.uploaded or served.modified) if served else None
