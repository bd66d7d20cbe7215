"""The good and the bad point of the lead package, from what the issue lists and says."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from bisectbot.issues.claims import Claim
from bisectbot.issues.environment import ReporterEnvironment, is_point, same_version
from bisectbot.text import listing, quote

# A version with no name beside it may well be torch's or Python's, so it has to look like the lead's.
_MAJORS = {"torch": ("1", "2"), "torch-tensorrt": ("1", "2"), "torch-tensorrt-rtx": ("2",)}


@dataclass(frozen=True)
class Points:
    good: str | None = None
    bad: str | None = None
    notes: tuple[str, ...] = ()


def find_points(lead: str, environment: ReporterEnvironment, claims: Sequence[Claim]) -> Points:
    names = (lead, lead.removesuffix("-nightly"))
    listed = next((environment.versions[name] for name in names if name in environment.versions), ())
    listed = listed or tuple(dict.fromkeys(one.point for one in claims if one.package in names and one.works is None))
    majors = {one.partition(".")[0] for one in listed if "." in one} | set(_MAJORS.get(lead, ())) or {"0"}
    own = [
        one for one in claims if one.package in names or (one.package is None and one.point.partition(".")[0] in majors)
    ]
    goods, bads = ([one.point for one in own if one.works is works] for works in (True, False))
    goods = [one for one in goods if not _among(one, bads)]
    # An environment is sometimes collected where the script works. Only a failing version in words shows that.
    if not bads and all(_among(one, goods) for one in listed):
        goods = [one for one in goods if not _among(one, listed)]
    candidates = [one for one in listed if not _among(one, goods)]
    candidates = [one for one in candidates if _among(one, bads)][:1] or candidates
    notes: tuple[str, ...] = ()
    if len(candidates) == 1 and is_point(candidates[0]):
        bad = candidates[0]
    elif bads:
        bad = max(bads, key=_order)
    else:
        bad = None
        if candidates:
            shown = listing([quote(one, 60) for one in candidates[:4]])
            notes = (f"The issue gives {quote(lead, 60)} as {shown}, which is not one build. Name one with `--bad`.",)
    return Points(_nearest(goods, bad), bad, notes)


def _nearest(goods: Sequence[str], bad: str | None) -> str | None:
    """The last that worked before `bad`; failing that the first after it, which makes it a search for the fix."""
    earlier = [one for one in goods if not bad or not _order(bad).release[1:] or _order(one) < _order(bad)]
    return max(earlier, key=_order) if earlier else min(goods, key=_order, default=None)


def _in_series(point: str, series: str) -> bool:
    head, _, patch = point.partition("+")[0].rpartition(".")
    return head == series and series.count(".") == 1 and patch.isdigit()


def _order(point: str) -> Version:
    try:
        return Version(point)
    except InvalidVersion:
        return Version("0")


def _among(point: str, others: Sequence[str]) -> bool:
    return any(same_version(point, other) or _in_series(point, other) for other in others[:20])
