"""For each build, the exact wheels of the stack to install beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from bisectbot.builds import companions
from bisectbot.builds.build import Build, commit_label, first_upload
from bisectbot.builds.companion_versions import CompanionQuery, CompanionVersions, usable_files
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

_COMPANIONS_READ = 9


@dataclass(frozen=True)
class Pairing:
    wheels: tuple[Wheel, ...]
    """The lead's comes first."""
    python: Python
    variant: str | None
    built: datetime | None
    replaced: tuple[str, ...] = ()
    """Names that the lead requires and that other wheels here stand in for."""
    warnings: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why this pairing, though right, cannot be installed."""

    @property
    def lead(self) -> Wheel:
        return self.wheels[0]

    def wheel(self, name: str) -> Wheel | None:
        return next((wheel for wheel in self.wheels if wheel.name == name), None)


@dataclass(frozen=True)
class Pairer:
    stack: Stack
    stacks: Stacks
    needs: Requirements
    catalog: Catalog
    delisted: UnlistedNightlies
    metadata: Metadata
    offers: CompanionVersions
    preference: cuda.Preference
    pythons: Sequence[Python]

    def pairings(self, build: Build) -> Iterator[Pairing]:
        """The likeliest pairing, then the same with neighbouring torches. Raises `Untestable` if there is none."""
        reasons: list[Untestable] = []
        for python in self.pythons:
            for lead in self._files(build.wheels, python):
                paired = False
                for pairing in self._around(lead, build, python, reasons):
                    paired = True
                    yield pairing
                if paired:
                    return
        raise reasons[0] if reasons else self._why_no_wheel(build)

    def preferring(self, variant: str) -> "Pairer":
        return replace(self, preference=replace(self.preference, variant=variant))

    def companion_for(self, pairing: Pairing, name: str) -> Wheel:
        """A companion that nothing asked for when the pairing was made."""
        build = Build(pairing.lead.public, pairing.lead.day, (pairing.lead,))
        return self._companion(name, None, pairing.lead, build, pairing.wheel(TORCH), pairing.python)

    def spelling(self, build: Build) -> str:
        """The build's version as the index spells it, in the variant that would be run."""
        return commit_label(build.commit) if build.commit else str(self.likeliest_file(build).version)

    def likeliest_file(self, build: Build) -> Wheel:
        files = (file for python in self.pythons for file in self._files(build.wheels, python))
        return next(files, build.wheels[0])

    def _why_no_wheel(self, build: Build) -> Untestable:
        fitting = {wheel.variant for wheel in build.wheels if any(map(wheel.fits, self.pythons)) and wheel.variant}
        if not fitting:
            return Untestable(f"no wheel for Python {' or '.join(map(str, self.pythons))}")
        why = cuda.why_unsupported(min(fitting - {"cpu"}, key=cuda.number, default="cpu"), self.preference.gpus)
        return UnsupportedCuda(f"built only for {listing(sorted(fitting))}: {why or 'it would not use the GPU'}")

    def _unsupported(self, wheel: Wheel, stack: Stack, python: Python) -> UnsupportedCuda | None:
        """A wheel from PyPI has no variant in its name. An inherited torch is taken to work where it is installed."""
        gpus = self.preference.gpus_in_use
        if self.needs.supplies(TORCH) or all(cuda.runs_on(variant, gpus) for variant in cuda.KNOWN_VARIANTS):
            return None
        why = cuda.why_unsupported(self.metadata.cuda(wheel, stack, python) or "cpu", gpus)
        what = "built for another GPU or driver" if stack is self.stack else f"paired with {wheel.name} {wheel.version}"
        return UnsupportedCuda(f"{what}: {why}") if why else None

    def _files(self, wheels: Sequence[Wheel], python: Python) -> list[Wheel]:
        return usable_files(wheels, python, self.preference)

    def _around(self, lead: Wheel, build: Build, python: Python, reasons: list[Untestable]) -> Iterator[Pairing]:
        try:
            if unsupported := self._unsupported(lead, self.stack, python):
                raise unsupported
            built_for = self.metadata.cuda(lead, self.stack, python)
            torches = self._torches(lead, build, built_for, python)
        except Untestable as error:
            reasons.append(error)
            return
        for torch in torches:
            try:
                yield self._complete(lead, build, built_for, torch, python)
            except Untestable as error:
                reasons.append(error)

    def _wanted(self, name: str, python: Python) -> list[Requirement]:
        return [one for one in self.needs.of(name) if not one.marker or one.marker.evaluate(python.markers)]

    def _offers(
        self, name: str, allowed: SpecifierSet, channel: Channel, variant: str | None, python: Python, day: date | None
    ) -> Sequence[companions.CompanionVersion]:
        pinned = any(map(is_held, self._wanted(name, python)))
        wanted = CompanionQuery(name, str(allowed), channel, variant, python, self.preference, pinned)
        return self.offers.of(wanted, _pinned_night(allowed) or day)

    def _torches(self, lead: Wheel, build: Build, built_for: str | None, python: Python) -> Sequence[Wheel | None]:
        if lead.name == TORCH:
            return [lead]
        declared, wanted = self.metadata.range_for(TORCH, lead, python), self._wanted(TORCH, python)
        implied = self.stack.index != "pypi" or any(map(self.needs.of, self.stack.companions))
        if self.needs.supplies(TORCH) or (declared is None and not wanted and not implied):
            return [None]
        allowed = SpecifierSet(",".join([str(declared or ""), *(str(one.specifier) for one in wanted)]))
        held = any(map(is_held, wanted))
        pins_release = any(part.operator == "==" and not part.prereleases for part in allowed)
        nightly = bool(_pinned_night(allowed)) if held else self._is_vendor_nightly(lead) and not pins_release
        # A wheel from PyPI may have been built for a variant in which torch was never published.
        variants = [built_for] if lead.variant else list(dict.fromkeys([built_for, None]))
        for variant in variants:
            if offers := self._offers(TORCH, allowed, _channel(lead, nightly), variant, python, lead.day):
                break
        else:
            kind = "nightly" if nightly else "release"
            limits = [*filter(None, [str(allowed) and f"`{allowed}`", lead.variant]), f"Python {python}"]
            raise Untestable(f"no torch {kind} that can be had matches {listing(limits)}")
        if not nightly:  # A nightly's variant is the lead's.
            errors = [self._unsupported(offer.wheel, self.stacks[TORCH], python) for offer in offers]
            offers = [offer for offer, error in zip(offers, errors, strict=True) if not error]
            if errors[0] and not offers:
                raise errors[0]
        if held:
            return [offers[-1].wheel]
        if not nightly:
            return companions.released_torches(offers, build.built)
        if not (torches := companions.nightly_torches(offers, lead, self.stack.torch_lag_days)):
            raise Untestable(f"the torch nightlies from around {lead.day} are gone")
        return torches

    def _is_vendor_nightly(self, lead: Wheel) -> bool:
        return self.stack.index == "pytorch" and nightly_date(lead.version) is not None

    def _complete(
        self, lead: Wheel, build: Build, built_for: str | None, torch: Wheel | None, python: Python
    ) -> Pairing:
        torch_for = self.metadata.cuda(torch, self.stacks[TORCH], python) if torch else None
        variant = built_for or torch_for
        wheels = [lead, *([torch] if torch and torch is not lead else [])]
        for name in self.stack.companions:
            declared = self.metadata.range_for(name, lead, python)
            if not self.needs.supplies(name) and (declared is not None or self._wanted(name, python)):
                wheels.append(self._companion(name, declared, lead, build, torch, python))
        warnings = []
        if torch and built_for and torch_for and built_for != torch_for:
            warnings.append(
                f"CUDA mismatch: {lead.name} {lead.version} was built for {built_for}, "
                f"but torch {torch.version} for {torch_for}."
            )
        tensorrt, replaced, obstacle = self._tensorrt(lead, build, variant, python)
        wheels += tensorrt
        built = lead.built if build.nightly else build.built
        if candidates := [f"{wheel.name} {wheel.version}" for wheel in wheels[1:] if wheel.candidate]:
            warnings.append(f"{listing(candidates)} came from PyTorch's test channel too.")
        return Pairing(
            tuple(map(self.catalog.as_served, wheels)),
            python,
            variant,
            built,
            tuple(replaced),
            tuple(warnings),
            obstacle,
        )

    def _tensorrt(
        self, lead: Wheel, build: Build, variant: str | None, python: Python
    ) -> tuple[list[Wheel], list[str], str | None]:
        """Its files, the requirements that those stand in for, and why it cannot be installed."""
        wheels: list[Wheel] = []
        lacking: list[str] = []
        replaced = set()
        for family in families(self.stacks):
            by_lead = self.metadata.requires(lead, python) if self.stack.tensorrt in (None, family.name) else ()
            declared = [wanted for wanted in (*by_lead, *self.needs.requirements) if family.match(wanted.name)]
            replaced |= {wanted.name for wanted in declared}
            if declared and not any(self.needs.supplies(wanted.name) for wanted in declared):
                major = cuda.major(variant) if variant else None
                found, absent = choose_tensorrt(family, declared, major, build.built, python, self.catalog)
                wheels, lacking = [*wheels, *found], [*lacking, *absent]
        obstacle = f"no wheel of {listing(lacking)} for Python {python}" if lacking else None
        if obstacle and not self.catalog.vendors and (alternative := self.stack.pypi_alternative):
            obstacle += (
                f"; TensorRT's libraries are on NVIDIA's index alone, but `--package {alternative}` needs only PyPI"
            )
        return wheels, sorted(replaced - {wheel.name for wheel in wheels}), obstacle

    def _companion(
        self, name: str, declared: SpecifierSet | None, lead: Wheel, build: Build, torch: Wheel | None, python: Python
    ) -> Wheel:
        """The version that pins this very torch; failing that, the nearest in time that accepts it."""
        wanted = self._wanted(name, python)
        allowed = SpecifierSet(",".join([str(declared or ""), *(str(one.specifier) for one in wanted)]))
        nightly = self.stacks[name].index == "pytorch" and bool(torch and nightly_date(torch.version))
        if any(map(is_held, wanted)):
            nightly = bool(_pinned_night(allowed))
        anchor = self._anchor(build, torch, python)
        variant = torch.variant if torch else lead.variant
        offers = self._offers(name, allowed, _channel(lead, nightly), variant, python, anchor)
        torch_version = torch.version if torch else self._inherited_torch()
        accepting = []
        for wheel in companions.companions_near(offers, anchor)[:_COMPANIONS_READ]:
            accepted = self.metadata.range_for(TORCH, wheel, python) or SpecifierSet()
            if torch_version is None or accepted.contains(torch_version, prereleases=True):
                if not accepted or any(part.operator == "==" for part in accepted):
                    return wheel
                accepting.append(wheel)
        if accepting:
            return accepting[0]
        beside = f" goes with torch {torch_version}" if torch_version else " is listed"
        raise Untestable(f"no {name}{allowed} {'nightly' if nightly else 'release'}{beside} on Python {python}")

    def _inherited_torch(self) -> Version | None:
        try:
            return Version(Version(self.needs.inherited.get(TORCH, "")).base_version)
        except InvalidVersion:
            return None

    def _anchor(self, build: Build, torch: Wheel | None, python: Python) -> date | None:
        """The day by which to choose companions: the build's, unless its torch is held or lags."""
        day = build.day if build.nightly else build.built.date() if build.built else None
        if torch and torch.candidate:
            return None  # Its companions are uploaded after it, and again after each new upload of it.
        if torch and nightly_date(torch.version) and torch.day:
            return min(day or date.max, torch.day + timedelta(days=1))
        held = torch.public if torch and any(map(is_held, self._wanted(TORCH, python))) else None
        if version := held or self._inherited_torch():
            uploaded = first_upload(file for file in self.catalog.pypi(TORCH) if file.public == version)
            return uploaded.date() if uploaded else day
        return day


def _channel(lead: Wheel, nightly: bool) -> Channel:
    return "nightly" if nightly else "test" if lead.candidate else "release"


def _pinned_night(allowed: SpecifierSet) -> date | None:
    pins = (part.version for part in allowed if part.operator == "==" and ".dev" in part.version)
    return next((nightly_date(Version(pin)) for pin in pins), None)
