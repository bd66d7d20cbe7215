"""CUDA variants: which the driver runs, and which to prefer."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from bisectbot.machine.gpu import Gpu

# The first and last night of each variant, for guessing the names of nightlies that are no longer listed.
_NIGHTS = {
    "cu118": (date.min, date(2025, 6, 9)),
    "cu121": (date.min, date(2024, 11, 12)),
    "cu124": (date(2024, 5, 1), date(2025, 2, 26)),
    "cu126": (date(2024, 11, 15), date.max),
    "cu128": (date(2025, 2, 3), date(2026, 4, 7)),
    "cu129": (date(2025, 6, 16), date(2025, 9, 1)),
    "cu130": (date(2025, 8, 27), date.max),
    "cu132": (date(2026, 4, 1), date.max),
    "cu134": (date(2026, 8, 10), date.max),
}
KNOWN_VARIANTS = ("cpu", *_NIGHTS)
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


def nightly_variants(day: date) -> list[str]:
    return [variant for variant, (first, last) in _NIGHTS.items() if first <= day <= last]


def number(variant: str) -> int:
    return 0 if variant == "cpu" else int(variant[2:])


def major(variant: str) -> int:
    return number(variant) // 10


def runs_on(variant: str, gpus: Sequence[Gpu]) -> bool:
    """With no GPU there is no driver to refuse a variant: CUDA wheels run on a CPU too."""
    if variant == "cpu" or not gpus:
        return True
    gpu = gpus[0]
    driver = re.match(r"\d+", gpu.driver)
    if driver and int(driver[0]) < _OLDEST_DRIVER.get(major(variant), 0 if major(variant) < 11 else 580):
        return False
    if gpu.capability is None:
        return True
    too_old = gpu.capability < 7.5 and major(variant) >= 13
    too_new = gpu.capability >= 10 and number(variant) < 128  # Blackwell's kernels came with CUDA 12.8.
    return not (too_old or too_new)


@dataclass(frozen=True)
class Preference:
    variant: str
    gpus: tuple[Gpu, ...]

    def order(self, variants: Iterable[str], near: str | None = None) -> list[str]:
        """Those of `variants` that the driver runs, nearest first; the same CUDA major is nearer than any other."""
        wanted = near or self.variant

        def distance(variant: str) -> tuple[int, ...]:
            apart = abs(number(variant) - number(wanted))
            return (variant == "cpu" != wanted, major(variant) != major(wanted), apart, number(variant))

        return sorted({variant for variant in variants if runs_on(variant, self.gpus)}, key=distance)


def prefer(asked: str, gpus: tuple[Gpu, ...], by_build: Iterable[frozenset[str]]) -> Preference:
    """Resolve `--cuda auto` to the variant that most builds offer, since a change of variant is a suspect."""
    if asked != "auto":
        return Preference(asked, gpus)
    offered = Counter(by_build)
    usable = [variant for variant in set(KNOWN_VARIANTS).union(*offered) if runs_on(variant, gpus)]

    def merit(variant: str) -> tuple[int, ...]:
        share = sum(builds for variants, builds in offered.items() if variant in variants)
        if gpus:
            return (variant != "cpu", share, number(variant))
        return (variant == "cpu" and (share > 0 or not any(offered)), share, number(variant))

    return Preference(max(usable, key=merit), gpus)
