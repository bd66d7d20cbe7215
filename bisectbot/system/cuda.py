"""Decides which CUDA variants (such as `cu128`) this machine can run, and which one to prefer."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from bisectbot.system.gpu import Gpu

# The dates of each variant's first and last nightly, for guessing the names of nightlies that are no longer listed.
_NIGHTLY_DATES = {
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
KNOWN_VARIANTS = ("cpu", *_NIGHTLY_DATES)
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


def nightly_variants(day: date) -> list[str]:
    return [variant for variant, (first, last) in _NIGHTLY_DATES.items() if first <= day <= last]


def number(variant: str) -> int:
    """Return 128 for `cu128`, and 0 for `cpu`."""
    return 0 if variant == "cpu" else int(variant[2:])


def major(variant: str) -> int:
    return number(variant) // 10


def runs_on(variant: str, gpus: Sequence[Gpu]) -> bool:
    return why_unsupported(variant, gpus) is None


def why_unsupported(variant: str, gpus: Sequence[Gpu]) -> str | None:
    """Return why the GPU cannot run `variant`, or None. Without a GPU every variant works, on the CPU."""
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
    """The preferred CUDA variant, and the GPUs that any other variant must support."""

    variant: str
    gpus: tuple[Gpu, ...]

    @property
    def gpus_in_use(self) -> tuple[Gpu, ...]:
        return () if self.variant == "cpu" else self.gpus

    def order(self, variants: Iterable[str], near: str | None = None) -> list[str]:
        """Return the variants that the driver runs, nearest to the wanted one first. The same CUDA major is nearest.

        With a GPU, a cpu build never replaces a CUDA one, because a repro that falls back to the CPU would pass.
        """
        wanted = near or self.variant
        variants = set(variants) - ({"cpu"} if self.gpus and wanted != "cpu" else set())

        def distance(variant: str) -> tuple[int, ...]:
            loses_cuda = variant == "cpu" and wanted != "cpu"
            changes_major = major(variant) != major(wanted)
            return (loses_cuda, changes_major, abs(number(variant) - number(wanted)), number(variant))

        return sorted({variant for variant in variants if runs_on(variant, self.gpus)}, key=distance)


def prefer(requested: str, gpus: tuple[Gpu, ...], variants_by_build: Iterable[frozenset[str]]) -> Preference:
    """Resolve `--cuda auto` to the variant that most builds offer, since changing variant can itself cause a bug."""
    if requested != "auto":
        return Preference(requested, gpus)
    offered = Counter(variants_by_build)
    usable = [variant for variant in set(KNOWN_VARIANTS).union(*offered) if runs_on(variant, gpus)]

    def score(variant: str) -> tuple[int, ...]:
        build_count = sum(builds for variants, builds in offered.items() if variant in variants)
        if gpus:
            return (variant != "cpu", build_count, number(variant))
        return (variant == "cpu" and (build_count > 0 or not any(offered)), build_count, number(variant))

    return Preference(max(usable, key=score), gpus)
