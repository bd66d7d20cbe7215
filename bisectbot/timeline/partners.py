"""Which versions of torch and of a companion go with a build, best first. Pure functions of dates."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta

from packaging.version import Version

from bisectbot.timeline.builds import first_upload
from bisectbot.timeline.wheels import Wheel, nightly_date

Offers = Mapping[Version, Sequence[Wheel]]


def nightly_torches(offers: Offers, lead: Wheel, lag_days: int) -> list[Version]:
    """The newest torch that was out when `lead` was built, then its neighbours."""
    night = lead.day or date.max

    def was_out(version: Version) -> bool:
        day, torch = nightly_date(version) or date.min, offers[version][0]
        if day > night:
            return False
        if _timed(lead) and _timed(torch) and torch.built and lead.built:
            return torch.built <= lead.built
        return day <= night - timedelta(days=lag_days)

    by_night = sorted(offers, key=lambda version: (nightly_date(version), version))
    before = [version for version in reversed(by_night) if was_out(version)]
    soon = night + timedelta(days=2) if night < date.max else night
    after = [one for one in by_night if not was_out(one) and (nightly_date(one) or soon) <= soon]
    return [*before[:2], *after[:1], *before[2:4]] if before else after[:2]


def _timed(wheel: Wheel) -> bool:
    return wheel.uploaded is not None and wheel.uploaded == wheel.built


def released_torches(offers: Offers, built: datetime | None) -> list[Version]:
    """The newest torch release that was out at `built`, then the next newer one and the next older."""
    before = [one for one in sorted(offers) if not built or (first_upload(offers[one]) or built) <= built]
    after = [one for one in sorted(offers) if one not in before]
    return [*before[-1:], *after[:1], *before[-2:-1]] if before else after[:2]


def companions_near(offers: Offers, anchor: date | None) -> list[Version]:
    """All versions: the newest that was out on the day `anchor`, then outward from it."""
    versions = sorted(offers, key=lambda version: (nightly_date(version) or date.min, version))

    def was_out(version: Version) -> bool:
        uploaded = first_upload(offers[version])
        day = nightly_date(version) or (uploaded.date() if uploaded else None)
        return not (anchor and day) or day <= anchor

    newest = max((place for place, version in enumerate(versions) if was_out(version)), default=0)
    return [versions[place] for place in sorted(range(len(versions)), key=lambda at: (abs(at - newest), at))]
