"""Chooses the exact wheels of torch, its companions and TensorRT to install with each build of the lead package."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from bisectbot.builds import companion_versions
from bisectbot.builds.build import Build, build_of, commit_label, first_upload, moment_label
from bisectbot.builds.companion_versions import CompanionQuery, CompanionVersions, Versions, usable_files
from bisectbot.builds.repro_requirements import Requirements, is_held
from bisectbot.builds.tensorrt import choose_tensorrt, families
from bisectbot.builds.unlisted import UnlistedNightlies
from bisectbot.errors import UnsupportedCuda, Untestable
from bisectbot.index.catalog import Catalog, Channel
from bisectbot.index.metadata import Metadata
from bisectbot.index.wheel import Wheel, best_file, matching, nightly_date
from bisectbot.stacks import TORCH, Stack, Stacks
from bisectbot.system import cuda
from bisectbot.system.pythons import Python
from bisectbot.text import listing

_MAX_COMPANIONS_READ = 9


@dataclass(frozen=True)
class Pairing:
    """One wheel of a build, and then the wheels to install with it."""

    wheels: tuple[Wheel, ...]
    python: Python
    variant: str | None
    built: datetime | None
    replaced: tuple[str, ...] = ()  # Requirements that these wheels replace, such as another CUDA's TensorRT.
    warnings: tuple[str, ...] = ()
    obstacle: str | None = None  # Why these wheels cannot be installed, although they are the right ones.
    moment: datetime | None = None  # For --by-date: no later upload is installed, except for the held packages.
    lead_is_chosen: bool = True  # If not, uv chooses the lead's version too, and its wheel here is only the likeliest.

    @property
    def lead(self) -> Wheel:
        return self.wheels[0]

    def wheel(self, name: str) -> Wheel | None:
        return next((wheel for wheel in self.wheels if wheel.name == name), None)


@dataclass(frozen=True)
class Pairer:
    """Makes the pairings for one repro. docs/builds.md lists the rules."""

    stack: Stack
    stacks: Stacks
    needs: Requirements
    catalog: Catalog
    unlisted: UnlistedNightlies
    metadata: Metadata
    companion_versions: CompanionVersions
    preference: cuda.Preference
    pythons: Sequence[Python]

    def pairings(self, build: Build) -> Iterator[Pairing]:
        """Yield the likeliest pairing, then the same with neighbouring torches. Raise `Untestable` if there is none."""
        errors: list[Untestable] = []
        for lead, python in self._lead_files(build):
            try:
                torches = self._choose_torches(lead, build, python)
            except Untestable as error:
                errors.append(error)
                continue
            paired = False
            for torch in torches:
                try:
                    yield self._pair(lead, build, torch, python)
                    paired = True
                except Untestable as error:
                    errors.append(error)
            if paired:
                return
        raise errors[0] if errors else self._no_wheel_error(build)

    def preferring(self, variant: str) -> "Pairer":
        return replace(self, preference=replace(self.preference, variant=variant))

    def companion_for(self, pairing: Pairing, name: str) -> Wheel:
        """Choose a companion that turned out to be needed after the pairing was made."""
        lead = pairing.lead
        return self._choose_companion(name, None, lead, build_of([lead]), pairing.wheel(TORCH), pairing.python)

    def spelling(self, build: Build) -> str:
        """Return the build's version with the variant that would be run, such as `2.8.0+cu128`."""
        if build.moment:
            return moment_label(build.moment)
        return commit_label(build.commit) if build.commit else str(self.likeliest_file(build).version)

    def likeliest_file(self, build: Build) -> Wheel:
        return next((file for file, _ in self._lead_files(build)), build.wheels[0])

    def _lead_files(self, build: Build) -> Iterator[tuple[Wheel, Python]]:
        for python in self.pythons:
            yield from ((file, python) for file in usable_files(build.wheels, python, self.preference))

    def _pair(self, lead: Wheel, build: Build, torch: Wheel | None, python: Python) -> Pairing:
        lead_variant = self.metadata.cuda(lead, self.stack, python)
        torch_variant = self.metadata.cuda(torch, self.stacks[TORCH], python) if torch else None
        variant = lead_variant or torch_variant
        wheels = [lead, torch] if torch and torch is not lead else [lead]
        for name in self.stack.companions:
            declared = self.metadata.range_for(name, lead, python)
            if not self.needs.supplies(name) and (declared is not None or self.needs.of(name, python)):
                wheels.append(self._choose_companion(name, declared, lead, build, torch, python))

        tensorrt_names, missing = set(), []
        for family in families(self.stacks):
            by_lead = self.metadata.requires(lead, python) if self.stack.tensorrt in (None, family.name) else ()
            required = [needed for needed in (*by_lead, *self.needs.requirements) if family.match(needed.name)]
            tensorrt_names |= {needed.name for needed in required}
            if required and not any(self.needs.supplies(needed.name) for needed in required):
                files, missing_parts = choose_tensorrt(family, required, variant, build.built, python, self.catalog)
                wheels += files
                missing += missing_parts
        replaced = sorted(tensorrt_names - {wheel.name for wheel in wheels})
        obstacle = f"no wheel of {listing(missing)} for Python {python}" if missing else None
        if obstacle and not self.catalog.beyond_pypi and (other := self.stack.pypi_alternative):
            obstacle += f"; TensorRT's libraries are on NVIDIA's index alone, but `--package {other}` needs only PyPI"

        warnings = []
        if torch and torch_variant and variant != torch_variant:
            warnings.append(
                f"CUDA mismatch: {lead.name} {lead.version} was built for {lead_variant}, "
                f"but torch {torch.version} for {torch_variant}."
            )
        if candidates := [f"{wheel.name} {wheel.version}" for wheel in wheels[1:] if wheel.candidate]:
            warnings.append(f"{listing(candidates)} came from PyTorch's test channel too.")
        served = tuple(map(self.catalog.as_served, wheels))
        built = lead.built if build.nightly else build.built
        return Pairing(served, python, variant, built, tuple(replaced), tuple(warnings), obstacle)

    def _choose_torches(self, lead: Wheel, build: Build, python: Python) -> Sequence[Wheel | None]:
        """Return the torches to try, best first. [None] means that there is no torch to choose."""
        if reason := self._why_unsupported(lead, self.stack, python):
            raise UnsupportedCuda(f"built for another GPU or driver: {reason}")
        if lead.name == TORCH:
            return [lead]
        declared = self.metadata.range_for(TORCH, lead, python)
        implied = self.stack.index != "pypi" or any(map(self.needs.of, self.stack.companions))
        if self.needs.supplies(TORCH) or not (declared is not None or self.needs.of(TORCH, python) or implied):
            return [None]

        allowed = self.needs.allowed(TORCH, declared, python)
        requires_release = any(part.operator == "==" and not part.prereleases for part in allowed)
        nightly = self.stack.index == "pytorch" and bool(nightly_date(lead.version)) and not requires_release
        variant = self.metadata.cuda(lead, self.stack, python)
        query = self._query(TORCH, allowed, lead, nightly, variant, python)
        versions = self._versions(query, lead.day)
        if not versions and not lead.variant:
            # A wheel from PyPI may have been built for a variant in which torch was never published.
            versions = self._versions(query._replace(variant=None), lead.day)
        if not versions:
            limits = [*filter(None, [str(allowed) and f"`{allowed}`", lead.variant]), f"Python {python}"]
            raise Untestable(f"no torch {_kind(query)} was found for {listing(limits)}")
        if query.channel != "nightly":  # A nightly has the lead's variant, which has been checked already.
            reasons = {torch: self._why_unsupported(torch, self.stacks[TORCH], python) for torch in versions}
            versions = {torch: uploaded for torch, uploaded in versions.items() if not reasons[torch]}
            if not versions:
                oldest = next(iter(reasons))
                raise UnsupportedCuda(f"paired with torch {oldest.version}: {reasons[oldest]}")

        if query.pinned:
            return list(versions)[-1:]
        if query.channel != "nightly":
            return companion_versions.rank_torch_releases(versions, build.built)
        if torches := companion_versions.rank_torch_nightlies(versions, lead, self.stack.torch_lag_days):
            return torches
        raise Untestable(f"the torch nightlies from around {lead.day} are gone")

    def _choose_companion(
        self, name: str, declared: SpecifierSet | None, lead: Wheel, build: Build, torch: Wheel | None, python: Python
    ) -> Wheel:
        """Return the version that pins exactly this torch, or else the nearest in time that accepts it."""
        nightly = self.stacks[name].index == "pytorch" and bool(torch and nightly_date(torch.version))
        allowed, day = self.needs.allowed(name, declared, python), self._companion_day(build, torch, python)
        query = self._query(name, allowed, lead, nightly, (torch or lead).variant, python)
        torch_version = torch.version if torch else self._inherited_torch()
        compatible = []
        for wheel in companion_versions.rank_companions(self._versions(query, day), day)[:_MAX_COMPANIONS_READ]:
            torch_range = self.metadata.range_for(TORCH, wheel, python) or SpecifierSet()
            if torch_version is None or torch_range.contains(torch_version, prereleases=True):
                if not torch_range or any(part.operator == "==" for part in torch_range):
                    return wheel
                compatible.append(wheel)
        if compatible:
            return compatible[0]
        condition = f"goes with torch {torch_version}" if torch_version else "is listed"
        raise Untestable(f"no {name}{allowed} {_kind(query)} {condition} on Python {python}")

    def _companion_day(self, build: Build, torch: Wheel | None, python: Python) -> date | None:
        """Return the day as of which companions are chosen: the build's, unless torch is pinned or older."""
        if torch and torch.candidate:
            return None  # A candidate's companions are uploaded after it, so the newest ones are right.
        upload_day = build.built.date() if build.built else None
        day = build.day if build.nightly else upload_day
        if torch and (torch_day := nightly_date(torch.version)):
            return min(day or date.max, torch_day + timedelta(days=1))
        pinned_torch = torch.public if torch and any(map(is_held, self.needs.of(TORCH, python))) else None
        if version := pinned_torch or self._inherited_torch():
            uploaded = first_upload(file for file in self.catalog.pypi(TORCH) if file.public == version)
            return uploaded.date() if uploaded else day
        return day

    def _query(
        self, name: str, allowed: SpecifierSet, lead: Wheel, nightly: bool, variant: str | None, python: Python
    ) -> CompanionQuery:
        """If the user pinned the package, that pin says whether it is a nightly."""
        if pinned := any(map(is_held, self.needs.of(name, python))):
            nightly = bool(_pinned_nightly_date(str(allowed)))
        return CompanionQuery(name, str(allowed), _channel(lead, nightly), variant, python, self.preference, pinned)

    def _versions(self, query: CompanionQuery, day: date | None) -> Versions:
        return self.companion_versions.matching(query, _pinned_nightly_date(query.allowed) or day)

    def _inherited_torch(self) -> Version | None:
        with contextlib.suppress(InvalidVersion):
            return Version(Version(self.needs.inherited.get(TORCH, "")).base_version)
        return None

    def _why_unsupported(self, wheel: Wheel, stack: Stack, python: Python) -> str | None:
        """Check a wheel against the GPU, even if its name has no variant. An inherited torch is assumed to work."""
        gpus = self.preference.gpus_in_use
        if self.needs.supplies(TORCH) or all(cuda.runs_on(variant, gpus) for variant in cuda.KNOWN_VARIANTS):
            return None
        return cuda.why_unsupported(self.metadata.cuda(wheel, stack, python) or "cpu", gpus)

    def _no_wheel_error(self, build: Build) -> Untestable:
        variants = {wheel.variant for wheel in build.wheels if any(map(wheel.fits, self.pythons)) and wheel.variant}
        if not variants:
            return Untestable(f"no wheel for Python {' or '.join(map(str, self.pythons))}")
        oldest_cuda = min(variants - {"cpu"}, key=cuda.number, default="cpu")
        reason = cuda.why_unsupported(oldest_cuda, self.preference.gpus) or "it would not use the GPU"
        return UnsupportedCuda(f"built only for {listing(sorted(variants))}: {reason}")


def with_private_pins(pairing: Pairing, pairer: Pairer) -> tuple[Wheel, ...]:
    """Add the dependencies that a wheel from PyTorch's index pins and that PyPI lacks, such as a nightly's triton.

    uv is given their URLs, so it needs no index but PyPI, and no other index can shadow a package.
    """
    wheels = {wheel.name: wheel for wheel in pairing.wheels}
    catalog, python = pairer.catalog, pairing.python

    def newest(files: Sequence[Wheel], allowed: SpecifierSet) -> Wheel | None:
        usable = [file for file in matching(files, allowed) if file.is_wheel and file.fits(python)]
        version = max((file.version for file in usable), default=None)
        return best_file([file for file in usable if file.version == version], python)

    for wheel in pairing.wheels:
        if wheel.source != "pytorch" or not wheel.variant:
            continue
        channel = _channel(wheel, nightly=not wheel.candidate and bool(nightly_date(wheel.version)))
        for pin in pairer.metadata.requires(wheel, python):
            name, version = pin.name, str(pin.specifier).removeprefix("==")
            is_pin = is_held(pin) or "~=" in version  # From 2.14, torch requires `triton~=3.x.0`.
            if not is_pin or name in wheels or name in pairing.replaced or pairer.needs.supplies(name):
                continue
            if newest(catalog.folders_and_pypi(name), pin.specifier):
                continue
            dependency = newest(catalog.pytorch(name, channel, wheel.variant), pin.specifier)
            if not dependency and is_held(pin):
                dependency = pairer.unlisted.pinned_triton(name, version, wheel.variant, python)
            if dependency:
                wheels[name] = catalog.as_served(dependency)
            elif "+" in version:  # PyPI allows no local versions, so uv could not find it either.
                raise Untestable(f"{wheel.name} {wheel.version} needs {name} {version}, which is gone")
    return tuple(wheels.values())


def _channel(wheel: Wheel, nightly: bool) -> Channel:
    if nightly:
        return "nightly"
    return "test" if wheel.candidate else "release"


def _kind(query: CompanionQuery) -> str:
    return "nightly" if query.channel == "nightly" else "release"


def _pinned_nightly_date(allowed: str) -> date | None:
    pins = (part.version for part in SpecifierSet(allowed) if part.operator == "==" and ".dev" in part.version)
    return next((nightly_date(Version(pin)) for pin in pins), None)
