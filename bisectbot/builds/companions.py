"""Which versions of torch and of a companion go with a build, best first. Pure functions of dates."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from packaging.version import Version

from bisectbot.index.wheel import Wheel, nightly_date


@dataclass(frozen=True)
class CompanionVersion:
    """The functions here take offers in the order of their versions."""

    version: Version
    wheel: Wheel
    """The best of its files."""
    first_upload: datetime | None
    """Of any of its files."""


def nightly_torches(offers: Sequence[CompanionVersion], lead: Wheel, lag_days: int) -> list[Wheel]:
    """The newest torch that was out when `lead` was built, then its neighbours."""
    night = lead.day or date.max

    def was_out(torch: Wheel) -> bool:
        if (day := torch.day or date.min) > night:
            return False
        if _timed(lead) and _timed(torch) and torch.built and lead.built:
            return torch.built <= lead.built
        return day <= night - timedelta(days=lag_days)

    by_night = sorted((offer.wheel for offer in offers), key=lambda torch: torch.day or date.min)
    before = [torch for torch in reversed(by_night) if was_out(torch)]
    soon = night + timedelta(days=2) if night < date.max else night
    after = [torch for torch in by_night if not was_out(torch) and (torch.day or soon) <= soon]
    return [*before[:2], *after[:1], *before[2:4]] if before else after[:2]


def _timed(wheel: Wheel) -> bool:
    return wheel.uploaded is not None and wheel.uploaded == wheel.built


def released_torches(offers: Sequence[CompanionVersion], built: datetime | None) -> list[Wheel]:
    """The newest torch release that was out at `built`, then the next newer one and the next older."""
    before = [one.wheel for one in offers if not built or (one.first_upload or built) <= built]
    after = [one.wheel for one in offers if built and (one.first_upload or built) > built]
    return [*before[-1:], *after[:1], *before[-2:-1]] if before else after[:2]


def companions_near(offers: Sequence[CompanionVersion], anchor: date | None) -> list[Wheel]:
    """All versions: the newest that was out on the day `anchor`, then outward from it."""
    ordered = sorted(offers, key=lambda offer: nightly_date(offer.version) or date.min)

    def was_out(offer: CompanionVersion) -> bool:
        day = nightly_date(offer.version) or (offer.first_upload.date() if offer.first_upload else None)
        return not (anchor and day) or day <= anchor

    newest = max((place for place, offer in enumerate(ordered) if was_out(offer)), default=0)
    return [ordered[place].wheel for place in sorted(range(len(ordered)), key=lambda at: (abs(at - newest), at))]
