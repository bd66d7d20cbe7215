"""Chooses the exact wheels of torch, its companions and TensorRT to install with each build of the lead package."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from bisectbot.builds.build import Build, commit_label, first_upload
from bisectbot.builds.companion_versions import (
    CompanionQuery,
    CompanionVersion,
    CompanionVersions,
    rank_companions,
    rank_torch_nightlies,
    rank_torch_releases,
    usable_files,
)
from bisectbot.builds.requirements import Requirements, is_held
from bisectbot.builds.tensorrt import choose_tensorrt, families
from bisectbot.builds.unlisted import UnlistedNightlies
from bisectbot.errors import UnsupportedCuda, Untestable
from bisectbot.index.catalog import Catalog, Channel
from bisectbot.index.metadata import Metadata
from bisectbot.index.wheel import Wheel, nightly_date
from bisectbot.stacks import TORCH, Stack, Stacks
from bisectbot.system import cuda
from bisectbot.system.pythons import Python
from bisectbot.text import listing

_MAX_COMPANIONS_READ = 9


@dataclass(frozen=True)
class Pairing:
    """One wheel of a build, and the wheels to install with it."""

    wheels: tuple[Wheel, ...]
    """The lead package's wheel comes first."""
    python: Python
    variant: str | None
    built: datetime | None
    replaced: tuple[str, ...] = ()
    """Requirements that are not installed because other wheels here replace them, such as another CUDA's TensorRT."""
    warnings: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why these wheels cannot be installed, although they are the right ones."""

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
        for python in self.pythons:
            for lead in usable_files(build.wheels, python, self.preference):
                paired = False
                for pairing in self._pairings_of_wheel(lead, build, python, errors):
                    paired = True
                    yield pairing
                if paired:
                    return
        raise errors[0] if errors else self._no_wheel_error(build)

    def preferring(self, variant: str) -> "Pairer":
        return replace(self, preference=replace(self.preference, variant=variant))

    def companion_for(self, pairing: Pairing, name: str) -> Wheel:
        """Choose a companion that turned out to be needed after the pairing was made."""
        build = Build(pairing.lead.public, pairing.lead.day, (pairing.lead,))
        return self._choose_companion(name, None, pairing.lead, build, pairing.wheel(TORCH), pairing.python)

    def spelling(self, build: Build) -> str:
        """Return the build's version with the variant that would be run, such as `2.8.0+cu128`."""
        return commit_label(build.commit) if build.commit else str(self.likeliest_file(build).version)

    def likeliest_file(self, build: Build) -> Wheel:
        files = (file for python in self.pythons for file in usable_files(build.wheels, python, self.preference))
        return next(files, build.wheels[0])

    def _pairings_of_wheel(
        self, lead: Wheel, build: Build, python: Python, errors: list[Untestable]
    ) -> Iterator[Pairing]:
        """Yield a pairing for each torch that may go with `lead`, and add the reason for each failure to `errors`."""
        try:
            if error := self._unsupported_cuda_error(lead, self.stack, python):
                raise error
            lead_variant = self.metadata.cuda(lead, self.stack, python)
            torches = self._choose_torches(lead, build, lead_variant, python)
        except Untestable as reason:
            errors.append(reason)
            return
        for torch in torches:
            try:
                yield self._pair(lead, build, lead_variant, torch, python)
            except Untestable as reason:
                errors.append(reason)

    def _pair(
        self, lead: Wheel, build: Build, lead_variant: str | None, torch: Wheel | None, python: Python
    ) -> Pairing:
        torch_variant = self.metadata.cuda(torch, self.stacks[TORCH], python) if torch else None
        variant = lead_variant or torch_variant
        wheels = [lead, torch] if torch and torch is not lead else [lead]
        for name in self.stack.companions:
            declared = self.metadata.range_for(name, lead, python)
            if not self.needs.supplies(name) and (declared is not None or self._requested(name, python)):
                wheels.append(self._choose_companion(name, declared, lead, build, torch, python))
        tensorrt_wheels, replaced, obstacle = self._choose_tensorrt(lead, build, variant, python)
        wheels += tensorrt_wheels

        warnings = []
        if torch and lead_variant and torch_variant and lead_variant != torch_variant:
            warnings.append(
                f"CUDA mismatch: {lead.name} {lead.version} was built for {lead_variant}, "
                f"but torch {torch.version} for {torch_variant}."
            )
        if candidates := [f"{wheel.name} {wheel.version}" for wheel in wheels[1:] if wheel.candidate]:
            warnings.append(f"{listing(candidates)} came from PyTorch's test channel too.")
        served = tuple(map(self.catalog.as_served, wheels))
        built = lead.built if build.nightly else build.built
        return Pairing(served, python, variant, built, tuple(replaced), tuple(warnings), obstacle)

    def _choose_torches(
        self, lead: Wheel, build: Build, lead_variant: str | None, python: Python
    ) -> Sequence[Wheel | None]:
        """Return the torches to try, best first. [None] means that there is no torch to choose."""
        if lead.name == TORCH:
            return [lead]
        declared = self.metadata.range_for(TORCH, lead, python)
        implied = self.stack.index != "pypi" or any(map(self.needs.of, self.stack.companions))
        needs_torch = declared is not None or self._requested(TORCH, python) or implied
        if self.needs.supplies(TORCH) or not needs_torch:
            return [None]

        allowed, pinned = self._allowed_versions(TORCH, declared, python), self._is_pinned(TORCH, python)
        if pinned:
            nightly = bool(_pinned_nightly_date(allowed))
        else:
            requires_release = any(part.operator == "==" and not part.prereleases for part in allowed)
            nightly = self.stack.index == "pytorch" and bool(nightly_date(lead.version)) and not requires_release
        channel = _channel(lead, nightly)
        versions = self._versions(TORCH, allowed, channel, lead_variant, python, lead.day)
        if not versions and lead_variant and not lead.variant:
            # A wheel from PyPI may have been built for a variant in which torch was never published.
            versions = self._versions(TORCH, allowed, channel, None, python, lead.day)
        if not versions:
            limits = [*filter(None, [str(allowed) and f"`{allowed}`", lead.variant]), f"Python {python}"]
            raise Untestable(f"no torch {'nightly' if nightly else 'release'} was found for {listing(limits)}")
        if not nightly:  # A nightly has the lead's variant, which has been checked already.
            versions = self._torches_that_run_here(versions, python)

        if pinned:
            return [versions[-1].wheel]
        if not nightly:
            return rank_torch_releases(versions, build.built)
        if not (torches := rank_torch_nightlies(versions, lead, self.stack.torch_lag_days)):
            raise Untestable(f"the torch nightlies from around {lead.day} are gone")
        return torches

    def _torches_that_run_here(self, torches: Sequence[CompanionVersion], python: Python) -> list[CompanionVersion]:
        errors = [self._unsupported_cuda_error(torch.wheel, self.stacks[TORCH], python) for torch in torches]
        supported = [torch for torch, error in zip(torches, errors, strict=True) if not error]
        if errors[0] and not supported:
            raise errors[0]
        return supported

    def _choose_companion(
        self, name: str, declared: SpecifierSet | None, lead: Wheel, build: Build, torch: Wheel | None, python: Python
    ) -> Wheel:
        """Return the version that pins exactly this torch, or else the nearest in time that accepts it."""
        allowed = self._allowed_versions(name, declared, python)
        if self._is_pinned(name, python):
            nightly = bool(_pinned_nightly_date(allowed))
        else:
            nightly = self.stacks[name].index == "pytorch" and bool(torch and nightly_date(torch.version))
        day = self._companion_day(build, torch, python)
        variant = torch.variant if torch else lead.variant
        versions = self._versions(name, allowed, _channel(lead, nightly), variant, python, day)
        torch_version = torch.version if torch else self._inherited_torch()
        compatible = []
        for wheel in rank_companions(versions, day)[:_MAX_COMPANIONS_READ]:
            torch_range = self.metadata.range_for(TORCH, wheel, python) or SpecifierSet()
            if torch_version is None or torch_range.contains(torch_version, prereleases=True):
                if not torch_range or any(part.operator == "==" for part in torch_range):
                    return wheel
                compatible.append(wheel)
        if compatible:
            return compatible[0]
        condition = f"goes with torch {torch_version}" if torch_version else "is listed"
        raise Untestable(f"no {name}{allowed} {'nightly' if nightly else 'release'} {condition} on Python {python}")

    def _companion_day(self, build: Build, torch: Wheel | None, python: Python) -> date | None:
        """Return the day as of which companions are chosen: the build's, unless torch is pinned or older."""
        if torch and torch.candidate:
            return None  # A candidate's companions are uploaded after it, so the newest ones are right.
        upload_day = build.built.date() if build.built else None
        day = build.day if build.nightly else upload_day
        if torch and (torch_day := nightly_date(torch.version)):
            return min(day or date.max, torch_day + timedelta(days=1))
        pinned_torch = torch.public if torch and self._is_pinned(TORCH, python) else None
        if version := pinned_torch or self._inherited_torch():
            uploaded = first_upload(file for file in self.catalog.pypi(TORCH) if file.public == version)
            return uploaded.date() if uploaded else day
        return day

    def _choose_tensorrt(
        self, lead: Wheel, build: Build, variant: str | None, python: Python
    ) -> tuple[list[Wheel], list[str], str | None]:
        """Return TensorRT's files, the requirements that they replace, and any reason why it cannot be installed."""
        wheels: list[Wheel] = []
        missing: list[str] = []
        required_names = set()
        for family in families(self.stacks):
            by_lead = self.metadata.requires(lead, python) if self.stack.tensorrt in (None, family.name) else ()
            declared = [required for required in (*by_lead, *self.needs.requirements) if family.match(required.name)]
            names = {requirement.name for requirement in declared}
            required_names |= names
            if names and not any(map(self.needs.supplies, names)):
                cuda_major = cuda.major(variant) if variant else None
                files, missing_parts = choose_tensorrt(family, declared, cuda_major, build.built, python, self.catalog)
                wheels += files
                missing += missing_parts
        obstacle = f"no wheel of {listing(missing)} for Python {python}" if missing else None
        if obstacle and not self.catalog.vendors and (alternative := self.stack.pypi_alternative):
            obstacle += (
                f"; TensorRT's libraries are on NVIDIA's index alone, but `--package {alternative}` needs only PyPI"
            )
        return wheels, sorted(required_names - {wheel.name for wheel in wheels}), obstacle

    def _requested(self, name: str, python: Python) -> list[Requirement]:
        """Return the repro's requirements on `name` that apply to this Python."""
        return [needed for needed in self.needs.of(name) if not needed.marker or needed.marker.evaluate(python.markers)]

    def _is_pinned(self, name: str, python: Python) -> bool:
        return any(map(is_held, self._requested(name, python)))

    def _allowed_versions(self, name: str, declared: SpecifierSet | None, python: Python) -> SpecifierSet:
        """Combine the range that the lead has `declared` with those of the repro's requirements."""
        requested = (str(requirement.specifier) for requirement in self._requested(name, python))
        return SpecifierSet(",".join([str(declared or ""), *requested]))

    def _versions(
        self, name: str, allowed: SpecifierSet, channel: Channel, variant: str | None, python: Python, day: date | None
    ) -> Sequence[CompanionVersion]:
        pinned = self._is_pinned(name, python)
        query = CompanionQuery(name, str(allowed), channel, variant, python, self.preference, pinned)
        return self.companion_versions.matching(query, _pinned_nightly_date(allowed) or day)

    def _inherited_torch(self) -> Version | None:
        try:
            return Version(Version(self.needs.inherited.get(TORCH, "")).base_version)
        except InvalidVersion:
            return None

    def _no_wheel_error(self, build: Build) -> Untestable:
        variants = {wheel.variant for wheel in build.wheels if any(map(wheel.fits, self.pythons)) and wheel.variant}
        if not variants:
            return Untestable(f"no wheel for Python {' or '.join(map(str, self.pythons))}")
        oldest_cuda = min(variants - {"cpu"}, key=cuda.number, default="cpu")
        reason = cuda.why_unsupported(oldest_cuda, self.preference.gpus) or "it would not use the GPU"
        return UnsupportedCuda(f"built only for {listing(sorted(variants))}: {reason}")

    def _unsupported_cuda_error(self, wheel: Wheel, stack: Stack, python: Python) -> UnsupportedCuda | None:
        """Check a wheel against the GPU, even if its name has no variant. An inherited torch is assumed to work."""
        gpus = self.preference.gpus_in_use
        if self.needs.supplies(TORCH) or all(cuda.runs_on(variant, gpus) for variant in cuda.KNOWN_VARIANTS):
            return None
        if not (reason := cuda.why_unsupported(self.metadata.cuda(wheel, stack, python) or "cpu", gpus)):
            return None
        if stack is self.stack:
            return UnsupportedCuda(f"built for another GPU or driver: {reason}")
        return UnsupportedCuda(f"paired with {wheel.name} {wheel.version}: {reason}")


def _channel(lead: Wheel, nightly: bool) -> Channel:
    if nightly:
        return "nightly"
    return "test" if lead.candidate else "release"


def _pinned_nightly_date(allowed: SpecifierSet) -> date | None:
    pins = (part.version for part in allowed if part.operator == "==" and ".dev" in part.version)
    return next((nightly_date(Version(pin)) for pin in pins), None)
