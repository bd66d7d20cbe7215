"""CUDA variants: which the driver runs, and which to prefer."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from bisectbot.system.gpu import Gpu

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
    return why_unsupported(variant, gpus) is None


def why_unsupported(variant: str, gpus: Sequence[Gpu]) -> str | None:
    """With no GPU there is no driver to refuse a variant: CUDA wheels run on a CPU too."""
    if variant == "cpu" or not gpus:
        return None
    gpu = gpus[0]
    if gpu.capability and gpu.capability < 7.5 and major(variant) >= 13:
        return f"{variant} needs a GPU of compute capability 7.5 or later, and this {gpu.name} has {gpu.capability}"
    if gpu.capability and gpu.capability >= 10 and number(variant) < 128:
        return f"{variant} has no kernels for this {gpu.name}, which needs cu128 or later"
    driver = re.match(r"\d+", gpu.driver)
    oldest = _OLDEST_DRIVER.get(major(variant), 0 if major(variant) < 11 else 580)
    if driver and int(driver[0]) < oldest:
        return f"{variant} needs driver {oldest} or later, and this machine has {gpu.driver}"
    return None


@dataclass(frozen=True)
class Preference:
    variant: str
    gpus: tuple[Gpu, ...]

    @property
    def gpus_in_use(self) -> tuple[Gpu, ...]:
        return () if self.variant == "cpu" else self.gpus

    def order(self, variants: Iterable[str], near: str | None = None) -> list[str]:
        """Those of `variants` that the driver runs, nearest first; the same CUDA major is nearer than any other.

        With a GPU, a cpu build never stands in for a CUDA one: a repro that falls back to the CPU would pass.
        """
        wanted = near or self.variant
        variants = set(variants) - ({"cpu"} if self.gpus and wanted != "cpu" else set())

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
