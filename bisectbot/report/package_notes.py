"""Words what the swaps found: which package carries the change, and from which of its versions on."""

from collections.abc import Iterator

from bisectbot.report.render import Minor
from bisectbot.report.result import Status
from bisectbot.stages.findings import Findings, VersionChange
from bisectbot.text import count, listing, some_of


def summary_by_package(found: Findings, lead: str) -> tuple[Status, str] | None:
    """The headline when the package at fault is not the lead, and for every search by date."""
    changes, is_fix = found.packages.versions, found.builds.is_fix
    if not changes or (lead in (change.package for change in changes) and not found.by_date):
        return None
    assert found.sides
    first, (old, new) = changes[0], ("fails", "passing") if is_fix else ("passes", "failing")
    published = f", published on {first.published}" if first.published and found.by_date else ""
    the_change = "The fix" if is_fix else "The change"
    if changes[1:]:
        together = ", which could not be separated" if found.packages.unseparated else " together"
        text = f"{the_change} came with {listing(map(_new_version, changes))}{together}."
    elif not first.before or not first.after:
        text = f"{the_change} came with {_new_version(first)}{published}."
    elif first.between:
        text = f"{the_change} is in {first.package} after {first.before}, up to {first.after}{published}."
    else:
        opening = "Fixed in" if is_fix else "First failing version:"
        text = f"{opening} {first.package} {first.after}{published}. Version {first.before} {old}."
    if found.by_date:
        released, named = found.packages.released, {(change.package, change.after) for change in changes}
        if released and not any((release.package, release.after) in named for release in released):
            names = listing(some_of([f"{release.package} {release.after}" for release in released]))
            text += f" It came into the environment on {released[0].published}, with {names}."
        return "range" if first.between or found.packages.unseparated else "found", text
    return "found", f"{text} The first {new} build is {lead} {found.sides[1].installed.label}."


def _new_version(change: VersionChange) -> str:
    if not change.after:
        return f"the removal of {change.package}"
    return f"{change.package} {change.after}" + ("" if change.before else " (newly installed)")


def package_notes(found: Findings, lead: str) -> Iterator[str]:
    packages = found.packages
    carriers, unseparated = packages.carriers, packages.unseparated
    change, effect = ("the fix", "pass") if found.builds.is_fix else ("the change", "fail")
    if packages.either_way:
        yield f"Could not separate {listing(unseparated)}: mixed either way, they show {change}."
    elif unseparated and not carriers:
        yield f"Could not separate {listing(unseparated)}: their mixes do not load, or fail in another way."
    elif unseparated:
        yield (
            f"Putting back the earlier {listing(carriers)} undoes {change}. "
            f"Could not separate {listing(unseparated)} from that, since the other mixes do not work."
        )
    elif len(carriers) > 1:
        yield f"{listing(carriers)} carry {change} together; none does alone."
    elif packages.only_difference and not packages.narrowed:
        libraries = ", apart from its own libraries" if packages.swaps else ""
        yield Minor(f"{carriers[0]} carries {change}: no other package differs{libraries}.")
    elif carriers and not packages.only_difference:
        how = next(
            (f", {swap.how}," for swap in packages.swaps if swap.changed and swap.how and swap.packages == carriers), ""
        )
        note = f"{carriers[0]} carries {change}: swapping it alone into the earlier build{how} makes that {effect}."
        yield Minor(note) if carriers[0] == lead else note
    yield from _skipped_version_notes(found)


def _skipped_version_notes(found: Findings) -> Iterator[str]:
    if not found.sides or len(found.packages.versions) != 1:
        return
    (change,) = found.packages.versions
    if found.packages.narrowed:
        before, after = (side.installed.environment.versions.get(change.package, "none") for side in found.sides)
        yield f"{change.package} goes from {before} to {after} here, so the versions between were searched."
    if change.between:
        versions = f"{count(len(change.between), 'version')} of {change.package}"
        yield f"That leaves {versions} without a verdict: {listing(some_of(change.between))}."
