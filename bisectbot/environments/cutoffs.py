"""Resolves as of a date, so that numpy 2 does not break torch 2.1, and decides which packages may be newer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bisectbot.builds.build import end_of_day, first_upload
from bisectbot.builds.by_date import require_upload_times
from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.builds.repro_requirements import is_held, pins_one_version
from bisectbot.builds.tensorrt import family_of
from bisectbot.environments.environment import Pin
from bisectbot.environments.uv import Uv, UvRefused
from bisectbot.environments.uv_compile import ResolveRequest, compile_requirements
from bisectbot.index.wheel import matching
from bisectbot.system.pythons import Python

_PACKAGE_IN_HINT = re.compile(r"^hint: [^`\n]*`([a-z0-9-]+)`|for `([a-z0-9-]+)`", re.MULTILINE)
_UNDATED_FILE = re.compile(r"([\w.]+)-\S+ is missing an upload date")
_MAX_DATED_ATTEMPTS = 6
_UNDATED_NOTE = (
    "The dependencies of some builds could not be resolved as of the build's date, so today's versions were used. "
    "This happens when an index gives no upload times."
)


@dataclass(frozen=True)
class DatedResolver:
    uv: Uv
    pairer: Pairer

    def held_with_dependencies(self, python: Python) -> set[str]:
        """The held packages and all their dependencies. These may be newer than any build."""
        needs, stacks = self.pairer.needs, self.pairer.stacks
        held = [wanted for wanted in needs.requirements if is_held(wanted) and not family_of(wanted.name, stacks)]
        if not held:
            return set()
        try:
            dependencies = compile_requirements(
                self.uv, ResolveRequest(python, list(map(str, held)), list(needs.inherited))
            )
        except UvRefused:
            # PyPI may lack the held torch, for example. Its dependencies are then exempted as uv asks for them.
            dependencies = []
        return {requirement.name for requirement in (*held, *dependencies)}

    def as_of_build(
        self, request: ResolveRequest, pairing: Pairing, exempt: set[str]
    ) -> tuple[list[Requirement], list[str]]:
        """Also returns notes. The `exempt` packages may be newer than the build, and so may those that uv asks for."""
        if pairing.built is None:
            return compile_requirements(self.uv, request), []
        cutoff = pairing.moment or end_of_day(pairing.built.date())
        too_new: set[str] = set()
        undated: list[Requirement] = []
        for _ in range(_MAX_DATED_ATTEMPTS):
            try:
                resolved = compile_requirements(self.uv, request, cutoff, dict.fromkeys(exempt | too_new))
                return resolved, self._notes_on_age([pin for pin in resolved if pin.name in too_new], cutoff)
            except UvRefused as refusal:
                undated = undated or compile_requirements(
                    self.uv, request
                )  # If this raises too, the date is not the problem.
                hinted = {name for groups in _PACKAGE_IN_HINT.findall(refusal.output) for name in groups}
                blamed = (hinted & {requirement.name for requirement in undated}) - exempt - too_new
                if not blamed:
                    break
                too_new |= blamed
        return undated, [_UNDATED_NOTE]

    def _notes_on_age(self, exempted: Sequence[Requirement], cutoff: datetime) -> list[str]:
        uploads = {pin: self._uploaded(pin) for pin in exempted}
        late = [pin for pin, uploaded in uploads.items() if uploaded and uploaded > cutoff]
        notes = [f"{pin} was published after a build that needs it, and no older one would do." for pin in late]
        return notes if all(uploads.values()) else [*notes, _UNDATED_NOTE]

    def at_moment(
        self, request: ResolveRequest, pairing: Pairing, moment: datetime, chosen: Mapping[str, Pin]
    ) -> list[Requirement]:
        """The dependencies of a held package that did not exist yet stay as they were on the day of its release."""
        needs, catalog = self.pairer.needs, self.pairer.catalog
        held = [
            wanted for wanted in (*needs.requirements, *needs.on_lead, *needs.constraints) if pins_one_version(wanted)
        ]
        held = [each for each in held if each.name not in chosen]
        held = [each for each in held if not each.marker or each.marker.evaluate(pairing.python.markers)]
        released = {str(wanted): self._uploaded(wanted) for wanted in held}
        released |= {chosen[wheel.name].requirement: wheel.built for wheel in pairing.wheels if wheel.name in chosen}
        cutoffs: dict[str, datetime | None] = {}
        if too_new := {line: upload for line, upload in released.items() if upload and upload > moment}:
            lines = [*(line for line in request.requirements if Requirement(line).name in chosen), *too_new]
            dependencies = compile_requirements(self.uv, replace(request, requirements=lines))
            cutoffs = {each.name: end_of_day(max(too_new.values()).date()) for each in dependencies}
        try:
            return compile_requirements(
                self.uv, request, moment, cutoffs | dict.fromkeys([*chosen, *(each.name for each in held)])
            )
        except UvRefused as refusal:
            require_upload_times(sorted(set(map(canonicalize_name, _UNDATED_FILE.findall(refusal.output)))), catalog)
            raise

    def _uploaded(self, wanted: Requirement) -> datetime | None:
        return None if wanted.url else first_upload(matching(self.pairer.catalog.pypi(wanted.name), wanted.specifier))
