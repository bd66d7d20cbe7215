"""What a nightly of some day was probably called, going by the builds around it. Pure functions."""

import platform
import re
from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from bisectbot.builds.build import Build
from bisectbot.index.wheel import Wheel
from bisectbot.system.pythons import Python

# A package may keep its number for weeks after its branch is cut, or take the next before the release ships.
_LATE_BUMP = timedelta(days=45)
_EARLY_BUMP = timedelta(days=30)
_MANYLINUX_SINCE = date(2024, 11, 1)
_PLAIN_LINUX_UNTIL = date(2025, 6, 15)

Series = tuple[int, int]


def likely_series(day: date, builds: Sequence[Build], known: Sequence[Wheel]) -> list[Series]:
    """The `X.Y` of that day's `X.Y.0.devDATE`, likeliest first."""
    cuts = {series(build): build.day for build in reversed(builds) if build.day and not build.nightly}
    passed = max((one for one, cut in cuts.items() if cut < day), default=None)
    coming = min((one for one, cut in cuts.items() if cut >= day), default=None)
    guesses = [coming or (passed and (passed[0], passed[1] + 1))]
    if passed and day - cuts[passed] <= _LATE_BUMP:
        guesses.append(passed)
    if coming and cuts[coming] - day <= _EARLY_BUMP:
        guesses.append((coming[0], coming[1] + 1))
    near = _nearest(day, known)
    close = [series(wheel) for wheel in near if wheel.day and abs(wheel.day - day) <= _EARLY_BUMP]
    if len(near) == 2 and series(near[0]) == series(near[1]):
        return [series(near[0])]
    return list(dict.fromkeys([*close, *filter(None, guesses)])) or [series(wheel) for wheel in near]


def series(named: Build | Wheel) -> Series:
    return named.version.major, named.version.minor


def likely_tags(day: date, python: Python, known: Sequence[Wheel], releases: Sequence[Wheel]) -> list[str]:
    """The `python-abi-platform` part of the file's name, likeliest first."""
    near = _nearest(day, known)
    tags = tags_like(near, python)
    if len(near) == 2 and len(tags) == 1:
        return tags
    platforms = ["manylinux_2_28"] * (day >= _MANYLINUX_SINCE) + ["linux"] * (day <= _PLAIN_LINUX_UNTIL)
    shipped = _nearest(day, releases)
    # PyPI's platform tags are not the nightlies', but its abi3 floor is.
    interpreters = dict.fromkeys(tag.rpartition("-")[0] for tag in tags_like(shipped, python)) or [
        interpreter_tag(python)
    ]
    usual = [f"{interpreter}-{name}_{platform.machine()}" for interpreter in interpreters for name in platforms]
    on_index = [wheel for wheel in shipped if wheel.source == "pytorch"]
    return list(dict.fromkeys([*tags, *tags_like(on_index, python), *usual]))


def tags_like(wheels: Iterable[Wheel], python: Python) -> list[str]:
    """These wheels' tags, as they would be for `python`."""
    tags = ("-".join(wheel.filename.removesuffix(".whl").split("-")[-3:]) for wheel in wheels)
    return list(dict.fromkeys(re.sub(r"^cp3\d+-cp3\d+t?", interpreter_tag(python), tag) for tag in tags))


def interpreter_tag(python: Python) -> str:
    name = f"cp{python.version[0]}{python.version[1]}"
    return f"{name}-{name}{python.abi}"


def _nearest(day: date, wheels: Sequence[Wheel]) -> list[Wheel]:
    """The nearest wheel on each side of `day`, the nearer first."""
    dated = [(abs(wheel.day - day), wheel.day <= day, wheel) for wheel in wheels if wheel.day]
    sides = ([entry for entry in dated if entry[1] == earlier] for earlier in (True, False))
    best = [min(side, key=lambda entry: entry[0]) for side in sides if side]
    return [wheel for _, _, wheel in sorted(best, key=lambda entry: entry[0])]
